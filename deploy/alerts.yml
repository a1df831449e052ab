# Prometheus rules for a scrape job called "streamlog". Fit the thresholds to your load.
groups:
  - name: streamlog
    rules:
      - alert: StreamlogDown
        expr: up{job="streamlog"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: StreamlogFailed
        expr: streamlog_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no writes until it is restarted"

      - alert: StreamlogDamage
        expr: streamlog_damaged_streams > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged entries; its log names them"

      - alert: StreamlogDiskAlmostFull
        expr: streamlog_disk_free_bytes / (streamlog_disk_free_bytes + streamlog_disk_bytes) < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has less than a tenth of its space left"

      - alert: StreamlogBackgroundErrors
        expr: increase(streamlog_background_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has background work that fails"

      - alert: StreamlogSlowSyncs
        expr: histogram_quantile(0.99, rate(streamlog_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has syncs that take over 250 ms"

      - alert: StreamlogConnectionsAlmostUsedUp
        expr: streamlog_connected_clients / streamlog_max_clients > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on connections"

      - alert: StreamlogFailedLogins
        expr: rate(streamlog_errors_total{code="WRONGPASS"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing logins; its log has the addresses"

      - alert: StreamlogBackupOverdue
        expr: time() - streamlog_last_backup_timestamp_seconds > 26 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no backup from the last 26 hours"

      - alert: StreamlogRemoteBehind
        expr: streamlog_remote_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The bucket of {{ $labels.instance }} lacks commits that are over a minute old"

      - alert: StreamlogRemoteFailing
        expr: streamlog_remote_failing == 1 and streamlog_remote_fenced == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to upload to its bucket, or to clean it up"

      - alert: StreamlogFenced
        expr: streamlog_remote_fenced == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes, since another store has taken over its bucket"

      - alert: StreamlogNoLeader
        expr: streamlog_cluster_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows of no leader of its cluster"

      - alert: StreamlogNodeMissing
        expr: streamlog_cluster_nodes_unreachable > 0 or streamlog_cluster_nodes_short_of_space > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees a node that is down or short of disk space"

      - alert: StreamlogGroupBehind
        expr: streamlog_group_oldest_undelivered_age_seconds > 600 and streamlog_group_paused == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} is over ten minutes behind"

      - alert: StreamlogEntryStuck
        expr: streamlog_group_longest_idle_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has not acknowledged an entry for an hour"

      - alert: StreamlogEntriesMissed
        expr: delta(streamlog_group_missed[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has lost entries to a trim before it read them"

      - alert: StreamlogDeadLetters
        expr: delta(streamlog_group_dead[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.stream }} has new dead letters"

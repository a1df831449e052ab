//! The figures of a server and its store, for Prometheus.

use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::cmp::Reverse;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant, UNIX_EPOCH};
use streamlog::cluster::{ClusterStatus, Node, NodeStatus, Role};
use streamlog::server::{ServerHandle, ServerStats};
use streamlog::{
    ColdRead, Error, GroupStats, Histogram, Name, RemoteStatus, Stats, Store, StreamStats,
};

type Labels = Vec<(&'static str, String)>;
type Buckets = Vec<(f64, u64)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
/// A gauge's name, its help text, and how to read it.
type Reading<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_STREAMS: [Reading<StreamStats>; 4] = [
    ("stream_length", "Entries in the stream", |stream| stream.len as f64),
    ("stream_entries_added", "Entries that it has ever had", |stream| stream.entries_added as f64),
    ("stream_scheduled", "Entries that are scheduled for it", |stream| stream.scheduled as f64),
    ("stream_stored_bytes", "What its entries take", |stream| stream.stored_bytes as f64),
];

const OF_GROUPS: [Reading<GroupStats>; 10] = [
    ("group_consumers", "Consumers in the group", |group| group.consumers as f64),
    ("group_backlog", "Entries that it has not been given", |group| group.backlog as f64),
    ("group_pending", "Entries that it has not acknowledged", |group| group.pending as f64),
    ("group_waiting", "Entries that wait for a retry or their key", |group| group.waiting as f64),
    ("group_dead", "Its dead letters", |group| group.dead as f64),
    ("group_missed", "Entries that were trimmed before it read them", |group| group.missed as f64),
    ("group_paused", "1 while it is paused", |group| f64::from(group.is_paused)),
    ("group_oldest_pending_age_seconds", "Age of its oldest pending entry, by its ID", |group| {
        group.oldest_pending_age.unwrap_or_default().as_secs_f64()
    }),
    (
        "group_oldest_undelivered_age_seconds",
        "Age of the first entry of its backlog, by its ID",
        |group| group.oldest_undelivered_age.unwrap_or_default().as_secs_f64(),
    ),
    ("group_longest_idle_seconds", "Longest time since a held entry was delivered", |group| {
        group.longest_idle.unwrap_or_default().as_secs_f64()
    }),
];

#[derive(Clone)]
pub enum Served {
    Store(Store),
    Node(Node),
}

impl Served {
    pub fn store(&self) -> Store {
        match self {
            Self::Store(store) => store.clone(),
            Self::Node(node) => node.store(),
        }
    }

    pub fn cluster(&self) -> Option<ClusterStatus> {
        if let Self::Node(node) = self { Some(node.status()) } else { None }
    }
}

pub struct Metrics {
    pub served: Served,
    pub server: ServerHandle,
    /// For streams and groups.
    pub max_series: usize,
}

impl Metrics {
    pub fn render(&self) -> Result<String, fmt::Error> {
        let (mut registry, store) = (Registry::with_prefix("streamlog"), &self.served.store());
        self.served.cluster().iter().for_each(|status| register_cluster(&mut registry, status));
        register_server(&mut registry, &self.server.stats());
        register_engine(&mut registry, store);
        store
            .remote_status()
            .iter()
            .flatten()
            .for_each(|status| register_remote(&mut registry, status));
        // A store that has failed may tell no more, and is when the above matters most.
        match stats_soon(store).and_then(|stats| Ok((stats, store.damaged_streams()?.len()))) {
            Ok((stats, damaged)) => {
                register_content(&mut registry, &stats, damaged, self.max_series)
            }
            Err(error) => tracing::warn!(%error, "cannot gather the streams' metrics"),
        }
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    }
}

/// Waits only briefly for cold segments, since the scrape that tells of a hung bucket must not time out.
fn stats_soon(store: &Store) -> streamlog::Result<Stats> {
    let (deadline, mut earlier) = (Instant::now() + Duration::from_secs(1), Vec::new());
    loop {
        let stats = store.nonblocking_pipeline(|| store.stats()).wait()?;
        let fetching = stats.unreachable.iter().filter_map(|(_, error)| {
            if let Error::NotLocal(read) = error { Some(read) } else { None }
        });
        let before = earlier.len();
        earlier.extend(fetching.cloned());
        while Instant::now() < deadline && !earlier[before..].iter().all(ColdRead::has_ended) {
            std::thread::sleep(Duration::from_millis(5));
        }
        if earlier.len() == before || Instant::now() >= deadline {
            return Ok(stats);
        }
    }
}

/// The library's histograms as they are now, each with its labels.
#[derive(Debug)]
struct Histograms(Vec<(Labels, Duration, Buckets)>);

impl Histograms {
    fn of<'a>(all: impl IntoIterator<Item = (Labels, &'a Histogram)>) -> Self {
        let bucket = |(bound, count): (Duration, u64)| {
            (if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() }, count)
        };
        Self(
            all.into_iter()
                .map(|(labels, own)| (labels, own.sum(), own.buckets().map(bucket).collect()))
                .collect(),
        )
    }
}

impl EncodeMetric for Histograms {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, sum, buckets)| {
            let (sum, count) = (sum.as_secs_f64(), buckets.iter().map(|(_, count)| count).sum());
            match labels.is_empty() {
                true => encoder.encode_histogram::<NoLabelSet>(sum, count, buckets, None),
                false => encoder
                    .encode_family(labels)?
                    .encode_histogram::<NoLabelSet>(sum, count, buckets, None),
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn counters<'a>(
    label: &'static str,
    counts: impl Iterator<Item = (&'a str, u64)>,
) -> Family<Labels, Counter> {
    let family = Family::<Labels, Counter>::default();
    counts.for_each(|(value, count)| {
        _ = family.get_or_create(&vec![(label, value.into())]).inc_by(count)
    });
    family
}

fn register_cluster(registry: &mut Registry, status: &ClusterStatus) {
    let count =
        |is_meant: fn(&&NodeStatus) -> bool| status.nodes.iter().filter(is_meant).count() as u64;
    let (leader, own) =
        (status.leader(), status.nodes.iter().find(|node| node.id == status.node_id));
    let behind =
        leader.zip(own).map_or(0, |(leader, own)| leader.commit.saturating_sub(own.commit));
    let term = leader
        .map_or(0, |leader| if let Role::Leader { term, .. } = leader.role { term } else { 0 });
    for (name, help, value) in [
        ("cluster_has_leader", "1 while this node knows of a leader", leader.is_some().into()),
        (
            "cluster_is_leader",
            "1 while it leads",
            leader.is_some_and(|node| node.id == status.node_id).into(),
        ),
        ("cluster_term", "The leader's term, which rises with each election", term),
        ("cluster_nodes", "Members of the cluster", count(|_| true)),
        (
            "cluster_nodes_unreachable",
            "Those that this node cannot reach",
            count(|node| node.error.is_some()),
        ),
        (
            "cluster_nodes_short_of_space",
            "Those without space for appends",
            count(|node| node.is_short_of_space),
        ),
        ("cluster_commits_behind", "The leader's commits that this node has not applied", behind),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn register_server(registry: &mut Registry, stats: &ServerStats<'_>) {
    for (name, help, count) in [
        ("connected_clients", "Clients that are connected", stats.clients),
        ("blocked_clients", "Clients that wait in a read", stats.blocked_clients),
        ("max_clients", "The most clients at once", stats.max_clients),
    ] {
        registry.register(name, help, ConstGauge::new(count));
    }
    registry.register("connections", "Connections accepted", ConstCounter::new(stats.connections));
    registry.register(
        "rejected_connections",
        "Connections beyond the limit",
        ConstCounter::new(stats.rejected_connections),
    );
    registry.register(
        "commands",
        "Commands run",
        counters("command", stats.commands.iter().map(|command| (command.name, command.calls))),
    );
    registry.register(
        "errors",
        "Error replies",
        counters("code", stats.errors.iter().map(|(code, count)| (&**code, *count))),
    );
    let latencies = stats
        .commands
        .iter()
        .map(|command| (vec![("command", command.name.into())], command.latency));
    registry.register(
        "command_duration_seconds",
        "Time to run a command, without its wait for entries or a sync",
        Histograms::of(latencies),
    );
    let since_epoch = stats.last_backup.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    registry.register(
        "last_backup_timestamp_seconds",
        "When the newest backup was made, or 0",
        ConstGauge::new(since_epoch.unwrap_or_default().as_secs_f64()),
    );
}

fn register_engine(registry: &mut Registry, store: &Store) {
    let done = store.activity();
    for (name, help, count) in [
        ("commits", "Commits since the start", done.commits),
        ("syncs", "Syncs of the journal", done.syncs),
        ("checkpoints", "Checkpoints made", done.checkpoints),
        ("compactions", "Segments rewritten without their dead entries", done.compactions),
        ("evicted_entries", "Entries that were trimmed for the cap", done.evicted),
        ("background_errors", "Failures of background work", done.background_errors),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let has_failed = ConstGauge::new(i64::from(done.has_failed));
    registry.register("failed", "1 if the store takes no writes until a restart", has_failed);
    registry.register(
        "sync_duration_seconds",
        "Time to sync the journal",
        Histograms::of([(Vec::new(), store.sync_latency())]),
    );
    if let Some(free) = store.free_bytes() {
        registry.register(
            "disk_free_bytes",
            "Space left on the disk, or under the cap",
            ConstGauge::new(free),
        );
    }
}

fn register_remote(registry: &mut Registry, status: &RemoteStatus) {
    for (name, help, value) in [
        (
            "remote_commits_behind",
            "Commits that a restore from the bucket would lack",
            status.commits_behind as f64,
        ),
        ("remote_lag_seconds", "Age of the oldest of those", status.lag.as_secs_f64()),
        (
            "remote_failing",
            "1 if the latest attempt to upload has failed",
            f64::from(status.error.is_some()),
        ),
        (
            "remote_fenced",
            "1 if another store has taken over the bucket",
            f64::from(status.is_fenced),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
}

fn register_content(registry: &mut Registry, stats: &Stats, damaged: usize, max_series: usize) {
    let mut streams = Vec::from_iter(&stats.streams);
    let mut groups = Vec::from_iter(
        stats
            .streams
            .iter()
            .flat_map(|stream| stream.groups.iter().map(move |group| (stream, group))),
    );
    let series =
        |streams: usize, groups: usize| streams * OF_STREAMS.len() + groups * OF_GROUPS.len();
    let all = series(streams.len(), groups.len());
    if all > max_series {
        // What is kept is what an alert would be about. Each kind has half, and what the other leaves.
        streams.sort_by_key(|stream| Reverse(stream.stored_bytes));
        groups.sort_by_key(|(_, group)| {
            Reverse(group.oldest_undelivered_age.max(group.oldest_pending_age))
        });
        groups.truncate(
            (max_series - series(streams.len(), 0).min(max_series / 2)) / OF_GROUPS.len(),
        );
        streams.truncate((max_series - series(0, groups.len())) / OF_STREAMS.len());
    }
    for (name, help, value) in [
        ("disk_bytes", "Size of the store's files", stats.disk_bytes as f64),
        ("cold_bytes", "Size of the segments that are only in the bucket", stats.cold_bytes as f64),
        (
            "streams",
            "Streams in the store",
            (stats.streams.len() + stats.damaged.len() + stats.unreachable.len()) as f64,
        ),
        (
            "unreachable_streams",
            "Streams that are left out, for want of their cold segments",
            stats.unreachable.len() as f64,
        ),
        ("damaged_streams", "Streams with entries that a read has found damaged", damaged as f64),
        (
            "omitted_series",
            "Series of streams and groups beyond the cap",
            (all - series(streams.len(), groups.len())) as f64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, read) in OF_STREAMS {
        let gauges = Gauges::default();
        for stream in &streams {
            gauges.get_or_create(&vec![("stream", label(&stream.name))]).set(read(stream));
        }
        registry.register(name, help, gauges);
    }
    for (name, help, read) in OF_GROUPS {
        let gauges = Gauges::default();
        for (stream, group) in &groups {
            let labels = vec![("stream", label(&stream.name)), ("group", label(&group.name))];
            gauges.get_or_create(&labels).set(read(group));
        }
        registry.register(name, help, gauges);
    }
}

/// As the name is displayed, but with backslashes doubled, so that no two names share a label.
fn label(name: &Name) -> String {
    let parts = name.split(|&byte| byte == b'\\').map(|part| Name::new(part).to_string());
    parts.collect::<Vec<_>>().join(r"\\")
}

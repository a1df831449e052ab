//! INFO, in Redis's layout. A field that would have no true value here is left out.

use super::spec::Table;
use crate::server::args::{Words, is};
use crate::server::failure::Answer;
use crate::server::inbox::Kind;
use crate::server::session::Session;
use crate::server::shared::Shared;
use crate::{Durability, Store};
use std::env::consts::{ARCH, OS};
use std::fmt::Display;

/// The Redis whose behaviour is followed.
pub(super) const REDIS_VERSION: &str = "8.8.0";

/// What the sections are filled from.
struct Sources<'a> {
    shared: &'a Shared,
    store: &'a Store,
    table: &'static Table,
}

struct Lines(String);

impl Lines {
    fn add(&mut self, name: impl Display, value: impl Display) -> &mut Self {
        self.0 += &format!("{name}:{value}\r\n");
        self
    }
}

type Section = fn(&Sources<'_>, &mut Lines) -> Answer;

const SECTIONS: [(&str, Section); 11] = [
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Commandstats", command_stats),
    ("Errorstats", error_stats),
    ("Cluster", cluster),
    ("Keyspace", keyspace),
];

pub(super) fn info(table: &'static Table, session: &mut Session, words: Words<'_>) -> Answer {
    let names = |name: &str| words[1..].iter().any(|word| is(word, name));
    let (wants_all, wants_default) =
        (names("all") || names("everything"), words.len() == 1 || names("default"));
    let mut sections = Vec::new();
    for (name, fill) in SECTIONS {
        if wants_all || names(name) || wants_default && name != "Commandstats" {
            let mut lines = Lines(format!("# {name}\r\n"));
            fill(&Sources { shared: &session.shared, store: session.store(), table }, &mut lines)?;
            sections.push(lines.0);
        }
    }
    session.out.text(&sections.join("\r\n"));
    Ok(())
}

fn server(Sources { shared, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    let uptime = shared.started_at.elapsed().as_secs();
    lines.add("redis_version", REDIS_VERSION).add("streamlog_version", env!("CARGO_PKG_VERSION"));
    lines
        .add("redis_mode", "standalone")
        .add("os", format!("{OS} {ARCH}"))
        .add("arch_bits", usize::BITS);
    lines
        .add("process_id", std::process::id())
        .add("run_id", &shared.run_id)
        .add("tcp_port", shared.options.port);
    lines.add("uptime_in_seconds", uptime).add("uptime_in_days", uptime / 86_400);
    Ok(())
}

fn clients(Sources { shared, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    let all = shared.clients.lock().all();
    let blocked = all.iter().filter(|client| client.is_blocked()).count();
    let watching = all.iter().filter(|client| client.details.lock().watches > 0).count();
    lines.add("connected_clients", all.len()).add("maxclients", shared.options.max_connections);
    lines.add("blocked_clients", blocked).add("watching_clients", watching);
    lines.add(
        "pubsub_clients",
        all.iter().filter(|client| client.details.lock().is_subscribed()).count(),
    );
    Ok(())
}

fn memory(_: &Sources<'_>, lines: &mut Lines) -> Answer {
    // Only Linux tells.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    for (field, name) in [("RssAnon:", "used_memory"), ("VmRSS:", "used_memory_rss")] {
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
        if let Some(kib) = kib.and_then(|kib| kib.parse::<u64>().ok()) {
            lines
                .add(name, kib * 1024)
                .add(format!("{name}_human"), format!("{:.2}M", kib as f64 / 1024.0));
        }
    }
    lines.add("maxmemory", 0).add("maxmemory_policy", "noeviction");
    Ok(())
}

fn persistence(Sources { store, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    // The store is recovered before the server listens.
    lines
        .add("loading", 0)
        .add("async_loading", 0)
        .add("rdb_bgsave_in_progress", 0)
        .add("aof_enabled", 1);
    lines.add("aof_rewrite_in_progress", 0).add("aof_rewrite_scheduled", 0);
    match store.durability() {
        Durability::Always => lines.add("durability", "always"),
        Durability::Interval(interval) => {
            lines.add("durability", "interval").add("sync_interval_ms", interval.as_millis())
        }
    };
    let done = store.activity();
    lines.add("aof_last_write_status", if done.has_failed { "err" } else { "ok" });
    lines.add("commits", done.commits).add("syncs", done.syncs);
    lines.add("checkpoints", done.checkpoints).add("compactions", done.compactions);
    lines.add("evicted_entries", done.evicted).add("background_errors", done.background_errors);
    // A store that has failed may not tell.
    if let Ok(damaged) = store.damaged_streams() {
        lines.add("damaged_streams", damaged.len());
    }
    if let Ok(Some(remote)) = store.remote_status() {
        let status = match (remote.is_fenced, remote.is_uploading, &remote.error) {
            (true, ..) => "fenced",
            (_, _, Some(_)) => "err",
            (_, false, _) => "off",
            _ => "ok",
        };
        lines.add("remote", remote.location.escape_debug()).add("remote_status", status);
        lines
            .add("remote_commits_behind", remote.commits_behind)
            .add("remote_lag_ms", remote.lag.as_millis());
        if let Some(error) = remote.error {
            lines.add("remote_last_error", error.to_string().replace(['\r', '\n'], " "));
        }
    }
    Ok(())
}

fn stats(Sources { shared, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    lines.add("total_connections_received", shared.connections.get());
    lines.add(
        "total_commands_processed",
        shared.commands.iter().map(|stats| stats.calls.get()).sum::<u64>(),
    );
    lines
        .add("total_net_input_bytes", shared.bytes_in.get())
        .add("total_net_output_bytes", shared.bytes_out.get());
    lines.add("rejected_connections", shared.rejected_connections.get()).add("evicted_keys", 0);
    for (name, kind) in
        ["pubsub_channels", "pubsub_patterns", "pubsubshard_channels"].into_iter().zip(Kind::ALL)
    {
        lines.add(name, shared.subscribers.lock().names(kind).len());
    }
    lines.add("total_error_replies", shared.errors.lock().values().sum::<u64>());
    Ok(())
}

fn replication(Sources { shared, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    match shared.backend.node() {
        #[cfg(feature = "cluster")]
        Some(node) => {
            super::replication::info(&node.status(), |name, value| _ = lines.add(name, value))
        }
        _ => _ = lines.add("role", "master").add("connected_slaves", 0),
    }
    Ok(())
}

fn cpu(_: &Sources<'_>, lines: &mut Lines) -> Answer {
    // Only Linux tells, in hundredths of a second. The program's name comes first, and may have spaces.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let fields = Vec::from_iter(stat.rsplit(')').take(1).flat_map(str::split_whitespace));
    for (name, at) in [("sys", 12), ("user", 11), ("sys_children", 14), ("user_children", 13)] {
        if let Some(ticks) = fields.get(at).and_then(|ticks| ticks.parse::<f64>().ok()) {
            lines.add(format!("used_cpu_{name}"), format!("{:.6}", ticks / 100.0));
        }
    }
    Ok(())
}

fn command_stats(Sources { shared, table, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    for (command, stats) in table.all().zip(&shared.commands) {
        let [calls, rejected, failed] =
            [&stats.calls, &stats.rejected, &stats.failed].map(|c| c.get());
        if calls + rejected + failed > 0 {
            let nanos = stats.latency.sum().as_nanos();
            let (usec, each) = (nanos / 1000, nanos as f64 / 1000.0 / calls.max(1) as f64);
            let times = format!("calls={calls},usec={usec},usec_per_call={each:.2}");
            lines.add(
                format!("cmdstat_{}", command.name),
                format!("{times},rejected_calls={rejected},failed_calls={failed}"),
            );
        }
    }
    Ok(())
}

fn error_stats(Sources { shared, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    for (code, count) in shared.errors.lock().iter() {
        lines.add(format!("errorstat_{code}"), format!("count={count}"));
    }
    Ok(())
}

fn cluster(_: &Sources<'_>, lines: &mut Lines) -> Answer {
    lines.add("cluster_enabled", 0);
    Ok(())
}

fn keyspace(Sources { store, .. }: &Sources<'_>, lines: &mut Lines) -> Answer {
    if let keys @ 1.. = store.stream_count()? {
        let expiries = store.expiries()?;
        let (expires, ttl) = (expiries.streams, expiries.mean_time_to_live.as_millis());
        lines.add("db0", format!("keys={keys},expires={expires},avg_ttl={ttl},subexpiry=0"));
    }
    Ok(())
}

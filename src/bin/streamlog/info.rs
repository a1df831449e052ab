//! `streamlog info`.

use crate::bucket::show_time;
use crate::escape;
use crate::opening::{Result, Source};
use crate::table::table;
use crate::terminal::{counted, print_json, say, unless_closed};
use crate::watch::watch;
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;
use streamlog::{Error, GroupStats, Options, RemoteStatus, Store, StreamId, StreamStats};

/// Show a store's streams, and how far their groups are behind
///
/// Times are read from the IDs, and are in UTC. The store may be in use.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  streamlog info --dir data\n  streamlog info --dir data orders --json\n  streamlog info --dir data --watch"
)]
pub struct Info {
    #[command(flatten)]
    source: Source,
    /// Show only this stream
    stream: Option<OsString>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Redraw the streams and groups with their rates, and the trend of each backlog, until Ctrl-C
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    /// The time between two looks, from 10ms up
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval, requires = "watch")]
    interval: Duration,
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (time >= Duration::from_millis(10)).then_some(time).ok_or("it must be at least 10ms".into())
}

impl Info {
    fn watch(&self, store: &Store) -> Result<()> {
        let stream = self.stream.as_ref().map(|name| store.stream(name.as_encoded_bytes()));
        // A name that is wrong from the start is an error. Later, the stream may come back.
        stream.as_ref().map(|stream| stream.stats()).transpose()?;
        watch(self.interval, || {
            store.sync()?;
            let Some(stream) = &stream else {
                let all = store.stats()?;
                return all
                    .damaged
                    .into_iter()
                    .chain(all.unreachable)
                    .next()
                    .map_or(Ok(all.streams), |(_, error)| Err(error.into()));
            };
            match stream.stats() {
                Err(Error::NoSuchStream { .. }) => Ok(Vec::new()),
                stats => Ok(vec![stats?]),
            }
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        if self.watch {
            self.source.read(Options::new(), |store| self.watch(store))?;
            return Ok(ExitCode::SUCCESS);
        }
        self.source.read(Options::new(), |store| self.show(store))
    }

    fn show(&self, store: &Store) -> Result<ExitCode> {
        let (streams, bytes, left_out) = match &self.stream {
            Some(name) => (vec![store.stream(name.as_encoded_bytes()).stats()?], None, Vec::new()),
            None => store.stats().map(|all| {
                (
                    all.streams,
                    Some((all.disk_bytes, all.cold_bytes)),
                    [all.damaged, all.unreachable].concat(),
                )
            })?,
        };
        let ((disk_bytes, cold_bytes), remote) = (bytes.unzip(), store.remote_status()?);
        if self.json {
            let streams: Vec<_> = streams.iter().map(stream_json).collect();
            let mut all = json!({ "disk_bytes": disk_bytes, "streams": streams });
            remote.iter().for_each(|remote| all["remote"] = remote_json(remote, cold_bytes));
            unless_closed(print_json(&all))?;
        } else {
            tables(&streams, disk_bytes).split('\n').try_for_each(say)?;
            remote.iter().try_for_each(|remote| say(remote_line(remote, cold_bytes)))?;
        }
        for (name, error) in &left_out {
            let why = if matches!(error, Error::Corrupt { .. }) {
                "it is damaged"
            } else {
                "its bucket cannot be read"
            };
            tracing::warn!("stream {name:?} is left out, since {why}");
        }
        left_out.into_iter().next().map_or(Ok(ExitCode::SUCCESS), |(_, error)| Err(error.into()))
    }
}

fn remote_json(remote: &RemoteStatus, cold_bytes: Option<u64>) -> Value {
    json!({
        "location": remote.location,
        "fenced": remote.is_fenced,
        "commits_behind": remote.commits_behind,
        "lag_ms": remote.lag.as_millis() as u64,
        "confirmed_time": remote.confirmed_at.map(show_time),
        "cold_bytes": cold_bytes,
    })
}

fn remote_line(remote: &RemoteStatus, cold_bytes: Option<u64>) -> String {
    let standing = match (remote.commits_behind, remote.confirmed_at) {
        _ if remote.is_fenced => "has been taken over by another store: this one is FENCED".into(),
        (_, None) => "has no commit of this store yet".into(),
        (0, _) => "has every commit".into(),
        (count, Some(at)) => format!(
            "is {} behind, and last confirmed one at {}",
            counted(count, "commit"),
            show_time(at)
        ),
    };
    let cold = cold_bytes
        .filter(|&bytes| bytes > 0)
        .map(|bytes| format!("; {} are only there", HumanBytes(bytes)));
    format!("{} {standing}{}", remote.location, cold.unwrap_or_default())
}

/// `None` for an ID beyond the year 9999.
fn time(id: StreamId) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800_000;
    let time = id.time().to_system_time().filter(|_| id.ms() < YEAR_10000)?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}

fn stream_json(stream: &StreamStats) -> Value {
    let millis = |time: Option<Duration>| time.map(|time| time.as_millis() as u64);
    let group = |group: &GroupStats| {
        json!({
            "name": text(&group.name),
            "consumers": group.consumers,
            "backlog": group.backlog,
            "pending": group.pending,
            "waiting": group.waiting,
            "dead": group.dead,
            "missed": group.missed,
            "paused": group.is_paused,
            "oldest_pending_age_ms": millis(group.oldest_pending_age),
            "longest_idle_ms": millis(group.longest_idle),
        })
    };
    let (first, last) = stream.bounds.unzip();
    json!({
        "name": text(&stream.name),
        "length": stream.len,
        "entries_added": stream.entries_added,
        "scheduled": stream.scheduled,
        "first_id": first.map(|id| id.to_string()),
        "first_time": first.and_then(time),
        "last_id": last.map(|id| id.to_string()),
        "last_time": last.and_then(time),
        "stored_bytes": stream.stored_bytes,
        "groups": stream.groups.iter().map(group).collect::<Vec<_>>(),
    })
}

/// JSON has escapes of its own for all but what is not UTF-8.
fn text(name: &streamlog::Name) -> String {
    name.to_str().map_or_else(|| name.to_string(), String::from)
}

/// Its two largest units.
fn age(time: Option<Duration>) -> String {
    let text = time.map_or("-".into(), |time| humantime::format_duration(time).to_string());
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

fn tables(streams: &[StreamStats], disk_bytes: Option<u64>) -> String {
    let stream_row = |stream: &StreamStats| {
        let when =
            |id: Option<StreamId>| id.map_or("-".into(), |id| time(id).unwrap_or(id.to_string()));
        let (first, last) = stream.bounds.unzip();
        let size = HumanBytes(stream.stored_bytes).to_string();
        vec![
            escape::name(&stream.name),
            stream.len.to_string(),
            when(first),
            when(last),
            size,
            stream.scheduled.to_string(),
        ]
    };
    let group_row = |(stream, group): (&StreamStats, &GroupStats)| {
        let names = [&stream.name, &group.name].map(|name| escape::name(name));
        let counts = [group.consumers, group.backlog, group.pending].map(|count| count.to_string());
        let ages = [group.oldest_pending_age, group.longest_idle].map(age);
        let by_rule = [group.waiting, group.dead, group.missed].map(|count| count.to_string());
        [
            &names[..],
            &counts,
            &ages,
            &by_rule,
            &[if group.is_paused { "paused" } else { "" }.into()],
        ]
        .concat()
    };
    let groups =
        streams.iter().flat_map(|stream| stream.groups.iter().map(move |group| (stream, group)));
    let total = |bytes| {
        format!("{}, {} on disk", counted(streams.len() as u64, "stream"), HumanBytes(bytes))
    };
    let parts = [
        table(
            &["STREAM", ">LENGTH", "FIRST", "LAST", ">SIZE", ">SCHEDULED"],
            streams.iter().map(stream_row),
        ),
        table(
            &[
                "STREAM",
                "GROUP",
                ">CONSUMERS",
                ">BACKLOG",
                ">PENDING",
                "OLDEST PENDING",
                "LONGEST IDLE",
                ">WAITING",
                ">DEAD",
                ">MISSED",
                "",
            ],
            groups.map(group_row),
        ),
        disk_bytes.map(total),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

//! `streamlog export-redis`.

mod draft;
mod pipeline;
mod snapshot;
mod transfer;

use crate::opening::{Result, Source, allow_holding_segments, warn_if_node};
use crate::remote::deployment::Remote;
use crate::terminal::{Unit, counted, progress_bar, say, warn};
use clap::Args;
use std::ffi::OsString;
use std::process::ExitCode;
use streamlog::{Options, Pattern, Store};
use transfer::{Expired, Transfer};

/// How many streams share their round trips.
const BATCH: usize = 1000;

/// Copy a store's streams, with their groups, to a Redis or Valkey server
///
/// It names what the server cannot hold, such as rules and scheduled entries. A key that the server
/// has already is left alone, and the exit status is then 1. The store is not changed, and may be
/// in use: each stream is copied as it was at one moment.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog export-redis --dir data redis://127.0.0.1:6379\n  \
    streamlog export-redis --dir data rediss://cache.example:6380/2 --match 'orders:*' --replace")]
pub struct ExportRedis {
    #[command(flatten)]
    source: Source,
    /// Only the streams that match this pattern, as in SCAN
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Also replace the server's keys of the same names, of any type. What they held is lost
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Default)]
struct Totals {
    streams: u64,
    entries: u64,
    left_out: u64,
    refused: u64,
    has_consumers: bool,
}

impl ExportRedis {
    pub fn run(self) -> Result<ExitCode> {
        allow_holding_segments();
        warn_if_node(self.source.dir.as_deref());
        let totals = self.source.read(Options::new(), |store| self.export(store))?;
        if totals.has_consumers {
            warn(
                "note: no command sets when a consumer was last seen or active, so those times start anew",
            );
        }
        let left_out = (totals.left_out > 0).then(|| {
            format!("; {} had what the server cannot hold", counted(totals.left_out, "stream"))
        });
        let (streams, entries) =
            (counted(totals.streams, "stream"), counted(totals.entries, "entry"));
        say(format_args!("exported {streams} with {entries}{}", left_out.unwrap_or_default()))?;
        if totals.refused > 0 {
            return Err(format!("{} not exported", counted(totals.refused, "stream")).into());
        }
        Ok(ExitCode::SUCCESS)
    }

    fn export(&self, store: &Store) -> Result<Totals> {
        let pattern = Pattern::new(self.pattern.as_encoded_bytes());
        let mut target = self.remote.connect(pattern.as_bytes())?;
        let mut shares = vec![Vec::new(); target.servers.len()];
        for name in store.stream_names()?.into_iter().filter(|name| pattern.matches(name)) {
            shares[target.owner_of(&name)].push(name);
        }
        let (bar, mut totals) = (progress_bar(Unit::Entries, Some(0)), Totals::default());
        for (server, names) in target.servers.iter_mut().zip(shares) {
            let address = server.address.to_string();
            let stopped = |error| {
                format!(
                    "stopped while exporting to {address}: {error}; the streams that are there under their own names are whole"
                )
            };
            let mut transfer = Transfer { server, store, bar: &bar, may_replace: self.replace };
            for batch in names.chunks(BATCH) {
                for (name, outcome) in batch.iter().zip(transfer.streams(batch).map_err(stopped)?) {
                    let report = |what: &str, why: &str| {
                        bar.suspend(|| say(format_args!("{what} {name:?}: {why}")))
                    };
                    match outcome {
                        Ok(stream) => {
                            totals.streams += 1;
                            totals.entries += stream.len;
                            totals.left_out += u64::from(!stream.left_out.is_empty());
                            totals.has_consumers |=
                                stream.groups.iter().any(|group| !group.consumers.is_empty());
                            stream
                                .left_out
                                .iter()
                                .try_for_each(|what| report("left out of", what))?;
                        }
                        Err(error) if error.is::<Expired>() => {
                            report("skipped", &error.to_string())?
                        }
                        Err(error) => {
                            totals.refused += 1;
                            report("not exported", &error.to_string())?;
                        }
                    }
                }
            }
        }
        Ok(totals)
    }
}

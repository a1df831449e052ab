//! `streamlog import-redis`.

mod ledger;
mod outline;
mod source;
mod transfer;

use crate::opening::{Result, in_bulk, with_store};
use crate::terminal::{Unit, counted, progress_bar, say};
use clap::Args;
use ledger::Ledger;
use source::{Source, Tls};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::{Name, Store};
use transfer::{Transfer, Verdict};

/// Copy the streams of a Redis or Valkey server, with their groups, into a store
///
/// It only reads from the server. Run it again after an interruption, or once the writers have
/// stopped: it copies what is missing or has changed. A stream that has been used here since is
/// left alone, and the exit status is then 1.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog import-redis --dir data redis://127.0.0.1:6379\n  \
    REDISCLI_AUTH=secret streamlog import-redis --dir data rediss://cache.example:6380/2 --match 'orders:*'")]
pub struct ImportRedis {
    /// The store's directory, which is created if need be
    #[arg(long)]
    dir: PathBuf,
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS. The password can also be
    /// in REDISCLI_AUTH
    url: String,
    /// Only the keys that match this pattern, as in SCAN
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Also replace streams that were made or changed here, or came from another source. What they held is lost
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    tls: Tls,
}

#[derive(Default)]
struct Totals {
    streams: u64,
    entries: u64,
    current: u64,
    skipped: u64,
    changed: u64,
    refused: u64,
}

impl ImportRedis {
    pub fn run(self) -> Result<ExitCode> {
        let mut source = Source::connect(&self.url, &self.tls)?;
        let totals = with_store(&self.dir, in_bulk(), |store| self.import(&mut source, store))?;
        let Totals { streams, entries, current, skipped, changed, refused } = totals;
        let mut summary =
            format!("imported {} with {}", counted(streams, "stream"), counted(entries, "entry"));
        for (count, noun, what) in [
            (current, "stream", "already up to date"),
            (skipped, "key", "of other types skipped"),
            (changed, "stream", "changed meanwhile: stop the clients, and run this again"),
        ] {
            summary.extend((count > 0).then(|| format!("; {} {what}", counted(count, noun))));
        }
        say(summary)?;
        if refused > 0 {
            return Err(format!("{} not imported", counted(refused, "stream")).into());
        }
        Ok(ExitCode::SUCCESS)
    }

    fn import(&self, source: &mut Source, store: &Store) -> Result<Totals> {
        let (bar, ledger) =
            (progress_bar(Unit::Entries, Some(0)), Ledger::open(store.path(), &source.origin)?);
        let earlier = if ledger.is_empty() { Vec::new() } else { store.stream_names()? };
        let mut transfer = Transfer::new(source, store, ledger, &bar, self.replace)?;
        let (mut totals, mut cursor) = (Totals::default(), Some(0));
        let report = |what: &str, key: &Name, why: &str| {
            bar.suspend(|| say(format_args!("{what} {key:?}: {why}")))
        };
        while let Some(at) = cursor {
            let keys;
            (cursor, keys) = transfer.source.keys(at, self.pattern.as_encoded_bytes())?;
            for (key, kind) in keys {
                if kind != "stream" {
                    totals.skipped += 1;
                    report("skipped", &key, &format!("its type is {}", kind.escape_debug()))?;
                    continue;
                }
                let stopped = |error| {
                    format!(
                        "stopped at stream {key:?}: {error}; the streams before it are imported, and another run keeps them"
                    )
                };
                match transfer.stream(&key).map_err(stopped)? {
                    Verdict::Current => totals.current += 1,
                    Verdict::Copied { entries, has_changed } => {
                        (totals.streams, totals.entries) =
                            (totals.streams + 1, totals.entries + entries);
                        if has_changed {
                            totals.changed += 1;
                            report("changed", &key, "it was in use while it was copied")?;
                        }
                    }
                    Verdict::Gone => {
                        totals.changed += 1;
                        report(
                            "changed",
                            &key,
                            "it was deleted while it was copied, and is left out",
                        )?;
                    }
                    Verdict::Refused(why) => {
                        totals.refused += 1;
                        report("not imported", &key, why)?;
                    }
                }
            }
        }
        for name in earlier {
            if transfer.is_left_over(&name)? {
                report("kept", &name, "an earlier run imported it, and the source has it no more")?;
            }
        }
        Ok(totals)
    }
}

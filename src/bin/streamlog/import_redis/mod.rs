//! `streamlog import-redis`. Every command that it sends only reads.

mod fingerprint;
mod first_ledger;
mod job;
mod keys;
mod ledger;
mod lineage;
mod pages;
mod pending;
mod report;
mod rules;
mod transfer;

use crate::bucket::Keys;
use crate::digest::Digest;
use crate::opening::{Result, in_bulk, with_store};
use crate::remote::deployment::{Deployment, Remote};
use crate::remote::server::{Mode, Server};
use crate::retention::RetentionFlags;
use crate::terminal::{Unit, progress_bar, say, warn};
use clap::Args;
use fingerprint::Fingerprint;
use job::Target;
use keys::Kind;
use ledger::{Ledger, Provenance};
use report::Report;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::{Name, Pattern, Store};
use transfer::{Key, Transfer, remove_drafts};

/// A batch ends at this many bytes of streams, so that their outlines are not too much at once.
const BATCH_BYTES: u64 = 32 << 20;
/// An outline has only one entry, so no stream counts for more. Nor does one of unknown size.
const OUTLINE_BYTES: u64 = 512 << 10;

/// Copy the streams of a Redis or Valkey server, with their groups, into a store
///
/// It only reads from the server. Run it again after an interruption, or once the writers have
/// stopped: it copies the new entries, and applies the source's other changes. A stream that has
/// been used here since is left alone, and the exit status is then 1.
///
/// Imported streams get a retention rule only from the --retention-* options of this command. The
/// default of `streamlog serve` is for new streams.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog import-redis --dir data redis://127.0.0.1:6379\n  \
    REDISCLI_AUTH=secret streamlog import-redis --dir data rediss://cache.example:6380/2 --match 'orders:*'")]
pub struct ImportRedis {
    /// The store's directory, which is created if need be
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// Only the keys that match this pattern, as in SCAN
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Also replace streams that were made or changed here, or came from another source. What they
    /// held is lost
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten, next_help_heading = "Retention")]
    retention: RetentionFlags,
}

impl ImportRedis {
    pub fn run(self) -> Result<ExitCode> {
        let pattern = self.pattern.as_encoded_bytes();
        let mut source = self.remote.connect(pattern)?;
        let mut report = Report::new(progress_bar(Unit::Entries, Some(0)));
        // A rule that trimmed a copy, or a schedule that added to it, would make it look used.
        let options = in_bulk().enforce_retention(false);
        with_store((&self.dir, &self.keys), options, |store| {
            self.import(&mut source, store, &mut report)
        })?;
        for server in &mut source.servers {
            report.bar.suspend(|| name_blind_spots(server, source.db, pattern))?;
        }
        report.finish()?;
        source.check_unmoved(pattern)?;
        Ok(ExitCode::SUCCESS)
    }

    fn import(&self, source: &mut Deployment, store: &Store, report: &mut Report) -> Result<()> {
        remove_drafts(store)?;
        let ledger = Ledger::open(store.path(), &source.origin)?;
        let earlier = if ledger.is_empty() { Vec::new() } else { store.stream_names()? };
        let provenance = Provenance { origin: ledger.origin, server: None };
        let mut target = Target { store, ledger, provenance, retention: self.retention.rule() };
        let mut seen = HashSet::new();
        for server in &mut source.servers {
            let identity = server.run_id.as_ref().map(|run_id| format!("{run_id}/{}", source.db));
            target.provenance.server = identity.map(|text| Digest::of_bytes(text.as_bytes()));
            self.import_from(server, &mut target, &mut seen, report).map_err(|error| {
                format!("stopped while importing from {}: {error}; another run keeps the streams that are whole", server.address)
            })?;
        }
        let pattern = Pattern::new(self.pattern.as_encoded_bytes());
        for name in earlier.iter().filter(|name| pattern.matches(name) && !seen.contains(*name)) {
            let stream = store.stream(name);
            // It may have expired, or be damaged.
            let from = Fingerprint::of(&stream)
                .and_then(|copy| target.ledger.provenance(&stream, copy.whole));
            if from.is_ok_and(|from| from.is_some_and(|from| from.origin == provenance.origin)) {
                report.line(
                    "kept",
                    name,
                    "an earlier run imported it, and the source has it no more",
                )?;
            }
        }
        Ok(())
    }

    /// Adds to `seen` each key that may be a stream.
    fn import_from(
        &self,
        server: &mut Server,
        target: &mut Target<'_>,
        seen: &mut HashSet<Name>,
        report: &mut Report,
    ) -> Result<()> {
        let (mut cursor, bar) = (Some(0), report.bar.clone());
        let mut transfer = Transfer { server, target, bar: &bar, may_replace: self.replace };
        while let Some(at) = cursor {
            let (found, mut streams);
            (cursor, found) =
                keys::page(&mut transfer.server.connection, at, self.pattern.as_encoded_bytes())
                    .map_err(|error| format!("cannot list the keys: {error}"))?;
            streams = Vec::new();
            for (key, kind) in found {
                match kind {
                    Kind::Other(kind) => report.other_type(&key, &kind)?,
                    // A scan can give a key twice.
                    _ if !seen.insert(key.clone()) => {}
                    Kind::Forbidden => report.forbidden(&key)?,
                    Kind::Stream { bytes } => streams.push((key, bytes)),
                }
            }
            for batch in batches(&streams) {
                for ((key, _), outcome) in batch.iter().zip(transfer.streams(batch)?) {
                    report.stream(key, outcome)?;
                }
            }
        }
        Ok(())
    }
}

fn batches(keys: &[Key]) -> impl Iterator<Item = &[Key]> {
    let mut bytes = 0;
    keys.split_inclusive(move |(_, own)| {
        bytes = bytes % BATCH_BYTES + own.unwrap_or(OUTLINE_BYTES).min(OUTLINE_BYTES);
        bytes >= BATCH_BYTES
    })
}

/// Names what the server may have beyond what this run could see.
fn name_blind_spots(server: &mut Server, db: i64, pattern: &[u8]) -> Result<()> {
    if server.is_replica {
        warn(format_args!("note: {} is a replica, and may be behind its primary", server.address));
    }
    if server.is_streamlog {
        return Ok(());
    }
    match keys::other_databases(&mut server.connection, db, pattern)? {
        None if server.mode == Mode::Cluster => {}
        None => warn(
            "note: other databases may have streams too; this user may run neither INFO nor SELECT to tell",
        ),
        Some(others) => others.into_iter().try_for_each(|(db, is_certain)| {
            let has = if is_certain { "has" } else { "may have" };
            say(format_args!(
                "skipped database {db}: it {has} streams; end the URL with /{db} to import them"
            ))
        })?,
    }
    Ok(())
}

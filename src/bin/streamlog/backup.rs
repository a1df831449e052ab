//! `streamlog backup` and `streamlog restore`.

use crate::bucket::{Keys, parse_time, show_time};
use crate::opening::{Result, Source, allow_holding_segments, warn_if_node};
use crate::terminal::{Unit, say, show_progress};
use clap::Args;
use std::path::PathBuf;
use std::process::ExitCode;
use streamlog::{Error, Options, RestoreOptions, Timestamp};

/// Copy a store into a new directory, which then opens as a store
///
/// The copy shares no file with the store. Its checksums are tested, and an interrupted one does
/// not open. The store may be in use.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog backup --dir data /mnt/backups/monday")]
pub struct Backup {
    #[command(flatten)]
    source: Source,
    /// A directory that is missing or empty
    dest: PathBuf,
    /// On the store's file system, hard-link finished segments instead of copying them. That takes
    /// no space, but damaging or overwriting one then harms the store and every linked backup
    #[arg(long)]
    hard_links: bool,
}

/// Make a store out of a backup or a bucket, testing its checksums on the way
///
/// The backup is not changed. A directory that holds a store is refused: move that away first.
#[derive(Args)]
#[command(after_help = "Examples:\n  streamlog restore --from /mnt/backups/monday --into data\n  \
                        streamlog restore --from s3://backups/orders --into data --at '10m ago'")]
pub struct Restore {
    /// The backup's directory, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "BACKUP")]
    from: PathBuf,
    /// A directory that is missing or empty
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// From a bucket: the store as it was then, such as 2026-03-01T12:00:00Z, a Unix time or '10m ago'.
    /// Served with the same --remote, it replaces the store that writes there
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// From a bucket: download sealed segments too, so that the result needs no bucket
    #[arg(long)]
    full: bool,
    /// From a bucket: go on even if it has lost sealed segments. Their entries then read as damaged
    #[arg(long, conflicts_with = "full")]
    allow_missing: bool,
    #[command(flatten)]
    keys: Keys,
}

impl Restore {
    pub fn run(self) -> Result<ExitCode> {
        let restored = match self.from.to_str().filter(|from| from.contains("://")) {
            Some(url) => self.download(url)?,
            None if self.at.is_some() => {
                return Err("--at needs a bucket: a backup's directory has just one state".into());
            }
            None => {
                streamlog::restore(&self.from, &self.into, show_progress(Unit::Bytes))?;
                self.from.display().to_string()
            }
        };
        say(format_args!("restored {restored} into {}", self.into.display()))?;
        Ok(ExitCode::SUCCESS)
    }

    fn download(&self, url: &str) -> Result<String> {
        let (remote, options) = (
            self.keys.remote(url)?,
            RestoreOptions::new()
                .at(self.at)
                .full_copy(self.full)
                .allow_missing(self.allow_missing),
        );
        match remote.restore(&self.into, options, show_progress(Unit::Bytes)) {
            Err(error @ Error::NoRestorePoint { earlier, later, .. }) => {
                let nearest = Vec::from_iter(earlier.into_iter().chain(later).map(show_time));
                Err(format!("{error}; the nearest that it has: {}", nearest.join(" and ")).into())
            }
            time => Ok(format!("{} as of {}", remote.location(), show_time(time?))),
        }
    }
}

impl Backup {
    pub fn run(self) -> Result<ExitCode> {
        allow_holding_segments();
        warn_if_node(self.source.dir.as_deref());
        let from =
            self.source.read(Options::new().hard_link_backups(self.hard_links), |store| {
                store.backup_with_progress(&self.dest, show_progress(Unit::Bytes))?;
                Ok(self.source.dir.clone().unwrap_or_else(|| store.path().into()))
            })?;
        say(format_args!("copied {} to {}", from.display(), self.dest.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

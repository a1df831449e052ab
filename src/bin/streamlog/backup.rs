//! `streamlog backup` and `streamlog restore`.

use crate::opening::{Result, allow_holding_segments, read_only, with_store};
use crate::terminal::{Unit, say, show_progress};
use clap::Args;
use std::path::PathBuf;
use std::process::ExitCode;

/// Copy a store into a new directory, which then opens as a store
///
/// The copy shares no file with the store. Its checksums are tested, and an interrupted one does
/// not open. The store may be in use.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog backup --dir data /mnt/backups/monday")]
pub struct Backup {
    /// The store's directory
    #[arg(long)]
    dir: PathBuf,
    /// A directory that is missing or empty
    dest: PathBuf,
    /// On the store's file system, hard-link finished segments instead of copying them. That takes
    /// no space, but damaging or overwriting one then harms the store and every linked backup
    #[arg(long)]
    hard_links: bool,
}

/// Make a store out of a backup, testing its checksums on the way
///
/// The backup is not changed. A directory that holds a store is refused: move that away first.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog restore --from /mnt/backups/monday --into data")]
pub struct Restore {
    /// The backup's directory
    #[arg(long, value_name = "BACKUP")]
    from: PathBuf,
    /// A directory that is missing or empty
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
}

impl Restore {
    pub fn run(self) -> Result<ExitCode> {
        streamlog::restore(&self.from, &self.into, show_progress(Unit::Bytes))?;
        say(format_args!("restored {} into {}", self.from.display(), self.into.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Backup {
    pub fn run(self) -> Result<ExitCode> {
        allow_holding_segments();
        with_store(&self.dir, read_only().hard_link_backups(self.hard_links), |store| {
            Ok(store.backup_with_progress(&self.dest, show_progress(Unit::Bytes))?)
        })?;
        say(format_args!("copied {} to {}", self.dir.display(), self.dest.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

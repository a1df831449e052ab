//! `streamlog backup`.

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

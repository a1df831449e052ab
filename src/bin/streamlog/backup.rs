//! `streamlog backup`.

use crate::terminal::{Unit, say, show_progress};
use crate::{Result, existing, with_store};
use clap::Args;
use std::path::PathBuf;
use std::process::ExitCode;

/// Copy a store into a new directory, which then opens as a store
///
/// Finished segments are hard-linked if both are on one file system. An interrupted copy does not
/// open. For a store that a server has open, send it STREAMLOG BACKUP instead.
#[derive(Args)]
#[command(after_help = "Example:\n  streamlog backup --dir data /mnt/backups/monday")]
pub struct Backup {
    /// The store's directory
    #[arg(long)]
    dir: PathBuf,
    /// A directory that is missing or empty
    dest: PathBuf,
}

impl Backup {
    pub fn run(self) -> Result<ExitCode> {
        with_store(&self.dir, existing(), |store| {
            Ok(store.backup_with_progress(&self.dest, show_progress(Unit::Bytes))?)
        })?;
        say(format_args!("copied {} to {}", self.dir.display(), self.dest.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}

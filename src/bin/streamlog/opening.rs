//! How commands open a store, and how they fail.

use crate::bucket::Keys;
use crate::terminal::warn;
use clap::Args;
use std::path::{Path, PathBuf};
use std::time::Duration;
use streamlog::{Durability, Options, Remote, Store};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A store that is only read: in its directory, or in its bucket.
#[derive(Args)]
pub struct Source {
    /// The store's directory
    #[arg(long, required_unless_present = "remote")]
    pub dir: Option<PathBuf>,
    /// Read the store from its bucket instead
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    remote: Option<String>,
    #[command(flatten)]
    keys: Keys,
}

impl Source {
    /// The one that `--remote` names.
    pub fn remote(&self) -> Result<Option<Remote>> {
        Ok(self.remote.as_ref().map(|url| self.keys.remote(url)).transpose()?)
    }

    /// With both flags, the bucket is only asked for cold segments.
    pub fn read<T>(&self, options: Options, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let options = options
            .read_only()
            .remote(self.remote()?.or_else(|| self.keys.remote_of(self.dir.as_ref()?)));
        run(self.dir.as_ref().map_or_else(|| options.open_remote(), |dir| options.open(dir))?, work)
    }
}

/// For a command that copies a store. Tells whether it is a node's.
pub fn warn_if_node(dir: Option<&Path>) -> bool {
    let is_node = dir.and_then(streamlog::cluster::raft_log).is_some();
    if is_node {
        warn(
            "this is a cluster's node. Unless it is the running leader, its store may lack the newest commits; `streamlog cluster recover` adds those that its Raft log has",
        );
    }
    is_node
}

/// Runs `work` on the store in `dir`, and closes that whatever happens.
pub fn with_store<T>(
    (dir, keys): (&Path, &Keys),
    options: Options,
    work: impl FnOnce(&Store) -> Result<T>,
) -> Result<T> {
    run(options.remote(keys.remote_of(dir)).open(dir)?, work)
}

fn run<T>(store: Store, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
    let outcome = work(&store);
    let closed = store.close();
    outcome.and_then(|value| Ok(closed.map(|()| value)?))
}

/// Raises the limit on open files to `wanted`, or as far as it goes, and tells what it is then.
#[cfg(unix)]
pub fn allow_open_files(wanted: u64) -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, raised) = (current.unwrap_or(u64::MAX), wanted.min(maximum.unwrap_or(u64::MAX)));
    let is_raised = raised > current
        && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok();
    if is_raised { raised } else { current }
}

#[cfg(not(unix))]
pub fn allow_open_files(wanted: u64) -> u64 {
    wanted
}

/// For a command that holds all of a store's segments open, so that a writer cannot remove them.
pub fn allow_holding_segments() {
    allow_open_files(1 << 20);
}

/// For a command that writes much, and is done only when the store has been closed.
pub fn in_bulk() -> Options {
    let options = Options::new().durability(Durability::Interval(Duration::from_secs(1)));
    options.max_entry_size(1 << 30).max_commit_size(1 << 30)
}

//! How commands open a store, and how they fail.

use std::path::Path;
use std::time::Duration;
use streamlog::{Durability, Options, Store};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs `work` on a store, and closes that whatever happens.
pub fn with_store<T>(
    dir: &Path,
    options: Options,
    work: impl FnOnce(&Store) -> Result<T>,
) -> Result<T> {
    let store = options.open(dir)?;
    let outcome = work(&store);
    let closed = store.close();
    outcome.and_then(|value| Ok(closed.map(|()| value)?))
}

/// For a command that only reads, which it can do while the store is being served.
pub fn read_only() -> Options {
    Options::new().read_only()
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

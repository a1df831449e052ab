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

/// For a command that only reads.
pub fn existing() -> Options {
    Options::new().existing_only().enforce_retention(false)
}

/// For a command that writes much, and is done only when the store has been closed.
pub fn in_bulk() -> Options {
    let options = Options::new().durability(Durability::Interval(Duration::from_secs(1)));
    options.max_entry_size(1 << 30).max_commit_size(1 << 30)
}

//! Making a store out of a backup.

use super::store::Store;
use crate::engine::Host;
use crate::types::{Options, Progress, Result};
use std::path::Path;

/// Makes the store in `into` out of a backup, and tests its checksums on the way. The backup is not
/// changed, and shares no file with the result. If this fails or is interrupted, what it has made
/// does not open.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let (monday, dir) = (scratch.path().join("monday"), scratch.path().join("data"));
/// # streamlog::Store::open(&monday)?.stream("orders").append([("order_id", "1001")])?;
/// streamlog::restore(&monday, &dir, |_| {})?;
/// assert_eq!(streamlog::Store::open(&dir)?.stream("orders").len()?, 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
///
/// # Errors
///
/// [`StoreExists`](crate::Error::StoreExists) if `into` holds a store, however damaged. It must be missing or empty.
pub fn restore(
    backup: impl AsRef<Path>,
    into: impl AsRef<Path>,
    progress: impl FnMut(Progress),
) -> Result<()> {
    Host::real(into.as_ref())?.dir.check_may_restore()?;
    let backup: Store = Options::new().read_only().open(backup)?;
    backup.backup_with_progress(into, progress)
}

//! Where a scanner gets a file's bytes from.

use crate::types::Result;
use crate::types::numbers::Offset;

/// A file. Recovery reads it a window at a time, and a repair has all of it in memory.
pub(crate) trait Source {
    fn len(&self) -> Offset;

    /// The `len` bytes from `offset` on, or as many of them as the file has.
    fn part(&mut self, offset: Offset, len: u64) -> Result<&[u8]>;
}

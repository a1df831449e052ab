//! What tells one store from another.

use std::fmt;

/// A store's identity: 16 random bytes, shown in hexadecimal. Its backups have the same, and a
/// repaired store has a new one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StoreId(pub(crate) [u8; 16]);

impl StoreId {
    pub(crate) fn of(halves: [u64; 2]) -> Self {
        Self((u128::from(halves[1]) << 64 | u128::from(halves[0])).to_le_bytes())
    }

    /// The part that each file's header repeats. Zero stands for an ID that is not known.
    pub(crate) fn tag(self) -> u32 {
        u128::from_le_bytes(self.0) as u32
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreId({self})")
    }
}

//! Kinds of damage, and what it hits.

use super::id::StreamId;
use super::name::Name;
use super::numbers::{Ordinal, StreamNo};
use std::ops::{Range, RangeInclusive};

/// What is wrong with a damaged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// The store needs the file, and it is not there.
    #[error("the file is missing")]
    Missing,
    /// The file ends before data that was synced.
    #[error("the file is cut short")]
    Truncated,
    /// A checksum does not match.
    #[error("a checksum does not match")]
    Checksum,
    /// The disk cannot read a part of the file.
    #[error("the disk cannot read it")]
    Unreadable,
    /// The file is intact, but is not the one that belongs under this name.
    #[error("the file does not belong here")]
    WrongFile,
    /// The checksum matches, but the content cannot be decoded or contradicts the store.
    #[error("the content makes no sense")]
    Malformed,
    /// The file is intact, but has another store's [ID](crate::StoreId).
    #[error("the file is from another store; the files of two stores have been mixed")]
    OtherStore,
    /// The file is intact and of this store, but not of the same copy or time as the checkpoint.
    #[error(
        "the store's files are from different times, as when a backup is copied over its store"
    )]
    OtherCopy,
}

impl Damage {
    /// Whether files have been mixed up, so that their checksums fail for no fault of the disk.
    pub(crate) fn is_mix(self) -> bool {
        matches!(self, Self::OtherStore | Self::OtherCopy)
    }
}

/// Entries that cannot be read. [`Stream::skip_damaged`](crate::Stream::skip_damaged) gives them up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DamagedEntries {
    /// Their stream.
    pub stream: Name,
    /// The IDs among which they lie.
    pub ids: RangeInclusive<StreamId>,
    pub(crate) no: StreamNo,
    pub(crate) ordinals: Range<Ordinal>,
}

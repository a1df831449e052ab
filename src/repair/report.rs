//! What verifying or repairing a store has found.

use crate::types::{Damage, Name, StreamId};
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// The result of [`verify`](crate::verify) or [`repair`](crate::repair).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many streams can be saved.
    pub streams: u64,
    /// How many entries can be saved.
    pub entries: u64,
    /// How many of them were not checked, because they are only in the store's remote.
    pub cold_entries: u64,
    /// Each damaged part of a file.
    pub findings: Vec<Finding>,
    /// What the damage costs. It may be nothing, as when only an index is hit.
    pub losses: Vec<Loss>,
}

impl Report {
    /// Whether no damage was found.
    pub fn is_intact(&self) -> bool {
        self.findings.is_empty()
    }
}

/// A damaged part of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The file.
    pub path: PathBuf,
    /// Where the part starts.
    pub offset: u64,
    /// What is wrong with it.
    pub damage: Damage,
    /// The stream that it belongs to, if that is one, and is known.
    pub stream: Option<Name>,
    /// The IDs among which its entries lie, if that is known.
    pub ids: Option<RangeInclusive<StreamId>>,
}

/// A way in which a repaired store differs from the original.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// Entries cannot be read.
    #[non_exhaustive]
    Entries {
        /// Their stream.
        stream: Name,
        /// How many they are.
        count: u64,
        /// The IDs among which they lie. No entry with such an ID is saved.
        ids: RangeInclusive<StreamId>,
    },
    /// Commits in the journal cannot be read. Whatever they did, to any stream, may be missing:
    /// appends, deliveries, acknowledgements, trims and deletes. Later commits are saved.
    #[non_exhaustive]
    Commits {
        /// How many they are, if that is known.
        count: Option<u64>,
    },
    /// The stream's groups, idempotency keys and expiry time are missing, but for what changed
    /// since the last checkpoint.
    #[non_exhaustive]
    Groups {
        /// The stream.
        stream: Name,
    },
    /// The stream was pieced together without its record. It may lack entries, have some that had
    /// been removed, and have an earlier name or one made up for it.
    #[non_exhaustive]
    History {
        /// Its name now.
        stream: Name,
    },
    /// The checkpoint's list of streams cannot be read in full, so some may be missing altogether.
    Streams,
    /// The directory mixes two stores, or two copies of one. What only the other's files hold is
    /// missing.
    OtherFiles,
    /// The stream's last generated ID is not known for sure. It is now above the time and every
    /// ID that was found, so only an explicit ID in the future could be given out again.
    #[non_exhaustive]
    LastId {
        /// The stream.
        stream: Name,
        /// Its last generated ID now.
        raised_to: StreamId,
    },
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at offset {}: {}", self.path.display(), self.offset, self.damage)?;
        match (&self.stream, &self.ids) {
            (Some(name), Some(ids)) => {
                write!(f, " (stream {name:?}, IDs {} to {})", ids.start(), ids.end())
            }
            (Some(name), None) => write!(f, " (stream {name:?})"),
            (None, _) => Ok(()),
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entries { stream, count, ids } => {
                let noun = if *count == 1 { "entry" } else { "entries" };
                write!(
                    f,
                    "stream {stream:?}: {count} {noun} among IDs {} to {}",
                    ids.start(),
                    ids.end()
                )
            }
            Self::Commits { count } => {
                match count {
                    Some(1) => write!(f, "1 commit")?,
                    Some(count) => write!(f, "{count} commits")?,
                    None => write!(f, "an unknown number of commits (perhaps none)")?,
                }
                write!(f, " in the journal, to any stream: appends, acknowledgements or removals")
            }
            Self::Groups { stream } => {
                write!(f, "stream {stream:?}: any groups, idempotency keys and expiry time")
            }
            Self::History { stream } => write!(
                f,
                "stream {stream:?}: its record, so it may lack entries, have removed ones, \
                 or have had another name"
            ),
            Self::Streams => write!(f, "the list of streams, so some may be missing altogether"),
            Self::OtherFiles => write!(
                f,
                "whatever only the files of the other store or copy hold; keep the directory"
            ),
            Self::LastId { stream, raised_to } => {
                write!(
                    f,
                    "stream {stream:?}: its last ID, which is raised to {raised_to} to be safe"
                )
            }
        }
    }
}

//! The journal: its files, the queue of commits, group commit, and replay.

mod allocation;
mod file;
mod group_commit;
mod output;
mod pipeline;
mod queue;
mod replay;
mod replication;
mod reserve;
mod unsent;
mod writer;

pub(crate) use allocation::Allocation;
pub(crate) use file::JournalFile;

pub(crate) use pipeline::Journal;
pub(crate) use replay::{Replayed, check_end, follow, replay};
#[cfg(feature = "cluster")]
pub(crate) use replication::{Commits, Replication};
pub(crate) use unsent::{Batch, Unsent};

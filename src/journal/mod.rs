//! The journal: its files, the queue of commits, group commit, and replay.

pub(crate) mod file;
pub(crate) mod group_commit;
pub(crate) mod replay;
pub(crate) mod writer;

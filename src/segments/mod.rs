//! Where entries lie: tails in memory, segment files, their caches, and compaction.

pub(crate) mod cache;
pub(crate) mod compact;
pub(crate) mod flush;
pub(crate) mod log;
pub(crate) mod reader;
pub(crate) mod sizes;
pub(crate) mod writer;

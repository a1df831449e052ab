//! Where entries lie: tails in memory, segment files, their caches, and compaction.

pub(crate) mod access;
pub(crate) mod cache;
pub(crate) mod compact;
pub(crate) mod contents;
pub(crate) mod files;
pub(crate) mod flush;
pub(crate) mod layout;
pub(crate) mod log;
pub(crate) mod pending;
pub(crate) mod reader;
pub(crate) mod search;
pub(crate) mod sizes;
pub(crate) mod writer;

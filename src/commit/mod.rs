//! The state lock, and what happens under it: commands, transactions, waiters and watches.

pub(crate) mod blocks;
pub(crate) mod committer;
pub(crate) mod oneshot;
pub(crate) mod scope;
pub(crate) mod storage;
pub(crate) mod tail_probe;
pub(crate) mod waiters;
pub(crate) mod watches;

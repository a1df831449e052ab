//! Where entries lie: tails in memory, segment files, their caches, and the jobs that rewrite them.

pub(crate) mod access;
mod check;
pub(crate) mod compact;
pub(crate) mod contents;
mod damage;
pub(crate) mod files;
pub(crate) mod flush;
pub(crate) mod layout;
pub(crate) mod log;
pub(crate) mod merge;
pub(crate) mod pending;
pub(crate) mod reader;
mod repack;
pub(crate) mod search;
mod share;
pub(crate) mod shared_part;
mod shared_search;
pub(crate) mod sizes;
pub(crate) mod source;
pub(crate) mod stored;
pub(crate) mod tail;
pub(crate) mod writer;

//! Verifying and repairing. Both read a store in the same way, past any damage, and change nothing
//! in it.

pub(crate) mod bucket;
mod checkpoint;
mod copy;
mod files;
mod journal;
pub(crate) mod report;
pub(crate) mod salvage;
mod segments;
mod shared;
mod survey;

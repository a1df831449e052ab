//! The commands, by family, and the dispatcher that finds and runs them.

mod acl;
mod append;
mod claim;
mod client;
mod config;
mod connection;
mod describe;
mod dispatch;
mod entries;
mod expire;
mod group;
mod info;
mod keys;
#[cfg(feature = "cluster")]
mod nodes;
mod pending;
mod pubsub;
mod queue;
pub(super) mod read;
#[cfg(feature = "cluster")]
mod replication;
mod rights;
#[cfg(feature = "cluster")]
mod sentinel;
mod slowlog;
mod spec;
mod streamlog;
mod table;
mod transaction;
mod usage;
mod xinfo;

pub(super) use dispatch::{check_rights, count_late_failure, dispatch, dispatch_slow, labels};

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
mod pending;
mod pubsub;
mod queue;
pub(super) mod read;
mod rights;
mod slowlog;
mod spec;
mod streamlog;
mod table;
mod transaction;
mod usage;
mod xinfo;

pub(super) use dispatch::{check_rights, count_late_failure, dispatch, dispatch_slow, labels};

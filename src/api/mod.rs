//! The public handles. Each method hands one command to the engine.

pub(crate) mod batch;
pub(crate) mod consumer;
pub(crate) mod feed;
pub(crate) mod feed_follower;
pub(crate) mod follow;
pub(crate) mod group;
pub(crate) mod handler;
mod heartbeat;
mod owner;
pub(crate) mod range;
mod reads;
mod redrive;
mod remote;
pub(crate) mod restore;
pub(crate) mod schedule;
pub(crate) mod stats;
pub(crate) mod store;
pub(crate) mod stream;
mod submit;
pub(crate) mod ticket;
pub(crate) mod transaction;
pub(crate) mod watch;
pub(crate) mod worker;

use crate::types::StreamId;

/// The caller's iterator is run to its end before the store is locked.
fn collect_ids(ids: impl IntoIterator<Item: Into<StreamId>>) -> Vec<StreamId> {
    ids.into_iter().map(Into::into).collect()
}

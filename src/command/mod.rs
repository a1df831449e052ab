//! Redis's stream behaviour: a request and the state in, a result and effects out.
//!
//! A command changes nothing itself. It may be run more than once, and only its last run counts.

pub(crate) mod append;
mod budget;
pub(crate) mod claim;
pub(crate) mod condition;
pub(crate) mod counters;
pub(crate) mod dead_letter;
pub(crate) mod delete;
pub(crate) mod deliver;
pub(crate) mod delivery_rule;
pub(crate) mod expire;
pub(crate) mod feed;
pub(crate) mod filter;
pub(crate) mod group;
pub(crate) mod idempotency;
pub(crate) mod info;
mod lag;
mod missed;
pub(crate) mod names;
mod pel_writer;
pub(crate) mod pending;
pub(crate) mod read;
pub(crate) mod redrive;
pub(crate) mod release;
pub(crate) mod restore;
pub(crate) mod retention;
mod retry;
pub(crate) mod schedule;
mod select;
pub(crate) mod skip;
pub(crate) mod storage;
pub(crate) mod trim;
mod txn;

pub(crate) use txn::STREAMS_PER_COMMIT;
pub(crate) use txn::{Changes, Txn};

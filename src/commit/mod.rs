//! The state lock, and what happens under it: commands, transactions, waiters and watches.

mod blocks;
mod callbacks;
mod committer;
mod executor;
mod guarded;
mod lock;
mod oneshot;
mod outcome;
mod read;
mod scope;
mod services;
mod storage;
mod tail_probe;
mod transaction;
mod wait_queues;
mod waiters;
mod watches;
mod watermark;

pub(crate) use committer::Committer;
pub(crate) use executor::Command;
pub(crate) use oneshot::Oneshot;
pub(crate) use outcome::Outcome;
pub(crate) use read::Interest;
pub(crate) use read::{Attempt, BlockingRead, WaiterNo};
pub(crate) use scope::TransactionToken;
pub(crate) use services::{Listener, Services};
pub(crate) use waiters::{Begun, Wait};
pub(crate) use watches::Version;

//! Background threads, and backpressure on writers.

mod backoff;
mod backpressure;
mod eviction;
#[cfg(feature = "sim")]
mod interleave;
mod maintenance;
mod refresh;
mod retention;
mod room;
mod submit;
mod task;
mod threads;
mod trigger;
mod triggers;
mod uploading;

pub(crate) use refresh::{Followed, Refresher};
pub(crate) use submit::{IfDropped, SubmitQueue};
#[cfg(feature = "sim")]
pub use task::BackgroundTask;
pub(crate) use threads::Scheduler;
pub(crate) use triggers::Triggers;

//! An embedded, crash-safe log store with the semantics of Redis Streams.
//!
//! Open a directory as a [`Store`], and get a [`Stream`] from it by name. Streams live on disk,
//! so they can be larger than memory, and by default no call returns before its change is synced.
//!
//! ```
//! use streamlog::{Entry, Read, Start, Store, Trim};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let store = Store::open(&dir)?;
//! let orders = store.stream("orders");
//! let id = orders.append([("order_id", "1001"), ("event", "paid")])?;
//!
//! for entry in orders.range(id..)? {
//!     println!("{:?}", entry?);
//! }
//!
//! let billing = orders.ensure_group("billing", Start::Beginning)?;
//! let entries = billing.consumer("worker-1").read(Read::new().count(100))?;
//! store
//!     .batch() // one commit: all of it or none
//!     .append(&store.stream("invoices"), [("order_id", "1001")])
//!     .ack(&billing, entries.iter().map(Entry::id))
//!     .commit()?;
//!
//! orders.trim(Trim::min_id(id))?;
//! # Ok::<(), streamlog::Error>(())
//! ```
//!
//! Searching these docs for a Redis command, such as `XAUTOCLAIM`, finds its method.

mod api;
mod checkpoint;
#[cfg(feature = "cluster")]
pub mod cluster;
mod command;
mod commit;
mod engine;
mod format;
mod fs;
mod journal;
#[cfg(feature = "tls")]
mod pem;
mod remote;
mod repair;
#[cfg(feature = "s3")]
mod s3;
mod scheduler;
mod segments;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "sim")]
pub mod sim;
mod state;
#[cfg(feature = "server")]
mod text_file;
mod types;

pub use api::batch::{Batch, Committed};
pub use api::consumer::Consumer;
pub use api::feed::{FeedEvent, FeedItem, FeedPosition};
pub use api::feed_follower::FeedFollower;
pub use api::follow::Follower;
pub use api::group::Group;
pub use api::handler::Verdict;
pub use api::range::Range;
pub use api::restore::restore;
pub use api::schedule::{Scheduled, Token};
pub use api::stats::{Expiries, GroupStats, Stats, StreamStats};
pub use api::store::Store;
pub use api::stream::Stream;
pub use api::ticket::Ticket;
pub use api::transaction::Transaction;
pub use api::watch::Watch;
pub use api::worker::{Job, Stopper, Worker};
pub use command::append::{Append, Appended, NewId};
pub use command::claim::{AutoClaim, AutoClaimed, Claim};
pub use command::counters::Counters;
pub use command::delete::Deletion;
pub use command::deliver::{Delivery, Fetch, Via};
pub use command::group::{Cursor, Start};
pub use command::idempotency::Idempotency;
pub use command::info::{ConsumerInfo, GroupInfo, IdempotencyInfo, StreamInfo};
pub use command::pending::{PendingEntry, PendingFilter, PendingSummary, WaitingEntry};
pub use command::read::{Read, ReadFrom};
pub use command::redrive::Redrive;
pub use command::release::Nack;
pub use command::trim::{Refs, Trim};
pub use engine::Activity;
#[cfg(feature = "s3")]
pub use object_store;
pub use remote::restore::RestoreOptions;
pub use remote::status::RemoteStatus;
pub use repair::bucket::{Gap, RemoteReport};
pub use repair::report::{Finding, Loss, Report};
pub use repair::salvage::{
    repair, repair_with_progress, verify, verify_live, verify_with_progress,
};
pub use state::entry::{Entry, Fields};
pub use types::{
    Backoff, ColdRead, Compression, CounterConflict, Damage, DamagedEntries, DeadLetter,
    DeliveryRule, Durability, Error, Field, Filter, Histogram, Limit, Name, Options, ParseIdError,
    Pattern, Progress, Refusal, Remote, Result, Retention, StoreId, StreamId, Timestamp,
};

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/guide.md"), include_str!("../docs/library.md"), include_str!("../docs/queues.md"))]
struct Manual;

#[cfg(all(doctest, feature = "s3"))]
#[doc = include_str!("../docs/remote.md")]
struct RemoteManual;

#[cfg(all(doctest, feature = "server"))]
#[doc = include_str!("../docs/operations.md")]
struct ServerManual;

//! Plain types: IDs, names, times, errors, options and rules.

pub(crate) mod bucket;
pub(crate) mod cache;
pub(crate) mod callback;
pub(crate) mod cold;
mod damage;
pub(crate) mod error;
pub(crate) mod fault;
pub(crate) mod field;
mod histogram;
pub(crate) mod id;
pub(crate) mod name;
pub(crate) mod numbers;
pub(crate) mod options;
mod pattern;
pub(crate) mod progress;
mod remote;
pub(crate) mod rules;
pub(crate) mod space;
pub(crate) mod store_id;
pub(crate) mod time;

pub use damage::{Damage, DamagedEntries};
pub use error::{ColdRead, CounterConflict, Error, Limit, Result};
pub use field::Field;
pub use histogram::Histogram;
pub use id::{ParseIdError, StreamId};
pub use name::Name;
pub use options::{Compression, Durability, Options};
pub use pattern::Pattern;
pub use progress::Progress;
pub use remote::{Refusal, Remote};
pub use rules::{Backoff, DeadLetter, DeliveryRule, Filter, Retention};
pub use store_id::StoreId;
pub use time::Timestamp;

//! Rules that are set once, stored, and then followed by the store itself.

use super::error::Limit;
use super::error::{Error, Result};
use super::name::Name;
use super::time::millis;
use std::collections::BTreeSet;
use std::time::Duration;

/// How much of a stream to keep. Its oldest entries go, within about a second, until every limit
/// holds. As with a plain trim, their IDs stay pending wherever they are.
///
/// ```
/// use std::time::Duration;
/// use streamlog::Retention;
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let orders = streamlog::Store::open(&dir)?.stream("orders");
/// orders.create()?;
/// let week = Duration::from_secs(7 * 24 * 3600);
/// orders.set_retention(Retention::new().max_age(week).max_bytes(10 << 30).acked())?;
/// assert_eq!(orders.retention()?.unwrap().max_age, Some(week));
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Retention {
    /// How old an entry may be, by the time in its ID.
    pub max_age: Option<Duration>,
    /// How many bytes the entries' field names and values may have, all together.
    pub max_bytes: Option<u64>,
    /// How many entries there may be.
    pub max_len: Option<u64>,
    /// Whether removal stops at the first entry that some group has not read, or has pending.
    pub acked: bool,
}

impl Retention {
    /// No limit yet. A rule needs at least one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes entries that are older than this, by the time in their IDs. It counts in whole
    /// milliseconds.
    #[doc(alias = "MAXAGE")]
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = Some(whole_millis(age));
        self
    }

    /// Keeps the newest entries whose field names and values fit into this many bytes. Deleted
    /// entries do not count, and compression makes no difference.
    #[doc(alias = "MAXBYTES")]
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Keeps this many of the newest entries.
    #[doc(alias = "MAXLEN")]
    pub fn max_len(mut self, len: u64) -> Self {
        self.max_len = Some(len);
        self
    }

    /// Never goes past an entry that some group has not read or not acknowledged, whatever the
    /// limits say. Only a store that has run out of room goes on behind it, to those that all groups
    /// have acknowledged. A stream without groups is not held back.
    #[doc(alias = "ACKED")]
    pub fn acked(mut self) -> Self {
        self.acked = true;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self { max_age: None, max_bytes: None, max_len: None, .. } => {
                Err(Error::InvalidArgument("a retention rule needs a maximum age, size or length"))
            }
            _ => Ok(()),
        }
    }
}

/// Where a group sets aside the entries that keep failing.
///
/// When a claim or a history read would deliver an entry that has had `max_deliveries` already,
/// one commit instead acknowledges it and appends it to `target`. There it has an automatic ID,
/// its own fields, and then `streamlog:stream`, `streamlog:group`, `streamlog:id` and
/// `streamlog:deliveries`. The original stays in its stream, for the other groups.
///
/// ```
/// use streamlog::{DeadLetter, Read, Start};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let store = streamlog::Store::open(&dir)?;
/// # let jobs = store.stream("jobs");
/// # jobs.append([("task", "resize")])?;
/// let group = jobs.ensure_group("workers", Start::Beginning)?;
/// group.set_dead_letter(DeadLetter::new(1, "failed"))?;
///
/// let read = Read::new().claim(std::time::Duration::ZERO);
/// assert_eq!(group.consumer("a").read(read)?.len(), 1);
/// assert_eq!(group.consumer("b").read(read)?.len(), 0);
/// assert_eq!(store.stream("failed").len()?, 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeadLetter {
    /// How often an entry may be delivered: at least once.
    pub max_deliveries: u64,
    /// The stream that then gets it. It is created if need be.
    pub target: Name,
}

impl DeadLetter {
    /// The rule with these two values.
    pub fn new(max_deliveries: u64, target: impl AsRef<[u8]>) -> Self {
        Self { max_deliveries, target: Name::new(target) }
    }
}

/// A delay that doubles with each delivery of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Backoff {
    /// The delay after the first delivery.
    pub first: Duration,
    /// The longest delay.
    pub max: Duration,
}

impl Backoff {
    pub(crate) fn new(first: Duration, max: Duration) -> Self {
        Self { first: whole_millis(first), max: whole_millis(max) }
    }

    pub(crate) fn delay(self, deliveries: u64) -> Duration {
        let doubled = |times: u64| u128::from(millis(self.first)) << times.min(64);
        let delay = deliveries.checked_sub(1).map_or(0, doubled).min(millis(self.max).into());
        Duration::from_millis(delay as u64)
    }
}

/// Which entries a group sees: those whose field has one of some values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Filter {
    /// The field's name. Of several with that name, the first counts.
    pub field: Name,
    /// The values.
    pub values: BTreeSet<Name>,
}

/// How a group delivers its entries. With a rule, a plain read also brings back the entries that
/// have failed.
///
/// ```
/// use std::time::Duration;
/// use streamlog::{DeliveryRule, Read, Start};
/// # let dir = tempfile::tempdir().unwrap();
/// # let orders = streamlog::Store::open(&dir)?.stream("orders");
///
/// let group = orders.ensure_group("shipping", Start::Beginning)?;
/// group.set_delivery(DeliveryRule::new().ack_wait(Duration::from_secs(30)).order_by("customer"))?;
/// orders.append_many([[("customer", "1")], [("customer", "1")], [("customer", "2")]])?;
/// assert_eq!(group.consumer("a").read(Read::new())?.len(), 2);
/// assert_eq!(group.info()?.waiting, 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct DeliveryRule {
    /// How long an entry may be pending before it fails.
    pub ack_wait: Option<Duration>,
    /// How long an entry that has failed waits.
    pub backoff: Option<Backoff>,
    /// The field whose value is an entry's key.
    pub order_by: Option<Name>,
    /// Which entries the group sees.
    pub filter: Option<Filter>,
}

impl DeliveryRule {
    /// A group reads no further while this many entries wait for their keys.
    pub const MAX_WAITING: u64 = 250_000;

    /// No part yet. A rule needs at least one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails an entry that is not acknowledged within this time, which is at least a millisecond.
    /// Without it, nothing times out.
    #[doc(alias = "ACKWAIT")]
    pub fn ack_wait(mut self, wait: Duration) -> Self {
        self.ack_wait = Some(whole_millis(wait));
        self
    }

    /// Has an entry that fails wait for `first`, and twice as long after each further delivery, up
    /// to `max`. Without it, the entry comes back at once.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.backoff = Some(Backoff::new(first, max));
        self
    }

    /// Delivers the entries that have the same value in this field in order, and one at a time. Entries
    /// without the field are unordered.
    #[doc(alias = "ORDERBY")]
    pub fn order_by(mut self, field: impl AsRef<[u8]>) -> Self {
        self.order_by = Some(Name::new(field));
        self
    }

    /// Passes over the entries whose `field` has none of these values.
    pub fn filter(
        mut self,
        field: impl AsRef<[u8]>,
        values: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Self {
        let values = values.into_iter().map(Name::new).collect();
        self.filter = Some(Filter { field: Name::new(field), values });
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let why = match self {
            _ if *self == Self::new() => {
                "a delivery rule needs an ack wait, a backoff, an order or a filter"
            }
            Self { ack_wait: Some(wait), .. } if millis(*wait) == 0 => {
                "the ack wait must be at least 1 ms"
            }
            Self { backoff: Some(Backoff { first, max }), .. } if first > max => {
                "the first backoff cannot be above the longest"
            }
            Self { filter: Some(filter), .. } if filter.values.is_empty() => {
                "a filter needs at least one value"
            }
            _ => {
                let filtered = self
                    .filter
                    .iter()
                    .flat_map(|filter| filter.values.iter().chain([&filter.field]));
                return filtered
                    .chain(&self.order_by)
                    .try_for_each(|name| Limit::Name.check(name.len(), Name::MAX_LEN));
            }
        };
        Err(Error::InvalidArgument(why))
    }
}

fn whole_millis(duration: Duration) -> Duration {
    Duration::from_millis(millis(duration))
}

//! Rules that are set once, stored, and then followed by the store itself.

use super::error::{Error, Result};
use super::name::Name;
use super::time::millis;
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
        self.max_age = Some(Duration::from_millis(millis(age)));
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

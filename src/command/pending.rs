//! XPENDING. It works on a snapshot of the PEL, so a long list holds nobody up.

use crate::format::group_effect::Parking;
use crate::state::parked::Parked;
use crate::state::pel::{Lease, Pel};
use crate::types::id::IdSpan;
use crate::types::time::millis;
use crate::types::{Name, StreamId, Timestamp};
use std::ops::RangeBounds;
use std::time::Duration;

/// A group's pending entries, in totals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSummary {
    /// How many there are, released ones included.
    pub count: u64,
    /// The lowest and the highest pending ID.
    pub bounds: Option<(StreamId, StreamId)>,
    /// Each consumer that has any, by name, with how many.
    pub consumers: Vec<(Name, u64)>,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEntry {
    /// Its ID. The entry itself may have been removed since.
    pub id: StreamId,
    /// Its owner, or `None` if it has been released.
    pub consumer: Option<Name>,
    /// When it was last delivered; the Unix epoch if it has been released.
    pub delivered_at: Timestamp,
    /// How long ago that was.
    pub idle: Duration,
    /// How often it has been delivered.
    pub deliveries: u64,
}

impl PendingEntry {
    /// One for [`Group::restore_pending`](crate::Group::restore_pending), which does not use `idle`.
    pub fn new(
        id: StreamId,
        consumer: Option<Name>,
        delivered_at: Timestamp,
        deliveries: u64,
    ) -> Self {
        Self { id, consumer, delivered_at, idle: Duration::ZERO, deliveries }
    }
}

/// Which pending entries [`Group::pending`](crate::Group::pending) lists.
#[derive(Clone, Debug)]
#[must_use]
pub struct PendingFilter {
    span: IdSpan,
    count: usize,
    consumer: Option<Name>,
    min_idle_ms: u64,
}

impl Default for PendingFilter {
    fn default() -> Self {
        Self { span: IdSpan::ALL, count: usize::MAX, consumer: None, min_idle_ms: 0 }
    }
}

impl PendingFilter {
    /// All of them.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those with these IDs.
    pub fn range(mut self, ids: impl RangeBounds<StreamId>) -> Self {
        self.span = IdSpan::of(ids);
        self
    }

    /// Only the first `count`.
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }

    /// Only those of one consumer.
    pub fn consumer(mut self, name: impl AsRef<[u8]>) -> Self {
        self.consumer = Some(Name::new(name));
        self
    }

    /// Only those that are released, or have been pending for at least this long.
    pub fn min_idle(mut self, min_idle: Duration) -> Self {
        self.min_idle_ms = millis(min_idle);
        self
    }

    pub(crate) fn list(&self, pel: &Pel, now: Timestamp) -> Vec<PendingEntry> {
        let is_idle = |lease: &Lease| lease.is_idle(now, self.min_idle_ms);
        let idle = pel.matching(self.consumer.as_deref(), self.span, is_idle);
        let describe = |(id, lease): (StreamId, &Lease)| PendingEntry {
            id,
            consumer: lease.owner.as_deref().cloned(),
            delivered_at: lease.time,
            idle: now.saturating_duration_since(lease.time),
            deliveries: lease.count,
        };
        idle.take(self.count).map(describe).collect()
    }
}

pub(crate) fn summary(pel: &Pel) -> PendingSummary {
    PendingSummary {
        count: pel.len(),
        bounds: pel.range(IdSpan::ALL).next().map(|(id, _)| id).zip(pel.last_id()),
        consumers: pel.owners().map(|(name, count)| (name.clone(), count)).collect(),
    }
}

/// An entry that its group has passed, and that waits for a retry or for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingEntry {
    /// Its ID.
    pub id: StreamId,
    /// The earliest that it is delivered. `None` if it waits only for its key.
    pub due: Option<Timestamp>,
    /// How often it has been delivered.
    pub deliveries: u64,
}

/// As if it had been released, for moving its group elsewhere.
impl From<WaitingEntry> for PendingEntry {
    fn from(entry: WaitingEntry) -> Self {
        Self::new(entry.id, None, Timestamp::default(), entry.deliveries)
    }
}

pub(crate) fn waiting(parked: &Parked, count: usize) -> Vec<WaitingEntry> {
    let describe = |(id, Parking { due, deliveries, .. })| WaitingEntry {
        id,
        due: (due != Timestamp::default()).then_some(due),
        deliveries,
    };
    parked.iter_from(StreamId::MIN).take(count).map(describe).collect()
}

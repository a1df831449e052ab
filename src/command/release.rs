//! XNACK, and the other ways to hand pending entries back to a group.

use super::group::{ConsumerKey, delete_consumer};
use super::pel_writer::{MAX_DELIVERIES, PelWriter};
use super::txn::Txn;
use crate::state::pel::Lease;
use crate::types::id::IdSpan;
use crate::types::{Name, Result, StreamId, Timestamp};

#[derive(Clone, Copy, Debug)]
enum Count {
    Lower,
    Keep,
    Set(u64),
}

/// How [`Group::nack`](crate::Group::nack) treats an entry's delivery count.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Nack {
    count: Count,
    force: bool,
}

impl Nack {
    /// The delivery does not count, as when a worker shuts down before it gets to the entry.
    pub fn silent() -> Self {
        Self { count: Count::Lower, force: false }
    }

    /// The delivery counts.
    pub fn fail() -> Self {
        Self { count: Count::Keep, force: false }
    }

    /// Sets the count to `i64::MAX`, to mark an entry that can never succeed. It can still be
    /// claimed.
    pub fn fatal() -> Self {
        Self::deliveries(MAX_DELIVERIES)
    }

    /// Sets the count.
    #[doc(alias = "RETRYCOUNT")]
    pub fn deliveries(count: u64) -> Self {
        Self { count: Count::Set(count.min(MAX_DELIVERIES)), force: false }
    }

    /// Also releases entries that are in the stream but not pending, from a count of 0.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }
}

pub(crate) fn nack(
    txn: &Txn<'_>,
    name: &Name,
    group: &Name,
    ids: &[StreamId],
    options: Nack,
) -> Result<u64> {
    let (stream, state) = txn.group(name, group)?;
    let (mut finder, mut pel) = (txn.finder(stream), PelWriter::new(&state.pel));
    let mut released = 0;
    for &id in ids {
        let before = match pel.get(id) {
            Some(lease) => lease.count,
            None if options.force && finder.ordinal(id)?.is_some() => 0,
            None => continue,
        };
        let count = match options.count {
            Count::Lower => before.saturating_sub(1),
            Count::Keep => before,
            Count::Set(count) => count,
        };
        pel.set(id, Some(Lease { owner: None, time: Timestamp::default(), count }));
        released += 1;
    }
    pel.emit(txn, stream, group);
    Ok(released)
}

/// Releases those of `ids` that the consumer still owns, as if they had not been delivered.
pub(crate) fn hand_back(txn: &Txn<'_>, who: ConsumerKey<'_>, ids: &[StreamId]) -> Result<u64> {
    let pel = &txn.group(who.stream, who.group)?.1.pel;
    let is_own =
        |id: &StreamId| pel.get(*id).is_some_and(|l| l.owner.as_deref() == Some(who.consumer));
    let own: Vec<_> = ids.iter().copied().filter(is_own).collect();
    nack(txn, who.stream, who.group, &own, Nack::silent())
}

/// Releases all that the consumer owns, and deletes it.
pub(crate) fn retire(txn: &Txn<'_>, who: ConsumerKey<'_>) -> Result<u64> {
    let pel = &txn.group(who.stream, who.group)?.1.pel;
    let own: Vec<_> = pel.range_of(who.consumer, IdSpan::ALL).map(|(id, _)| id).collect();
    let released = nack(txn, who.stream, who.group, &own, Nack::fail())?;
    delete_consumer(txn, who).map(|_| released)
}

//! XNACK, and what else a consumer can do with its pending entries short of finishing them.

use super::delivery_rule::emit_parked;
use super::group::{ConsumerKey, ConsumerUpdate, delete_consumer, update_consumer};
use super::pel_writer::{MAX_DELIVERIES, PelWriter};
use super::retry;
use super::txn::Txn;
use crate::state::pel::Lease;
use crate::types::id::IdSpan;
use crate::types::{Name, Result, StreamId, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
enum Count {
    Lower,
    Keep,
    /// Like `Keep`, for an entry that has not failed.
    Unjudged,
    Set(u64),
}

/// How [`Group::nack`](crate::Group::nack) treats an entry's delivery count.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Nack {
    count: Count,
    force: bool,
    delay: Option<Duration>,
}

impl Nack {
    /// The delivery does not count, as when a worker shuts down before it gets to the entry.
    pub fn silent() -> Self {
        Self { count: Count::Lower, force: false, delay: None }
    }

    /// The delivery counts. Under a [`DeliveryRule`](crate::DeliveryRule), the entry waits for its
    /// backoff.
    pub fn fail() -> Self {
        Self { count: Count::Keep, force: false, delay: None }
    }

    /// The delivery counts, and the entry waits for this long, with or without a rule. It is not
    /// pending meanwhile, and any read of new entries brings it back.
    pub fn retry_after(delay: Duration) -> Self {
        Self { delay: Some(delay), ..Self::fail() }
    }

    /// Releases the entry with its count, and without a backoff.
    fn as_it_is() -> Self {
        Self { count: Count::Unjudged, ..Self::fail() }
    }

    /// Sets the count to `i64::MAX`, to mark an entry that can never succeed. It can still be
    /// claimed.
    pub fn fatal() -> Self {
        Self::deliveries(MAX_DELIVERIES)
    }

    /// Sets the count.
    #[doc(alias = "RETRYCOUNT")]
    pub fn deliveries(count: u64) -> Self {
        Self { count: Count::Set(count.min(MAX_DELIVERIES)), force: false, delay: None }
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
    options.delay.map_or(Ok(()), |_| txn.check_upgraded())?;
    let has_failed = matches!(options.count, Count::Keep | Count::Set(_));
    let parks = options.delay.is_some() || has_failed && state.delivery.is_some();
    let (mut released, mut parked) = (0, BTreeMap::new());
    for &id in ids {
        let before = match pel.get(id) {
            Some(lease) => lease.count,
            None if options.force
                && state.parked.get(id).is_none()
                && finder.ordinal(id)?.is_some() =>
            {
                0
            }
            None => continue,
        };
        let count = match options.count {
            Count::Lower => before.saturating_sub(1),
            Count::Keep | Count::Unjudged => before,
            Count::Set(count) => count,
        };
        if parks {
            let delay = options.delay.unwrap_or_else(|| retry::backoff(state, count));
            parked.insert(id, retry::parking(state, (id, count), txn.now, delay));
        } else {
            pel.set(id, Some(Lease { owner: None, time: Timestamp::default(), count }));
        }
        released += 1;
    }
    pel.emit(txn, stream, group);
    emit_parked(txn, stream, group, &Vec::from_iter(parked));
    Ok(released)
}

/// Those of `ids` that the consumer still owns, each once.
pub(super) fn owned(
    txn: &Txn<'_>,
    who: ConsumerKey<'_>,
    ids: &[StreamId],
) -> Result<Vec<(StreamId, u64)>> {
    let (pel, mut seen) = (&txn.group(who.stream, who.group)?.1.pel, BTreeSet::new());
    let own = |&id: &StreamId| {
        let lease = pel.get(id).filter(|lease| lease.owner.as_deref() == Some(who.consumer))?;
        seen.insert(id).then_some((id, lease.count))
    };
    Ok(ids.iter().filter_map(own).collect())
}

pub(crate) fn nack_own(
    txn: &Txn<'_>,
    who: ConsumerKey<'_>,
    ids: &[StreamId],
    options: Nack,
) -> Result<u64> {
    let own = Vec::from_iter(owned(txn, who, ids)?.into_iter().map(|(id, _)| id));
    nack(txn, who.stream, who.group, &own, options)
}

/// Counts the delivery of an entry that a worker has taken ahead, if that is still its own. Tells
/// whether it may start. In a pause, the entry goes back to the group.
pub(crate) fn start(txn: &Txn<'_>, who: ConsumerKey<'_>, id: StreamId) -> Result<bool> {
    match txn.group(who.stream, who.group)?.1.is_paused {
        true => nack_own(txn, who, &[id], Nack::as_it_is()).map(|_| false),
        false => touch(txn, who, &[id], 1).map(|own| !own.is_empty()),
    }
}

/// Restarts the clock of those of `ids` that the consumer still owns, adds `deliveries` to their
/// counts, and returns them.
pub(crate) fn touch(
    txn: &Txn<'_>,
    who: ConsumerKey<'_>,
    ids: &[StreamId],
    deliveries: u64,
) -> Result<Vec<StreamId>> {
    let ((stream, group), own) = (txn.group(who.stream, who.group)?, owned(txn, who, ids)?);
    if !own.is_empty() {
        update_consumer(txn, stream, group, who, ConsumerUpdate::Seen)?;
    }
    let (mut pel, owner) = (PelWriter::new(&group.pel), Some(group.pel.shared_name(who.consumer)));
    for &(id, count) in &own {
        let count = count.saturating_add(deliveries).min(MAX_DELIVERIES);
        pel.set(id, Some(Lease { owner: owner.clone(), time: txn.now, count }));
    }
    pel.emit(txn, stream, who.group);
    Ok(own.into_iter().map(|(id, _)| id).collect())
}

/// Releases all that the consumer owns, and deletes it.
pub(crate) fn retire(txn: &Txn<'_>, who: ConsumerKey<'_>) -> Result<u64> {
    let pel = &txn.group(who.stream, who.group)?.1.pel;
    let own: Vec<_> = pel.range_of(who.consumer, IdSpan::ALL).map(|(id, _)| id).collect();
    let released = nack(txn, who.stream, who.group, &own, Nack::as_it_is())?;
    delete_consumer(txn, who).map(|_| released)
}

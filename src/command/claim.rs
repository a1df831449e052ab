//! XCLAIM and XAUTOCLAIM.

use super::budget::{Budget, DEFAULT_MAX_BYTES};
use super::dead_letter::DeadLetters;
use super::group::{ConsumerKey, ConsumerUpdate, update_consumer};
use super::pel_writer::{MAX_DELIVERIES, PelWriter};
use super::txn::Txn;
use crate::format::group_effect::GroupEffect;
use crate::state::entry::Entry;
use crate::state::finder::Finder;
use crate::state::pel::Lease;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::time::millis;
use crate::types::{Error, Result, StreamId, Timestamp};
use std::time::Duration;

/// Options for [`Consumer::claim`](crate::Consumer::claim).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Claim {
    min_idle_ms: u64,
    time: Option<DeliveryTime>,
    deliveries: Option<u64>,
    force: bool,
    last_id: StreamId,
}

#[derive(Clone, Copy, Debug)]
enum DeliveryTime {
    Ago(Duration),
    At(Timestamp),
}

impl Claim {
    /// Takes only entries that are released, or have been pending for at least `min_idle`.
    pub fn new(min_idle: Duration) -> Self {
        let min_idle_ms = millis(min_idle);
        Self { min_idle_ms, time: None, deliveries: None, force: false, last_id: StreamId::MIN }
    }

    /// Records the delivery as this long ago. Before the Unix epoch means now.
    pub fn idle(mut self, idle: Duration) -> Self {
        self.time = Some(DeliveryTime::Ago(idle));
        self
    }

    /// Records the delivery at this time. In the future means now.
    #[doc(alias = "TIME")]
    pub fn delivered_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.time = Some(DeliveryTime::At(time.into()));
        self
    }

    /// Sets the delivery count, rather than raising it.
    #[doc(alias = "RETRYCOUNT")]
    pub fn deliveries(mut self, count: u64) -> Self {
        self.deliveries = Some(count.min(MAX_DELIVERIES));
        self
    }

    /// Also takes entries that are in the stream but not pending, as if delivered once before.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }

    /// Also raises the group's cursor to `id`, if it is lower.
    #[doc(alias = "LASTID")]
    pub fn raise_cursor(mut self, id: StreamId) -> Self {
        self.last_id = id;
        self
    }

    fn lease<T: Claimed>(&self, before: &Lease, who: ConsumerKey<'_>, now: Timestamp) -> Lease {
        let time = match self.time {
            Some(DeliveryTime::At(time)) => time.min(now),
            Some(DeliveryTime::Ago(idle)) => {
                now.as_millis().checked_sub(millis(idle)).map_or(now, Timestamp::from_millis)
            }
            None => now,
        };
        let lease = before.redelivered(who.consumer, time);
        let count = if T::IS_DELIVERY { lease.count } else { before.count };
        Lease { count: self.deliveries.unwrap_or(count), ..lease }
    }
}

/// Options for [`Consumer::auto_claim`](crate::Consumer::auto_claim).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AutoClaim {
    claim: Claim,
    start: StreamId,
    count: usize,
}

impl AutoClaim {
    /// Takes up to 100 entries that are released, or have been pending for at least `min_idle`.
    pub fn new(min_idle: Duration) -> Self {
        Self { claim: Claim::new(min_idle), start: StreamId::MIN, count: 100 }
    }

    /// Starts at this pending ID, usually an earlier call's [`AutoClaimed::next`].
    pub fn start(mut self, id: StreamId) -> Self {
        self.start = id;
        self
    }

    /// Stops once this many IDs are claimed or removed, or ten times as many have been looked
    /// at. At least 1. It also stops once the claimed entries hold 256 MiB of memory.
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }
}

/// What an automatic claim found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoClaimed<T = Entry> {
    /// Where the next call should start, or `None` at the end of the pending entries.
    pub next: Option<StreamId>,
    /// What is now the consumer's.
    pub claimed: Vec<T>,
    /// Pending IDs whose entries were gone. They are no longer pending.
    pub removed: Vec<StreamId>,
}

/// What a claim returns: entries, or with JUSTID their IDs.
pub(crate) trait Claimed: Sized {
    /// Whether the claim counts as a delivery.
    const IS_DELIVERY: bool;

    fn fetch(finder: &mut Finder<'_>, ordinal: Ordinal, id: StreamId) -> Result<Self>;

    fn entry(&self) -> Option<&Entry>;
}

impl Claimed for Entry {
    const IS_DELIVERY: bool = true;

    fn fetch(finder: &mut Finder<'_>, ordinal: Ordinal, _: StreamId) -> Result<Self> {
        finder.at(ordinal)
    }

    fn entry(&self) -> Option<&Entry> {
        Some(self)
    }
}

impl Claimed for StreamId {
    const IS_DELIVERY: bool = false;

    fn fetch(_: &mut Finder<'_>, _: Ordinal, id: StreamId) -> Result<Self> {
        Ok(id)
    }

    fn entry(&self) -> Option<&Entry> {
        None
    }
}

pub(crate) fn claim<T: Claimed>(
    txn: &mut Txn<'_>,
    who: ConsumerKey<'_>,
    ids: &[StreamId],
    options: &Claim,
) -> Result<Vec<T>> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    if options.last_id > group.cursor {
        let (cursor, entries_read) = (options.last_id, group.entries_read);
        txn.emit_group(stream, who.group, GroupEffect::SetCursor { cursor, entries_read });
    }
    let (taken, letters) =
        take(txn, who, &mut ids.iter().copied(), (usize::MAX, usize::MAX), options)?;
    letters.send(txn).map(|_| taken.claimed)
}

pub(crate) fn auto_claim<T: Claimed>(
    txn: &mut Txn<'_>,
    who: ConsumerKey<'_>,
    options: &AutoClaim,
) -> Result<AutoClaimed<T>> {
    if options.count == 0 {
        return Err(Error::InvalidArgument("an automatic claim's count must be at least 1"));
    }
    let (_, group) = txn.group(who.stream, who.group)?;
    let mut pending = group.pel.range(IdSpan::of(options.start..)).map(|(id, _)| id);
    let mut looked_at = pending.by_ref().take(options.count.saturating_mul(10));
    let (taken, letters) =
        take(txn, who, &mut looked_at, (options.count, DEFAULT_MAX_BYTES), &options.claim)?;
    let next = pending.next().filter(|_| !(T::IS_DELIVERY && group.is_paused));
    drop(pending);
    letters.send(txn).map(|_| AutoClaimed { next, ..taken })
}

/// Works through `ids` until `count` are claimed or removed, or the entries hold `max_bytes`.
fn take<T: Claimed>(
    txn: &Txn<'_>,
    who: ConsumerKey<'_>,
    ids: &mut dyn Iterator<Item = StreamId>,
    (count, max_bytes): (usize, usize),
    options: &Claim,
) -> Result<(AutoClaimed<T>, DeadLetters)> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    let mut letters = DeadLetters::new(txn, who.stream, (who.group, group));
    let (mut finder, mut pel) = (txn.finder(stream), PelWriter::new(&group.pel));
    let (mut claimed, mut removed, mut budget) =
        (Vec::new(), Vec::new(), Budget::new(max_bytes, usize::MAX));
    txn.will_return(max_bytes);
    let forced = options.force.then_some(Lease { owner: None, time: txn.now, count: 1 });
    let count = if T::IS_DELIVERY && group.is_paused { 0 } else { count };
    while claimed.len() + removed.len() < count
        && !budget.is_spent()
        && let Some(id) = ids.next()
    {
        let Some(before) = pel.get(id).or(forced.as_ref()) else { continue };
        match finder.ordinal(id)? {
            Some(ordinal) if before.is_idle(txn.now, options.min_idle_ms) => {
                let (lease, taken) =
                    (options.lease::<T>(before, who, txn.now), T::fetch(&mut finder, ordinal, id)?);
                if let Some(entry) = taken.entry() {
                    let deliveries = pel.get(id).map_or(0, |lease| lease.count);
                    if letters.take(&mut pel, entry, deliveries)? {
                        continue;
                    }
                    budget.charge(entry);
                }
                pel.set(id, Some(lease));
                claimed.push(taken);
            }
            None if pel.get(id).is_some() => {
                pel.set(id, None);
                removed.push(id);
            }
            _ => {}
        }
    }
    update_consumer(txn, stream, group, who, ConsumerUpdate::of(claimed.len(), claimed.len()))?;
    pel.emit(txn, stream, who.group);
    Ok((AutoClaimed { next: None, claimed, removed }, letters))
}

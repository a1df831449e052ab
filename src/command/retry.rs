//! When an entry has failed, and when it comes back.

use super::delivery_rule::emit_parked;
use super::group::ConsumerKey;
use super::read::Read;
use super::txn::Txn;
use crate::format::group_effect::Parking;
use crate::state::group::Group;
use crate::types::{Result, StreamId, Timestamp};
use std::time::Duration;

/// One read parks this many entries, or as many as it could deliver. The rest fall to the next.
const MOST_TIMED_OUT: usize = 10_000;

/// How long the group's rule has an entry wait that fails after so many deliveries.
pub(super) fn backoff(group: &Group, deliveries: u64) -> Duration {
    let backoff = group.delivery.as_ref().and_then(|rule| rule.backoff);
    backoff.map_or(Duration::ZERO, |backoff| backoff.delay(deliveries))
}

/// For a pending entry that fails at a time. If it is to be a dead letter, it does not wait for that.
pub(super) fn parking(
    group: &Group,
    (id, deliveries): (StreamId, u64),
    at: Timestamp,
    delay: Duration,
) -> Parking {
    let is_dead = group.dead_letter.as_ref().is_some_and(|rule| deliveries >= rule.max_deliveries);
    let due = if is_dead { at } else { at.saturating_add(delay) };
    Parking { due, deliveries, key: group.parked.pending_key(id) }
}

#[derive(Default)]
pub(super) struct TimedOut {
    pub has_parked: bool,
    /// When the next entry fails.
    pub next: Option<Timestamp>,
}

/// Under a delivery rule, parks the entries that have been released or pending for too long. Only a
/// read looks for them, so a group that nobody reads costs no timer.
pub(super) fn time_out(
    txn: &mut Txn<'_>,
    who: ConsumerKey<'_>,
    options: &Read,
) -> Result<TimedOut> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    let Some(rule) = &group.delivery else { return Ok(TimedOut::default()) };
    let ack_wait = rule.ack_wait.or(options.claim.filter(|_| options.is_workers));
    let (mut rows, mut next) = (Vec::new(), None);
    for (ids, lease) in group.pel.in_claim_order() {
        let (at, delay) = match (&lease.owner, ack_wait) {
            (None, _) => (txn.now, Duration::ZERO),
            (_, Some(wait)) => (lease.time.saturating_add(wait), backoff(group, lease.count)),
            (_, None) => break,
        };
        if at > txn.now || rows.len() >= options.count.max(MOST_TIMED_OUT) {
            next = Some(at);
            break;
        }
        rows.extend(ids.into_iter().map(|id| (id, parking(group, (id, lease.count), at, delay))));
    }
    let has_parked = !rows.is_empty();
    if has_parked {
        emit_parked(txn, stream, who.group, &rows);
        txn.apply_pending()?;
    }
    Ok(TimedOut { has_parked, next })
}

//! XREADGROUP.

use super::budget::Budget;
use super::dead_letter::DeadLetters;
use super::delivery_rule::{emit_keys, emit_parked, key_of};
use super::filter::{FilteredRuns, Matches};
use super::group::{ConsumerKey, ConsumerUpdate, update_consumer};
use super::pel_writer::PelWriter;
use super::read::Read;
use super::retry::{self, TimedOut};
use super::select::{Selection, Stop};
use super::txn::Txn;
use super::{lag, missed};
use crate::format::group_effect::{GroupEffect, Parking};
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::pel::Lease;
use crate::state::scan::Scan;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::space::SpaceClass;
use crate::types::time::millis;
use crate::types::{Name, Result, StreamId};
use std::collections::BTreeSet;
use std::time::Duration;

/// How soon a read that has spared space looks whether there is some again.
const SPACE_CHECK: Duration = Duration::from_secs(1);

/// What a consumer reads from a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetch {
    /// Entries that the group has not been given yet: `>`.
    New,
    /// The consumer's own pending entries above this ID. Such a read never waits.
    History(StreamId),
}

/// Why an entry is delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// The group has not delivered it before.
    New,
    /// [`Read::claim`] took it over.
    Claim,
    /// It is the consumer's own, and [`Fetch::History`] asked for it.
    History,
    /// It had failed, and its time has come again.
    Retry,
}

/// An entry as a group delivers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The entry's ID.
    pub id: StreamId,
    /// `None` only in a history read, for a pending ID whose entry has been removed.
    pub entry: Option<Entry>,
    /// How long ago it was last delivered: zero if it is new or a retry, and the time since the
    /// Unix epoch if it was released.
    pub idle: Duration,
    /// How often it had been delivered before.
    pub prior_deliveries: u64,
    /// Why it is delivered now.
    pub via: Via,
}

impl Delivery {
    fn of(entry: Entry, prior_deliveries: u64) -> Self {
        let via = if prior_deliveries == 0 { Via::New } else { Via::Retry };
        Self { id: entry.id(), entry: Some(entry), idle: Duration::ZERO, prior_deliveries, via }
    }

    fn again(txn: &Txn<'_>, id: StreamId, entry: Option<Entry>, lease: &Lease, via: Via) -> Self {
        let idle = txn.now.saturating_duration_since(lease.time);
        Self { id, entry, idle, prior_deliveries: lease.count, via }
    }
}

#[derive(Default)]
pub(crate) struct Delivered {
    /// Leaves out the streams that were read for new entries and had none.
    pub streams: Vec<(Name, Vec<Delivery>)>,
    /// How soon time alone will give it something to do.
    pub retry_in: Option<Duration>,
    /// Whether it has done more than take the new entries that Redis would give it.
    pub has_progressed: bool,
    /// Whether it has only parked a stream's entries so far, and must be run again to look past them.
    pub is_unfinished: bool,
}

impl Delivered {
    fn retry_within(&mut self, wait: Duration) {
        self.retry_in = Some(self.retry_in.map_or(wait, |other| other.min(wait)));
    }
}

pub(crate) fn read(
    txn: &mut Txn<'_>,
    group: &Name,
    consumer: &Name,
    streams: &[(Name, Fetch)],
    (options, filtered): (&Read, &FilteredRuns),
) -> Result<Delivered> {
    options.check()?;
    for (name, _) in streams {
        txn.group(name, group)?;
    }
    let (mut delivered, mut served) = (Delivered::default(), BTreeSet::new());
    let budget = &mut Budget::new(options.max_bytes, options.max_total_bytes)
        .for_reply(options.max_total_count, options.max_reply_size);
    txn.will_return(options.max_bytes.saturating_mul(streams.len()).min(options.max_total_bytes));
    for (name, fetch) in streams {
        if budget.is_reply_full() {
            break;
        }
        budget.begin_stream(options.max_bytes, *fetch != Fetch::New);
        if streams.len() > 1 && !served.insert(name) {
            txn.apply_pending()?;
        }
        let who = ConsumerKey { stream: name, group, consumer };
        let (mut stream, mut state) = txn.group(name, group)?;
        if state.delivery.is_some() && !state.is_paused && *fetch == Fetch::New {
            let TimedOut { has_parked, next } = retry::time_out(txn, who, options)?;
            delivered.has_progressed |= has_parked;
            next.into_iter()
                .for_each(|at| delivered.retry_within(at.saturating_duration_since(txn.now)));
            (stream, state) = txn.group(name, group)?;
        }
        let (reader, mut letters) = (
            Reader { txn, stream, group: state, who, options },
            DeadLetters::new(txn, name, (group, state)),
        );
        if options.spares_space {
            letters.leave_all();
            delivered.retry_within(SPACE_CHECK);
        }
        let rows = match *fetch {
            _ if state.is_paused => update_consumer(txn, stream, state, who, ConsumerUpdate::Idle)
                .map(|()| Vec::new())?,
            Fetch::New if state.is_ruled() => {
                reader.by_rule(filtered, budget, &mut letters, &mut delivered)?
            }
            Fetch::New => reader.claimed_and_new(budget, &mut letters, &mut delivered)?,
            Fetch::History(after) => reader.history(after, budget, &mut letters)?,
        };
        // A worker would take an empty history for the end of it.
        let must_wait = state.is_paused && options.is_workers;
        if letters.has_left_some() {
            delivered.retry_within(Duration::ZERO);
        }
        delivered.has_progressed |= letters.send(txn)?;
        if !rows.is_empty() || *fetch != Fetch::New && !must_wait {
            delivered.streams.push((name.clone(), rows));
        }
    }
    Ok(delivered)
}

#[derive(Clone, Copy)]
struct Reader<'a, 't> {
    txn: &'a Txn<'t>,
    stream: &'a Stream,
    group: &'a Group,
    who: ConsumerKey<'a>,
    options: &'a Read,
}

impl Reader<'_, '_> {
    fn history(
        &self,
        after: StreamId,
        budget: &mut Budget,
        letters: &mut DeadLetters,
    ) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut finder, mut pel) = (txn.finder(stream), PelWriter::new(&group.pel));
        let mut rows = Vec::new();
        for (id, lease) in group.pel.range_of(who.consumer, IdSpan::after(after)) {
            if self.has_enough_old(&rows) || budget.is_spent() {
                break;
            }
            let entry = finder.get(id)?;
            match &entry {
                Some(entry) if letters.take(&mut pel, entry, lease.count)? => continue,
                Some(entry) => {
                    budget.charge(entry);
                    pel.set(id, Some(lease.redelivered(who.consumer, txn.now)));
                }
                None if options.is_workers => {
                    pel.set(id, None);
                    continue;
                }
                None => budget.charge_id(),
            }
            rows.push(Delivery::again(txn, id, entry, lease, Via::History));
        }
        update_consumer(txn, stream, group, who, ConsumerUpdate::of(rows.len(), 0))?;
        pel.emit(txn, stream, who.group);
        Ok(rows)
    }

    /// Whether `rows`, which were all delivered before, are as many as the read may have.
    fn has_enough_old(&self, rows: &[Delivery]) -> bool {
        rows.len() == if self.options.is_workers { 1 } else { self.options.count }
    }

    fn claimed_and_new(
        &self,
        budget: &mut Budget,
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let mut pel = PelWriter::new(&group.pel);
        let mut rows = Vec::new();
        self.claim(&mut rows, &mut pel, budget, letters, all)?;
        let claimed = rows.len();
        if !self.has_enough_old(&rows) {
            self.add_new(&mut rows, budget)?;
        }
        let gained = if options.no_ack { claimed } else { rows.len() };
        update_consumer(txn, stream, group, who, ConsumerUpdate::of(rows.len(), gained))?;
        pel.emit(txn, stream, who.group);
        let ids = Vec::from_iter(rows[claimed..].iter().map(|row| row.id));
        if let Some(&cursor) = ids.last() {
            let entries_read =
                lag::entries_read_after(stream, &mut txn.finder(stream), group, &ids)?;
            txn.emit_group(stream, who.group, GroupEffect::SetCursor { cursor, entries_read });
            self.make_pending(&ids);
            all.has_progressed |= options.is_workers;
        }
        Ok(rows)
    }

    /// Parked entries whose turn has come, then claimed ones, then new ones.
    fn by_rule(
        &self,
        filtered: &FilteredRuns,
        budget: &mut Budget,
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut pel, mut selection) = (PelWriter::new(&group.pel), Selection::new(group));
        let (mut rows, trimmed) = self.parked(&mut selection, &mut pel, budget, letters, all)?;
        // For a worker, the rule's timeouts take the place of claims.
        if !options.is_workers || group.delivery.is_none() {
            self.claim(&mut rows, &mut pel, budget, letters, all)?;
        }
        let count = if self.has_enough_old(&rows) { 0 } else { options.count - rows.len() };
        let matches = Matches::new(txn, stream, group, filtered)?;
        let new = selection.take(matches, (count, rows.len()), options, budget)?;
        if selection.stop == Some(Stop::LongCommit) {
            // What it would have delivered waits too, and comes first in the next run.
            let parking =
                |entry| Parking { key: key_of(entry, group.order_by()), ..Parking::default() };
            selection.parked.extend(new.iter().map(|entry| (entry.id(), parking(entry))));
            selection.keys.clear();
            letters.leave_all();
            all.is_unfinished = true;
            all.retry_within(Duration::ZERO);
            return self.advance(selection, &[], all).map(|()| Vec::new());
        }
        let ids = Vec::from_iter(new.iter().map(Entry::id));
        rows.extend(new.into_iter().map(|entry| Delivery::of(entry, 0)));
        let gained = rows.iter().filter(|row| !options.no_ack || row.via == Via::Claim).count();
        update_consumer(txn, stream, group, who, ConsumerUpdate::of(rows.len(), gained))?;
        pel.emit(txn, stream, who.group);
        missed::add(txn, stream, (who.group, group), trimmed);
        self.advance(selection, &ids, all).map(|()| rows)
    }

    /// Moves the cursor past what has been selected, of which `ids` become pending.
    fn advance(
        &self,
        selection: Selection<'_>,
        ids: &[StreamId],
        all: &mut Delivered,
    ) -> Result<()> {
        let (Self { txn, stream, group, who, .. }, Selection { cursor, keys, parked, .. }) =
            (*self, selection);
        if cursor > group.cursor {
            let entries_read =
                stream.counters.added.checked_sub(txn.finder(stream).count_after(cursor)?);
            txn.emit_group(stream, who.group, GroupEffect::SetCursor { cursor, entries_read });
            self.make_pending(ids);
            emit_keys(txn, stream, who.group, &keys);
            emit_parked(txn, stream, who.group, &parked);
            all.has_progressed = true;
        }
        if !parked.is_empty() {
            // They must not take the space that working a full queue off needs.
            txn.set_space_class(SpaceClass::Move);
        }
        Ok(())
    }

    /// Also tells how many of them have been trimmed.
    fn parked(
        &self,
        selection: &mut Selection<'_>,
        pel: &mut PelWriter<'_>,
        budget: &mut Budget,
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<(Vec<Delivery>, u64)> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut finder, mut rows, mut ready) =
            (txn.finder(stream), Vec::new(), group.parked.ready());
        // The next entry of a key that has just been freed.
        let (mut successor, mut trimmed) = (None, 0);
        while !self.has_enough_old(&rows)
            && !budget.is_spent()
            && let Some((id, Parking { due, deliveries, key })) = successor.or_else(|| ready.next())
        {
            let is_successor = successor.take().is_some();
            if due > txn.now {
                all.retry_within(due.saturating_duration_since(txn.now));
                if is_successor { continue } else { break }
            }
            match finder.get(id)? {
                Some(entry) if letters.take(pel, &entry, deliveries)? => {}
                Some(entry) => {
                    let before = Lease { owner: None, time: txn.now, count: deliveries };
                    pel.set(
                        id,
                        (!options.no_ack).then(|| before.redelivered(who.consumer, txn.now)),
                    );
                    budget.charge(&entry);
                    rows.push(Delivery::of(entry, deliveries));
                }
                None => {
                    pel.set(id, None);
                    trimmed += u64::from(missed::was_trimmed(stream, id));
                }
            }
            all.has_progressed |= pel.has_dropped(id) || !rows.is_empty();
            if let Some(key) = key.filter(|_| pel.has_dropped(id)) {
                successor = id.successor().and_then(|next| group.parked.next_with(key, next));
                if successor.is_none() {
                    selection.free(key);
                }
            }
        }
        Ok((rows, trimmed))
    }

    fn claim(
        &self,
        rows: &mut Vec<Delivery>,
        pel: &mut PelWriter<'_>,
        budget: &mut Budget,
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<()> {
        let Self { txn, stream, group, who, options } = *self;
        let Some(min_idle_ms) = options
            .min_idle()
            .filter(|_| !self.has_enough_old(rows) && !budget.is_spent())
            .map(millis)
        else {
            return Ok(());
        };
        let mut finder = txn.finder(stream);
        for (ids, lease) in group.pel.in_claim_order() {
            if !lease.is_idle(txn.now, min_idle_ms) {
                let due = lease.time.saturating_add(Duration::from_millis(min_idle_ms));
                all.retry_within(due.saturating_duration_since(txn.now));
                break;
            }
            for id in ids {
                // Otherwise an ID whose entry is gone is passed over, and stays pending.
                let Some(entry) = finder.get(id)? else {
                    if options.is_workers {
                        pel.set(id, None);
                        all.has_progressed = true;
                    }
                    continue;
                };
                if letters.take(pel, &entry, lease.count)? {
                    continue;
                }
                all.has_progressed = true;
                pel.set(id, Some(lease.redelivered(who.consumer, txn.now)));
                budget.charge(&entry);
                rows.push(Delivery::again(txn, id, Some(entry), lease, Via::Claim));
                if self.has_enough_old(rows) || budget.is_spent() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn add_new(&self, rows: &mut Vec<Delivery>, budget: &mut Budget) -> Result<()> {
        let mut scan = Scan::new(IdSpan::after(self.group.cursor));
        while rows.len() < self.options.count
            && !budget.is_spent()
            && let Some(entry) = scan.next(self.txn.entries(self.stream))?
        {
            budget.charge(&entry);
            rows.push(Delivery::of(entry, 0));
        }
        Ok(())
    }

    /// A worker's delivery of all but the first counts only when it starts on them.
    fn make_pending(&self, ids: &[StreamId]) {
        let Self { txn, stream, who, options, .. } = *self;
        let (counted, ahead) =
            ids.split_at(if options.is_workers { ids.len().min(1) } else { ids.len() });
        for (ids, count) in [(counted, 1), (ahead, 0)] {
            if !options.no_ack && !ids.is_empty() {
                let effect = GroupEffect::Assign {
                    owner: Some(who.consumer),
                    time: txn.now,
                    count,
                    ids: ids.into(),
                };
                txn.emit_group(stream, who.group, effect);
            }
        }
    }
}

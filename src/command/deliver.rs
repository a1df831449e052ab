//! XREADGROUP.

use super::budget::Budget;
use super::dead_letter::DeadLetters;
use super::group::{ConsumerKey, ConsumerUpdate, update_consumer};
use super::lag;
use super::pel_writer::PelWriter;
use super::read::Read;
use super::txn::Txn;
use crate::format::group_effect::GroupEffect;
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::pel::Lease;
use crate::state::scan::Scan;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::time::millis;
use crate::types::{Name, Result, StreamId};
use std::collections::BTreeSet;
use std::time::Duration;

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
    /// It lay above the group's cursor.
    New,
    /// [`Read::claim`] took it over.
    Claim,
    /// It is the consumer's own, and [`Fetch::History`] asked for it.
    History,
}

/// An entry as a group delivers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The entry's ID.
    pub id: StreamId,
    /// `None` only in a history read, for a pending ID whose entry has been removed.
    pub entry: Option<Entry>,
    /// How long ago it was last delivered: zero if it is new, and the time since the Unix epoch
    /// if it was released.
    pub idle: Duration,
    /// How often it had been delivered before.
    pub prior_deliveries: u64,
    /// Why it is delivered now.
    pub via: Via,
}

impl Delivery {
    fn again(txn: &Txn<'_>, id: StreamId, entry: Option<Entry>, lease: &Lease, via: Via) -> Self {
        let idle = txn.now.saturating_duration_since(lease.time);
        Self { id, entry, idle, prior_deliveries: lease.count, via }
    }
}

#[derive(Default)]
pub(crate) struct Delivered {
    /// Leaves out the streams that were read for new entries and had none.
    pub streams: Vec<(Name, Vec<Delivery>)>,
    /// How soon a pending entry will be idle enough to claim.
    pub claimable_in: Option<Duration>,
    /// Whether it took over pending entries, or disposed of some.
    pub has_claimed: bool,
}

impl Delivered {
    fn retry_within(&mut self, wait: Duration) {
        self.claimable_in = Some(self.claimable_in.map_or(wait, |other| other.min(wait)));
    }
}

pub(crate) fn read(
    txn: &mut Txn<'_>,
    group: &Name,
    consumer: &Name,
    streams: &[(Name, Fetch)],
    options: &Read,
) -> Result<Delivered> {
    options.check()?;
    for (name, _) in streams {
        txn.group(name, group)?;
    }
    let (mut delivered, mut served) = (Delivered::default(), BTreeSet::new());
    let budget = &mut Budget::new(options.max_bytes, options.max_total_bytes);
    txn.will_return(options.max_bytes.saturating_mul(streams.len()).min(options.max_total_bytes));
    for (name, fetch) in streams {
        budget.begin_stream(options.max_bytes, *fetch != Fetch::New);
        if streams.len() > 1 && !served.insert(name) {
            txn.apply_pending()?;
        }
        let (stream, state) = txn.group(name, group)?;
        let who = ConsumerKey { stream: name, group, consumer };
        let (reader, mut letters) = (
            Reader { txn, stream, group: state, who, options },
            DeadLetters::new(txn, name, (group, state)),
        );
        if options.leaves_dead_letters {
            letters.leave_all();
        }
        let rows = match *fetch {
            Fetch::New => reader.claimed_and_new(budget, &mut letters, &mut delivered)?,
            Fetch::History(after) => reader.history(after, budget, &mut letters)?,
        };
        if letters.has_left_some() {
            delivered.retry_within(Duration::ZERO);
        }
        delivered.has_claimed |= letters.send(txn)?;
        if !rows.is_empty() || *fetch != Fetch::New {
            delivered.streams.push((name.clone(), rows));
        }
    }
    Ok(delivered)
}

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
                None => {}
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
        let mut rows = match options.claim {
            Some(min_idle) if !budget.is_spent() => {
                self.claim(millis(min_idle), &mut pel, budget, letters, all)?
            }
            _ => Vec::new(),
        };
        let claimed = rows.len();
        if !self.has_enough_old(&rows) {
            self.add_new(&mut rows, budget)?;
        }
        let gained = if options.no_ack { claimed } else { rows.len() };
        update_consumer(txn, stream, group, who, ConsumerUpdate::of(rows.len(), gained))?;
        pel.emit(txn, stream, who.group);
        self.advance(rows[claimed..].iter().map(|row| row.id).collect())?;
        Ok(rows)
    }

    fn claim(
        &self,
        min_idle_ms: u64,
        pel: &mut PelWriter<'_>,
        budget: &mut Budget,
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut finder, mut rows) = (txn.finder(stream), Vec::new());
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
                        all.has_claimed = true;
                    }
                    continue;
                };
                if letters.take(pel, &entry, lease.count)? {
                    continue;
                }
                all.has_claimed = true;
                pel.set(id, Some(lease.redelivered(who.consumer, txn.now)));
                budget.charge(&entry);
                rows.push(Delivery::again(txn, id, Some(entry), lease, Via::Claim));
                if self.has_enough_old(&rows) || budget.is_spent() {
                    return Ok(rows);
                }
            }
        }
        Ok(rows)
    }

    fn add_new(&self, rows: &mut Vec<Delivery>, budget: &mut Budget) -> Result<()> {
        let mut scan = Scan::new(IdSpan::after(self.group.cursor));
        while rows.len() < self.options.count
            && !budget.is_spent()
            && let Some(entry) = scan.next(self.txn.entries(self.stream))?
        {
            budget.charge(&entry);
            let (id, entry, idle) = (entry.id(), Some(entry), Duration::ZERO);
            rows.push(Delivery { id, entry, idle, prior_deliveries: 0, via: Via::New });
        }
        Ok(())
    }

    /// Moves the cursor past `ids`, and makes them pending.
    fn advance(&self, ids: Vec<StreamId>) -> Result<()> {
        let Self { txn, stream, group, who, options } = *self;
        let Some(&cursor) = ids.last() else { return Ok(()) };
        let entries_read = lag::entries_read_after(stream, &mut txn.finder(stream), group, &ids)?;
        txn.emit_group(stream, who.group, GroupEffect::SetCursor { cursor, entries_read });
        if !options.no_ack {
            let effect = GroupEffect::Assign {
                owner: Some(who.consumer),
                time: txn.now,
                count: 1,
                ids: ids.into(),
            };
            txn.emit_group(stream, who.group, effect);
        }
        Ok(())
    }
}

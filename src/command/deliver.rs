//! XREADGROUP.

use super::budget::Budget;
use super::dead_letter::DeadLetters;
use super::group::{ConsumerKey, ConsumerUpdate, update_consumer};
use super::lag;
use super::pel_writer::PelWriter;
use super::read::Read;
use super::txn::Txn;
use crate::format::effect::GroupEffect;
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
    for (name, fetch) in streams {
        if streams.len() > 1 && !served.insert(name) {
            txn.apply_pending()?;
        }
        let (stream, state) = txn.group(name, group)?;
        let who = ConsumerKey { stream: name, group, consumer };
        let (reader, mut letters) = (
            Reader { txn, stream, group: state, who, options },
            DeadLetters::new(txn, name, (group, state)),
        );
        let rows = match *fetch {
            Fetch::New => reader.claimed_and_new(&mut letters, &mut delivered)?,
            Fetch::History(after) => reader.history(after, &mut letters)?,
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
    fn history(&self, after: StreamId, letters: &mut DeadLetters) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut finder, mut pel) = (txn.finder(stream), PelWriter::new(&group.pel));
        let (mut rows, mut budget) = (Vec::new(), Budget::new(options.max_bytes));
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
        letters: &mut DeadLetters,
        all: &mut Delivered,
    ) -> Result<Vec<Delivery>> {
        let Self { txn, stream, group, who, options } = *self;
        let (mut pel, mut budget) = (PelWriter::new(&group.pel), Budget::new(options.max_bytes));
        let mut rows = match options.claim {
            Some(min_idle) => self.claim(millis(min_idle), &mut pel, &mut budget, letters, all)?,
            None => Vec::new(),
        };
        let remaining = if self.has_enough_old(&rows) { 0 } else { options.count - rows.len() };
        let entries = self.next_entries(remaining, &mut budget)?;
        let gained = rows.len() + if options.no_ack { 0 } else { entries.len() };
        update_consumer(
            txn,
            stream,
            group,
            who,
            ConsumerUpdate::of(rows.len() + entries.len(), gained),
        )?;
        pel.emit(txn, stream, who.group);
        self.advance(&entries)?;
        rows.extend(entries.into_iter().map(|entry| Delivery {
            id: entry.id(),
            entry: Some(entry),
            idle: Duration::ZERO,
            prior_deliveries: 0,
            via: Via::New,
        }));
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
            for &id in ids {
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

    fn next_entries(&self, count: usize, budget: &mut Budget) -> Result<Vec<Entry>> {
        let (mut scan, mut entries) = (Scan::new(IdSpan::after(self.group.cursor)), Vec::new());
        while entries.len() < count
            && !budget.is_spent()
            && let Some(entry) = scan.next(self.txn.entries(self.stream))?
        {
            budget.charge(&entry);
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Moves the cursor past `entries`, and makes them pending.
    fn advance(&self, entries: &[Entry]) -> Result<()> {
        let Self { txn, stream, group, who, options } = *self;
        let Some(cursor) = entries.last().map(Entry::id) else { return Ok(()) };
        let entries_read =
            lag::entries_read_after(stream, &mut txn.finder(stream), group, entries)?;
        txn.emit_group(stream, who.group, GroupEffect::SetCursor { cursor, entries_read });
        if !options.no_ack {
            let ids = Vec::from_iter(entries.iter().map(Entry::id)).into();
            let effect =
                GroupEffect::Assign { owner: Some(who.consumer), time: txn.now, count: 1, ids };
            txn.emit_group(stream, who.group, effect);
        }
        Ok(())
    }
}

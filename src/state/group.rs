//! A consumer group.

use std::sync::Arc;

use super::missed::{Missed, Trims};
use super::parked::Parked;
use super::pel::{Lease, Pel};
use crate::format::effect::in_chunks;
use crate::format::group_effect::GroupEffect;
use crate::format::ids::Ids;
use crate::types::id::IdSpan;
use crate::types::{DeadLetter, DeliveryRule, Name, StreamId, Timestamp};
use imbl::OrdMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Consumer {
    pub seen: Timestamp,
    pub active: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub cursor: StreamId,
    pub entries_read: Option<u64>,
    pub consumers: OrdMap<Name, Consumer>,
    pub pel: Pel,
    pub dead_letter: Option<DeadLetter>,
    pub delivery: Option<Arc<DeliveryRule>>,
    pub parked: Parked,
    pub is_paused: bool,
    pub dead: u64,
    pub missed: Missed,
}

impl Group {
    /// Whether a read of new entries has more to do than Redis's.
    #[inline]
    pub fn is_ruled(&self) -> bool {
        self.delivery.is_some() || !self.parked.is_empty()
    }

    pub fn dead_letter_target(&self) -> Option<&Name> {
        self.dead_letter.as_ref().map(|rule| &rule.target)
    }

    pub fn order_by(&self) -> Option<&Name> {
        self.delivery.as_ref()?.order_by.as_ref()
    }

    /// Whether it has passed the entry and is not done with it: the ID is pending or parked.
    pub fn refers_to(&self, id: StreamId) -> bool {
        self.pel.get(id).is_some() || self.parked.get(id).is_some()
    }

    /// Whether the entry is pending, or has been and waits for another try.
    pub fn awaits_ack(&self, id: StreamId) -> bool {
        self.pel.get(id).is_some()
            || self.parked.get(id).is_some_and(|parking| parking.deliveries > 0)
    }

    /// The IDs in `span` that it [refers to](Self::refers_to), in order.
    pub fn references(&self, span: IdSpan) -> impl Iterator<Item = StreamId> {
        let mut pending = self.pel.range(span).map(|(id, _)| id).peekable();
        let parked = self.parked.iter_from(span.first).map(|(id, _)| id);
        let mut parked = parked.take_while(move |id| *id <= span.last).peekable();
        std::iter::from_fn(move || {
            parked
                .next_if(|id| pending.peek().is_none_or(|other| id < other))
                .or_else(|| pending.next())
        })
    }

    pub fn first_reference(&self) -> Option<StreamId> {
        self.pel
            .first_id()
            .into_iter()
            .chain(self.parked.next(StreamId::MIN).map(|(id, _)| id))
            .min()
    }

    /// `None` if the effect does not fit this group.
    pub(super) fn apply(&mut self, effect: GroupEffect<'_>, trims: Trims) -> Option<()> {
        match effect {
            GroupEffect::SetCursor { cursor, entries_read } => {
                (self.cursor, self.entries_read) = (cursor, entries_read);
                self.missed = Missed { counted: self.missed.total(trims), overtaken_at: None };
            }
            GroupEffect::Destroy => return None,
            GroupEffect::SetConsumer { name, seen, active } => match self.consumers.get_mut(name) {
                Some(consumer) => *consumer = Consumer { seen, active },
                None => drop(self.consumers.insert(Name::new(name), Consumer { seen, active })),
            },
            GroupEffect::DeleteConsumer { name } => {
                self.consumers.remove(name)?;
                self.parked.finish(self.pel.range_of(name, IdSpan::ALL).map(|(id, _)| id));
                self.pel.remove_owner(name);
            }
            GroupEffect::Assign { owner, time, count, ids } => {
                owner.is_none_or(|name| self.consumers.contains_key(name)).then_some(())?;
                let owner = owner.map(|name| self.pel.shared_name(name));
                self.pel.assign(&ids, &Lease { owner, time, count });
                self.parked.unpark(&ids);
            }
            GroupEffect::Ack { ids } => {
                self.pel.remove(&ids);
                self.parked.finish(ids.iter().copied());
            }
            GroupEffect::SetDelivery(rule) => {
                if self.order_by() != rule.as_ref().and_then(|rule| rule.order_by.as_ref()) {
                    self.parked.forget_keys();
                }
                self.delivery = rule;
            }
            GroupEffect::Park(rows) => {
                if self.pel.len() > 0 {
                    self.pel.remove(&Vec::from_iter(rows.iter().map(|(id, _)| *id)));
                }
                rows.iter().for_each(|&(id, parking)| self.parked.park(id, parking));
            }
            GroupEffect::SetKeys(rows) => {
                // They are nearly always a run of the PEL, which saves looking for each.
                let first = rows.first().map_or(StreamId::MIN, |(id, _)| *id);
                let mut run = self.pel.range(IdSpan::of(first..)).map(|(id, _)| id);
                for &(id, key) in rows
                    .iter()
                    .filter(|(id, _)| run.next() == Some(*id) || self.pel.get(*id).is_some())
                {
                    self.parked.set_pending_key(id, key);
                }
            }
            GroupEffect::SetPaused(is_paused) => self.is_paused = is_paused,
            GroupEffect::SetDead(count) => self.dead = count,
            GroupEffect::SetMissed { counted, overtaken_at } => {
                self.missed = Missed { counted, overtaken_at }
            }
            GroupEffect::SetDeadLetter(rule) => {
                self.dead_letter = rule.map(|(max, target)| DeadLetter::new(max, target));
            }
        }
        Some(())
    }

    /// The effects that rebuild this group, claim order included.
    pub(super) fn effects(&self) -> impl Iterator<Item = GroupEffect<'_>> {
        let cursor =
            GroupEffect::SetCursor { cursor: self.cursor, entries_read: self.entries_read };
        let consumers = self.consumers.iter().map(|(name, &Consumer { seen, active })| {
            GroupEffect::SetConsumer { name, seen, active }
        });
        let pending = self.pel.in_claim_order().map(|(ids, lease)| lease.assignment(ids.into()));
        let rule = self.dead_letter.as_ref().map(|rule| DeadLetter::effect(Some(rule)));
        let delivery = self.delivery.clone().map(|rule| GroupEffect::SetDelivery(Some(rule)));
        let paused = self.is_paused.then_some(GroupEffect::SetPaused(true));
        let keys = in_chunks(self.parked.pending_keys()).map(GroupEffect::SetKeys);
        let parked = in_chunks(self.parked.iter_from(StreamId::MIN)).map(GroupEffect::Park);
        let dead = (self.dead > 0).then_some(GroupEffect::SetDead(self.dead));
        let Missed { counted, overtaken_at } = self.missed;
        let missed = (self.missed != Missed::default())
            .then_some(GroupEffect::SetMissed { counted, overtaken_at });
        let settings = [Some(cursor), rule, delivery, paused, dead, missed].into_iter().flatten();
        settings.chain(consumers).chain(pending).chain(keys).chain(parked)
    }
}

impl Lease {
    /// The effect that gives `ids` this lease.
    pub fn assignment<'a>(&'a self, ids: Ids<'a>) -> GroupEffect<'a> {
        let Self { owner, time, count } = self;
        GroupEffect::Assign {
            owner: owner.as_deref().map(Name::as_bytes),
            time: *time,
            count: *count,
            ids,
        }
    }
}

impl DeadLetter {
    /// The effect that gives a group this rule, or none.
    pub(crate) fn effect(rule: Option<&Self>) -> GroupEffect<'_> {
        GroupEffect::SetDeadLetter(rule.map(|rule| (rule.max_deliveries, &*rule.target)))
    }
}

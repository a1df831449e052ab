//! A consumer group.

use super::pel::{Lease, Pel};
use crate::format::effect::GroupEffect;
use crate::format::ids::Ids;
use crate::types::{DeadLetter, Name, StreamId, Timestamp};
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
}

impl Group {
    /// `None` if the effect does not fit this group.
    pub(super) fn apply(&mut self, effect: GroupEffect<'_>) -> Option<()> {
        match effect {
            GroupEffect::SetCursor { cursor, entries_read } => {
                (self.cursor, self.entries_read) = (cursor, entries_read);
            }
            GroupEffect::Destroy => return None,
            GroupEffect::SetConsumer { name, seen, active } => match self.consumers.get_mut(name) {
                Some(consumer) => *consumer = Consumer { seen, active },
                None => drop(self.consumers.insert(Name::new(name), Consumer { seen, active })),
            },
            GroupEffect::DeleteConsumer { name } => {
                self.consumers.remove(name)?;
                self.pel.remove_owner(name);
            }
            GroupEffect::Assign { owner, time, count, ids } => {
                owner.is_none_or(|name| self.consumers.contains_key(name)).then_some(())?;
                let owner = owner.map(|name| self.pel.shared_name(name));
                self.pel.assign(&ids, &Lease { owner, time, count });
            }
            GroupEffect::Ack { ids } => self.pel.remove(&ids),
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
        [cursor].into_iter().chain(rule).chain(consumers).chain(pending)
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

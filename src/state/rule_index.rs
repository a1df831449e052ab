//! Finds the rules that concern a stream or are due, without looking through the streams. It is
//! derived, and not stored.

use super::group::Group;
use super::stream::Stream;
use crate::format::effect::Effect;
use crate::format::group_effect::GroupEffect;
use crate::types::numbers::StreamNo;
use crate::types::{Name, Pattern, Timestamp};
use imbl::{OrdMap, OrdSet};

/// Whether a stream or a group comes into the index, or leaves it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Add,
    Remove,
}

/// What of a stream the index has.
#[derive(Clone, Copy)]
pub(super) enum RulePart<'a> {
    Stream,
    Group(&'a [u8]),
}

impl<'a> RulePart<'a> {
    /// The one that `effect` may change.
    #[inline]
    pub fn of(effect: &Effect<'a>) -> Option<Self> {
        match effect {
            Effect::Group(name, GroupEffect::SetDeadLetter(_) | GroupEffect::Destroy) => {
                Some(Self::Group(name))
            }
            Effect::SetDue(_) | Effect::SetFeed(_) => Some(Self::Stream),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RuleIndex {
    /// How many groups send their dead letters to each name.
    targets: OrdMap<Name, u64>,
    feeds: OrdMap<StreamNo, Pattern>,
    /// Each hidden stream, by its owner.
    schedules: OrdMap<StreamNo, StreamNo>,
    /// Those that have entries, by the soonest.
    by_due: OrdSet<(Timestamp, StreamNo)>,
}

impl RuleIndex {
    pub fn is_dead_letter_target(&self, name: &[u8]) -> bool {
        self.targets.contains_key(name)
    }

    #[inline]
    pub fn has_feeds(&self) -> bool {
        !self.feeds.is_empty()
    }

    /// The feeds whose patterns match `name`.
    pub fn feeds_of(&self, name: &[u8]) -> impl Iterator<Item = StreamNo> {
        self.feeds.iter().filter(move |(_, pattern)| pattern.matches(name)).map(|(no, _)| *no)
    }

    pub fn schedule_of(&self, owner: StreamNo) -> Option<StreamNo> {
        self.schedules.get(&owner).copied()
    }

    pub fn schedules(&self) -> u64 {
        self.schedules.len() as u64
    }

    #[inline]
    pub fn next_scheduled(&self) -> Option<(Timestamp, StreamNo)> {
        self.by_due.get_min().copied()
    }

    /// Without its groups.
    pub(super) fn change_stream(&mut self, stream: &Stream, change: Change) {
        match (stream.feed().filter(|_| !stream.is_hidden()), change) {
            (Some(pattern), Change::Add) => self.feeds.insert(stream.no, pattern.clone()),
            (Some(_), Change::Remove) => self.feeds.remove(&stream.no),
            (None, _) => None,
        };
        if let Some(schedule) = stream.schedule() {
            let due = schedule.first().map(|(at, _)| (at, stream.no));
            if change == Change::Add {
                self.schedules.insert(schedule.owner, stream.no);
                self.by_due.extend(due);
            } else {
                self.schedules.remove(&schedule.owner);
                due.and_then(|due| self.by_due.remove(&due));
            }
        }
    }

    pub(super) fn change_group(&mut self, group: &Group, change: Change) {
        let Some(target) = group.dead_letter_target() else { return };
        match (self.targets.remove(target).unwrap_or(0), change) {
            (count, Change::Add) => self.targets.insert(target.clone(), count + 1),
            (..=1, Change::Remove) => None,
            (count, Change::Remove) => self.targets.insert(target.clone(), count - 1),
        };
    }
}

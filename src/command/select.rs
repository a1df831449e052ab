//! Chooses the new entries that a group with a delivery rule gives to one read.

use super::budget::Budget;
use super::delivery_rule::key_of;
use super::filter::Matches;
use super::read::Read;
use crate::format::group_effect::{KeyHash, Parking};
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::types::{DeliveryRule, Result, StreamId};
use foldhash::{HashMap, HashMapExt};

/// One commit parks this many entries, or as many as it delivers.
const MOST_PARKED: usize = 2000;

/// Why a read stops at an entry whose key is busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// It has parked enough for one hold of the state lock.
    LongCommit,
    NoSpace,
    TooManyWaiting,
}

pub(super) struct Selection<'a> {
    group: &'a Group,
    /// The keys that this read has taken or freed.
    is_busy: HashMap<KeyHash, bool>,
    /// Of the entries that become pending.
    pub keys: Vec<(StreamId, KeyHash)>,
    /// The entries whose keys were busy.
    pub parked: Vec<(StreamId, Parking)>,
    pub cursor: StreamId,
    pub stop: Option<Stop>,
}

impl<'a> Selection<'a> {
    pub fn new(group: &'a Group) -> Self {
        Self {
            group,
            is_busy: HashMap::new(),
            keys: Vec::new(),
            parked: Vec::new(),
            cursor: group.cursor,
            stop: None,
        }
    }

    /// Says that the read has finished the last entry which had `key`.
    pub fn free(&mut self, key: KeyHash) {
        self.is_busy.insert(key, false);
    }

    /// Up to `count` entries, for a read that has `taken` others. With `no_ack` they are done at
    /// once, and take no key.
    pub fn take(
        &mut self,
        mut matches: Matches<'_, '_>,
        (count, taken): (usize, usize),
        &Read { no_ack, spares_space, .. }: &Read,
        budget: &mut Budget,
    ) -> Result<Vec<Entry>> {
        let (group, mut entries) = (self.group, Vec::new());
        let room =
            (DeliveryRule::MAX_WAITING + taken as u64).saturating_sub(group.parked.behind_keys());
        if group.order_by().is_some() {
            self.is_busy.reserve(count.min(MOST_PARKED / 8));
        }
        let is_rewound =
            group.pel.last_id() > Some(group.cursor) || group.parked.next(group.cursor).is_some();
        while entries.len() < count
            && !budget.is_spent()
            && let Some(entry) = matches.next()?
        {
            let (id, key) = (entry.id(), key_of(&entry, group.order_by()));
            let is_busy =
                |key| self.is_busy.get(&key).copied().unwrap_or_else(|| group.parked.is_busy(key));
            if is_rewound
                && (group.parked.get(id).is_some() || key.is_some() && group.pel.get(id).is_some())
            {
                // It is under way already, and keeps its place.
            } else if !key.is_some_and(is_busy) {
                if let Some(key) = key.filter(|_| !no_ack) {
                    self.is_busy.insert(key, true);
                    self.keys.push((id, key));
                }
                budget.charge(&entry);
                entries.push(entry);
            } else {
                self.stop = match self.parked.len() {
                    len if len as u64 >= room => Some(Stop::TooManyWaiting),
                    _ if spares_space => Some(Stop::NoSpace),
                    len => {
                        (len >= MOST_PARKED.max(taken + entries.len())).then_some(Stop::LongCommit)
                    }
                };
                if self.stop.is_some() {
                    break;
                }
                self.parked.push((id, Parking { key, ..Parking::default() }));
            }
            self.cursor = id;
        }
        self.cursor = self.cursor.max(matches.passed);
        Ok(entries)
    }
}

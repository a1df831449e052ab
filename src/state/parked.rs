//! The entries that a group has passed but is not to deliver yet: they wait for a time, or for
//! their key.
//!
//! Of the parked entries with one key only the lowest is *ready*, and only while no pending entry
//! has that key. One without a key always is. A ready entry is delivered once it is due.

use super::paged_set::PagedSet;
use crate::format::group_effect::{KeyHash, Parking};
use crate::types::{StreamId, Timestamp};
use std::sync::OnceLock;

#[derive(Clone, Debug, Default)]
pub(crate) struct Parked {
    by_id: PagedSet<(StreamId, Parking)>,
    /// How many wait for nothing but their keys.
    behind_keys: u64,
    /// The pending entries that have keys.
    pending_by_id: PagedSet<(StreamId, KeyHash)>,
    /// Made when it is first needed, so that recovery sorts everything once. From then on it is
    /// kept true.
    index: OnceLock<Index>,
}

#[derive(Clone, Debug)]
struct Index {
    by_key: PagedSet<(KeyHash, StreamId)>,
    pending_by_key: PagedSet<(KeyHash, StreamId)>,
    ready: PagedSet<(Timestamp, StreamId)>,
}

fn first_with(
    key: KeyHash,
    set: &PagedSet<(KeyHash, StreamId)>,
    from: StreamId,
) -> Option<StreamId> {
    set.next((key, from)).filter(|(found, _)| *found == key).map(|(_, id)| id)
}

impl Index {
    fn of(parked: &Parked) -> Self {
        let pending_by_key =
            PagedSet::from_iter(parked.pending_by_id.iter().map(|(id, key)| (key, id)));
        let mut keyed = Vec::from_iter(
            parked.by_id.iter().filter_map(|(id, parking)| Some((parking.key?, id, parking.due))),
        );
        keyed.sort_unstable_by_key(|&(key, id, _)| (key, id));
        let lowest = keyed.chunk_by(|a, b| a.0 == b.0).map(|same| same[0]);
        let free =
            lowest.filter(|(key, ..)| first_with(*key, &pending_by_key, StreamId::MIN).is_none());
        let unkeyed = parked.by_id.iter().filter(|(_, parking)| parking.key.is_none());
        let ready = free
            .map(|(_, id, due)| (due, id))
            .chain(unkeyed.map(|(id, parking)| (parking.due, id)))
            .collect();
        Self {
            by_key: keyed.into_iter().map(|(key, id, _)| (key, id)).collect(),
            pending_by_key,
            ready,
        }
    }

    /// The one with `key` that is ready.
    fn ready_with(&self, key: KeyHash) -> Option<StreamId> {
        first_with(key, &self.by_key, StreamId::MIN)
            .filter(|_| first_with(key, &self.pending_by_key, StreamId::MIN).is_none())
    }
}

impl Parked {
    pub(super) fn build_index(&self) {
        self.index();
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(self))
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.by_id.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn behind_keys(&self) -> u64 {
        self.behind_keys
    }

    /// The lowest from `from` on.
    pub fn next(&self, from: StreamId) -> Option<(StreamId, Parking)> {
        self.by_id.next((from, Parking::default()))
    }

    pub fn get(&self, id: StreamId) -> Option<Parking> {
        self.next(id).filter(|(found, _)| *found == id).map(|(_, parking)| parking)
    }

    pub fn iter_from(&self, from: StreamId) -> impl Iterator<Item = (StreamId, Parking)> {
        self.by_id.iter_from((from, Parking::default()))
    }

    /// Soonest first.
    pub fn ready(&self) -> impl Iterator<Item = (StreamId, Parking)> {
        self.index().ready.iter().filter_map(|(_, id)| Some((id, self.get(id)?)))
    }

    /// The lowest with `key` from `from` on.
    pub fn next_with(&self, key: KeyHash, from: StreamId) -> Option<(StreamId, Parking)> {
        first_with(key, &self.index().by_key, from).and_then(|id| Some((id, self.get(id)?)))
    }

    /// Whether a pending or parked entry has it.
    pub fn is_busy(&self, key: KeyHash) -> bool {
        [&self.index().pending_by_key, &self.index().by_key]
            .into_iter()
            .any(|set| first_with(key, set, StreamId::MIN).is_some())
    }

    pub fn pending_key(&self, id: StreamId) -> Option<KeyHash> {
        self.pending_by_id
            .next((id, KeyHash::MIN))
            .filter(|(found, _)| *found == id)
            .map(|(_, key)| key)
    }

    pub(super) fn pending_keys(&self) -> impl Iterator<Item = (StreamId, KeyHash)> {
        self.pending_by_id.iter()
    }

    /// The entry must not be pending any more.
    pub(super) fn park(&mut self, id: StreamId, parking: Parking) {
        self.remove(id);
        self.behind_keys += u64::from(parking.due == Timestamp::default());
        self.by_id.insert((id, parking));
        match parking.key {
            Some(key) => self.edit(key, |index| index.by_key.insert((key, id))),
            None => self
                .index
                .get_mut()
                .into_iter()
                .for_each(|index| index.ready.insert((parking.due, id))),
        }
    }

    /// Those of `ids` that are parked become pending, and keep their keys.
    pub(super) fn unpark(&mut self, ids: &[StreamId]) {
        if self.is_empty() {
            return;
        }
        for &id in ids {
            match self.get(id).map(|parking| parking.key) {
                Some(Some(key)) => self.set_pending_key(id, key),
                Some(None) => self.remove(id),
                None => {}
            }
        }
    }

    pub(super) fn set_pending_key(&mut self, id: StreamId, key: KeyHash) {
        self.remove(id);
        self.pending_by_id.insert((id, key));
        self.edit(key, |index| index.pending_by_key.insert((key, id)));
    }

    /// The group is done with `ids`, which frees their keys.
    #[inline]
    pub(super) fn finish(&mut self, ids: impl Iterator<Item = StreamId>) {
        if self.len() + self.pending_by_id.len() > 0 {
            ids.for_each(|id| self.remove(id));
        }
    }

    fn remove(&mut self, id: StreamId) {
        if let Some(key) = self.pending_key(id) {
            self.pending_by_id.remove((id, key));
            self.edit(key, |index| index.pending_by_key.remove((key, id)));
        } else if let Some(parking) = self.get(id) {
            match parking.key {
                Some(key) => self.edit(key, |index| index.by_key.remove((key, id))),
                None => self
                    .index
                    .get_mut()
                    .into_iter()
                    .for_each(|index| index.ready.remove((parking.due, id))),
            }
            self.by_id.remove((id, parking));
            self.behind_keys -= u64::from(parking.due == Timestamp::default());
        }
    }

    pub(super) fn forget_keys(&mut self) {
        for (id, parking) in std::mem::take(self).by_id.iter() {
            self.park(id, Parking { key: None, ..parking });
        }
    }

    /// Changes which entries have `key`, and keeps the right one of them ready.
    #[inline]
    fn edit(&mut self, key: KeyHash, edit: impl FnOnce(&mut Index)) {
        let Some(index) = self.index.get_mut() else { return };
        let before = index.ready_with(key);
        edit(index);
        let after = index.ready_with(key);
        if before != after {
            let with_due = |id| {
                self.by_id.next((id, Parking::default())).map(|(_, parking)| (parking.due, id))
            };
            before.and_then(with_due).into_iter().for_each(|entry| index.ready.remove(entry));
            after.and_then(with_due).into_iter().for_each(|entry| index.ready.insert(entry));
        }
    }
}

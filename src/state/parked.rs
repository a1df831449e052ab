//! The entries that a group has passed but is not to deliver yet: they wait for a time, or for their key.
//!
//! Of the parked entries with one key only the lowest is *ready*, and only while no pending entry has that key.
//! One without a key always is. A ready entry is delivered once it is due.

use super::paged_set::PagedSet;
use crate::format::group_effect::{KeyHash, Parking};
use crate::types::{StreamId, Timestamp};

#[derive(Clone, Debug, Default)]
pub(crate) struct Parked {
    by_id: PagedSet<(StreamId, Parking)>,
    by_key: PagedSet<(KeyHash, StreamId)>,
    ready: PagedSet<(Timestamp, StreamId)>,
    /// How many wait for nothing but their keys.
    behind_keys: u64,
    /// The pending entries that have keys, both ways round.
    pending_by_id: PagedSet<(StreamId, KeyHash)>,
    pending_by_key: PagedSet<(KeyHash, StreamId)>,
}

fn first_with(
    key: KeyHash,
    set: &PagedSet<(KeyHash, StreamId)>,
    from: StreamId,
) -> Option<StreamId> {
    set.next((key, from)).filter(|(found, _)| *found == key).map(|(_, id)| id)
}

impl Parked {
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
        self.ready.iter().filter_map(|(_, id)| Some((id, self.get(id)?)))
    }

    /// The lowest with `key` from `from` on.
    pub fn next_with(&self, key: KeyHash, from: StreamId) -> Option<(StreamId, Parking)> {
        first_with(key, &self.by_key, from).and_then(|id| Some((id, self.get(id)?)))
    }

    /// Whether a pending or parked entry has it.
    pub fn is_busy(&self, key: KeyHash) -> bool {
        [&self.pending_by_key, &self.by_key]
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
            Some(key) => self.edit(key, |parked| parked.by_key.insert((key, id))),
            None => self.ready.insert((parking.due, id)),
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
        self.edit(key, |parked| parked.pending_by_key.insert((key, id)));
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
            self.edit(key, |parked| parked.pending_by_key.remove((key, id)));
        } else if let Some(parking) = self.get(id) {
            match parking.key {
                Some(key) => self.edit(key, |parked| parked.by_key.remove((key, id))),
                None => self.ready.remove((parking.due, id)),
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
    fn edit(&mut self, key: KeyHash, edit: impl FnOnce(&mut Self)) {
        let ready = |parked: &Self| {
            let id = first_with(key, &parked.by_key, StreamId::MIN)?;
            first_with(key, &parked.pending_by_key, StreamId::MIN).is_none().then_some(())?;
            Some((parked.get(id)?.due, id))
        };
        let before = ready(self);
        edit(self);
        let after = ready(self);
        if before != after {
            before.into_iter().for_each(|entry| self.ready.remove(entry));
            after.into_iter().for_each(|entry| self.ready.insert(entry));
        }
    }
}

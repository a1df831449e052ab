//! A page of a pending entries list: neighbouring IDs, with the leases that they share.

use crate::types::{Name, StreamId, Timestamp};
use std::sync::Arc;

/// Bounds what one change moves, or copies from under a snapshot.
const MAX_IDS: usize = 256;

/// Who has an entry, since when, and how often it has been delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    /// `None` for a released entry. A consumer's leases share its name, which keeps them small.
    pub owner: Option<Arc<Name>>,
    pub time: Timestamp,
    pub count: u64,
}

impl Lease {
    /// A released entry is idle enough for anything.
    pub fn is_idle(&self, now: Timestamp, min_idle_ms: u64) -> bool {
        self.owner.is_none() || now.as_millis().saturating_sub(self.time.as_millis()) >= min_idle_ms
    }
}

/// Counts assignments, and so orders those of equal time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(pub u64);

/// Claim order: released entries, then by time, then by turn.
pub(super) type Rank = (Option<Timestamp>, Turn);

/// One assignment of a lease, to any number of IDs.
#[derive(Clone, Debug)]
pub(super) struct Grant {
    pub lease: Lease,
    pub turn: Turn,
}

impl Grant {
    pub fn rank(&self) -> Rank {
        (self.lease.owner.as_ref().map(|_| self.lease.time), self.turn)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Page {
    /// Ascending.
    ids: Vec<StreamId>,
    /// For each ID, the place of its grant.
    places: Vec<u8>,
    /// In claim order. Each has an ID.
    grants: Vec<Grant>,
}

impl Page {
    pub fn ids(&self) -> &[StreamId] {
        &self.ids
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// How many more IDs it can take.
    pub fn room(&self) -> usize {
        MAX_IDS - self.ids.len()
    }

    /// Whether it and `other` together fill no more than half a page.
    pub fn is_small_with(&self, other: &Self) -> bool {
        self.ids.len() + other.ids.len() <= MAX_IDS / 2
    }

    pub fn has_owner(&self, owner: &Name) -> bool {
        self.grants.iter().any(|grant| grant.lease.owner.as_deref() == Some(owner))
    }

    fn grant_at(&self, at: usize) -> &Grant {
        &self.grants[usize::from(self.places[at])]
    }

    pub fn get(&self, id: StreamId) -> Option<&Lease> {
        self.ids.binary_search(&id).ok().map(|at| &self.grant_at(at).lease)
    }

    /// Its entries from `first` on.
    pub fn entries(&self, first: StreamId) -> impl Iterator<Item = (StreamId, &Grant)> {
        (self.ids.partition_point(|&id| id < first)..self.ids.len())
            .map(|at| (self.ids[at], self.grant_at(at)))
    }

    /// The IDs of the grant at `place`.
    pub fn ids_of(&self, place: usize) -> Vec<StreamId> {
        let has_it =
            self.ids.iter().zip(&self.places).filter(|(_, own)| usize::from(**own) == place);
        has_it.map(|(id, _)| *id).collect()
    }

    /// Adds `ids`, which ascend and are not in it, within its [`room`](Self::room).
    pub fn insert(&mut self, mut ids: &[StreamId], grant: &Grant) {
        let found = self.grants.binary_search_by_key(&grant.rank(), Grant::rank);
        let place = found.unwrap_or_else(|place| {
            if place < self.grants.len() {
                self.places.iter_mut().for_each(|own| *own += u8::from(usize::from(*own) >= place));
            }
            self.grants.insert(place, grant.clone());
            place
        });
        while let Some(first) = ids.first() {
            let at = self.ids.partition_point(|id| id < first);
            let count =
                self.ids.get(at).map_or(ids.len(), |next| ids.partition_point(|id| id < next));
            self.ids.splice(at..at, ids[..count].iter().copied());
            self.places.splice(at..at, std::iter::repeat_n(place as u8, count));
            ids = &ids[count..];
        }
        if self.room() == 0 {
            self.shrink();
        }
    }

    /// Removes those of `ids` that it has, which ascend. `removed` is told each lease that has lost
    /// some, how many, and whether its owner has nothing left here.
    pub fn remove(&mut self, mut ids: &[StreamId], mut removed: impl FnMut(&Lease, u64, bool)) {
        while let Some(first) = ids.first() {
            let Ok(at) = self.ids.binary_search(first) else {
                ids = &ids[1..];
                continue;
            };
            // Those that follow it in the same grant go with it.
            let place = self.places[at];
            let here = self.ids[at..].iter().zip(&self.places[at..]);
            let count =
                here.zip(ids).take_while(|((own, its), id)| own == id && **its == place).count();
            self.ids.drain(at..at + count);
            self.places.drain(at..at + count);
            ids = &ids[count..];
            if self.places.contains(&place) {
                removed(&self.grants[usize::from(place)].lease, count as u64, false);
                continue;
            }
            self.places.iter_mut().for_each(|own| *own -= u8::from(*own > place));
            let Grant { lease, .. } = self.grants.remove(place.into());
            removed(
                &lease,
                count as u64,
                lease.owner.as_ref().is_some_and(|owner| !self.has_owner(owner)),
            );
        }
        if self.ids.len() * 2 < self.ids.capacity() && self.ids.capacity() > 16 {
            self.shrink();
        }
    }

    fn shrink(&mut self) {
        self.ids.shrink_to_fit();
        self.places.shrink_to_fit();
        self.grants.shrink_to_fit();
    }
}

/// The entries must ascend, and fit.
impl<'a> FromIterator<(StreamId, &'a Grant)> for Page {
    fn from_iter<T: IntoIterator<Item = (StreamId, &'a Grant)>>(entries: T) -> Self {
        let mut page = Self::default();
        entries.into_iter().for_each(|(id, grant)| page.insert(&[id], grant));
        page.shrink();
        page
    }
}

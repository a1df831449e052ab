//! A group's pending entries list.
//!
//! Entries lie in pages, and the indexes by time and by owner point at pages rather than at entries.
//! So an entry costs its ID, and a lease unless it shares one with those that were delivered with it.

pub(crate) use super::pel_page::Lease;
use super::pel_page::{Grant, Page, Rank, Turn};
use crate::types::id::IdSpan;
use crate::types::{Name, StreamId};
use imbl::{OrdMap, OrdSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

/// At or below a page's IDs, and above those of the page before.
type PageKey = StreamId;

#[derive(Clone, Debug)]
struct Owned {
    name: Arc<Name>,
    pages: OrdSet<PageKey>,
    len: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pel {
    /// None is empty.
    pages: OrdMap<PageKey, Arc<Page>>,
    /// Each page, by its first grant.
    by_time: OrdSet<(Rank, PageKey)>,
    /// Has only the consumers that own something.
    by_owner: OrdMap<Name, Owned>,
    len: u64,
    turn: Turn,
}

fn first_rank(page: &Page) -> Option<Rank> {
    page.grants().first().map(Grant::rank)
}

impl Pel {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn len_of(&self, owner: &[u8]) -> u64 {
        self.by_owner.get(owner).map_or(0, |owned| owned.len)
    }

    /// The consumers that own something, by name, with how much.
    pub fn owners(&self) -> impl Iterator<Item = (&Name, u64)> {
        self.by_owner.iter().map(|(name, owned)| (name, owned.len))
    }

    pub fn get(&self, id: StreamId) -> Option<&Lease> {
        self.page_of(id)?.1.get(id)
    }

    /// It is usually the last, and a search of the map allocates.
    #[inline]
    fn page_of(&self, id: StreamId) -> Option<(&PageKey, &Arc<Page>)> {
        let (key, last) = self.pages.get_max()?;
        if *key <= id { Some((key, last)) } else { self.pages.get_prev(&id) }
    }

    pub fn first_id(&self) -> Option<StreamId> {
        self.pages.get_min().and_then(|(_, page)| page.ids().first().copied())
    }

    pub fn last_id(&self) -> Option<StreamId> {
        self.pages.get_max().and_then(|(_, page)| page.ids().last().copied())
    }

    /// That of the page in which `id` belongs, if there is one.
    fn key_of(&self, id: StreamId) -> PageKey {
        self.page_of(id).map_or(StreamId::MIN, |(key, _)| *key)
    }

    fn key_after(&self, key: PageKey) -> Option<PageKey> {
        self.pages.get_max().filter(|(last, _)| *last > key)?;
        self.pages.range((Excluded(key), Unbounded)).next().map(|(key, _)| *key)
    }

    /// The entries in `span`, by ID.
    pub fn range(&self, span: IdSpan) -> impl Iterator<Item = (StreamId, &Lease)> {
        entries_in(self.pages.range(self.key_of(span.first)..).map(|(_, page)| page), span)
    }

    /// One consumer's entries in `span`, by ID.
    pub fn range_of<'a>(
        &'a self,
        owner: &[u8],
        span: IdSpan,
    ) -> impl Iterator<Item = (StreamId, &'a Lease)> + use<'a> {
        self.matching(Some(owner), span, |_| true)
    }

    /// The entries in `span` whose leases `is_due` holds for, of one consumer or of all, by ID. It must
    /// hold for a first part of the claim order.
    pub fn matching<'a, F: Fn(&Lease) -> bool + Copy + 'a>(
        &'a self,
        owner: Option<&[u8]>,
        span: IdSpan,
        is_due: F,
    ) -> impl Iterator<Item = (StreamId, &'a Lease)> + use<'a, F> {
        let has_due = move |page: &&Arc<Page>| {
            page.grants().first().is_some_and(|first| is_due(&first.lease))
        };
        let has_any = self
            .by_time
            .get_min()
            .and_then(|(_, key)| self.pages.get(key))
            .filter(has_due)
            .is_some();
        let keys = self.key_of(span.first)..=span.last.max(self.key_of(span.first));
        let owned = owner.and_then(|owner| self.by_owner.get_key_value(owner)).filter(|_| has_any);
        let of_one = owned.map(|(_, owned)| {
            owned.pages.range(keys.clone()).filter_map(|key| self.pages.get(key))
        });
        let of_all =
            (owner.is_none() && has_any).then(|| self.pages.range(keys).map(|(_, page)| page));
        let pages = of_one.into_iter().flatten().chain(of_all.into_iter().flatten());
        entries_in(pages.filter(has_due), span).filter(move |(_, lease)| {
            is_due(lease) && owned.is_none_or(|(owner, _)| lease.owner.as_deref() == Some(owner))
        })
    }

    /// All entries in claim order, some with one lease at a time.
    pub fn in_claim_order(&self) -> impl Iterator<Item = (Vec<StreamId>, &Lease)> {
        // The next grant of each page that has been begun.
        let (mut unbegun, mut begun) = (self.by_time.iter().peekable(), BinaryHeap::new());
        std::iter::from_fn(move || {
            let is_first = |next: &&(Rank, PageKey)| {
                begun.peek().is_none_or(|Reverse((other, _))| *next < other)
            };
            let ((_, key), place) = match unbegun.next_if(is_first) {
                Some(&first) => (first, 0),
                None => begun.pop()?.0,
            };
            let page = self.pages.get(&key)?;
            begun.extend(
                page.grants().get(place + 1).map(|next| Reverse(((next.rank(), key), place + 1))),
            );
            Some((page.ids_of(place), &page.grants().get(place)?.lease))
        })
    }

    /// A consumer's name, as its leases share it.
    pub fn shared_name(&self, owner: &[u8]) -> Arc<Name> {
        self.by_owner
            .get(owner)
            .map_or_else(|| Arc::new(Name::new(owner)), |owned| Arc::clone(&owned.name))
    }

    /// Gives `ids` this lease, in turn, whether or not they are pending.
    pub fn assign(&mut self, ids: &[StreamId], lease: &Lease) {
        for mut ascending in ids.chunk_by(|a, b| a < b) {
            if self.last_id() >= ascending.first().copied() {
                self.remove(ascending);
            }
            self.turn.0 += 1;
            let grant = Grant { lease: lease.clone(), turn: self.turn };
            while let Some(&first) = ascending.first() {
                let (key, room) = self.make_room(first);
                let (here, rest) = ascending.split_at(self.count_in(key, ascending).min(room));
                self.edit(key, |page, _| page.insert(here, &grant));
                self.len += here.len() as u64;
                if let Some(owner) = &lease.owner {
                    let owned = self.by_owner.entry(Name::clone(owner)).or_insert_with(|| Owned {
                        name: Arc::clone(owner),
                        pages: OrdSet::new(),
                        len: 0,
                    });
                    owned.pages.insert(key);
                    owned.len += here.len() as u64;
                }
                ascending = rest;
            }
        }
    }

    /// How many of `ids`, which start in the page at `key`, belong in it.
    fn count_in(&self, key: PageKey, ids: &[StreamId]) -> usize {
        let next = if ids.len() > 1 { self.key_after(key) } else { None };
        next.map_or(ids.len(), |next| ids.partition_point(|&id| id < next))
    }

    /// The page that `id` can go into, which may not exist yet, and how many IDs that has room for.
    fn make_room(&mut self, id: StreamId) -> (PageKey, usize) {
        let (key, page) = match self.pages.get_prev(&id) {
            Some((&key, page)) if page.room() > 0 => return (key, page.room()),
            Some((&key, page)) if page.ids().last() > Some(&id) => (key, Arc::clone(page)),
            // Deliveries come in order, and so leave full pages behind.
            Some(_) => return (id, Page::default().room()),
            None => return (StreamId::MIN, Page::default().room()),
        };
        let half = page.ids().len() / 2;
        self.replace(
            &[key],
            [
                (key, page.entries(key).take(half).collect()),
                (page.ids()[half], page.entries(key).skip(half).collect()),
            ],
        );
        self.make_room(id)
    }

    /// Removes those of `ids` that are pending.
    pub fn remove(&mut self, ids: &[StreamId]) {
        for mut ascending in ids.chunk_by(|a, b| a < b) {
            while let Some(&first) = ascending.first() {
                let key = self.key_of(first);
                let (here, rest) = ascending.split_at(self.count_in(key, ascending));
                self.remove_from(key, here);
                ascending = rest;
            }
        }
    }

    fn remove_from(&mut self, key: PageKey, ids: &[StreamId]) {
        let mut removed = 0;
        self.edit(key, |page, by_owner| {
            page.remove(ids, |lease, count, is_last| {
                removed += count;
                let Some(owner) = lease.owner.as_deref() else { return };
                let Some(owned) = by_owner.get_mut(owner) else { return };
                owned.len -= count;
                if owned.len == 0 {
                    by_owner.remove(owner);
                } else if is_last {
                    owned.pages.remove(&key);
                }
            });
        });
        self.len -= removed;
        if removed > 0 && self.pages.len() > 1 {
            self.merge_if_small(key);
        }
    }

    pub fn remove_owner(&mut self, owner: &[u8]) {
        self.remove(&Vec::from_iter(self.range_of(owner, IdSpan::ALL).map(|(id, _)| id)));
    }

    /// Changes a page, which need not exist before or after, and keeps the index by time right.
    fn edit(&mut self, key: PageKey, edit: impl FnOnce(&mut Page, &mut OrdMap<Name, Owned>)) {
        let page = Arc::make_mut(self.pages.entry(key).or_default());
        let before = first_rank(page);
        edit(page, &mut self.by_owner);
        let after = first_rank(page);
        if before != after {
            self.by_time.extend(after.map(|rank| (rank, key)));
            before.and_then(|rank| self.by_time.remove(&(rank, key)));
        }
        if after.is_none() {
            self.pages.remove(&key);
        }
    }

    /// So that the few entries which stay behind do not keep a page each.
    fn merge_if_small(&mut self, key: PageKey) {
        let Some(page) = self.pages.get(&key).filter(|page| page.is_small_with(&Page::default()))
        else {
            return;
        };
        let before = key.predecessor().and_then(|id| self.pages.get_prev(&id));
        let after = || self.pages.get_next(&key.successor()?);
        let is_small = |(_, other): &(&PageKey, &Arc<Page>)| page.is_small_with(other);
        let (lower, upper) = match (before.filter(is_small), after().filter(is_small)) {
            (Some(before), _) => (before, (&key, page)),
            (_, Some(after)) => ((&key, page), after),
            _ => return,
        };
        let merged = lower.1.entries(StreamId::MIN).chain(upper.1.entries(StreamId::MIN)).collect();
        self.replace(&[*lower.0, *upper.0], [(*lower.0, merged)]);
    }

    /// Puts pages in the place of others that have the same entries.
    fn replace(&mut self, old: &[PageKey], new: impl IntoIterator<Item = (PageKey, Page)>) {
        for &key in old {
            self.edit(key, |page, by_owner| {
                for_owners(&std::mem::take(page), by_owner, |pages| pages.remove(&key));
            });
        }
        for (key, new) in new {
            self.edit(key, |page, by_owner| {
                *page = new;
                for_owners(page, by_owner, |pages| pages.insert(key));
            });
        }
    }
}

/// Edits the list of pages of each consumer that owns something in `page`.
fn for_owners<T>(
    page: &Page,
    by_owner: &mut OrdMap<Name, Owned>,
    edit: impl Fn(&mut OrdSet<PageKey>) -> T,
) {
    for owner in page.grants().iter().filter_map(|grant| grant.lease.owner.as_deref()) {
        by_owner.get_mut(owner).map(|owned| edit(&mut owned.pages));
    }
}

fn entries_in<'a>(
    pages: impl Iterator<Item = &'a Arc<Page>>,
    span: IdSpan,
) -> impl Iterator<Item = (StreamId, &'a Lease)> {
    let entries = pages.flat_map(move |page| page.entries(span.first));
    entries.take_while(move |(id, _)| *id <= span.last).map(|(id, grant)| (id, &grant.lease))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Timestamp;

    #[test]
    fn it_agrees_with_a_plain_list() {
        let owners = [None, Some("a"), Some("")].map(|name| name.map(Name::new).map(Arc::new));
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pel = Pel::default();
            // In order of assignment.
            let mut list: Vec<(StreamId, Lease)> = Vec::new();
            for _ in 0..60 {
                let start = rng.u64(1..900);
                let ids: Vec<_> = match rng.u8(..3) {
                    0 => (0..rng.u8(1..9)).map(|_| start + rng.u64(..9)).collect(),
                    _ => (start..start + rng.u64(1..600)).step_by(rng.usize(1..4)).collect(),
                };
                let ids: Vec<_> = ids.into_iter().map(|ms| StreamId::new(ms, 0)).collect();
                match rng.u8(..10) {
                    0 => {
                        pel.remove_owner(b"a");
                        list.retain(|(_, lease)| lease.owner != owners[1]);
                    }
                    1..4 => {
                        pel.remove(&ids);
                        list.retain(|(id, _)| !ids.contains(id));
                    }
                    _ => {
                        let owner = owners[rng.usize(..3)].clone();
                        let time = Timestamp::from_millis(rng.u64(..3));
                        let lease = Lease { owner, time, count: rng.u64(..9) };
                        // One at a time, each has a grant of its own.
                        ids.chunks(if rng.bool() { 1 } else { 1000 })
                            .for_each(|ids| pel.assign(ids, &lease));
                        for id in ids {
                            list.retain(|(other, _)| *other != id);
                            list.push((id, lease.clone()));
                        }
                    }
                }

                let mut expected: Vec<_> = list.iter().map(|(id, lease)| (*id, lease)).collect();
                expected.sort_by_key(|(_, lease)| lease.owner.as_ref().map(|_| lease.time));
                let runs = pel.in_claim_order();
                let claims =
                    runs.flat_map(|(ids, lease)| ids.into_iter().map(move |id| (id, lease)));
                assert_eq!(claims.collect::<Vec<_>>(), expected, "seed {seed}");

                expected.sort_by_key(|(id, _)| *id);
                assert_eq!(pel.range(IdSpan::ALL).collect::<Vec<_>>(), expected);
                assert_eq!(pel.len(), expected.len() as u64);
                assert!(expected.iter().all(|(id, lease)| pel.get(*id) == Some(lease)));

                for (owner, owned) in &pel.by_owner {
                    let pages = pel.pages.iter().filter(|(_, page)| page.has_owner(owner));
                    assert!(pages.map(|(key, _)| key).eq(&owned.pages), "seed {seed}");
                }

                expected.retain(|(_, lease)| lease.owner == owners[1]);
                assert_eq!(pel.len_of(b"a"), expected.len() as u64);
                let span = IdSpan::of(StreamId::new(start, 0)..StreamId::new(start + 300, 0));
                expected.retain(|(id, _)| (span.first..=span.last).contains(id));
                assert_eq!(pel.range_of(b"a", span).collect::<Vec<_>>(), expected);
            }
        }
    }

    #[test]
    fn entries_share_pages_whether_they_come_singly_or_stay_behind() {
        let (mut pel, id) = (Pel::default(), |n| StreamId::new(n, 0));
        for n in 1..=12_800 {
            let owner = Some(pel.shared_name(&[(n % 7) as u8]));
            pel.assign(&[id(n)], &Lease { owner, time: Timestamp::from_millis(n), count: 1 });
        }
        assert_eq!(pel.pages.len(), 50);
        (1..=12_800).filter(|n| n % 100 > 0).for_each(|n| pel.remove(&[id(n)]));
        assert!(pel.len() == 128 && pel.pages.len() <= 5, "{}", pel.pages.len());
    }
}

//! A copy-on-write sorted set that takes little more memory than its items.

use imbl::OrdMap;
use std::sync::Arc;

/// Bounds what one change moves, or copies from under a snapshot.
const MAX_ITEMS: usize = 128;
/// A page grows by this many, since doubling would leave a quarter of it unused.
const STEP: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct PagedSet<T: Ord> {
    /// None is empty. Each key is at or below its page's items, and above those of the page before.
    pages: OrdMap<T, Arc<Vec<T>>>,
    len: u64,
}

impl<T: Ord> Default for PagedSet<T> {
    fn default() -> Self {
        Self { pages: OrdMap::new(), len: 0 }
    }
}

fn tail<'a, T: Ord>(page: &'a [T], from: &T) -> &'a [T] {
    &page[page.partition_point(|item| item < from)..]
}

impl<T: Ord + Copy> PagedSet<T> {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The lowest item from `from` on.
    pub fn next(&self, from: T) -> Option<T> {
        let here = self.pages.get_prev(&from).and_then(|(_, page)| tail(page, &from).first());
        here.or_else(|| self.pages.get_next(&from)?.1.first()).copied()
    }

    pub fn iter_from(&self, from: T) -> impl Iterator<Item = T> {
        let key = self.pages.get_prev(&from).map_or(from, |(key, _)| *key);
        self.pages.range(key..).flat_map(move |(_, page)| tail(page, &from)).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.pages.values().flat_map(|page| page.iter().copied())
    }

    pub fn insert(&mut self, item: T) {
        let key = self.pages.get_prev(&item).map(|(key, _)| *key).unwrap_or_else(|| {
            let first = self.pages.get_min().map(|(key, _)| *key);
            let page = first.and_then(|key| self.pages.remove(&key));
            self.pages.insert(item, page.unwrap_or_default());
            item
        });
        let Some(page) = self.pages.get_mut(&key).map(Arc::make_mut) else { return };
        let Err(at) = page.binary_search(&item) else { return };
        if page.len() == page.capacity() {
            page.reserve_exact(STEP);
        }
        page.insert(at, item);
        self.len += 1;
        if page.len() == MAX_ITEMS {
            let upper = page.split_off(MAX_ITEMS / 2);
            *page = page.clone();
            self.pages.insert(upper[0], Arc::new(upper));
        }
    }

    pub fn remove(&mut self, item: T) {
        let Some((&key, page)) = self.pages.get_prev(&item) else { return };
        let Ok(at) = page.binary_search(&item) else { return };
        self.len -= 1;
        if page.len() == 1 {
            self.pages.remove(&key);
        } else if let Some(page) = self.pages.get_mut(&key).map(Arc::make_mut) {
            page.remove(at);
            if page.len() + 4 * STEP < page.capacity() {
                page.shrink_to_fit();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_agrees_with_a_plain_set_and_leaves_snapshots_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut set, mut plain) = (PagedSet::default(), BTreeSet::new());
        for round in 0..12 {
            let (snapshot, before) = (set.clone(), plain.clone());
            for _ in 0..3000 {
                let item = rng.u32(..2000);
                if rng.u8(..10) < [9, 5, 0][round % 3] {
                    set.insert(item);
                    plain.insert(item);
                } else {
                    set.remove(item);
                    plain.remove(&item);
                }
                let from = rng.u32(..2000);
                assert_eq!(set.next(from), plain.range(from..).next().copied());
            }
            assert!(set.iter_from(700).eq(plain.range(700..).copied()));
            assert!(snapshot.iter().eq(before) && set.len() == plain.len() as u64);
        }
    }
}

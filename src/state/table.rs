//! A copy-on-write map from stream numbers.
//!
//! Numbers are given out in turn, so neighbours share a page. That takes a word for each stream,
//! and keeps the tree above the pages shallow.

use crate::types::numbers::StreamNo;
use imbl::OrdMap;
use std::sync::Arc;

const PAGE: usize = 32;

type Page<T> = [Option<Arc<T>>; PAGE];

#[derive(Clone, Debug)]
pub(crate) struct StreamTable<T> {
    /// None is empty.
    pages: OrdMap<u64, Arc<Page<T>>>,
}

impl<T> Default for StreamTable<T> {
    fn default() -> Self {
        Self { pages: OrdMap::new() }
    }
}

#[inline]
fn place(no: StreamNo) -> (u64, usize) {
    (no.0 / PAGE as u64, (no.0 % PAGE as u64) as usize)
}

impl<T> StreamTable<T> {
    #[inline]
    pub fn get(&self, no: StreamNo) -> Option<&Arc<T>> {
        let (page, slot) = place(no);
        self.pages.get(&page)?[slot].as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, no: StreamNo) -> Option<&mut Arc<T>> {
        let (page, slot) = place(no);
        Arc::make_mut(self.pages.get_mut(&page)?)[slot].as_mut()
    }

    pub fn get_or_default(&mut self, no: StreamNo) -> &mut Arc<T>
    where
        T: Default,
    {
        let (page, slot) = place(no);
        Arc::make_mut(self.pages.entry(page).or_default())[slot].get_or_insert_default()
    }

    /// Returns what was there.
    pub fn insert(&mut self, no: StreamNo, value: T) -> Option<Arc<T>> {
        let (page, slot) = place(no);
        Arc::make_mut(self.pages.entry(page).or_default())[slot].replace(Arc::new(value))
    }

    pub fn remove(&mut self, no: StreamNo) -> Option<Arc<T>> {
        let (page, slot) = place(no);
        let slots = Arc::make_mut(self.pages.get_mut(&page)?);
        let removed = slots[slot].take();
        if slots.iter().all(Option::is_none) {
            self.pages.remove(&page);
        }
        removed
    }

    /// In order, from number `from` on.
    pub fn iter_from(&self, from: StreamNo) -> impl Iterator<Item = (StreamNo, &Arc<T>)> {
        let slots = self
            .pages
            .range(place(from).0..)
            .flat_map(|(page, slots)| (page * PAGE as u64..).zip(slots.iter()));
        slots
            .filter_map(move |(no, slot)| (no >= from.0).then_some(StreamNo(no)).zip(slot.as_ref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (StreamNo, &Arc<T>)> {
        self.iter_from(StreamNo(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn it_agrees_with_a_plain_map_and_leaves_its_clones_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut table, mut map) = (StreamTable::default(), BTreeMap::new());
        for step in 0..2000 {
            let (no, before) = (StreamNo(rng.u64(..100)), (table.clone(), map.clone()));
            match rng.u32(..2000) > step {
                true => assert_eq!(table.insert(no, step), map.insert(no, Arc::new(step))),
                false => assert_eq!(table.remove(no), map.remove(&no)),
            }
            let from = StreamNo(rng.u64(..110));
            for (table, map) in [(&table, &map), (&before.0, &before.1)] {
                assert_eq!(table.get(from), map.get(&from));
                assert!(
                    table.iter_from(from).eq(map.range(from..).map(|(no, value)| (*no, value)))
                );
            }
        }
    }
}

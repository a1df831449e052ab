//! A copy-on-write map from numbers that are given out in turn.
//!
//! It is a radix tree, so neighbours share a leaf. That takes a word for each, and a lookup compares
//! nothing.

use crate::types::numbers::StreamNo;
use std::marker::PhantomData;
use std::sync::Arc;

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

type Slots<T> = [Option<Arc<T>>; WIDTH];

/// None but the root is empty.
#[derive(Debug)]
enum Node<T> {
    Leaf(Slots<T>),
    Branch(Slots<Self>),
}

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Leaf(slots) => Self::Leaf(slots.clone()),
            Self::Branch(children) => Self::Branch(children.clone()),
        }
    }
}

/// The slot that `key` takes in a node which has `shift` bits below it.
#[inline]
fn slot(key: u64, shift: u32) -> usize {
    (key >> shift) as usize % WIDTH
}

impl<T> Node<T> {
    fn new(shift: u32) -> Self {
        if shift == 0 { Self::Leaf(Slots::default()) } else { Self::Branch(Slots::default()) }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(slots) => slots.iter().all(Option::is_none),
            Self::Branch(children) => children.iter().all(Option::is_none),
        }
    }

    fn remove(&mut self, key: u64, shift: u32) -> Option<Arc<T>> {
        match self {
            Self::Leaf(slots) => slots[slot(key, 0)].take(),
            Self::Branch(children) => {
                let child = &mut children[slot(key, shift)];
                let removed = Arc::make_mut(child.as_mut()?).remove(key, shift - BITS);
                child.take_if(|child| child.is_empty());
                removed
            }
        }
    }

    /// The first leaf that is not below `from`, and its first key.
    fn leaf_from(&self, from: u64, shift: u32) -> Option<(u64, &Slots<T>)> {
        let children = match self {
            Self::Leaf(slots) => return Some((from >> BITS << BITS, slots)),
            Self::Branch(children) => children,
        };
        let starts = (from >> shift..).map(|prefix| from.max(prefix << shift));
        let mut later = children[slot(from, shift)..].iter().zip(starts);
        later.find_map(|(child, from)| child.as_ref()?.leaf_from(from, shift - BITS))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Table<K, T> {
    root: Arc<Node<T>>,
    /// The bits of a key below the root's.
    shift: u32,
    key: PhantomData<K>,
}

pub(crate) type StreamTable<T> = Table<StreamNo, T>;

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { root: Arc::new(Node::new(0)), shift: 0, key: PhantomData }
    }
}

impl<K: Copy + From<u64> + Into<u64>, T> Table<K, T> {
    #[inline]
    fn within(&self, key: u64) -> Option<u64> {
        (key >> self.shift < WIDTH as u64).then_some(key)
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&Arc<T>> {
        let (key, mut node, mut shift) = (self.within(key.into())?, &*self.root, self.shift);
        loop {
            match node {
                Node::Leaf(slots) => return slots[slot(key, 0)].as_ref(),
                Node::Branch(children) => node = children[slot(key, shift)].as_ref()?,
            }
            shift -= BITS;
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut Arc<T>> {
        let (key, mut shift, mut node) = (self.within(key.into())?, self.shift, &mut self.root);
        loop {
            match Arc::make_mut(node) {
                Node::Leaf(slots) => return slots[slot(key, 0)].as_mut(),
                Node::Branch(children) => node = children[slot(key, shift)].as_mut()?,
            }
            shift -= BITS;
        }
    }

    /// The place for `key`, which must then be filled.
    #[inline]
    fn place(&mut self, key: u64) -> &mut Option<Arc<T>> {
        while self.within(key).is_none() {
            let mut children = Slots::default();
            children[0] = Some(Arc::clone(&self.root)).filter(|root| !root.is_empty());
            (self.root, self.shift) = (Arc::new(Node::Branch(children)), self.shift + BITS);
        }
        let (mut node, mut shift) = (&mut self.root, self.shift);
        loop {
            match Arc::make_mut(node) {
                Node::Leaf(slots) => return &mut slots[slot(key, 0)],
                Node::Branch(children) => {
                    node = children[slot(key, shift)]
                        .get_or_insert_with(|| Arc::new(Node::new(shift - BITS)));
                }
            }
            shift -= BITS;
        }
    }

    #[inline]
    pub fn get_or_default(&mut self, key: K) -> &mut Arc<T>
    where
        T: Default,
    {
        self.place(key.into()).get_or_insert_default()
    }

    /// Returns what was there.
    pub fn insert(&mut self, key: K, value: T) -> Option<Arc<T>> {
        self.place(key.into()).replace(Arc::new(value))
    }

    pub fn remove(&mut self, key: K) -> Option<Arc<T>> {
        let key = self.within(key.into())?;
        Arc::make_mut(&mut self.root).remove(key, self.shift)
    }

    /// In order, from key `from` on.
    pub fn iter_from(&self, from: K) -> impl Iterator<Item = (K, &Arc<T>)> {
        let (from, leaf_from) =
            (from.into(), |from| self.root.leaf_from(self.within(from)?, self.shift));
        std::iter::successors(leaf_from(from), move |(first, _)| leaf_from(first + WIDTH as u64))
            .flat_map(|(first, slots)| (first..).zip(slots))
            .filter_map(move |(key, slot)| (key >= from).then(|| key.into()).zip(slot.as_ref()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &Arc<T>)> {
        self.iter_from(0.into())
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
            let base =
                [0, 1000, 32_700, (1 << 62) - 100][rng.usize(..=(step as usize / 200).min(3))];
            let (no, before) = (StreamNo(base + rng.u64(..100)), (table.clone(), map.clone()));
            match rng.u32(..2000) > step {
                true => assert_eq!(table.insert(no, step), map.insert(no, Arc::new(step))),
                false => assert_eq!(table.remove(no), map.remove(&no)),
            }
            let from = StreamNo([base + rng.u64(..110), u64::MAX][usize::from(step % 50 == 0)]);
            for (table, map) in [(&table, &map), (&before.0, &before.1)] {
                assert_eq!(table.get(from), map.get(&from));
                assert!(
                    table.iter_from(from).eq(map.range(from..).map(|(no, value)| (*no, value)))
                );
            }
        }
    }
}

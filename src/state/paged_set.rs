//! A copy-on-write sorted set that takes little more memory than its items: a B-tree, whose leaves
//! are pages.

use std::sync::Arc;

/// These bound what one change moves, or copies from under a snapshot.
const MAX_ITEMS: usize = 96;
const MAX_CHILDREN: usize = 64;
/// A page grows by this many, since doubling would leave a quarter of it unused.
const STEP: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct PagedSet<T> {
    root: Option<Arc<Node<T>>>,
    len: u64,
    /// No item is above this. Most that come are, and need no search.
    ceiling: Option<T>,
}

/// Only the root can be empty. Nodes are never merged.
#[derive(Clone, Debug)]
enum Node<T> {
    Page(Vec<T>),
    Branch(Vec<Child<T>>),
}

/// With a key that is above all items before it and, unless it is the first child, at or below its own.
type Child<T> = (T, Arc<Node<T>>);

impl<T> Default for PagedSet<T> {
    fn default() -> Self {
        Self { root: None, len: 0, ceiling: None }
    }
}

/// The child in which the first item that is not `is_before` would lie.
#[inline]
fn place<T>(children: &[Child<T>], is_before: impl Fn(&T) -> bool) -> usize {
    match children {
        [_, later @ ..] if later.last().is_some_and(|(key, _)| is_before(key)) => later.len(),
        [_, later @ ..] => later.partition_point(|(key, _)| is_before(key)),
        [] => 0,
    }
}

impl<T: Ord + Copy> Node<T> {
    /// The rest of the first page that has an item which is not `is_before`.
    fn page_from(&self, is_before: impl Fn(&T) -> bool + Copy) -> Option<&[T]> {
        match self {
            Self::Page(items) => {
                Some(&items[items.partition_point(is_before)..]).filter(|rest| !rest.is_empty())
            }
            Self::Branch(children) => children[place(children, is_before)..]
                .iter()
                .find_map(|(_, child)| child.page_from(is_before)),
        }
    }

    /// Counts a new item in `len`. Returns its own upper part, if it has had to split.
    fn insert(&mut self, item: T, len: &mut u64) -> Option<Child<T>> {
        match self {
            Self::Page(items) => {
                let at = if items.last() < Some(&item) {
                    items.len()
                } else {
                    items.binary_search(&item).err()?
                };
                if items.len() == items.capacity() {
                    items.reserve_exact(STEP.max(items.len() / 8));
                }
                items.insert(at, item);
                *len += 1;
                // Items that come in order leave full pages behind.
                let cut = if at + 1 == items.len() { at } else { MAX_ITEMS / 2 };
                let upper = (items.len() > MAX_ITEMS).then(|| items.split_off(cut))?;
                *items = items.clone();
                Some((upper[0], Arc::new(Self::Page(upper))))
            }
            Self::Branch(children) => {
                let at = place(children, |key| *key <= item);
                let upper = Arc::make_mut(&mut children[at].1).insert(item, len)?;
                children.insert(at + 1, upper);
                let upper = (children.len() > MAX_CHILDREN)
                    .then(|| children.split_off(MAX_CHILDREN / 2))?;
                Some((upper[0].0, Arc::new(Self::Branch(upper))))
            }
        }
    }

    /// Tells whether that has left it empty.
    fn remove(&mut self, item: T, len: &mut u64) -> bool {
        match self {
            Self::Page(items) => {
                if let Ok(at) = items.binary_search(&item) {
                    items.remove(at);
                    *len -= 1;
                }
                if 4 * items.len() + MAX_ITEMS / 2 < items.capacity() {
                    items.shrink_to_fit();
                }
                items.is_empty()
            }
            Self::Branch(children) => {
                let at = place(children, |key| *key <= item);
                if Arc::make_mut(&mut children[at].1).remove(item, len) {
                    children.remove(at);
                }
                children.is_empty()
            }
        }
    }
}

impl<T: Ord + Copy> PagedSet<T> {
    #[inline]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The lowest item from `from` on.
    #[inline]
    pub fn next(&self, from: T) -> Option<T> {
        self.root
            .as_ref()
            .filter(|_| Some(from) <= self.ceiling)?
            .page_from(|item| *item < from)?
            .first()
            .copied()
    }

    pub fn iter_from(&self, from: T) -> impl Iterator<Item = T> {
        self.iter_behind(move |item| *item < from)
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.iter_behind(|_| false)
    }

    fn iter_behind(&self, is_before: impl Fn(&T) -> bool + Copy) -> impl Iterator<Item = T> {
        let first = self.root.as_ref().and_then(|root| root.page_from(is_before));
        let next = |page: &&[T]| self.root.as_ref()?.page_from(|item| Some(item) <= page.last());
        std::iter::successors(first, next).flatten().copied()
    }

    pub fn insert(&mut self, item: T) {
        self.ceiling = self.ceiling.max(Some(item));
        let root = self.root.get_or_insert_with(|| Arc::new(Node::Page(Vec::new())));
        if let Some(upper) = Arc::make_mut(root).insert(item, &mut self.len) {
            *root = Arc::new(Node::Branch(vec![(item, Arc::clone(root)), upper]));
        }
    }

    pub fn remove(&mut self, item: T) {
        self.root.take_if(|root| Arc::make_mut(root).remove(item, &mut self.len));
    }
}

/// Much quicker than inserting them as they come.
impl<T: Ord + Copy> FromIterator<T> for PagedSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = Vec::from_iter(items);
        items.sort_unstable();
        items.dedup();
        let mut level = Vec::from_iter(
            items
                .chunks(MAX_ITEMS - 2 * STEP)
                .map(|page| (page[0], Arc::new(Node::Page(page.into())))),
        );
        while level.len() > 1 {
            level = level
                .chunks(MAX_CHILDREN)
                .map(|children| (children[0].0, Arc::new(Node::Branch(children.into()))))
                .collect();
        }
        Self {
            root: level.pop().map(|(_, root)| root),
            len: items.len() as u64,
            ceiling: items.last().copied(),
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
            if round == 7 {
                set = plain.iter().rev().copied().collect();
            }
            let (snapshot, before) = (set.clone(), plain.clone());
            for _ in 0..30_000 {
                let item = rng.u32(..20_000);
                if rng.u8(..10) < [9, 5, 0][round % 3] {
                    set.insert(item);
                    plain.insert(item);
                } else {
                    set.remove(item);
                    plain.remove(&item);
                }
                let from = rng.u32(..20_000);
                assert_eq!(set.next(from), plain.range(from..).next().copied());
            }
            assert!(set.iter_from(700).eq(plain.range(700..).copied()));
            assert!(snapshot.iter().eq(before) && set.len() == plain.len() as u64);
        }
    }
}

//! Finds a stream's number from its name.
//!
//! A copy-on-write hash map would take ten times the memory of this tree of hashes.

use crate::types::Name;
use crate::types::numbers::StreamNo;
use foldhash::quality::RandomState;
use imbl::OrdMap;
use std::hash::BuildHasher;

#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    hasher: RandomState,
    by_hash: OrdMap<u32, StreamNo>,
    /// The few whose hashes were taken.
    colliding: OrdMap<Name, StreamNo>,
}

impl Names {
    #[inline]
    fn hash(&self, name: &[u8]) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    pub fn len(&self) -> usize {
        self.by_hash.len() + self.colliding.len()
    }

    /// What `check` gives for the stream of that name. It must give nothing for any other.
    #[inline]
    pub fn find<T>(&self, name: &[u8], check: impl Fn(StreamNo) -> Option<T>) -> Option<T> {
        let usual = self.by_hash.get(&self.hash(name)).and_then(|&no| check(no));
        usual.or_else(|| check(*self.colliding.get(name)?))
    }

    /// The name must be free.
    pub fn insert(&mut self, name: &Name, no: StreamNo) {
        if *self.by_hash.entry(self.hash(name)).or_insert(no) != no {
            self.colliding.insert(name.clone(), no);
        }
    }

    pub fn remove(&mut self, name: &Name) {
        let removed = self.colliding.remove(name).or_else(|| self.by_hash.remove(&self.hash(name)));
        debug_assert!(removed.is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_the_same_hash_are_told_apart_whichever_goes_first() {
        let (empty, mut seen) = (Names::default(), std::collections::HashMap::new());
        let same_hash = |name: Name| Some([seen.insert(empty.hash(&name), name.clone())?, name]);
        let pair = (0_u64..).map(|n| Name::new(n.to_string())).find_map(same_hash).unwrap();
        for gone in 0..2 {
            let mut names = empty.clone();
            (0..2).for_each(|at| names.insert(&pair[at], StreamNo(at as u64)));
            let has = |names: &Names, at: usize| {
                names.find(&pair[at], |no| (no.0 == at as u64).then_some(())).is_some()
            };
            assert!(has(&names, 0) && has(&names, 1));
            names.remove(&pair[gone]);
            assert!(!has(&names, gone) && has(&names, 1 - gone) && names.len() == 1);
        }
    }
}

//! A least-recently-used cache that is bounded by weight.

use foldhash::fast::RandomState;
use lru::LruCache;
use std::hash::Hash;

pub(crate) struct Cache<K, V> {
    items: LruCache<K, (V, usize), RandomState>,
    weight: usize,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { items: LruCache::unbounded_with_hasher(RandomState::default()), weight: 0, capacity }
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.capacity))
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        self.items.get(key).map(|(value, _)| value.clone())
    }

    /// An item that is heavier than the whole cache is not kept.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        if weight > self.capacity {
            return;
        }
        self.items.put(key, (value, weight));
        self.add_weight(weight);
    }

    /// For an item that has grown.
    pub fn reweigh(&mut self, key: &K, more: usize) {
        if let Some((_, weight)) = self.items.get_mut(key) {
            *weight += more;
            self.add_weight(more);
        }
    }

    fn add_weight(&mut self, weight: usize) {
        self.weight += weight;
        while self.weight > self.capacity
            && let Some((_, (_, weight))) = self.items.pop_lru()
        {
            self.weight -= weight;
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (value, weight) = self.items.pop(key)?;
        self.weight -= weight;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_first() {
        let mut cache = Cache::new(10);
        cache.insert('a', 1, 4);
        cache.insert('b', 2, 4);
        cache.get(&'a');
        cache.insert('c', 3, 4);
        cache.insert('d', 4, 11);
        assert_eq!(['a', 'b', 'c', 'd'].map(|key| cache.get(&key)), [Some(1), None, Some(3), None]);
    }
}

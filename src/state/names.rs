//! Finds a stream's number from its name.
//!
//! This is linear hashing: the table grows by splitting one bucket at a time, so no insertion takes
//! long, and one under a snapshot copies little.

use super::table::Table;
use crate::types::numbers::StreamNo;
use foldhash::quality::RandomState;
use std::hash::BuildHasher;
use std::sync::Arc;

/// How many names a bucket has on average, at the most.
const LOAD: u64 = 12;

/// The names' hashes, with their streams.
type Bucket = Vec<(u32, StreamNo)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    hasher: RandomState,
    buckets: Table<u64, Bucket>,
    last_bucket: u64,
    len: u64,
}

impl Names {
    /// All at once, which spares each a cache miss. `None` if two streams have the same name.
    pub fn of<'a>(
        streams: impl Iterator<Item = (&'a [u8], StreamNo)>,
        is_same: impl Fn(StreamNo, StreamNo) -> bool,
    ) -> Option<Self> {
        let mut names = Self::default();
        let mut all = Bucket::from_iter(streams.map(|(name, no)| (names.hash(name), no)));
        (names.len, names.last_bucket) = (all.len() as u64, all.len() as u64 / LOAD);
        // A bucket's hashes end in the same bits.
        all.sort_unstable_by_key(|(hash, _)| hash.reverse_bits());
        for same in all.chunk_by(|a, b| a.0 == b.0) {
            let has_twin = |at: usize| same[..at].iter().any(|other| is_same(other.1, same[at].1));
            (!(1..same.len()).any(has_twin)).then_some(())?;
        }
        let mut buckets = Table::default();
        for bucket in all.chunk_by(|a, b| names.bucket_of(a.0) == names.bucket_of(b.0)) {
            buckets.insert(names.bucket_of(bucket[0].0), bucket.to_vec());
        }
        Some(Self { buckets, ..names })
    }

    #[inline]
    fn hash(&self, name: &[u8]) -> u32 {
        self.hasher.hash_one(name) as u32
    }

    /// As many bits of a hash as tell all buckets apart.
    #[inline]
    fn mask(&self) -> u64 {
        (self.last_bucket + 1).next_power_of_two() - 1
    }

    #[inline]
    fn bucket_of(&self, hash: u32) -> u64 {
        let bucket = u64::from(hash) & self.mask();
        if bucket <= self.last_bucket { bucket } else { bucket & self.mask() >> 1 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What `check` gives for the stream of that name. It must give nothing for any other.
    #[inline]
    pub fn find<T>(&self, name: &[u8], check: impl Fn(StreamNo) -> Option<T>) -> Option<T> {
        let hash = self.hash(name);
        let bucket = self.buckets.get(self.bucket_of(hash))?;
        bucket.iter().filter(|(other, _)| *other == hash).find_map(|&(_, no)| check(no))
    }

    /// The name must be free.
    pub fn insert(&mut self, name: &[u8], no: StreamNo) {
        let hash = self.hash(name);
        let bucket = Arc::make_mut(self.buckets.get_or_default(self.bucket_of(hash)));
        if bucket.len() == bucket.capacity() {
            // Doubling would leave a quarter of it all unused.
            bucket.reserve_exact(4);
        }
        bucket.push((hash, no));
        self.len += 1;
        if self.len > (self.last_bucket + 1) * LOAD {
            self.split();
        }
    }

    fn split(&mut self) {
        self.last_bucket += 1;
        let (new, old) = (self.last_bucket, self.last_bucket & self.mask() >> 1);
        let Some(names) = self.buckets.remove(old) else { return };
        for bucket in [old, new] {
            let mut own = Bucket::from_iter(
                names.iter().copied().filter(|(hash, _)| self.bucket_of(*hash) == bucket),
            );
            own.shrink_to_fit();
            self.buckets.insert(bucket, own);
        }
    }

    pub fn remove(&mut self, name: &[u8], no: StreamNo) {
        let at = self.bucket_of(self.hash(name));
        let bucket = Arc::make_mut(self.buckets.get_or_default(at));
        bucket.retain(|(_, other)| *other != no);
        if bucket.is_empty() {
            self.buckets.remove(at);
        }
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_found_until_it_goes_even_among_equal_hashes() {
        // So many that some hashes are the same.
        let (all, mut names) =
            (Vec::from_iter((0..300_000).map(|n| format!("{n}"))), Names::default());
        let numbered = || all.iter().map(String::as_bytes).zip((0..).map(StreamNo));
        numbered().for_each(|(name, no)| names.insert(name, no));
        let (before, at_once) = (names.clone(), Names::of(numbered(), |_, _| false).unwrap());
        assert!(Names::of(numbered().chain(numbered().take(1)), |a, b| a == b).is_none());
        numbered().step_by(2).for_each(|(name, no)| names.remove(name, no));
        for (name, no) in numbered() {
            let has =
                |names: &Names| names.find(name, |other| (other == no).then_some(())).is_some();
            assert!(has(&before) && has(&at_once) && has(&names) == (no.0 % 2 == 1));
        }
        assert_eq!((before.len(), names.len()), (300_000, 150_000));
    }
}

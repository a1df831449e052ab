//! Counts how long something takes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The upper bounds of the buckets, in microseconds.
const BOUNDS: [u64; 16] = [
    10, 25, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
    2_500_000, 10_000_000,
];

/// Durations from 10 µs to 10 s, counted in buckets. Any thread can add to it or read it.
#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    nanos: AtomicU64,
}

impl Histogram {
    /// Counts one more.
    pub fn record(&self, time: Duration) {
        let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.counts[BOUNDS.iter().take_while(|&&bound| nanos > bound * 1000).count()]
            .fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
    }

    /// Each bucket's upper bound, and how many lie between that and the one before. The last bound
    /// is `Duration::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bounds = BOUNDS.into_iter().map(Duration::from_micros).chain([Duration::MAX]);
        bounds.zip(self.counts.iter().map(|count| count.load(Relaxed)))
    }

    /// How many it has counted.
    pub fn count(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// All of them together.
    pub fn sum(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// Forgets them all.
    pub fn clear(&self) {
        self.counts.iter().chain([&self.nanos]).for_each(|count| count.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_bound() {
        let (histogram, us) = (Histogram::default(), Duration::from_micros);
        [0, 10, 11, 60_000_000].into_iter().for_each(|time| histogram.record(us(time)));
        let used = Vec::from_iter(histogram.buckets().filter(|(_, count)| *count > 0));
        assert_eq!(used, [(us(10), 2), (us(25), 1), (Duration::MAX, 1)]);
        assert_eq!((histogram.count(), histogram.sum()), (4, us(60_000_021)));
    }
}

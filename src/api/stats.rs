//! Totals for a whole store.

use crate::{Result, Store};
use std::time::Duration;

/// Totals for a whole store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// How many streams there are.
    pub streams: u64,
    /// How many of them have an expiry time.
    pub expiring_streams: u64,
    /// How long those have left, on average.
    pub mean_time_to_live: Duration,
}

impl Store {
    /// Its totals.
    pub fn stats(&self) -> Result<Stats> {
        let (state, now) = self.engine().run(|txn| Ok((txn.all().clone(), txn.now)))?;
        let expiries = state.deadlines().filter_map(|(_, no)| state.get(no)?.expires_at);
        let (count, total) = expiries.fold((0, 0), |(count, total): (u64, u128), at| {
            (count + 1, total + at.saturating_duration_since(now).as_millis())
        });
        Ok(Stats {
            streams: state.stream_count(),
            expiring_streams: count,
            mean_time_to_live: Duration::from_millis((total / u128::from(count.max(1))) as u64),
        })
    }
}

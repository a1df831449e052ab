//! Spaces out the tries of a background job that keeps failing, and its lines in the log.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
const LOG_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Backoff {
    /// Zero if the latest try has worked.
    delay: Duration,
    unlogged: u64,
    /// It outlasts a try that works, since a job may fail every other time.
    logged_at: Option<Instant>,
}

impl Backoff {
    /// Returns how long to wait and, if it is time for a line, how many failures that stands for.
    pub fn failed(&mut self, now: Instant) -> (Duration, Option<u64>) {
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        self.unlogged += 1;
        (self.delay, self.take_unlogged(now))
    }

    /// Returns how many failures have not been logged, if it is time for a line.
    pub fn worked(&mut self, now: Instant) -> Option<u64> {
        self.delay = Duration::ZERO;
        self.take_unlogged(now)
    }

    fn take_unlogged(&mut self, now: Instant) -> Option<u64> {
        (self.unlogged > 0 && self.logged_at.is_none_or(|at| now >= at + LOG_PAUSE)).then(|| {
            self.logged_at = Some(now);
            std::mem::take(&mut self.unlogged)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_keeps_failing_waits_longer_and_is_logged_once_a_minute_with_a_count() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        let tries = Vec::from_iter((0..8).map(|_| backoff.failed(start)));
        let delays = Vec::from_iter(tries.iter().map(|(delay, _)| delay.as_millis()));
        assert_eq!(delays, [100, 200, 400, 800, 1600, 3200, 5000, 5000]);
        assert_eq!(Vec::from_iter(tries.iter().filter_map(|(_, count)| *count)), [1]);
        assert_eq!((backoff.worked(start), backoff.failed(start)), (None, (FIRST_DELAY, None)));
        assert_eq!(backoff.worked(start + LOG_PAUSE), Some(8));
        assert_eq!(backoff.worked(start + 2 * LOG_PAUSE), None);
    }
}

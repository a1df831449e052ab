//! CLIENT PAUSE: requests wait, and are run when it ends.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// Which requests wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Paused {
    Writes,
    All,
}

#[derive(Default)]
pub(super) struct Pause {
    /// Spares each request the lock on a server that is never paused.
    was_ever_set: AtomicBool,
    /// With its end.
    latest: Mutex<Option<(Paused, Instant)>>,
    /// It wakes those who wait in the order of their arrival.
    ended: Notify,
}

impl Pause {
    #[inline]
    pub fn current(&self) -> Option<Paused> {
        let latest = self.was_ever_set.load(Ordering::Acquire).then(|| *self.latest.lock())?;
        latest.filter(|(_, end)| *end > Instant::now()).map(|(paused, _)| paused)
    }

    /// It never shortens or loosens one that is under way.
    pub fn begin(&self, paused: Paused, end: Instant) {
        let mut latest = self.latest.lock();
        let (before, until) =
            latest.filter(|(_, until)| *until > Instant::now()).unwrap_or((paused, end));
        *latest = Some((paused.max(before), end.max(until)));
        self.was_ever_set.store(true, Ordering::Release);
    }

    pub fn end(&self) {
        *self.latest.lock() = None;
        self.ended.notify_waiters();
    }

    /// Returns when the pause has ended, or would have if it had not been extended.
    pub async fn changed(&self) {
        let (ended, latest) = (self.ended.notified(), *self.latest.lock());
        if let Some((_, end)) = latest {
            drop(timeout_at(end, ended).await);
        }
    }
}

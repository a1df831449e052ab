//! CLIENT PAUSE: requests wait, and are run when it ends.

use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::watch;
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
    latest: watch::Sender<Option<(Paused, Instant)>>,
}

impl Pause {
    #[inline]
    pub fn current(&self) -> Option<Paused> {
        let latest = self.was_ever_set.load(Ordering::Acquire).then(|| *self.latest.borrow())?;
        latest.filter(|(_, end)| *end > Instant::now()).map(|(paused, _)| paused)
    }

    /// It never shortens or loosens one that is under way.
    pub fn begin(&self, paused: Paused, end: Instant) {
        self.latest.send_modify(|latest| {
            let (before, until) =
                latest.filter(|(_, until)| *until > Instant::now()).unwrap_or((paused, end));
            *latest = Some((paused.max(before), end.max(until)));
        });
        self.was_ever_set.store(true, Ordering::Release);
    }

    pub fn end(&self) {
        self.latest.send_replace(None);
    }

    /// Returns when the pause has ended or changed.
    pub async fn changed(&self) {
        let mut changes = self.latest.subscribe();
        let latest = *changes.borrow();
        if let Some((_, end)) = latest {
            drop(timeout_at(end, changes.changed()).await);
        }
    }
}

//! The two jobs of a store that has a remote, and waiting for them.

use super::triggers::{SHIP_DELAY, Triggers};
use crate::commit::Committer;
use crate::remote::Link;
use crate::segments::access::Access;
use crate::types::{Error, Result};
use std::time::Duration;

/// However many calls wait for the bucket, it gets no more than a request for commits in this time.
const SHIP_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Uploading<'a> {
    pub link: &'a Link,
    pub triggers: &'a Triggers,
    pub has_threads: bool,
}

impl Uploading<'_> {
    pub fn ship(&self, access: &impl Access) -> Result<()> {
        let Self { link, triggers, has_threads } = *self;
        link.ship(access)?;
        triggers.upload.notify();
        // With `Interval`, some are not durable yet.
        if link.has_unsent() {
            triggers.ship.notify_within(SHIP_DELAY);
        }
        // In steps, since a burst must not overflow the backlog meanwhile.
        for _ in (0..10).take_while(|_| has_threads && !link.is_urgent()) {
            triggers.ship.pause(SHIP_PAUSE / 10);
        }
        Ok(())
    }

    pub fn upload(&self, access: &impl Access) -> Result<()> {
        self.link.upload(access)?.into_iter().for_each(|at| self.triggers.schedule_upload(at));
        Ok(())
    }

    /// Waits until the bucket has every commit so far.
    pub fn wait(&self, commits: &Committer, timeout: Duration) -> Result<()> {
        if commits.is_nonblocking() {
            return Err(Error::WouldBlock);
        }
        commits.check_outside_transaction()?;
        let seq = commits.with_contents(|contents| contents.state.seq)?;
        commits.wait_durable(seq)?;
        if self.has_threads {
            self.triggers.ship.notify();
            return self.link.wait_confirmed(seq, timeout);
        }
        // Its failure is told below.
        drop(self.ship(commits).and_then(|()| self.upload(commits)));
        self.link.wait_confirmed(seq, Duration::ZERO)
    }
}

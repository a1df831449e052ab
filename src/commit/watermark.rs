//! The point up to which commits may be reported: what is synced or, with `Interval`, written.
//! In a cluster, it is what a majority has confirmed.

use super::services::Services;
use crate::types::fault::fault_point;
use crate::types::numbers::Seq;
use crate::types::{Durability, Result};
use std::sync::Arc;
use std::task::{Poll, Waker};

pub(crate) struct Watermark {
    services: Arc<Services>,
}

impl Watermark {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services }
    }

    pub fn has_passed(&self, seq: Seq) -> bool {
        if let Some(replication) = self.services.journal.replication() {
            return replication.confirmed() >= seq;
        }
        match self.services.options.durability {
            Durability::Always => self.services.journal.is_durable(seq),
            Durability::Interval(_) => self.services.journal.is_written(seq),
        }
    }

    /// Waits until it has passed commit `seq`. This thread may do the writing and syncing.
    pub fn wait(&self, seq: Seq) -> Result<()> {
        let journal = &self.services.journal;
        if let Some(replication) = journal.replication() {
            return replication.wait(seq);
        }
        match self.services.options.durability {
            Durability::Always => {
                fault_point!(CommitWait, journal.wait_durable(seq), journal.wait_written(seq))
            }
            Durability::Interval(_) => {
                fault_point!(CommitWriteInIntervalMode, journal.wait_written(seq), Ok(()))
            }
        }
    }

    /// [`wait`](Self::wait) for a task, which leaves the sync to a background thread.
    pub fn poll(&self, seq: Seq, waker: &Waker) -> Poll<Result<()>> {
        let Services { options, journal, listener, .. } = &*self.services;
        if let Some(replication) = journal.replication() {
            return replication.poll(seq, waker);
        } else if !self.services.has_threads {
            return Poll::Ready(self.wait(seq));
        }
        if options.durability != Durability::Always
            && let Some(written) = journal.try_wait_written(seq)
        {
            return Poll::Ready(written);
        }
        let poll = journal.poll_durable(seq, waker);
        if poll.is_pending() {
            listener.sync_wanted();
        }
        poll
    }
}

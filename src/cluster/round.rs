//! One round of a client's requests, and what must hold before their replies are sent.

use super::leader::has_matched;
use super::local::Serving;
use super::shared::Shared;
use crate::api::store::Store;
use crate::api::ticket::Ticket;
use crate::types::fault::fault_point;
use crate::types::numbers::Seq;
use crate::types::{Error, Result};
use openraft::ReadPolicy;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// The requests must have arrived before it is made.
pub(crate) struct Round {
    shared: Arc<Shared>,
    serving: Serving,
    /// The store's latest commit then.
    start: Seq,
    pub has_read: bool,
    pub may_have_written: bool,
}

impl Round {
    pub(super) fn begin(shared: Arc<Shared>) -> Self {
        let serving = shared.local.now();
        Self { start: serving.seq(), shared, serving, has_read: false, may_have_written: false }
    }

    pub fn store(&self) -> &Store {
        &self.serving.store
    }

    pub fn is_leading(&self) -> bool {
        self.serving.tenure.is_some()
    }

    /// Whether the node has since lost the lead or replaced its store, which `later` has seen.
    pub fn is_outdated_by(&self, later: &Self) -> bool {
        self.serving.generation != later.serving.generation
    }

    pub fn until_outdated(&self) -> impl Future<Output = ()> + use<> {
        let (mut serving, generation) =
            (self.shared.local.serving.subscribe(), self.serving.generation);
        async move { drop(serving.wait_for(|serving| serving.generation != generation).await) }
    }

    /// Waits until the results behind `ticket` may be reported. [`Error::ReadOnly`] means that the
    /// round has changed nothing.
    pub async fn confirm(&self, ticket: Ticket<()>) -> Result<()> {
        let (seq, lost) = (ticket.rests_on(), || Err(Error::ReadOnly));
        let Some(tenure) = &self.serving.tenure else { return ticket.await.or_else(|_| lost()) };
        // A commit that was made after the requests arrived proves the lead as well as ReadIndex does.
        if seq > self.start {
            return match ticket.await {
                Ok(()) if seq.0 <= tenure.confirmed.load(Acquire) => Ok(()),
                _ if self.may_have_written => Err(Error::ReadOnly.fatal()),
                _ => lost(),
            };
        }
        let still_leads = async {
            let Some(raft) = self.shared.raft.get().filter(|_| self.has_read) else { return true };
            let read = async {
                let confirmed = raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
                confirmed.is_ok_and(|read| {
                    read.read_log_id().committed_leader_id().term == tenure.term.0
                })
            };
            // In a later tenure of the same term, the store may be another.
            fault_point!(ReadIndex, read.await && self.is_current(), true)
        };
        match tokio::join!(ticket, still_leads) {
            (Ok(()), true) => Ok(()),
            _ => lost(),
        }
    }

    fn is_current(&self) -> bool {
        self.shared.local.serving.borrow().generation == self.serving.generation
    }

    /// What tells how many other nodes have synced all that is confirmed when it is first called, and
    /// whether the tenure has ended, after which no more will be known.
    pub fn replica_count(&self) -> impl FnMut() -> (usize, bool) + Send + Sync + use<> {
        let (shared, Serving { tenure, generation, .. }) =
            (Arc::clone(&self.shared), self.serving.clone());
        let (mut wanted, mut most) = (None, 0);
        move || {
            let (Some(raft), Some(tenure)) = (shared.raft.get(), &tenure) else { return (0, true) };
            let index = *wanted.get_or_insert_with(|| tenure.index.load(Acquire));
            let others = shared.targets().into_iter().filter(|to| to.id != shared.id());
            most = most.max(others.filter(|to| has_matched(raft, to.id, index)).count());
            (most, shared.local.serving.borrow().generation != generation)
        }
    }
}

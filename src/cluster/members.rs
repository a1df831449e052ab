//! An operator's changes to a running cluster. Each can be asked for again after it was interrupted.

use super::leader::{hand_over, has_matched, successors};
use super::machine::Raft;
use super::network::Client;
use super::options::{MOST_NODES, check_node, invalid};
use super::shared::{Shared, Target};
use super::types::{Member, NodeId};
use crate::types::Error;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, ReadPolicy};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};

/// For a change to be confirmed, and for a node that is being added to answer.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Change<'a> {
    shared: &'a Arc<Shared>,
    raft: &'a Raft,
    _alone: MutexGuard<'a, ()>,
}

fn not_leading() -> io::Error {
    io::Error::other(Error::ReadOnly)
}

impl<'a> Change<'a> {
    /// Fails unless the node leads, and a majority has just said so.
    pub async fn begin(shared: &'a Arc<Shared>) -> io::Result<Self> {
        let raft = shared
            .raft
            .get()
            .filter(|_| shared.local.now().tenure.is_some())
            .ok_or_else(not_leading)?;
        let alone = timeout(PATIENCE, shared.changing.lock()).await;
        let _alone =
            alone.map_err(|_| io::Error::other("another change to the cluster is under way"))?;
        let confirmed = raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
        confirmed.map(|_| Self { shared, raft, _alone }).map_err(|_| not_leading())
    }

    async fn commit(&self, change: ChangeMembers<NodeId, Member>) -> io::Result<()> {
        let why =
            "the outcome is unknown, since no majority has confirmed the change; ask for it again";
        match timeout(PATIENCE, self.raft.change_membership(change, false)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(io::Error::other(format!("{why} ({error})"))),
            Err(_) => Err(io::Error::other(why)),
        }
    }

    /// Waits until `node` has what the log has now.
    async fn catch_up(&self, node: NodeId, most: Duration) -> io::Result<()> {
        let index = self.raft.metrics().borrow_watched().last_log_index.unwrap_or(0);
        let (start, mut heard_at) = (Instant::now(), Instant::now());
        while !has_matched(self.raft, node, index) {
            if self.shared.status_of(node).is_some_and(|status| !status.is_stalled) {
                heard_at = Instant::now();
            }
            if self.shared.local.now().tenure.is_none() {
                return Err(not_leading());
            } else if heard_at.elapsed() > PATIENCE || start.elapsed() > most {
                return Err(io::Error::other(format!(
                    "node {node} does not catch up; see its log"
                )));
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    /// It gets a vote only once it has caught up, so that commits do not wait for it.
    pub async fn add(&self, id: NodeId, address: String) -> io::Result<()> {
        check_node(id.0, &address)?;
        let (members, target) =
            (self.shared.members(), Target { id, address: address.clone(), disk: None });
        let status = Client::new(self.shared, target).status().await;
        let status = status.map_err(|error| {
            io::Error::other(format!("cannot reach node {id} at {address}: {error}"))
        })?;
        match members.get_node(&id) {
            Some(known) if known.disk != status.disk => {
                return Err(invalid(format!(
                    "another node {id} is a member; remove that, and add this under a new ID"
                )));
            }
            Some(_) => {}
            None if members.nodes().count() >= MOST_NODES => {
                return Err(invalid(format!("a cluster can have at most {MOST_NODES} nodes")));
            }
            None if status.cluster.is_none() && status.seq.0 > 0 => {
                return Err(invalid(format!(
                    "node {id} has a store of its own; start it on an empty directory"
                )));
            }
            None => {
                self.commit(ChangeMembers::AddNodes(
                    [(id, Member { address, disk: status.disk })].into(),
                ))
                .await?
            }
        }
        if id != self.shared.id() {
            // The first may take long, and leave as much to do again.
            self.catch_up(id, Duration::MAX).await?;
            self.catch_up(id, Duration::MAX).await?;
        }
        self.commit(ChangeMembers::AddVoterIds([id].into())).await
    }

    /// A leader that is to go hands over instead, and the next one must be asked.
    pub async fn remove(&self, id: NodeId) -> io::Result<()> {
        let members = self.shared.members();
        let staying = Vec::from_iter(members.voter_ids().filter(|&voter| voter != id));
        let is_up =
            |id: &&NodeId| self.shared.status_of(**id).is_some_and(|status| !status.is_stalled);
        if members.get_node(&id).is_none() {
            Err(invalid(format!("node {id} is not a member")))
        } else if staying.iter().filter(is_up).count() <= staying.len() / 2 {
            Err(invalid(format!("without node {id}, no majority of the nodes would be up")))
        } else if id == self.shared.id() {
            self.transfer(None).await.and(Err(not_leading()))
        } else if members.voter_ids().any(|voter| voter == id) {
            self.commit(ChangeMembers::RemoveVoters([id].into())).await
        } else {
            self.commit(ChangeMembers::RemoveNodes([id].into())).await
        }
    }

    pub async fn transfer(&self, to: Option<NodeId>) -> io::Result<()> {
        if to == Some(self.shared.id()) {
            return Ok(());
        }
        let next =
            successors(self.shared, self.raft).into_iter().find(|&id| to.is_none_or(|to| to == id));
        let next = next.ok_or_else(|| match to {
            Some(to) => invalid(format!("node {to} cannot lead: it must be a voter, and be up")),
            None => invalid("no other voter is up"),
        })?;
        self.catch_up(next, PATIENCE).await?;
        hand_over(self.shared, self.raft, next).await
    }
}

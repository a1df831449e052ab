//! What a node knows of its cluster.

use super::formation;
use super::shared::{Shared, Target};
use std::fmt;

/// The cluster as one node sees it. That is at most about a second old.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The cluster's name.
    pub name: String,
    /// The node that tells this.
    pub node_id: u64,
    /// Why that node is not a member of a cluster, if it is not.
    pub obstacle: Option<String>,
    /// The members, in the order of their IDs.
    pub nodes: Vec<NodeStatus>,
}

/// One node in a [`ClusterStatus`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its ID.
    pub id: u64,
    /// Where the other nodes reach it.
    pub address: String,
    /// Where clients reach it, once it has told that.
    pub client_address: Option<String>,
    /// What it does.
    pub role: Role,
    /// The number of the latest commit that its store has, and that a majority has confirmed.
    pub commit: u64,
    /// The term of the last entry in its Raft log, confirmed or not.
    pub log_term: u64,
    /// The index of that entry. The node with the highest term, and then index, has the most.
    pub log_index: u64,
    /// Whether it has no space for appends.
    pub is_short_of_space: bool,
    /// Why it cannot be reached. The other fields are then from its last answer.
    pub error: Option<String>,
}

/// A node's part in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It takes the writes.
    #[non_exhaustive]
    Leader {
        /// Raft's number for its election. Later leaders have higher ones.
        term: u64,
    },
    /// It applies the leader's commits, and votes.
    Follower,
    /// It has no vote yet.
    Learner,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leader { .. } => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
        })
    }
}

impl ClusterStatus {
    /// `None` during an election, and without a majority.
    pub fn leader(&self) -> Option<&NodeStatus> {
        self.nodes.iter().find(|node| matches!(node.role, Role::Leader { .. }))
    }

    pub(super) fn of(shared: &Shared) -> Self {
        let (members, leader) = (shared.members(), shared.leader.borrow().clone());
        // It notes the end of its own tenure only once its store is open again.
        let leader =
            leader.filter(|leader| leader.id != shared.id() || shared.local.now().tenure.is_some());
        let describe = |Target { id, address, .. }| {
            let peer = shared.peers.lock().get(&id).cloned().unwrap_or_default();
            let status = if id == shared.id() { Some(shared.status()) } else { peer.status };
            let error = peer.error.or(status.is_none().then(|| "it has not answered yet".into()));
            let last = status.as_ref().and_then(|status| status.last);
            NodeStatus {
                log_term: last.map_or(0, |last| last.leader_id.term),
                log_index: last.map_or(0, |last| last.index),
                id: id.0,
                address,
                role: match leader.as_ref().filter(|leader| leader.id == id) {
                    Some(leader) => Role::Leader { term: leader.term.0 },
                    None if members.voter_ids().any(|voter| voter == id) => Role::Follower,
                    None => Role::Learner,
                },
                commit: status.as_ref().map_or(0, |status| status.seq.0),
                is_short_of_space: status.as_ref().is_some_and(|status| status.room == 0),
                client_address: status.and_then(|status| status.client),
                error,
            }
        };
        Self {
            name: shared.options.name.clone(),
            node_id: shared.id().0,
            obstacle: formation::obstacle(shared),
            nodes: shared.targets().into_iter().map(describe).collect(),
        }
    }
}

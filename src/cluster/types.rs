//! What openraft is given to work with.

use crate::types::numbers::Seq;
use bytes::Bytes;
use openraft::type_config::alias::SnapshotMetaOf;
use std::fmt;

openraft::declare_raft_types!(pub(crate) Types: D = Part, R = (), NodeId = NodeId, Node = Member);

pub(crate) type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, NodeId>;
pub(crate) type Entry = openraft::Entry<LeaderId, openraft::EntryPayload<Part, Membership>>;
pub(crate) type LogId = openraft::LogId<LeaderId>;
pub(crate) type Vote = openraft::Vote<LeaderId>;
/// With the entry that has set them.
pub(crate) type Members = openraft::StoredMembership<LeaderId, Membership>;
pub(crate) type Membership = openraft::Membership<NodeId, Member>;

/// The operator's number for a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub u64);

/// Random, and new each time that a cluster is founded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClusterId(pub u64);

/// Random, and new each time that a node starts without a Raft log. One that has lost its log has
/// forgotten its votes and what it has acknowledged, so it must not pass for its former self.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DiskId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term(pub u64);

/// What the cluster records of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub address: String,
    pub disk: DiskId,
}

/// An entry of the log with some bytes of a *proposal*: consecutive commits of a leader's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub term: Term,
    /// The commit that they were computed on.
    pub after: Seq,
    /// How many bytes are in the parts before it.
    pub offset: u64,
    pub is_last: bool,
    pub bytes: Bytes,
}

/// How far the log has been applied, and the commit that this has led to. A store may be ahead of
/// its position, since applying skips the commits that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub applied: Option<LogId>,
    pub seq: Seq,
    pub members: Members,
}

impl Position {
    pub fn meta(&self) -> SnapshotMetaOf<Types> {
        openraft::SnapshotMeta { last_log_id: self.applied, last_membership: self.members.clone() }
    }
}

/// All that a node keeps beside its log's entries and its store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeState {
    pub node: NodeId,
    pub disk: DiskId,
    /// `None` until it has founded one, or has been called into one.
    pub cluster: Option<ClusterId>,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The store is durable up to there.
    pub position: Position,
    /// The damage that it has met.
    pub damage: Option<String>,
}

impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes after commit {}", self.bytes.len(), self.after.0)
    }
}

//! What nodes send each other.

use super::codec::{Codec, structs, variants};
use super::types::{ClusterId, DiskId, LogId, NodeId, Position, Term, Types, Vote};
use crate::format::codec::Reader;
use crate::types::numbers::Seq;
use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, VoteRequest, VoteResponse};

/// It changes only when nodes of the release before could no longer follow.
pub(super) const VERSION: u64 = 1;

/// The first message of the node that connects.
pub(crate) struct Hello {
    pub version: u64,
    pub nonce: Bytes,
    pub name: String,
    pub cluster: Option<ClusterId>,
    pub from: NodeId,
    pub to: NodeId,
    /// The disk with which that node is a member. Without it, only the status can be asked.
    pub disk: Option<DiskId>,
}

/// What a node tells of itself, several times a second.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    pub disk: DiskId,
    pub cluster: Option<ClusterId>,
    /// The members, or before it has any, the nodes that it was started with.
    pub nodes: Vec<NodeId>,
    /// Where clients reach it.
    pub client: Option<String>,
    /// While it takes writes.
    pub leading: Option<Term>,
    /// Its store's latest confirmed commit.
    pub seq: Seq,
    /// The last entry in its Raft log.
    pub last: Option<LogId>,
    /// How many bytes of appends it has space for.
    pub room: u64,
    /// Whether it cannot apply the next commit, for lack of space.
    pub is_stalled: bool,
}

pub(crate) enum Request {
    Status,
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    /// The leader hands over to that node, once it has that entry.
    Transfer(Vote, NodeId, Option<LogId>),
    /// A backup follows as raw frames, of which the last is empty.
    Snapshot(Vote, Position),
}

pub(crate) enum Response {
    Refused(String),
    /// In the handshake: a nonce, and then a proof of the secret.
    Token(Bytes),
    Status(Status),
    Appended(Option<LogId>),
    /// The entry that it lacks, and some that it has.
    Conflict(LogId, Option<Vec<LogId>>),
    /// Its vote: a higher one, or the one with which it has taken a snapshot.
    Voted(Vote),
    Vote(VoteResponse<Types>),
    Done,
}

structs! {
    Hello { version, nonce, name, cluster, from, to, disk }
    Status { disk, cluster, nodes, client, leading, seq, last, room, is_stalled }
    AppendEntriesRequest<Types> { vote, prev_log_id, leader_commit, entries }
    VoteRequest<Types> { vote, last_log_id, leadership_transfer_from }
    VoteResponse<Types> { vote, vote_granted, last_log_id }
}

variants!(Request {
    1 Status,
    2 Append(request),
    3 Vote(request),
    4 PreVote(request),
    5 Transfer(vote, to, last),
    6 Snapshot(vote, position),
});

variants!(Response {
    0 Refused(why),
    1 Token(bytes),
    2 Status(status),
    3 Appended(last),
    4 Conflict(lacking, hint),
    5 Voted(vote),
    6 Vote(response),
    7 Done,
});

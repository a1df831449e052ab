//! A connection to a cluster's node: which of its requests the node may run, and when their replies
//! may be sent.

use super::failure::{Answer, Failure};
pub(super) use crate::cluster::Node;
use crate::cluster::Round;
use crate::{Error, Store, Ticket};
use std::pin::Pin;

pub(super) struct NodeSession {
    pub node: Node,
    pub round: Round,
    /// Whether the client has asked for reads that may be stale.
    pub reads_stale: bool,
    /// Whether it uses the node as a Sentinel, and so stays through a change of leader.
    pub is_sentinel: bool,
    /// Whether it is to be closed after this round.
    is_outdated: bool,
    until_outdated: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
}

impl NodeSession {
    pub fn new(node: &Node) -> Self {
        let (node, round, [reads_stale, is_sentinel, is_outdated]) =
            (node.clone(), node.begin_round(), [false; 3]);
        Self {
            until_outdated: Box::pin(round.until_outdated()),
            node,
            round,
            reads_stale,
            is_sentinel,
            is_outdated,
        }
    }

    /// For requests that have arrived. Returns the store to run them on.
    pub fn begin_round(&mut self) -> Store {
        let round = self.node.begin_round();
        if self.round.is_outdated_by(&round) {
            self.is_outdated |= !self.is_sentinel;
            self.until_outdated = Box::pin(round.until_outdated());
        }
        self.round = round;
        self.round.store().clone()
    }

    pub fn is_leading(&self) -> bool {
        self.round.is_leading()
    }

    /// For a request that reads streams, or that `writes` them.
    pub fn admit(&mut self, writes: bool) -> Answer {
        if !self.is_leading() && (writes || !self.reads_stale) {
            return Err(self.refusal(writes));
        }
        self.round.has_read = true;
        self.round.may_have_written |= writes;
        Ok(())
    }

    /// On `READONLY`, clients ask their Sentinels for the leader and try again.
    pub fn refusal(&self, writes: bool) -> Failure {
        let status = self.node.status();
        let leader = status.leader().filter(|leader| leader.id != status.node_id);
        let why = match (leader.and_then(|leader| leader.client_address.as_ref()), &status.obstacle) {
            (Some(leader), _) if writes => format!("You can't write against a read only replica. The leader is {leader}."),
            (Some(leader), _) => format!("This node may be behind. Ask the leader, {leader}, or send READONLY first."),
            (None, Some(obstacle)) => format!("There is no leader: {obstacle}."),
            (None, None) => "There is no leader: one is being elected, or no majority of the nodes is up and has caught up.".into(),
        };
        format!("READONLY {why}").into()
    }

    /// Waits until the round's replies may be sent. Also tells whether the connection must then end.
    pub async fn confirm(&self, ticket: Ticket<()>) -> (Answer, bool) {
        match self.round.confirm(ticket).await {
            Ok(()) => (Ok(()), self.is_outdated),
            Err(Error::ReadOnly) => (
                Err("READONLY This node has lost the lead, or cannot reach a majority.".into()),
                true,
            ),
            Err(unknown) => (Err(unknown.into()), true),
        }
    }

    /// Some clients look for a new leader only when the old one hangs up.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Once it is ready, a round must begin before the next call.
    pub async fn until_outdated(&mut self) {
        self.until_outdated.as_mut().await
    }
}

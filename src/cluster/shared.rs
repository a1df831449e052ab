//! What all parts of a node share.

use super::connection::{Connection, Credentials, nonce};
use super::ending::Ending;
use super::local::Local;
use super::log::Log;
use super::machine::Raft;
use super::message::{Hello, Status, VERSION};
use super::options::ClusterOptions;
use super::types::{DiskId, Membership, NodeId, Term};
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tokio::sync::{SetOnce, watch};

/// How a node is reached. Without a disk, only its status can be asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub id: NodeId,
    pub address: String,
    pub disk: Option<DiskId>,
}

/// The node that takes writes, as far as this one knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(super) term: Term,
    pub(super) id: NodeId,
    pub client: String,
}

/// What the latest attempt to reach a node has found.
#[derive(Clone, Default)]
pub(super) struct Peer {
    /// Its latest answer, however old.
    pub status: Option<Status>,
    pub error: Option<String>,
}

impl Peer {
    pub fn current(&self) -> Option<&Status> {
        self.status.as_ref().filter(|_| self.error.is_none())
    }
}

pub(super) struct Shared {
    pub options: ClusterOptions,
    pub credentials: Credentials,
    pub local: Arc<Local>,
    pub log: Log,
    pub ending: Ending,
    /// The size of its disk, or its cap if that is less.
    pub capacity: u64,
    /// Once the node belongs to a cluster.
    pub raft: SetOnce<Raft>,
    pub client: OnceLock<String>,
    pub peers: Mutex<BTreeMap<NodeId, Peer>>,
    pub leader: watch::Sender<Option<Leader>>,
    /// Whether it is handing the lead over, and so must not have a tenure.
    pub is_yielding: watch::Sender<bool>,
    /// Held for a change of members or of the leader.
    pub changing: tokio::sync::Mutex<()>,
}

/// What each node must keep free on a disk of this size, for what is on its way and for trims.
pub(super) fn margin(capacity: u64) -> u64 {
    (capacity / 8).min(256 << 20)
}

impl Shared {
    pub fn id(&self) -> NodeId {
        self.options.node
    }

    pub fn members(&self) -> Membership {
        let of = |raft: &Raft| {
            raft.server_metrics().borrow_watched().membership_config.membership().clone()
        };
        self.raft.get().map(of).unwrap_or_default()
    }

    /// The members, or before it has any, the nodes that it was started with. It is among them itself.
    pub fn targets(&self) -> Vec<Target> {
        let members = self.members();
        let known = members
            .nodes()
            .map(|(&id, member)| self.target(id, &member.address, Some(member.disk)));
        let listed = self.options.nodes().into_iter().map(|(id, address)| Target {
            id,
            address,
            disk: None,
        });
        if members.nodes().next().is_some() { known.collect() } else { listed.collect() }
    }

    pub fn target(&self, id: NodeId, address: &str, disk: Option<DiskId>) -> Target {
        Target { id, address: self.options.address_of(id).unwrap_or(address).into(), disk }
    }

    pub async fn connect(&self, to: &Target) -> io::Result<Connection> {
        let hello = Hello {
            version: VERSION,
            nonce: nonce()?,
            name: self.options.name.clone(),
            cluster: self.log.state().cluster,
            from: self.id(),
            to: to.id,
            disk: to.disk,
        };
        self.credentials.connect(&to.address, &hello).await
    }

    /// How many bytes of appends this node has space for. Each lies in the Raft log, the journal and
    /// a segment for a while.
    pub fn room(&self) -> u64 {
        let store = self.local.now().store;
        let dir = store.engine().dir();
        let on_disk =
            dir.fs.free_bytes(&dir.root).map(|free| free.saturating_sub(margin(self.capacity)));
        let under_cap =
            dir.quota.as_ref().map(|quota| quota.free().saturating_sub(quota.cap() / 4));
        let free = on_disk.into_iter().chain(under_cap).min().unwrap_or(u64::MAX >> 2);
        if self.local.is_stalled.load(Relaxed) { 0 } else { free / 3 }
    }

    pub fn status(&self) -> Status {
        let (state, now) = (self.log.state(), self.local.now());
        Status {
            disk: state.disk,
            cluster: state.cluster,
            nodes: self.targets().into_iter().map(|target| target.id).collect(),
            client: self.client.get().cloned(),
            leading: now.tenure.as_ref().map(|tenure| tenure.term),
            seq: now.replication().map(|own| own.confirmed()).unwrap_or_default(),
            last: self.log.last(),
            room: self.room(),
            is_stalled: self.local.is_stalled.load(Relaxed),
        }
    }

    /// `None` if the node does not answer.
    pub fn status_of(&self, id: NodeId) -> Option<Status> {
        if id == self.id() {
            Some(self.status())
        } else {
            self.peers.lock().get(&id)?.current().cloned()
        }
    }

    /// The room that a majority has, or `None` if no majority answers.
    pub fn room_of_majority(&self) -> Option<u64> {
        let voters = Vec::from_iter(self.members().voter_ids());
        let mut rooms =
            Vec::from_iter(voters.iter().filter_map(|&id| Some(self.status_of(id)?.room)));
        rooms.sort_unstable();
        rooms.into_iter().rev().nth(voters.len() / 2)
    }

    /// For when a status has changed. A deposed leader may not know yet, so the latest term wins.
    pub fn find_leader(&self) {
        let leading = self.local.serving.borrow().tenure.as_ref().map(|tenure| tenure.term);
        let own = (self.id(), leading, self.client.get().cloned());
        let peers = self.peers.lock();
        let others = peers.iter().filter_map(|(&id, peer)| {
            peer.current().map(|status| (id, status.leading, status.client.clone()))
        });
        let leaders = others
            .chain([own])
            .filter_map(|(id, term, client)| Some(Leader { term: term?, id, client: client? }));
        let vote = self.log.state().vote.filter(|vote| vote.committed);
        let is_current =
            |leader: &Leader| vote.is_none_or(|vote| leader.term.0 >= vote.leader_id.term);
        let leader = leaders.filter(is_current).max_by_key(|leader| (leader.term, leader.id));
        self.leader.send_if_modified(|known| std::mem::replace(known, leader.clone()) != leader);
    }
}

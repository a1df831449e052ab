//! How a node comes to belong to a cluster: it founds one, or is called into one.
//!
//! Founding waits for all nodes. A majority of empty ones could be those that have lost their disks,
//! and would then start an empty cluster beside the node that has the data.

use super::message::Status;
use super::shared::Shared;
use super::types::{ClusterId, LogId, Member, Membership, NodeId, Position, Vote};
use crate::types::numbers::MAX_NUMBER;
use openraft::StoredMembership;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(20);

/// The one node that has a store with commits, or else the lowest. Otherwise what is in the way.
fn founder(shared: &Shared) -> Result<(NodeId, BTreeMap<NodeId, Status>), String> {
    let nodes = Vec::from_iter(shared.options.nodes().into_keys());
    let found =
        BTreeMap::from_iter(nodes.iter().filter_map(|&id| Some((id, shared.status_of(id)?))));
    let named = |is_meant: &dyn Fn(Option<&Status>) -> bool| {
        Vec::from_iter(nodes.iter().filter(|id| is_meant(found.get(id))).map(|id| id.0))
    };
    let (missing, others) =
        (named(&|its| its.is_none()), named(&|its| its.is_some_and(|its| its.nodes != nodes)));
    let with_data = named(&|its| its.is_some_and(|its| its.seq.0 > 0));
    if found.values().any(|status| status.cluster.is_some()) {
        Err("the cluster exists, and has not taken this node in as a member".into())
    } else if !missing.is_empty() {
        Err(format!("the cluster forms once all its nodes are up, and {missing:?} are not"))
    } else if !others.is_empty() {
        Err(format!(
            "the cluster cannot form, since nodes {others:?} list other nodes in --cluster than this one, which has {:?}",
            Vec::from_iter(nodes.iter().map(|id| id.0))
        ))
    } else if with_data.len() > 1 {
        Err(format!(
            "the cluster cannot form, since nodes {with_data:?} each have a store; only one may"
        ))
    } else {
        Ok((with_data.first().copied().map_or(nodes[0], NodeId), found))
    }
}

/// `None` while the node is a member of a cluster.
pub(super) fn obstacle(shared: &Shared) -> Option<String> {
    if !shared.raft.initialized() {
        return Some(founder(shared).err().unwrap_or("the cluster is forming".into()));
    }
    // A node is not told when it is removed.
    let leader = shared.leader.borrow().as_ref()?.id;
    (!shared.status_of(leader)?.nodes.contains(&shared.id()))
        .then(|| "this node has been removed from the cluster".into())
}

/// Returns once the node belongs to a cluster, and tells whether it has just founded that.
pub(super) async fn join(shared: &Shared) -> io::Result<bool> {
    let mut told = None;
    while shared.log.state().cluster.is_none() {
        match founder(shared) {
            Ok((founder, nodes)) if founder == shared.id() => {
                return found(shared, nodes).await.map(|()| true);
            }
            Err(why) if told.replace(why.clone()).as_ref() != Some(&why) => tracing::warn!("{why}"),
            _ => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
    // Whoever has noted it may still be syncing that.
    shared.log.update(|_| {}).await.map(|()| false)
}

/// The log starts out purged, so the others get the store as a snapshot, and cannot be elected before.
async fn found(shared: &Shared, nodes: BTreeMap<NodeId, Status>) -> io::Result<()> {
    let (addresses, vote) = (shared.options.nodes(), Vote::new(1, shared.id()));
    let members = nodes
        .iter()
        .map(|(id, status)| (*id, Member { address: addresses[id].clone(), disk: status.disk }));
    let (members, first) =
        (Membership::from(BTreeMap::from_iter(members)), Some(LogId::new(vote.leader_id, 1)));
    let position = Position {
        applied: first,
        seq: shared.local.now().seq(),
        members: StoredMembership::new(first, members),
    };
    let cluster = Some(ClusterId(shared.local.dir.fs.salt().0 % MAX_NUMBER));
    tracing::info!(commit = position.seq.0, "founding the cluster");
    let found = shared.log.update(|state| {
        (state.cluster, state.vote, state.purged, state.position) =
            (cluster, Some(vote), first, position);
    });
    found.await
}

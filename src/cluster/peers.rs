//! Keeps asking each other node for its status. That tells who leads, where clients reach it, and how
//! much space the nodes have.

use super::network::Client;
use super::shared::{Shared, Target};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(100);
/// While clients wait for a leader.
const SHORT_PAUSE: Duration = Duration::from_millis(25);

pub(super) async fn run(shared: Arc<Shared>) {
    let (mut tasks, mut asked) = (JoinSet::new(), Vec::<(Target, AbortHandle)>::new());
    loop {
        let targets =
            Vec::from_iter(shared.targets().into_iter().filter(|to| to.id != shared.id()));
        asked.extract_if(.., |(to, _)| !targets.contains(to)).for_each(|(_, task)| task.abort());
        shared.peers.lock().retain(|id, _| targets.iter().any(|to| to.id == *id));
        for to in targets {
            if asked.iter().all(|(other, _)| *other != to) {
                asked.push((to.clone(), tasks.spawn(keep_asking(Arc::clone(&shared), to))));
            }
        }
        while tasks.try_join_next().is_some() {}
        sleep(PAUSE).await;
    }
}

async fn keep_asking(shared: Arc<Shared>, to: Target) {
    let (node, mut client, mut is_member) = (to.id, Client::new(&shared, to), true);
    loop {
        let answer = client.status().await;
        if let Some(status) = answer.as_ref().ok().filter(|status| status.leading.is_some())
            && std::mem::replace(&mut is_member, status.nodes.contains(&shared.id()))
            && !is_member
        {
            tracing::warn!(
                "this node is not a member of the cluster; `streamlog cluster add` makes it one"
            );
        }
        let error = answer.as_ref().err().map(ToString::to_string);
        let before = {
            let mut peers = shared.peers.lock();
            let peer = peers.entry(node).or_default();
            peer.status = answer.ok().or(peer.status.take());
            std::mem::replace(&mut peer.error, error.clone())
        };
        match (&before, &error) {
            (Some(_), None) => tracing::info!(node = node.0, "reached a node"),
            (_, Some(error)) if before.as_ref() != Some(error) => {
                tracing::warn!(
                    node = node.0,
                    address = client.target.address,
                    error,
                    "cannot reach a node"
                );
            }
            _ => {}
        }
        shared.find_leader();
        let is_urgent = error.is_none() && shared.leader.borrow().is_none();
        sleep(if is_urgent { SHORT_PAUSE } else { PAUSE }).await;
    }
}

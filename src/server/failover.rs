//! What a node's server does beside serving: it announces each new leader, and outlasts its own handover.

use super::inbox::Kind;
use super::node::Node;
use super::shared::Shared;
use super::subscriptions::{self, Publication};
use crate::Name;
use std::time::Duration;

/// For the last replies and announcements to be sent.
const GRACE: Duration = Duration::from_millis(100);

/// Returns once the node has stopped, by itself or after `shutdown`.
pub(super) async fn run(shared: &Shared, node: &Node, shutdown: impl Future<Output = ()>) {
    let stop = async {
        tokio::select! {
            () = shutdown => node.begin_stopping(),
            () = node.stopped() => {}
        }
        node.stopped().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        () = stop => {}
        () = announce_leaders(shared, node) => {}
    }
}

async fn announce_leaders(shared: &Shared, node: &Node) {
    let (name, mut leaders, mut known) = (node.status().name, node.leader(), None::<String>);
    leaders.mark_changed();
    while leaders.changed().await.is_ok() {
        let Some(new) = leaders.borrow().as_ref().map(|leader| leader.client.clone()) else {
            continue;
        };
        if let Some(old) = known.replace(new.clone()).filter(|old| *old != new) {
            let [(old_host, old_port), (host, port)] =
                [&old, &new].map(|address| Node::split_address(address));
            let payload = format!("{name} {old_host} {old_port} {host} {port}").as_bytes().into();
            subscriptions::publish(
                shared,
                Publication { kind: Kind::Channel, channel: Name::new("+switch-master"), payload },
            );
        }
    }
}

//! SENTINEL, which each of a cluster's nodes answers, so that clients find the leader.

use super::nodes;
use crate::cluster::{ClusterStatus, NodeStatus, Role};
use crate::server::args::Words;
use crate::server::failure::Answer;
use crate::server::node::Node;
use crate::server::output::Output;
use crate::server::session::Session;

const UNKNOWN_NAME: &str = "ERR No such master with that name";

fn status(session: &mut Session) -> Answer<ClusterStatus> {
    let node = nodes::of(session)?;
    node.is_sentinel = true;
    Ok(node.node.status())
}

fn status_named(session: &mut Session, name: &[u8]) -> Answer<ClusterStatus> {
    Ok(Some(status(session)?)
        .filter(|status| status.name.as_bytes() == name)
        .ok_or(UNKNOWN_NAME)?)
}

pub(super) fn host_and_port(node: &NodeStatus) -> (&str, u16) {
    Node::split_address(node.client_address.as_deref().unwrap_or_default())
}

/// Those that clients can be told of.
fn known(status: &ClusterStatus) -> impl Iterator<Item = &NodeStatus> {
    status.nodes.iter().filter(|node| node.client_address.is_some())
}

/// `kind` is Redis's word for it: `master`, `slave` or `sentinel`.
fn describe<'a>(
    out: &'a mut Output,
    status: &ClusterStatus,
    node: &NodeStatus,
    kind: &str,
) -> &'a mut Output {
    let ((host, port), down) =
        (host_and_port(node), if node.error.is_some() { ",s_down,disconnected" } else { "" });
    let name = if kind == "master" { status.name.clone() } else { format!("{host}:{port}") };
    let mut fields = vec![("name", name), ("ip", host.into()), ("port", port.to_string())];
    fields.extend([("runid", format!("{:040x}", node.id)), ("flags", format!("{kind}{down}"))]);
    match (kind, node.role, status.leader()) {
        ("master", Role::Leader { term }, _) => {
            let others = (status.nodes.len() - 1).to_string();
            fields.extend([("role-reported", kind.into()), ("config-epoch", term.to_string())]);
            fields.extend([("num-slaves", others.clone()), ("num-other-sentinels", others)]);
            let voters = status.nodes.iter().filter(|node| node.role != Role::Learner).count();
            fields.push(("quorum", (voters / 2 + 1).to_string()));
        }
        ("slave", _, Some(leader)) => {
            let (host, port) = host_and_port(leader);
            fields.extend([
                ("role-reported", kind.into()),
                ("master-host", host.into()),
                ("master-port", port.to_string()),
            ]);
            fields.push((
                "master-link-status",
                if node.error.is_some() { "err" } else { "ok" }.into(),
            ));
            fields.push(("slave-repl-offset", node.commit.to_string()));
        }
        _ => {}
    }
    out.map(fields.len());
    fields.into_iter().fold(out, |out, (name, value)| out.bulk(name).bulk(value))
}

pub(super) fn address(session: &mut Session, words: Words<'_>) -> Answer {
    let status = status(session)?;
    match status.leader().filter(|_| status.name.as_bytes() == words[2]).map(host_and_port) {
        Some((host, port)) => session.out.array(2).bulk(host).bulk(port.to_string()),
        None => session.out.null_array(),
    };
    Ok(())
}

pub(super) fn master(session: &mut Session, words: Words<'_>) -> Answer {
    let status = status_named(session, words[2])?;
    let leader = status.leader().ok_or("TRYAGAIN This node knows of no leader.")?;
    describe(&mut session.out, &status, leader, "master");
    Ok(())
}

pub(super) fn masters(session: &mut Session, _: Words<'_>) -> Answer {
    let status = status(session)?;
    session.out.list(status.leader(), |out, leader| describe(out, &status, leader, "master"));
    Ok(())
}

pub(super) fn replicas(session: &mut Session, words: Words<'_>) -> Answer {
    let status = status_named(session, words[2])?;
    let followers = Vec::from_iter(known(&status).filter(|node| node.role == Role::Follower));
    session.out.list(followers, |out, node| describe(out, &status, node, "slave"));
    Ok(())
}

pub(super) fn sentinels(session: &mut Session, words: Words<'_>) -> Answer {
    let status = status_named(session, words[2])?;
    let others = Vec::from_iter(known(&status).filter(|node| node.id != status.node_id));
    session.out.list(others, |out, node| describe(out, &status, node, "sentinel"));
    Ok(())
}

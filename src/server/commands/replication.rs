//! ROLE, WAIT, READONLY and INFO's section on replication. An offset is the number of a commit.

use super::nodes;
use super::sentinel::host_and_port;
use crate::cluster::{ClusterStatus, NodeStatus, Role};
use crate::server::args::{self, Words, is};
use crate::server::failure::Answer;
use crate::server::session::{Blocked, Session};
use std::fmt::Display;
use std::time::{Duration, Instant};

/// The node's own commit, and the followers that it reaches if it leads.
fn standing(status: &ClusterStatus) -> (u64, Option<Vec<&NodeStatus>>) {
    let commit =
        status.nodes.iter().find(|node| node.id == status.node_id).map_or(0, |own| own.commit);
    let is_reached = |node: &&NodeStatus| {
        node.id != status.node_id && node.error.is_none() && node.client_address.is_some()
    };
    let leads = status.leader().is_some_and(|leader| leader.id == status.node_id);
    (commit, leads.then(|| status.nodes.iter().filter(is_reached).collect()))
}

pub(super) fn role(session: &mut Session, _: Words<'_>) -> Answer {
    let (status, out) = (session.node.as_ref().map(|node| node.node.status()), &mut session.out);
    match status.as_ref().map_or((0, Some(Vec::new())), standing) {
        (commit, Some(followers)) => {
            out.array(3).bulk("master").integer(commit).list(followers, |out, node| {
                let (host, port) = host_and_port(node);
                out.array(3).bulk(host).bulk(port.to_string()).bulk(node.commit.to_string())
            })
        }
        (commit, None) => {
            let leader = status.as_ref().and_then(ClusterStatus::leader).map(host_and_port);
            let ((host, port), link) =
                leader.map_or((("?", 0), "connect"), |leader| (leader, "connected"));
            out.array(5).bulk("slave").bulk(host).integer(port).bulk(link).integer(commit)
        }
    };
    Ok(())
}

pub(super) fn info(status: &ClusterStatus, mut add: impl FnMut(&str, &dyn Display)) {
    let (commit, followers) = standing(status);
    add("role", if followers.is_some() { &"master" } else { &"slave" });
    if followers.is_none() {
        let (host, port) = status.leader().map_or(("?", 0), host_and_port);
        add("master_host", &host);
        add("master_port", &port);
        add("master_link_status", if status.leader().is_some() { &"up" } else { &"down" });
        add("slave_repl_offset", &commit);
        add("slave_read_only", &1);
    }
    add("connected_slaves", &followers.iter().flatten().count());
    for (at, node) in followers.iter().flatten().enumerate() {
        let ((host, port), state) =
            (host_and_port(node), if node.role == Role::Learner { "send_bulk" } else { "online" });
        add(
            &format!("slave{at}"),
            &format_args!("ip={host},port={port},state={state},offset={}", node.commit),
        );
    }
    add("master_repl_offset", &commit);
    add("node_id", &status.node_id);
    if let Some(NodeStatus { id, role: Role::Leader { term }, .. }) = status.leader() {
        add("leader_id", id);
        add("leader_term", term);
    }
}

pub(super) fn wait(session: &mut Session, words: Words<'_>) -> Answer {
    if session.node.as_ref().is_some_and(|node| !node.is_leading()) {
        return Err("ERR WAIT cannot be used with replica instances.".into());
    }
    let wanted = usize::try_from(args::integer(words[1])?).unwrap_or(0);
    let millis = args::integer_or(words[2], "ERR timeout is not an integer or out of range")?;
    let timeout = Duration::from_millis(millis.try_into().map_err(|_| "ERR timeout is negative")?);
    let mut count = session.node.as_ref().map(|node| node.round.replica_count());
    let mut count = move || count.as_mut().map_or((0, false), |count| count());
    if session.is_in_exec {
        return session.reply_integer(count().0);
    }
    let start = Instant::now();
    session.blocked = Some(Blocked::Replicas(Box::new(move || {
        let (count, is_final) = count();
        (count >= wanted || is_final || !timeout.is_zero() && start.elapsed() >= timeout)
            .then_some(count)
    })));
    Ok(())
}

/// READWRITE too.
pub(super) fn read_only(session: &mut Session, words: Words<'_>) -> Answer {
    nodes::of(session)?.reads_stale = is(words[0], "READONLY");
    session.out.ok()
}

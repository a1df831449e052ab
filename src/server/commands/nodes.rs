//! The STREAMLOG commands that show and change a cluster's nodes.

use crate::Error;
use crate::server::args::{self, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::node::{Node, NodeSession};
use crate::server::session::{Blocked, Session};
use std::io;

pub(super) fn of(session: &mut Session) -> Answer<&mut NodeSession> {
    Ok(session.node.as_mut().ok_or("ERR This instance has cluster support disabled")?)
}

pub(super) fn list(session: &mut Session, _: Words<'_>) -> Answer {
    let status = of(session)?.node.status();
    let out =
        session.out.map(4).bulk("name").bulk(&status.name).bulk("node-id").integer(status.node_id);
    out.bulk("obstacle").optional(status.obstacle, |out, why| out.bulk(why));
    out.bulk("nodes").list(status.nodes, |out, node| {
        out.map(9).bulk("id").integer(node.id).bulk("address").bulk(node.address);
        out.bulk("client-address").optional(node.client_address, |out, address| out.bulk(address));
        out.bulk("role").bulk(node.role.to_string()).bulk("commit").integer(node.commit);
        out.bulk("log-term").integer(node.log_term).bulk("log-index").integer(node.log_index);
        out.bulk("short-of-space").integer(node.is_short_of_space);
        out.bulk("error").optional(node.error, |out, error| out.bulk(error))
    });
    Ok(())
}

fn node_id(word: &[u8]) -> Answer<u64> {
    Ok(args::positive(word, "ERR a node's ID must be a positive integer")? as u64)
}

fn change<F>(session: &mut Session, change: impl FnOnce(Node) -> F) -> Answer
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let node = of(session)?;
    if !node.is_leading() {
        return Err(node.refusal(true));
    }
    let describe = |error: io::Error| match error.downcast::<Error>() {
        Ok(error) => Failure::from(error),
        Err(error) => format!("ERR {error}").into(),
    };
    let change = change(node.node.clone());
    session.blocked =
        Some(Blocked::Work(tokio::spawn(async move { change.await.map_err(describe) })));
    Ok(())
}

pub(super) fn add(session: &mut Session, words: Words<'_>) -> Answer {
    let (id, address) = (node_id(words[2])?, String::from_utf8_lossy(words[3]).into_owned());
    change(session, async move |node| node.add(id, address).await)
}

pub(super) fn remove(session: &mut Session, words: Words<'_>) -> Answer {
    let id = node_id(words[2])?;
    change(session, async move |node| node.remove(id).await)
}

pub(super) fn transfer(session: &mut Session, words: Words<'_>) -> Answer {
    let ([] | [_]) = words[2..] else { return Err(SYNTAX.into()) };
    let id = words.get(2).map(|word| node_id(word)).transpose()?;
    change(session, async move |node| node.transfer(id).await)
}

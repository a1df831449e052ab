//! Decides whether a request is run, queued or refused.

use super::spec::Command;
use super::table::TABLE;
use super::{rights, transaction};
use crate::server::acl::{CommandLabel, Denial, User};
use crate::server::args::{Words, is};
use crate::server::audit::Event;
use crate::server::failure::{Answer, Cause, Failure};
use crate::server::pause::Paused;
use crate::server::session::{Session, Slow};
use crate::{ColdRead, Error};

/// Every command and subcommand, in the table's order.
pub(in crate::server) fn labels() -> Vec<CommandLabel> {
    TABLE
        .all()
        .map(|command| CommandLabel { name: command.name, categories: command.categories() })
        .collect()
}

/// For a request that has been admitted before.
pub(in crate::server) fn check_rights(user: &User, request: &[Vec<u8>]) -> Result<(), Denial> {
    let words = Vec::from_iter(request.iter().map(Vec::as_slice));
    TABLE.find(&words).map_or(Ok(()), |command| rights::check(user, command, &words))
}

/// Handles one request. That adds exactly one reply, unless it blocks, is paused or is slow.
pub(in crate::server) fn dispatch(session: &mut Session, words: Words<'_>) {
    // A web page can make a browser send a request here, whose body would be run as commands.
    if is(words[0], "POST") || is(words[0], "Host:") {
        session.is_closing = true;
        return;
    }
    session.follow_roster();
    match admit(session, words) {
        Ok(command) if must_pause(session, command, words) => {
            session.paused = Some(words.iter().map(|word| word.to_vec()).collect());
        }
        Ok(command) if session.queue.is_some() && !command.has_flag("unqueued") => {
            transaction::enqueue(session, words, is_paused_with_writes(command, words));
        }
        Ok(command) => run(session, command, words),
        Err(failure) => transaction::reject(session, words, failure),
    }
    let mut details = session.client.details.lock();
    details.queued = session.queue.as_ref().map(|queue| queue.requests.len());
    (details.watches, details.protocol) = (session.watches.len(), session.out.protocol);
}

/// Handles a request that was too slow for the runtime's thread, once it has what it lacked from the bucket.
pub(in crate::server) fn dispatch_slow(session: &mut Session, Slow { words, mut cold, .. }: Slow) {
    const MOST_COLD_BYTES: u64 = 256 << 20;
    let words = Vec::from_iter(words.iter().map(Vec::as_slice));
    let fetched = match cold.iter().map(ColdRead::bytes).sum() {
        ..=MOST_COLD_BYTES => cold.iter().try_for_each(ColdRead::wait).map_err(Failure::from),
        _ => Err("ERR a transaction may read at most 256 MiB from the bucket".into()),
    };
    if let Err(failure) = fetched {
        return transaction::reject(session, &words, failure);
    }
    session.may_block = true;
    dispatch(session, &words);
    session.may_block = false;
    session.slow.iter_mut().for_each(|again| again.cold.append(&mut cold));
}

fn run(session: &mut Session, command: Command, words: Words<'_>) {
    let owned = || words.iter().map(|word| word.to_vec());
    match command.execute(session, words) {
        Err(failure) if failure.cause == Cause::WouldBlock => {
            let may_append = command.has_flag("denyoom") || command.name == "exec";
            // Appends that wait for background work must not queue behind one that waits for the bucket.
            let may_append = may_append && failure.cold.is_empty();
            session.slow = Some(Slow { words: owned().collect(), may_append, cold: failure.cold });
        }
        Err(_) => {}
        Ok(()) => {
            if let Some(event) = command.event(words.len()) {
                session.log(event, command.name, words);
            }
            if session.blocked.is_some() && session.shared.options.acl_file.is_some() {
                session.blocked_request = Some(owned().collect());
            }
        }
    }
}

fn is_paused_with_writes(command: Command, words: Words<'_>) -> bool {
    command.writes(words.len()) || command.name.ends_with("publish")
}

#[inline]
fn must_pause(session: &Session, command: Command, words: Words<'_>) -> bool {
    session.shared.pause.current().is_some_and(|paused| {
        let commits =
            command.name == "exec" && session.queue.as_ref().is_some_and(|queue| queue.has_writes);
        paused == Paused::All || commits || is_paused_with_writes(command, words)
    })
}

fn admit(session: &mut Session, words: Words<'_>) -> Answer<Command> {
    let command = TABLE.find(words)?;
    let refusal = if !command.takes(words.len()) {
        Failure::arity(command.name)
    } else if !session.is_authenticated && !command.has_flag("no_auth") {
        "NOAUTH Authentication required.".into()
    } else if session.queue.is_some() && command.has_flag("no_multi") {
        "ERR Command not allowed inside a transaction".into()
    } else if let Err(denial) = rights::check(&session.user, command, words) {
        session.log(Event::Denied, command.name, words);
        Failure::denied(&session.user.name, denial)
    } else if session.shared.options.is_read_only && command.writes(words.len()) {
        Error::ReadOnly.into()
    } else if let Err(refusal) = admit_to_node(session, command, words) {
        refusal
    } else if session.can_only_subscribe()
        && !command.name.ends_with("subscribe")
        && !matches!(command.name, "ping" | "quit" | "reset")
    {
        let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
        format!("ERR Can't execute '{}': only {allowed} are allowed in this context", command.name)
            .into()
    } else {
        return Ok(command);
    };
    session.shared.commands[command.index].rejected.add(1);
    Err(refusal)
}

/// Only a cluster's leader runs the commands on streams.
#[inline]
fn admit_to_node(session: &mut Session, command: Command, words: Words<'_>) -> Answer {
    let Some(node) = &mut session.node else { return Ok(()) };
    match session.queue.as_ref().filter(|queue| command.name == "exec" && !queue.is_spoilt) {
        Some(queue) => node.admit(queue.has_writes),
        None if command.has_flag("write")
            || command.has_flag("readonly")
            || command.name == "watch" =>
        {
            node.admit(command.writes(words.len()))
        }
        None => Ok(()),
    }
}

/// Counts the client's latest command as failed, after it had blocked.
pub(in crate::server) fn count_late_failure(session: &Session) {
    let latest = session.client.details.lock().latest;
    if let Some(command) = latest.and_then(|(name, _)| TABLE.named(name.as_bytes())) {
        session.shared.commands[command.index].failed.add(1);
    }
}

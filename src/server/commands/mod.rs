//! The commands, by family, and the dispatcher that finds and runs them.

mod append;
mod claim;
mod client;
mod config;
mod connection;
mod describe;
mod entries;
mod expire;
mod group;
mod info;
mod keys;
mod pending;
pub(super) mod read;
mod streamlog;
mod table;
mod transaction;
mod usage;
mod xinfo;

use super::args::{Words, before_zero, is};
use super::failure::{Answer, Failure};
use super::session::Session;
use std::time::Instant;
use table::{Command, TABLE};

pub(super) const COUNT: usize = TABLE.len();
/// How much of a request an error repeats.
const QUOTED: usize = 128;

/// Handles one request. That adds exactly one reply, unless it blocks.
pub(super) fn dispatch(session: &mut Session, words: Words<'_>) {
    // A web page can make a browser send a request here, whose body would be run as commands.
    if is(words[0], "POST") || is(words[0], "Host:") {
        session.is_closing = true;
        return;
    }
    match admit(session, words) {
        Ok(command) if session.queue.is_some() && !command.has_flag("unqueued") => {
            transaction::enqueue(session, words);
        }
        Ok(command) => drop(run(session, command, words)),
        Err(failure) => transaction::reject(session, words, failure),
    }
    let mut details = session.client.details.lock();
    details.queued = session.queue.as_ref().map(|queue| queue.requests.len());
    (details.watches, details.protocol) = (session.watches.len(), session.out.protocol);
}

fn admit(session: &Session, words: Words<'_>) -> Answer<Command> {
    let command = find(words)?;
    let refusal = if !command.takes(words.len()) {
        Failure::arity(command.name)
    } else if !session.is_authenticated && !command.has_flag("no_auth") {
        "NOAUTH Authentication required.".into()
    } else if session.queue.is_some() && command.has_flag("no_multi") {
        "ERR Command not allowed inside a transaction".into()
    } else {
        return Ok(command);
    };
    session.shared.commands[command.index].rejected.add(1);
    Err(refusal)
}

fn find(words: Words<'_>) -> Answer<Command> {
    let clipped = |word: &[u8], len: usize| before_zero(&word[..len.min(word.len())]).to_vec();
    let Some(command) = Command::named(words[0]).filter(|command| !command.name.contains('|'))
    else {
        let mut arguments = Vec::new();
        for word in &words[1..] {
            let Some(room @ 1..) = QUOTED.checked_sub(arguments.len()) else { break };
            arguments.extend([b"'", &clipped(word, room)[..], b"' "].concat());
        }
        let template = match words.len() {
            1 => "ERR unknown command '{}'",
            _ => "ERR unknown command '{}', with args beginning with: {}",
        };
        return Err(Failure::naming(template, &[&clipped(words[0], QUOTED), &arguments]));
    };
    match words.get(1).filter(|_| command.has_subcommands()) {
        None => Ok(command),
        Some(word) => command.subcommand(word).ok_or_else(|| {
            let names = [&clipped(word, QUOTED)[..], &words[0].to_ascii_uppercase()];
            Failure::naming("ERR unknown subcommand '{}'. Try {} HELP.", &names)
        }),
    }
}

/// Replies with the command's failure too, before returning it.
fn run(session: &mut Session, command: Command, words: Words<'_>) -> Answer {
    let (start, mark) = (Instant::now(), session.out.mark());
    let mut details = session.client.details.lock();
    (details.latest, details.commands) = (Some((command.name, start)), details.commands + 1);
    drop(details);
    let answer = (command.run)(session, words);
    let stats = &session.shared.commands[command.index];
    stats.calls.add(1);
    stats.nanos.add(start.elapsed().as_nanos() as u64);
    if let Err(failure) = &answer {
        stats.failed.add(1);
        session.out.truncate(mark);
        session.fail(failure);
    }
    answer
}

/// Counts the client's latest command as failed, after it had blocked.
pub(super) fn count_late_failure(session: &Session) {
    let latest = session.client.details.lock().latest;
    if let Some(command) = latest.and_then(|(name, _)| Command::named(name.as_bytes())) {
        session.shared.commands[command.index].failed.add(1);
    }
}

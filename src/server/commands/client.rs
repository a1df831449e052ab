//! CLIENT.

use crate::server::args::{self, Words, is};
use crate::server::clients::Blocking;
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::output::Output;
use crate::server::session::Session;

/// A word that can stand in a line of CLIENT LIST. `what` names it in the error.
pub(super) fn label(word: &[u8], what: &str) -> Answer<String> {
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(
            format!("ERR {what} cannot contain spaces, newlines or special characters.").into()
        );
    }
    Ok(String::from_utf8_lossy(word).into())
}

pub(super) fn id(session: &mut Session, _: Words<'_>) -> Answer {
    session.reply_integer(session.client.id.0)
}

pub(super) fn set_name(session: &mut Session, words: Words<'_>) -> Answer {
    session.client.details.lock().name = label(words[2], "Client names")?;
    session.out.ok()
}

pub(super) fn get_name(session: &mut Session, _: Words<'_>) -> Answer {
    let details = session.client.details.lock();
    session.out.optional(Some(&details.name).filter(|name| !name.is_empty()), Output::bulk);
    Ok(())
}

pub(super) fn set_info(session: &mut Session, words: Words<'_>) -> Answer {
    let mut details = session.client.details.lock();
    let field = match words[2] {
        word if is(word, "LIB-NAME") => &mut details.library,
        word if is(word, "LIB-VER") => &mut details.library_version,
        word => return Err(Failure::naming("ERR Unrecognized option '{}'", &[word])),
    };
    *field = label(words[3], &String::from_utf8_lossy(words[2]))?;
    session.out.ok()
}

pub(super) fn info(session: &mut Session, _: Words<'_>) -> Answer {
    session.out.text(&session.client.describe());
    Ok(())
}

pub(super) fn list(session: &mut Session, words: Words<'_>) -> Answer {
    let clients = &session.shared.clients;
    let listed = match &words[2..] {
        [] => clients.lock().all(),
        [option, kind] if is(option, "TYPE") => match kind {
            _ if is(kind, "normal") => clients.lock().all(),
            _ if ["master", "replica", "slave", "pubsub"].iter().any(|other| is(kind, other)) => {
                Vec::new()
            }
            _ => return Err(Failure::naming("ERR Unknown client type '{}'", &[kind])),
        },
        [option, ids @ ..] if is(option, "ID") && !ids.is_empty() => {
            let ids = ids.iter().map(|id| args::integer_or(id, "ERR Invalid client ID"));
            ids.collect::<Answer<Vec<_>>>()?
                .into_iter()
                .filter_map(|id| clients.lock().get(id))
                .collect()
        }
        _ => return Err(SYNTAX.into()),
    };
    session.out.text(&listed.iter().map(|client| client.describe()).collect::<String>());
    Ok(())
}

pub(super) fn unblock(session: &mut Session, words: Words<'_>) -> Answer {
    let how = match &words[3..] {
        [] => Blocking::TimedOut,
        [word] if is(word, "TIMEOUT") => Blocking::TimedOut,
        [word] if is(word, "ERROR") => Blocking::Refused,
        [_] => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
        _ => return Err(Failure::subcommand_syntax(words)),
    };
    let client = session.shared.clients.lock().get(args::integer(words[2])?);
    session.reply_integer(client.is_some_and(|client| {
        let mut details = client.details.lock();
        let is_blocked = details.blocking == Blocking::Waiting;
        if is_blocked {
            details.blocking = how;
            client.unblocked.notify_one();
        }
        is_blocked
    }))
}

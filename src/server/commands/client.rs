//! CLIENT.

use crate::server::args::{self, Options, Words, is};
use crate::server::clients::{Blocking, Client};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::output::Output;
use crate::server::pause::Paused;
use crate::server::session::Session;
use std::time::Duration;
use tokio::time::Instant;

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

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

fn of_type(kind: &[u8]) -> Answer<Filter<'static>> {
    let kinds = ["normal", "pubsub", "master", "replica", "slave"];
    let kind = kinds
        .into_iter()
        .find(|own| is(kind, own))
        .ok_or_else(|| Failure::naming("ERR Unknown client type '{}'", &[kind]))?;
    Ok(Box::new(move |client| {
        kind == if client.details.lock().is_subscribed() { "pubsub" } else { "normal" }
    }))
}

pub(super) fn list(session: &mut Session, words: Words<'_>) -> Answer {
    let clients = &session.shared.clients;
    let listed = match &words[2..] {
        [] => clients.lock().all(),
        [option, kind] if is(option, "TYPE") => {
            let (is_of_type, all) = (of_type(kind)?, clients.lock().all());
            all.into_iter().filter(|client| is_of_type(client)).collect()
        }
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
            client.has_news.notify_one();
        }
        is_blocked
    }))
}

fn filter<'a>(session: &Session, options: &mut Options<'a>) -> Answer<Filter<'a>> {
    Ok(if let Some(word) = options.value("ID") {
        let id = args::positive(word, "ERR client-id should be greater than 0")?;
        Box::new(move |client| client.id.0 == id as u64)
    } else if let Some(word) = options.value("MAXAGE") {
        let age = args::integer_or(word, "ERR maxage is not an integer or out of range")?;
        let age = u64::try_from(age)
            .ok()
            .filter(|&age| age > 0)
            .ok_or("ERR maxage should be greater than 0")?;
        Box::new(move |client| client.connected_at.elapsed() >= Duration::from_secs(age))
    } else if let Some(word) = options.value("USER") {
        session
            .shared
            .roster
            .users()
            .get(word)
            .ok_or_else(|| Failure::naming("ERR No such user '{}'", &[word]))?;
        Box::new(move |client| client.details.lock().user.as_deref().unwrap_or(b"default") == word)
    } else if let Some(word) = options.value("ADDR") {
        Box::new(move |client| client.addresses.remote.as_bytes() == word)
    } else if let Some(word) = options.value("LADDR") {
        Box::new(move |client| client.addresses.local.as_bytes() == word)
    } else {
        of_type(options.expect("TYPE")?)?
    })
}

pub(super) fn kill(session: &mut Session, words: Words<'_>) -> Answer {
    let (is_by_address, by_address) = (words.len() == 3, [b"ADDR", words[2]]);
    let (mut options, mut filters) =
        (Options(if is_by_address { &by_address } else { &words[2..] }), Vec::new());
    let mut spares_itself = !is_by_address;
    while !options.is_empty() {
        match options.value("SKIPME") {
            Some(word) if is(word, "yes") || is(word, "no") => spares_itself = is(word, "yes"),
            Some(_) => return Err(SYNTAX.into()),
            None => filters.push(filter(session, &mut options)?),
        }
    }
    let (mut found, own) = (session.shared.clients.lock().all(), session.client.id);
    found.retain(|client| {
        !(spares_itself && client.id == own) && filters.iter().all(|matches| matches(client))
    });
    for client in &found {
        match client.id == own {
            true => session.is_closing = true,
            false => session.shared.clients.lock().kill(client.id),
        }
    }
    match (is_by_address, found.len()) {
        (true, 0) => Err("ERR No such client".into()),
        (true, _) => session.out.ok(),
        (false, count) => session.reply_integer(count),
    }
}

pub(super) fn pause(session: &mut Session, words: Words<'_>) -> Answer {
    let paused = match words[3..] {
        [] => Paused::All,
        [mode] if is(mode, "ALL") => Paused::All,
        [mode] if is(mode, "WRITE") => Paused::Writes,
        [_] => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
        _ => return Err(Failure::subcommand_syntax(words)),
    };
    let end = Instant::now().checked_add(args::timeout(words[2], session.store().now())?);
    session.shared.pause.begin(paused, end.ok_or("ERR timeout is out of range")?);
    session.out.ok()
}

pub(super) fn unpause(session: &mut Session, _: Words<'_>) -> Answer {
    session.shared.pause.end();
    session.out.ok()
}

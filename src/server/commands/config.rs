//! CONFIG, and FUNCTION FLUSH, which tools send to prepare a server.

use super::keys::is_flush_mode;
use crate::Durability;
use crate::Pattern;
use crate::server::args::{self, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::session::Session;

const NODE_MAX_ENTRIES: &str = "stream-node-max-entries";

/// Redis's settings that have a true value here.
fn settings(session: &Session) -> Vec<(&'static str, String)> {
    let (options, store) = (&session.shared.options, session.store());
    let fsync = if store.durability() == Durability::Always { "always" } else { "everysec" };
    let unix_socket = options.unix_socket.as_ref().map(|path| path.display().to_string());
    vec![
        ("appendfsync", fsync.into()),
        ("appendonly", "yes".into()),
        ("bind", options.address.to_string()),
        ("client-query-buffer-limit", options.max_request_size.to_string()),
        ("cluster-enabled", "no".into()),
        ("databases", "1".into()),
        ("dir", store.path().display().to_string()),
        ("maxclients", options.max_connections.to_string()),
        ("maxmemory", "0".into()),
        ("maxmemory-policy", "noeviction".into()),
        ("notify-keyspace-events", String::new()),
        ("port", options.port.to_string()),
        ("proto-max-bulk-len", options.max_request_size.to_string()),
        ("save", String::new()),
        ("stream-idmp-duration", "100".into()),
        ("stream-idmp-maxsize", "100".into()),
        (NODE_MAX_ENTRIES, session.shared.node_max_entries.get().to_string()),
        ("timeout", "0".into()),
        ("unixsocket", unix_socket.unwrap_or_default()),
    ]
}

/// Unlike a keyword, a setting's name does not end at a zero.
fn names(word: &[u8], setting: &str) -> bool {
    word.eq_ignore_ascii_case(setting.as_bytes())
}

pub(super) fn get(session: &mut Session, words: Words<'_>) -> Answer {
    let patterns: Vec<_> = words[2..].iter().map(|word| word.to_ascii_lowercase()).collect();
    let mut found = settings(session);
    found.retain(|(name, _)| patterns.iter().any(|pattern| Pattern::new(pattern).matches(name)));
    session.out.map(found.len());
    for (name, value) in found {
        // A name that is spelt out comes back in the case that it was given.
        let given = words[2..].iter().copied().find(|word| names(word, name));
        session.out.bulk(given.unwrap_or(name.as_bytes())).bulk(value);
    }
    Ok(())
}

pub(super) fn set(session: &mut Session, words: Words<'_>) -> Answer {
    let (pairs, []) = words[2..].as_chunks() else { return Err(SYNTAX.into()) };
    let failed = |name: &[u8], why: &str| {
        Failure::naming(
            "ERR CONFIG SET failed (possibly related to argument '{}') - {}",
            &[name, why.as_bytes()],
        )
    };
    if let Some([name, _]) = pairs.iter().find(|[name, _]| !names(name, NODE_MAX_ENTRIES)) {
        return Err(match settings(session).iter().any(|(known, _)| names(name, known)) {
            true => failed(name, "can't set immutable config"),
            false => Failure::naming(
                "ERR Unknown option or number of arguments for CONFIG SET - '{}'",
                &[name],
            ),
        });
    }
    let [[name, value]] = pairs else { return Err(failed(words[2], "duplicate parameter")) };
    let value = args::parse_integer(value)
        .ok_or_else(|| failed(name, "argument couldn't be parsed into an integer"))?;
    let range = "argument must be between 0 and 9223372036854775807 inclusive";
    session.shared.node_max_entries.set(value.try_into().map_err(|_| failed(name, range))?);
    session.out.ok()
}

pub(super) fn reset_stats(session: &mut Session, _: Words<'_>) -> Answer {
    session.shared.reset_stats();
    session.out.ok()
}

pub(super) fn function_flush(session: &mut Session, words: Words<'_>) -> Answer {
    match &words[2..] {
        [mode] if !is_flush_mode(mode) => {
            Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into())
        }
        [] | [_] => session.out.ok(),
        _ => Err(Failure::subcommand_syntax(words)),
    }
}

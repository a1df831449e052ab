//! CONFIG, and FUNCTION FLUSH, which tools send to prepare a server.

use super::keys::is_flush_mode;
use crate::server::args::{self, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::session::Session;
use crate::server::shared::Shared;
use crate::{Durability, Pattern};
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Those that can be set, each with its least value.
fn mutable(shared: &Shared) -> [(&'static str, &AtomicI64, i64); 3] {
    [
        ("slowlog-log-slower-than", &shared.slowlog.threshold, -1),
        ("slowlog-max-len", &shared.slowlog.max_len, 0),
        ("stream-node-max-entries", &shared.node_max_entries, 0),
    ]
}

/// Redis's settings that have a true value here.
fn settings(session: &Session) -> Vec<(&'static str, String)> {
    let (options, store) = (&session.shared.options, session.store());
    let fsync = if store.durability() == Durability::Always { "always" } else { "everysec" };
    let shown = |path: &Option<PathBuf>| {
        path.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    };
    let mut all = vec![
        ("appendfsync", fsync.into()),
        ("appendonly", "yes".into()),
        ("aclfile", shown(&options.acl_file)),
        ("bind", Vec::from_iter(options.addresses.iter().map(ToString::to_string)).join(" ")),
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
        ("timeout", "0".into()),
        ("tls-port", options.tls.as_ref().map_or(0, |tls| tls.port).to_string()),
        ("unixsocket", shown(&options.unix_socket)),
    ];
    all.extend(
        mutable(&session.shared).map(|(name, value, _)| (name, value.load(Relaxed).to_string())),
    );
    all.sort_unstable();
    all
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
    let mut changes = Vec::<(&str, &AtomicI64, Answer<i64>)>::new();
    for [name, word] in pairs {
        let Some((own, setting, least)) =
            mutable(&session.shared).into_iter().find(|(own, ..)| names(name, own))
        else {
            return Err(match settings(session).iter().any(|(known, _)| names(name, known)) {
                true => failed(name, "can't set immutable config"),
                false => Failure::naming(
                    "ERR Unknown option or number of arguments for CONFIG SET - '{}'",
                    &[name],
                ),
            });
        };
        if changes.iter().any(|(other, ..)| *other == own) {
            return Err(failed(name, "duplicate parameter"));
        }
        let value = match args::parse_integer(word) {
            None => Err(failed(name, "argument couldn't be parsed into an integer")),
            Some(value) if value < least => Err(failed(
                name,
                &format!("argument must be between {least} and {} inclusive", i64::MAX),
            )),
            Some(value) => Ok(value),
        };
        changes.push((own, setting, value));
    }
    // All are checked before any is set.
    let checked = changes.into_iter().map(|(_, setting, value)| Ok((setting, value?)));
    checked
        .collect::<Answer<Vec<_>>>()?
        .into_iter()
        .for_each(|(setting, value)| setting.store(value, Relaxed));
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

//! The EXPIRE and TTL families, whose names say their units.

use crate::Timestamp;
use crate::server::args::{self, Options, Words};
use crate::server::failure::Answer;
use crate::server::session::Session;

fn is_in_milliseconds(command: &[u8]) -> bool {
    matches!(command, [b'p' | b'P', ..])
}

/// NX, XX, GT and LT.
fn parse_conditions(words: Words<'_>) -> Answer<[bool; 4]> {
    let (mut options, mut given) = (Options(words), [false; 4]);
    while !options.is_empty() {
        let at = ["NX", "XX", "GT", "LT"].into_iter().position(|name| options.flag(name));
        given[at.ok_or_else(|| options.unknown("ERR Unsupported option {}"))?] = true;
    }
    match given {
        [true, others @ ..] if others.contains(&true) => {
            Err("ERR NX and XX, GT or LT options at the same time are not compatible".into())
        }
        [_, _, true, true] => {
            Err("ERR GT and LT options at the same time are not compatible".into())
        }
        _ => Ok(given),
    }
}

pub(super) fn expire(session: &mut Session, words: Words<'_>) -> Answer {
    let [nx, xx, gt, lt] = parse_conditions(&words[3..])?;
    let command = String::from_utf8_lossy(words[0]).to_lowercase();
    let (store, stream) = (session.store(), session.stream(words[1]));
    let is_set = store.try_transaction(|| -> Answer<bool> {
        let base = if command.ends_with("at") { 0 } else { store.now().as_millis() };
        let at = args::integer(words[2])?
            .checked_mul(if is_in_milliseconds(words[0]) { 1 } else { 1000 })
            .and_then(|ms| ms.checked_add_unsigned(base))
            .ok_or_else(|| format!("ERR invalid expire time in '{command}' command"))?;
        let at = Timestamp::from_millis(at.max(0).unsigned_abs());
        let is_refused = match stream.expires_at()? {
            Some(old) => nx || gt && at <= old || lt && at >= old,
            None => xx || gt,
        };
        Ok(!is_refused && stream.expire_at(at)?)
    })?;
    session.reply_integer(is_set)
}

pub(super) fn ttl(session: &mut Session, words: Words<'_>) -> Answer {
    let (store, stream) = (session.store(), session.stream(words[1]));
    let found = store.transaction(|| Ok((stream.exists()?, stream.expires_at()?, store.now())))?;
    let (true, Some(at), now) = found else {
        return session.reply_integer(if found.0 { -1 } else { -2 });
    };
    let is_relative = words[0].to_ascii_lowercase().ends_with(b"ttl");
    let ms = at.as_millis().saturating_sub(if is_relative { now.as_millis() } else { 0 });
    session.reply_integer(if is_in_milliseconds(words[0]) {
        ms
    } else {
        ms.saturating_add(500) / 1000
    })
}

pub(super) fn persist(session: &mut Session, words: Words<'_>) -> Answer {
    session.reply_integer(session.stream(words[1]).persist()?)
}

//! Commands on streams as a whole.

use crate::Pattern;
use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, SYNTAX};
use crate::server::output::Output;
use crate::server::session::Session;
use crate::server::words::before_zero;
use crate::{Error, Stream};

/// Replies with how many of the keys `call` holds for, all as of one moment and in one commit.
fn count_keys(
    session: &mut Session,
    keys: Words<'_>,
    call: fn(&Stream) -> crate::Result<bool>,
) -> Answer {
    let count = || {
        keys.iter().map(|key| call(&session.stream(key)).map(u64::from)).sum::<crate::Result<u64>>()
    };
    let count = if keys.len() == 1 { count() } else { session.store().transaction(count) };
    session.reply_integer(count?)
}

pub(super) fn del(session: &mut Session, words: Words<'_>) -> Answer {
    count_keys(session, &words[1..], Stream::delete_stream)
}

pub(super) fn exists(session: &mut Session, words: Words<'_>) -> Answer {
    count_keys(session, &words[1..], Stream::exists)
}

pub(super) fn kind(session: &mut Session, words: Words<'_>) -> Answer {
    let exists = session.stream(words[1]).exists()?;
    session.out.status(if exists { "stream" } else { "none" });
    Ok(())
}

pub(super) fn keys(session: &mut Session, words: Words<'_>) -> Answer {
    let mut names = session.store().stream_names()?;
    let pattern = Pattern::new(words[1]);
    names.retain(|name| pattern.matches(name));
    session.out.list(names, Output::bulk);
    Ok(())
}

pub(super) fn scan(session: &mut Session, words: Words<'_>) -> Answer {
    let cursor = args::parse_unsigned(before_zero(words[1])).ok_or("ERR invalid cursor")?;
    let (mut options, mut count, mut pattern, mut wants_streams) =
        (Options(&words[2..]), 10, &b"*"[..], true);
    while !options.is_empty() {
        if let Some(word) = options.value("COUNT") {
            count = Some(args::to_count(args::integer(word)?))
                .filter(|&count| count > 0)
                .ok_or(SYNTAX)?;
        } else if let Some(word) = options.value("TYPE") {
            wants_streams = args::is(word, "stream");
        } else if options.flag("NOVALUES") {
            return Err("ERR NOVALUES option can only be used in HSCAN".into());
        } else {
            pattern = options.expect("MATCH")?;
        }
    }
    let (mut names, next) = session.store().stream_names_page(cursor, count)?;
    let pattern = Pattern::new(pattern);
    names.retain(|name| wants_streams && pattern.matches(name));
    session.out.array(2).bulk(next.to_string()).list(names, Output::bulk);
    Ok(())
}

pub(super) fn rename(session: &mut Session, words: Words<'_>) -> Answer {
    session.stream(words[1]).rename(words[2])?;
    session.out.ok()
}

pub(super) fn renamenx(session: &mut Session, words: Words<'_>) -> Answer {
    match session.stream(words[1]).rename_if_free(words[2]) {
        Err(Error::StreamExists { .. }) => session.reply_integer(0),
        renamed => session.reply_integer(renamed.map(|_| 1)?),
    }
}

pub(super) fn dbsize(session: &mut Session, _: Words<'_>) -> Answer {
    session.reply_integer(session.store().stream_count()?)
}

pub(super) fn is_flush_mode(word: &[u8]) -> bool {
    args::is(word, "SYNC") || args::is(word, "ASYNC")
}

pub(super) fn flush(session: &mut Session, words: Words<'_>) -> Answer {
    if words.len() > 2 || words.get(1).is_some_and(|word| !is_flush_mode(word)) {
        return Err(SYNTAX.into());
    }
    session.store().delete_all()?;
    session.out.ok()
}

pub(super) fn memory_usage(session: &mut Session, words: Words<'_>) -> Answer {
    let mut options = Options(&words[3..]);
    while !options.is_empty() {
        args::non_negative(options.expect("SAMPLES")?, SYNTAX)?;
    }
    let bytes = session.stream(words[2]).stored_bytes()?;
    session.out.optional(bytes.map(|bytes| bytes + words[2].len() as u64), Output::integer);
    Ok(())
}

//! XACK, XNACK and XPENDING.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::session::Session;
use crate::{Error, Group, Nack, PendingFilter, StreamId};

/// For the commands that have one error for a missing key and a missing group.
pub(super) fn in_group<T>(group: &Group, result: crate::Result<T>) -> Answer<T> {
    result.map_err(|error| match error {
        Error::NoSuchStream { .. } | Error::NoSuchGroup { .. } => {
            Failure::no_group(group.stream().name(), group.name())
        }
        other => other.into(),
    })
}

/// For the commands that report a missing key or group before a bad argument.
pub(super) fn after_group<T>(group: &Group, parsed: Answer<T>) -> Answer<T> {
    match parsed {
        Err(_) if !group.exists()? => Err(Failure::no_group(group.stream().name(), group.name())),
        parsed => parsed,
    }
}

pub(super) fn xack(session: &mut Session, words: Words<'_>) -> Answer {
    let group = session.stream(words[1]).group(words[2]);
    session.reply_integer(match args::ids(&words[3..]) {
        Err(_) if !group.exists()? => 0,
        ids => group.ack(ids?)?,
    })
}

fn parse_nack(words: Words<'_>) -> Answer<(Vec<StreamId>, Nack)> {
    let modes = [("SILENT", Nack::silent()), ("FAIL", Nack::fail()), ("FATAL", Nack::fatal())];
    let mode = modes.into_iter().find(|(name, _)| args::is(words[3], name));
    let (_, mut nack) = mode.ok_or("ERR mode must be SILENT, FAIL, or FATAL")?;
    let (mut options, mut ids, mut force) = (Options(&words[4..]), None, false);
    while !options.is_empty() {
        if let Some(count) = options.value("IDS") {
            let count = args::parse_integer(count).filter(|n| (1..=i32::MAX.into()).contains(n));
            let count = args::to_count(count.ok_or("ERR numids must be a positive integer")?);
            ids =
                Some(options.0.split_off(..count).ok_or("ERR number of IDs doesn't match numids")?);
        } else if let Some(count) = options.value("RETRYCOUNT") {
            nack = Nack::deliveries(args::non_negative(
                count,
                "ERR Invalid RETRYCOUNT value, must be >= 0",
            )?);
        } else if options.flag("FORCE") {
            force = true;
        } else {
            return Err(options.unknown("ERR Unrecognized XNACK option '{}'"));
        }
    }
    let ids = args::ids(ids.ok_or("ERR syntax error, expected IDS keyword")?)?;
    Ok((ids, if force { nack.force() } else { nack }))
}

pub(super) fn xnack(session: &mut Session, words: Words<'_>) -> Answer {
    let group = session.stream(words[1]).group(words[2]);
    let (ids, nack) = after_group(&group, parse_nack(words))?;
    session.reply_integer(in_group(&group, group.nack(ids, nack))?)
}

fn parse_filter(words: Words<'_>) -> Answer<PendingFilter> {
    if !(6..=9).contains(&words.len()) {
        return Err(SYNTAX.into());
    }
    let mut options = Options(&words[3..]);
    let min_idle = options.value("IDLE").map_or(Ok(0), args::integer)?;
    // Like Redis, this ignores words after the consumer.
    let [start, end, count, rest @ ..] = options.0 else { return Err(SYNTAX.into()) };
    let filter = PendingFilter::new().count(args::to_count(args::integer(count)?));
    let filter = filter.min_idle(args::to_duration(min_idle)).range(args::range(start, end)?);
    Ok(rest.first().into_iter().fold(filter, PendingFilter::consumer))
}

pub(super) fn xpending(session: &mut Session, words: Words<'_>) -> Answer {
    let (group, out) = (session.stream(words[1]).group(words[2]), &mut session.out);
    if words.len() > 3 {
        let pending = in_group(&group, group.pending(parse_filter(words)?))?;
        out.list(pending, |out, entry| {
            match &entry.consumer {
                Some(owner) => {
                    out.array(4).id(entry.id).bulk(owner).integer(entry.idle.as_millis())
                }
                None => out.array(4).id(entry.id).bulk("").integer(-1),
            }
            .integer(entry.deliveries)
        });
        return Ok(());
    }
    let summary = in_group(&group, group.pending_summary())?;
    out.array(4).integer(summary.count);
    match summary.bounds {
        Some((first, last)) => {
            out.id(first).id(last).list(summary.consumers, |out, (name, count)| {
                out.array(2).bulk(name).bulk(count.to_string())
            })
        }
        None => out.null().null().null_array(),
    };
    Ok(())
}

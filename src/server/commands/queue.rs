//! The subcommands of STREAMLOG that make a stream a job queue.

use crate::server::acl::{Access, Denial};
use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::session::Session;
use crate::{DeliveryRule, Group, Pattern, Redrive, Timestamp};
use std::time::Duration;

/// How many entries SCHEDULED and WAITING list without a COUNT.
const LISTED: usize = 100;

fn group_of(session: &Session, words: Words<'_>) -> Group {
    session.stream(words[2]).group(words[3])
}

fn count(options: &mut Options<'_>) -> Answer<Option<usize>> {
    options
        .value("COUNT")
        .map(|word| args::positive(word, "ERR COUNT must be a positive integer"))
        .transpose()
}

/// For a list whose only option is COUNT.
fn listed(words: Words<'_>) -> Answer<usize> {
    let mut options = Options(words);
    let count = count(&mut options)?.unwrap_or(LISTED);
    options.is_empty().then_some(count).ok_or_else(|| SYNTAX.into())
}

pub(super) fn schedule(session: &mut Session, words: Words<'_>) -> Answer {
    let (stream, mut options) = (session.stream(words[2]), Options(&words[3..]));
    let due = match options.value("AT") {
        Some(word) => Timestamp::from_millis(args::amount(word, "AT")?),
        None => session
            .store()
            .now()
            .saturating_add(Duration::from_millis(args::amount(options.expect("IN")?, "IN")?)),
    };
    let (fields, []) = options.0.as_chunks() else {
        return Err(Failure::arity("streamlog|schedule"));
    };
    session.out.bulk(
        stream.schedule_at(due, fields.iter().map(|[name, value]| (name, value)))?.to_string(),
    );
    Ok(())
}

pub(super) fn unschedule(session: &mut Session, words: Words<'_>) -> Answer {
    let token = str::from_utf8(words[3]).ok().and_then(|text| text.parse().ok());
    let token = token.ok_or("ERR this is no token of STREAMLOG SCHEDULE")?;
    session.reply_integer(session.stream(words[2]).unschedule(token)?)
}

pub(super) fn scheduled(session: &mut Session, words: Words<'_>) -> Answer {
    let count = listed(&words[3..])?;
    let entries = session.stream(words[2]).scheduled(count)?;
    session.out.long_list(entries, |out, entry| {
        out.array(3)
            .bulk(entry.token.to_string())
            .integer(entry.due.as_millis())
            .array(2 * entry.fields.len());
        entry.fields.iter().fold(out, |out, (name, value)| out.bulk(name).bulk(value))
    });
    Ok(())
}

fn parse_delivery(words: Words<'_>) -> Answer<DeliveryRule> {
    let (mut options, mut rule) = (Options(words), DeliveryRule::new());
    let time = |word, name| args::amount(word, name).map(Duration::from_millis);
    while !options.is_empty() {
        rule = if rule.ack_wait.is_none()
            && let Some(wait) = options.value("ACKWAIT")
        {
            rule.ack_wait(time(wait, "ACKWAIT")?)
        } else if rule.backoff.is_none()
            && let Some([first, max]) = options.values("BACKOFF")
        {
            rule.backoff(time(first, "BACKOFF")?, time(max, "BACKOFF")?)
        } else if rule.order_by.is_none()
            && let Some(field) = options.value("ORDERBY")
        {
            rule.order_by(field)
        } else if rule.filter.is_none()
            && let Some([field, count]) = options.values("FILTER")
        {
            let count = args::positive(count, "ERR FILTER needs a positive number of values")?;
            rule.filter(
                field,
                options.0.split_off(..count).ok_or("ERR FILTER has fewer values than it says")?,
            )
        } else {
            return Err(SYNTAX.into());
        };
    }
    Ok(rule)
}

pub(super) fn delivery(session: &mut Session, words: Words<'_>) -> Answer {
    let group = group_of(session, words);
    match &words[4..] {
        [] => {
            session.out.optional(group.delivery()?, |out, rule| {
                out.map(4)
                    .bulk("ackwait")
                    .optional(rule.ack_wait, |out, wait| out.integer(wait.as_millis()));
                out.bulk("backoff").optional(rule.backoff, |out, backoff| {
                    out.list([backoff.first, backoff.max], |out, time| {
                        out.integer(time.as_millis())
                    })
                });
                out.bulk("orderby").optional(rule.order_by, |out, field| out.bulk(field));
                out.bulk("filter").optional(rule.filter, |out, filter| {
                    out.array(2)
                        .bulk(filter.field)
                        .list(filter.values, |out, value| out.bulk(value))
                })
            });
            return Ok(());
        }
        [word] if args::is(word, "OFF") => group.set_delivery(None)?,
        options => group.set_delivery(parse_delivery(options)?)?,
    }
    session.out.ok()
}

pub(super) fn touch(session: &mut Session, words: Words<'_>) -> Answer {
    let kept = group_of(session, words).consumer(words[4]).touch(args::ids(&words[5..])?)?;
    session.out.list(kept, |out, id| out.id(id));
    Ok(())
}

pub(super) fn redrive(session: &mut Session, words: Words<'_>) -> Answer {
    let (mut options, mut how) = (Options(&words[4..]), Redrive::new());
    while !options.is_empty() {
        how = match count(&mut options)? {
            Some(count) => how.count(count as u64),
            None => options.flag("ALLGROUPS").then(|| how.to_all_groups()).ok_or(SYNTAX)?,
        };
    }
    let group = group_of(session, words);
    if group.dead_letter()?.is_some_and(|rule| !session.user.may_access(&rule.target, Access::BOTH))
    {
        return Err(Failure::denied(&session.user.name, Denial::Key));
    }
    session.reply_integer(group.redrive(how)?)
}

pub(super) fn waiting(session: &mut Session, words: Words<'_>) -> Answer {
    let count = listed(&words[4..])?;
    session.out.long_list(group_of(session, words).waiting(count)?, |out, entry| {
        out.array(3)
            .id(entry.id)
            .optional(entry.due, |out, due| out.integer(due.as_millis()))
            .integer(entry.deliveries)
    });
    Ok(())
}

pub(super) fn feed_rule(session: &mut Session, words: Words<'_>) -> Answer {
    session
        .out
        .optional(session.stream(words[2]).feed()?, |out, pattern| out.bulk(pattern.as_bytes()));
    Ok(())
}

pub(super) fn pause(session: &mut Session, words: Words<'_>) -> Answer {
    group_of(session, words).pause()?;
    session.out.ok()
}

pub(super) fn resume(session: &mut Session, words: Words<'_>) -> Answer {
    group_of(session, words).resume()?;
    session.out.ok()
}

pub(super) fn feed(session: &mut Session, words: Words<'_>) -> Answer {
    session.stream(words[2]).set_feed(match &words[3..] {
        [] => Some(Pattern::new("*")),
        [word, pattern] if args::is(word, "MATCH") => Some(Pattern::new(pattern)),
        [word] if args::is(word, "OFF") => None,
        _ => return Err(SYNTAX.into()),
    })?;
    session.out.ok()
}

/// XINFO GROUPS cannot have these, since some clients refuse a field that Redis lacks.
pub(super) fn groups(session: &mut Session, words: Words<'_>) -> Answer {
    let groups = session.stream(words[2]).groups()?;
    session.out.list(groups, |out, group| {
        let counts = [
            ("backlog", group.backlog),
            ("pending", group.pending),
            ("scheduled", group.scheduled),
            ("waiting", group.waiting),
            ("dead", group.dead),
            ("missed", group.missed),
            ("paused", group.is_paused.into()),
        ];
        out.map(1 + counts.len()).bulk("name").bulk(group.name);
        counts.into_iter().fold(out, |out, (name, count)| out.bulk(name).integer(count))
    });
    Ok(())
}

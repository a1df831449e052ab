//! XRANGE, XLEN, the deletes, and XSETID.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, SYNTAX};
use crate::server::output::Order;
use crate::server::session::Session;
use crate::{CounterConflict, Counters, Deletion, Refs};

pub(super) fn xrange(session: &mut Session, words: Words<'_>) -> Answer {
    range(session, words, Order::OldestFirst)
}

pub(super) fn xrevrange(session: &mut Session, words: Words<'_>) -> Answer {
    range(session, words, Order::NewestFirst)
}

fn range(session: &mut Session, words: Words<'_>, order: Order) -> Answer {
    let ids = match order {
        Order::OldestFirst => args::range(words[2], words[3])?,
        Order::NewestFirst => args::range(words[3], words[2])?,
    };
    let (mut options, mut count) = (Options(&words[4..]), usize::MAX);
    while !options.is_empty() {
        count = args::to_count(args::integer(options.expect("COUNT")?)?);
    }
    let stream = session.stream(words[1]);
    if count == 0 && stream.exists()? {
        session.out.null_array();
        return Ok(());
    }
    session.out.entries(stream.range(ids)?, order, count)
}

pub(super) fn xlen(session: &mut Session, words: Words<'_>) -> Answer {
    session.reply_integer(session.stream(words[1]).len()?)
}

pub(super) fn xdel(session: &mut Session, words: Words<'_>) -> Answer {
    let stream = session.stream(words[1]);
    // Redis looks for the key before it looks at the IDs.
    session.reply_integer(match args::ids(&words[2..]) {
        Err(_) if !stream.exists()? => 0,
        ids => stream.delete_entries(ids?)?,
    })
}

fn delete_options(words: Words<'_>) -> Answer<(Refs, Words<'_>)> {
    let (mut options, mut refs, mut ids) = (Options(words), None, None);
    while !options.is_empty() {
        if let Some(count) = options.value("IDS") {
            let count = args::positive(count, "ERR Number of IDs must be a positive integer")?;
            let given = options.0.split_off(..count);
            ids =
                Some(given.ok_or("ERR The `numids` parameter must match the number of arguments")?);
        } else {
            let mode = options.next().and_then(args::parse_refs).filter(|_| refs.is_none());
            refs = Some(mode.ok_or(SYNTAX)?);
        }
    }
    Ok((refs.unwrap_or_default(), ids.ok_or("ERR IDS option is required")?))
}

pub(super) fn xdelex(session: &mut Session, words: Words<'_>) -> Answer {
    let ((refs, ids), stream) = (delete_options(&words[2..])?, session.stream(words[1]));
    let outcomes = match args::ids(ids) {
        Err(_) if !stream.exists()? => vec![Deletion::NotFound; ids.len()],
        ids => stream.delete_entries_with(ids?, refs)?,
    };
    reply_deletions(session, outcomes)
}

pub(super) fn xackdel(session: &mut Session, words: Words<'_>) -> Answer {
    let ((refs, ids), group) =
        (delete_options(&words[3..])?, session.stream(words[1]).group(words[2]));
    let outcomes = match args::ids(ids) {
        Err(_) if !group.exists()? => vec![Deletion::NotFound; ids.len()],
        ids => group.ack_and_delete(ids?, refs)?,
    };
    reply_deletions(session, outcomes)
}

fn reply_deletions(session: &mut Session, outcomes: Vec<Deletion>) -> Answer {
    session.out.list(outcomes, |out, outcome| match outcome {
        Deletion::Deleted => out.integer(1),
        Deletion::NotFound => out.integer(-1),
        Deletion::StillReferenced => out.integer(2),
    });
    Ok(())
}

pub(super) fn xsetid(session: &mut Session, words: Words<'_>) -> Answer {
    let last_id = args::id(words[2])?;
    let (mut options, mut counters) = (Options(&words[3..]), Counters::new(last_id));
    while !options.is_empty() {
        counters = match options.value("ENTRIESADDED") {
            Some(word) => counters
                .entries_added(args::non_negative(word, "ERR entries_added must be positive")?),
            None => match args::id(options.expect("MAXDELETEDID")?)? {
                id if id > last_id => return Err(CounterConflict::BelowGivenMaxDeleted.into()),
                id => counters.max_deleted_id(id),
            },
        };
    }
    session.stream(words[1]).set_counters(counters)?;
    session.out.ok()
}

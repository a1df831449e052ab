//! XCLAIM and XAUTOCLAIM.

use super::pending::{after_group, in_group};
use crate::server::args::{self, Options, Words};
use crate::server::failure::Answer;
use crate::server::output::Output;
use crate::server::session::Session;
use crate::{AutoClaim, AutoClaimed, Claim, StreamId, Timestamp};
use std::time::Duration;

/// The highest COUNT that Redis's XAUTOCLAIM takes.
const MAX_COUNT: u64 = i64::MAX as u64 / 16;

/// The IDs, the options, and whether JUSTID is given.
fn parse_claim(words: Words<'_>) -> Answer<(Vec<StreamId>, Claim, bool)> {
    let min_idle = args::integer_or(words[4], "ERR Invalid min-idle-time argument for XCLAIM")?;
    let ids: Vec<_> = words[5..].iter().map_while(|word| args::id(word).ok()).collect();
    let (mut options, mut claim) =
        (Options(&words[5 + ids.len()..]), Claim::new(args::to_duration(min_idle)));
    let (mut deliveries, mut just_id) = (None, false);
    // `None` for a negative number.
    let number = |word: &[u8], option: &str| {
        let number =
            args::integer_or(word, &format!("ERR Invalid {option} option argument for XCLAIM"));
        number.map(|number| u64::try_from(number).ok())
    };
    while !options.is_empty() {
        if let Some(word) = options.value("IDLE") {
            claim = claim.idle(Duration::from_millis(number(word, "IDLE")?.unwrap_or(0)));
        } else if let Some(word) = options.value("TIME") {
            claim = claim
                .delivered_at(Timestamp::from_millis(number(word, "TIME")?.unwrap_or(u64::MAX)));
        } else if let Some(word) = options.value("RETRYCOUNT") {
            deliveries = number(word, "RETRYCOUNT")?;
        } else if let Some(word) = options.value("LASTID") {
            claim = claim.raise_cursor(args::id(word)?);
        } else if options.flag("FORCE") {
            claim = claim.force();
        } else if options.flag("JUSTID") {
            just_id = true;
        } else {
            return Err(options.unknown("ERR Unrecognized XCLAIM option '{}'"));
        }
    }
    Ok((ids, deliveries.into_iter().fold(claim, Claim::deliveries), just_id))
}

pub(super) fn xclaim(session: &mut Session, words: Words<'_>) -> Answer {
    let group = session.stream(words[1]).group(words[2]);
    let ((ids, claim, just_id), consumer) =
        (after_group(&group, parse_claim(words))?, group.consumer(words[3]));
    if just_id {
        session.out.list(in_group(&group, consumer.claim_ids(ids, claim))?, Output::id);
    } else {
        session.out.long_list(in_group(&group, consumer.claim(ids, claim))?, |out, entry| {
            out.entry(&entry)
        });
    }
    Ok(())
}

pub(super) fn xautoclaim(session: &mut Session, words: Words<'_>) -> Answer {
    let min_idle = args::integer_or(words[4], "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let mut claim = AutoClaim::new(args::to_duration(min_idle)).start(args::range_start(words[5])?);
    let (mut options, mut just_id) = (Options(&words[6..]), false);
    while !options.is_empty() {
        if options.flag("JUSTID") {
            just_id = true;
            continue;
        }
        let count = args::parse_integer(options.expect("COUNT")?).map(args::to_count);
        let count = count.filter(|&count| (1..=MAX_COUNT).contains(&(count as u64)));
        claim = claim.count(count.ok_or("ERR COUNT must be > 0")?);
    }
    let group = session.stream(words[1]).group(words[2]);
    let (consumer, out) = (group.consumer(words[3]), &mut session.out);
    if just_id {
        reply(out, in_group(&group, consumer.auto_claim_ids(claim))?, Output::id);
    } else {
        reply(out, in_group(&group, consumer.auto_claim(claim))?, |out, entry| out.entry(&entry));
    }
    Ok(())
}

fn reply<T: Send + Sync + 'static>(
    out: &mut Output,
    found: AutoClaimed<T>,
    put: fn(&mut Output, T) -> &mut Output,
) {
    out.array(3)
        .id(found.next.unwrap_or_default())
        .long_list(found.claimed, put)
        .list(found.removed, Output::id);
}

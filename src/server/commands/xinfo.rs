//! XINFO.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, NO_SUCH_KEY};
use crate::server::output::{Order, Output};
use crate::server::session::Session;
use crate::{Entry, Group, GroupInfo, PendingFilter, Stream, StreamInfo, Timestamp};

const DEFAULT_COUNT: usize = 10;

/// The COUNT of a FULL request.
fn parse_full(words: Words<'_>) -> Answer<usize> {
    let mut options = Options(&words[3..]);
    let (is_full, count) = (options.flag("FULL"), options.value("COUNT"));
    if !is_full || !options.is_empty() {
        return Err(Failure::subcommand_syntax(words));
    }
    Ok(match count.map_or(Ok(-1), args::integer)? {
        ..0 => DEFAULT_COUNT,
        0 => usize::MAX,
        count => args::to_count(count),
    })
}

pub(super) fn stream(session: &mut Session, words: Words<'_>) -> Answer {
    let stream = session.stream(words[2]);
    if words.len() == 3 {
        let info = stream.info()?;
        let out = put_head(&mut session.out, &info, 3).bulk("groups").integer(info.groups);
        out.bulk("first-entry").optional(info.first_entry.as_ref(), Output::entry);
        out.bulk("last-entry").optional(info.last_entry.as_ref(), Output::entry);
        return Ok(());
    }
    session.store().clone().try_transaction(|| {
        stream.exists()?.then_some(()).ok_or(NO_SUCH_KEY)?;
        put_full(&mut session.out, &stream, parse_full(words)?)
    })
}

/// The fields that both forms have, in a map with `more` to come.
fn put_head<'a>(out: &'a mut Output, info: &StreamInfo, more: usize) -> &'a mut Output {
    // There is no radix tree. Tools expect these to grow as Redis's do.
    let nodes = info.len.div_ceil(100);
    let keys = info.idempotency;
    out.map(13 + more).bulk("length").integer(info.len);
    out.bulk("radix-tree-keys").integer(nodes).bulk("radix-tree-nodes").integer(nodes + 1);
    out.bulk("last-generated-id").id(info.last_id);
    out.bulk("max-deleted-entry-id").id(info.max_deleted_id);
    out.bulk("entries-added").integer(info.entries_added);
    out.bulk("recorded-first-entry-id").id(info
        .first_entry
        .as_ref()
        .map(Entry::id)
        .unwrap_or_default());
    out.bulk("idmp-duration")
        .integer(keys.duration.as_secs())
        .bulk("idmp-maxsize")
        .integer(keys.max_keys);
    out.bulk("pids-tracked").integer(keys.producers).bulk("iids-tracked").integer(keys.keys);
    out.bulk("iids-added").integer(keys.keys_added).bulk("iids-duplicates").integer(keys.duplicates)
}

fn put_full(out: &mut Output, stream: &Stream, count: usize) -> Answer {
    put_head(out, &stream.info()?, 2).bulk("entries").entries(
        stream.range(..)?,
        Order::OldestFirst,
        count,
    )?;
    let groups = stream.groups()?;
    out.bulk("groups").array(groups.len());
    groups.iter().try_for_each(|info| put_full_group(out, &stream.group(&info.name), info, count))
}

fn put_position<'a>(out: &'a mut Output, info: &GroupInfo) -> &'a mut Output {
    out.bulk("last-delivered-id").id(info.cursor);
    out.bulk("entries-read")
        .optional(info.entries_read, Output::integer)
        .bulk("lag")
        .integer(info.lag)
}

fn put_full_group(out: &mut Output, group: &Group, info: &GroupInfo, count: usize) -> Answer {
    let first = PendingFilter::new().count(count);
    put_position(out.map(8).bulk("name").bulk(&info.name), info);
    out.bulk("pel-count").integer(info.pending).bulk("nacked-count").integer(info.released);
    out.bulk("pending").list(group.pending(first.clone())?, |out, entry| {
        out.array(4).id(entry.id).bulk(entry.consumer.as_deref().unwrap_or_default());
        out.integer(entry.delivered_at.as_millis()).integer(entry.deliveries)
    });
    let consumers = group.consumers()?;
    out.bulk("consumers").array(consumers.len());
    for consumer in consumers {
        out.map(5)
            .bulk("name")
            .bulk(&consumer.name)
            .bulk("seen-time")
            .integer(consumer.seen_at.as_millis());
        out.bulk("active-time")
            .integer(consumer.active_at.map_or(-1, |at| i128::from(at.as_millis())));
        out.bulk("pel-count").integer(consumer.pending);
        out.bulk("pending").list(
            group.pending(first.clone().consumer(&consumer.name))?,
            |out, entry| {
                out.array(3)
                    .id(entry.id)
                    .integer(entry.delivered_at.as_millis())
                    .integer(entry.deliveries)
            },
        );
    }
    Ok(())
}

pub(super) fn groups(session: &mut Session, words: Words<'_>) -> Answer {
    let groups = session.stream(words[2]).groups()?;
    session.out.list(&groups, |out, info| {
        out.map(6).bulk("name").bulk(&info.name).bulk("consumers").integer(info.consumers);
        put_position(out.bulk("pending").integer(info.pending), info)
    });
    Ok(())
}

pub(super) fn consumers(session: &mut Session, words: Words<'_>) -> Answer {
    let consumers = session.stream(words[2]).group(words[3]).consumers()?;
    let now = session.store().now();
    let ago = |time: Timestamp| now.saturating_duration_since(time).as_millis() as i128;
    session.out.list(consumers, |out, consumer| {
        out.map(4).bulk("name").bulk(&consumer.name).bulk("pending").integer(consumer.pending);
        out.bulk("idle")
            .integer(ago(consumer.seen_at))
            .bulk("inactive")
            .integer(consumer.active_at.map_or(-1, ago))
    });
    Ok(())
}

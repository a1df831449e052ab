//! Runs an [`Op`] on a real store, through the public API.

use super::generate::{KEYS, PRODUCERS};
use super::op::{self, *};
use std::time::Duration;
use streamlog::*;

/// The error's name, for a refusal. A fault of the disk stays an error, since it is no reply.
fn reply(result: Result<String>) -> Result<Reply> {
    match result {
        Err(
            fault @ (Error::Io { .. }
            | Error::OutcomeUnknown(_)
            | Error::Corrupt { .. }
            | Error::Bucket { .. }),
        ) => Err(fault),
        Err(Error::Conflict { last_id: last, .. }) => Ok(Err(format!("Conflict {last}"))),
        Err(error @ Error::Counters(_)) => Ok(Err(format!("{error:?}"))),
        Err(error) => {
            Ok(Err(format!("{error:?}").chars().take_while(|c| c.is_alphabetic()).collect()))
        }
        Ok(text) => Ok(Ok(text)),
    }
}

fn text(value: impl std::fmt::Debug) -> Result<String> {
    Ok(format!("{value:?}"))
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn show(entry: &Entry) -> String {
    entry_text(entry.id(), entry.fields())
}

fn shown(entries: impl Iterator<Item = Result<Entry>>) -> Result<Vec<String>> {
    entries.map(|entry| Ok(show(&entry?))).collect()
}

fn pairs(fields: &op::Fields) -> impl Iterator<Item = (&Vec<u8>, &Vec<u8>)> {
    fields.iter().map(|(name, value)| (name, value))
}

fn trim(spec: TrimSpec) -> Trim {
    let trim = match spec.threshold {
        Threshold::MaxLen(len) => Trim::max_len(len),
        Threshold::MinId(id) => Trim::min_id(id),
    };
    match (spec.limit, spec.approximate) {
        (Some(limit), _) => trim.approximate_up_to(limit),
        (None, true) => trim.approximate(),
        (None, false) => trim,
    }
    .refs(spec.refs)
}

fn append(spec: &AppendSpec) -> Append {
    let options = Append::new().id(spec.id);
    let options = spec.trim.map(trim).into_iter().fold(options, Append::trim);
    let options = match spec.key {
        Some((producer, Some(key))) => options.idempotent(producer, key),
        Some((producer, None)) => options.idempotent_by_content(producer),
        None => options,
    };
    let options = match spec.condition {
        Some(Condition::LastId(id)) => options.if_last_id(id),
        Some(Condition::New) => options.if_new(),
        None => options,
    };
    if spec.existing_only { options.existing_only() } else { options }
}

fn cursor(start: Start, entries_read: Option<u64>) -> Cursor {
    entries_read.map_or(start.into(), |count| start.entries_read(count))
}

/// How a transaction ends without a commit.
enum Abort {
    Chosen(String),
    Fault(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

pub fn run(store: &Store, op: &Op) -> Result<Reply> {
    match op {
        Op::Stream(name, op) => reply(stream_op(&store.stream(name), op)),
        Op::Group(name, group, op) => reply(group_op(&store.stream(name).group(group), op)),
        Op::Read { streams, count } => reply(read(store, streams, *count)),
        Op::ReadGroup(read) => reply(read_group(store, read)),
        Op::DeleteAll => reply(store.delete_all().and_then(text)),
        Op::Batch(ops) => reply(batch(store, ops)),
        Op::Transaction { ops, commit } => {
            let calls = |store: &Store| {
                let replies =
                    text(ops.iter().map(|op| run(store, op)).collect::<Result<Vec<_>>>()?)?;
                if *commit { Ok(replies) } else { Err(Abort::Chosen(replies)) }
            };
            let ended = match ops.len() % 2 {
                0 => store.try_transaction(|| calls(store)),
                _ => store.try_with_transaction(|transaction| calls(transaction)),
            };
            match ended {
                Ok(replies) => Ok(Ok(replies)),
                Err(Abort::Chosen(replies)) => Ok(Err(replies)),
                Err(Abort::Fault(error)) => Err(error),
            }
        }
    }
}

fn read(store: &Store, streams: &[(Key, ReadFrom)], count: usize) -> Result<String> {
    let mut found = Vec::new();
    for (name, range) in store.read(streams.iter().copied(), Read::new().count(count))? {
        let entries = shown(range.clone())?;
        assert_eq!(range.remaining()?, entries.len() as u64);
        let mut lender = range.clone();
        assert_eq!(
            std::iter::from_fn(|| lender.next_ref().map(|e| e.map(show)).transpose())
                .collect::<Result<Vec<_>>>()?,
            entries
        );
        assert!(shown(range.rev())?.iter().rev().eq(&entries));
        found.push((name, entries));
    }
    text(found)
}

fn read_group(store: &Store, read: &GroupRead) -> Result<String> {
    let options = read.claim.map(ms).into_iter().fold(Read::new().count(read.count), Read::claim);
    let options = if read.no_ack { options.no_ack() } else { options };
    let found =
        store.read_group(read.group, read.consumer, read.streams.iter().copied(), options)?;
    let row = |row: &Delivery| {
        (row.id, row.entry.as_ref().map(show), row.idle.as_millis(), row.prior_deliveries)
    };
    let found = Vec::from_iter(
        found.iter().map(|(name, rows)| (name, Vec::from_iter(rows.iter().map(row)))),
    );
    // It shows whether dead letters found room.
    let last_letter = |(name, _): &(Key, Fetch)| {
        let rule = store.stream(name).group(read.group).dead_letter()?;
        rule.map(|rule| store.stream(rule.target).last_id()).transpose()
    };
    text((found, read.streams.iter().map(last_letter).collect::<Result<Vec<_>>>()?))
}

fn batch(store: &Store, ops: &[Op]) -> Result<String> {
    let mut batch = store.batch();
    for op in ops {
        let (Op::Stream(name, _) | Op::Group(name, ..)) = op else { unreachable!("{op:?}") };
        let stream = store.stream(name);
        let _: &mut Batch = match op {
            Op::Stream(_, StreamOp::Append(spec)) => {
                batch.append_with(&stream, pairs(&spec.fields), append(spec))
            }
            Op::Stream(_, StreamOp::Trim(spec)) => batch.trim(&stream, trim(*spec)),
            Op::Stream(_, StreamOp::Delete(ids, refs)) => {
                batch.delete_entries_with(&stream, ids, *refs)
            }
            Op::Group(_, group, GroupOp::Ack(ids)) => batch.ack(&stream.group(group), ids),
            Op::Group(_, group, GroupOp::AckDelete(ids, refs)) => {
                batch.ack_and_delete(&stream.group(group), ids, *refs)
            }
            Op::Stream(_, StreamOp::Require(Condition::New)) => batch.require_new(&stream),
            Op::Stream(_, StreamOp::Require(Condition::LastId(id))) => {
                batch.require_last_id(&stream, *id)
            }
            Op::Group(_, group, GroupOp::RequirePending(ids)) => {
                batch.require_pending(&stream.group(group), ids)
            }
            other => unreachable!("{other:?}"),
        };
    }
    let done = batch.commit()?;
    text((done.ids, done.acked, done.deleted, done.trimmed))
}

fn stream_op(stream: &Stream, op: &StreamOp) -> Result<String> {
    match *op {
        StreamOp::Append(ref spec) => {
            let done = stream.append_with(pairs(&spec.fields), append(spec))?;
            text((done.id, done.duplicate, done.trimmed))
        }
        StreamOp::AppendMany(ref entries) => text(
            stream.append_many_with_ids(entries.iter().map(|(id, fields)| (*id, pairs(fields))))?,
        ),
        StreamOp::Trim(spec) => text(stream.trim(trim(spec))?),
        StreamOp::Delete(ref ids, refs) => text(stream.delete_entries_with(ids, refs)?),
        StreamOp::SetCounters { last, added, max_deleted } => {
            let counters = Counters::new(last).max_deleted_id(max_deleted);
            text(stream.set_counters(added.into_iter().fold(counters, Counters::entries_added))?)
        }
        StreamOp::ConfigureKeys { seconds, max_keys } => {
            let settings = max_keys.into_iter().fold(Idempotency::new(), Idempotency::max_keys);
            let duration = seconds.map(Duration::from_secs).into_iter();
            text(stream.set_idempotency(duration.fold(settings, Idempotency::duration))?)
        }
        StreamOp::RecordKey(producer, key, id) => {
            text(stream.record_idempotency_key(producer, key, id)?)
        }
        StreamOp::Range { first, last, count, ends } => {
            let mut range = stream.range(first..=last)?;
            let take = |n| if ends >> (n % 64) & 1 == 1 { range.next_back() } else { range.next() };
            let taken = shown((0..count).map_while(take))?;
            text((taken, range.remaining()?))
        }
        StreamOp::Get(id) => text(stream.get(id)?.as_ref().map(show)),
        StreamOp::Create => text(stream.create()?),
        StreamOp::Drop => text(stream.delete_stream()?),
        StreamOp::Rename { to, replace: true } => stream.rename(to).and(text(())),
        StreamOp::Rename { to, replace: false } => stream.rename_if_free(to).and(text(())),
        StreamOp::ExpireAt(at) => text(stream.expire_at(Timestamp::from_millis(at))?),
        StreamOp::SetRetention(rule) => text(stream.set_retention(rule)?),
        StreamOp::Require(_) => unreachable!("{op:?}"),
        StreamOp::Persist => text(stream.persist()?),
    }
}

fn group_op(group: &Group, op: &GroupOp) -> Result<String> {
    let strings = |ids: Vec<StreamId>| ids.iter().map(StreamId::to_string).collect::<Vec<_>>();
    match *op {
        GroupOp::Create { start, entries_read, existing_only } => {
            let create = if existing_only {
                Stream::create_group_existing_only
            } else {
                Stream::create_group
            };
            create(group.stream(), group.name(), cursor(start, entries_read)).and(text(()))
        }
        GroupOp::SetCursor { start, entries_read } => {
            text(group.set_cursor(cursor(start, entries_read))?)
        }
        GroupOp::Destroy => text(group.delete()?),
        GroupOp::CreateConsumer(name) => text(group.consumer(name).create()?),
        GroupOp::DeleteConsumer(name) => text(group.consumer(name).delete()?),
        GroupOp::Retire(name) => text(group.consumer(name).retire()?),
        GroupOp::SetDeadLetter(rule) => {
            text(group.set_dead_letter(rule.map(|(max, to)| DeadLetter::new(max, to)))?)
        }
        GroupOp::RequirePending(_) => unreachable!("{op:?}"),
        GroupOp::Ack(ref ids) => text(group.ack(ids)?),
        GroupOp::AckDelete(ref ids, refs) => text(group.ack_and_delete(ids, refs)?),
        GroupOp::Nack { ref ids, mode, force } => {
            let how = match mode {
                NackMode::Silent => Nack::silent(),
                NackMode::Fail => Nack::fail(),
                NackMode::Fatal => Nack::fatal(),
                NackMode::Set(count) => Nack::deliveries(count),
            };
            text(group.nack(ids, if force { how.force() } else { how })?)
        }
        GroupOp::Claim(name, ref ids, spec) => {
            let how = Claim::new(ms(spec.min_idle)).raise_cursor(spec.last_id);
            let how = spec.idle.map(ms).into_iter().fold(how, Claim::idle);
            let how =
                spec.time.map(Timestamp::from_millis).into_iter().fold(how, Claim::delivered_at);
            let how = spec.deliveries.into_iter().fold(how, Claim::deliveries);
            let how = if spec.force { how.force() } else { how };
            match spec.just_id {
                true => text(strings(group.consumer(name).claim_ids(ids, how)?)),
                false => text(shown(group.consumer(name).claim(ids, how)?.into_iter().map(Ok))?),
            }
        }
        GroupOp::AutoClaim { consumer, min_idle, start, count, just_id } => {
            let how = AutoClaim::new(ms(min_idle)).start(start).count(count);
            if just_id {
                let found = group.consumer(consumer).auto_claim_ids(how)?;
                return text((found.next, strings(found.claimed), found.removed));
            }
            let found = group.consumer(consumer).auto_claim(how)?;
            text((found.next, shown(found.claimed.into_iter().map(Ok))?, found.removed))
        }
        GroupOp::Pending { first, last, count, consumer, min_idle } => {
            let filter =
                PendingFilter::new().range(first..=last).count(count).min_idle(ms(min_idle));
            let pending =
                group.pending(consumer.into_iter().fold(filter, PendingFilter::consumer))?;
            text(pending.into_iter().map(pending_row).collect::<Vec<_>>())
        }
    }
}

fn pending_row(p: PendingEntry) -> (StreamId, Option<Name>, u64, u128, u64) {
    (p.id, p.consumer, p.delivered_at.as_millis(), p.idle.as_millis(), p.deliveries)
}

/// Makes a call only to see its result, and undoes it.
fn peek<T>(store: &Store, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut seen = None;
    let undone = store.try_transaction(|| {
        seen = Some(call()?);
        Err::<(), _>(Abort::Chosen(String::new()))
    });
    match undone {
        Err(Abort::Fault(error)) => Err(error),
        _ => Ok(seen.unwrap()),
    }
}

/// Everything that can be observed, a line at a time. `Model::describe` gives the same.
pub fn describe(store: &Store) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for name in store.stream_names()? {
        let stream = store.stream(&name);
        let info = stream.info()?;
        let [first, last] =
            [&info.first_entry, &info.last_entry].map(|entry| entry.as_ref().map(show));
        let expires_at = info.expires_at.map(Timestamp::as_millis);
        let head = (
            info.len,
            info.last_id,
            info.entries_added,
            info.max_deleted_id,
            expires_at,
            first,
            last,
        );
        let k = info.idempotency;
        let keys =
            (k.duration.as_secs(), k.max_keys, k.producers, k.keys, k.keys_added, k.duplicates);
        lines.push(format!("stream {name:?} {head:?} {keys:?} {:?}", stream.retention()?));
        lines.extend(shown(stream.range(..)?)?);
        lines.push(format!("keys {:?}", known_keys(store, &stream, k.keys)?));
        for info in stream.groups()? {
            describe_group(store, &stream.group(&info.name), &info, &mut lines)?;
        }
    }
    Ok(lines)
}

fn known_keys(store: &Store, stream: &Stream, count: u64) -> Result<Vec<(Key, Key, StreamId)>> {
    let mut known = Vec::new();
    for (producer, key) in
        PRODUCERS.into_iter().flat_map(|p| KEYS.map(|k| (p, k))).filter(|_| count > 0)
    {
        match peek(store, || {
            stream.append_with([("", "")], Append::new().idempotent(producer, key))
        }) {
            Ok(appended) => {
                known.extend(appended.duplicate.then_some((producer, key, appended.id)))
            }
            Err(Error::IdsExhausted) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(known)
}

fn describe_group(
    store: &Store,
    group: &Group,
    info: &GroupInfo,
    lines: &mut Vec<String>,
) -> Result<()> {
    let head =
        (info.cursor, info.entries_read, info.lag, info.backlog, info.pending, info.released);
    let rule = group.dead_letter()?.map(|rule| (rule.max_deliveries, rule.target));
    lines.push(format!("group {:?} {head:?} {rule:?}", info.name));
    let (consumers, pending) = (group.consumers()?, group.pending(PendingFilter::new())?);
    let summary = group.pending_summary()?;
    let owners = consumers.iter().filter(|c| c.pending > 0).map(|c| (c.name.clone(), c.pending));
    assert_eq!(summary.consumers, owners.collect::<Vec<_>>());
    assert_eq!(summary.bounds, pending.first().zip(pending.last()).map(|(a, b)| (a.id, b.id)));
    assert_eq!((summary.count, info.consumers), (pending.len() as u64, consumers.len() as u64));
    for c in consumers {
        let times = (c.seen_at.as_millis(), c.active_at.map(Timestamp::as_millis));
        lines.push(text((c.name, c.pending, times))?);
    }
    lines.extend(pending.into_iter().map(|p| format!("{:?}", pending_row(p))));
    let order = peek(store, || {
        group.set_cursor(StreamId::MAX)?;
        group.set_dead_letter(None)?;
        group.consumer("observer").read(Read::new().claim(ms(0)))
    })?;
    lines.push(format!("claim order {:?}", order.iter().map(Entry::id).collect::<Vec<_>>()));
    Ok(())
}

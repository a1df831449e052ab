//! XREAD and XREADGROUP.

use crate::server::args::{self, Options, Words};
use crate::server::failure::{Answer, Failure, SYNTAX};
use crate::server::output::{Order, Output, Protocol};
use crate::server::session::{Blocked, Session};
use crate::server::words::before_zero;
use crate::{Delivery, Error, Fetch, Name, Range, Read, ReadFrom, Start, Timestamp, Via};

/// The most memory that the entries of one XREADGROUP take.
const MAX_REPLY: usize = 256 << 20;
/// A larger `MAXSIZE` of XREAD counts as this.
const MAX_MEASURED: usize = 64 << 20;

struct Request<'a> {
    read: Read,
    /// The group and the consumer.
    group: Option<[&'a [u8]; 2]>,
    claims: bool,
    max_size: Option<usize>,
    keys: Words<'a>,
    ids: Words<'a>,
}

fn parse(words: Words<'_>, now: Timestamp) -> Answer<Request<'_>> {
    let is_group = args::is(words[0], "XREADGROUP");
    let only_for_groups = |option: &str| match is_group {
        true => Ok(()),
        false => Err(format!(
            "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
        )),
    };
    let (mut options, mut read, mut group, mut claims) =
        (Options(&words[1..]), Read::new().max_total_bytes(MAX_REPLY), None, false);
    let (mut count, mut max_count, mut max_size) = (0, usize::MAX, None);
    while options.0.len() < 2 || !options.flag("STREAMS") {
        if let Some(word) = options.value("COUNT") {
            count = args::to_count(args::integer(word)?);
            read = read.count(if count == 0 { usize::MAX } else { count });
        } else if let Some(word) = options.value("MAXCOUNT") {
            max_count = args::positive(word, "ERR MAXCOUNT must be a positive integer")?;
        } else if let Some(word) = options.value("MAXSIZE") {
            max_size = Some(args::positive(word, "ERR MAXSIZE must be a positive integer")?);
        } else if let Some(word) = options.value("BLOCK") {
            let timeout = args::timeout(word, now)?;
            read = if timeout.is_zero() { read.block_forever() } else { read.block(timeout) };
        } else if let Some(word) = options.value("CLAIM") {
            only_for_groups("CLAIM")?;
            match args::integer_or(word, "ERR min-idle-time is not an integer or out of range")? {
                ..0 => return Err("ERR min-idle-time must be a positive integer".into()),
                min_idle => (read, claims) = (read.claim(args::to_duration(min_idle)), true),
            }
        } else if let Some(names) = options.values("GROUP") {
            only_for_groups("GROUP")?;
            group = Some(names);
        } else {
            options.flag("NOACK").then_some(()).ok_or(SYNTAX)?;
            only_for_groups("NOACK")?;
            read = read.no_ack();
        }
    }
    let (keys, ids) = options.0.split_at(options.0.len() / 2);
    if keys.len() != ids.len() {
        let (command, choices) =
            if is_group { ("xreadgroup", " or '>'") } else { ("xread", ", '+', or '$'") };
        let why = format!("for each stream key an ID{choices} must be specified.");
        return Err(format!("ERR Unbalanced '{command}' list of streams: {why}").into());
    }
    if max_count < count {
        return Err("ERR MAXCOUNT must be greater than or equal to COUNT".into());
    }
    let read = read.max_total_count(max_count).max_reply_size(max_size.unwrap_or(usize::MAX));
    Ok(Request { read, group, claims, max_size, keys, ids })
}

/// None if the request is malformed, and so will be refused.
pub(super) fn keys(words: Words<'_>) -> Words<'_> {
    parse(words, Timestamp::default()).map_or(&[], |request| request.keys)
}

pub(super) fn xread(session: &mut Session, words: Words<'_>) -> Answer {
    let Request { read, max_size, keys, ids, .. } = parse(words, session.store().now())?;
    let from = |word: &&[u8]| match before_zero(word) {
        b"$" => Ok(Start::End.into()),
        b"+" => Ok(ReadFrom::Newest),
        b">" => Err("ERR The > ID can be specified only when calling XREADGROUP using the GROUP \
                     <group> <consumer> option."
            .into()),
        _ => args::id(word).map(ReadFrom::from),
    };
    let from = ids.iter().map(from).collect::<Answer<Vec<_>>>()?;
    let ticket = session.store().begin_read(keys.iter().zip(from), read);
    if ticket.is_blocked() {
        session.blocked = Some(Blocked::Plain { ticket, max_size });
        return Ok(());
    }
    reply_plain(&mut session.out, ticket.wait()?, max_size)
}

fn fetch(word: &[u8]) -> Answer<Fetch> {
    match before_zero(word) {
        b">" => Ok(Fetch::New),
        b"$" | b"+" => Err(Failure::naming(
            "ERR The {} ID is meaningless in the context of XREADGROUP: you want to read the \
             history of this consumer by specifying a proper ID, or use the > ID to get new \
             messages. The {} ID would just return an empty result set.",
            &[word, word],
        )),
        _ => args::id(word).map(Fetch::History),
    }
}

pub(super) fn xreadgroup(session: &mut Session, words: Words<'_>) -> Answer {
    let Request { read, group, claims, keys, ids, .. } = parse(words, session.store().now())?;
    let [group, consumer] = group.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    let mut streams = Vec::with_capacity(keys.len());
    for (at, (key, id)) in keys.iter().zip(ids).enumerate() {
        let fetch = fetch(id).or_else(|failure| {
            // Redis looks for each key's group before it looks at that key's ID.
            for key in &keys[..=at] {
                session
                    .stream(key)
                    .group(group)
                    .exists()?
                    .then_some(())
                    .ok_or_else(|| no_group(key, group))?;
            }
            Err(failure)
        })?;
        streams.push((key, fetch));
    }
    let ticket = session.store().begin_read_group(group, consumer, streams, read);
    if ticket.is_blocked() {
        session.blocked = Some(Blocked::Group { ticket, group: Name::new(group), claims });
        return Ok(());
    }
    reply_group(
        &mut session.out,
        ticket.wait().map_err(|error| group_failure(error, group))?,
        claims,
    );
    Ok(())
}

fn no_group(stream: &[u8], group: &[u8]) -> Failure {
    let mut failure = Failure::no_group(stream, group);
    failure.text.extend_from_slice(b" in XREADGROUP with GROUP option");
    failure
}

pub(in crate::server) fn group_failure(error: Error, group: &[u8]) -> Failure {
    match error {
        Error::NoSuchStream { stream } | Error::NoSuchGroup { stream, .. } => {
            no_group(&stream, group)
        }
        other => other.into(),
    }
}

fn put_stream_count(out: &mut Output, count: usize) {
    match (count, out.protocol) {
        (0, _) => out.null_array(),
        (_, Protocol::Resp2) => out.array(count),
        (_, Protocol::Resp3) => out.map(count),
    };
}

fn put_stream_name<'a>(out: &'a mut Output, name: &Name) -> &'a mut Output {
    if out.protocol == Protocol::Resp2 { out.array(2).bulk(name) } else { out.bulk(name) }
}

/// How many entries of each range it takes to reach `size`. That reads them, so it is bounded.
fn counts_within(found: &[(Name, Range)], size: usize) -> Answer<Vec<usize>> {
    let (mut counts, mut left) = (Vec::new(), size.min(MAX_MEASURED));
    for (_, range) in found {
        let (mut range, mut count) = (range.clone(), 0);
        while left > 0
            && let Some(entry) = range.next_ref()?
        {
            (left, count) = (left.saturating_sub(entry.reply_size()), count + 1);
        }
        counts.push(count);
        if left == 0 {
            break;
        }
    }
    Ok(counts)
}

pub(in crate::server) fn reply_plain(
    out: &mut Output,
    found: Vec<(Name, Range)>,
    max_size: Option<usize>,
) -> Answer {
    let counts = max_size.map(|size| counts_within(&found, size)).transpose()?;
    let len = counts.as_ref().map_or(found.len(), Vec::len);
    put_stream_count(out, len);
    for (at, (name, range)) in found.into_iter().take(len).enumerate() {
        let count = counts.as_ref().map_or(usize::MAX, |counts| counts[at]);
        put_stream_name(out, &name).entries(range, Order::OldestFirst, count)?;
    }
    Ok(())
}

pub(in crate::server) fn reply_group(
    out: &mut Output,
    found: Vec<(Name, Vec<Delivery>)>,
    claims: bool,
) {
    put_stream_count(out, found.len());
    for (name, rows) in found {
        put_stream_name(out, &name).long_list(rows, move |out, row| match &row.entry {
            Some(entry) if claims && row.via != Via::History => out
                .array(4)
                .id(row.id)
                .fields(entry)
                .integer(row.idle.as_millis())
                .integer(row.prior_deliveries),
            Some(entry) => out.entry(entry),
            None => out.array(2).id(row.id).null_array(),
        });
    }
}

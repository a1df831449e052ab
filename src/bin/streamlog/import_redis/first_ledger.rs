//! Recognises the copies in a ledger that version 0.1.0 wrote. Nothing writes such lines any more.
//!
//! That version hashed how it printed its values, so the text is spelled out here as it was then.

use crate::digest::Digest;
use crate::opening::Result;
use streamlog::{Entry, Name, Stream};

pub fn origin(origin: &str) -> Digest {
    Digest::of_bytes(format!("\"{}\"", origin.escape_debug()).as_bytes())
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", Name::new(bytes))
}

fn optional(value: Option<impl ToString>, wrapper: &str) -> String {
    match (value.map(|value| value.to_string()), wrapper) {
        (None, _) => "None".into(),
        (Some(value), "") => format!("Some({value})"),
        (Some(value), _) => format!("Some({wrapper}({value}))"),
    }
}

fn entry(entry: Option<Entry>) -> String {
    let text = |entry: Entry| {
        let fields =
            entry.fields().map(|(name, value)| format!("{}: {}", quoted(name), quoted(value)));
        format!("{} {{{}}}", entry.id(), Vec::from_iter(fields).join(", "))
    };
    optional(entry.map(text), "")
}

/// `None` if the stream has something that that version never imported.
pub fn copy(stream: &Stream) -> Result<Option<Digest>> {
    let (info, mut groups) = (stream.info()?, Vec::new());
    if info.scheduled > 0 || stream.feed()?.is_some() || stream.retention()?.is_some() {
        return Ok(None);
    }
    for info in stream.groups()? {
        let group = stream.group(&info.name);
        if info.is_paused
            || info.waiting > 0
            || group.delivery()?.is_some()
            || group.dead_letter()?.is_some()
        {
            return Ok(None);
        }
        let consumers = group.consumers()?.into_iter().map(|consumer| {
            format!(
                "ConsumerInfo {{ name: {}, pending: {}, seen_at: Timestamp({}), active_at: {} }}",
                quoted(&consumer.name),
                consumer.pending,
                consumer.seen_at,
                optional(consumer.active_at, "Timestamp"),
            )
        });
        groups.push(format!(
            "(GroupInfo {{ name: {}, consumers: {}, pending: {}, released: {}, cursor: {}, \
             entries_read: {}, lag: {}, backlog: {} }}, [{}], None)",
            quoted(&info.name),
            info.consumers,
            info.pending,
            info.released,
            info.cursor,
            optional(info.entries_read, ""),
            info.lag,
            info.backlog,
            Vec::from_iter(consumers).join(", "),
        ));
    }
    let keys = info.idempotency;
    let keys = format!(
        "IdempotencyInfo {{ duration: {}s, max_keys: {}, producers: {}, keys: {}, keys_added: {}, duplicates: {} }}",
        keys.duration.as_secs(),
        keys.max_keys,
        keys.producers,
        keys.keys,
        keys.keys_added,
        keys.duplicates,
    );
    let text = format!(
        "({}, StreamInfo {{ len: {}, last_id: {}, max_deleted_id: {}, entries_added: {}, first_entry: {}, \
         last_entry: {}, groups: {}, expires_at: {}, idempotency: {keys} }}, None, [{}])",
        quoted(stream.name()),
        info.len,
        info.last_id,
        info.max_deleted_id,
        info.entries_added,
        entry(info.first_entry),
        entry(info.last_entry),
        info.groups,
        optional(info.expires_at, "Timestamp"),
        groups.join(", "),
    );
    Ok(Some(Digest::of_bytes(text.as_bytes())))
}

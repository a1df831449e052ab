//! A digest of a stream in the store. Any use of it that an import could undo changes that.

use crate::digest::{Digest, Hasher};
use crate::opening::Result;
use std::time::Duration;
use streamlog::{DeliveryRule, Entry, Group, PendingFilter, Stream};

#[derive(Clone, Copy)]
pub struct Fingerprint {
    pub whole: Digest,
    /// Of the groups, rules and scheduled entries, which take longer to read.
    rest: Digest,
}

fn put_duration(hasher: &mut Hasher, time: Duration) -> &mut Hasher {
    hasher.number(time.as_millis() as u64)
}

fn put_delivery(hasher: &mut Hasher, rule: DeliveryRule) -> &mut Hasher {
    hasher.each(rule.ack_wait, put_duration).each(rule.order_by, Hasher::bytes);
    hasher.each(rule.backoff, |hasher, backoff| {
        hasher.each([backoff.first, backoff.max], put_duration)
    });
    hasher.each(rule.filter, |hasher, filter| {
        hasher.bytes(filter.field).each(filter.values, Hasher::bytes)
    })
}

fn put_group(hasher: &mut Hasher, group: &Group) -> Result<()> {
    hasher.each(group.consumers()?, |hasher, consumer| {
        hasher.bytes(consumer.name).time(consumer.seen_at).each(consumer.active_at, Hasher::time)
    });
    hasher.each(group.pending(PendingFilter::new())?, |hasher, entry| {
        hasher
            .id(entry.id)
            .each(entry.consumer, Hasher::bytes)
            .time(entry.delivered_at)
            .number(entry.deliveries)
    });
    hasher.each(group.dead_letter()?, |hasher, rule| {
        hasher.number(rule.max_deliveries).bytes(rule.target)
    });
    hasher.each(group.delivery()?, put_delivery);
    Ok(())
}

impl Fingerprint {
    pub fn of(stream: &Stream) -> Result<Self> {
        let mut hasher = Hasher::default();
        hasher.each(stream.retention()?, |hasher, rule| {
            hasher.each(rule.max_age, put_duration).each(rule.max_bytes, Hasher::number);
            hasher.each(rule.max_len, Hasher::number).number(rule.acked)
        });
        hasher.each(stream.feed()?, |hasher, pattern| hasher.bytes(pattern.as_bytes()));
        hasher.each(stream.scheduled(usize::MAX)?, |hasher, entry| {
            hasher
                .time(entry.due)
                .each(entry.fields, |hasher, (name, value)| hasher.bytes(name).bytes(value))
        });
        for info in stream.groups()? {
            hasher.bytes(&info.name).id(info.cursor).each(info.entries_read, Hasher::number);
            put_group(
                hasher.number(info.waiting).number(info.is_paused),
                &stream.group(&info.name),
            )?;
        }
        Self::with_rest(stream, hasher.finish())
    }

    /// For a stream that has only been appended to since.
    pub fn after_append(self, stream: &Stream) -> Result<Self> {
        Self::with_rest(stream, self.rest)
    }

    fn with_rest(stream: &Stream, rest: Digest) -> Result<Self> {
        let (info, mut hasher) = (stream.info()?, Hasher::default());
        hasher.bytes(stream.name()).number(info.len).number(info.entries_added);
        hasher.id(info.last_id).id(info.max_deleted_id).each(info.expires_at, Hasher::time);
        for end in [info.first_entry, info.last_entry] {
            hasher.each(end, |hasher, entry: Entry| {
                hasher.id(entry.id()).digest(Digest::of_fields(entry.fields()))
            });
        }
        let keys = info.idempotency;
        put_duration(&mut hasher, keys.duration).number(keys.max_keys).number(keys.keys_added);
        Ok(Self { whole: hasher.digest(rest).finish(), rest })
    }
}

//! Rules, as effects hold them.

use super::codec::{Put, Reader};
use crate::types::time::millis;
use crate::types::{Backoff, DeliveryRule, Filter, Name, Retention};
use std::time::Duration;

pub(super) fn put_retention(out: &mut Vec<u8>, rule: Retention) {
    for limit in [rule.max_age.map(millis), rule.max_bytes, rule.max_len] {
        out.put_option(limit, Vec::put_varint);
    }
    out.push(rule.acked.into());
}

pub(super) fn read_retention(reader: &mut Reader<'_>) -> Option<Retention> {
    Some(Retention {
        max_age: reader.option(read_duration)?,
        max_bytes: reader.option(Reader::varint)?,
        max_len: reader.option(Reader::varint)?,
        acked: reader.flag()?,
    })
}

pub(super) fn put_delivery(out: &mut Vec<u8>, rule: &DeliveryRule) {
    out.put_option(rule.ack_wait.map(millis), Vec::put_varint);
    out.put_option(rule.backoff, |out, Backoff { first, max }| {
        out.put_varint(millis(first));
        out.put_varint(millis(max));
    });
    out.put_option(rule.order_by.as_deref(), Vec::put_bytes);
    out.put_option(rule.filter.as_ref(), |out, Filter { field, values }| {
        out.put_bytes(field);
        out.put_varint(values.len() as u64);
        values.iter().for_each(|value| out.put_bytes(value));
    });
}

pub(super) fn read_delivery(reader: &mut Reader<'_>) -> Option<DeliveryRule> {
    let name = |reader: &mut Reader<'_>| reader.bytes().map(Name::new);
    Some(DeliveryRule {
        ack_wait: reader.option(read_duration)?,
        backoff: reader
            .option(|r| Some(Backoff { first: read_duration(r)?, max: read_duration(r)? }))?,
        order_by: reader.option(name)?,
        filter: reader.option(|r| {
            Some(Filter { field: name(r)?, values: r.list(name)?.into_iter().collect() })
        })?,
    })
}

fn read_duration(reader: &mut Reader<'_>) -> Option<Duration> {
    reader.varint().map(Duration::from_millis)
}

//! All that the server tells of a stream in one reply, beside its entries and pending lists.

use crate::opening::Result;
use redis::{FromRedisValue, Value, from_redis_value};
use std::collections::HashMap;
use streamlog::{Name, StreamId, Timestamp};

/// Whatever changes a stream or a group changes this too.
#[derive(Debug, PartialEq, Eq)]
pub struct Outline {
    pub len: u64,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    pub expires_at: Option<Timestamp>,
    /// How many seconds, and how many keys.
    pub idempotency: Option<(u64, u32)>,
    pub groups: Vec<GroupOutline>,
    /// It tells apart streams that were made with the same IDs.
    first_entry: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct GroupOutline {
    pub name: Name,
    pub cursor: StreamId,
    pub entries_read: Option<u64>,
    pub pending: u64,
    pub consumers: Vec<ConsumerOutline>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ConsumerOutline {
    pub name: Name,
    pub seen_at: Timestamp,
    pub active_at: Option<Timestamp>,
    pending: u64,
}

pub fn id(value: Value) -> Result<StreamId> {
    Ok(from_redis_value::<String>(value)?.parse()?)
}

/// A negative number means none.
fn time(millis: i64) -> Option<Timestamp> {
    u64::try_from(millis).ok().map(Timestamp::from_millis)
}

struct Record(HashMap<String, Value>);

impl Record {
    fn new(value: Value) -> Result<Self> {
        Ok(Self(from_redis_value(value)?))
    }

    fn optional<T: FromRedisValue>(&mut self, name: &str) -> Result<Option<T>> {
        Ok(from_redis_value(self.0.remove(name).unwrap_or(Value::Nil))?)
    }

    fn get<T: FromRedisValue>(&mut self, name: &str) -> Result<T> {
        Ok(self.optional(name)?.ok_or_else(|| format!("the reply to XINFO has no {name}"))?)
    }

    fn name(&mut self) -> Result<Name> {
        self.get::<Vec<u8>>("name").map(Name::new)
    }

    fn list<T>(&mut self, name: &str, parse: fn(Self) -> Result<T>) -> Result<Vec<T>> {
        self.get::<Vec<Value>>(name)?.into_iter().map(|item| parse(Self::new(item)?)).collect()
    }
}

impl Outline {
    /// `info` is the reply to XINFO STREAM FULL, and `expiry` that to PEXPIRETIME.
    pub fn parse(info: Value, expiry: i64) -> Result<Self> {
        let mut info = Record::new(info)?;
        let first_entry = format!("{:?}", info.get::<Value>("entries")?);
        Ok(Self {
            len: info.get("length")?,
            last_id: id(info.get("last-generated-id")?)?,
            max_deleted_id: id(info.get("max-deleted-entry-id")?)?,
            entries_added: info.get("entries-added")?,
            expires_at: time(expiry),
            idempotency: info.optional("idmp-duration")?.zip(info.optional("idmp-maxsize")?),
            groups: info.list("groups", group)?,
            first_entry,
        })
    }
}

fn group(mut info: Record) -> Result<GroupOutline> {
    Ok(GroupOutline {
        name: info.name()?,
        cursor: id(info.get("last-delivered-id")?)?,
        entries_read: info.optional::<i64>("entries-read")?.and_then(|read| read.try_into().ok()),
        pending: info.get("pel-count")?,
        consumers: info.list("consumers", consumer)?,
    })
}

fn consumer(mut info: Record) -> Result<ConsumerOutline> {
    let seen = info.get("seen-time")?;
    Ok(ConsumerOutline {
        name: info.name()?,
        seen_at: time(seen).unwrap_or_default(),
        // Before 7.2 there was one time, which meant both.
        active_at: time(info.optional("active-time")?.unwrap_or(seen)),
        pending: info.get("pel-count")?,
    })
}

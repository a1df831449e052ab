//! All that a server tells of a stream in one reply, beside its entries and pending lists.

use super::reply::Reply;
use super::server::Server;
use crate::digest::Digest;
use crate::opening::Result;
use redis::cmd;
use std::io;
use std::time::SystemTime;
use streamlog::{Name, StreamId, Timestamp};

#[derive(PartialEq, Eq)]
pub struct Outline {
    pub len: u64,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    /// Redis 6.2 does not count them.
    pub entries_added: Option<u64>,
    pub expires_at: Option<Timestamp>,
    /// How many seconds, and how many keys.
    pub idempotency: Option<(u64, u64)>,
    pub first_entry: Option<(StreamId, Digest)>,
    pub groups: Vec<GroupOutline>,
    /// How many idempotency keys it has, none of which it shows.
    pub hidden_keys: u64,
}

#[derive(PartialEq, Eq)]
pub struct GroupOutline {
    pub name: Name,
    pub cursor: StreamId,
    pub entries_read: Option<u64>,
    pub pending: u64,
    pub consumers: Vec<ConsumerOutline>,
}

#[derive(PartialEq, Eq)]
pub struct ConsumerOutline {
    pub name: Name,
    pub seen_at: Timestamp,
    pub active_at: Option<Timestamp>,
    /// With its time of delivery.
    pub first_pending: Option<(StreamId, Timestamp)>,
    pending: u64,
}

/// An entry as a server gives it.
pub struct Row {
    pub id: StreamId,
    /// Names and values in turn.
    pub words: Vec<Vec<u8>>,
}

impl Row {
    pub fn parse(row: Reply) -> Result<Self> {
        let [id, words] = row.items()?;
        let (id, words) = (id.id()?, words.each(Reply::bytes)?);
        if !words.len().is_multiple_of(2) {
            return Err(format!("entry {id} has a name without a value").into());
        }
        Ok(Self { id, words })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.words.as_chunks().0.iter().map(|[name, value]| (&name[..], &value[..]))
    }
}

/// The reply to TIME, or this machine's clock if the user may not ask.
pub fn clock(time: Reply) -> Timestamp {
    let parse = || -> Result<u64> {
        let [seconds, micros] = time.items()?.map(|part| part.text());
        Ok(seconds?
            .parse::<u64>()?
            .saturating_mul(1000)
            .saturating_add(micros?.parse::<u64>()? / 1000))
    };
    parse().map_or_else(|_| SystemTime::now().into(), Timestamp::from_millis)
}

/// A negative number means none.
fn time(millis: Reply) -> Result<Option<Timestamp>> {
    Ok(u64::try_from(millis.integer()?).ok().map(Timestamp::from_millis))
}

impl Outline {
    /// Takes one round trip. A stream that has gone is `None`.
    pub fn ask_all(
        server: &mut Server,
        keys: &[impl AsRef<[u8]>],
    ) -> io::Result<Vec<Result<Option<Self>>>> {
        let (connection, is_absolute) = (&mut server.connection, server.has_counters);
        for key in keys.iter().map(AsRef::as_ref) {
            if !is_absolute {
                connection.send(&cmd("TIME"))?;
            }
            // The expiry comes first, so that a stream which expires between them is seen to be gone.
            connection.send(cmd(if is_absolute { "PEXPIRETIME" } else { "PTTL" }).arg(key))?;
            connection.send(cmd("XINFO").arg("STREAM").arg(key).arg(&["FULL", "COUNT", "1"]))?;
        }
        let receive = |_| {
            let base =
                if is_absolute { Timestamp::default() } else { clock(connection.receive()?) };
            let (expiry, info) = (connection.receive()?, connection.receive()?);
            Ok((!info.is_gone()).then(|| Self::parse(info, expiry, base)).transpose())
        };
        keys.iter().map(receive).collect()
    }

    /// `expiry` counts from `base`.
    fn parse(info: Reply, expiry: Reply, base: Timestamp) -> Result<Self> {
        let mut info = info.record()?;
        let first = info.get("entries", |rows| rows.each(Row::parse))?;
        let seconds = info.optional("idmp-duration", Reply::count)?;
        Ok(Self {
            len: info.get("length", Reply::count)?,
            last_id: info.get("last-generated-id", Reply::id)?,
            max_deleted_id: info.optional("max-deleted-entry-id", Reply::id)?.unwrap_or_default(),
            entries_added: info.optional("entries-added", Reply::count)?,
            expires_at: time(expiry)?
                .map(|at| Timestamp::from_millis(at.as_millis().saturating_add(base.as_millis()))),
            idempotency: seconds.zip(info.optional("idmp-maxsize", Reply::count)?),
            first_entry: first.first().map(|row| (row.id, Digest::of_fields(row.fields()))),
            groups: info.get("groups", |groups| groups.each(group))?,
            hidden_keys: info.optional("iids-tracked", Reply::count)?.unwrap_or(0),
        })
    }

    /// Redis 6.2 tells only the time that is left, so each look gives a slightly different expiry.
    pub fn steady_expiry(&mut self, earlier: Option<Timestamp>) {
        let is_near = |(a, b): (Timestamp, Timestamp)| a.as_millis().abs_diff(b.as_millis()) < 1000;
        if self.entries_added.is_none() && self.expires_at.zip(earlier).is_some_and(is_near) {
            self.expires_at = earlier;
        }
    }
}

fn group(info: Reply) -> Result<GroupOutline> {
    let mut info = info.record()?;
    Ok(GroupOutline {
        name: info.get("name", Reply::name)?,
        cursor: info.get("last-delivered-id", Reply::id)?,
        entries_read: info
            .optional("entries-read", Reply::integer)?
            .and_then(|read| read.try_into().ok()),
        pending: info.get("pel-count", Reply::count)?,
        consumers: info.get("consumers", |consumers| consumers.each(consumer))?,
    })
}

fn consumer(info: Reply) -> Result<ConsumerOutline> {
    let mut info = info.record()?;
    let seen_at = info.get("seen-time", time)?;
    let delivery = |row: Reply| {
        let [id, at] = row.items()?;
        Ok(Some(id.id()?).zip(time(at)?))
    };
    Ok(ConsumerOutline {
        name: info.get("name", Reply::name)?,
        seen_at: seen_at.unwrap_or_default(),
        // Before 7.2 there was one time, which meant both.
        active_at: info.optional("active-time", time)?.unwrap_or(seen_at),
        first_pending: info.get("pending", |rows| rows.each(delivery))?.pop().flatten(),
        pending: info.get("pel-count", Reply::count)?,
    })
}

//! Effects: the changes that the journal records, with every clock reading, ID and ordinal
//! already resolved, so that applying them needs neither the clock nor a segment.

use super::codec::{Put, Reader};
use super::entry_list::{EntryList, Run};
use super::ids::Ids;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::time::millis;
use crate::types::{Retention, StreamId, Timestamp};
use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

/// A change to one stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect<'a> {
    Create {
        name: &'a [u8],
    },
    Delete,
    Rename {
        name: &'a [u8],
    },
    SetExpiry {
        at: Option<Timestamp>,
    },
    /// New entries; also moves last-generated-id and entries-added.
    Append {
        /// The first one's ordinal. It lets a repair go on behind a lost commit.
        first: Ordinal,
        entries: EntryList<'a>,
    },
    /// Ends the life of the entries in these ascending runs.
    Remove {
        runs: Cow<'a, [Range<Ordinal>]>,
    },
    SetCounters(StreamCounters),
    Group(&'a [u8], GroupEffect<'a>),
    Keys(KeyEffect<'a>),
    SetRetention(Option<Retention>),
}

/// A change to one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum GroupEffect<'a> {
    /// Creates the group if need be.
    SetCursor {
        cursor: StreamId,
        entries_read: Option<u64>,
    },
    Destroy,
    /// Creates the consumer if need be.
    SetConsumer {
        name: &'a [u8],
        seen: Timestamp,
        active: Option<Timestamp>,
    },
    /// Also drops the consumer's pending entries.
    DeleteConsumer {
        name: &'a [u8],
    },
    /// Makes the IDs pending, in this order. With no owner they are released.
    Assign {
        owner: Option<&'a [u8]>,
        time: Timestamp,
        count: u64,
        ids: Ids<'a>,
    },
    Ack {
        ids: Ids<'a>,
    },
    /// The most deliveries, and the target.
    SetDeadLetter(Option<(u64, &'a [u8])>),
}

/// A change to a stream's idempotency keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KeyEffect<'a> {
    /// Also forgets every key.
    Configure {
        seconds: u32,
        max_keys: u32,
    },
    /// Also counts the key as added, and evicts the producer's earliest if it has too many.
    Remember {
        producer: &'a [u8],
        key: &'a [u8],
        id: StreamId,
    },
    /// Forgets the keys that have expired by then.
    Expire {
        now: Timestamp,
    },
    SetCounters {
        added: u64,
        duplicates: u64,
    },
}

/// The three values that XSETID sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamCounters {
    pub last_id: StreamId,
    pub added: u64,
    pub max_deleted: StreamId,
}

impl StreamCounters {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_id(self.last_id);
        out.put_varint(self.added);
        out.put_id(self.max_deleted);
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { last_id: reader.id()?, added: reader.varint()?, max_deleted: reader.id()? })
    }
}

impl Effect<'_> {
    pub fn encode(&self, out: &mut Vec<u8>, stream: StreamNo) {
        out.put_varint(stream);
        match self {
            Self::Create { name } => tagged(out, 1).put_bytes(name),
            Self::Delete => out.push(2),
            Self::Rename { name } => tagged(out, 3).put_bytes(name),
            Self::SetExpiry { at } => tagged(out, 4).put_option(*at, Vec::put_time),
            Self::Append { first, entries: EntryList::Run(run) } => put_run(out, *first, run),
            Self::Append { first, entries: EntryList::Listed { ids, bodies } } => {
                tagged(out, 5).put_varint(*first);
                out.put_ids(ids);
                out.put_bytes(bodies);
            }
            Self::Remove { runs } => put_runs(tagged(out, 6), runs),
            Self::SetCounters(counters) => {
                counters.put(tagged(out, 7));
            }
            Self::Group(group, effect) => {
                tagged(out, 8).put_bytes(group);
                effect.encode(out);
            }
            Self::Keys(effect) => effect.encode(tagged(out, 9)),
            Self::SetRetention(rule) => tagged(out, 10).put_option(*rule, put_retention),
        }
    }
}

impl Run<'_> {
    /// The most bytes that its effect takes beside the names and values.
    pub const MAX_OVERHEAD: usize = 64;

    /// [`Effect::encode`] for the append of it.
    #[inline(always)]
    pub fn put_effect(&self, out: &mut Vec<u8>, stream: StreamNo, first: Ordinal) {
        out.put_varint(stream);
        put_run(out, first, self);
    }
}

#[inline(always)]
fn put_run(out: &mut Vec<u8>, first: Ordinal, run: &Run<'_>) {
    tagged(out, 11).put_varint(first);
    run.put(out);
}

impl<'a> Effect<'a> {
    pub fn decode(reader: &mut Reader<'a>) -> Option<(StreamNo, Self)> {
        let stream = reader.number()?;
        let effect = match reader.byte()? {
            1 => Self::Create { name: reader.bytes()? },
            2 => Self::Delete,
            3 => Self::Rename { name: reader.bytes()? },
            4 => Self::SetExpiry { at: reader.option(Reader::time)? },
            5 => Self::Append {
                first: reader.number()?,
                entries: EntryList::Listed { ids: Ids::read(reader)?, bodies: reader.bytes()? },
            },
            6 => Self::Remove { runs: read_runs(reader)?.into() },
            7 => Self::SetCounters(StreamCounters::read(reader)?),
            8 => Self::Group(reader.bytes()?, GroupEffect::decode(reader)?),
            9 => Self::Keys(KeyEffect::decode(reader)?),
            10 => Self::SetRetention(reader.option(read_retention)?),
            11 => Self::Append {
                first: reader.number()?,
                entries: EntryList::Run(Run::read(reader)?),
            },
            _ => return None,
        };
        Some((stream, effect))
    }
}

impl<'a> GroupEffect<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::SetCursor { cursor, entries_read } => {
                tagged(out, 1).put_id(*cursor);
                out.put_option(*entries_read, Vec::put_varint);
            }
            Self::Destroy => out.push(2),
            Self::SetConsumer { name, seen, active } => {
                tagged(out, 3).put_bytes(name);
                out.put_time(*seen);
                out.put_option(*active, Vec::put_time);
            }
            Self::DeleteConsumer { name } => tagged(out, 4).put_bytes(name),
            Self::Assign { owner, time, count, ids } => {
                tagged(out, 5).put_option(*owner, Vec::put_bytes);
                out.put_time(*time);
                out.put_varint(*count);
                out.put_ids(ids);
            }
            Self::Ack { ids } => tagged(out, 6).put_ids(ids),
            Self::SetDeadLetter(rule) => tagged(out, 7).put_option(*rule, |out, (max, target)| {
                out.put_varint(max);
                out.put_bytes(target);
            }),
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.byte()? {
            1 => Self::SetCursor {
                cursor: reader.id()?,
                entries_read: reader.option(Reader::varint)?,
            },
            2 => Self::Destroy,
            3 => Self::SetConsumer {
                name: reader.bytes()?,
                seen: reader.time()?,
                active: reader.option(Reader::time)?,
            },
            4 => Self::DeleteConsumer { name: reader.bytes()? },
            5 => Self::Assign {
                owner: reader.option(Reader::bytes)?,
                time: reader.time()?,
                count: reader.varint()?,
                ids: Ids::read(reader)?,
            },
            6 => Self::Ack { ids: Ids::read(reader)? },
            7 => Self::SetDeadLetter(reader.option(|r| Some((r.varint()?, r.bytes()?)))?),
            _ => return None,
        })
    }
}

impl<'a> KeyEffect<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Configure { seconds, max_keys } => {
                tagged(out, 1).put_varint(*seconds);
                out.put_varint(*max_keys);
            }
            Self::Remember { producer, key, id } => {
                tagged(out, 2).put_bytes(producer);
                out.put_bytes(key);
                out.put_id(*id);
            }
            Self::Expire { now } => tagged(out, 3).put_time(*now),
            Self::SetCounters { added, duplicates } => {
                tagged(out, 4).put_varint(*added);
                out.put_varint(*duplicates);
            }
        }
    }

    fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.byte()? {
            1 => Self::Configure {
                seconds: reader.varint()?.try_into().ok()?,
                max_keys: reader.varint()?.try_into().ok()?,
            },
            2 => {
                Self::Remember { producer: reader.bytes()?, key: reader.bytes()?, id: reader.id()? }
            }
            3 => Self::Expire { now: reader.time()? },
            4 => Self::SetCounters { added: reader.varint()?, duplicates: reader.varint()? },
            _ => return None,
        })
    }
}

fn put_retention(out: &mut Vec<u8>, rule: Retention) {
    for limit in [rule.max_age.map(millis), rule.max_bytes, rule.max_len] {
        out.put_option(limit, Vec::put_varint);
    }
    out.push(rule.acked.into());
}

fn read_retention(reader: &mut Reader<'_>) -> Option<Retention> {
    Some(Retention {
        max_age: reader.option(Reader::varint)?.map(Duration::from_millis),
        max_bytes: reader.option(Reader::varint)?,
        max_len: reader.option(Reader::varint)?,
        acked: reader.flag()?,
    })
}

#[inline(always)]
fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

/// Ascending runs, each as its distance from the end of the one before, and its length.
pub(crate) fn put_runs(out: &mut Vec<u8>, runs: &[Range<Ordinal>]) {
    out.put_varint(runs.len() as u64);
    let mut end = Ordinal(0);
    for run in runs {
        out.put_varint(run.start - end);
        out.put_varint(run.end - run.start);
        end = run.end;
    }
}

pub(crate) fn read_runs(reader: &mut Reader<'_>) -> Option<Vec<Range<Ordinal>>> {
    let mut end = Ordinal(0);
    reader.list(|reader| {
        let start = Ordinal(end.0.checked_add(reader.varint()?)?);
        end = Ordinal(start.0.checked_add(reader.varint()?)?);
        (end <= Ordinal::END).then_some(start..end)
    })
}

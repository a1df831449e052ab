//! Effects: the changes that the journal records, with every clock reading, ID and ordinal
//! already resolved, so that applying them needs neither the clock nor a segment.

use super::codec::{Put, Reader, tagged};
use super::entry_list::{EntryList, Run};
use super::group_effect::GroupEffect;
use super::ids::Ids;
use super::rules::{put_retention, read_retention};
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{Retention, StreamId, Timestamp};
use std::borrow::Cow;
use std::ops::Range;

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
    /// How many entries have been trimmed while some group was overtaken.
    SetTrimmed(u64),
    /// Creates the hidden stream that holds another's scheduled entries.
    CreateSchedule {
        owner: StreamNo,
    },
    /// When each of these entries of a schedule is due. With no time, it is no longer scheduled.
    SetDue(Cow<'a, [(StreamId, Option<Timestamp>)]>),
    /// The pattern of the streams that it gets pointers to.
    SetFeed(Option<&'a [u8]>),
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
            Self::SetTrimmed(total) => tagged(out, 12).put_varint(*total),
            Self::CreateSchedule { owner } => tagged(out, 13).put_varint(*owner),
            Self::SetDue(rows) => {
                tagged(out, 14).put_rows(rows, |out, due| out.put_option(due, Vec::put_time))
            }
            Self::SetFeed(pattern) => tagged(out, 15).put_option(*pattern, Vec::put_bytes),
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
            12 => Self::SetTrimmed(reader.varint()?),
            13 => Self::CreateSchedule { owner: reader.number()? },
            14 => Self::SetDue(reader.rows(|reader| reader.option(Reader::time))?.into()),
            15 => Self::SetFeed(reader.option(Reader::bytes)?),
            _ => return None,
        };
        Some((stream, effect))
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

/// Splits a long list, so that no effect takes much memory to decode.
pub(crate) fn in_chunks<'a, T: Clone + 'a>(
    mut rows: impl Iterator<Item = T>,
) -> impl Iterator<Item = Cow<'a, [T]>> {
    std::iter::repeat_with(move || Cow::from_iter(rows.by_ref().take(1000)))
        .take_while(|chunk| !chunk.is_empty())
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

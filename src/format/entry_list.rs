//! The entries of one append, as the journal carries them.

use super::bodies::{Body, ListSize};
use super::codec::{Put, Reader};
use super::ids::Ids;
use crate::types::StreamId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum EntryList<'a> {
    /// Any entries: an ID and a body for each.
    Listed {
        ids: Ids<'a>,
        bodies: &'a [u8],
    },
    Run(Run<'a>),
}

/// Entries with consecutive IDs and the same names, which is what nearly all appends have. Their
/// values are encoded as in a block, so most of them move there in one copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run<'a> {
    pub first_id: StreamId,
    /// At least one, and no more than the millisecond has IDs for.
    pub count: u64,
    pub names: &'a [u8],
    pub values: &'a [u8],
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_id(self.first_id);
        out.put_varint(self.count);
        out.put_bytes(self.names);
        out.put_bytes(self.values);
    }

    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let (first_id, count) = (reader.id()?, reader.varint()?);
        first_id.seq().checked_add(count.checked_sub(1)?)?;
        Some(Self { first_id, count, names: reader.bytes()?, values: reader.bytes()? })
    }
}

impl EntryList<'_> {
    pub fn first_id(&self) -> Option<StreamId> {
        match self {
            Self::Listed { ids, .. } => ids.first().copied(),
            Self::Run(run) => Some(run.first_id),
        }
    }

    pub fn highest_id(&self) -> Option<StreamId> {
        match self {
            Self::Listed { ids, .. } => ids.iter().max().copied(),
            Self::Run(run) => Some(run.first_id.plus_seq(run.count - 1)),
        }
    }
}

/// Gives an append's entries, each with its size. It ends early at one that is malformed, or whose
/// ID is not above the one before.
pub(crate) struct NewEntries<'a> {
    /// `None` for a run.
    ids: Option<&'a [StreamId]>,
    first_id: StreamId,
    rest: Reader<'a>,
    names: &'a [u8],
    names_size: ListSize,
    last_id: StreamId,
    count: u64,
    expected: u64,
}

/// Entries that follow the one before with the next IDs and the same names, encoded as in a block.
pub(crate) struct Following<'a> {
    pub bytes: &'a [u8],
    pub count: u64,
    /// The bytes in their names and values.
    pub size: u64,
    pub last_id: StreamId,
}

impl<'a> NewEntries<'a> {
    /// For a stream whose last ID is `last_id`.
    #[inline]
    pub fn new(list: &'a EntryList<'a>, last_id: StreamId) -> Self {
        let (ids, run) = match list {
            EntryList::Listed { ids, bodies } => {
                (Some(&**ids), Run { count: ids.len() as u64, values: bodies, ..Run::default() })
            }
            EntryList::Run(run) => (None, *run),
        };
        let Run { first_id, count: expected, names, values } = run;
        let names_size = ListSize::of(names).unwrap_or_default();
        Self { ids, first_id, rest: Reader(values), names, names_size, last_id, count: 0, expected }
    }

    /// How many it has given, and the last ID.
    #[inline]
    pub fn given(&self) -> (u64, StreamId) {
        (self.count, self.last_id)
    }

    /// Whether it has given all, and nothing else was there.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.count == self.expected && self.rest.is_empty()
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<(StreamId, Body<'a>, u64)> {
        (self.count < self.expected).then_some(())?;
        let mut rest = self.rest.clone();
        let values = rest.bytes()?;
        let id = match self.ids {
            None => self.first_id.plus_seq(self.count),
            Some(ids) => {
                if let names @ [_, ..] = rest.bytes()? {
                    (self.names, self.names_size) = (names, ListSize::of(names)?);
                }
                *ids.get(self.count as usize)?
            }
        };
        let size = self.names_size.with(values).filter(|_| id > self.last_id)?;
        (self.rest, self.last_id, self.count) = (rest, id, self.count + 1);
        Some((id, Body { names: self.names, values }, size))
    }

    /// After [`next`](Self::next): as many more of a run as take at most `room` bytes.
    #[inline]
    pub fn following(&mut self, room: usize) -> Option<Following<'a>> {
        let left = if self.ids.is_none() { self.expected - self.count } else { 0 };
        (left > 0).then_some(())?;
        let within = &self.rest.0[..room.min(self.rest.0.len())];
        let (mut rest, mut len, mut count, mut size) = (Reader(within), 0, 0, 0);
        // In a block, a length below 2 has another meaning.
        while count < left
            && let Some(values @ [_, _, ..]) = rest.bytes()
            && let Some(own) = self.names_size.with(values)
        {
            (len, count, size) = (within.len() - rest.0.len(), count + 1, size + own);
        }
        (self.last_id, self.count) = (self.last_id.plus_seq(count), self.count + count);
        Some(Following { bytes: self.rest.take(len)?, count, size, last_id: self.last_id })
    }
}

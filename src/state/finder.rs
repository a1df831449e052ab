//! Looks up single entries, by ID or by ordinal.

use super::entry::Entry;
use super::group::Group;
use super::place::{Entries, Found, OpenBlock, Place};
use crate::format::block::Record;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Result, StreamId};
use std::cmp::Ordering;
use std::ops::Range;

/// Remembers its latest block, so that neighbouring lookups decode it once.
pub(crate) struct Finder<'a> {
    entries: Entries<'a>,
    block: Option<OpenBlock>,
    /// The block's records, as far as it has been read.
    records: Vec<Record>,
}

impl<'a> Finder<'a> {
    pub fn new(entries: Entries<'a>) -> Self {
        Self { entries, block: None, records: Vec::new() }
    }

    /// The ordinal that parts the live entries below `id` from the rest, and whether `id` is live. At
    /// the start of a block that needs no read, so the block may be damaged.
    pub fn locate(&mut self, id: StreamId) -> Result<(Ordinal, bool)> {
        // Lookups often come in order. A dead entry proves nothing, since its ID may be in use again.
        let at = self.records.partition_point(|record| record.id < id);
        match self.records.get(at).filter(|record| record.id == id) {
            Some(record) if self.entries.live.contains(record.ordinal) => {
                Ok((record.ordinal, true))
            }
            _ => self.locate_in(self.entries.find_id(id)?, id),
        }
    }

    /// At most what [`before`](Self::before) gives, and known without a read.
    pub fn floor(&self, id: StreamId) -> Ordinal {
        self.entries.floor(id)
    }

    /// The ordinal that parts the live entries below `id` from the rest.
    pub fn before(&mut self, id: StreamId) -> Result<Ordinal> {
        match self.entries.find_id(id)? {
            Found::In(place) if place.first_id == id => Ok(place.first),
            found => Ok(self.locate_in(found, id)?.0),
        }
    }

    fn locate_in(&mut self, found: Found, id: StreamId) -> Result<(Ordinal, bool)> {
        let place = match found {
            Found::In(place) => place,
            Found::Before(ordinal) => return Ok((ordinal, false)),
        };
        // The index has each block's first ID, and a large entry has a block to itself.
        let live = self.entries.live;
        if place.is_exact && place.first_id == id {
            return Ok((place.first, live.contains(place.first)));
        } else if place.is_exact && !live.any_in(place.first + 1..place.end) {
            return Ok((place.end, false));
        }
        Ok(match self.first_record(&place, |record| record.id >= id)? {
            Some(Record { id: found, ordinal, .. }) => {
                (ordinal, found == id && self.entries.live.contains(ordinal))
            }
            None => (place.end, false),
        })
    }

    /// The ordinal of the live entry `id`.
    pub fn ordinal(&mut self, id: StreamId) -> Result<Option<Ordinal>> {
        self.locate(id).map(|(ordinal, is_live)| is_live.then_some(ordinal))
    }

    /// The ordinal that parts the live entries up to and including `id` from the rest.
    pub fn after(&mut self, id: StreamId) -> Result<Ordinal> {
        id.successor().map_or(Ok(Ordinal::END), |next| self.before(next))
    }

    /// The ordinals among which the live entries of `span` are, and no other live ones.
    pub fn ordinals(&mut self, span: IdSpan) -> Result<Range<Ordinal>> {
        if span.is_empty() {
            return Ok(Range::default());
        }
        Ok(self.before(span.first)?..self.after(span.last)?)
    }

    /// The number of live entries above `id`.
    pub fn count_after(&mut self, id: StreamId) -> Result<u64> {
        Ok(self.entries.live.count(self.after(id)?..Ordinal::END))
    }

    /// The number of entries that a group has not been given yet.
    pub fn backlog(&mut self, group: &Group) -> Result<u64> {
        self.count_after(group.cursor)
    }

    /// How `id` compares with the oldest live ID, which is `0-0` in an empty stream.
    pub fn compare_with_first(&mut self, id: StreamId) -> Result<Ordering> {
        let Some(first) = self.entries.live.next(Ordinal(0)) else {
            return Ok(id.cmp(&StreamId::MIN));
        };
        Ok(match self.locate(id)? {
            (ordinal, _) if ordinal > first => Ordering::Greater,
            (_, true) => Ordering::Equal,
            (_, false) => Ordering::Less,
        })
    }

    pub fn get(&mut self, id: StreamId) -> Result<Option<Entry>> {
        self.ordinal(id)?.map(|ordinal| self.at(ordinal)).transpose()
    }

    /// `ordinal` must be live.
    pub fn at(&mut self, ordinal: Ordinal) -> Result<Entry> {
        match (self.record_at(ordinal)?, &self.block) {
            (record, Some(block)) => Ok(Entry::new(&block.block, record)),
            _ => Err(not_in_block()),
        }
    }

    fn record_at(&mut self, ordinal: Ordinal) -> Result<Record> {
        if let Some(block) =
            self.block.as_mut().filter(|block| (block.first..block.end).contains(&ordinal))
        {
            let at = (ordinal - block.first) as usize;
            let unread = (at + 1).saturating_sub(self.records.len());
            self.records.extend(std::iter::from_fn(|| block.next()).take(unread));
            if let Some(&record) = self.records.get(at) {
                return Ok(record);
            }
        }
        let place = self.entries.find_ordinal(ordinal)?;
        self.first_record(&place, |record| record.ordinal >= ordinal)?.ok_or_else(not_in_block)
    }

    /// `ordinal` must be live. At the start of a block that needs no read.
    pub fn id_at(&mut self, ordinal: Ordinal) -> Result<StreamId> {
        if self.block.as_ref().is_none_or(|block| !(block.first..block.end).contains(&ordinal)) {
            let place = self.entries.find_ordinal(ordinal)?;
            if place.is_exact && place.first == ordinal {
                return Ok(place.first_id);
            }
        }
        self.record_at(ordinal).map(|record| record.id)
    }

    /// That of the oldest entry, or `0-0` in an empty stream.
    pub fn first_id(&mut self) -> Result<StreamId> {
        self.entries.live.next(Ordinal(0)).map_or(Ok(StreamId::MIN), |first| self.id_at(first))
    }

    pub fn first(&mut self) -> Result<Option<Entry>> {
        self.entries.live.next(Ordinal(0)).map(|ordinal| self.at(ordinal)).transpose()
    }

    pub fn last(&mut self) -> Result<Option<Entry>> {
        self.entries.live.previous(Ordinal::END).map(|ordinal| self.at(ordinal)).transpose()
    }

    /// The first record at `place` that `reached` holds for.
    fn first_record(
        &mut self,
        place: &Place,
        reached: impl Fn(&Record) -> bool,
    ) -> Result<Option<Record>> {
        let block = match &mut self.block {
            Some(block) if block.first == place.first => block,
            other => {
                let block = self.entries.open(place)?;
                self.records.clear();
                other.insert(block)
            }
        };
        if self.records.last().is_some_and(&reached) {
            let at = self.records.partition_point(|record| !reached(record));
            return Ok(self.records.get(at).copied());
        }
        while let Some(record) = block.next() {
            self.records.push(record);
            if reached(&record) {
                return Ok(Some(record));
            }
        }
        block.finish(self.entries).map(|()| None)
    }
}

fn not_in_block() -> Error {
    Error::Internal("a live entry is not in its block")
}

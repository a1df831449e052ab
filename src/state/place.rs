//! How the state gets at a stream's entries, without knowing where they lie.

use super::live::Live;
use super::stream::Stream;
use crate::format::block::{Block, BlockCursor, Record};
use crate::format::bodies::Body;
use crate::format::index::Row;
use crate::types::numbers::{Offset, Ordinal, StreamNo};
use crate::types::{Error, Name, Result, StreamId};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// Finds and reads the blocks that hold streams' entries.
pub(crate) trait BlockSource {
    fn find_id(&self, stream: Named<'_>, live: &Live, id: StreamId) -> Result<Found>;

    /// An ordinal below which every live entry is lower than `id`. Nothing is read for it.
    fn floor(&self, stream: StreamNo, id: StreamId) -> Ordinal;

    /// `ordinal` must be live.
    fn find_ordinal(&self, stream: Named<'_>, ordinal: Ordinal) -> Result<Place>;

    fn read(&self, stream: Named<'_>, place: &Place) -> Result<Arc<Block>>;

    /// Gives `take` up to so many of the blocks that follow `place`, as far as they come cheaply,
    /// are sound and start no higher than that ID. Each comes with its row, and the ordinal at
    /// which it ends.
    fn read_ahead(
        &self,
        stream: StreamNo,
        place: &Place,
        limits: (usize, StreamId),
        take: &mut dyn FnMut(Row, Ordinal, Arc<Block>),
    );

    /// The error for the block at `place`, whose content is wrong in spite of its checksum.
    fn malformed(&self, stream: Named<'_>, place: &Place, block: &Block) -> Error;

    /// What the stream's blocks take, dead entries included.
    fn stored_bytes(&self, stream: StreamNo) -> u64;
}

/// A stream, with its name for errors.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub no: StreamNo,
    pub name: &'a Name,
}

/// A block that has been found but not yet read.
pub(crate) struct Place {
    pub first: Ordinal,
    /// At or past the end of the block, with no live entry between.
    pub end: Ordinal,
    pub first_id: StreamId,
    /// At or above its IDs.
    pub last_id: StreamId,
    /// If not, the block may be damaged, and `first_id` only a bound below its IDs.
    pub is_exact: bool,
    pub address: Address,
}

/// It has a meaning only to the [`BlockSource`] that gave it.
pub(crate) struct Address {
    pub piece: usize,
    pub is_shared: bool,
    pub bytes: Range<Offset>,
}

/// Where an ID falls among a stream's live entries.
pub(crate) enum Found {
    /// Somewhere in this block.
    In(Place),
    /// On no entry: those below this ordinal are lower, and the rest higher.
    Before(Ordinal),
}

/// One stream's entries: which are live, and where to get them.
#[derive(Clone, Copy)]
pub(crate) struct Entries<'a> {
    stream: Named<'a>,
    pub live: &'a Live,
    source: &'a dyn BlockSource,
}

impl<'a> Entries<'a> {
    pub fn new(
        (no, name): (StreamNo, &'a Name),
        live: &'a Live,
        source: &'a dyn BlockSource,
    ) -> Self {
        Self { stream: Named { no, name }, live, source }
    }

    pub fn of(stream: &'a Stream, source: &'a dyn BlockSource) -> Self {
        Self::new((stream.no, &stream.name), &stream.live, source)
    }

    pub fn stored_bytes(self) -> u64 {
        self.source.stored_bytes(self.stream.no)
    }

    pub fn find_id(self, id: StreamId) -> Result<Found> {
        self.source.find_id(self.stream, self.live, id)
    }

    pub fn floor(self, id: StreamId) -> Ordinal {
        self.source.floor(self.stream.no, id)
    }

    /// `ordinal` must be live.
    pub fn find_ordinal(self, ordinal: Ordinal) -> Result<Place> {
        debug_assert!(self.live.contains(ordinal));
        self.source.find_ordinal(self.stream, ordinal)
    }

    pub fn open(self, place: &Place) -> Result<OpenBlock> {
        let block = self.source.read(self.stream, place)?;
        Ok(self.opened(block, place.first..place.end, place.first_id))
    }

    /// See [`BlockSource::read_ahead`].
    pub fn open_ahead(
        self,
        place: &Place,
        limits: (usize, StreamId),
        into: &mut VecDeque<OpenBlock>,
    ) {
        self.source.read_ahead(self.stream.no, place, limits, &mut |row, end, block| {
            into.push_back(self.opened(block, row.first..end, row.first_id));
        });
    }

    #[inline]
    fn opened(
        self,
        block: Arc<Block>,
        Range { start: first, end }: Range<Ordinal>,
        first_id: StreamId,
    ) -> OpenBlock {
        let all_live = self.live.count(first..end) == end - first;
        OpenBlock { cursor: BlockCursor::new(&block), block, first, end, first_id, all_live }
    }

    /// Calls `visit` for each live entry of `span` in turn, until it returns `false`.
    pub fn visit(
        self,
        span: Range<Ordinal>,
        mut visit: impl FnMut(Record, Body<'_>) -> bool,
    ) -> Result<()> {
        let mut next = span.start;
        while let Some(live) = self.live.next(next).filter(|&live| live < span.end) {
            let mut block = self.open(&self.find_ordinal(live)?)?;
            while let Some(record) = block.next() {
                let is_wanted = span.contains(&record.ordinal) && block.is_live(self.live, &record);
                if is_wanted && !visit(record, block.block.body(record.body)) {
                    return Ok(());
                }
            }
            block.finish(self)?;
            next = block.end;
        }
        Ok(())
    }
}

/// A stream's entries as they were at one moment, to be read without the state lock.
#[derive(Clone)]
pub(crate) struct EntriesSnapshot {
    stream: StreamNo,
    name: Name,
    live: Live,
    source: Arc<dyn BlockSource + Send + Sync>,
}

impl EntriesSnapshot {
    pub fn new(stream: &Stream, source: Arc<dyn BlockSource + Send + Sync>) -> Self {
        Self { stream: stream.no, name: stream.name.clone(), live: stream.live.clone(), source }
    }

    #[inline]
    pub fn entries(&self) -> Entries<'_> {
        Entries::new((self.stream, &self.name), &self.live, &*self.source)
    }

    pub fn stream(&self) -> StreamNo {
        self.stream
    }

    /// Without the entries that have been appended since `earlier` was taken.
    pub fn up_to_end_of(mut self, earlier: &Self) -> Self {
        self.live.remove(earlier.live.end()..Ordinal::END);
        self
    }
}

/// A block that is being read from its start.
#[derive(Clone, Debug)]
pub(crate) struct OpenBlock {
    pub first: Ordinal,
    pub end: Ordinal,
    pub first_id: StreamId,
    pub block: Arc<Block>,
    pub cursor: BlockCursor,
    all_live: bool,
}

impl OpenBlock {
    /// The next entry, live or not. After `None`, the block must be [finished](Self::finish).
    #[inline(always)]
    pub fn next(&mut self) -> Option<Record> {
        (self.cursor.ordinal() < self.end).then(|| self.cursor.next(&self.block))?
    }

    /// Goes past the entries below `id`.
    pub fn skip_below(&mut self, id: StreamId) {
        if self.first_id >= id {
            return;
        }
        let mut ahead = self.cursor;
        while ahead.ordinal() < self.end && ahead.next(&self.block).is_some_and(|next| next.id < id)
        {
            ahead.skip_following(&self.block, id, self.end);
            self.cursor = ahead;
        }
    }

    /// An ordinal below which all its entries are live.
    pub fn live_until(&self) -> Ordinal {
        if self.all_live { self.end } else { Ordinal(0) }
    }

    /// Fails unless the block has been read to its end, and had every live entry that it should.
    pub fn finish(&self, entries: Entries<'_>) -> Result<()> {
        match self.cursor.is_at_end(&self.block)
            && !entries.live.any_in(self.cursor.ordinal()..self.end)
        {
            true => Ok(()),
            false => {
                let place = entries.source.find_ordinal(entries.stream, self.first)?;
                Err(entries.source.malformed(entries.stream, &place, &self.block))
            }
        }
    }

    #[inline]
    pub fn is_live(&self, live: &Live, record: &Record) -> bool {
        self.all_live || live.contains(record.ordinal)
    }
}

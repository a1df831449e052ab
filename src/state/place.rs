//! Finds the block that holds an ID or an ordinal, through the sparse index.

use crate::format::block::{Block, BlockCursor, Extent, Record};
use crate::format::index::Row;
use crate::format::segment::Segment;
use crate::segments::log::{Buffered, Log};
use crate::types::numbers::{Offset, Ordinal};
use crate::types::{Error, Result, StreamId};
use std::sync::Arc;

/// Fetches what is in segment files. The state itself reads nothing.
pub(crate) trait BlockSource {
    fn index(&self, segment: &Segment) -> Result<Arc<Vec<Row>>>;

    /// The block that `row` points at, which ends at `end`.
    fn block(&self, segment: &Segment, row: Row, end: Offset) -> Result<Arc<Block>>;

    /// The error for a block whose content is wrong in spite of its checksum.
    fn malformed(&self, block: &Block) -> Error;
}

/// A block that has been found but not yet read.
pub(crate) struct Place<'a> {
    pub first: Ordinal,
    /// At or past the end of the block, with no live entry between.
    pub end: Ordinal,
    pub first_id: StreamId,
    home: Home<'a>,
}

enum Home<'a> {
    Memory(&'a Arc<Block>),
    Disk(&'a Segment, Row, Offset),
}

/// Where an ID falls among a stream's live entries.
pub(crate) enum Found<'a> {
    /// Somewhere in this block.
    In(Place<'a>),
    /// On no entry: those below this ordinal are lower, and the rest higher.
    Before(Ordinal),
}

enum Piece<'a> {
    Segment(&'a Segment),
    Buffered(&'a Buffered),
}

/// The last of `items` that `reached` holds for, given that it holds for a prefix of them.
fn last_reached<T>(items: &[T], reached: impl FnMut(&T) -> bool) -> Option<&T> {
    items[..items.partition_point(reached)].last()
}

/// `partition_point`, in growing steps from a guess. Each row that a search touches is a cache miss.
fn partition_near<T>(items: &[T], share: f64, reached: impl Fn(&T) -> bool) -> usize {
    let guess = ((items.len() as f64 * share) as usize).min(items.len());
    let (mut low, mut high, mut step) = (guess, guess, 1);
    while items.get(high).is_some_and(&reached) {
        (low, high, step) = (high + 1, items.len().min(high + step), step * 2);
    }
    while items[..low].last().is_some_and(|item| !reached(item)) {
        (low, high, step) = (low.saturating_sub(step), low - 1, step * 2);
    }
    low + items[low..high].partition_point(reached)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn share_of_ids(Extent { first_id, last_id, .. }: &Extent, id: StreamId) -> f64 {
    let half = if first_id.ms() == last_id.ms() { StreamId::seq } else { StreamId::ms };
    let distance = |id: StreamId| half(id).saturating_sub(half(*first_id));
    share(distance(id), distance(*last_id))
}

impl Log {
    pub fn find_id(&self, source: &dyn BlockSource, id: StreamId) -> Result<Found<'_>> {
        let Some(piece) = self.last_piece(|extent| extent.first_id <= id) else {
            return Ok(Found::Before(Ordinal(0)));
        };
        let extent = piece.extent();
        if extent.last_id < id || !self.live.any_in(extent.ordinals()) {
            return Ok(Found::Before(extent.end));
        }
        let place = piece.place(source, share_of_ids(&extent, id), |row| row.first_id <= id)?;
        let has_live = self.live.any_in(place.first..place.end);
        Ok(if has_live { Found::In(place) } else { Found::Before(place.end) })
    }

    /// `ordinal` must be live.
    pub fn find_ordinal(&self, source: &dyn BlockSource, ordinal: Ordinal) -> Result<Place<'_>> {
        let piece = self.last_piece(|extent| extent.first <= ordinal);
        let Some(piece) = piece.filter(|piece| ordinal < piece.extent().end) else {
            return Err(Error::Internal("a live entry is in no block"));
        };
        let Extent { first, end, .. } = piece.extent();
        piece.place(source, share(ordinal - first, end - first), |row| row.first <= ordinal)
    }

    fn last_piece(&self, reached: impl Fn(&Extent) -> bool) -> Option<Piece<'_>> {
        let tail = self.tail().filter(|tail| reached(&tail.extent));
        let buffered = tail.or_else(|| last_reached(self.full(), |block| reached(&block.extent)));
        buffered.map(Piece::Buffered).or_else(|| {
            last_reached(self.segments(), |segment| reached(&segment.extent)).map(Piece::Segment)
        })
    }
}

impl<'a> Piece<'a> {
    fn extent(&self) -> Extent {
        match self {
            Self::Segment(segment) => segment.extent,
            Self::Buffered(buffered) => buffered.extent,
        }
    }

    /// `share` is how far into the piece the block is likely to be, from 0 to 1.
    fn place(
        self,
        source: &dyn BlockSource,
        share: f64,
        reached: impl Fn(&Row) -> bool,
    ) -> Result<Place<'a>> {
        let Extent { first, end, first_id, .. } = self.extent();
        let segment = match self {
            Self::Segment(segment) => segment,
            Self::Buffered(buffered) => {
                return Ok(Place { first, end, first_id, home: Home::Memory(&buffered.block) });
            }
        };
        let rows = source.index(segment)?;
        let (before, after) = rows.split_at(partition_near(&rows, share, reached));
        let Some(&row) = before.last() else {
            return Err(Error::Internal("an index starts after its segment"));
        };
        let (end, bytes_end) =
            after.first().map_or((end, segment.blocks_end), |next| (next.first, next.offset));
        let home = Home::Disk(segment, row, bytes_end);
        Ok(Place { first: row.first, end, first_id: row.first_id, home })
    }
}

impl Place<'_> {
    pub fn open(&self, log: &Log, source: &dyn BlockSource) -> Result<OpenBlock> {
        let block = match self.home {
            Home::Memory(block) => Arc::clone(block),
            Home::Disk(segment, row, end) => source.block(segment, row, end)?,
        };
        Ok(OpenBlock {
            cursor: BlockCursor::new(&block),
            block,
            first: self.first,
            end: self.end,
            first_id: self.first_id,
            all_live: log.live.count(self.first..self.end) == self.end - self.first,
        })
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
        let mut ahead = self.cursor;
        while self.first_id < id
            && ahead.ordinal() < self.end
            && ahead.next(&self.block).is_some_and(|next| next.id < id)
        {
            self.cursor = ahead;
        }
    }

    /// An ordinal below which all its entries are live.
    pub fn live_until(&self) -> Ordinal {
        if self.all_live { self.end } else { Ordinal(0) }
    }

    /// Fails unless the block has been read to its end, and had every live entry that it should.
    pub fn finish(&self, log: &Log, source: &dyn BlockSource) -> Result<()> {
        match self.cursor.is_at_end(&self.block)
            && !log.live.any_in(self.cursor.ordinal()..self.end)
        {
            true => Ok(()),
            false => Err(source.malformed(&self.block)),
        }
    }

    #[inline]
    pub fn is_live(&self, log: &Log, record: &Record) -> bool {
        self.all_live || log.live.contains(record.ordinal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_is_right_from_any_guess() {
        for len in 0..20 {
            let items = Vec::from_iter(0..len);
            for (point, guess) in (0..=len).flat_map(|point| (0..25).map(move |n| (point, n))) {
                assert_eq!(partition_near(&items, f64::from(guess) / 20.0, |&n| n < point), point);
            }
        }
    }
}

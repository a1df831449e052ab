//! Finds the block that holds an ID or an ordinal, through the sparse index.

use super::damage::hitting;
use super::log::Log;
use super::shared_part::SharedPart;
use super::shared_search::SharedBlocks;
use super::source::{SegmentSource, StreamFile};
use super::tail::Tail;
use crate::format::block::{Block, Extent};
use crate::format::index::{PAGE_ROWS, Row};
use crate::format::segment::Segment;
use crate::format::shared::SharedSegment;
use crate::state::live::Live;
use crate::state::place::{Address, BlockSource, Found, Named, Place};
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{Error, Result, StreamId};
use std::cmp::Ordering::{Greater, Less};
use std::ops::Range;
use std::sync::Arc;

/// In bytes.
const MOST_READ_AHEAD: u64 = 64 << 10;

/// Streams' logs together with their files, which is all that it takes to be a [`BlockSource`].
pub(crate) trait Logs {
    fn log(&self, stream: StreamNo) -> &Log;

    fn shared(&self) -> &[Arc<SharedSegment>];

    fn files(&self) -> &dyn SegmentSource;
}

impl<T: Logs> BlockSource for T {
    fn find_id(&self, stream: Named<'_>, live: &Live, id: StreamId) -> Result<Found> {
        let (log, reached) = (self.log(stream.no), |extent: &Extent| extent.first_id <= id);
        if let Some(part) = shared_part(log, reached) {
            if part.extent.last_id < id || !live.any_in(part.extent.ordinals()) {
                return Ok(Found::Before(part.extent.end));
            }
            return SharedBlocks::gather((stream, part), self.shared(), self.files())?
                .find_id(live, id);
        }
        let Some((at, piece)) = last_piece(log, reached) else {
            return Ok(Found::Before(Ordinal(0)));
        };
        let extent = piece.extent();
        if extent.last_id < id || !live.any_in(extent.ordinals()) {
            return Ok(Found::Before(extent.end));
        }
        let share = share_of_ids(&extent, id);
        let place = piece.place((stream, at), self.files(), share, |row| row.first_id <= id)?;
        let has_live = live.any_in(place.first..place.end);
        Ok(if has_live { Found::In(place) } else { Found::Before(place.end) })
    }

    fn floor(&self, stream: StreamNo, id: StreamId) -> Ordinal {
        let piece = last_piece(self.log(stream), |extent| extent.first_id <= id);
        piece.map(|(_, piece)| piece.extent().first).unwrap_or_default()
    }

    fn find_ordinal(&self, stream: Named<'_>, ordinal: Ordinal) -> Result<Place> {
        let (log, reached) = (self.log(stream.no), |extent: &Extent| extent.first <= ordinal);
        if let Some(part) = shared_part(log, reached) {
            return SharedBlocks::gather((stream, part), self.shared(), self.files())?
                .find_ordinal(ordinal);
        }
        let piece = last_piece(log, reached);
        let Some((at, piece)) = piece.filter(|(_, piece)| ordinal < piece.extent().end) else {
            return Err(Error::Internal("a live entry is in no block"));
        };
        let Extent { first, end, .. } = piece.extent();
        piece.place((stream, at), self.files(), share(ordinal - first, end - first), |row| {
            row.first <= ordinal
        })
    }

    fn read(&self, stream: Named<'_>, place: &Place) -> Result<Arc<Block>> {
        let Place { first, first_id, address: Address { piece, is_shared, ref bytes }, .. } =
            *place;
        let read = |file| {
            let block =
                self.files().block(file, Row { first_id, first, offset: bytes.start }, bytes.end);
            block.map_err(|error| {
                self.files().report(hitting(
                    error,
                    stream,
                    first..place.end,
                    first_id..=place.last_id,
                ))
            })
        };
        if let Some(segment) = self.shared().get(piece).filter(|_| is_shared) {
            return read(StreamFile::shared(segment, stream.no));
        }
        let lost = || Error::Internal("a block was found in another log");
        match nth_piece(self.log(stream.no), piece) {
            Some(Piece::Segment(segment)) => read(StreamFile::own(segment)),
            Some(Piece::Full(block, _)) => Ok(Arc::clone(block)),
            Some(Piece::Tail(tail, _)) => {
                tail.buffered().map(|tail| Arc::clone(&tail.block)).ok_or_else(lost)
            }
            None => Err(lost()),
        }
    }

    fn read_ahead(
        &self,
        stream: StreamNo,
        place: &Place,
        (count, last): (usize, StreamId),
        take: &mut dyn FnMut(Row, Ordinal, Arc<Block>),
    ) {
        let Some(ahead) = self.files().ahead() else { return };
        let Address { piece, is_shared, ref bytes } = place.address;
        let segment =
            self.log(stream).segments().get(piece).filter(|_| !is_shared && place.is_exact);
        let Some(segment) = segment.filter(|segment| place.end < segment.extent.end) else {
            return;
        };
        let Extent { first, end, .. } = segment.extent;
        let (share, reached) =
            (share(place.end - first, end - first), |row: &Row| row.offset <= bytes.end);
        // Whatever fails here fails again when the scan gets there.
        _ = with_rows(segment, self.files(), (share, reached), |rows, _, _| {
            let is_wanted = |pair: &&[Row]| {
                pair[0].first_id <= last
                    && pair[1].offset.saturating_sub(bytes.end) <= MOST_READ_AHEAD
            };
            let count = rows.windows(2).take(count).take_while(is_wanted).count();
            if rows[0].offset == bytes.end {
                let next = self.log(stream).segments().get(piece + 1);
                let next = next.filter(|next| {
                    next.extent.first_id <= last
                        && rows[count].offset - bytes.end >= MOST_READ_AHEAD / 2
                });
                ahead.read_ahead(StreamFile::own(segment), (&rows[..=count], next), take);
            }
        });
    }

    fn malformed(&self, stream: Named<'_>, place: &Place, block: &Block) -> Error {
        let (files, ids) = (self.files(), place.first_id..=place.last_id);
        files.report(hitting(files.malformed(block), stream, place.first..place.end, ids))
    }

    fn stored_bytes(&self, stream: StreamNo) -> u64 {
        self.log(stream).stored_bytes()
    }
}

enum Piece<'a> {
    Segment(&'a Segment),
    Full(&'a Arc<Block>, Extent),
    Tail(&'a Tail, Extent),
}

/// Pieces are counted through the stream's own segments, the full blocks and the tail.
fn nth_piece(log: &Log, at: usize) -> Option<Piece<'_>> {
    match at.checked_sub(log.segments().len()) {
        None => log.segments().get(at).map(Piece::Segment),
        Some(at) => match log.full().get(at) {
            Some(full) => Some(Piece::Full(&full.block, full.extent)),
            None => Some(Piece::Tail(log.tail(), log.tail().extent()?)),
        },
    }
}

/// The shared part, if that is the last piece that `reached` holds for.
#[inline]
fn shared_part(log: &Log, reached: impl Fn(&Extent) -> bool) -> Option<&SharedPart> {
    let is_passed = || log.buffered_extents().next().is_some_and(|next| reached(&next));
    log.shared().filter(|part| reached(&part.extent) && !is_passed())
}

/// The last other piece that `reached` holds for, given that it holds for a prefix of them.
#[inline]
fn last_piece(log: &Log, reached: impl Fn(&Extent) -> bool) -> Option<(usize, Piece<'_>)> {
    let (segments, full) = (log.segments(), log.full());
    let count = if log.tail().extent().is_some_and(|tail| reached(&tail)) {
        segments.len() + full.len() + 1
    } else if full.front().is_some_and(|block| reached(&block.extent)) {
        let found =
            full.binary_search_by(|block| if reached(&block.extent) { Less } else { Greater });
        segments.len() + found.unwrap_or_else(|at| at)
    } else {
        segments.partition_point(|segment| reached(&segment.extent))
    };
    let at = count.checked_sub(1)?;
    Some((at, nth_piece(log, at)?))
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

/// Finds the last row of a segment's index that `reached` holds for. `visit` gets its page from there
/// on, the row after that page, and whether the index is exact.
fn with_rows<T>(
    segment: &Segment,
    files: &dyn SegmentSource,
    (share, reached): (f64, impl Fn(&Row) -> bool),
    mut visit: impl FnMut(&[Row], Option<&Row>, bool) -> T,
) -> Result<T> {
    let last = |rows: &[Row], share| partition_near(rows, share, &reached).checked_sub(1);
    let start = |rows: &[Row]| {
        last(rows, share).ok_or(Error::Internal("an index starts after its segment"))
    };
    if let Some(rows) = segment.active_rows() {
        return Ok(visit(&rows[start(rows)?..], None, true));
    }
    let mut index = files.index(segment, false)?;
    if let Some(no) = last(&index.rows, share).filter(|_| !index.is_whole()) {
        let page = index.pages[no]
            .get()
            .map_or_else(|| files.page(segment, &index, no), |page| Ok(page))?;
        let pages = segment
            .stored_index()
            .map_or(0.0, |stored| f64::from(stored.rows) / f64::from(PAGE_ROWS));
        let share = (share * pages - no as f64).clamp(0.0, 1.0);
        if let Some(at) = last(page, share) {
            return Ok(visit(&page[at..], index.rows.get(no + 1), true));
        }
        index = files.index(segment, true)?;
    }
    Ok(visit(&index.rows[start(&index.rows)?..], None, index.is_exact))
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn share_of_ids(Extent { first_id, last_id, .. }: &Extent, id: StreamId) -> f64 {
    let half = if first_id.ms() == last_id.ms() { StreamId::seq } else { StreamId::ms };
    let distance = |id: StreamId| half(id).saturating_sub(half(*first_id));
    share(distance(id), distance(*last_id))
}

impl Piece<'_> {
    fn extent(&self) -> Extent {
        match self {
            Self::Segment(segment) => segment.extent,
            Self::Full(_, extent) | Self::Tail(_, extent) => *extent,
        }
    }

    /// `share` is how far into the piece the block is likely to be, from 0 to 1.
    fn place(
        self,
        (stream, piece): (Named<'_>, usize),
        files: &dyn SegmentSource,
        share: f64,
        reached: impl Fn(&Row) -> bool,
    ) -> Result<Place> {
        let Extent { first, end, first_id, last_id, .. } = self.extent();
        let Self::Segment(segment) = self else {
            let address = Address { piece, is_shared: false, bytes: Range::default() };
            return Ok(Place { first, end, first_id, last_id, is_exact: true, address });
        };
        let (row, next, is_exact) =
            with_rows(segment, files, (share, reached), |rows, after, is_exact| {
                (rows[0], rows.get(1).or(after).copied(), is_exact)
            })
            .map_err(|error| {
                files.report(hitting(error, stream, first..end, first_id..=last_id))
            })?;
        let last_id = next.and_then(|next| next.first_id.predecessor()).unwrap_or(last_id);
        let (end, bytes_end) =
            next.map_or((end, segment.blocks_end), |next| (next.first, next.offset));
        let address = Address { piece, is_shared: false, bytes: row.offset..bytes_end };
        Ok(Place { first: row.first, end, first_id: row.first_id, last_id, is_exact, address })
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

//! Rewrites mostly dead segments without their dead entries.
//!
//! The journal does not record it. The next checkpoint does, and until then the old file stays.

use super::access::{Access, WrittenPart};
use super::contents::Contents;
use super::log::{Log, live_bytes};
use super::merge::Room;
use super::reader::SegmentReader;
use super::repack::Repacker;
use super::source::SegmentSource;
use super::writer::SegmentWriter;
use crate::format::block::BLOCK_OVERHEAD;
use crate::format::index::{Row, rows_len};
use crate::format::segment::Segment;
use crate::state::live::Live;
use crate::state::place::Entries;
use crate::types::cold::NoWaiting;
use crate::types::fault::fault_point;
use crate::types::numbers::StreamNo;
use crate::types::{Error, Options, Result};
use parking_lot::Mutex;
use std::borrow::BorrowMut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How many full segments' worth one checkpoint may read, so that it is not held up for long.
pub(super) const SEGMENTS_AT_ONCE: u64 = 4;

pub(super) struct Compaction<'a, A, W> {
    pub access: &'a A,
    pub options: &'a Options,
    pub reader: &'a Arc<SegmentReader>,
    pub writer: &'a Mutex<W>,
    /// Gets the segments that are replaced.
    pub superseded: &'a mut Vec<Segment>,
    pub count: &'a AtomicU64,
    /// How many more bytes it may read.
    pub budget: u64,
    pub room: Room,
}

impl<A: Access, W: BorrowMut<SegmentWriter>> Compaction<'_, A, W> {
    /// For a store that has reached its cap, an eighth of which is dead. It goes through all streams,
    /// and fails if it finds no room. Returns whether it stopped for its budget.
    pub fn run_at_cap(mut self, cap: u64) -> Result<bool> {
        let snapshot = self.access.with_contents(|contents| contents.clone())?;
        let dead_in = |(no, log): (StreamNo, &Log)| {
            let live = &snapshot.state.get(no).filter(|_| !log.segments().is_empty())?.live;
            Some((log.segment_bytes() - log.live_segment_bytes(live), no))
        };
        let mut streams = Vec::from_iter(snapshot.layout.logs().filter_map(dead_in));
        drop(snapshot);
        if streams.iter().map(|(dead, _)| dead).sum::<u64>() >= cap / 8 {
            streams.sort_unstable();
            streams.iter().rev().try_for_each(|&(_, no)| self.compact_stream(no))?;
        }
        Ok(self.budget == 0)
    }

    /// Returns whether it stopped for its budget.
    pub fn run(mut self) -> Result<bool> {
        let (access, mut failure) = (self.access, None);
        for no in access.with_contents(|contents| contents.work.needs_compaction.take())? {
            let outcome = access.poison_if_fatal(self.compact_stream(no));
            if let Err(error) = &outcome {
                access.check()?;
                failure = Some(error.clone());
            }
            if outcome.is_err() || self.budget == 0 {
                access.with_contents(|contents| contents.work.needs_compaction.insert(no))?;
            }
        }
        if let Some(error) = failure.filter(|error| !error.is_disk_full()) {
            tracing::warn!(%error, "cannot compact a segment");
        }
        Ok(self.budget == 0)
    }

    fn compact_stream(&mut self, no: StreamNo) -> Result<()> {
        let Some(part) = WrittenPart::of(self.access, no)? else { return Ok(()) };
        let (mut previous, _no_waiting) = (None::<Segment>, NoWaiting::begin());
        for segment in part.log.segments() {
            // A small neighbour is taken in, so that scattered survivors do not keep a file each.
            let small =
                previous.replace(segment.clone()).filter(|s| s.len().0 <= segment.len().0 / 8);
            if self.budget == 0 || part.live.count(segment.extent.ordinals()) >= segment.entries {
                continue;
            }
            // A checkpoint must not wait for the bucket, so a cold segment stays until all of it is dead.
            if self.reader.is_cold(segment) {
                continue;
            }
            let small = small.filter(|small| !self.reader.is_cold(small));
            let old: Vec<_> = small.into_iter().chain([segment.clone()]).collect();
            match self.rewrite(&part, &old) {
                Ok(None) => {}
                Ok(Some(new)) => {
                    self.count.fetch_add(1, Relaxed);
                    fault_point!(CompactKeepsTheOldSegment, self.superseded.extend(old), {
                        old.iter().try_for_each(|old| {
                            (*self.writer.lock()).borrow_mut().remove(old.file.no)
                        })?
                    });
                    previous = Some(new);
                }
                // It stays as it is, for reads to report and for a repair to work on.
                Err(error @ Error::Corrupt { .. }) => tracing::debug!(%error, "cannot compact"),
                // It has just been evicted.
                Err(error) if error.is_cold() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Replaces `old`, if the last of them is worth it, and returns the new segment.
    fn rewrite(&mut self, part: &WrittenPart, old: &[Segment]) -> Result<Option<Segment>> {
        let Some(last) = old.last() else { return Ok(None) };
        // The estimate takes all entries for equally large, which the index may correct.
        let touched = match last.active_rows() {
            Some(rows) => bytes_of_live_blocks(&part.live, last, rows),
            None => bytes_of_live_blocks(&part.live, last, &self.reader.index(last, true)?.rows),
        };
        let kept = estimate(&part.live, last).min(touched);
        let is_worth_it = match self.room {
            // Damage that has been skipped would otherwise stay, for every verify to report.
            Room::Plenty => {
                is_sparse(last, kept, self.options)
                    || self.reader.damage.is_all_dead(part.no, last.extent.ordinals(), &part.live)
            }
            Room::Within(room) => kept <= last.len().0 / 4 * 3 && kept + last.len().0 / 4 <= room,
        };
        if touched == 0 || !is_worth_it {
            return Ok(None);
        }
        let (view, mut live) = (part.view(self.reader), Repacker::new(self.options.block_bytes()));
        for segment in old {
            live.copy(
                Entries::new((part.no, &part.name), &part.live, &view),
                segment.extent.ordinals(),
            )?;
        }
        // The copies have no stamps.
        self.access.wait_durable(part.seq)?;
        let mut writer = self.writer.lock();
        let writer: &mut SegmentWriter = (*writer).borrow_mut();
        let new = writer.write_sealed((part.no, &part.name), &live.blocks)?;
        let install =
            |contents: &mut Contents| contents.edit_log(part.no, |log| log.replace(old, &new));
        if self.access.with_contents(install)? != Some(true) {
            // One of the old ones has died or grown meanwhile.
            return writer.remove(new.file.no).map(|()| None);
        }
        self.reader.damage.forget(part.no, last.extent.ordinals());
        // Even the smallest costs a file and a sync.
        self.budget = self.budget.saturating_sub(touched.max(self.options.min_segment()));
        Ok(Some(new))
    }
}

/// The size of those of a stream's segments that seem worth compacting.
pub(super) fn sparse_bytes(contents: &Contents, no: StreamNo, options: &Options) -> u64 {
    let stream = contents.stream(no).filter(|_| contents.work.needs_compaction.contains(no));
    stream.map_or(0, |(stream, log)| {
        let is_sparse = |old: &&Segment| is_sparse(old, estimate(&stream.live, old), options);
        log.segments().iter().filter(is_sparse).map(|old| old.len().0).sum()
    })
}

/// Whether a segment is worth rewriting, if that leaves `kept` bytes. A result never is, until
/// more of it has died.
fn is_sparse(segment: &Segment, kept: u64, options: &Options) -> bool {
    let len = segment.len().0;
    kept <= len / 4 && len - kept >= options.segment_size as u64 / 64
}

/// Roughly the size of a segment's live entries once they are rewritten.
fn estimate(live: &Live, segment: &Segment) -> u64 {
    /// A first ID in full, and field names.
    const BLOCK_START: u64 = 32;
    let bytes = live_bytes(live, segment);
    if bytes > segment.len().0 / 4 {
        return bytes;
    }
    let runs = live.runs(segment.extent.ordinals());
    bytes + runs * (BLOCK_OVERHEAD as u64 + rows_len(1) + BLOCK_START)
}

/// The size of those of a segment's blocks that have a live entry.
fn bytes_of_live_blocks(live: &Live, segment: &Segment, rows: &[Row]) -> u64 {
    let ends = rows.iter().skip(1).map(|next| (next.first, next.offset));
    let blocks = rows.iter().zip(ends.chain([(segment.extent.end, segment.blocks_end)]));
    let live = blocks.filter(|(row, (end, _))| live.any_in(row.first..*end));
    live.map(|(row, (_, end))| end - row.offset + rows_len(1)).sum()
}

//! Merges shared segments, so that a stream lies in few of them and dead entries give their space
//! back.
//!
//! As with compaction, only the next checkpoint records it, and until then the old files stay.

use super::access::Access;
use super::contents::Contents;
use super::reader::SegmentReader;
use super::repack::Repacker;
use super::source::StreamFile;
use super::writer::SegmentWriter;
use crate::format::block::BlockCursor;
use crate::format::header::FileId;
use crate::format::index::Row;
use crate::format::shared::{SharedBuilder, SharedRow, SharedSegment};
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::FileNo;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Options, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Once this many segments of one tier cover a stream, they are merged into the next tier.
const FAN_IN: usize = 8;
/// Merging must end even if it cannot make segments narrower, as when they all hold one stream.
const LAST_TIER: u8 = 8;

/// How much free space a merge can count on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Plenty,
    /// The disk is full. Only what gives space back is merged, into at most this many bytes.
    Within(u64),
}

/// What one merge leaves for the next.
#[derive(Default)]
pub(crate) struct Merges {
    /// The segments that were found worth rewriting, with their live bytes. The emptiest is last.
    sparse: Vec<(Arc<SharedSegment>, u64)>,
    /// The dead bytes that led to finding those.
    surveyed_bytes: u64,
    /// These stay as they are, for reads to report and for a repair to work on.
    damaged: BTreeSet<FileNo>,
    /// The files that have been replaced, and that the durable checkpoint may still list.
    pub superseded: Vec<Arc<FileId>>,
}

pub(super) struct Merge<'a, A> {
    pub access: &'a A,
    pub options: &'a Options,
    pub reader: &'a SegmentReader,
    pub writer: &'a mut SegmentWriter,
    pub merges: &'a mut Merges,
    pub room: Room,
}

impl<A: Access> Merge<'_, A> {
    /// Makes one merge, and tells how many bytes that went through. `None` if there is none to make.
    pub fn run(mut self) -> Result<Option<u64>> {
        let Some(snapshot) = self.access.with_contents(|contents| self.plan(contents))? else {
            return Ok(None);
        };
        if self.merges.sparse.is_empty() && self.wants_survey(&snapshot) {
            self.survey(&snapshot)?;
        }
        let (inputs, tier) = match self.emptiest() {
            some if some.is_empty() => self.overlapping(&snapshot).unwrap_or_default(),
            some => {
                let tier = some.iter().map(|input| input.tier).min().unwrap_or(0);
                (some, tier)
            }
        };
        let mut outputs = Vec::new();
        let written = self.rewrite(&snapshot, &inputs, tier, &mut outputs);
        drop(snapshot);
        if let Err(error) = written {
            outputs.iter().try_for_each(|output| self.writer.remove(output.file.no))?;
            // What has died since may need less room, so the next merge looks again.
            self.merges.sparse.clear();
            // It also leaves out a segment that has proved damaged.
            return if matches!(error, Error::Corrupt { .. }) { Ok(Some(0)) } else { Err(error) };
        }
        self.install(&inputs, outputs)?;
        Ok(inputs.iter().map(|input| input.len().0).reduce(|a, b| a + b))
    }

    /// A snapshot, if there is anything to do.
    fn plan(&self, contents: &Contents) -> Option<Contents> {
        let has_work = !self.merges.sparse.is_empty()
            || self.wants_survey(contents)
            || self.overlapping(contents).is_some();
        has_work.then(|| contents.clone())
    }

    fn wants_survey(&self, contents: &Contents) -> bool {
        match self.room {
            Room::Plenty => contents.reclaimable_shared_bytes() > 0,
            Room::Within(_) => contents.work.dead_shared_bytes > 0,
        }
    }

    /// Reads every directory, to find the segments of which a third is dead, or on a full disk a
    /// sixteenth.
    fn survey(&mut self, snapshot: &Contents) -> Result<()> {
        let (mut sparse, least_share) =
            (Vec::new(), if self.room == Room::Plenty { 3 } else { 16 });
        for segment in snapshot.layout.shared.iter() {
            let rows = match self.rows(segment) {
                Err(Error::Corrupt { .. }) => continue,
                rows => rows?,
            };
            let total: u64 = rows.iter().map(SharedRow::len).sum();
            let live: u64 = rows.iter().map(|row| live_bytes(snapshot, row)).sum();
            let is_damaged = live > 0 && self.merges.damaged.contains(&segment.file.no);
            if total - live >= total.div_ceil(least_share) && !is_damaged {
                sparse.push((Arc::clone(segment), live));
            }
        }
        sparse.sort_by_key(|(_, live)| std::cmp::Reverse(*live));
        (self.merges.sparse, self.merges.surveyed_bytes) =
            (sparse, snapshot.work.dead_shared_bytes);
        Ok(())
    }

    /// As many of the sparse segments as fill one new one. On a full disk, those that need no
    /// room at all go first.
    fn emptiest(&mut self) -> Vec<Arc<SharedSegment>> {
        let (mut inputs, mut total) = (Vec::new(), 0);
        let sparse = &mut self.merges.sparse;
        let most = match self.room {
            Room::Within(_) if sparse.last().is_some_and(|(_, live)| *live == 0) => 0,
            // Directories take room too.
            Room::Within(room) => (room / 4 * 3).min(self.options.shared_segment_size()),
            Room::Plenty => self.options.shared_segment_size(),
        };
        for (segment, live) in sparse.iter().rev() {
            total += live;
            if total > most && !inputs.is_empty() {
                break;
            }
            inputs.push(Arc::clone(segment));
        }
        inputs
    }

    /// Enough segments of one tier that all cover one stream, and the tier above theirs.
    fn overlapping(&self, contents: &Contents) -> Option<(Vec<Arc<SharedSegment>>, u8)> {
        let mut segments = Vec::from_iter(contents.layout.shared.iter().filter(|segment| {
            self.room == Room::Plenty
                && segment.tier < LAST_TIER
                && !self.merges.damaged.contains(&segment.file.no)
        }));
        segments.sort_by_key(|segment| (segment.tier, segment.sections()[0].first_stream));
        let mut open: Vec<Arc<SharedSegment>> = Vec::new();
        for next in segments {
            open.retain(|s| s.tier == next.tier && s.covers(next.sections()[0].first_stream));
            open.push(Arc::clone(next));
            if open.len() == FAN_IN {
                return Some((open, next.tier + 1));
            }
        }
        None
    }

    fn rows(&mut self, segment: &SharedSegment) -> Result<Vec<SharedRow>> {
        let mut rows = Vec::new();
        for section in segment.sections() {
            let directory = self.reader.scan_directory(segment, section);
            let whole = directory.and_then(|found| found.damage.map_or(Ok(found.rows), Err));
            rows.extend(self.merges.note_damage(segment, whole)?);
        }
        Ok(rows)
    }

    /// Writes what is live in `inputs` to new segments, and adds those to `outputs`.
    fn rewrite(
        &mut self,
        snapshot: &Contents,
        inputs: &[Arc<SharedSegment>],
        tier: u8,
        outputs: &mut Vec<Arc<SharedSegment>>,
    ) -> Result<()> {
        let mut by_stream = BTreeMap::<_, Vec<_>>::new();
        for input in inputs {
            for row in self.rows(input)?.into_iter().filter(|row| live_bytes(snapshot, row) > 0) {
                by_stream.entry(row.stream).or_default().push((&**input, row));
            }
        }
        let mut builder: Option<SharedBuilder> = None;
        for (no, mut rows) in by_stream {
            let Some(stream) = snapshot.state.get(no) else { continue };
            rows.sort_unstable_by_key(|(_, row)| row.ordinals.start);
            let mut live = Repacker::new(self.options.block_bytes());
            for (input, row) in rows {
                let copied = self.copy_live(input, &row, |o| stream.live.contains(o), &mut live);
                self.merges.note_damage(input, copied)?;
            }
            for (block, extent) in &live.blocks {
                let open = builder.get_or_insert_with(|| self.writer.begin_shared());
                open.push((no, &stream.name), block, extent);
                // Even within a stream, since one that damage keeps from moving out can be of any size.
                if let Some(full) =
                    builder.take_if(|b| b.len() >= self.options.shared_segment_size())
                {
                    self.write(full, tier, outputs)?;
                }
            }
        }
        builder.map_or(Ok(()), |last| self.write(last, tier, outputs))
    }

    fn copy_live(
        &self,
        segment: &SharedSegment,
        row: &SharedRow,
        is_live: impl Fn(Ordinal) -> bool,
        to: &mut Repacker,
    ) -> Result<()> {
        let at = Row { first_id: row.first_id, first: row.ordinals.start, offset: row.bytes.start };
        let block =
            self.reader.read_block(StreamFile::shared(segment, row.stream), at, row.bytes.end)?;
        let mut cursor = BlockCursor::new(&block);
        while let Some(record) = cursor.next(&block) {
            if is_live(record.ordinal) {
                to.push(record, block.body(record.body));
            }
        }
        let is_whole = cursor.is_at_end(&block) && cursor.ordinal() == row.ordinals.end;
        if is_whole { Ok(()) } else { Err(self.reader.malformed_block(&block)) }
    }

    fn write(
        &mut self,
        builder: SharedBuilder,
        tier: u8,
        outputs: &mut Vec<Arc<SharedSegment>>,
    ) -> Result<()> {
        self.access.check()?;
        let written = builder.len() + outputs.iter().map(|output| output.len().0).sum::<u64>();
        if matches!(self.room, Room::Within(room) if written > room) {
            let full: std::io::Result<()> = Err(std::io::ErrorKind::StorageFull.into());
            return full.during("merge", std::path::Path::new("segments"));
        }
        self.writer.write_shared(builder, tier).map(|output| outputs.push(output))
    }

    /// Entries that have died meanwhile are in the new segments too, which does no harm.
    fn install(
        &mut self,
        inputs: &[Arc<SharedSegment>],
        outputs: Vec<Arc<SharedSegment>>,
    ) -> Result<()> {
        let is_input =
            |segment: &Arc<SharedSegment>| inputs.iter().any(|i| Arc::ptr_eq(i, segment));
        self.access.with_contents(|contents| {
            let shared = Arc::make_mut(&mut contents.layout.shared);
            shared.retain(|segment| !is_input(segment));
            shared.extend(outputs);
        })?;
        self.merges.sparse.retain(|(segment, _)| !is_input(segment));
        let files = inputs.iter().map(|input| Arc::clone(&input.file));
        fault_point!(MergeKeepsTheOldSegments, self.merges.superseded.extend(files), {
            inputs.iter().try_for_each(|input| self.writer.remove(input.file.no))?
        });
        self.forget_surveyed_bytes()
    }

    /// Dead bytes count as looked for only once all that was found is merged, so that a restart
    /// before then looks again.
    fn forget_surveyed_bytes(&mut self) -> Result<()> {
        let bytes = if self.merges.sparse.is_empty() {
            std::mem::take(&mut self.merges.surveyed_bytes)
        } else {
            0
        };
        self.access.with_contents(|Contents { work, .. }| {
            work.dead_shared_bytes = work.dead_shared_bytes.saturating_sub(bytes);
        })
    }
}

impl Merges {
    fn note_damage<T>(&mut self, segment: &SharedSegment, result: Result<T>) -> Result<T> {
        if let Err(error @ Error::Corrupt { .. }) = &result {
            if self.damaged.insert(segment.file.no) {
                tracing::warn!(%error, "cannot merge a shared segment");
            }
            self.sparse.retain(|(other, _)| other.file != segment.file);
        }
        result
    }
}

/// The share of a block that is live, if its entries are equally large. Zero only if none is.
fn live_bytes(snapshot: &Contents, row: &SharedRow) -> u64 {
    let Some((stream, log)) = snapshot.stream(row.stream) else { return 0 };
    let is_current =
        log.shared().is_some_and(|part| part.extent.ordinals().contains(&row.ordinals.start));
    let live = if is_current { stream.live.count(row.ordinals.clone()) } else { 0 };
    let share = u128::from(row.len()) * u128::from(live);
    share.div_ceil((row.ordinals.end - row.ordinals.start).into()) as u64
}

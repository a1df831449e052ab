//! Checks a stream's segments, and walks through all of its entries that can be found.

use super::files::{Content, LONGEST, damage_of};
use super::report::{Loss, Report};
use super::shared::{self, SharedBlocks};
use super::survey::{Basis, Saved, Survey};
use crate::format::block::{ANY_ORDINAL, Block, BlockCursor, Extent};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, is_foreign};
use crate::format::index::IndexPart;
use crate::format::segment::{Segment, read_label};
use crate::format::segment_scan::{Region, SegmentScanner};
use crate::format::source::Source;
use crate::fs::dir::Dir;
use crate::state::entry::Entry;
use crate::types::numbers::{FileNo, Offset, Ordinal, Seq, StreamNo};
use crate::types::{Damage, Name, Result, StreamId};
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

/// Where streams have entries, beside the pieces that their records list.
pub(super) struct Sources {
    /// Each stream's own segment files, listed or not, by their first ordinal.
    own: BTreeMap<StreamNo, Vec<(Ordinal, FileId)>>,
    shared: SharedBlocks,
}

/// A segment file, read without the checkpoint's help.
struct Unlisted {
    file: FileId,
    content: Vec<u8>,
}

impl Unlisted {
    /// `None` if its salt is lost, without which no block of it can be checked.
    fn read(dir: &Dir, no: FileNo) -> Result<Option<Self>> {
        let content = Content::read(dir, dir.segment(no), LONGEST)?;
        let header = content.slice(Offset(0), AFTER_HEADER.0);
        let file = FileId::guess(header).map(|file| FileId { no, ..file }).filter(|&file| {
            file.check_header((FileKind::Segment, dir.id), header, &content.path).is_ok()
                || read_label(&content.bytes, file).is_some()
        });
        let file = file.filter(|_| !is_foreign(header, dir.id));
        Ok(file.map(|file| Self { file, content: content.bytes }))
    }

    fn regions(&self) -> impl Iterator<Item = Region> {
        let mut scanner = SegmentScanner::new(&self.content, self.file, ANY_ORDINAL);
        std::iter::from_fn(move || scanner.next(&self.content))
    }

    fn blocks(&self) -> impl Iterator<Item = (Block, Extent)> {
        self.regions().filter_map(Region::into_block)
    }

    /// Without those whose stamps say that they were written while no later commit than `last` was
    /// durable.
    fn blocks_after(&self, last: Seq) -> impl Iterator<Item = Extent> {
        self.regions().filter_map(move |region| {
            let Region::Block(_, extent, at) = region else { return None };
            Block::stamp(&self.content[at.0 as usize..])
                .is_none_or(|stamp| stamp > last)
                .then_some(extent)
        })
    }
}

/// Whether the segments show a durable commit after `last`, the last that `survey` has heard of. The
/// journal has then lost its end.
pub(super) fn show_later_commits(dir: &Dir, survey: &Survey, last: Seq) -> Result<bool> {
    let listed = survey.streams.values().flat_map(|saved| saved.log.segments());
    let listed: BTreeMap<_, _> = listed.map(|segment| (segment.file.no, segment)).collect();
    for no in dir.list_segments()?.into_iter().filter(|no| !survey.shared.contains_key(no)) {
        let listed = listed.get(&no);
        let has_grown = |segment: &Segment| {
            !segment.is_sealed() && dir.segment_len(no).is_ok_and(|len| len > segment.len())
        };
        if listed.is_none_or(|segment| has_grown(segment))
            && let Some(found) = Unlisted::read(dir, no)?
            // Another file in a listed one's place is reported as that.
            && listed.is_none_or(|segment| *segment.file == found.file)
            && found.blocks_after(last).any(|extent| survey.is_contradicted_by(found.file.stream, extent.end))
        {
            return Ok(true);
        }
    }
    shared::show_later_commits(dir, survey)
}

/// Looks through the shared segments, and through every segment file if something has been lost
/// that they may stand in for.
pub(super) fn find_sources(dir: &Dir, survey: &mut Survey) -> Result<Sources> {
    let mut unlisted = BTreeMap::<_, Vec<_>>::new();
    let mut numbers = if survey.has_lost_track() { dir.list_segments()? } else { Vec::new() };
    // Newest first, since its label is the likeliest to be the stream's name still.
    numbers.sort_unstable_by_key(|&no| std::cmp::Reverse(no));
    for no in numbers {
        let Some(found) = Unlisted::read(dir, no)? else { continue };
        let Some((Block { first, .. }, _)) = found.blocks().next() else { continue };
        let Unlisted { file, content } = found;
        let Some(saved) = survey.trace(file.stream) else { continue };
        if let (None, Some((label, _))) = (saved.named_at, read_label(&content, file)) {
            (saved.stream.name, saved.named_at) = (Name::new(label), Some(0));
        }
        unlisted.entry(file.stream).or_default().push((first, file));
    }
    unlisted.values_mut().for_each(|files| files.sort_by_key(|(first, _)| *first));
    Ok(Sources { own: unlisted, shared: SharedBlocks::find(dir, survey)? })
}

/// Returns the sound blocks of a segment that the checkpoint lists, and notes its damage.
fn check(dir: &Dir, name: &Name, segment: &Segment, report: &mut Report) -> Result<Vec<Block>> {
    let (file, extent) = (*segment.file, segment.extent);
    let content = Content::read_segment(dir, file.no, segment.len())?;
    let lacks_commits = report.losses.iter().any(|loss| matches!(loss, Loss::Commits { .. }));
    let mut note = |offset: Offset, damage: Damage, ids: RangeInclusive<StreamId>| {
        let finding = report.note(&content.path, offset, damage);
        (finding.stream, finding.ids) =
            (Some(name.clone()), Some(ids).filter(|ids| !ids.is_empty()));
    };
    let all = extent.first_id..=extent.last_id;
    // It is rightly gone if one of the lost commits removed its last entry.
    if let Some((offset, damage)) =
        content.fault.filter(|_| !(content.is_missing() && lacks_commits))
    {
        note(offset, damage, all.clone());
    }
    if content.is_missing() {
        return Ok(Vec::new());
    }
    let header = content.slice(Offset(0), AFTER_HEADER.0);
    if let Err(damage) =
        damage_of(file.check_header((FileKind::Segment, dir.id), header, &content.path))?
    {
        note(Offset(0), damage, all.clone());
        if damage.is_mix() {
            return Ok(Vec::new());
        }
    }
    let stored = content.slice(Offset(0), segment.blocks_end.0);
    let mut scanner = SegmentScanner::new(stored, file, extent.ordinals());
    let (mut blocks, mut rows, mut damaged) = (Vec::new(), Vec::new(), None);
    let (mut from, mut is_whole, mut found) = (extent.first_id, true, None::<Extent>);
    while let Some(region) = scanner.next(stored) {
        match region {
            Region::Damaged(offset) => (damaged, is_whole) = (Some(offset), false),
            Region::Block(block, bounds, offset) => {
                if let Some(start) = damaged.take() {
                    note(
                        start,
                        Damage::Checksum,
                        from..=bounds.first_id.predecessor().unwrap_or_default(),
                    );
                }
                from = bounds.last_id.successor().unwrap_or(StreamId::MAX);
                found = Some(found.map_or(bounds, |before| before.followed_by(bounds)));
                rows.push(bounds.row(offset));
                blocks.push(block);
            }
        }
    }
    if content.len() < segment.len() {
        note(damaged.unwrap_or(content.len()), Damage::Truncated, from..=extent.last_id);
        return Ok(blocks);
    }
    if let Some(start) = damaged {
        note(start, Damage::Checksum, from..=extent.last_id);
    }
    let index = || {
        segment.stored_index()?.decode(
            IndexPart::Whole,
            content.slice(segment.blocks_end, u64::MAX),
            file,
            segment.blocks_end,
        )
    };
    match segment.active_rows().map(|rows| rows.to_vec()).or_else(index) {
        None => note(segment.blocks_end, Damage::Checksum, all),
        Some(index) if is_whole && (index != rows || found != Some(extent)) => {
            note(segment.blocks_end, Damage::Malformed, all)
        }
        Some(_) => {}
    }
    Ok(blocks)
}

/// The entries of some blocks, which are fetched a file at a time.
#[derive(Default)]
struct Queue {
    blocks: VecDeque<Block>,
    entries: VecDeque<(Ordinal, Entry)>,
}

impl Queue {
    /// The next entry's ordinal. `fetch` gives more blocks, or `None` at the end.
    fn peek(
        &mut self,
        mut fetch: impl FnMut() -> Result<Option<Vec<Block>>>,
    ) -> Result<Option<Ordinal>> {
        while self.entries.is_empty() {
            if let Some(block) = self.blocks.pop_front().map(Arc::new) {
                let mut cursor = BlockCursor::new(&block);
                let records = std::iter::from_fn(|| cursor.next(&block));
                self.entries.extend(records.map(|r| (r.ordinal, Entry::new(&block, r))));
            } else {
                let Some(blocks) = fetch()? else { return Ok(None) };
                self.blocks = blocks.into();
            }
        }
        Ok(self.entries.front().map(|(ordinal, _)| *ordinal))
    }
}

/// Visits the stream's live entries, and those in its gaps, by ordinal. One may come twice.
pub(super) fn visit_entries(
    dir: &Dir,
    saved: &Saved,
    sources: &Sources,
    report: &mut Report,
    mut visit: impl FnMut(Ordinal, Entry) -> Result<()>,
) -> Result<()> {
    let Saved { stream, gaps, .. } = saved;
    let live = &stream.live;
    // A dead segment may have been unlinked.
    let mut listed = saved.log.segments().iter().filter(|s| live.any_in(s.extent.ordinals()));
    let mut buffered = saved.log.buffered().map(|buffered| vec![Block::clone(&buffered.block)]);
    let mut known = || match listed.next() {
        Some(segment) => check(dir, &stream.name, segment, report).map(Some),
        None => Ok(buffered.next()),
    };
    let has_unplaced = !gaps.is_empty() || saved.basis != Basis::Whole;
    let mut files = sources.own.get(&stream.no).filter(|_| has_unplaced).into_iter().flatten();
    let mut stray = || {
        let Some(&(_, file)) = files.next() else { return Ok(None) };
        let content = Content::read(dir, dir.segment(file.no), LONGEST)?.bytes;
        Ok(Some(Unlisted { file, content }.blocks().map(|(block, _)| block).collect()))
    };
    let mut shared = sources.shared.of(dir, stream.no);
    let mut queues: [Queue; 3] = Default::default();
    loop {
        let [placed, in_shared, found] = &mut queues;
        let next = [
            (placed.peek(&mut known)?, placed),
            (in_shared.peek(|| shared.next().transpose())?, in_shared),
            (found.peek(&mut stray)?, found),
        ];
        let next =
            next.into_iter().filter(|(first, _)| first.is_some()).min_by_key(|(first, _)| *first);
        let Some((ordinal, entry)) = next.and_then(|(_, queue)| queue.entries.pop_front()) else {
            return Ok(());
        };
        if live.contains(ordinal) || gaps.count(ordinal..ordinal + 1) > 0 {
            visit(ordinal, entry)?;
        }
    }
}

//! Writes small streams' blocks into shared segments, and moves a stream that has grown out of them.

use super::access::{Access, WrittenPart};
use super::contents::Contents;
use super::reader::SegmentReader;
use super::repack::Repacker;
use super::shared_part::SharedPart;
use super::tail::Buffered;
use super::writer::SegmentWriter;
use crate::format::block::{Block, Extent};
use crate::format::segment::Segment;
use crate::state::place::Entries;
use crate::types::numbers::{Offset, Ordinal, StreamNo};
use crate::types::{Name, Options, Result};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// How many streams a flush deals with in one hold of the state lock.
pub(super) const STREAMS_AT_ONCE: usize = 128;

/// Writes each stream's full blocks below the ordinal that is `due` for it.
///
/// Until this returns, a file may hold blocks that their streams still have in memory. So whatever
/// stores or merges a snapshot takes that under the writer's lock.
pub(super) fn write(
    access: &impl Access,
    writer: &mut SegmentWriter,
    mut due: BTreeMap<StreamNo, Ordinal>,
    options: &Options,
) -> Result<()> {
    let mut taken = VecDeque::new();
    while !due.is_empty() || !taken.is_empty() {
        access.check()?;
        let (mut builder, mut written) = (writer.begin_shared(), Vec::<(_, SharedPart)>::new());
        loop {
            while taken.is_empty() && !due.is_empty() {
                access.with_contents(|contents| take_blocks(contents, &mut due, &mut taken))?;
            }
            // A file ends between two streams.
            let is_wanted = |(no, ..): &mut (StreamNo, _, _)| {
                written.last().is_none_or(|(last, _)| {
                    last == no || builder.len() < options.shared_segment_size()
                })
            };
            let Some((no, name, full)) = taken.pop_front_if(is_wanted) else { break };
            let part = SharedPart {
                extent: full.extent,
                entries: full.extent.end - full.extent.first,
                bytes: builder.push((no, &name), &full.block, &full.extent),
            };
            let before = written.pop_if(|(last, _)| *last == no);
            written.push((no, part.after(before.map(|(_, before)| before))));
        }
        if written.is_empty() {
            break;
        }
        let segment = writer.write_shared(builder, 0)?;
        access
            .with_contents(|contents| Arc::make_mut(&mut contents.layout.shared).push(segment))?;
        for streams in written.chunks(STREAMS_AT_ONCE) {
            access.with_contents(|contents| {
                for &(no, part) in streams {
                    if contents.edit_log(no, |log| log.install_shared(part)).is_none() {
                        contents.work.note_dead_shared(part.bytes);
                    }
                }
            })?;
        }
    }
    Ok(())
}

/// Moves some streams from `due` to `taken`, with each of their blocks.
fn take_blocks(
    contents: &Contents,
    due: &mut BTreeMap<StreamNo, Ordinal>,
    taken: &mut VecDeque<(StreamNo, Name, Arc<Buffered>)>,
) {
    for (no, end) in std::iter::from_fn(|| due.pop_first()).take(STREAMS_AT_ONCE) {
        let Some((stream, log)) = contents.stream(no) else { continue };
        let blocks = log.full().iter().take_while(|full| full.extent.end <= end);
        taken.extend(blocks.map(|full| (no, stream.name.clone(), Arc::clone(full))));
    }
}

/// Copies the live entries of a stream's shared part to segments of its own.
pub(super) struct Move<'a, A> {
    pub access: &'a A,
    pub options: &'a Options,
    pub reader: &'a Arc<SegmentReader>,
    pub writer: &'a mut SegmentWriter,
}

impl<A: Access> Move<'_, A> {
    /// All of the part is moved, or none.
    pub fn run(mut self, part: WrittenPart, target: Offset) -> Result<()> {
        let (no, mut live) = (part.no, Repacker::new(self.options.block_bytes()));
        let span = part.log.shared().map(|shared| shared.extent.ordinals()).unwrap_or_default();
        live.copy(Entries::new((no, &part.name), &part.live, &part.view(self.reader)), span)?;
        let mut segments = Vec::new();
        let written = self.write(&part, &live.blocks, target, &mut segments);
        drop(part);
        self.access.with_contents(|contents| install(contents, no, segments, written.is_ok()))?;
        written
    }

    /// Adds each segment that it writes to `segments`, with whether it is new.
    fn write(
        &mut self,
        part: &WrittenPart,
        mut blocks: &[(Block, Extent)],
        target: Offset,
        segments: &mut Vec<(Segment, bool)>,
    ) -> Result<()> {
        while !blocks.is_empty() {
            let last = segments.last().map(|(segment, _)| segment).or(part.log.segments().last());
            let active = last.filter(|segment| !segment.is_sealed());
            let next = blocks.iter().map(|(block, extent)| (block, *extent));
            let (segment, is_new) = (
                self.writer.write((part.no, &part.name), active, next, target, None)?,
                active.is_none(),
            );
            blocks =
                &blocks[blocks.partition_point(|(_, extent)| extent.end <= segment.extent.end)..];
            let earlier = segments.pop_if(|(earlier, _)| earlier.file == segment.file);
            segments.push((segment, earlier.map_or(is_new, |(_, was_new)| was_new)));
        }
        Ok(())
    }
}

/// The stream, or the segment that was extended, may have gone meanwhile.
fn install(contents: &mut Contents, no: StreamNo, segments: Vec<(Segment, bool)>, is_whole: bool) {
    let is_installed = contents.edit_log(no, |log| {
        is_whole && segments.iter().all(|(segment, is_new)| log.install(segment.clone(), *is_new))
    });
    if is_installed != Some(true) {
        contents.retire(segments.iter().filter(|(_, is_new)| *is_new).map(|(new, _)| &new.file));
    }
}

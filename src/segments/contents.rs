//! The three things that a commit changes together: what the streams are, where their entries lie,
//! and what background work is owed.

use super::layout::Layout;
use super::log::Log;
use super::pending::PendingWork;
use super::stored::Stored;
use crate::format::bodies::BodyWriter;
use crate::format::entry_list::NewEntries;
use crate::format::header::FileId;
use crate::format::segment::Segment;
use crate::state::State;
use crate::state::apply::Observer;
use crate::state::live::Live;
use crate::state::stream::Stream;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Name, Options, StreamId};
use std::sync::Arc;

/// All of it is copy-on-write, so a clone is a snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Contents {
    pub state: State,
    pub layout: Layout,
    pub work: PendingWork,
}

impl Contents {
    pub fn new(options: &Options, next_stream: StreamNo) -> Self {
        let (state, layout) = (State::new(next_stream), Layout::new(options));
        Self { state, layout, work: PendingWork::default() }
    }

    /// Adds a stream from a checkpoint. `None` if it does not fit.
    pub fn restore(&mut self, stream: Stream, log: Log) -> Option<()> {
        let no = Some(stream.no).filter(|&no| no < self.state.next_stream)?;
        if stream.retention().is_some() {
            self.work.needs_retention.insert(no);
        }
        self.state.restore(stream)?;
        if log.last_extent().is_some() {
            self.split(self.state.seq).1.edit(no, |empty| {
                *empty = log;
                Vec::new()
            });
        }
        Some(())
    }

    /// Applies a commit that is read back from the journal.
    pub fn replay(&mut self, effects: &[u8], seq: Seq) -> Option<()> {
        let (state, mut placement) = self.split(seq);
        state.apply(effects, seq, &mut placement, &mut |_, _| {})
    }

    /// Adds the one entry of `bodies` as commit `seq`, if that needs no new block and `commit` gives
    /// it an ID.
    #[inline(always)]
    pub fn append_in_place(
        &mut self,
        name: &Name,
        bodies: &BodyWriter,
        seq: Seq,
        commit: impl FnOnce(&Stream) -> Option<StreamId>,
    ) -> Option<StreamId> {
        let (stream, body) = (self.state.for_append(name)?, bodies.only()?);
        let block_size = self.layout.block_size();
        let put = |log: &mut Log| {
            let tail = log.tail_with_room(body, stream.counters.last_id, block_size)?;
            commit(stream).inspect(|&id| tail.push(id, body, bodies.latest_size()))
        };
        let id = self.layout.edit(stream.no, put).0?;
        stream.count_appended(1, id);
        if stream.retention().is_some() {
            self.work.needs_retention.insert(stream.no);
        }
        stream.changed_at = seq;
        self.state.seq = seq;
        Some(id)
    }

    /// Whether [`append_in_place`](Self::append_in_place) can add this entry to a stream with
    /// `last_id`.
    pub fn has_room_in_place(
        &mut self,
        no: StreamNo,
        bodies: &BodyWriter,
        last_id: StreamId,
    ) -> bool {
        let block_size = self.layout.block_size();
        bodies.only().is_some_and(|body| {
            self.layout.edit(no, |log| log.tail_with_room(body, last_id, block_size).is_some()).0
        })
    }

    /// The state, and what keeps the rest in step with commit `seq`.
    pub fn split(&mut self, seq: Seq) -> (&mut State, Placement<'_>) {
        (&mut self.state, Placement { layout: &mut self.layout, work: &mut self.work, seq })
    }

    pub fn stream(&self, no: StreamNo) -> Option<(&Stream, &Arc<Log>)> {
        Some((self.state.get(no)?, self.layout.log(no)))
    }

    pub fn into_streams(self) -> Vec<(Arc<Stream>, Arc<Log>)> {
        let Self { state, layout, .. } = self;
        let with_log = |stream: Arc<Stream>| {
            let log = Arc::clone(layout.log(stream.no));
            (stream, log)
        };
        state.into_streams().into_iter().map(with_log).collect()
    }

    /// The segments that have a live entry.
    fn live_segments(&self) -> impl Iterator<Item = &Segment> {
        self.layout.segments().filter(|segment| self.is_live(segment))
    }

    /// Every file that is needed.
    pub fn live_files(&self) -> impl Iterator<Item = Stored<'_>> {
        self.live_segments()
            .map(Stored::Own)
            .chain(self.layout.shared.iter().map(|shared| Stored::Shared(shared)))
    }

    /// What has died in the shared segments, if that is enough to look through them all for.
    pub fn reclaimable_shared_bytes(&self) -> u64 {
        let dead = self.work.dead_shared_bytes;
        if dead > 0 && dead >= self.layout.shared_bytes() / 16 { dead } else { 0 }
    }

    pub fn is_live(&self, segment: &Segment) -> bool {
        let stream = self.state.get(segment.file.stream);
        stream.is_some_and(|stream| stream.live.any_in(segment.extent.ordinals()))
    }

    /// Moves a stream's entries about without changing them, and then forgets its dead pieces.
    /// `None` if the stream has gone.
    pub fn edit_log<T>(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let (state, mut placement) = self.split(self.state.seq);
        let (live, mut result, mut added) = (&state.get(no)?.live, None, 0);
        let before = placement.layout.log(no).shared_bytes();
        placement.edit(no, |log| {
            result = Some(edit(log));
            added = log.shared_bytes().saturating_sub(before);
            log.drop_dead(live)
        });
        self.work
            .note_dead_shared((before + added).saturating_sub(self.layout.log(no).shared_bytes()));
        result
    }

    pub fn drop_dead(&mut self, no: StreamNo) {
        self.edit_log(no, |_| ());
    }

    /// Has `segments` unlinked once the latest commit is durable.
    pub fn retire<'a>(&mut self, segments: impl IntoIterator<Item = &'a Arc<FileId>>) {
        self.work.retire(segments, self.state.seq);
    }
}

/// Puts new entries into their streams' tails, and notes the work that a commit causes.
pub(crate) struct Placement<'a> {
    pub layout: &'a mut Layout,
    pub work: &'a mut PendingWork,
    seq: Seq,
}

impl Placement<'_> {
    /// `edit` returns the segments that it dropped.
    #[inline]
    fn edit(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> Vec<Segment>) {
        let (dropped, has_more_to_write) = self.layout.edit(no, edit);
        self.work.retire(dropped.iter().map(|segment| &segment.file), self.seq);
        if has_more_to_write {
            self.work.needs_flush.insert(no);
        }
    }
}

impl Observer for Placement<'_> {
    fn append(&mut self, stream: StreamNo, live: &Live, entries: &mut NewEntries<'_>) {
        let block_size = self.layout.block_size();
        let mut dead = 0;
        self.edit(stream, |log| {
            // An append whose ID goes backwards drops what is dead.
            let before = log.shared_bytes();
            let dropped = log.extend(live, entries, block_size);
            dead = before.saturating_sub(log.shared_bytes());
            dropped
        });
        self.work.note_dead_shared(dead);
    }

    fn removed(&mut self, stream: StreamNo) {
        self.work.needs_flush.insert(stream);
        self.work.needs_compaction.insert(stream);
    }

    fn deleted(&mut self, stream: StreamNo) {
        let Some(log) = self.layout.remove(stream) else { return };
        self.work.retire(log.segments().iter().map(|segment| &segment.file), self.seq);
        if let Some(part) = log.shared() {
            self.work.note_dead_shared(part.bytes);
            // A flush finds out whether that is worth a merge.
            self.work.needs_flush.insert(stream);
        }
    }

    fn needs_retention(&mut self, stream: StreamNo) {
        self.work.needs_retention.insert(stream);
    }
}

//! The set of streams, and the totals that background work goes by.

use super::stream::Stream;
use crate::format::header::FileId;
use crate::format::segment::Segment;
use crate::segments::log::Log;
use crate::types::numbers::{FileNo, Seq, StreamNo};
use crate::types::{Name, Options, Timestamp};
use foldhash::quality::RandomState;
use imbl::shared_ptr::DefaultSharedPtr;
use imbl::{GenericHashMap, OrdMap, OrdSet};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The latest commit that has been applied.
    pub seq: Seq,
    /// The latest commit that freed a name. That a stream is absent is durable once that is.
    pub name_freed_at: Seq,
    pub next_stream: StreamNo,
    pub(super) block_size: usize,
    min_write: usize,
    pub(super) streams: OrdMap<StreamNo, Arc<Stream>>,
    pub(super) names: GenericHashMap<Name, StreamNo, RandomState, DefaultSharedPtr>,
    deadlines: OrdSet<(Timestamp, StreamNo)>,
    /// Streams that may have blocks to write or dead pieces to drop.
    pub needs_flush: OrdSet<StreamNo>,
    /// Streams that may have segments to compact.
    pub needs_compaction: OrdSet<StreamNo>,
    /// Streams that have changed since their retention rule was last enforced.
    pub needs_retention: OrdSet<StreamNo>,
    /// Segments that are dead once the commit beside them is durable.
    pub retired: OrdMap<FileNo, (Arc<FileId>, Seq)>,
    full_bytes: usize,
    tail_bytes: usize,
    small_tail_bytes: usize,
}

/// What one stream adds to the totals.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Share {
    full_bytes: usize,
    tail_bytes: usize,
    small_tail_bytes: usize,
    deadline: Option<Timestamp>,
}

impl Share {
    #[inline]
    fn of(stream: &Stream, min_write: usize) -> Self {
        let (full, tail) = (stream.log.full_bytes(), stream.log.tail_bytes());
        let (full_bytes, tail) = if full >= min_write { (full, tail) } else { (0, full + tail) };
        // A tail this small costs less than the stream around it, and is not worth a file.
        let tail_bytes = if tail >= min_write / 32 { tail } else { 0 };
        Self {
            full_bytes,
            tail_bytes,
            small_tail_bytes: tail - tail_bytes,
            deadline: stream.deadline(),
        }
    }
}

impl State {
    pub fn new(options: &Options, next_stream: StreamNo) -> Self {
        let (block_size, min_write) = (options.block_bytes(), options.min_write());
        Self { block_size, min_write, next_stream, ..Self::default() }
    }

    pub fn get(&self, no: StreamNo) -> Option<&Stream> {
        self.streams.get(&no).map(Arc::as_ref)
    }

    pub fn by_name(&self, name: &[u8]) -> Option<&Stream> {
        self.get(*self.names.get(name)?)
    }

    /// The streams from number `from` on, oldest first.
    pub fn streams_from(&self, from: StreamNo) -> impl Iterator<Item = &Stream> {
        self.streams.range(from..).map(|(_, stream)| &**stream)
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams_from(StreamNo(0))
    }

    pub fn into_streams(self) -> Vec<Arc<Stream>> {
        self.streams.values().cloned().collect()
    }

    pub fn stream_count(&self) -> u64 {
        self.streams.len() as u64
    }

    /// Each stream that time will change, soonest first.
    pub fn deadlines(&self) -> impl Iterator<Item = (Timestamp, StreamNo)> {
        self.deadlines.iter().copied()
    }

    /// The streams that time should have changed by `now`.
    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = &Stream> {
        self.deadlines().take_while(move |(at, _)| *at <= now).filter_map(|(_, no)| self.get(no))
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.get_min().map(|(at, _)| *at)
    }

    /// The bytes in full blocks that wait to be written.
    pub fn full_bytes(&self) -> usize {
        self.full_bytes
    }

    /// The bytes in tails that count against the budget.
    pub fn tail_bytes(&self) -> usize {
        self.tail_bytes
    }

    /// Roughly what its streams and their tails take in a checkpoint.
    pub fn least_checkpoint_len(&self) -> u64 {
        /// A record and an outline, with a name of ordinary length.
        const EACH: u64 = 160;
        self.stream_count() * EACH + (self.tail_bytes + self.small_tail_bytes) as u64
    }

    /// The streams whose tails count against the budget, with their sizes.
    pub fn tails(&self) -> impl Iterator<Item = (usize, StreamNo)> {
        let tail = |stream: &Stream| (Share::of(stream, self.min_write).tail_bytes, stream.no);
        self.streams().map(tail).filter(|(bytes, _)| *bytes > 0)
    }

    /// Moves a stream's entries about without changing them. `edit` returns the segments that
    /// it dropped.
    pub fn edit_log(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> Vec<Segment>) {
        let dropped = self.edit(no, |stream| edit(&mut stream.log));
        self.retire(dropped.iter().flatten());
    }

    pub fn retire<'a>(&mut self, segments: impl IntoIterator<Item = &'a Segment>) {
        for segment in segments {
            self.retired.insert(segment.file.no, (Arc::clone(&segment.file), self.seq));
        }
    }

    /// `None` if the name or the number is taken.
    pub(super) fn insert(&mut self, stream: Stream) -> Option<()> {
        let no = stream.no;
        self.needs_retention.extend(stream.retention.as_ref().map(|_| no));
        self.account(no, Share::default(), Share::of(&stream, self.min_write));
        self.names.insert(stream.name.clone(), no).is_none().then_some(())?;
        self.streams.insert(no, Arc::new(stream)).is_none().then_some(())
    }

    pub(super) fn remove(&mut self, no: StreamNo) -> Option<Arc<Stream>> {
        let stream = self.streams.remove(&no)?;
        self.names.remove(&stream.name);
        // Whoever enforces the rule has notes on it to drop.
        self.needs_retention.extend(stream.retention.as_ref().map(|_| no));
        self.name_freed_at = self.seq;
        self.account(no, Share::of(&stream, self.min_write), Share::default());
        Some(stream)
    }

    /// Changes a stream, but not its name, and keeps the totals right.
    #[inline]
    pub(super) fn edit<T>(
        &mut self,
        no: StreamNo,
        edit: impl FnOnce(&mut Stream) -> T,
    ) -> Option<T> {
        let stream = Arc::make_mut(self.streams.get_mut(&no)?);
        let before = Share::of(stream, self.min_write);
        let result = edit(stream);
        let after = Share::of(stream, self.min_write);
        self.account(no, before, after);
        Some(result)
    }

    #[inline]
    fn account(&mut self, no: StreamNo, before: Share, after: Share) {
        self.full_bytes = self.full_bytes - before.full_bytes + after.full_bytes;
        self.tail_bytes = self.tail_bytes - before.tail_bytes + after.tail_bytes;
        self.small_tail_bytes =
            self.small_tail_bytes - before.small_tail_bytes + after.small_tail_bytes;
        if after.full_bytes > before.full_bytes {
            self.mark_needs_flush(no);
        }
        if after.deadline != before.deadline {
            if let Some(at) = before.deadline {
                self.deadlines.remove(&(at, no));
            }
            self.deadlines.extend(after.deadline.map(|at| (at, no)));
        }
    }

    pub fn mark_needs_flush(&mut self, no: StreamNo) {
        if !self.needs_flush.contains(&no) {
            self.needs_flush.insert(no);
        }
    }
}

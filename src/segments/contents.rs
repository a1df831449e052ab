//! The three things that a commit changes together: what the streams are, where their entries lie,
//! and what background work is owed.

use super::layout::Layout;
use super::log::Log;
use super::pending::PendingWork;
use crate::format::segment::Segment;
use crate::state::State;
use crate::state::apply::{NewEntries, Observer};
use crate::state::live::Live;
use crate::state::stream::Stream;
use crate::types::Options;
use crate::types::numbers::{Seq, StreamNo};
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
        if stream.retention.is_some() {
            self.work.needs_retention.insert(no);
        }
        self.state.insert(stream)?;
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
    pub fn live_segments(&self) -> impl Iterator<Item = &Segment> {
        self.layout.segments().filter(|segment| self.is_live(segment))
    }

    pub fn is_live(&self, segment: &Segment) -> bool {
        let stream = self.state.get(segment.file.stream);
        stream.is_some_and(|stream| stream.live.any_in(segment.extent.ordinals()))
    }

    /// Moves a stream's entries about without changing them, and then forgets its dead pieces.
    /// `None` if the stream has gone.
    pub fn edit_log<T>(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let (state, mut placement) = self.split(self.state.seq);
        let (live, mut result) = (&state.get(no)?.live, None);
        placement.edit(no, |log| {
            result = Some(edit(log));
            log.drop_dead(live)
        });
        result
    }

    pub fn drop_dead(&mut self, no: StreamNo) {
        self.edit_log(no, |_| ());
    }

    /// Has `segments` unlinked once the latest commit is durable.
    pub fn retire<'a>(&mut self, segments: impl IntoIterator<Item = &'a Segment>) {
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
        self.work.retire(&dropped, self.seq);
        if has_more_to_write {
            self.work.needs_flush.insert(no);
        }
    }
}

impl Observer for Placement<'_> {
    fn append(&mut self, stream: StreamNo, live: &Live, entries: &mut NewEntries<'_>) {
        let block_size = self.layout.block_size();
        self.edit(stream, |log| log.extend(live, entries, block_size));
    }

    fn removed(&mut self, stream: StreamNo) {
        self.work.needs_flush.insert(stream);
        self.work.needs_compaction.insert(stream);
    }

    fn deleted(&mut self, stream: StreamNo) {
        let log = self.layout.remove(stream);
        self.work.retire(log.iter().flat_map(|log| log.segments()), self.seq);
    }

    fn needs_retention(&mut self, stream: StreamNo) {
        self.work.needs_retention.insert(stream);
    }
}

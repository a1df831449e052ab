//! The set of streams, by number, by name and by deadline.

use super::names::Names;
use super::rule_index::{Change, RuleIndex, RulePart};
use super::schedule::Schedule;
use super::stream::Stream;
use super::table::StreamTable;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Name, Timestamp};
use imbl::OrdSet;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    /// The latest commit that has been applied.
    pub seq: Seq,
    /// The latest commit that freed a name. That a stream is absent is durable once that is.
    pub name_freed_at: Seq,
    pub next_stream: StreamNo,
    /// Whether it has anything to store that neither the journal nor the checkpoint has.
    pub has_unsaved_notes: bool,
    /// Whether the store is still to be upgraded, so that no later effect may be written yet.
    pub is_format_1: bool,
    /// At least what a checkpoint takes beside entries: what the latest took, and all that may have
    /// added to that since.
    pub metadata_bytes: u64,
    pub rules: RuleIndex,
    streams: StreamTable<Stream>,
    names: Names,
    /// The stream that [`for_append`](Self::for_append) found last, and is likely to be asked for
    /// again.
    latest: StreamNo,
    deadlines: OrdSet<(Timestamp, StreamNo)>,
    /// How many streams will expire, and the sum of those times in milliseconds.
    expiring: (u64, u128),
}

impl State {
    pub fn new(next_stream: StreamNo) -> Self {
        Self { next_stream, ..Self::default() }
    }

    #[inline]
    pub fn get(&self, no: StreamNo) -> Option<&Stream> {
        self.streams.get(no).map(Arc::as_ref)
    }

    pub fn by_name(&self, name: &[u8]) -> Option<&Stream> {
        self.names.find(name, |no| self.get(no).filter(|stream| *stream.name == *name))
    }

    /// The caller must change neither its name nor its deadline.
    #[inline(always)]
    pub fn for_append(&mut self, name: &Name) -> Option<&mut Stream> {
        if self.get(self.latest).is_none_or(|stream| stream.name != *name) {
            self.latest = self.by_name(name)?.no;
        }
        self.streams.get_mut(self.latest).map(Arc::make_mut)
    }

    /// The streams from number `from` on, oldest first, but for the hidden ones.
    pub fn streams_from(&self, from: StreamNo) -> impl Iterator<Item = &Stream> {
        self.streams
            .iter_from(from)
            .map(|(_, stream)| &**stream)
            .filter(|stream| !stream.is_hidden())
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams_from(StreamNo(0))
    }

    /// With the hidden ones.
    pub fn into_streams(self) -> Vec<Arc<Stream>> {
        self.streams.iter().map(|(_, stream)| Arc::clone(stream)).collect()
    }

    /// The hidden stream with its scheduled entries.
    pub fn schedule_of(&self, owner: StreamNo) -> Option<(&Stream, &Schedule)> {
        let stream = self.get(self.rules.schedule_of(owner)?)?;
        Some((stream, stream.schedule()?))
    }

    /// For the end of recovery, which leaves out the indexes that only commands need.
    pub fn build_indexes(&mut self) {
        for (_, stream) in self.streams.iter_from(StreamNo(0)) {
            stream.groups_with_parked().iter().for_each(|(_, group)| group.parked.build_index());
            if let Some(schedule) = stream.schedule() {
                schedule.build_index();
                self.rules.change_stream(stream, Change::Add);
            }
        }
    }

    pub fn stream_count(&self) -> u64 {
        self.names.len()
    }

    /// Each stream that time will change, soonest first.
    fn deadlines(&self) -> impl Iterator<Item = (Timestamp, StreamNo)> {
        self.deadlines.iter().copied()
    }

    /// The streams that time should have changed by `now`.
    pub fn due(&self, now: Timestamp) -> impl Iterator<Item = &Stream> {
        self.deadlines().take_while(move |(at, _)| *at <= now).filter_map(|(_, no)| self.get(no))
    }

    /// How many streams will expire, and when on average.
    pub fn expiring(&self) -> (u64, Timestamp) {
        let (count, sum) = self.expiring;
        (count, Timestamp::from_millis((sum / u128::from(count.max(1))) as u64))
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.get_min().map(|(at, _)| *at)
    }

    /// `None` if the name or the number is taken.
    pub(super) fn insert(&mut self, stream: Stream) -> Option<()> {
        if !stream.is_hidden() {
            self.by_name(&stream.name).is_none().then_some(())?;
            self.names.insert(&stream.name, stream.no);
        }
        self.restore(stream)
    }

    /// Adds a stream from a checkpoint. [`index_names`](Self::index_names) must follow the last.
    pub fn restore(&mut self, stream: Stream) -> Option<()> {
        stream
            .schedule()
            .is_none_or(|schedule| self.rules.schedule_of(schedule.owner).is_none())
            .then_some(())?;
        self.move_deadline(stream.no, None, stream.deadline());
        self.move_expiry(None, stream.expires_at());
        self.index_rules(&stream, Change::Add);
        self.streams.insert(stream.no, stream).is_none().then_some(())
    }

    /// `None` if two streams have the same name.
    pub fn index_names(&mut self) -> Option<()> {
        let (streams, name) = (self.streams(), |no| self.get(no).map(|stream| &stream.name));
        self.names =
            Names::of(streams.map(|stream| (&*stream.name, stream.no)), |a, b| name(a) == name(b))?;
        Some(())
    }

    pub(super) fn remove(&mut self, no: StreamNo) -> Option<Arc<Stream>> {
        let stream = self.streams.remove(no)?;
        if !stream.is_hidden() {
            self.names.remove(&stream.name, no);
        }
        self.name_freed_at = self.seq;
        self.move_deadline(no, stream.deadline(), None);
        self.move_expiry(stream.expires_at(), None);
        self.index_rules(&stream, Change::Remove);
        Some(stream)
    }

    fn index_rules(&mut self, stream: &Stream, change: Change) {
        self.rules.change_stream(stream, change);
        stream.groups.values().for_each(|group| self.rules.change_group(group, change));
    }

    /// For before and after a change to this part of the stream.
    pub(super) fn reindex(&mut self, no: StreamNo, part: RulePart<'_>, change: Change) {
        let Some(stream) = self.streams.get(no) else { return };
        match part {
            RulePart::Stream => self.rules.change_stream(stream, change),
            RulePart::Group(name) => stream
                .groups
                .get(name)
                .into_iter()
                .for_each(|group| self.rules.change_group(group, change)),
        }
    }

    /// Changes a stream, but not its name.
    #[inline]
    pub(super) fn edit<T>(
        &mut self,
        no: StreamNo,
        edit: impl FnOnce(&mut Stream) -> T,
    ) -> Option<T> {
        let stream = Arc::make_mut(self.streams.get_mut(no)?);
        let before = (stream.deadline(), stream.expires_at());
        let result = edit(stream);
        let after = (stream.deadline(), stream.expires_at());
        if after != before {
            self.move_deadline(no, before.0, after.0);
            self.move_expiry(before.1, after.1);
        }
        Some(result)
    }

    fn move_expiry(&mut self, from: Option<Timestamp>, to: Option<Timestamp>) {
        let ((count, sum), millis) =
            (self.expiring, |at: Option<Timestamp>| u128::from(at.map_or(0, Timestamp::as_millis)));
        self.expiring = (
            count + u64::from(to.is_some()) - u64::from(from.is_some()),
            sum + millis(to) - millis(from),
        );
    }

    fn move_deadline(&mut self, no: StreamNo, from: Option<Timestamp>, to: Option<Timestamp>) {
        if let Some(at) = from {
            self.deadlines.remove(&(at, no));
        }
        self.deadlines.extend(to.map(|at| (at, no)));
    }
}

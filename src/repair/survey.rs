//! What is known of each stream, from those records and effects that can be read.

use super::report::{Loss, Report};
use crate::format::codec::Reader;
use crate::format::effect::Effect;
use crate::format::entry_list::NewEntries;
use crate::format::frame::JournalPosition;
use crate::format::group_effect::GroupEffect;
use crate::format::shared::SharedSegment;
use crate::segments::log::Log;
use crate::state::live::Live;
use crate::state::stream::Stream;
use crate::types::numbers::FileNo;
use crate::types::numbers::MAX_NUMBER;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{Name, StreamId};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// Any will do: blocks in memory are only read again.
pub(super) const BLOCK_SIZE: usize = 16 << 10;

/// Runs of ordinals that may be live, but whose place no record or effect tells.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Ordinal, Ordinal>);

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self, span: Range<Ordinal>) -> u64 {
        self.touching(&span)
            .map(|run| run.end.min(span.end).saturating_sub(run.start.max(span.start)))
            .sum()
    }

    pub fn insert(&mut self, run: Range<Ordinal>) {
        self.remove(&run);
        self.0.extend((!run.is_empty()).then_some((run.start, run.end)));
    }

    fn remove(&mut self, span: &Range<Ordinal>) {
        for run in self.touching(span).collect::<Vec<_>>() {
            self.0.remove(&run.start);
            let rests = [(run.start, span.start), (span.end, run.end)];
            self.0.extend(rests.into_iter().filter(|(start, end)| start < end));
        }
    }

    fn touching(&self, span: &Range<Ordinal>) -> impl Iterator<Item = Range<Ordinal>> {
        let runs = self.0.range(..span.end).rev().map(|(&start, &end)| start..end);
        runs.take_while(|run| run.end > span.start)
    }
}

/// What a stream's state rests on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// Its record in the checkpoint, or the effect that created it.
    Whole,
    Outline,
    /// Only later effects, or segments.
    Traces,
}

pub(super) struct Saved {
    pub stream: Stream,
    pub log: Log,
    pub basis: Basis,
    pub gaps: Gaps,
    /// When it got its name, if it has one. Of two with the same name, the later keeps it.
    pub named_at: Option<u64>,
    /// The highest ID that has been seen for it, while its last ID is not known for sure.
    pub doubt: Option<StreamId>,
    /// Entries whose IDs are too low, so that a lost commit must have removed the higher ones.
    pub rewinds: Vec<(Ordinal, StreamId)>,
}

impl Saved {
    pub fn new(stream: Stream, log: Log, basis: Basis) -> Self {
        Self {
            stream,
            log,
            basis,
            gaps: Gaps::default(),
            named_at: Some(0),
            doubt: None,
            rewinds: Vec::new(),
        }
    }

    /// Allows for commits that cannot be read.
    fn lose_track(&mut self) {
        if self.doubt.is_none() {
            self.gaps.insert(self.stream.live.end()..Ordinal::END);
        }
        self.doubt = self.doubt.max(Some(self.stream.counters.last_id));
    }

    /// Returns whether the effect fits as it is. One that does not is applied as far as it can be.
    fn apply(&mut self, effect: Effect<'_>) -> bool {
        let (stream, mut fits) = (&mut self.stream, true);
        match &effect {
            Effect::Append { first, .. } if *first < stream.live.end() => return false,
            Effect::Append { first, entries } => {
                let skipped = *first - stream.live.end();
                let below =
                    entries.first_id().and_then(StreamId::predecessor).unwrap_or(StreamId::MAX);
                fits = skipped == 0 && stream.counters.last_id <= below;
                if stream.counters.last_id > below {
                    self.rewinds.extend(entries.first_id().map(|id| (*first, id)));
                }
                if skipped > 0 {
                    self.log.close_tail();
                    stream.live.skip_to(*first);
                }
                stream.counters.added = stream.counters.added.saturating_add(skipped);
                stream.counters.last_id = stream.counters.last_id.min(below);
                self.gaps.remove(&(*first..Ordinal::END));
                self.doubt = None;
            }
            Effect::Remove { runs } => runs.iter().for_each(|run| self.gaps.remove(run)),
            Effect::SetCounters(counters) => {
                self.doubt = self.doubt.map(|seen| seen.max(counters.last_id));
            }
            Effect::Group(group, GroupEffect::Assign { owner: Some(name), time, .. })
                if stream.groups.get(*group).is_some_and(|g| !g.consumers.contains_key(*name)) =>
            {
                let consumer = GroupEffect::SetConsumer { name, seen: *time, active: Some(*time) };
                stream.apply(Effect::Group(group, consumer), |_, _| {});
                fits = false;
            }
            _ => {}
        }
        let store =
            |live: &Live, new: &mut NewEntries<'_>| drop(self.log.extend(live, new, BLOCK_SIZE));
        stream.apply(effect, store).is_some() && fits
    }
}

#[derive(Default)]
pub(super) struct Survey {
    pub report: Report,
    pub streams: BTreeMap<StreamNo, Saved>,
    /// The shared segments that the checkpoint lists.
    pub shared: BTreeMap<FileNo, Arc<SharedSegment>>,
    /// The streams below this number that are not known did not exist at the checkpoint.
    pub known_below: StreamNo,
    /// Whether the list of streams, or a commit, has been lost.
    pub may_lack_streams: bool,
    /// Where the journal ends, if the checkpoint leads there.
    pub journal_end: Option<JournalPosition>,
    deleted: BTreeSet<StreamNo>,
    namings: u64,
}

impl Survey {
    /// Whether anything has been lost so far. Then effects need not fit.
    pub fn has_lost_track(&self) -> bool {
        !self.report.is_intact()
    }

    pub fn lose_track(&mut self) {
        self.may_lack_streams = true;
        self.streams.values_mut().for_each(Saved::lose_track);
    }

    /// Whether it has the stream, or has seen it deleted.
    pub fn has_seen(&self, no: StreamNo) -> bool {
        self.streams.contains_key(&no) || self.deleted.contains(&no)
    }

    /// The highest that a stream is known to have had, of those that have gone.
    pub fn highest_number(&self) -> StreamNo {
        StreamNo(self.known_below.0.saturating_sub(1))
            .max(self.deleted.last().copied().unwrap_or_default())
    }

    /// Whether it knows every stream that `other` does, and agrees wherever that is sure.
    pub fn accounts_for(&self, other: &Self) -> bool {
        let outline = |saved: &Saved| (saved.stream.counters, saved.stream.live.end());
        other.streams.iter().all(|(no, theirs)| match (self.streams.get(no), theirs.basis) {
            (_, Basis::Traces) => self.has_seen(*no),
            (ours, _) => ours.map(outline) == Some(outline(theirs)),
        })
    }

    /// Takes the later seen times that `other` has, since some are stored only in the checkpoint.
    pub fn raise_seen_times(&mut self, other: &Self) {
        for (no, theirs) in &other.streams {
            let Some(Saved { stream, .. }) = self.streams.get_mut(no) else { continue };
            for (group, theirs) in theirs.stream.groups.iter() {
                for (name, theirs) in &theirs.consumers {
                    if let Some(ours) = stream.groups.consumer_mut(group, name) {
                        ours.seen = ours.seen.max(theirs.seen);
                    }
                }
            }
        }
    }

    /// Whether entries of this stream up to `end` can only come from commits that it has not seen,
    /// and does not know to be lost.
    pub fn is_contradicted_by(&self, no: StreamNo, end: Ordinal) -> bool {
        match self.streams.get(&no) {
            Some(saved) => saved.doubt.is_none() && end > saved.stream.live.end(),
            None => !self.may_lack_streams && no >= self.known_below && !self.deleted.contains(&no),
        }
    }

    /// The stream with this number, made up if its beginning may have been lost.
    pub fn trace(&mut self, no: StreamNo) -> Option<&mut Saved> {
        if self.may_lack_streams && no >= self.known_below && !self.deleted.contains(&no) {
            self.streams.entry(no).or_insert_with(|| {
                let stream = Stream::new(no, Name::new("recovered"));
                let mut saved =
                    Saved { named_at: None, ..Saved::new(stream, Log::default(), Basis::Traces) };
                saved.lose_track();
                saved
            });
        }
        self.streams.get_mut(&no)
    }

    /// Reports commits that cannot be read.
    pub fn lose_commits(&mut self, count: Option<u64>) {
        self.report.losses.push(Loss::Commits { count });
        self.lose_track();
    }

    /// Applies a frame's effects as far as they decode. Returns whether all did, and the frame
    /// fits as well as can be expected.
    pub fn apply_all(&mut self, effects: &[u8], is_in_order: bool) -> bool {
        let (mut reader, mut fits) = (Reader(effects), is_in_order);
        while !reader.is_empty() {
            let Some((no, effect)) = Effect::decode(&mut reader) else { return false };
            fits &= self.apply(no, effect);
        }
        fits || self.has_lost_track() && !effects.is_empty()
    }

    /// What damaged effects seem to say is not trusted, but an ID from there can only make a last
    /// ID safer.
    pub fn note_ids(&mut self, damaged: &[u8]) {
        let mut reader = Reader(damaged);
        while let Some((no, effect)) = Effect::decode(&mut reader) {
            let seen = match effect {
                Effect::Append { entries, .. } => entries.highest_id(),
                Effect::SetCounters(counters) => Some(counters.last_id),
                _ => None,
            };
            self.streams.entry(no).and_modify(|saved| saved.doubt = saved.doubt.max(seen));
        }
    }

    /// Returns whether the effect fits.
    fn apply(&mut self, no: StreamNo, effect: Effect<'_>) -> bool {
        self.namings += 1;
        let named_at = Some(self.namings);
        match effect {
            Effect::Create { .. } | Effect::CreateSchedule { .. }
                if self.streams.contains_key(&no) =>
            {
                false
            }
            Effect::CreateSchedule { owner } => self
                .streams
                .insert(
                    no,
                    Saved::new(Stream::for_schedule(no, owner), Log::default(), Basis::Whole),
                )
                .is_none(),
            Effect::Create { name } => {
                let saved =
                    Saved::new(Stream::new(no, Name::new(name)), Log::default(), Basis::Whole);
                self.streams.insert(no, Saved { named_at, ..saved }).is_none()
            }
            Effect::Delete => self.deleted.insert(no) & self.streams.remove(&no).is_some(),
            Effect::Rename { name } => {
                let rename = |saved: &mut Saved| {
                    (saved.stream.name, saved.named_at) = (Name::new(name), named_at);
                };
                self.trace(no).map(rename).is_some()
            }
            effect => self.trace(no).is_some_and(|saved| saved.apply(effect)),
        }
    }

    /// Scheduled entries whose stream is not known are kept as a stream of their own.
    fn reveal_orphans(&mut self) {
        let mut owners = BTreeSet::new();
        for (&no, Saved { stream, .. }) in &mut self.streams {
            match stream.schedule().map(|schedule| schedule.owner) {
                Some(owner) if !owners.remove(&owner) => stream.reveal(),
                None if (1..MAX_NUMBER / 2).contains(&no.0) => drop(owners.insert(no)),
                _ => {}
            }
        }
    }

    /// Gives each stream a name of its own. One that a lost commit renamed or deleted may have had
    /// its name taken since.
    pub fn resolve_names(&mut self) {
        self.reveal_orphans();
        let mut streams: Vec<_> =
            self.streams.values_mut().filter(|saved| !saved.stream.is_hidden()).collect();
        streams.sort_by_key(|saved| std::cmp::Reverse((saved.named_at, saved.stream.no)));
        let mut taken = BTreeSet::new();
        streams.retain(|saved| {
            let name = &saved.stream.name;
            saved.named_at.is_none() || name.len() > Name::MAX_LEN || !taken.insert(name.clone())
        });
        for saved in streams {
            let stem = &saved.stream.name[..saved.stream.name.len().min(Name::MAX_LEN / 2)];
            let with = |n: u64| Name::new([stem, format!("-{n}").as_bytes()].concat());
            let free = (saved.stream.no.0..).map(with).find(|name| taken.insert(name.clone()));
            saved.stream.name = free.unwrap_or_else(|| with(0));
            saved.basis = Basis::Traces;
        }
    }
}

//! Moves full blocks from memory into segments, and gives dead segments' space back.

use super::access::{Access, WrittenPart};
use super::compact;
use super::contents::Contents;
use super::log::Log;
use super::reader::SegmentReader;
use super::share::{self, Move, STREAMS_AT_ONCE};
use super::writer::SegmentWriter;
use crate::format::segment::Segment;
use crate::state::live::Live;
use crate::types::fault::fault_point;
use crate::types::numbers::{Offset, Ordinal, Seq, StreamNo};
use crate::types::{Error, Options, Result};
use std::cmp::Reverse;
use std::sync::Arc;

pub(super) struct Flush<'a, A> {
    pub access: &'a A,
    pub options: &'a Options,
    pub reader: &'a Arc<SegmentReader>,
    pub writer: &'a mut SegmentWriter,
}

/// One stream's full blocks below `end`, whose entries were all there at commit `seq`.
struct Goal {
    stream: StreamNo,
    end: Ordinal,
    seq: Seq,
    bytes: usize,
    target: Target,
    may_be_stamped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    /// The stream's own segments.
    Own,
    Shared,
    /// Its own, once its shared part has been moved there.
    OwnAfterMove,
}

/// Whether the store has so many streams that the small ones share segments.
fn is_crowded(contents: &Contents, options: &Options) -> bool {
    contents.state.stream_count() > options.share_segments_above as u64
}

impl Target {
    fn of(contents: &Contents, live: &Live, log: &Log, options: &Options) -> Self {
        let large = options.min_segment();
        let is_enough =
            !is_crowded(contents, options) || log.full_bytes() as u64 + log.shared_bytes() >= large;
        // A large stream that is written slowly shares too, or each of its tails would cost a sync.
        let is_busy_and_large =
            || log.full_bytes() >= options.min_write() && log.live_segment_bytes(live) >= large;
        match log.shared() {
            Some(_) if is_enough => Self::OwnAfterMove,
            None if is_enough || is_busy_and_large() => Self::Own,
            _ => Self::Shared,
        }
    }
}

impl<A: Access> Flush<'_, A> {
    /// Does everything that is due.
    pub fn run(&mut self) -> Result<()> {
        let access = self.access;
        access.check()?;
        let goals = self.plan()?;
        // Reclaiming comes first, since on a full disk the writes need that space.
        let reclaimed = access.poison_if_fatal(self.reclaim());
        // A repair takes a block without a stamp for durably committed. Small streams' blocks get
        // none, since it would make them much larger.
        if let Some(seq) =
            goals.iter().filter(|goal| !goal.may_be_stamped).map(|goal| goal.seq).max()
        {
            fault_point!(ShareOnlyWhatIsDurable, access.wait_durable(seq)?);
        }
        let mut written = Ok(());
        let (mut shared, own): (Vec<_>, _) =
            goals.into_iter().partition(|goal| goal.target == Target::Shared);
        for goal in own {
            match access.poison_if_fatal(self.write_own(&goal)) {
                // Its shared part stays where it is, for reads to report and a repair to work on.
                Err(error @ Error::Corrupt { .. }) if goal.target == Target::OwnAfterMove => {
                    tracing::debug!(%error, "cannot move a stream out of the shared segments");
                    shared.push(goal);
                }
                Err(error) => written = written.and(self.postpone(&[goal])).and(Err(error)),
                Ok(()) => {}
            }
        }
        let due = shared.iter().map(|goal| (goal.stream, goal.end)).collect();
        if let Err(error) =
            access.poison_if_fatal(share::write(access, self.writer, due, self.options))
        {
            written = written.and(self.postpone(&shared)).and(Err(error));
        }
        let lacks_room = written.as_ref().is_err_and(Error::is_disk_full);
        access.with_contents(|contents| contents.work.lacks_room = lacks_room)?;
        written.and(reclaimed)
    }

    fn postpone(&self, goals: &[Goal]) -> Result<()> {
        self.access.with_contents(|contents| {
            goals.iter().for_each(|goal| contents.work.needs_flush.insert(goal.stream));
        })
    }

    /// Forgets the dead pieces of the streams that have changed, and picks the blocks to write.
    fn plan(&self) -> Result<Vec<Goal>> {
        let closed = self.large_tails()?;
        let changed = self.access.with_contents(|contents| contents.work.needs_flush.take())?;
        let changed = changed.into_iter().filter(|no| closed.binary_search(no).is_err());
        let streams = Vec::from_iter(
            closed.iter().map(|&no| (no, true)).chain(changed.map(|no| (no, false))),
        );
        let (mut goals, mut compactable) = (Vec::new(), 0);
        for streams in streams.chunks(STREAMS_AT_ONCE) {
            self.access.with_contents(|contents| {
                for &(no, closes_tail) in streams {
                    goals.extend(self.goal(contents, no, closes_tail));
                    compactable += compact::sparse_bytes(contents, no, self.options);
                }
                contents.work.compactable_bytes = contents.work.compactable_bytes.max(compactable);
            })?;
        }
        // Blocks collect until they are worth a shared segment, unless their memory is needed.
        let is_shared = |goal: &Goal| goal.target == Target::Shared;
        let shared: usize =
            goals.iter().filter(|goal| is_shared(goal)).map(|goal| goal.bytes).sum();
        if closed.is_empty() && (1..self.options.journal_size / 64).contains(&shared) {
            self.postpone(&Vec::from_iter(goals.extract_if(.., |goal| is_shared(goal))))?;
        }
        Ok(goals)
    }

    fn goal(&self, contents: &mut Contents, no: StreamNo, closes_tail: bool) -> Option<Goal> {
        contents.edit_log(no, if closes_tail { Log::close_tail } else { |_: &mut Log| () })?;
        let least = if closes_tail { 0 } else { self.options.min_write() };
        let (stream, log) = contents.stream(no).filter(|(_, log)| log.full_bytes() >= least)?;
        let target = Target::of(contents, &stream.live, log, self.options);
        Some(Goal {
            stream: no,
            end: log.full().last()?.extent.end,
            seq: contents.state.seq,
            bytes: log.full_bytes(),
            target,
            may_be_stamped: target == Target::Own && !contents.state.is_format_1,
        })
    }

    /// The streams whose tails must be written to bring all back within their budget, with room to
    /// spare. They ascend.
    fn large_tails(&self) -> Result<Vec<StreamNo>> {
        let (mark, mut closed) = (self.options.tail_mark(), Vec::new());
        let over = |contents: &mut Contents| {
            (contents.layout.unwritten().tails > mark)
                .then(|| (contents.layout.clone(), is_crowded(contents, self.options)))
        };
        let Some((layout, is_crowded)) = self.access.with_contents(over)? else {
            return Ok(closed);
        };
        // Many tails cost one file if they share it, and otherwise one each.
        let mut excess =
            layout.unwritten().tails - if is_crowded { mark / 2 } else { mark / 8 * 7 };
        let mut tails: Vec<_> = layout.tails().collect();
        drop(layout);
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        for (bytes, no) in tails {
            closed.push(no);
            excess = excess.saturating_sub(bytes);
            if excess == 0 {
                break;
            }
        }
        closed.sort_unstable();
        Ok(closed)
    }

    /// Blocks that fill up meanwhile are left for the next flush.
    fn write_own(&mut self, goal: &Goal) -> Result<()> {
        loop {
            self.access.check()?;
            let Some(part) = WrittenPart::of(self.access, goal.stream)? else { return Ok(()) };
            let target = self.segment_target(&part);
            if part.log.shared().is_some() {
                let Self { access, options, reader, .. } = *self;
                Move { access, options, reader, writer: self.writer }.run(part, target)?;
                continue;
            }

            if part.full_below(goal.end).next().is_none() {
                return Ok(());
            }
            let active = part.log.segments().last().filter(|segment| !segment.is_sealed());
            let blocks = part.full_below(goal.end).map(|full| (&*full.block, full.extent));
            let stamp = fault_point!(
                ExtendStamps,
                Some(self.access.durable()).filter(|&durable| durable < goal.seq),
                None
            );
            let segment =
                self.writer.write((part.no, &part.name), active, blocks, target, stamp)?;
            let is_new = active.is_none();
            drop(part);
            self.access.with_contents(|contents| install(contents, segment, is_new))?;
        }
    }

    /// A quarter of the stream, so that a capped one never holds much that is dead.
    fn segment_target(&self, WrittenPart { live, log, .. }: &WrittenPart) -> Offset {
        let largest = self.options.segment_size as u64;
        let stored = log.live_segment_bytes(live);
        Offset(((stored + log.full_bytes() as u64) / 4).clamp(self.options.min_segment(), largest))
    }

    /// Unlinks the dead segments that no reader holds.
    fn reclaim(&mut self) -> Result<()> {
        let access = self.access;
        for (no, died_at) in
            access.with_contents(|contents| contents.work.unreferenced_segments())?
        {
            // Sync first: a crash that undid the trim would leave live entries without a file.
            fault_point!(DropSync, access.wait_durable(died_at)?);
            self.reader.forget(no);
            self.writer.remove(no)?;
            access.with_contents(|contents| contents.work.unlinked(no))?;
        }
        Ok(())
    }
}

/// Entries may have died, or the whole stream gone, while the segment was being written.
fn install(contents: &mut Contents, segment: Segment, is_new: bool) {
    let no = segment.file.stream;
    if contents.state.get(no).is_some() {
        contents.edit_log(no, |log| log.install(segment, is_new));
    } else if is_new {
        contents.retire([&segment.file]);
    }
}

//! Rewrites mostly dead segments without their dead entries.
//!
//! The journal does not record it. The next checkpoint does, and until then the old file stays.

use super::log::Log;
use crate::engine::Engine;
use crate::format::block::{BLOCK_OVERHEAD, Block, BlockAppender, Extent};
use crate::format::index::index_len;
use crate::format::segment::Segment;
use crate::types::fault::fault_point;
use crate::types::numbers::StreamNo;
use crate::types::{Error, Name, Result};
use imbl::OrdSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Lets a run of deletes end, so that what it is about to remove is not copied.
const DELAY: Duration = Duration::from_secs(2);
/// How many full segments' worth one checkpoint may read, so that it is not held up for long.
const SEGMENTS_AT_ONCE: u64 = 4;

impl Engine {
    /// Whether a segment is worth rewriting, if that leaves `kept` bytes. A result never is, until
    /// more of it has died.
    fn is_sparse(&self, segment: &Segment, kept: u64) -> bool {
        let len = segment.len().0;
        kept <= len / 4 && len - kept >= self.options.segment_size as u64 / 64
    }

    /// Brings the next checkpoint forward, if `streams` have that much space to give back.
    pub(crate) fn plan_compaction(&self, streams: &OrdSet<StreamNo>) -> Result<()> {
        let mut gain = 0;
        for no in streams {
            gain += self.with_state(|state| {
                let stream = state.get(*no).filter(|_| state.needs_compaction.contains(no));
                stream.map_or(0, |stream| {
                    let is_sparse =
                        |old: &&Segment| self.is_sparse(old, estimate(&stream.log, old));
                    stream.log.segments().iter().filter(is_sparse).map(|old| old.len().0).sum()
                })
            })?;
        }
        if gain >= self.checkpoint_due.load(Relaxed) / 4 {
            self.triggers.checkpoint.notify_within(DELAY);
        }
        Ok(())
    }

    /// Compacts for a while, and adds the segments that it replaces to `superseded`.
    pub(crate) fn compact(&self, superseded: &mut Vec<Segment>) -> Result<()> {
        let mut budget = SEGMENTS_AT_ONCE * self.options.segment_size as u64;
        for no in self.with_state(|state| std::mem::take(&mut state.needs_compaction))? {
            let outcome = self.poison_if_fatal(self.compact_stream(no, &mut budget, superseded));
            if let Err(error) = &outcome {
                self.journal.check()?;
                tracing::warn!(%error, "cannot compact a segment");
            }
            if outcome.is_err() || budget == 0 {
                self.with_state(|state| state.needs_compaction.insert(no))?;
            }
        }
        self.has_more_to_compact.store(budget == 0, Relaxed);
        if budget == 0 {
            self.triggers.checkpoint.notify_within(Duration::ZERO);
        }
        Ok(())
    }

    fn compact_stream(
        &self,
        no: StreamNo,
        budget: &mut u64,
        superseded: &mut Vec<Segment>,
    ) -> Result<()> {
        let Some((name, log)) = self.written_part(no)? else { return Ok(()) };
        let mut previous: Option<Segment> = None;
        for segment in log.segments() {
            // A small neighbour is taken in, so that scattered survivors do not keep a file each.
            let small =
                previous.replace(segment.clone()).filter(|s| s.len().0 <= segment.len().0 / 8);
            if *budget == 0 || log.live.count(segment.extent.ordinals()) >= segment.entries {
                continue;
            }
            let old: Vec<_> = small.into_iter().chain([segment.clone()]).collect();
            match self.rewrite((no, &name), &log, &old) {
                Ok(None) => {}
                Ok(Some((new, cost))) => {
                    *budget = budget.saturating_sub(cost);
                    self.metrics.compactions.fetch_add(1, Relaxed);
                    fault_point!(CompactKeepsTheOldSegment, superseded.extend(old), {
                        old.iter().try_for_each(|old| self.segments.lock().remove(old.file.no))?
                    });
                    previous = Some(new);
                }
                // It stays as it is, for reads to report and for a repair to work on.
                Err(error @ Error::Corrupt { .. }) => tracing::warn!(%error, "cannot compact"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Replaces `old`, if the last of them is worth it. Returns the new segment, and the bytes
    /// that were read for it.
    fn rewrite(
        &self,
        stream: (StreamNo, &Name),
        log: &Log,
        old: &[Segment],
    ) -> Result<Option<(Segment, u64)>> {
        let Some(last) = old.last() else { return Ok(None) };
        // The estimate takes all entries for equally large, which the index may correct.
        let touched = log.bytes_of_live_blocks(last, &self.reader.read_index(last)?);
        if touched == 0 || !self.is_sparse(last, estimate(log, last).min(touched)) {
            return Ok(None);
        }
        let mut blocks = Vec::new();
        for segment in old {
            self.copy_live(log, segment, &mut blocks)?;
        }
        let mut writer = self.segments.lock();
        let new = writer.write_sealed(stream, &blocks)?;
        let is_installed = self.with_state(|state| {
            let mut is_installed = false;
            state.edit_log(stream.0, |log| {
                is_installed = log.replace(old, &new);
                log.drop_dead()
            });
            is_installed
        })?;
        if !is_installed {
            writer.remove(new.file.no)?;
        }
        // Even the smallest costs a file and a sync.
        let cost = touched.max(self.options.segment_size as u64 / 32);
        Ok(is_installed.then_some((new, cost)))
    }

    /// A block's ordinals have no gaps, so each run of live entries starts a new one.
    fn copy_live(&self, log: &Log, from: &Segment, to: &mut Vec<(Block, Extent)>) -> Result<()> {
        let (mut next, mut appender) = (from.extent.first, None::<BlockAppender>);
        while let Some(live) = log.live.next(next).filter(|&live| live < from.extent.end) {
            let mut source = log.find_ordinal(&self.reader, live)?.open(log, &self.reader)?;
            while let Some(record) = source.next() {
                if !source.is_live(log, &record) {
                    continue;
                }
                let (id, first, body) = (record.id, record.ordinal, source.block.body(record.body));
                let continues = to.last().is_some_and(|(block, extent)| {
                    extent.end == first
                        && BlockAppender::fits(block, body, self.options.block_bytes())
                });
                if !continues || appender.is_none() {
                    to.push((Block::new(first, Vec::new()), Extent::starting(first, id)));
                    appender = Some(BlockAppender::default());
                }
                if let Some(((block, extent), appender)) = to.last_mut().zip(appender.as_mut()) {
                    appender.push(block, id, body);
                    extent.push(id, body.size().unwrap_or(0));
                }
            }
            source.finish(log, &self.reader)?;
            next = source.end;
        }
        Ok(())
    }
}

/// Roughly the size of a segment's live entries once they are rewritten.
fn estimate(log: &Log, segment: &Segment) -> u64 {
    /// A first ID in full, and field names.
    const BLOCK_START: u64 = 32;
    let bytes = log.live_bytes(segment);
    if bytes > segment.len().0 / 4 {
        return bytes;
    }
    let runs = log.live.runs(segment.extent.ordinals());
    bytes + runs * (BLOCK_OVERHEAD as u64 + index_len(1) + BLOCK_START)
}

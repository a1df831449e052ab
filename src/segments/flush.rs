//! Moves full blocks from memory into segments, and gives dead segments' space back.

use super::log::Log;
use super::writer::SegmentWriter;
use crate::engine::Engine;
use crate::format::segment::Segment;
use crate::state::State;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Ordinal, Seq, StreamNo};
use crate::types::{Name, Result};
use std::cmp::Reverse;
use std::sync::Arc;

impl Engine {
    /// Does everything that is due. Returns whether some dead segment is still held by a reader.
    pub(crate) fn flush(&self) -> Result<bool> {
        self.flush_with(&mut self.segments.lock())
    }

    pub(crate) fn flush_with(&self, writer: &mut SegmentWriter) -> Result<bool> {
        self.journal.check()?;
        let closed = self.close_large_tails()?;
        let needs_flush = self.with_state(|state| std::mem::take(&mut state.needs_flush))?;
        for &no in &needs_flush {
            self.with_state(|state| state.edit_log(no, Log::drop_dead))?;
        }
        self.plan_compaction(&needs_flush)?;
        // Reclaiming comes first, since on a full disk the writes need that space.
        let reclaimed = self.poison_if_fatal(self.reclaim(writer));
        let mut goals = Vec::new();
        let least = self.options.min_write();
        for (no, least) in
            closed.iter().map(|no| (no, 0)).chain(needs_flush.iter().map(|no| (no, least)))
        {
            goals.extend(self.with_state(|state| {
                let log = &state.get(*no).filter(|stream| stream.log.full_bytes() >= least)?.log;
                Some((*no, log.full().last()?.extent.end))
            })?);
        }
        if !goals.is_empty() {
            // Sync first: a repair takes any sound block for committed, and a crash must not leave
            // one whose ordinals then go to other entries.
            fault_point!(ExtendOnlyWhatIsDurable, self.journal.sync_all()?);
        }
        let mut written = Ok(());
        for (no, goal) in goals {
            if let Err(error) = self.poison_if_fatal(self.write_blocks(writer, no, goal)) {
                self.with_state(|state| state.mark_needs_flush(no))?;
                written = written.and(Err(error));
            }
        }
        written.and(reclaimed)?;
        self.with_state(|state| !state.retired.is_empty())
    }

    /// Brings the tails back within their budget, with room to spare, once the streams that it
    /// returns are written.
    fn close_large_tails(&self) -> Result<Vec<StreamNo>> {
        let (mark, mut closed) = (self.options.tail_mark(), Vec::new());
        let over = self.with_state(|state| (state.tail_bytes() > mark).then(|| state.clone()))?;
        let Some(snapshot) = over else { return Ok(closed) };
        let mut excess = snapshot.tail_bytes() - mark / 8 * 7;
        let mut tails: Vec<_> = snapshot.tails().collect();
        drop(snapshot);
        tails.sort_unstable_by_key(|&tail| Reverse(tail));
        for (bytes, no) in tails {
            let close = |log: &mut Log| {
                log.close_tail();
                Vec::new()
            };
            self.with_state(|state| state.edit_log(no, close))?;
            closed.push(no);
            excess = excess.saturating_sub(bytes);
            if excess == 0 {
                break;
            }
        }
        Ok(closed)
    }

    /// Writes the full blocks below `goal`. Later ones mark the stream again.
    fn write_blocks(&self, writer: &mut SegmentWriter, no: StreamNo, goal: Ordinal) -> Result<()> {
        loop {
            self.journal.check()?;
            let Some((name, log)) = self.written_part(no)? else { return Ok(()) };
            let due = &log.full()[..log.full().partition_point(|full| full.extent.end <= goal)];
            if due.is_empty() {
                return Ok(());
            }
            let active = log.segments().last().filter(|segment| !segment.is_sealed());
            let blocks = due.iter().map(|full| (&*full.block, full.extent));
            let segment = writer.write((no, &name), active, blocks, self.segment_target(&log))?;
            let is_new = active.is_none();
            drop(log);
            self.with_state(|state| install(state, no, segment, is_new))?;
        }
    }

    /// A stream's name, and a snapshot of its segments and full blocks.
    pub(crate) fn written_part(&self, no: StreamNo) -> Result<Option<(Name, Log)>> {
        self.with_state(|state| state.get(no).map(|s| (s.name.clone(), s.log.without_tail())))
    }

    /// A quarter of the stream, so that a capped one never holds much that is dead.
    fn segment_target(&self, log: &Log) -> Offset {
        let largest = self.options.segment_size as u64;
        let live = log.segments().iter().map(|segment| log.live_bytes(segment)).sum::<u64>();
        Offset(((live + log.full_bytes() as u64) / 4).clamp(largest / 32, largest))
    }

    /// Unlinks the dead segments that no reader holds.
    fn reclaim(&self, writer: &mut SegmentWriter) -> Result<()> {
        let unheld: Vec<(FileNo, Seq)> = self.with_state(|state| {
            let unheld = state.retired.values().filter(|(file, _)| Arc::strong_count(file) == 1);
            unheld.map(|(file, died_at)| (file.no, *died_at)).collect()
        })?;
        for (no, died_at) in unheld {
            // Sync first: a crash that undid the trim would leave live entries without a file.
            fault_point!(DropSync, self.journal.wait_durable(died_at)?);
            self.reader.forget(no);
            writer.remove(no)?;
            self.with_state(|state| state.retired.remove(&no))?;
        }
        Ok(())
    }
}

/// Entries may have died, or the whole stream gone, while the segment was being written.
fn install(state: &mut State, no: StreamNo, segment: Segment, is_new: bool) {
    if state.get(no).is_some() {
        state.edit_log(no, |log| {
            log.install(segment, is_new);
            log.drop_dead()
        });
    } else if is_new {
        state.retire([&segment]);
    }
}

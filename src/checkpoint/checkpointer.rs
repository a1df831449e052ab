//! Checkpoints: one consistent cut of the state, after which the journal before it can go.

use super::{file, record};
use crate::engine::Engine;
use crate::format::checkpoint::Summary;
use crate::format::segment::Segment;
use crate::fs::dir::Dir;
use crate::journal::file::JournalFile;
use crate::segments::contents::Contents;
use crate::segments::log::Log;
use crate::segments::writer::{SegmentWriter, Unsynced};
use crate::state::stream::Stream;
use crate::types::Result;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Seq};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// The journal file that the durable checkpoint starts from.
    pub first_journal: FileNo,
    /// The size of that checkpoint.
    pub len: Offset,
    /// A journal file from before it, kept for its allocated space.
    pub spare: Option<FileNo>,
    /// Segments that have been compacted, and that it may still refer to.
    pub superseded: Vec<Segment>,
    /// What a checkpoint that failed left to be synced.
    pub unsynced: Unsynced,
    /// The last commit before the latest checkpoint, if that failed.
    pub failed_at: Option<Seq>,
}

/// Why a checkpoint is considered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckpointReason {
    /// If the journal holds this many bytes since the last.
    Backlog(u64),
    /// If anything has changed, or can be compacted.
    Routine,
    /// If anything has changed. There is no time or room to compact.
    Shortage,
    /// In any case, and without compacting.
    Backup,
}

/// The state at one point of the journal.
pub(crate) struct Cut {
    state: Contents,
    summary: Summary,
    backlog: u64,
    unsynced: Unsynced,
}

impl Engine {
    pub(crate) fn checkpoint(&self, reason: CheckpointReason) -> Result<()> {
        let checkpoints = &mut *self.checkpoints.lock();
        self.journal.check()?;
        let (backlog, seq) = (self.journal.backlog(), self.journal.seq());
        if matches!(reason, CheckpointReason::Backlog(least) if backlog < least) {
            return Ok(());
        }
        // A store that fills its journals will need the space again; a quiet one gives it back.
        let is_busy = backlog >= self.checkpoint_due.load(Relaxed) && !self.journal.is_disk_full();
        if !is_busy {
            self.drop_spare(checkpoints)?;
        }
        self.retire_dead(&mut checkpoints.superseded)?;
        if matches!(reason, CheckpointReason::Backlog(_) | CheckpointReason::Routine) {
            let has_more = self.segments.compact(self, &mut checkpoints.superseded)?;
            self.has_more_to_compact.store(has_more, Relaxed);
            if has_more {
                self.triggers.checkpoint.notify_within(Duration::ZERO);
            }
        }
        if backlog == 0 && checkpoints.superseded.is_empty() && reason != CheckpointReason::Backup {
            return Ok(());
        }
        let mut result = self.poison_if_fatal(self.write_checkpoint(checkpoints));
        if result.is_err() || !is_busy {
            self.journal.check()?;
            self.drop_spare(checkpoints)?;
        }
        match result {
            Err(error) if error.is_disk_full() => {
                result = self.checkpoint_from_reserve(checkpoints, error);
            }
            _ => self.hold_reserve(checkpoints),
        }
        checkpoints.failed_at = result.is_err().then_some(seq);
        result
    }

    /// A superseded segment that has died since needs no checkpoint, for which there may be no room.
    fn retire_dead(&self, superseded: &mut Vec<Segment>) -> Result<()> {
        self.with_contents(|contents| {
            let dead: Vec<_> = superseded.extract_if(.., |old| !contents.is_live(old)).collect();
            contents.retire(&dead);
            if !dead.is_empty() {
                self.triggers.flush.notify();
            }
        })
    }

    fn write_checkpoint(&self, checkpoints: &mut Checkpoints) -> Result<()> {
        let next = self.next_journal(checkpoints, Offset(self.journal.sizes.initial))?;
        let mut writer = self.segments.lock_writer();
        // Blocks that cannot be written now go into the checkpoint instead.
        if let Err(error) = self.segments.flush_with(self, &mut writer) {
            tracing::debug!(%error, "cannot write segments before a checkpoint");
        }
        let cut = self.cut(&mut writer, next)?;
        drop(writer);
        self.store_cut(checkpoints, cut)
    }

    pub(crate) fn cut(&self, writer: &mut SegmentWriter, next: Option<JournalFile>) -> Result<Cut> {
        if self.has_threads {
            // Sync ahead, so that others wait for little while the lock is held.
            self.journal.sync_all()?;
        }
        let (state, backlog, journal) = self.with_core(|core| {
            Ok((core.contents.clone(), self.journal.backlog(), self.journal.cut(next)?))
        })?;
        let (next_stream, streams) = (state.state.next_stream, state.state.stream_count());
        let summary = Summary { journal, next_stream, next_segment: writer.next_no, streams };
        Ok(Cut { state, summary, backlog, unsynced: writer.take_unsynced() })
    }

    /// Makes `cut` the checkpoint, and lets go of what only the one before needed.
    pub(crate) fn store_cut(&self, checkpoints: &mut Checkpoints, cut: Cut) -> Result<()> {
        let Cut { state, summary, backlog, unsynced } = cut;
        checkpoints.unsynced.append(unsynced);
        fault_point!(CheckpointBeforeRemovingJournals, (), {
            let obsolete = (checkpoints.first_journal.0..summary.journal.file.no.0).map(FileNo);
            obsolete.map(|no| self.dir.journal(no)).try_for_each(|old| self.dir.remove(&old))?;
            checkpoints.first_journal = summary.journal.file.no;
        });
        // Segments first: the checkpoint frees the journal that holds their entries' only other copy.
        checkpoints.unsynced.sync(&self.dir, sync_threads(self.has_threads))?;
        checkpoints.len = write_state(&self.dir, summary, state)?;
        self.metrics.checkpoints.fetch_add(1, Relaxed);
        self.journal.checkpointed(backlog);
        self.set_checkpoint_due(checkpoints);

        let superseded = std::mem::take(&mut checkpoints.superseded);
        if !superseded.is_empty() {
            self.with_contents(move |state| state.retire(&superseded))?;
            self.triggers.flush.notify();
        }
        let obsolete = checkpoints.first_journal.0..summary.journal.file.no.0;
        checkpoints.first_journal = summary.journal.file.no;
        for no in obsolete.map(FileNo) {
            match checkpoints.spare {
                None => checkpoints.spare = Some(no),
                Some(_) => self.dir.remove(&self.dir.journal(no))?,
            }
        }
        Ok(())
    }

    /// The file to continue in, if it is worth leaving this one. A new one gets `new_len` bytes.
    pub(crate) fn next_journal(
        &self,
        checkpoints: &mut Checkpoints,
        new_len: Offset,
    ) -> Result<Option<JournalFile>> {
        let ((at, len), initial) = (self.journal.position(), self.journal.sizes.initial);
        let is_small =
            len.0 <= initial && at.offset.0 < initial / 4 && !self.journal.is_disk_full();
        // After a checkpoint that failed, another file would only take more space.
        if is_small || at.file.no != checkpoints.first_journal {
            return Ok(None);
        }
        let next = match checkpoints.spare.take() {
            Some(spare) => JournalFile::recycle(&self.dir, spare, at.file.no + 1),
            None => JournalFile::create(&self.dir, at.file.no + 1, new_len),
        };
        match next {
            // Not even the reserve has room. A checkpoint alone still shortens recovery.
            Err(error) if error.is_disk_full() && new_len.0 < initial => Ok(None),
            next => next.map(Some),
        }
    }

    pub(crate) fn drop_spare(&self, checkpoints: &mut Checkpoints) -> Result<()> {
        checkpoints.spare.take().map_or(Ok(()), |no| self.dir.remove(&self.dir.journal(no)))
    }

    /// A large checkpoint waits for more journal, which keeps checkpoints a bounded share of all
    /// that is written.
    pub(crate) fn set_checkpoint_due(&self, checkpoints: &Checkpoints) {
        let due = (self.options.journal_size as u64).max(checkpoints.len.0.saturating_mul(2));
        self.checkpoint_due.store(due, Relaxed);
    }
}

/// Durably makes `state` the checkpoint of `dir`, and returns the size of that.
pub(crate) fn write_state(dir: &Dir, summary: Summary, state: Contents) -> Result<Offset> {
    file::write(dir, summary, |records| {
        // Each stream is let go of once it is encoded, since until then a writer must copy it.
        let outline = |(stream, log): (Arc<Stream>, Arc<Log>)| {
            let mut outline = Vec::new();
            stream.outline(&mut outline);
            records.stream(|out| record::encode(&stream, &log, out)).map(|()| outline)
        };
        let outlines = state.into_streams().into_iter().map(outline).collect::<Result<Vec<_>>>()?;
        outlines.iter().try_for_each(|outline| records.outline(|out| out.extend(outline)))
    })
}

/// How many segment files are synced at once.
pub(crate) fn sync_threads(has_threads: bool) -> usize {
    if has_threads { 8 } else { 1 }
}

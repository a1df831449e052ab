//! Checkpoints: one consistent cut of the state, after which the journal before it can go.

use super::Engine;
use crate::Result;
use crate::disk::checkpoint_file;
use crate::disk::journal_file::JournalFile;
use crate::format::checkpoint::Summary;
use crate::numbers::{FileNo, Offset};
use crate::state::stream::Stream;
use std::sync::atomic::Ordering;

pub(super) struct Checkpoints {
    /// The journal file that the durable checkpoint starts from.
    pub first_journal: FileNo,
    /// A journal file from before that, kept for its allocated space.
    pub spare: Option<FileNo>,
}

impl Engine {
    /// Makes a checkpoint if the journal holds at least `min_backlog` bytes since the last.
    pub(super) fn checkpoint(&self, min_backlog: u64) -> Result<()> {
        let mut checkpoints = self.checkpoints.lock();
        self.journal.check()?;
        let backlog = self.journal.backlog();
        if backlog < min_backlog {
            return Ok(());
        }
        // A store that fills its journals will need the space again; a quiet one gives it back.
        let is_busy = backlog >= self.checkpoint_due.load(Ordering::Relaxed);
        if !is_busy {
            self.drop_spare(&mut checkpoints)?;
        }
        if backlog == 0 {
            return Ok(());
        }
        let result = self.heed(self.write_checkpoint(&mut checkpoints, is_busy));
        if result.is_err() {
            self.journal.check()?;
            self.drop_spare(&mut checkpoints)?;
        }
        result
    }

    fn write_checkpoint(&self, checkpoints: &mut Checkpoints, is_busy: bool) -> Result<()> {
        let next = self.next_journal(checkpoints)?;
        let mut writer = self.segments.lock();
        // Blocks that cannot be written now go into the checkpoint instead.
        if let Err(error) = self.flush_with(&mut writer) {
            tracing::warn!(%error, "cannot write segments before a checkpoint");
        }
        // Sync ahead, so that little is left to sync under the lock.
        self.journal.sync_all()?;
        let (state, backlog, journal) = self.with_core(|core| {
            Ok((core.state.clone(), self.journal.backlog(), self.journal.cut(next)?))
        })?;
        let (mut unsynced, next_segment) = (writer.take_unsynced(), writer.next_no);
        drop(writer);

        // Segments first: the checkpoint frees the journal that holds their entries' only other copy.
        if let Err(error) = self.heed(unsynced.sync(&self.dir, self.sync_threads())) {
            self.segments.lock().return_unsynced(unsynced);
            return Err(error);
        }
        let (next_stream, streams) = (state.next_stream, state.stream_count());
        let summary = Summary { journal, next_stream, next_segment, streams };
        let len = checkpoint_file::write(&self.dir, summary, state.streams(), Stream::encode)?;
        drop(state);
        self.journal.checkpointed(backlog);
        self.set_checkpoint_size(len);

        let obsolete = checkpoints.first_journal.0..journal.file.no.0;
        checkpoints.first_journal = journal.file.no;
        for no in obsolete.map(FileNo) {
            match checkpoints.spare {
                None if is_busy => checkpoints.spare = Some(no),
                _ => self.dir.remove(&self.dir.journal(no))?,
            }
        }
        Ok(())
    }

    /// The file to continue in, if it is worth leaving this one.
    fn next_journal(&self, checkpoints: &mut Checkpoints) -> Result<Option<JournalFile>> {
        let ((at, len), initial) = (self.journal.position(), self.journal.sizes.initial);
        let is_small = len.0 <= initial && at.offset.0 < initial / 4;
        // After a checkpoint that failed, another file would only take more space.
        if is_small || at.file.no != checkpoints.first_journal {
            return Ok(None);
        }
        let next = match checkpoints.spare.take() {
            Some(spare) => JournalFile::recycle(&self.dir, spare, at.file.no + 1),
            None => JournalFile::create(&self.dir, at.file.no + 1, Offset(initial)),
        };
        match next {
            Err(error) if error.is_disk_full() => Ok(None),
            next => next.map(Some),
        }
    }

    pub(super) fn drop_spare(&self, checkpoints: &mut Checkpoints) -> Result<()> {
        checkpoints.spare.take().map_or(Ok(()), |no| self.dir.remove(&self.dir.journal(no)))
    }

    /// A large checkpoint waits for more journal, which keeps checkpoints a bounded share of all
    /// that is written.
    pub(super) fn set_checkpoint_size(&self, len: Offset) {
        let due = (self.options.journal_size as u64).max(len.0.saturating_mul(2));
        self.checkpoint_due.store(due, Ordering::Relaxed);
    }

    pub(super) fn sync_threads(&self) -> usize {
        sync_threads(self.has_threads)
    }
}

/// How many segment files are synced at once.
pub(super) fn sync_threads(has_threads: bool) -> usize {
    if has_threads { 8 } else { 1 }
}

//! Flushes, checkpoints and backups, on whichever thread needs one, and what each makes necessary
//! next.

use super::trigger::Wakeup;
use super::triggers::{FLUSH_DELAY, Triggers};
use crate::checkpoint::{Backup, CheckpointReason, Checkpointer};
use crate::commit::Committer;
use crate::fs::dir::Dir;
use crate::fs::remote_file;
use crate::journal::Journal;
use crate::segments::access::Access;
use crate::segments::files::SegmentFiles;
use crate::types::fault::fault_point;
use crate::types::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

/// At the cap, or while a reader holds a dead segment.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Lets a run of deletes end, so that what it is about to remove is not copied.
const COMPACTION_DELAY: Duration = Duration::from_secs(2);
/// Lets sealed segments collect, so that they are uploaded side by side.
const UPLOAD_DELAY: Duration = Duration::from_millis(200);
const ROUNDS_FOR_ROOM: usize = 4;

pub(crate) struct Maintenance {
    journal: Arc<Journal>,
    segments: Arc<SegmentFiles>,
    checkpointer: Arc<Checkpointer>,
    triggers: Arc<Triggers>,
}

impl Maintenance {
    pub fn new(
        journal: Arc<Journal>,
        segments: Arc<SegmentFiles>,
        checkpointer: Arc<Checkpointer>,
        triggers: Arc<Triggers>,
    ) -> Self {
        Self { journal, segments, checkpointer, triggers }
    }

    /// Syncs the journal and, if a delay has passed, marks it.
    pub(super) fn sync(&self, wakeup: Wakeup) -> Result<()> {
        let synced = self.journal.sync_all();
        // A sync that was made for a cut, or for space, has left them waiting.
        self.wake_tasks();
        synced.and_then(|()| if wakeup == Wakeup::Due { self.journal.mark() } else { Ok(()) })
    }

    pub(super) fn wake_tasks(&self) {
        self.journal.wake_tasks();
    }

    pub(super) fn grow_and_flush(&self, access: &impl Access) -> Result<()> {
        let results = [self.journal.grow_ahead(), self.flush(access)];
        // Only now, since it must cover what has not been flushed.
        self.journal.top_up_reserve();
        if results.iter().any(|result| result.as_ref().is_err_and(Error::is_disk_full)) {
            // The journal may be what fills the disk, and only a checkpoint shortens it.
            self.triggers.checkpoint.notify_within(FLUSH_DELAY);
        }
        let [grown, flushed] = results;
        flushed.and(grown)
    }

    fn flush(&self, access: &impl Access) -> Result<()> {
        let flushed = self.segments.flush(access);
        flushed.and(self.follow_up(access, RETRY_DELAY))
    }

    pub(super) fn checkpoint_if_due(&self, access: &impl Access) -> Result<()> {
        self.checkpoint(access, CheckpointReason::Backlog(self.checkpointer.due_at()))
    }

    pub(super) fn checkpoint(&self, access: &impl Access, reason: CheckpointReason) -> Result<()> {
        let made = self.checkpointer.run(access, reason);
        if made.is_ok() && self.checkpointer.has_more_to_compact() {
            self.triggers.checkpoint.notify_within(Duration::ZERO);
        }
        made.and(self.follow_up(access, Duration::ZERO))
    }

    /// Schedules what a job has left to do. Dead segments are looked at after `unlink_delay`.
    fn follow_up(&self, access: &impl Access, unlink_delay: Duration) -> Result<()> {
        access.with_contents(|contents| {
            let compactable = std::mem::take(&mut contents.work.compactable_bytes);
            if compactable.saturating_add(contents.reclaimable_shared_bytes())
                >= self.checkpointer.due_at() / 4
                || self.checkpointer.is_worth_merging(contents)
            {
                self.triggers.checkpoint.notify_within(COMPACTION_DELAY);
            }
            if contents.work.has_dead_segments() {
                self.triggers.flush.notify_within(unlink_delay);
            }
            if self.triggers.link.is_some() {
                self.triggers.upload.notify_within(UPLOAD_DELAY);
            }
            self.triggers.update_is_behind(contents);
        })
    }

    /// Does the work that has fallen behind, if any has.
    pub(super) fn catch_up(&self, access: &impl Access) -> Result<()> {
        self.flush(access)?;
        let limit = self.triggers.journal_limit();
        if self.journal.backlog() >= limit {
            self.checkpoint(access, CheckpointReason::Backlog(limit))?;
        }
        Ok(())
    }

    /// Writes everything out, makes a checkpoint, and unlinks what is dead.
    fn reclaim_space(&self, access: &impl Access, reason: CheckpointReason) -> Result<()> {
        // Unlinking may be what makes room for the checkpoint, and the other way round.
        drop(self.flush(access));
        let made = self.checkpoint(access, reason).and_then(|()| self.checkpointer.drop_spare());
        let flushed = self.flush(access);
        // A merge may have used some of it, and only now has the space come back.
        self.journal.fit_reserve();
        made.and(flushed)
    }

    /// For a call that has found the disk full. A merge that had only the reserve to work in gives
    /// little back, so a few follow it. The background sees to the rest.
    pub(super) fn make_room(&self, access: &impl Access) {
        for _ in 0..ROUNDS_FOR_ROOM {
            // A slow bucket must not keep the space that a trim has freed.
            if let Some(link) = &self.triggers.link {
                drop(
                    self.flush(access)
                        .and(access.with_contents(|contents| link.release_dead(contents))),
                );
            }
            let made = self.reclaim_space(access, CheckpointReason::DiskFull);
            if made.is_err_and(|error| !error.is_disk_full())
                || !self.checkpointer.has_more_to_compact()
            {
                break;
            }
        }
    }

    pub(super) fn has_more_to_compact(&self) -> bool {
        self.checkpointer.has_more_to_compact()
    }

    /// Does all that the background would, now.
    pub fn checkpoint_now(&self, commits: &Committer) -> Result<()> {
        commits.check_outside_transaction()?;
        // Each checkpoint compacts only so much. The count keeps busy writers from prolonging this.
        for _ in 0..=commits.with_contents(|contents| contents.live_files().count())? {
            self.reclaim_space(commits, CheckpointReason::Routine)?;
            if !self.checkpointer.has_more_to_compact() {
                break;
            }
        }
        Ok(())
    }

    /// Hands `write` the store in `dir` as it is now, and keeps its files meanwhile.
    pub fn backup(
        &self,
        commits: &Committer,
        dir: &Dir,
        write: impl FnOnce(Backup) -> Result<()>,
    ) -> Result<()> {
        commits.check_outside_transaction()?;
        // A flush that is under way may have listed a shared segment, and not yet told its streams.
        let writer = self.segments.lock_writer();
        let ((contents, _), next_segment) = (commits.snapshot()?, writer.next_no());
        drop(writer);
        // If the store closes meanwhile, nobody may open it and remove files.
        let _source = self.segments.reader().directory_lock()?;
        fault_point!(BackupOnlyWhatIsDurable, self.journal.wait_durable(contents.state.seq)?);
        let is_checkpointed = self.checkpointer.run(commits, CheckpointReason::Forced).is_ok();
        // After a failed sync, the segments may not hold what was written to them.
        if let Err(failure @ Error::OutcomeUnknown(_)) = self.journal.check() {
            return Err(failure);
        }
        let remote = remote_file::read(dir)?;
        let replica = self.journal.replication().map(|_| Arc::clone(&self.journal));
        let from = dir.clone();
        let written =
            write(Backup { from, contents, next_segment, is_checkpointed, remote, replica });
        drop(self.follow_up(commits, Duration::ZERO));
        written
    }

    /// Makes everything durable, for closing.
    pub(super) fn save(&self, access: &impl Access) -> Result<()> {
        let synced = self.journal.check().and_then(|()| self.journal.sync_all());
        self.triggers.link.iter().for_each(|link| link.close(access));
        // The journal holds everything, so a failed checkpoint costs only a slower opening.
        synced.and_then(|()| {
            self.reclaim_space(access, CheckpointReason::Closing).or_else(|error| {
                if !matches!(error, Error::CapReached { .. }) {
                    tracing::warn!(%error, "cannot make a checkpoint on closing");
                }
                self.journal.mark_durably()
            })
        })
    }

    /// Releases the directory.
    pub(super) fn close(&self) {
        self.checkpointer.close();
        self.wake_tasks();
    }
}

//! Flushes and checkpoints, and what each makes necessary next.

use crate::checkpoint::{Backup, CheckpointReason};
use crate::engine::Engine;
use crate::fs::dir::Dir;
use crate::segments::contents::Contents;
use crate::types::{Progress, Result};
use std::time::Duration;

impl Engine {
    /// Returns whether some dead segment is still held by a reader.
    pub(crate) fn flush(&self) -> Result<bool> {
        let flushed = self.segments.flush(self);
        flushed.and(self.follow_up())
    }

    pub(crate) fn checkpoint(&self, reason: CheckpointReason) -> Result<()> {
        let made = self.checkpointer.run(self, reason);
        if self.follow_up()? {
            self.triggers.flush.notify();
        }
        if made.is_ok() && self.checkpointer.has_more_to_compact() {
            self.triggers.checkpoint.notify_within(Duration::ZERO);
        }
        made
    }

    fn follow_up(&self) -> Result<bool> {
        self.with_contents(|Contents { work, .. }| {
            if std::mem::take(&mut work.compactable_bytes) >= self.checkpointer.due_at() / 4 {
                self.triggers.checkpoint.notify_within(Duration::from_secs(2));
            }
            work.has_dead_segments()
        })
    }

    /// Writes everything out, makes a checkpoint, and unlinks what is dead.
    pub(crate) fn reclaim_space(&self, reason: CheckpointReason) -> Result<()> {
        // Unlinking may be what makes room for the checkpoint, and the other way round.
        drop(self.flush());
        let made = self.checkpoint(reason).and_then(|()| self.checkpointer.drop_spare());
        made.and(self.flush().map(drop))
    }

    pub(crate) fn make_room(&self) -> Result<()> {
        self.check_outside_transaction()?;
        drop(self.reclaim_space(CheckpointReason::DiskFull));
        self.journal.check()
    }

    pub(crate) fn grow_ahead(&self) -> Result<()> {
        if self.journal.wants_space() {
            self.checkpointer.top_up_reserve(self);
        }
        self.journal.grow_ahead()
    }

    pub fn backup(&self, into: &Dir, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        self.check_outside_transaction()?;
        let Self { dir, journal, segments, checkpointer, options, .. } = self;
        let backup =
            Backup { dir, journal, segments, checkpointer, hard_links: options.hard_link_backups };
        backup.write(self, &self.snapshot()?.0, into, progress)
    }
}

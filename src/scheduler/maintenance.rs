//! Getting out of a full disk.
//!
//! Often it is the journal that fills the disk, and only a checkpoint shortens that. So the space
//! for one is held in reserve.

use crate::checkpoint::checkpointer::{CheckpointReason, Checkpoints};
use crate::checkpoint::reserve;
use crate::engine::Engine;
use crate::segments::contents::Contents;
use crate::types::numbers::Offset;
use crate::types::{Error, Result};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

impl Engine {
    /// Returns whether some dead segment is still held by a reader.
    pub(crate) fn flush(&self) -> Result<bool> {
        let flushed = self.segments.flush(self);
        self.with_contents(|Contents { work, .. }| {
            if std::mem::take(&mut work.compactable_bytes) >= self.checkpoint_due.load(Relaxed) / 4
            {
                self.triggers.checkpoint.notify_within(Duration::from_secs(2));
            }
            flushed.map(|()| work.has_dead_segments())
        })?
    }

    /// Gives back what space it can, for a call that found none.
    pub(crate) fn make_room(&self) -> Result<()> {
        self.check_outside_transaction()?;
        // Unlinking may be what makes room for the checkpoint, and the other way round.
        drop(self.flush());
        // A caller who keeps trying must not have the same checkpoint fail each time.
        if self.checkpoints.lock().failed_at != Some(self.journal.seq()) {
            drop(self.checkpoint(CheckpointReason::Shortage));
            drop(self.flush());
        }
        self.journal.check()
    }

    /// Tries a checkpoint again, with the reserve released to it alone.
    pub(crate) fn checkpoint_from_reserve(
        &self,
        checkpoints: &mut Checkpoints,
        disk_full: Error,
    ) -> Result<()> {
        self.journal.forbid_growing(Some(disk_full));
        let mut writer = self.segments.lock_writer();
        let written = self.dir.remove(&self.dir.reserve()).and_then(|()| {
            let next = self.next_journal(checkpoints, Offset(self.journal.sizes.least()))?;
            let cut = self.cut(&mut writer, next)?;
            self.store_cut(checkpoints, cut)?;
            self.drop_spare(checkpoints)
        });
        let written = self.poison_if_fatal(written);
        self.hold_reserve(checkpoints);
        self.journal.forbid_growing(None);
        written
    }

    /// Lets the reserve keep up with the state, before the journal takes more of the disk.
    pub(crate) fn grow_ahead(&self) -> Result<()> {
        // A checkpoint that is under way sees to it itself.
        if let Some(checkpoints) =
            self.checkpoints.try_lock().filter(|_| self.journal.wants_space())
        {
            self.hold_reserve(&checkpoints);
        }
        self.journal.grow_ahead()
    }

    /// Holds room for a small journal, and for a checkpoint somewhat larger than is expected.
    pub(crate) fn hold_reserve(&self, checkpoints: &Checkpoints) {
        let least = self
            .with_contents(|contents| {
                contents.state.stream_count() * 160
                    + (contents.layout.unwritten().tails + contents.layout.unwritten().small_tails)
                        as u64
            })
            .unwrap_or(0);
        let step = self.journal.sizes.initial;
        let len = (checkpoints.len.0.max(least) / 4 * 5 + step / 2).next_multiple_of(step);
        if let Err(error) = reserve::hold(&self.dir, Offset(len)) {
            tracing::debug!(%error, "cannot hold disk space in reserve");
        }
    }
}

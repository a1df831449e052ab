//! Checkpoints: one consistent cut of the store, after which the journal before it can go.
//!
//! Often it is the journal that fills a disk, and only a checkpoint shortens that. So the space for
//! one is held in reserve.

use super::image;
use super::rotation::Rotation;
use crate::format::frame::JournalPosition;
use crate::format::segment::Segment;
use crate::fs::dir::Dir;
use crate::journal::{Journal, JournalFile};
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::segments::merge::{Merges, Room};
use crate::segments::writer::{SegmentWriter, Unsynced};
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Seq};
use crate::types::{Error, Options, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A checkpoint of up to this size is cheap enough to make for any change.
const SMALL: u64 = 256 << 10;

/// Why a checkpoint is considered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckpointReason {
    /// It is made if the journal holds this many bytes since the last.
    Backlog(u64),
    /// It is made if anything has changed, or can be compacted.
    Routine,
    /// Likewise, but a large one is not written again for a small change.
    Timer,
    /// It is made if anything has changed. There is no time to compact, but a program that never runs
    /// for long must get its shared segments merged too.
    Closing,
    /// Likewise, unless it has just failed: a caller who keeps trying must not cause one each time.
    DiskFull,
    /// It is made in any case, and without compacting: for a backup, or to upgrade the format.
    Forced,
}

pub(crate) struct Checkpointer {
    dir: Dir,
    journal: Arc<Journal>,
    segments: Arc<SegmentFiles>,
    journal_size: u64,
    /// Held for the whole of a checkpoint.
    carried: Mutex<Carried>,
    /// The size of the durable checkpoint.
    len: AtomicU64,
    /// Whether the latest compaction stopped for its budget.
    has_more_to_compact: AtomicBool,
    count: AtomicU64,
}

/// What one checkpoint leaves for the next.
struct Carried {
    rotation: Rotation,
    /// Segments that have been compacted, and that the durable checkpoint may still refer to.
    superseded: Vec<Segment>,
    merges: Merges,
    /// What a checkpoint that failed left to be synced.
    unsynced: Unsynced,
    /// The last commit before the latest checkpoint, if that failed or had no room to merge.
    failed_at: Option<Seq>,
}

/// The store at one point of the journal.
struct Cut {
    contents: Contents,
    position: JournalPosition,
    starts_file: bool,
    next_segment: FileNo,
    backlog: u64,
}

impl Checkpointer {
    /// The durable checkpoint starts from `first_journal`, and has `len` bytes.
    pub fn new(
        dir: Dir,
        (journal, segments): (Arc<Journal>, Arc<SegmentFiles>),
        (first_journal, len): (FileNo, Offset),
        options: &Options,
    ) -> Self {
        let carried = Carried {
            rotation: Rotation::new(dir.clone(), first_journal),
            superseded: Vec::new(),
            merges: Merges::default(),

            unsynced: Unsynced::default(),
            failed_at: None,
        };
        Self {
            dir,
            journal,
            segments,
            journal_size: options.journal_size as u64,
            carried: Mutex::new(carried),
            len: len.0.into(),
            has_more_to_compact: false.into(),
            count: 0.into(),
        }
    }

    /// How much journal makes a checkpoint due. A large one waits for more, which keeps checkpoints
    /// a bounded share of all that is written.
    #[inline]
    pub fn due_at(&self) -> u64 {
        self.journal_size.max(self.len.load(Relaxed).saturating_mul(2))
    }

    /// Whether enough of the shared segments has died to make a checkpoint for that alone.
    pub fn is_worth_merging(&self, contents: &Contents) -> bool {
        contents.reclaimable_shared_bytes()
            >= (self.due_at() / 4)
                .min(contents.layout.shared_bytes() / 2)
                .max(self.segments.room_to_merge() / 8)
    }

    pub fn has_more_to_compact(&self) -> bool {
        self.has_more_to_compact.load(Relaxed)
    }

    /// How many have been completed.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn run(&self, access: &impl Access, reason: CheckpointReason) -> Result<()> {
        use CheckpointReason::{Backlog, Closing, DiskFull, Forced, Routine, Timer};
        let carried = &mut *self.carried.lock();
        self.journal.check()?;
        let (backlog, seq) = (self.journal.backlog(), self.journal.seq());
        match reason {
            Backlog(least) if backlog < least => return Ok(()),
            DiskFull if carried.failed_at == Some(seq) => return Ok(()),
            _ => {}
        }
        // A store that fills its journals will need the space again; a quiet one gives it back.
        let is_busy = backlog >= self.due_at() && !self.journal.is_disk_full();
        if !is_busy {
            carried.rotation.drop_spare()?;
        }
        // One that has died since needs no checkpoint, for which there may be no room.
        let has_notes = access.with_contents(|contents| {
            let dead: Vec<_> =
                carried.superseded.extract_if(.., |old| !contents.is_live(old)).collect();
            contents.retire(dead.iter().map(|old| &old.file));
            contents.state.has_unsaved_notes && reason != DiskFull
        })?;
        let rewritten = match reason {
            Backlog(_) | Routine | Timer => self.rewrite_segments(access, carried, Room::Plenty),
            DiskFull => self.rewrite_segments(access, carried, Room::Within(u64::MAX)),
            Closing if access.with_contents(|contents| self.is_worth_merging(contents))? => self
                .segments
                .merge(access, &mut carried.merges, Room::Plenty)
                .map(drop)
                .or_else(|_| access.check()),
            Closing | Forced => Ok(()),
        };
        let len = self.len.load(Relaxed);
        let can_wait =
            reason == Timer && len > SMALL && backlog < len / 4 && !self.journal.is_disk_full();
        let is_unchanged = (backlog == 0 && !has_notes || can_wait)
            && carried.superseded.is_empty()
            && carried.merges.superseded.is_empty();
        if rewritten.is_ok() && is_unchanged && reason != Forced {
            return Ok(());
        }
        carried.failed_at = None;
        let mut result =
            rewritten.and_then(|()| access.poison_if_fatal(self.write(access, carried)));
        if result.is_err() || !is_busy {
            self.journal.check()?;
            carried.rotation.drop_spare()?;
        }
        match result {
            Err(error) if error.is_disk_full() => {
                result = self.write_from_reserve(access, carried, error)
            }
            // A busy store needs what the reserve has grown to.
            _ if is_busy => {}
            _ => self.journal.fit_reserve(),
        }
        carried.failed_at = result.is_err().then_some(seq).or(carried.failed_at);
        result
    }

    /// Compacts and merges. Fails if a merge finds no room, since the reserve has some for that.
    fn rewrite_segments(
        &self,
        access: &impl Access,
        carried: &mut Carried,
        room: Room,
    ) -> Result<()> {
        let has_more = match room {
            Room::Plenty => self.segments.compact(access, &mut carried.superseded)?,
            Room::Within(room) => self.segments.compact_at_cap(
                access,
                &mut self.segments.lock_writer(),
                &mut carried.superseded,
                room,
            )?,
        };
        let merged = self.segments.merge(access, &mut carried.merges, room);
        self.has_more_to_compact.store(has_more || matches!(merged, Ok(true)), Relaxed);
        match merged {
            Err(error) if !error.is_disk_full() => {
                tracing::warn!(%error, "cannot merge shared segments");
                access.check()
            }
            merged => merged.map(drop),
        }
    }

    fn write(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        let next =
            carried.rotation.next_file(&self.journal, self.journal.allocation().initial())?;
        let mut writer = self.segments.lock_writer();
        // Blocks that cannot be written now go into the checkpoint instead.
        if let Err(error) = self.segments.flush_with(access, &mut writer) {
            tracing::debug!(%error, "cannot write segments before a checkpoint");
        }
        let cut = self.cut(access, carried, &mut writer, next)?;
        drop(writer);
        self.publish(access, carried, cut)
    }

    /// Tries again, with the reserve released to this checkpoint alone.
    fn write_from_reserve(
        &self,
        access: &impl Access,
        carried: &mut Carried,
        disk_full: Error,
    ) -> Result<()> {
        let mut writer = self.segments.lock_writer();
        self.journal.using_reserve(disk_full, |spare| {
            let written = self.write_within(access, carried, &mut writer, spare);
            access.poison_if_fatal(written)
        })
    }

    fn write_within(
        &self,
        access: &impl Access,
        carried: &mut Carried,
        writer: &mut SegmentWriter,
        room: u64,
    ) -> Result<()> {
        let rewritten =
            match self.segments.merge_once(access, writer, &mut carried.merges, Room::Within(room))
            {
                Ok(None) => {
                    self.segments.compact_at_cap(access, writer, &mut carried.superseded, room)
                }
                merged => merged.map(|_| true),
            };
        self.has_more_to_compact.store(matches!(rewritten, Ok(true)), Relaxed);
        carried.failed_at = rewritten.is_err().then(|| self.journal.seq());
        access.check()?;
        let next = carried.rotation.next_file(&self.journal, self.journal.allocation().least())?;
        let cut = self.cut(access, carried, writer, next)?;
        self.publish(access, carried, cut)?;
        carried.rotation.drop_spare()
    }

    fn cut(
        &self,
        access: &impl Access,
        carried: &mut Carried,
        writer: &mut SegmentWriter,
        next: Option<JournalFile>,
    ) -> Result<Cut> {
        let (next_segment, starts_file) = (writer.next_no(), next.is_some());
        let cut = access.with_contents(|contents| {
            let (backlog, position) = (self.journal.backlog(), self.journal.cut(next));
            debug_assert!(
                contents.state.seq <= position.seq,
                "the cut holds only what is committed"
            );
            contents.state.has_unsaved_notes = false;
            Cut { contents: contents.clone(), position, starts_file, next_segment, backlog }
        })?;
        writer.hand_over_unsynced(&mut carried.unsynced);
        Ok(cut)
    }

    /// Makes `cut` the checkpoint, and lets go of what only the one before needed.
    fn publish(&self, access: &impl Access, carried: &mut Carried, cut: Cut) -> Result<()> {
        let Cut { contents, position, starts_file, next_segment, backlog } = cut;
        self.journal.settle_cut(starts_file)?;
        fault_point!(CheckpointBeforeRemovingJournals, (), {
            carried.rotation.release_before(position.file.no)?;
            carried.rotation.drop_spare()?;
        });
        // Segments first: the checkpoint frees the journal that holds their entries' only other copy.
        carried.unsynced.sync(&self.dir)?;
        let (expected, buffered) =
            (contents.state.metadata_bytes, contents.layout.buffered_bytes());
        let len = image::save(&self.dir, position, next_segment, contents)?.0;
        self.len.store(len, Relaxed);
        self.count.fetch_add(1, Relaxed);
        self.journal.checkpointed(backlog);
        let superseded = std::mem::take(&mut carried.superseded);
        let merged = std::mem::take(&mut carried.merges.superseded);
        access.with_contents(move |contents| {
            contents.state.is_format_1 = false;
            contents.state.metadata_bytes =
                contents.state.metadata_bytes - expected + len.saturating_sub(buffered);
            self.expect(contents);
            contents.retire(superseded.iter().map(|old| &old.file).chain(&merged));
        })?;
        carried.rotation.release_before(position.file.no)
    }

    /// Removes the journal file that is kept for reuse.
    pub fn drop_spare(&self) -> Result<()> {
        self.carried.lock().rotation.drop_spare()
    }

    /// Tells the reserve what a checkpoint of `contents` would take.
    #[inline]
    pub fn expect(&self, contents: &Contents) {
        // The indexes of active segments grow with all that is written.
        let len = contents.state.metadata_bytes
            + contents.layout.unwritten().total()
            + self.journal.backlog() / 128;
        let growth = len.saturating_sub(self.len.load(Relaxed));
        self.journal
            .expect_checkpoint((len, growth), self.segments.room_to_rewrite(&contents.layout));
    }

    /// Waits for any checkpoint or flush that is under way, and then closes the files.
    pub fn close(&self) {
        let _idle = (self.carried.lock(), self.segments.lock_writer());
        self.journal.close();
        self.segments.reader().close();
    }
}

//! The journal's write side: accepts commits, and makes them written and then durable.
//!
//! Its locks are taken in this order: `growing`, `syncing`, `writer`, `queue`.

use super::allocation::Allocation;
use super::file::{JournalFile, zero_fill};
use super::group_commit::GroupCommit;
use crate::format::frame::{FRAME_HEADER_LEN, FrameKind, JournalPosition, finish_frame, frame_len};
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{Offset, Seq};
use crate::types::space::SpaceClass;
use crate::types::{Error, Result};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

/// Commits that nobody waits for are written once there are this many bytes of them.
const MAX_QUEUED: usize = 8 << 20;

/// Accepted commits, which will be the next frame.
struct Queue {
    /// Room for the header, then the effects.
    frame: Vec<u8>,
    seq: Seq,
    frame_at: Offset,
    allocated: Offset,
    /// The size of the frame before.
    latest_len: usize,
}

impl Queue {
    fn payload_len(&self) -> usize {
        self.frame.len() - FRAME_HEADER_LEN
    }

    /// The end of the next frame, were it `extra` bytes longer.
    fn end_with(&self, extra: usize) -> Offset {
        self.frame_at + frame_len((self.payload_len() + extra) as u64)
    }
}

struct Writer {
    file: JournalFile,
    at: JournalPosition,
    synced: Offset,
    /// The end of the latest frame with commits, while no watermark covers it.
    unmarked: Option<Offset>,
    frame: Vec<u8>,
}

pub(crate) struct Journal {
    allocation: Allocation,
    /// Holds the error to give while growing is forbidden.
    growing: Mutex<Option<Error>>,
    /// Whether the latest attempt to grow found too little room.
    is_disk_full: AtomicBool,
    /// Syncs of one file never overlap: the kernel would report a failure to only one of them.
    syncing: Mutex<()>,
    writer: Mutex<Writer>,
    queue: Mutex<Queue>,
    written: AtomicU64,
    group: GroupCommit,
    /// Roughly the bytes that recovery would replay.
    backlog: AtomicU64,
    syncs: AtomicU64,
}

impl Journal {
    /// Everything before `at` must be durable.
    pub fn new(
        file: JournalFile,
        at: JournalPosition,
        backlog: u64,
        allocation: Allocation,
    ) -> Self {
        let frame = vec![0; FRAME_HEADER_LEN];
        let queue =
            Queue { frame, seq: at.seq, frame_at: at.offset, allocated: file.len, latest_len: 0 };
        let writer = Writer { file, at, synced: at.offset, unmarked: None, frame: Vec::new() };
        Self {
            allocation,
            growing: Mutex::new(None),
            is_disk_full: false.into(),
            syncing: Mutex::new(()),
            writer: Mutex::new(writer),
            queue: Mutex::new(queue),
            written: at.seq.0.into(),
            group: GroupCommit::new(at.seq),
            backlog: backlog.into(),
            syncs: 0.into(),
        }
    }

    pub fn allocation(&self) -> Allocation {
        self.allocation
    }

    /// Fails once the journal takes no more commits.
    pub fn check(&self) -> Result<()> {
        self.group.check()
    }

    /// Stops the journal for good, and returns the first reason that it was given.
    pub fn poison(&self, why: Error) -> Error {
        self.group.fail(why)
    }

    pub fn backlog(&self) -> u64 {
        self.backlog.load(Ordering::Relaxed)
    }

    pub fn syncs(&self) -> u64 {
        self.syncs.load(Ordering::Relaxed)
    }

    pub fn checkpointed(&self, backlog: u64) {
        self.backlog.fetch_sub(backlog, Ordering::Relaxed);
    }

    pub fn position(&self) -> (JournalPosition, Offset) {
        let writer = self.writer.lock();
        (writer.at, writer.file.len)
    }

    /// Makes sure that a commit of `len` bytes has its space. The state lock must be held until
    /// it is [`accept`](Self::accept)ed.
    pub fn reserve(&self, len: usize, space_class: SpaceClass) -> Result<()> {
        self.check()?;
        let queue = self.queue.lock();
        let (needed, queued) =
            (queue.end_with(len) + self.allocation.reserve(space_class), queue.payload_len());
        let fits = needed <= queue.allocated;
        drop(queue);
        if queued > MAX_QUEUED {
            self.write(&mut self.writer.lock())?;
            return self.reserve(len, space_class);
        }
        if fits { Ok(()) } else { self.grow(Some(needed)) }
    }

    /// Queues a commit. Returns whether it is time to [`grow_ahead`](Self::grow_ahead).
    pub fn accept(&self, effects: &[u8], seq: Seq) -> bool {
        let mut queue = self.queue.lock();
        debug_assert_eq!(seq, queue.seq + 1, "commits are accepted in order");
        debug_assert!(queue.end_with(effects.len()) <= queue.allocated, "its space is reserved");
        let header = if queue.payload_len() == 0 { FRAME_HEADER_LEN } else { 0 };
        self.backlog.fetch_add((header + effects.len()) as u64, Ordering::Relaxed);
        queue.frame.extend_from_slice(effects);
        queue.seq = seq;
        self.needs_growth(&queue) && !self.is_disk_full()
    }

    fn needs_growth(&self, queue: &Queue) -> bool {
        self.target_len(queue) > queue.allocated
    }

    fn target_len(&self, queue: &Queue) -> Offset {
        let ahead =
            self.allocation.step(queue.allocated, queue.latest_len).min(queue.allocated.0) / 2;
        queue.end_with(0) + self.allocation.reserve(SpaceClass::Grow) + ahead
    }

    /// Allocates space before any commit has to wait for it.
    pub fn grow_ahead(&self) -> Result<()> {
        self.grow(None)
    }

    pub fn wants_space(&self) -> bool {
        self.needs_growth(&self.queue.lock())
    }

    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full.load(Ordering::Relaxed)
    }

    /// Makes growing fail with `refusal`, or with `None` allows it again.
    pub fn forbid_growing(&self, refusal: Option<Error>) {
        *self.growing.lock() = refusal;
    }

    /// Grows to the length that a frame `must` have, or else ahead of need.
    fn grow(&self, must: Option<Offset>) -> Result<()> {
        let growing = self.growing.lock();
        self.check()?;
        // Only now can no cut change the file any more.
        let queue = self.queue.lock();
        let needed = must.unwrap_or_else(|| self.target_len(&queue));
        let (step, fills) = (
            self.allocation.step(queue.allocated, queue.latest_len),
            self.allocation.fills(queue.latest_len),
        );
        drop(queue);
        let JournalFile { file, len, .. } = self.writer.lock().file.clone();
        if needed <= len {
            return Ok(());
        }
        growing.clone().map_or(Ok(()), Err)?;
        let end = needed.max(len + step);
        let set_aside = file.file.allocate(len, end).during("grow", &file.path);
        let is_disk_full = set_aside.as_ref().is_err_and(Error::is_disk_full);
        let (reached, filled) = match set_aside {
            Ok(()) if !fills => (end, Ok(())),
            Err(error) if is_disk_full => {
                // Segments and checkpoints need the last of the disk more. If this fails, the
                // space is only taken sooner.
                drop(file.file.truncate(len));
                must.map_or((len, Err(error)), |must| {
                    zero_fill(&file, len, must + self.allocation.least().0)
                })
            }
            // Filling works on any file system.
            _ => zero_fill(&file, len, end),
        };
        if reached > len {
            // Sync before use: recovery takes a frame that runs past the end of the file for damage.
            fault_point!(AllocateSync, self.sync_now()?);
            self.writer.lock().file.len = reached;
            self.queue.lock().allocated = reached;
        }
        self.is_disk_full.store(is_disk_full || reached < needed, Ordering::Relaxed);
        if reached >= needed { Ok(()) } else { filled }
    }

    /// Whether the operating system has commit `seq`.
    pub fn is_written(&self, seq: Seq) -> bool {
        self.written.load(Ordering::Acquire) >= seq.0
    }

    pub fn wait_written(&self, seq: Seq) -> Result<()> {
        if self.is_written(seq) {
            return Ok(());
        }
        let mut writer = self.writer.lock();
        if self.is_written(seq) { Ok(()) } else { self.write(&mut writer) }
    }

    /// `None` if that would take longer than a write, as when the file is being changed.
    pub fn try_wait_written(&self, seq: Seq) -> Option<Result<()>> {
        if self.is_written(seq) {
            return Some(Ok(()));
        }
        let mut writer = self.writer.try_lock_for(Duration::from_micros(200))?;
        Some(if self.is_written(seq) { Ok(()) } else { self.write(&mut writer) })
    }

    pub fn is_durable(&self, seq: Seq) -> bool {
        self.group.is_durable(seq)
    }

    pub fn wait_durable(&self, seq: Seq) -> Result<()> {
        self.group.wait(seq, || {
            let _syncing = self.syncing.lock();
            if !self.group.is_durable(seq) {
                // A failure reaches every waiter through the group.
                drop(self.write_and_sync());
            }
        })
    }

    pub fn poll_durable(&self, seq: Seq, waker: &Waker) -> Poll<Result<()>> {
        self.group.poll(seq, waker)
    }

    /// Wakes the tasks whose commits are durable, or never will be. The state lock must not be held.
    pub fn wake_tasks(&self) {
        self.group.wake_tasks();
    }

    /// The latest commit that it has accepted.
    pub fn seq(&self) -> Seq {
        self.queue.lock().seq
    }

    /// Makes every accepted commit durable.
    pub fn sync_all(&self) -> Result<()> {
        self.wait_durable(self.seq())
    }

    /// Syncs even if no commit needs it.
    fn sync_now(&self) -> Result<()> {
        let syncing = self.syncing.lock();
        self.write_and_sync()?;
        drop(syncing);
        self.group.wake_threads();
        Ok(())
    }

    /// `syncing` must be held. Writers go on while the disk works.
    fn write_and_sync(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.write(&mut writer)?;
        let (file, at) = (writer.file.file.clone(), writer.at);
        drop(writer);
        let synced = fault_point!(CommitSync, file.sync(), Ok(()));
        let synced = fault_point!(FailedSyncIsFinal, synced, synced.or_else(|_| file.sync()));
        synced.map_err(|error| self.poison(error))?;
        self.syncs.fetch_add(1, Ordering::Relaxed);
        self.writer.lock().synced = at.offset;
        self.group.advance(at.seq);
        Ok(())
    }

    /// Writes the queued commits, if there are any.
    fn write(&self, writer: &mut Writer) -> Result<()> {
        self.check()?;
        let queue = self.queue.lock();
        if queue.payload_len() == 0 {
            return Ok(());
        }
        self.write_frame(writer, queue, FrameKind::Commits)
    }

    fn write_frame(
        &self,
        writer: &mut Writer,
        mut queue: parking_lot::MutexGuard<'_, Queue>,
        kind: FrameKind,
    ) -> Result<()> {
        let end = queue.end_with(0);
        writer.frame.shrink_to(MAX_QUEUED);
        writer.frame.resize(FRAME_HEADER_LEN, 0);
        std::mem::swap(&mut writer.frame, &mut queue.frame);
        let (seq, allocated) = (queue.seq, queue.allocated);
        (queue.frame_at, queue.latest_len) = (end, writer.frame.len());
        drop(queue);
        let at = JournalPosition { seq, ..writer.at };
        debug_assert!(writer.synced <= at.offset && writer.at.seq <= seq);
        let watermark = fault_point!(CommitWatermark, writer.synced, at.offset);
        finish_frame(&mut writer.frame, kind, at, watermark);
        let written = if end + frame_len(0) <= allocated {
            writer.file.file.write(at.offset, &writer.frame)
        } else {
            Err(Error::Internal("the journal has no room for a frame"))
        };
        writer.frame.clear();
        // The commits are already applied, and nothing may follow a fragment of them.
        fault_point!(FailedWriteIsFinal, written.map_err(|error| self.poison(error.fatal()))?);
        let uncovered = writer.unmarked.filter(|&end| end > writer.synced);
        writer.unmarked = if seq > writer.at.seq { Some(end) } else { uncovered };
        writer.at = JournalPosition { offset: end, ..at };
        self.written.store(seq.0, Ordering::Release);
        Ok(())
    }

    /// Writes a watermark over the latest commits, if they are synced. Without one, damage to
    /// them would pass for a torn tail.
    pub fn mark(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.check()?;
        if writer.unmarked.is_none_or(|end| end > writer.synced) {
            return Ok(());
        }
        fault_point!(
            Mark,
            self.write_frame(&mut writer, self.queue.lock(), FrameKind::Commits),
            Ok(())
        )
    }

    pub fn mark_durably(&self) -> Result<()> {
        self.mark()?;
        fault_point!(MarkSyncOnClosing, self.sync_now(), Ok(()))
    }

    /// Durably starts this opening's epoch, which voids whatever lies behind a tear.
    pub fn begin_epoch(&self) -> Result<()> {
        // Leaves room for a frame that names the next file.
        let needed = self.queue.lock().end_with(0) + 4 * frame_len(0);
        self.grow(Some(needed))?;
        self.write_frame(&mut self.writer.lock(), self.queue.lock(), FrameKind::Commits)?;
        fault_point!(OpenEpochSync, self.sync_now(), Ok(()))
    }

    /// Makes every commit durable, and continues in `next` if there is one. Returns where later
    /// commits will go. The state lock must be held.
    pub fn cut(&self, next: Option<JournalFile>) -> Result<JournalPosition> {
        let Some(next) = next else {
            fault_point!(CheckpointJournalSync, self.sync_now()?);
            return Ok(self.position().0);
        };
        let (growing, syncing) = (self.growing.lock(), self.syncing.lock());
        let mut writer = self.writer.lock();
        self.write(&mut writer)?;
        let mut queue = self.queue.lock();
        next.id.put(&mut queue.frame);
        self.write_frame(&mut writer, queue, FrameKind::Next)?;
        // Sync first: a crash must not keep commits in the next file and lose earlier ones here.
        fault_point!(OldJournalSync, writer.file.file.sync().map_err(|error| self.poison(error))?);
        self.syncs.fetch_add(1, Ordering::Relaxed);
        let seq = writer.at.seq;
        let at = JournalPosition::start(next.id, seq);
        let mut queue = self.queue.lock();
        (queue.frame_at, queue.allocated) = (at.offset, next.len);
        // Any frame in the next file vouches for all of this one.
        let unmarked = writer.unmarked.map(|_| at.offset);
        *writer = Writer { file: next, at, synced: at.offset, unmarked, frame: Vec::new() };
        self.is_disk_full.store(false, Ordering::Relaxed);
        self.group.advance(seq);
        drop((queue, writer, syncing, growing));
        self.group.wake_threads();
        Ok(at)
    }

    /// Refuses all further work, and waits for what is under way.
    pub fn close(&self) {
        self.poison(Error::Closed);
        drop((self.growing.lock(), self.syncing.lock(), self.writer.lock()));
    }
}

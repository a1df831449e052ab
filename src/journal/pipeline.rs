//! The journal's write side: accepts commits, and makes them written and then durable.
//!
//! Its locks are taken in this order: `growing`, `extending`, `syncing`, `writer`, `queue`. Only the
//! second and third are held during a sync, and the state lock's holder never takes those or `writer`.

use super::allocation::Allocation;
use super::file::{JournalFile, open_synced};
use super::group_commit::GroupCommit;
use super::output::Output;
use super::queue::Queue;
use super::replication::Replication;
use super::reserve::Reserve;
use super::unsent::Unsent;
use super::writer::{Next, Writer};
use crate::format::frame::{JournalPosition, frame_len};
use crate::fs::AbsentFile;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::fault::fault_point;
use crate::types::numbers::{Offset, Seq};
use crate::types::space::SpaceClass;
use crate::types::{Durability, Error, Histogram, Options, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::time::Instant;

/// The longest that a task waits for another thread's write.
const TASK_PATIENCE: Duration = Duration::from_millis(2);

pub(crate) struct Journal {
    allocation: Allocation,
    reserve: Reserve,
    /// Holds the error to give while growing is forbidden.
    growing: Mutex<Option<Error>>,
    /// Whether the latest attempt to grow found too little room.
    is_disk_full: AtomicBool,
    /// Held while new space is made durable. It has the directory if that is done without a full sync.
    extending: Mutex<Option<Dir>>,
    /// Syncs of one file never overlap: the kernel would report a failure to only one of them.
    syncing: Mutex<()>,
    writer: Mutex<Writer>,
    queue: Mutex<Queue>,
    written: AtomicU64,
    group: GroupCommit,
    replication: Option<Arc<Replication>>,
    /// Roughly the bytes that recovery would replay.
    backlog: AtomicU64,
    syncs: Histogram,
}

impl Journal {
    /// Everything before `at` must be durable.
    pub fn new(
        file: JournalFile,
        at: JournalPosition,
        backlog: u64,
        (dir, options): (&Dir, &Options),
    ) -> Self {
        let replication = options.is_replica.then(|| Arc::new(Replication::new(at.seq)));
        Self {
            allocation: Allocation::new(options),
            reserve: Reserve::new(dir.clone(), Allocation::new(options)),
            // With `Always`, there is little else to sync, and a later commit would pay for new zeros.
            extending: Mutex::new((options.durability != Durability::Always).then(|| dir.clone())),
            growing: Mutex::new(None),
            is_disk_full: false.into(),
            syncing: Mutex::new(()),
            writer: Mutex::new(Writer::new(file.clone(), at, Output::new(dir.clone(), options))),
            queue: Mutex::new(Queue::new(file, at, replication.clone())),
            replication,
            written: at.seq.0.into(),
            group: GroupCommit::new(at.seq),
            backlog: backlog.into(),
            syncs: Histogram::default(),
        }
    }

    /// For a store that another process writes. It has no space, and so takes no commit.
    pub fn read_only(at: JournalPosition, dir: &Dir, options: &Options) -> Self {
        let file = NamedFile { file: Arc::new(AbsentFile), path: dir.journals().into() };
        Self::new(JournalFile { id: at.file, file, len: Offset(0) }, at, 0, (dir, options))
    }

    /// Notes that the other process has written commit `seq`. No reader here waits for its sync.
    pub fn follow(&self, seq: Seq) {
        self.written.fetch_max(seq.0, Ordering::Release);
        self.group.advance(seq);
    }

    /// Durably starts this opening's epoch, which voids whatever lies behind a tear.
    pub fn begin_epoch(&self) -> Result<()> {
        // Leaves room for a frame that names the next file.
        self.grow(true, |queue| queue.end() + 4 * frame_len(0))?;
        self.queue.lock().close();
        self.write_closed()?;
        fault_point!(OpenEpochSync, self.sync_now(), Ok(()))
    }

    /// Fails once the journal takes no more commits.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.group.check()
    }

    /// Stops the journal for good, and returns the first reason that it was given.
    pub fn poison(&self, why: Error) -> Error {
        self.group.fail(why)
    }

    /// `None` unless the store is that of a cluster's node.
    #[inline]
    pub fn replication(&self) -> Option<&Replication> {
        self.replication.as_deref()
    }

    /// Has `unsent` get a copy of every later commit.
    pub fn copy_commits_to(&self, unsent: Arc<Unsent>) {
        self.queue.lock().unsent = Some(unsent);
    }

    /// Refuses new commits, or with `None` takes them again. Unlike after a failure, those that it
    /// has still become durable.
    pub fn set_refusal(&self, why: Option<Error>) {
        self.queue.lock().refusal = why;
    }

    #[inline]
    pub fn backlog(&self) -> u64 {
        self.backlog.load(Ordering::Relaxed)
    }

    pub fn syncs(&self) -> &Histogram {
        &self.syncs
    }

    /// For when the checkpoint of the latest cut is durable.
    pub fn checkpointed(&self, backlog: u64) {
        self.writer.lock().forget_previous();
        self.backlog.fetch_sub(backlog, Ordering::Relaxed);
    }

    /// Where the next commit goes, and the length of that file.
    pub fn position(&self) -> (JournalPosition, Offset) {
        let queue = self.queue.lock();
        (queue.position(), queue.file().len)
    }

    /// The latest commit that it has accepted.
    pub fn seq(&self) -> Seq {
        self.position().0.seq
    }

    /// Queues a commit, whose space must have been found under the same hold of the state lock.
    /// Returns whether it is time to [`grow_ahead`](Self::grow_ahead).
    pub fn accept(&self, effects: &[u8], seq: Seq) -> bool {
        self.push(&mut self.queue.lock(), seq, |out| out.extend_from_slice(effects))
    }

    /// Likewise for an append of at `most` so many bytes, which `encode` adds. `None` if it has no
    /// space.
    #[inline(always)]
    pub fn accept_append(
        &self,
        most: usize,
        seq: Seq,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Option<bool> {
        let queue = &mut *self.queue.lock();
        let has_space = self.needed(queue, most, SpaceClass::Grow) <= queue.file().len
            && queue.refusal.is_none()
            && self.replication().is_none_or(|nodes| nodes.is_leading() && nodes.has_room(most));
        (has_space && self.reserve.covers(most, SpaceClass::Grow) && self.check().is_ok())
            .then(|| self.push(queue, seq, encode))
    }

    #[inline(always)]
    fn push(&self, queue: &mut Queue, seq: Seq, encode: impl FnOnce(&mut Vec<u8>)) -> bool {
        self.backlog.fetch_add(queue.push(seq, encode) as u64, Ordering::Relaxed);
        self.allocation.is_short(queue) && !self.is_disk_full() || self.reserve.is_short()
    }

    /// Has later commits start a frame, in `next` if there is one, and returns where. The state lock
    /// must be held, and [`settle_cut`](Self::settle_cut) must follow without it.
    pub fn cut(&self, next: Option<JournalFile>) -> JournalPosition {
        let mut queue = self.queue.lock();
        self.is_disk_full.fetch_and(next.is_none(), Ordering::Relaxed);
        queue.cut(next);
        queue.position()
    }

    /// Writes all that precedes the cut, and syncs it unless the cut `starts_file`. The old file then
    /// needs no sync, if the checkpoint is durable before a commit has to be.
    pub fn settle_cut(&self, starts_file: bool) -> Result<()> {
        self.write_closed()?;
        // The old file may be used again, so nothing must still be adding space to it.
        drop(self.growing.lock());
        drop(self.extending.lock());
        if starts_file {
            Ok(())
        } else {
            fault_point!(CheckpointJournalSync, self.sync_now(), Ok(()))
        }
    }

    /// Refuses all further work, and waits for what is under way.
    pub fn close(&self) {
        self.poison(Error::Closed);
        drop(self.growing.lock());
        let _idle = (self.extending.lock(), self.syncing.lock());
        self.writer.lock().close();
    }
}

/// Space.
impl Journal {
    pub fn allocation(&self) -> Allocation {
        self.allocation
    }

    /// The length that the file must have for a commit of `len` bytes.
    #[inline]
    fn needed(&self, queue: &mut Queue, len: usize, class: SpaceClass) -> Offset {
        queue.end_with(len) + self.allocation.reserve(class)
    }

    /// Whether a commit of `len` bytes has its space.
    #[inline]
    pub fn has_space(&self, len: usize, class: SpaceClass) -> Result<bool> {
        let queue = &mut *self.queue.lock();
        self.check()?;
        queue.refusal.as_ref().map_or(Ok(()), |why| Err(why.clone()))?;
        Ok(self.needed(queue, len, class) <= queue.file().len && self.reserve.covers(len, class))
    }

    /// Allocates the space for a commit of `len` bytes. Whoever writes it syncs that first.
    pub fn make_space(&self, len: usize, class: SpaceClass) -> Result<()> {
        if !self.reserve.covers(len, class) {
            self.with_reserve(|reserve| reserve.grow(len, class))?;
        }
        let grow = || self.grow(true, |queue| self.needed(queue, len, class));
        match grow() {
            Err(error) if error.is_disk_full() && class != SpaceClass::Grow => {
                let wanted = (len as u64 + self.allocation.least().0).next_multiple_of(4096);
                self.with_reserve(|reserve| reserve.shrink(wanted, len, class))
                    .and_then(|()| grow())
            }
            grown => grown,
        }
    }

    /// Allocates space durably, before any commit has to wait for it.
    pub fn grow_ahead(&self) -> Result<()> {
        let grown = self.grow(false, |queue| self.allocation.target_len(queue));
        self.sync_space().and(grown)
    }

    /// Makes the allocated space durable. A synced write of its last byte leaves the frames for their
    /// own time, when a checkpoint may have replaced them.
    #[cold]
    fn sync_space(&self) -> Result<()> {
        let dir = self.extending.lock();
        self.check()?;
        let Some(file) = self.writer.lock().begin_extending(&self.queue.lock()) else {
            return Ok(());
        };
        let synced = match dir.as_ref().and_then(|dir| open_synced(dir, &file.file)) {
            Some(synced) => synced
                .write(Offset(file.len.0 - 1), &[0])
                .map_err(|error| self.poison(error.fatal())),
            None => self.sync_now(),
        };
        self.writer.lock().end_extending(synced.is_ok().then_some(file));
        synced
    }

    #[inline]
    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full.load(Ordering::Relaxed)
    }

    /// Whether it or the reserve has not got all the space that it has asked for.
    pub fn is_short_of_room(&self) -> bool {
        self.is_disk_full() || self.reserve.is_starved()
    }

    /// Says how large the next checkpoint may be, how much larger than the last that is, and what
    /// room it needs to rewrite a segment.
    #[inline]
    pub fn expect_checkpoint(&self, (len, growth): (u64, u64), for_rewriting: u64) {
        self.reserve.expect((len, growth), for_rewriting);
    }

    /// Grows the reserve before any commit has to wait for that.
    pub fn top_up_reserve(&self) {
        if self.reserve.is_short() {
            drop(self.with_reserve(|reserve| reserve.grow(0, SpaceClass::Grow)));
        }
    }

    /// Makes the reserve as large as it should be, as far as there is room.
    pub fn fit_reserve(&self) {
        if let Err(error) = self.with_reserve(Reserve::fit) {
            tracing::debug!(%error, "cannot hold disk space in reserve");
        }
    }

    /// Releases the reserve to `checkpoint` alone, which hears how much of it is to spare. Meanwhile,
    /// growing fails with `refusal`.
    pub fn using_reserve(
        &self,
        refusal: Error,
        checkpoint: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        *self.growing.lock() = Some(refusal);
        let made = self.reserve.release().and_then(checkpoint);
        let mut growing = self.growing.lock();
        drop(self.check().and_then(|()| self.reserve.fit()));
        *growing = None;
        made
    }

    fn with_reserve(&self, change: impl FnOnce(&Reserve) -> Result<()>) -> Result<()> {
        let growing = self.growing.lock();
        self.check()?;
        growing.clone().map_or_else(|| change(&self.reserve), Err)
    }

    /// Grows to the length that is `needed`: for a frame if that `is_a_must`, and otherwise ahead
    /// of time.
    fn grow(&self, is_a_must: bool, needed: impl FnOnce(&mut Queue) -> Offset) -> Result<()> {
        let growing = self.growing.lock();
        self.check()?;
        let mut queue = self.queue.lock();
        let (mut file, latest_len) = (queue.file().clone(), queue.latest_len());
        let needed = needed(&mut queue);
        drop(queue);
        if needed <= file.len {
            return Ok(());
        }
        growing.clone().map_or(Ok(()), Err)?;
        let (is_disk_full, grown) = self.allocation.grow(&mut file, needed, is_a_must, latest_len);
        let (is_enough, mut queue) = (file.len >= needed, self.queue.lock());
        if queue.grown(file) {
            self.is_disk_full.store(is_disk_full || !is_enough, Ordering::Relaxed);
        }
        if is_enough { Ok(()) } else { grown }
    }
}

/// Writing and syncing.
impl Journal {
    /// Whether the operating system has commit `seq`.
    #[inline]
    pub fn is_written(&self, seq: Seq) -> bool {
        self.written.load(Ordering::Acquire) >= seq.0
    }

    #[inline]
    pub fn wait_written(&self, seq: Seq) -> Result<()> {
        if self.is_written(seq) { Ok(()) } else { self.write_until(|| self.is_written(seq)) }
    }

    /// `None` if that would take longer than a write.
    pub fn try_wait_written(&self, seq: Seq) -> Option<Result<()>> {
        if self.is_written(seq) {
            return Some(Ok(()));
        }
        let mut writer = self.writer.try_lock_for(TASK_PATIENCE)?;
        let is_done = self.write(&mut writer, || self.is_written(seq));
        is_done.map(|is_done| is_done.then_some(())).transpose()
    }

    #[inline]
    pub fn is_durable(&self, seq: Seq) -> bool {
        self.group.is_durable(seq)
    }

    pub fn durable(&self) -> Seq {
        self.group.durable()
    }

    /// Fails as the journal does, if the cluster will never tell.
    fn wait_confirmed(&self, seq: Seq) -> Result<()> {
        let confirmed = self.replication().map_or(Ok(()), |replication| replication.wait(seq));
        confirmed.or_else(|error| self.check().and(Err(error)))
    }

    pub fn wait_durable(&self, seq: Seq) -> Result<()> {
        self.wait_confirmed(seq)?;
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

    /// Makes every accepted commit durable.
    pub fn sync_all(&self) -> Result<()> {
        self.wait_durable(self.seq())
    }

    /// Writes a watermark over the latest commits, if they are synced. Without one, damage to
    /// them would pass for a torn tail.
    pub fn mark(&self) -> Result<()> {
        self.check()?;
        if self.writer.lock().needs_mark() {
            fault_point!(Mark, self.queue.lock().close());
        }
        self.write_closed()
    }

    pub fn mark_durably(&self) -> Result<()> {
        self.mark()?;
        fault_point!(MarkSyncOnClosing, self.sync_now(), Ok(()))
    }

    /// Syncs even if no commit needs it.
    fn sync_now(&self) -> Result<()> {
        let syncing = self.syncing.lock();
        self.write_and_sync()?;
        drop(syncing);
        self.group.wake_threads();
        Ok(())
    }

    /// `syncing` must be held. Frames in space that is not durable yet are left for later.
    fn write_and_sync(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.write(&mut writer, || false)?;
        let sync = writer.begin_sync(&self.queue.lock());
        drop(writer);
        let start = Instant::now();
        sync.run().map_err(|error| self.poison(error))?;
        self.syncs.record(start.elapsed());
        self.writer.lock().end_sync(&sync);
        self.group.advance(sync.at.seq);
        Ok(())
    }

    fn write_closed(&self) -> Result<()> {
        self.wait_confirmed(self.seq())?;
        self.write_until(|| !self.queue.lock().has_closed_frames())
    }

    /// Writes until `is_done`, and syncs where a frame's space needs that first.
    #[inline]
    fn write_until(&self, is_done: impl Fn() -> bool) -> Result<()> {
        while !self.write(&mut self.writer.lock(), &is_done)? {
            self.sync_space()?;
        }
        Ok(())
    }

    /// Writes what is queued now, or until `is_done`. `false` if a sync must come first.
    #[inline(always)]
    fn write(&self, writer: &mut Writer, is_done: impl Fn() -> bool) -> Result<bool> {
        while !is_done() {
            self.check()?;
            let mut queue = self.queue.lock();
            let (is_last, next) = (!queue.has_closed_frames(), writer.take_next(&mut queue));
            drop(queue);
            // The commits are already applied, and nothing may follow a fragment of them.
            let fail = |error: Error| self.poison(error.fatal());
            match next.map_err(fail)? {
                Next::Frame(frame) => writer.write(frame).map_err(fail)?,
                Next::Nothing => break,
                Next::NeedsSync => return Ok(false),
            }
            self.written.store(writer.seq().0, Ordering::Release);
            if is_last {
                break;
            }
        }
        Ok(true)
    }
}

/// A cluster's node. Each proposal ends a frame, so that it can be written once it is confirmed.
#[cfg(feature = "cluster")]
impl Journal {
    /// The state lock must be held.
    pub fn set_leading(&self, is_leading: bool) {
        self.queue.lock().cut(None);
        self.replication.iter().for_each(|replication| replication.set_leading(is_leading));
    }

    pub fn take_unproposed(&self) -> Option<super::replication::Commits> {
        let queue = &mut *self.queue.lock();
        let unproposed = std::mem::take(&mut queue.replication.as_mut()?.1);
        Some(unproposed).filter(|commits| !commits.bytes.is_empty()).inspect(|_| queue.cut(None))
    }

    /// Syncs what is confirmed, and gives up the rest. The store must then be opened again.
    pub fn abandon_unconfirmed(&self) -> Result<()> {
        let written = self.write_until(|| false).and_then(|()| self.sync_now());
        self.poison(Error::Closed);
        self.replication.iter().for_each(|replication| replication.abandon());
        written
    }
}

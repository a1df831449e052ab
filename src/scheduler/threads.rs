//! The background threads: when each has work, and starting and stopping them.

use super::retention;
use super::trigger::{Trigger, Wakeup};
use crate::checkpoint::CheckpointReason;
use crate::engine::{Core, Engine};
use crate::segments::contents::Contents;
use crate::types::error::IoContext;
use crate::types::{Durability, Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Lets blocks and trims collect, so that they are written and reclaimed together.
const FLUSH_DELAY: Duration = Duration::from_millis(50);
/// After a failure, or while a reader holds a dead segment.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A full disk makes work fail again and again.
const LOG_PAUSE: Duration = Duration::from_secs(60);
/// The longest sleep before a wall-clock deadline, in case the clock steps.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// The work of one thread. They are apart so that a slow job does not delay the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackgroundTask {
    /// Syncs the journal, then marks it.
    Sync,
    /// Allocates journal space, writes full blocks and unlinks dead segments.
    Flush,
    /// Makes a checkpoint.
    Checkpoint,
    /// Expires streams and keys, and ends the waits that have run out.
    Timer,
    /// Removes what retention rules no longer keep.
    Retention,
    /// Runs submitted calls.
    Errands,
}

impl BackgroundTask {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::Sync, Self::Flush, Self::Checkpoint, Self::Timer, Self::Retention, Self::Errands];
}

impl Engine {
    fn trigger(&self, job: BackgroundTask) -> &Trigger {
        match job {
            BackgroundTask::Sync => &self.triggers.sync,
            BackgroundTask::Flush => &self.triggers.flush,
            BackgroundTask::Checkpoint => &self.triggers.checkpoint,
            BackgroundTask::Timer => &self.triggers.timer,
            BackgroundTask::Retention => &self.triggers.retention,
            BackgroundTask::Errands => &self.triggers.errands,
        }
    }

    /// Adds each thread to `threads` as it starts, so that a failure leaves none unknown.
    pub fn start_threads(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        for job in BackgroundTask::ALL.iter().copied().filter(|_| self.has_threads) {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("streamlog-{job:?}").to_lowercase());
            let thread = thread.spawn(move || engine.keep_working(job));
            threads.push(thread.during("start a thread for", &self.dir.root)?);
        }
        Ok(())
    }

    fn keep_working(&self, job: BackgroundTask) {
        self.adopt_thread();
        let mut logged_at: Option<Instant> = None;
        while let Some(ring) = self.trigger(job).wait() {
            let result = catch_unwind(AssertUnwindSafe(|| self.work(job, ring)));
            let panicked = |_| Err(Error::Internal("background work panicked").fatal());
            let error = match self.poison_if_fatal(result.unwrap_or_else(panicked)) {
                Ok(()) | Err(Error::Closed) => continue,
                Err(error) => error,
            };
            self.metrics.errors.fetch_add(1, Relaxed);
            if !error.is_disk_full() || logged_at.is_none_or(|at| at.elapsed() >= LOG_PAUSE) {
                tracing::error!(?job, %error, "background work failed");
                logged_at = Some(Instant::now());
            }
            if self.journal.check().is_ok() {
                self.trigger(job).notify_within(RETRY_DELAY);
            } else {
                // No entry will ever come, and no work can be done. Submitted calls must hear so.
                self.core.lock().borrow_mut().waiters.fail_all(&error);
                return if job == BackgroundTask::Errands {
                    self.close_errands()
                };
            }
        }
    }

    /// Does a job now, on this thread.
    #[cfg(feature = "sim")]
    pub fn step(&self, job: BackgroundTask) -> Result<()> {
        self.check_outside_transaction()?;
        self.poison_if_fatal(self.work(job, Wakeup::Due))
    }

    fn work(&self, job: BackgroundTask, ring: Wakeup) -> Result<()> {
        match (job, ring) {
            (BackgroundTask::Sync, Wakeup::Urgent) => self.journal.sync_all(),
            (BackgroundTask::Sync, Wakeup::Due) => {
                self.journal.sync_all().and_then(|()| self.journal.mark())
            }
            (BackgroundTask::Flush, _) => {
                let grown = self.grow_ahead();
                let flushed = self.flush();
                if [grown.as_ref().err(), flushed.as_ref().err()]
                    .into_iter()
                    .flatten()
                    .any(Error::is_disk_full)
                {
                    // The journal may be what fills the disk, and only a checkpoint shortens it.
                    self.triggers.checkpoint.notify_within(FLUSH_DELAY);
                }
                if flushed? {
                    self.triggers.flush.notify_within(RETRY_DELAY);
                }
                grown
            }
            (BackgroundTask::Checkpoint, Wakeup::Urgent) => {
                self.checkpoint(CheckpointReason::Backlog(self.checkpointer.due_at()))
            }
            (BackgroundTask::Checkpoint, Wakeup::Due) => self.checkpoint(CheckpointReason::Routine),
            (BackgroundTask::Timer, _) => self.run_timers(),
            (BackgroundTask::Retention, _) if !self.options.enforce_retention => Ok(()),
            (BackgroundTask::Retention, _) => {
                if let Some(at) = self.enforce_retention()? {
                    let delay = at.saturating_duration_since(self.clock.now());
                    self.triggers
                        .retention
                        .notify_within(delay.clamp(retention::DELAY, CLOCK_CHECK));
                }
                Ok(())
            }
            (BackgroundTask::Errands, _) => {
                self.run_errands();
                Ok(())
            }
        }
    }

    fn run_timers(&self) -> Result<()> {
        self.with_core(|core| {
            let expired = self.advance_time(core);
            let now = self.clock.now();
            self.serve_timers(core, now);
            if let Some(at) = core.waiters.next_timer() {
                self.triggers.timer.notify_within(at.saturating_duration_since(Instant::now()));
            }
            expired?;
            core.expiry_failure.clone().map_or(Ok(()), Err)?;
            core.scheduled = None;
            self.schedule_expiry(core);
            Ok(())
        })
    }

    fn schedule_expiry(&self, core: &mut Core) {
        let deadline = core.contents.state.next_deadline();
        if let Some(at) = deadline.filter(|&at| core.scheduled.is_none_or(|known| at < known)) {
            core.scheduled = Some(at);
            let delay = at.saturating_duration_since(self.clock.now());
            self.triggers.timer.notify_within(delay.min(CLOCK_CHECK));
        }
    }

    /// Rings for whatever the latest commit has made necessary.
    pub(crate) fn schedule_work(&self, core: &mut Core, journal_wants_space: bool) {
        let (options, triggers, work) = (&self.options, &self.triggers, &core.contents.work);
        let unwritten = core.contents.layout.unwritten();
        triggers.sync.arm(match options.durability {
            Durability::Interval(interval) => interval,
            Durability::Always => RETRY_DELAY,
        });
        let is_over_budget = unwritten.tails > options.tail_mark();
        if journal_wants_space || is_over_budget || unwritten.full >= options.journal_size / 32 {
            triggers.flush.notify();
        } else if !work.needs_flush.is_empty() || work.has_dead_segments() {
            triggers.flush.arm(FLUSH_DELAY);
        }
        if !work.needs_retention.is_empty() {
            triggers.retention.arm(retention::DELAY);
        }
        triggers.checkpoint.arm(options.checkpoint_interval);
        if self.journal.backlog() >= self.checkpointer.due_at() {
            triggers.checkpoint.notify();
        }
        self.behind.store(self.is_behind(core), Relaxed);
        self.schedule_expiry(core);
    }

    fn journal_limit(&self) -> u64 {
        self.checkpointer.due_at().saturating_mul(3)
    }

    fn is_behind(&self, core: &Core) -> bool {
        let (options, unwritten) = (&self.options, core.contents.layout.unwritten());
        unwritten.tails > options.tail_budget
            || unwritten.full > options.journal_size / 2
            || self.journal.backlog() >= self.journal_limit()
    }

    /// Slows an append down to the pace of background work, by joining in it. That bounds memory
    /// and the time that recovery takes.
    pub(crate) fn catch_up(&self) -> Result<()> {
        if !self.behind.load(Relaxed) || self.check_outside_transaction().is_err() {
            return Ok(());
        }
        self.flush()?;
        if self.journal.backlog() >= self.journal_limit() {
            self.checkpoint(CheckpointReason::Backlog(self.journal_limit()))?;
        }
        self.with_core(|core| {
            self.behind.store(self.is_behind(core), Relaxed);
            Ok(())
        })
    }

    /// Does all that the background would, now.
    pub fn checkpoint_now(&self) -> Result<()> {
        self.check_outside_transaction()?;
        // Each checkpoint compacts only so much. The count keeps busy writers from prolonging this.
        let segments = |contents: &mut Contents| {
            contents.layout.logs().map(|(_, log)| log.segments().len()).sum()
        };
        for _ in 0..=self.with_contents::<usize>(segments)? {
            self.reclaim_space(CheckpointReason::Routine)?;
            if !self.checkpointer.has_more_to_compact() {
                break;
            }
        }
        Ok(())
    }

    /// Stops `threads`, makes everything durable, and releases the directory.
    pub fn close(&self, threads: Vec<JoinHandle<()>>) -> Result<()> {
        {
            let guard = self.core.lock();
            let mut core = guard.try_borrow_mut().map_err(|_| Error::InTransaction)?;
            core.is_closing = true;
            core.waiters.fail_all(&Error::Closed);
        }
        BackgroundTask::ALL.iter().copied().for_each(|job| self.trigger(job).stop());
        // A task that a background thread wakes may be what closes the store.
        for thread in threads.into_iter().filter(|t| t.thread().id() != thread::current().id()) {
            drop(thread.join());
        }
        self.close_errands();
        let synced = self.journal.check().and_then(|()| self.journal.sync_all());
        // The journal holds everything, so a failed checkpoint costs only a slower opening.
        let closed = synced.and_then(|()| {
            self.reclaim_space(CheckpointReason::Closing).or_else(|error| {
                tracing::warn!(%error, "cannot make a checkpoint on closing");
                self.journal.mark_durably()
            })
        });
        self.checkpointer.close();
        closed
    }
}

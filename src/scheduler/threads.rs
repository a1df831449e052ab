//! The background threads: when each has work, and starting and stopping them.

use super::retention;
use super::trigger::{Alarm, Ring};
use crate::checkpoint::checkpointer::Occasion;
use crate::engine::{Core, Engine};
use crate::state::State;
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
pub enum Chore {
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

impl Chore {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::Sync, Self::Flush, Self::Checkpoint, Self::Timer, Self::Retention, Self::Errands];
}

impl Engine {
    fn alarm(&self, job: Chore) -> &Alarm {
        match job {
            Chore::Sync => &self.alarms.sync,
            Chore::Flush => &self.alarms.flush,
            Chore::Checkpoint => &self.alarms.checkpoint,
            Chore::Timer => &self.alarms.timer,
            Chore::Retention => &self.alarms.retention,
            Chore::Errands => &self.alarms.errands,
        }
    }

    /// Adds each thread to `threads` as it starts, so that a failure leaves none unknown.
    pub fn start_threads(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> Result<()> {
        for job in Chore::ALL.iter().copied().filter(|_| self.has_threads) {
            let engine = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("streamlog-{job:?}").to_lowercase());
            let thread = thread.spawn(move || engine.keep_working(job));
            threads.push(thread.during("start a thread for", &self.dir.root)?);
        }
        Ok(())
    }

    fn keep_working(&self, job: Chore) {
        self.adopt_thread();
        let mut logged_at: Option<Instant> = None;
        while let Some(ring) = self.alarm(job).wait() {
            let result = catch_unwind(AssertUnwindSafe(|| self.work(job, ring)));
            let panicked = |_| Err(Error::Internal("background work panicked").fatal());
            let error = match self.heed(result.unwrap_or_else(panicked)) {
                Ok(()) | Err(Error::Closed) => continue,
                Err(error) => error,
            };
            self.tally.errors.fetch_add(1, Relaxed);
            if !error.is_disk_full() || logged_at.is_none_or(|at| at.elapsed() >= LOG_PAUSE) {
                tracing::error!(?job, %error, "background work failed");
                logged_at = Some(Instant::now());
            }
            if self.journal.check().is_ok() {
                self.alarm(job).ring_within(RETRY_DELAY);
            } else {
                // No entry will ever come, and no work can be done. Submitted calls must hear so.
                self.core.lock().borrow_mut().waiters.fail_all(&error);
                return if job == Chore::Errands {
                    self.close_errands()
                };
            }
        }
    }

    /// Does a job now, on this thread.
    #[cfg(feature = "sim")]
    pub fn step(&self, job: Chore) -> Result<()> {
        self.check_outside_transaction()?;
        self.heed(self.work(job, Ring::Due))
    }

    fn work(&self, job: Chore, ring: Ring) -> Result<()> {
        match (job, ring) {
            (Chore::Sync, Ring::Urgent) => self.journal.sync_all(),
            (Chore::Sync, Ring::Due) => self.journal.sync_all().and_then(|()| self.journal.mark()),
            (Chore::Flush, _) => {
                let grown = self.grow_ahead();
                let flushed = self.flush();
                if [grown.as_ref().err(), flushed.as_ref().err()]
                    .into_iter()
                    .flatten()
                    .any(Error::is_disk_full)
                {
                    // The journal may be what fills the disk, and only a checkpoint shortens it.
                    self.alarms.checkpoint.ring_within(FLUSH_DELAY);
                }
                if flushed? {
                    self.alarms.flush.ring_within(RETRY_DELAY);
                }
                grown
            }
            (Chore::Checkpoint, Ring::Urgent) => {
                self.checkpoint(Occasion::Backlog(self.checkpoint_due.load(Relaxed)))
            }
            (Chore::Checkpoint, Ring::Due) => self.checkpoint(Occasion::Routine),
            (Chore::Timer, _) => self.run_timers(),
            (Chore::Retention, _) if !self.options.enforce_retention => Ok(()),
            (Chore::Retention, _) => {
                if let Some(at) = self.enforce_retention()? {
                    let delay = at.saturating_duration_since(self.clock.now());
                    self.alarms.retention.ring_within(delay.clamp(retention::DELAY, CLOCK_CHECK));
                }
                Ok(())
            }
            (Chore::Errands, _) => {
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
                self.alarms.timer.ring_within(at.saturating_duration_since(Instant::now()));
            }
            expired?;
            core.expiry_failure.clone().map_or(Ok(()), Err)?;
            core.scheduled = None;
            self.schedule_expiry(core);
            Ok(())
        })
    }

    fn schedule_expiry(&self, core: &mut Core) {
        let deadline = core.state.next_deadline();
        if let Some(at) = deadline.filter(|&at| core.scheduled.is_none_or(|known| at < known)) {
            core.scheduled = Some(at);
            let delay = at.saturating_duration_since(self.clock.now());
            self.alarms.timer.ring_within(delay.min(CLOCK_CHECK));
        }
    }

    /// Rings for whatever the latest commit has made necessary.
    pub(crate) fn schedule_work(&self, core: &mut Core, journal_wants_space: bool) {
        let (options, alarms, state) = (&self.options, &self.alarms, &core.state);
        alarms.sync.arm(match options.durability {
            Durability::Interval(interval) => interval,
            Durability::Always => RETRY_DELAY,
        });
        let is_over_budget = state.tail_bytes() > options.tail_mark();
        if journal_wants_space || is_over_budget || state.full_bytes() >= options.journal_size / 32
        {
            alarms.flush.ring_now();
        } else if !state.untidy.is_empty() || !state.retired.is_empty() {
            alarms.flush.arm(FLUSH_DELAY);
        }
        if !state.unchecked.is_empty() {
            alarms.retention.arm(retention::DELAY);
        }
        alarms.checkpoint.arm(options.checkpoint_interval);
        if self.journal.backlog() >= self.checkpoint_due.load(Relaxed) {
            alarms.checkpoint.ring_now();
        }
        self.behind.store(self.is_behind(core), Relaxed);
        self.schedule_expiry(core);
    }

    fn journal_limit(&self) -> u64 {
        self.checkpoint_due.load(Relaxed).saturating_mul(3)
    }

    fn is_behind(&self, core: &Core) -> bool {
        let (options, state) = (&self.options, &core.state);
        state.tail_bytes() > options.tail_budget
            || state.full_bytes() > options.journal_size / 2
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
            self.checkpoint(Occasion::Backlog(self.journal_limit()))?;
        }
        self.with_core(|core| {
            self.behind.store(self.is_behind(core), Relaxed);
            Ok(())
        })
    }

    /// Writes everything out, makes a checkpoint, and unlinks what is dead.
    fn tidy(&self, occasion: Occasion) -> Result<()> {
        // Unlinking may be what makes room for the checkpoint, and the other way round.
        drop(self.flush());
        self.checkpoint(occasion)?;
        self.drop_spare(&mut self.checkpoints.lock())?;
        self.flush().map(drop)
    }

    /// Does all that the background would, now.
    pub fn checkpoint_now(&self) -> Result<()> {
        self.check_outside_transaction()?;
        // Each checkpoint compacts only so much. The count keeps busy writers from prolonging this.
        let segments = |state: &mut State| state.streams().map(|s| s.log.segments().len()).sum();
        for _ in 0..=self.with_state::<usize>(segments)? {
            self.tidy(Occasion::Routine)?;
            if !self.has_more_to_compact.load(Relaxed) {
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
        Chore::ALL.iter().copied().for_each(|job| self.alarm(job).stop());
        // A task that a background thread wakes may be what closes the store.
        for thread in threads.into_iter().filter(|t| t.thread().id() != thread::current().id()) {
            drop(thread.join());
        }
        self.close_errands();
        let synced = self.journal.check().and_then(|()| self.journal.sync_all());
        // The journal holds everything, so a failed checkpoint costs only a slower opening.
        let closed = synced.and_then(|()| {
            self.tidy(Occasion::Shortage).or_else(|error| {
                tracing::warn!(%error, "cannot make a checkpoint on closing");
                self.journal.mark_durably()
            })
        });
        let _idle = (self.checkpoints.lock(), self.segments.lock());
        self.journal.close();
        self.reader.close();
        closed
    }
}

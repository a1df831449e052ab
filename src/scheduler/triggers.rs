//! Decides when each background thread has work, from what commits leave behind.

use super::task::BackgroundTask;
use super::trigger::Trigger;
use crate::checkpoint::{CheckpointReason, Checkpointer};
use crate::commit::Listener;
use crate::journal::Journal;
use crate::remote::Link;
use crate::segments::contents::Contents;
use crate::types::time::Clock;
use crate::types::{Durability, Options, Timestamp};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// Lets blocks and trims collect, so that they are written and reclaimed together.
pub(super) const FLUSH_DELAY: Duration = Duration::from_millis(50);
/// Lets changes collect, so that a busy stream is trimmed a few times a second.
const RETENTION_DELAY: Duration = Duration::from_millis(200);
/// How soon after a commit a checkpoint is considered, unless the options say.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(60);
/// How long a commit that is synced waits for a mark.
const MARK_DELAY: Duration = Duration::from_secs(1);
/// Lets commits collect, so that a busy store makes few requests of its bucket.
pub(super) const SHIP_DELAY: Duration = Duration::from_millis(600);
/// The longest sleep before a wall-clock deadline, in case the clock steps.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct Triggers {
    pub(super) sync: Trigger,
    pub(super) flush: Trigger,
    pub(super) checkpoint: Trigger,
    pub(super) timer: Trigger,
    pub(super) retention: Trigger,
    schedule: Trigger,
    pub(super) ship: Trigger,
    pub(super) upload: Trigger,
    pub(super) link: Option<Arc<Link>>,
    options: Options,
    clock: Arc<dyn Clock>,
    journal: Arc<Journal>,
    checkpointer: Arc<Checkpointer>,
    /// The earliest expiry that the timer knows of, in milliseconds.
    next_expiry: AtomicU64,
    /// Likewise, the earliest scheduled entry that its thread knows of.
    next_scheduled: AtomicU64,
    is_behind: AtomicBool,
}

impl Triggers {
    pub fn new(
        options: &Options,
        clock: Arc<dyn Clock>,
        journal: Arc<Journal>,
        checkpointer: Arc<Checkpointer>,
        link: Option<Arc<Link>>,
    ) -> Self {
        let [sync, flush, checkpoint, timer, retention, schedule, ship, upload] =
            Default::default();
        let (options, next_expiry, is_behind) = (options.clone(), u64::MAX.into(), false.into());
        Self {
            sync,
            flush,
            checkpoint,
            timer,
            retention,
            schedule,
            ship,
            upload,
            link,
            next_scheduled: u64::MAX.into(),
            options,
            clock,
            journal,
            checkpointer,
            next_expiry,
            is_behind,
        }
    }

    /// `None` for the submit queue, which wakes its own thread.
    pub(super) fn of(&self, task: BackgroundTask) -> Option<&Trigger> {
        match task {
            BackgroundTask::Sync => Some(&self.sync),
            BackgroundTask::Flush => Some(&self.flush),
            BackgroundTask::Checkpoint => Some(&self.checkpoint),
            BackgroundTask::Timer => Some(&self.timer),
            BackgroundTask::Retention => Some(&self.retention),
            BackgroundTask::Errands => None,
            BackgroundTask::Schedule => Some(&self.schedule),
            BackgroundTask::Ship => Some(&self.ship),
            BackgroundTask::Upload => Some(&self.upload),
        }
    }

    /// Whether background work is so far behind that appends must wait for it.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }

    /// Why a checkpoint is considered when its time has come.
    pub(super) fn timed_checkpoint(&self) -> CheckpointReason {
        match self.options.checkpoint_interval {
            Some(_) => CheckpointReason::Routine,
            None => CheckpointReason::Timer,
        }
    }

    /// The journal at which appends wait for a checkpoint.
    pub(super) fn journal_limit(&self) -> u64 {
        self.checkpointer.due_at().saturating_mul(3)
    }

    pub(super) fn update_is_behind(&self, contents: &Contents) {
        let unwritten = contents.layout.unwritten();
        let is_behind = unwritten.tails > self.options.tail_budget
            || unwritten.full > self.options.journal_size / 2
            || self.journal.backlog() >= self.journal_limit()
            // Only a checkpoint frees shared segments, so what it must hold may not outgrow the
            // reserve.
            || contents.work.lacks_room && !contents.layout.shared.is_empty();
        self.is_behind.store(is_behind, Relaxed);
        self.checkpointer.expect(contents);
    }

    /// What recovery has found needs the same work as new commits would.
    pub fn opened(&self, contents: &Contents) {
        self.committed(contents, false);
        self.ship.notify();
        if self.checkpointer.is_worth_merging(contents) {
            self.flush.arm(FLUSH_DELAY);
        }
    }

    /// For after the timer has fired.
    pub(super) fn reschedule_expiry(&self, contents: &Contents) {
        self.next_expiry.store(u64::MAX, Relaxed);
        self.watch_deadlines(contents);
    }

    /// For after scheduled entries have been appended.
    pub(super) fn reschedule_entries(&self, contents: &Contents) {
        self.next_scheduled.store(u64::MAX, Relaxed);
        self.watch_deadlines(contents);
    }

    fn watch_deadlines(&self, Contents { state, .. }: &Contents) {
        let watch = |trigger: &Trigger, known: &AtomicU64, at: Timestamp| {
            if at.as_millis() < known.load(Relaxed) {
                known.store(at.as_millis(), Relaxed);
                trigger
                    .notify_within(at.saturating_duration_since(self.clock.now()).min(CLOCK_CHECK));
            }
        };
        if let Some(at) = state.next_deadline() {
            watch(&self.timer, &self.next_expiry, at);
        }
        if let Some((at, _)) =
            state.rules.next_scheduled().filter(|_| self.options.enforce_retention)
        {
            watch(&self.schedule, &self.next_scheduled, at);
        }
    }

    /// The bucket's times are on the wall clock, so a long sleep is cut short in case that steps.
    pub(super) fn schedule_upload(&self, at: Timestamp) {
        self.upload
            .notify_within(at.saturating_duration_since(self.clock.now()).min(60 * CLOCK_CHECK));
    }

    pub(super) fn schedule_retention(&self, at: Timestamp) {
        let delay = at.saturating_duration_since(self.clock.now());
        self.retention.notify_within(delay.clamp(RETENTION_DELAY, CLOCK_CHECK));
    }
}

impl Listener for Triggers {
    fn committed(&self, contents: &Contents, journal_wants_space: bool) {
        let (options, work, unwritten) =
            (&self.options, &contents.work, contents.layout.unwritten());
        self.sync.arm(match options.durability {
            Durability::Interval(interval) => interval,
            Durability::Always => MARK_DELAY,
        });
        if journal_wants_space
            || unwritten.tails > options.tail_mark()
            || unwritten.full >= options.journal_size / 32
        {
            self.flush.notify();
        } else if !work.needs_flush.is_empty() || work.has_dead_segments() {
            self.flush.arm(FLUSH_DELAY);
        }
        if !work.needs_retention.is_empty() {
            self.retention.arm(RETENTION_DELAY);
        }
        self.checkpoint.arm(options.checkpoint_interval.unwrap_or(CHECKPOINT_DELAY));
        if self.journal.backlog() >= self.checkpointer.due_at() {
            self.checkpoint.notify();
        }
        if let Some(link) = &self.link {
            if link.is_urgent() { self.ship.notify() } else { self.ship.arm(SHIP_DELAY) }
        }
        self.update_is_behind(contents);
        self.watch_deadlines(contents);
    }

    fn timer_set(&self, at: Instant) {
        self.timer.notify_within(at.saturating_duration_since(Instant::now()));
    }

    fn sync_wanted(&self) {
        self.sync.notify();
    }

    fn failed(&self) {
        // That thread finds the failure, and ends the waiting reads.
        self.sync.notify_within(Duration::ZERO);
    }
}

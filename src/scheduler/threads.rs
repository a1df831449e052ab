//! The background threads: what each does, and starting and stopping them.

use super::backoff::Backoff;
use super::backpressure::Backpressure;
use super::maintenance::{Maintenance, RETRY_DELAY};
use super::refresh::Refresher;
use super::room::Room;
use super::submit::SubmitQueue;
use super::task::BackgroundTask;
use super::trigger::{Trigger, Wakeup};
use super::triggers::Triggers;
use super::uploading::Uploading;
use crate::checkpoint::Checkpointer;
use crate::command::schedule::{self, Round};
use crate::commit::Committer;
use crate::journal::Journal;
use crate::remote::Link;
use crate::segments::access::Access;
use crate::segments::files::SegmentFiles;
use crate::types::cold::NoWaiting;
use crate::types::{Error, Options, Result};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Of scheduled entries. More would delay the opening.
const COMMITS_ON_OPENING: usize = 16;

pub(crate) struct Scheduler {
    commits: Arc<Committer>,
    triggers: Arc<Triggers>,
    maintenance: Arc<Maintenance>,
    backpressure: Backpressure,
    submit_queue: SubmitQueue,
    /// Only if the store is open for reading only.
    refresher: Option<Refresher>,
    appends_scheduled: bool,
    has_threads: bool,
    errors: AtomicU64,
}

impl Scheduler {
    pub fn new(
        (commits, triggers): (Arc<Committer>, Arc<Triggers>),
        (journal, segments, checkpointer): (Arc<Journal>, Arc<SegmentFiles>, Arc<Checkpointer>),
        refresher: Option<Refresher>,
        options: &Options,
        has_threads: bool,
    ) -> Self {
        let reader = Arc::clone(segments.reader());
        refresher.iter().for_each(|refresher| triggers.sync.notify_within(refresher.delay()));
        let maintenance =
            Arc::new(Maintenance::new(journal.clone(), segments, checkpointer, triggers.clone()));
        let room = Room::new(
            (commits.clone(), maintenance.clone(), triggers.clone()),
            (journal, &reader),
            options,
        );
        Self {
            backpressure: Backpressure::new(
                commits.clone(),
                maintenance.clone(),
                triggers.clone(),
                room,
            ),
            submit_queue: SubmitQueue::new(commits.clone(), options, has_threads),

            refresher,
            appends_scheduled: options.enforce_retention,
            errors: AtomicU64::new(0),
            has_threads,
            commits,
            triggers,
            maintenance,
        }
    }

    #[inline]
    pub fn backpressure(&self) -> &Backpressure {
        &self.backpressure
    }

    pub fn maintenance(&self) -> &Maintenance {
        &self.maintenance
    }

    pub fn submit_queue(&self) -> &SubmitQueue {
        &self.submit_queue
    }

    #[inline]
    pub fn refresher(&self) -> Option<&Refresher> {
        self.refresher.as_ref()
    }

    /// How often background work has failed.
    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    /// Adds each thread to `threads` as it starts, so that a failure leaves none unknown.
    pub fn start(self: &Arc<Self>, threads: &mut Vec<JoinHandle<()>>) -> io::Result<()> {
        // So that a program which is soon over sees them too. Their thread reports a failure.
        let no_waiting = NoWaiting::begin();
        drop((self.append_scheduled(COMMITS_ON_OPENING), no_waiting));
        for &task in BackgroundTask::ALL.iter().filter(|&&task| self.has(task)) {
            let scheduler = Arc::clone(self);
            let thread = thread::Builder::new().name(format!("streamlog-{}", task.name()));
            threads.push(thread.spawn(move || scheduler.keep_working(task))?);
        }
        Ok(())
    }

    fn has(&self, task: BackgroundTask) -> bool {
        (self.refresher.is_none() || !task.writes())
            && (self.link().is_some() || !task.needs_remote())
    }

    pub fn link(&self) -> Option<&Link> {
        self.triggers.link.as_deref()
    }

    fn uploading(&self) -> Result<Uploading<'_>> {
        let link = self.link().ok_or(Error::InvalidArgument("the store uploads to no remote"))?;
        Ok(Uploading { link, triggers: &self.triggers, has_threads: self.has_threads })
    }

    /// Waits until the bucket has every commit so far.
    pub fn wait_remote(&self, timeout: Duration) -> Result<()> {
        self.uploading()?.wait(&self.commits, timeout)
    }

    fn keep_working(&self, task: BackgroundTask) {
        self.submit_queue.adopt_thread();
        let Some(trigger) = self.triggers.of(task) else { return self.submit_queue.serve() };
        let mut backoff = Backoff::default();
        while let Some(wakeup) = trigger.wait() {
            let result = catch_unwind(AssertUnwindSafe(|| self.work(&*self.commits, task, wakeup)));
            let panicked = |_| Err(Error::Internal("background work panicked").fatal());
            let error = match self.commits.poison_if_fatal(result.unwrap_or_else(panicked)) {
                Ok(()) | Err(Error::Closed) => {
                    if let Some(failures) = backoff.worked(Instant::now()) {
                        tracing::info!(
                            job = task.name(),
                            failures,
                            "background work goes on after failures"
                        );
                    }
                    continue;
                }
                // The node has stopped leading its cluster meanwhile.
                Err(error) if matches!(error.cause(), Error::ReadOnly) => continue,
                // Closing has cut its request short.
                Err(Error::Bucket { .. }) if trigger.is_stopped() => return,
                // That is no failure: an append makes room, or hears of it. Nobody hears of a
                // scheduled one.
                Err(Error::CapReached { .. }) if task != BackgroundTask::Schedule => {
                    trigger.notify_within(RETRY_DELAY);
                    continue;
                }
                Err(error) => error,
            };
            self.errors.fetch_add(1, Relaxed);
            let ((delay, failures), is_final) =
                (backoff.failed(Instant::now()), self.commits.check().is_err());
            if let Some(failures) = failures.or(is_final.then_some(1)) {
                tracing::error!(job = task.name(), failures, %error, "background work failed");
            }
            if is_final {
                // No entry will ever come, and no work can be done.
                self.maintenance.wake_tasks();
                return self.commits.fail_reads(&error);
            }
            trigger.notify_within(delay);
            // Waiting reads must still end on time.
            if task != BackgroundTask::Timer {
                trigger.pause(delay);
            }
        }
    }

    fn work(&self, access: &impl Access, task: BackgroundTask, wakeup: Wakeup) -> Result<()> {
        match (task, wakeup) {
            (BackgroundTask::Sync, _) if let Some(refresher) = &self.refresher => {
                refresher.refresh().map(|()| self.triggers.sync.notify_within(refresher.delay()))
            }
            (BackgroundTask::Timer, _) if self.commits.is_following() => self.commits.run_timers(),
            (BackgroundTask::Retention | BackgroundTask::Schedule, _)
                if self.commits.is_following() =>
            {
                Ok(())
            }
            _ if !self.has(task) => Ok(()),
            (BackgroundTask::Ship, _) => self.uploading()?.ship(access),
            (BackgroundTask::Upload, _) => self.uploading()?.upload(access),
            (BackgroundTask::Sync, _) => self.maintenance.sync(wakeup),
            (BackgroundTask::Flush, _) => self.maintenance.grow_and_flush(access),
            (BackgroundTask::Checkpoint, Wakeup::Urgent) => {
                self.maintenance.checkpoint_if_due(access)
            }
            (BackgroundTask::Checkpoint, Wakeup::Due) => {
                self.maintenance.checkpoint(access, self.triggers.timed_checkpoint())
            }
            (BackgroundTask::Timer, _) => {
                self.commits.run_timers()?;
                access.with_contents(|contents| self.triggers.reschedule_expiry(contents))
            }
            (BackgroundTask::Retention, _) => self.backpressure.enforce_retention(access),
            (BackgroundTask::Schedule, _) => {
                self.append_scheduled(usize::MAX)?;
                access.with_contents(|contents| self.triggers.reschedule_entries(contents))
            }
            (BackgroundTask::Errands, _) => {
                self.submit_queue.drain();
                Ok(())
            }
        }
    }

    /// Makes up to so many `commits` of the scheduled entries that are due, with one wait for the disk.
    fn append_scheduled(&self, commits: usize) -> Result<()> {
        let append = || {
            let appends = self.appends_scheduled && !self.commits.is_following();
            for _ in 0..if appends { commits } else { 0 } {
                match self.backpressure.run(&mut |txn| schedule::append_due(txn))? {
                    Round::NoneDue => break,
                    // If space is lacking, the next commit makes room or is refused.
                    Round::Appended => self
                        .backpressure
                        .catch_up()
                        .filter(|error| !error.is_disk_full())
                        .map_or(Ok(()), Err)?,
                    Round::Postponed(stream, error) => {
                        tracing::error!(%stream, %error, "a scheduled entry is put off for a minute")
                    }
                }
            }
            Ok(())
        };
        self.commits.conclude(self.commits.defer(append))
    }

    /// Does a task now, on this thread, and calls `between` around each of its steps under the lock.
    #[cfg(feature = "sim")]
    pub fn step(&self, task: BackgroundTask, between: &mut dyn FnMut()) -> Result<()> {
        let Self { commits, backpressure, .. } = self;
        commits.check_outside_transaction()?;
        let access = super::interleave::Interleaved {
            commits,
            backpressure,
            between: std::cell::RefCell::new(between),
        };
        commits.poison_if_fatal(self.work(&access, task, Wakeup::Due))
    }

    /// Stops `threads`, makes everything durable, and releases the directory.
    pub fn close(&self, threads: Vec<JoinHandle<()>>) -> Result<()> {
        self.commits.begin_closing();
        BackgroundTask::ALL
            .iter()
            .filter_map(|&task| self.triggers.of(task))
            .for_each(Trigger::stop);
        self.link().into_iter().for_each(Link::interrupt);
        self.refresher.iter().for_each(Refresher::interrupt);
        self.submit_queue.close();
        // A task that a background thread wakes may be what closes the store.
        for thread in threads.into_iter().filter(|t| t.thread().id() != thread::current().id()) {
            drop(thread.join());
        }
        self.submit_queue.drain();
        let saved =
            if self.refresher.is_none() { self.maintenance.save(&*self.commits) } else { Ok(()) };
        self.maintenance.close();
        saved
    }
}

/// A cluster's node.
#[cfg(feature = "cluster")]
impl Scheduler {
    /// Only a leader expires, trims and appends what is scheduled.
    pub fn lead(&self) -> Result<()> {
        self.commits.set_leading(true);
        self.triggers.retention.notify();
        self.commits.with_contents(|contents| {
            self.triggers.reschedule_expiry(contents);
            self.triggers.reschedule_entries(contents);
        })
    }

    /// Applies a commit of the leader's, at the pace of background work.
    pub fn replay(&self, effects: &[u8]) -> Result<()> {
        // A failure is the background's to report: this commit cannot be refused.
        drop(self.backpressure.catch_up());
        self.commits.replay(effects)
    }

    /// Gives back what disk space it can.
    pub fn make_room(&self) {
        self.maintenance.make_room(&*self.commits);
    }

    /// Evicts ahead of need, if that is allowed.
    pub fn evict(&self) {
        drop(self.backpressure.prepare_transaction());
    }
}

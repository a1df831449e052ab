//! How a worker takes its jobs. It is written once, for tasks; a thread drives the same futures.

use super::consumer::Consumer;
use super::follow::Kept;
use super::ticket::block_on;
use crate::command::deliver::{Delivery, Fetch, Via};
use crate::command::read::Read;
use crate::command::release::{self, Nack};
use crate::state::entry::Entry;
use crate::types::{Backoff, Result, StreamId};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

/// An entry that a [`Worker`] has been given. It is pending until it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The entry.
    pub entry: Entry,
    /// How often it had been delivered before.
    pub prior_deliveries: u64,
    /// Why it is delivered now.
    pub via: Via,
}

impl From<&Job> for StreamId {
    fn from(job: &Job) -> Self {
        job.entry.id()
    }
}

/// Takes a consumer's entries in the order that loses none: first its own unfinished ones, then
/// any that are released or have been pending too long, then new ones, for which it waits. Pending
/// IDs whose entries have been removed are acknowledged along the way.
///
/// [`run`](Self::run) and [`run_async`](Self::run_async) are the whole loop. To acknowledge for
/// yourself, use [`next_blocking`](Self::next_blocking), or [`next`](Self::next) and its
/// [`futures_core::Stream`]. It ends when it is [stopped](Self::stopper), or after an error.
///
/// Cancelling `next` loses nothing. What a dropped worker had taken stays pending, for the
/// consumer's next worker or for another to claim.
///
/// ```
/// use streamlog::Start;
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let jobs = streamlog::Store::open(&dir)?.stream("jobs");
/// # jobs.append([("task", "quit")])?;
/// let worker = jobs.ensure_group("workers", Start::Beginning)?.consumer("worker-1").worker();
/// let stopper = worker.stopper();
/// worker.run(|job| match job.entry.get_str("task") {
///     Some("quit") => Ok(stopper.stop()),
///     _ => Err("unknown task"),
/// })?;
/// # Ok::<(), streamlog::Error>(())
/// ```
#[must_use = "a worker takes nothing until it is run or polled"]
pub struct Worker {
    pub(super) consumer: Consumer,
    pub(super) handling: Handling,
    read: Read,
    /// What to read next. `None` once it has ended.
    fetch: Option<Fetch>,
    /// The job whose delivery has been counted, and then those that were taken ahead of it.
    taken: VecDeque<Job>,
    /// Whether the first of them has been counted.
    is_started: bool,
    /// It gives the new `taken`.
    step: Option<Kept<VecDeque<Job>>>,
    stopper: Stopper,
}

/// What the loops do about a job beside calling its handler.
#[derive(Clone, Copy, Default)]
pub(super) struct Handling {
    pub backoff: Option<Backoff>,
    pub has_jitter: bool,
    pub claim_after: Option<Duration>,
    pub heartbeat: Option<Duration>,
    pub catches_panics: bool,
}

/// Stops a [`Worker`] from any thread or task. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<Mutex<Signal>>);

#[derive(Debug, Default)]
struct Signal {
    is_stopped: bool,
    waker: Option<Waker>,
}

impl Stopper {
    /// Lets the worker finish the job that it is on, and gives it no other. Entries that it has
    /// taken ahead are released to the group, and do not count as delivered.
    pub fn stop(&self) {
        let before =
            std::mem::replace(&mut *self.0.lock(), Signal { is_stopped: true, waker: None });
        before.waker.into_iter().for_each(Waker::wake);
    }

    fn poll(&self, waker: &Waker) -> bool {
        let mut signal = self.0.lock();
        signal.waker = Some(waker.clone());
        signal.is_stopped
    }
}

impl Consumer {
    /// A worker for this consumer. Give each its own name, and the same one after a restart.
    pub fn worker(&self) -> Worker {
        Worker {
            consumer: self.clone(),
            handling: Handling::default(),
            read: Read { is_workers: true, ..Read::new() }.count(1).block_forever(),
            fetch: Some(Fetch::History(StreamId::MIN)),
            taken: VecDeque::new(),
            is_started: false,
            step: None,
            stopper: Stopper(Arc::default()),
        }
    }
}

impl Worker {
    /// Takes over entries that have been pending this long, its own failed ones included. Choose
    /// well above the longest that a job takes, or two workers may both do it. Default: 30 seconds.
    ///
    /// The ack wait of a [`DeliveryRule`](crate::DeliveryRule) takes its place. Under a rule that
    /// has none, the worker takes nothing from others unless this is called.
    pub fn claim_after(mut self, idle: Duration) -> Self {
        (self.read, self.handling.claim_after) = (self.read.claim(idle), Some(idle));
        self
    }

    /// Takes up to this many new entries at once. Before it starts on each, one commit confirms
    /// that the entry is still its own, restarts its clock and counts the delivery. That shares the
    /// sync of the acknowledgement before it. Entries that were delivered before always come one at
    /// a time. Default: 1.
    pub fn prefetch(mut self, count: usize) -> Self {
        self.read = self.read.count(count);
        self
    }

    /// Has a job whose handler fails come back after `first`, and twice as long after each further
    /// delivery, up to `max`. This takes the place of the backoff of the group's
    /// [`DeliveryRule`](crate::DeliveryRule).
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.handling.backoff = Some(Backoff::new(first, max));
        self
    }

    /// Shortens each backoff after a handler's failure by up to half, at random, so that jobs which
    /// failed together do not come back together.
    pub fn jitter(mut self) -> Self {
        self.handling.has_jitter = true;
        self
    }

    /// While a handler runs, a thread [touches](Consumer::touch) its job this often, so that a long
    /// job stays its own. Choose about a third of the time after which others take a job over.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.handling.heartbeat = Some(interval);
        self
    }

    /// Has a handler's panic fail its job, rather than end the worker.
    pub fn catch_panics(mut self) -> Self {
        self.handling.catches_panics = true;
        self
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// The next job, once there is one.
    pub async fn next(&mut self) -> Option<Result<Job>> {
        poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context)).await
    }

    /// [`next`](Self::next) for a thread.
    pub fn next_blocking(&mut self) -> Option<Result<Job>> {
        self.check_may_wait().map_or_else(|error| Some(Err(error)), |()| block_on(self.next()))
    }

    pub(super) fn check_may_wait(&self) -> Result<()> {
        self.consumer.group.stream.store.check_may_wait()
    }

    /// Runs `calls`, which end a job. If another is waiting, its start shares their wait for the disk.
    pub(super) fn finish(
        &mut self,
        calls: impl FnOnce(&Consumer) -> Result<()> + Send + 'static,
    ) -> Kept<()> {
        if self.taken.is_empty() || self.is_started || self.stopper.0.lock().is_stopped {
            return Box::pin(self.consumer.submit(calls));
        }
        self.start_next(calls);
        Box::pin(std::future::ready(Ok(())))
    }

    /// Drops the jobs that it cannot start, up to the first that it can.
    fn start_next(&mut self, before: impl FnOnce(&Consumer) -> Result<()> + Send + 'static) {
        let mut jobs = std::mem::take(&mut self.taken);
        self.step = Some(Box::pin(self.consumer.submit(move |own| {
            before(own)?;
            while let Some(job) = jobs.front()
                && !own.group.stream.write(|txn| release::start(txn, own.who(), job.into()))?
            {
                jobs.pop_front();
            }
            Ok(jobs)
        })));
    }

    fn poll_job(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Job>>> {
        loop {
            if let Some(step) = &mut self.step {
                let jobs = ready!(step.as_mut().poll(context));
                self.step = None;
                self.take(jobs?);
            }
            let Some(fetch) = self.fetch else { return Poll::Ready(Ok(None)) };
            if self.stopper.poll(context.waker()) {
                (self.fetch, self.step) = (None, self.hand_back());
            } else if std::mem::take(&mut self.is_started) {
                return Poll::Ready(Ok(self.taken.pop_front()));
            } else if self.taken.is_empty() {
                self.check_may_wait()?;
                self.step = Some(self.begin(fetch));
            } else {
                self.check_may_wait()?;
                self.start_next(|_| Ok(()));
            }
        }
    }

    fn begin(&self, fetch: Fetch) -> Kept<VecDeque<Job>> {
        let (begun, stopper) = (self.consumer.submit_fetch(fetch, self.read), self.stopper());
        let job = |Delivery { entry, prior_deliveries, via, .. }| {
            Some(Job { entry: entry?, prior_deliveries, via })
        };
        Box::pin(async move {
            let mut ticket = begun.await?;
            let found = poll_fn(|context| {
                if stopper.poll(context.waker()) {
                    ticket.stop_waiting();
                }
                Pin::new(&mut ticket).poll(context)
            });
            Ok(found.await?.into_iter().flat_map(|(_, rows)| rows).filter_map(job).collect())
        })
    }

    fn take(&mut self, jobs: VecDeque<Job>) {
        if let Some(fetch @ Fetch::History(_)) = &mut self.fetch {
            *fetch = jobs.back().map_or(Fetch::New, |job| Fetch::History(job.into()));
        }
        (self.is_started, self.taken) = (!jobs.is_empty(), jobs);
    }

    fn hand_back(&mut self) -> Option<Kept<VecDeque<Job>>> {
        let ids: Vec<_> = self.taken.drain(..).map(|job| job.entry.id()).collect();
        (!ids.is_empty()).then(|| {
            Box::pin(
                self.consumer.submit(|own| own.nack(ids, Nack::silent()).map(|_| VecDeque::new())),
            ) as Kept<_>
        })
    }
}

impl futures_core::Stream for Worker {
    type Item = Result<Job>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.poll_job(context));
        Poll::Ready(next.inspect_err(|_| self.fetch = None).transpose())
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("consumer", &self.consumer).finish_non_exhaustive()
    }
}

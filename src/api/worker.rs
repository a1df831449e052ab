//! A consumer's loop. It is written once, for tasks; a thread drives the same futures.

use super::consumer::Consumer;
use super::follow::Kept;
use super::ticket::block_on;
use crate::command::deliver::{Delivery, Fetch, Via};
use crate::command::read::Read;
use crate::command::release;
use crate::state::entry::Entry;
use crate::types::{Result, StreamId};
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
    consumer: Consumer,
    read: Read,
    /// What to read next. `None` once it has ended.
    fetch: Option<Fetch>,
    taken: VecDeque<Job>,
    step: Option<Kept<Vec<Delivery>>>,
    stopper: Stopper,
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
            read: Read { is_workers: true, ..Read::new() }
                .count(1)
                .claim(Duration::from_secs(30))
                .block_forever(),
            fetch: Some(Fetch::History(StreamId::MIN)),
            taken: VecDeque::new(),
            step: None,
            stopper: Stopper(Arc::default()),
        }
    }
}

impl Worker {
    /// Takes over entries that have been pending this long, its own failed ones included. Choose
    /// well above the longest that a job takes, or two workers may both do it. Default: 30 seconds.
    pub fn claim_after(mut self, idle: Duration) -> Self {
        self.read = self.read.claim(idle);
        self
    }

    /// Takes up to this many new entries at once, which saves syncs. They count as delivered, and
    /// grow idle, while they wait their turn. Entries that were delivered before always come one
    /// at a time, so one that kills the process uses up only its own deliveries. Default: 1.
    pub fn prefetch(mut self, count: usize) -> Self {
        self.read = self.read.count(count);
        self
    }

    /// A handle that stops it.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Calls `handle` for each job until it is stopped, and acknowledges the job on `Ok`. After an
    /// `Err`, which is logged, the job stays pending and is tried again once it has been idle for
    /// [`claim_after`](Self::claim_after). A [`DeadLetter`](crate::DeadLetter) rule ends that.
    ///
    /// It fails only if the store does, or the group has gone.
    pub fn run<E: fmt::Display>(self, mut handle: impl FnMut(Job) -> Result<(), E>) -> Result<()> {
        self.check_may_wait()?;
        block_on(self.run_async(async |job| handle(job)))
    }

    /// [`run`](Self::run) for a task. If it is dropped, the job that it was on stays pending.
    pub async fn run_async<E: fmt::Display>(
        mut self,
        mut handle: impl AsyncFnMut(Job) -> Result<(), E>,
    ) -> Result<()> {
        while let Some(job) = self.next().await.transpose()? {
            let (id, group) = (job.entry.id(), self.consumer.group());
            let log = |error: E| {
                let (stream, group) = (group.stream().name(), group.name());
                tracing::warn!(%stream, %group, %id, %error, "a job failed");
            };
            if handle(job).await.map_err(log).is_ok() {
                group.submit(move |group| group.ack([id])).await?;
            }
        }
        Ok(())
    }

    /// The next job, once there is one.
    pub async fn next(&mut self) -> Option<Result<Job>> {
        poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context)).await
    }

    /// [`next`](Self::next) for a thread.
    pub fn next_blocking(&mut self) -> Option<Result<Job>> {
        self.check_may_wait().map_or_else(|error| Some(Err(error)), |()| block_on(self.next()))
    }

    fn check_may_wait(&self) -> Result<()> {
        self.consumer.group.stream.store.check_may_wait()
    }

    fn poll_job(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Job>>> {
        loop {
            if let Some(step) = &mut self.step {
                let rows = ready!(step.as_mut().poll(context));
                self.step = None;
                self.take(rows?);
            }
            let Some(fetch) = self.fetch else { return Poll::Ready(Ok(None)) };
            if self.stopper.poll(context.waker()) {
                (self.fetch, self.step) = (None, self.hand_back());
            } else if let Some(job) = self.taken.pop_front() {
                return Poll::Ready(Ok(Some(job)));
            } else {
                self.check_may_wait()?;
                self.step = Some(self.begin(fetch));
            }
        }
    }

    fn begin(&self, fetch: Fetch) -> Kept<Vec<Delivery>> {
        let (begun, stopper) = (self.consumer.submit_fetch(fetch, self.read), self.stopper());
        Box::pin(async move {
            let mut ticket = begun.await?;
            let found = poll_fn(|context| {
                if stopper.poll(context.waker()) {
                    ticket.stop_waiting();
                }
                Pin::new(&mut ticket).poll(context)
            });
            Ok(found.await?.pop().map(|(_, rows)| rows).unwrap_or_default())
        })
    }

    fn take(&mut self, rows: Vec<Delivery>) {
        if let Some(fetch @ Fetch::History(_)) = &mut self.fetch {
            *fetch = rows.last().map_or(Fetch::New, |row| Fetch::History(row.id));
        }
        let job = |Delivery { entry, prior_deliveries, via, .. }| {
            Some(Job { entry: entry?, prior_deliveries, via })
        };
        self.taken.extend(rows.into_iter().filter_map(job));
    }

    fn hand_back(&mut self) -> Option<Kept<Vec<Delivery>>> {
        let ids: Vec<_> = self.taken.drain(..).map(|job| job.entry.id()).collect();
        (!ids.is_empty()).then(|| {
            let done = self.consumer.submit(move |own| {
                own.group.stream.write(|txn| release::nack_own(txn, own.who(), &ids, release::Nack::silent()))?;
                Ok(Vec::new())
            });
            Box::pin(done) as Kept<_>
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

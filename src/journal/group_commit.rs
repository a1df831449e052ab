//! Group commit: of the threads that wait for the disk, one syncs and the rest share its result.

use crate::types::numbers::Seq;
use crate::types::{Error, Result, callback};
use parking_lot::Mutex;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a leader waits for the next thread to join its sync, and for how many at the most.
const PATIENCE: Duration = Duration::from_micros(40);
const MOST_GATHERED: usize = 64;

#[derive(Default)]
struct Queue {
    has_leader: bool,
    /// How many threads were waiting when the latest sync ended.
    company: usize,
    threads: Vec<(Seq, Thread)>,
    /// Tasks cannot lead, since a sync would hold up their runtime.
    tasks: Vec<(Seq, Waker)>,
}

pub(super) struct GroupCommit {
    durable: AtomicU64,
    failure: OnceLock<Error>,
    queue: Mutex<Queue>,
}

impl GroupCommit {
    pub fn new(durable: Seq) -> Self {
        Self { durable: durable.0.into(), failure: OnceLock::new(), queue: Mutex::default() }
    }

    #[inline]
    pub fn durable(&self) -> Seq {
        Seq(self.durable.load(Ordering::Acquire))
    }

    #[inline]
    pub fn is_durable(&self, seq: Seq) -> bool {
        self.durable() >= seq
    }

    /// Fails once nothing more will become durable.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn verdict(&self, seq: Seq) -> Option<Result<()>> {
        let failure = self.check().err();
        if self.is_durable(seq) { Some(Ok(())) } else { failure.map(Err) }
    }

    /// Waits until `seq` is durable. If nobody else is syncing, this thread calls `sync`, which
    /// must [`advance`](Self::advance) or [`fail`](Self::fail).
    pub fn wait(&self, seq: Seq, sync: impl Fn()) -> Result<()> {
        loop {
            if self.is_durable(seq) {
                return Ok(());
            }
            let mut queue = self.queue.lock();
            if let Some(verdict) = self.verdict(seq) {
                return verdict;
            }
            if queue.has_leader {
                queue.threads.push((seq, thread::current()));
                drop(queue);
                thread::park();
            } else {
                queue.has_leader = true;
                let company = queue.company;
                drop(queue);
                if company > 0 {
                    self.gather(company.min(MOST_GATHERED));
                }
                sync();
                let mut queue = self.queue.lock();
                queue.has_leader = false;
                let has_tasks = !queue.tasks.is_empty();
                self.wake(queue);
                if has_tasks {
                    self.wake_tasks();
                }
            }
        }
    }

    /// Those that the latest sync woke may be about to commit again. One sync for all is much faster
    /// than two in turn, so this waits while they keep coming.
    fn gather(&self, company: usize) {
        let (mut waiting, mut since) = (0, Instant::now());
        while waiting < company && since.elapsed() < PATIENCE {
            thread::yield_now();
            let now_waiting = self.queue.lock().threads.len();
            if now_waiting > waiting {
                (waiting, since) = (now_waiting, Instant::now());
            }
        }
    }

    /// For a task. The caller sees to it that somebody syncs, and then [wakes](Self::wake_tasks) it.
    pub fn poll(&self, seq: Seq, waker: &Waker) -> Poll<Result<()>> {
        if self.is_durable(seq) {
            return Poll::Ready(Ok(()));
        }
        let waker = waker.clone();
        let mut queue = self.queue.lock();
        if let Some(verdict) = self.verdict(seq) {
            return Poll::Ready(verdict);
        }
        queue.tasks.push((seq, waker));
        Poll::Pending
    }

    pub fn advance(&self, durable: Seq) {
        self.durable.fetch_max(durable.0, Ordering::Release);
    }

    /// Returns the first failure, which is the one that everybody gets.
    pub fn fail(&self, failure: Error) -> Error {
        let first = self.failure.get_or_init(|| failure).clone();
        self.wake_threads();
        first
    }

    /// For after a sync that was made outside [`wait`](Self::wait).
    pub fn wake_threads(&self) {
        self.wake(self.queue.lock());
    }

    fn wake(&self, mut queue: parking_lot::MutexGuard<'_, Queue>) {
        queue.company = queue.threads.len();
        let threads: Vec<_> =
            queue.threads.extract_if(.., |(seq, _)| self.is_decided(*seq)).collect();
        let next_leader = if queue.has_leader { None } else { queue.threads.pop() };
        drop(queue);
        next_leader.into_iter().chain(threads).for_each(|(_, thread)| thread.unpark());
    }

    /// Wakers are the caller's code, so unlike the other calls this one must not be made under the
    /// state lock.
    pub fn wake_tasks(&self) {
        let mut queue = self.queue.lock();
        let tasks: Vec<_> = queue.tasks.extract_if(.., |(seq, _)| self.is_decided(*seq)).collect();
        drop(queue);
        tasks.into_iter().for_each(|(_, task)| callback::wake(task));
    }

    fn is_decided(&self, seq: Seq) -> bool {
        self.is_durable(seq) || self.failure.get().is_some()
    }
}

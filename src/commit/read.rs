//! A read that can wait, and how it is tried again.

use super::blocks::{CommandBlocks, Held};
use super::executor::{Executor, Invocation, Missed};
use super::oneshot::Oneshot;
use super::outcome::Outcome;
use super::services::Services;
use crate::command::Txn;
use crate::types::cold::NoWaiting;
use crate::types::numbers::Seq;
use crate::types::{ColdRead, Error, Name, Result, Timestamp};
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

/// How often a read looks whether what it needs from the bucket has come.
const COLD_RETRY: Duration = Duration::from_millis(20);

/// What one try of a read found.
pub(crate) struct Attempt<T> {
    pub found: Vec<T>,
    /// Whether what it did stands after a [`Cause::Check`] too.
    pub has_progressed: bool,
    /// How soon time alone will give it something.
    pub retry_in: Option<Duration>,
}

/// Readers for which this is the same would be given the same entries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interest {
    /// Every such reader gets every entry.
    Plain,
    Group {
        name: Name,
        /// How idle a pending entry must be for them to take it over, if they do.
        claim: Option<Duration>,
        /// Unlike Redis's readers, a worker is woken by a rewind.
        is_worker: bool,
        /// The consumer, if they wait for its own entries.
        history_of: Option<Name>,
    },
}

impl Interest {
    pub fn claims(&self) -> bool {
        matches!(self, Self::Group { claim: Some(_), .. } | Self::Group { is_worker: true, .. })
    }
}

/// A read that can wait.
pub(crate) trait BlockingRead: Clone + Send + 'static {
    type Item: Send + 'static;

    fn streams(&self) -> Vec<Name>;

    fn interest(&self) -> Interest;

    /// `None` unless it reads as a group.
    fn consumer(&self) -> Option<Name>;

    /// Has it do without what takes much disk space, or no longer. Tells whether that could make a
    /// difference.
    fn spare_space(&mut self, _must: bool) -> bool {
        false
    }

    /// Whether its latest attempt has found nothing only because one commit could not do more.
    fn is_unfinished(&self) -> bool {
        false
    }

    /// `is_first` holds until the read has begun to wait.
    fn attempt(&mut self, txn: &mut Txn<'_>, is_first: bool) -> Result<Attempt<Self::Item>>;
}

/// Orders waiters by arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterNo(pub(super) u64);

/// Why a waiting read is tried again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// Only to see whether or when something can be claimed or retried. If nothing can be, that
    /// leaves no trace.
    Check,
    /// As in Redis, its consumer is seen even if it gets nothing.
    Wake,
}

/// What must be done without the lock before a read is tried again: asking its caller, or fetching
/// from the disk. It tells whether the caller no longer wants entries.
pub(super) type Ask = Box<dyn FnOnce() -> Result<bool> + Send>;

/// One more try.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub now: Timestamp,
    pub cause: Cause,
    /// Whether what it had to [`Ask`] has just been done.
    pub is_answered: bool,
}

/// What came of trying again.
pub(super) enum Retried {
    /// It has its result.
    Served,
    /// It would take entries from its group, and its caller must be asked first.
    MustAsk(Ask),
    /// It needs something from the disk first.
    MustFetch(Ask),
    /// It goes on waiting, and time alone may give it something this soon.
    Waiting(Option<Duration>),
}

/// A waiting read, with its type erased.
pub(super) trait Serve: Send {
    fn retry(&mut self, executor: &mut Executor, services: &Arc<Services>, retry: Retry)
    -> Retried;

    /// Makes this its result.
    fn fail(&mut self, error: Error);

    /// Hands over its result, which is empty unless it has been served or has failed. This runs
    /// the caller's code.
    fn deliver(self: Box<Self>);
}

pub(super) struct WaitingRead<R: BlockingRead> {
    read: R,
    /// An empty result, too, depends on what the read has seen.
    outcome: Outcome<Vec<R::Item>>,
    oneshot: Oneshot<Vec<R::Item>>,
    /// Whether it has found entries without taking them, so that its caller can be asked afterwards.
    asks_on_delivery: bool,
    /// Whether its latest question was for the disk, rather than for its caller.
    is_fetching: bool,
    fetched: Option<Arc<Mutex<Held>>>,
    /// What it has asked of the bucket since it was woken.
    cold: Vec<ColdRead>,
}

impl<R: BlockingRead> WaitingRead<R> {
    pub fn new(read: R, seen: Seq, oneshot: Oneshot<Vec<R::Item>>) -> Self {
        Self {
            read,
            outcome: Outcome { result: Ok(Vec::new()), seq: seen },
            oneshot,
            asks_on_delivery: false,
            is_fetching: false,
            fetched: None,
            cold: Vec::new(),
        }
    }

    fn fetch(&mut self, missed: Box<Missed>, services: &Arc<Services>) -> Ask {
        let (mut read, services) = (self.read.clone(), Arc::clone(services));
        let fetched = Arc::clone(self.fetched.insert(Arc::default()));
        self.is_fetching = true;
        Box::new(move || {
            let blocks = CommandBlocks::new(&services.reader, true);
            // The timer's thread has other reads to see to.
            let _no_waiting = NoWaiting::begin();
            drop(missed.fetch(&services, &mut |txn| read.attempt(txn, false), &blocks));
            blocks.swap_held(&mut fetched.lock());
            Ok(false)
        })
    }
}

impl<R: BlockingRead> Serve for WaitingRead<R> {
    fn retry(
        &mut self,
        executor: &mut Executor,
        services: &Arc<Services>,
        retry: Retry,
    ) -> Retried {
        let (Retry { now, cause, is_answered }, mut interruption) = (retry, None);
        let is_approved = !std::mem::take(&mut self.is_fetching) && is_answered;
        let spares_space = Cell::new(false);
        let mut command = |txn: &mut Txn<'_>| {
            self.read.spare_space(spares_space.get());
            let mut attempt = self.read.attempt(txn, false)?;
            let is_due = cause == Cause::Wake || attempt.has_progressed || !self.cold.is_empty();
            if is_due && !attempt.found.is_empty() {
                self.asks_on_delivery = txn.commit_len().is_none();
                if self.oneshot.is_cancelled() {
                    interruption = Some(Retried::Served);
                } else if !self.asks_on_delivery && !is_approved && self.oneshot.has_predicate() {
                    let oneshot = self.oneshot.clone();
                    interruption = Some(Retried::MustAsk(Box::new(move || oneshot.is_unwanted())));
                }
            }
            if interruption.is_some() || !is_due {
                attempt.found.clear();
                txn.discard();
            }
            Ok(attempt)
        };
        // One fetch is enough: after it, the read lacks only what is in the bucket.
        let blocks = &CommandBlocks::new(&services.reader, self.fetched.is_some());
        let (invocation, fetched) =
            (Invocation { blocks, now, overload: None }, self.fetched.take());
        fetched.iter().for_each(|held| blocks.swap_held(&mut held.lock()));
        let mut outcome = executor.run(services, &mut command, invocation);
        if outcome.result.as_ref().is_err_and(Error::is_disk_full) {
            spares_space.set(true);
            outcome = executor.run(services, &mut command, invocation);
        }
        let Outcome { result, seq } = outcome;
        if let Some(missed) = executor.take_missed(invocation) {
            let Err(Error::NotLocal(cold)) = result else {
                return Retried::MustFetch(self.fetch(missed, services));
            };
            self.cold.push(cold);
            self.fetched = fetched.inspect(|held| blocks.swap_held(&mut held.lock()));
            return Retried::Waiting(Some(COLD_RETRY));
        }
        if matches!(interruption, Some(Retried::MustAsk(_))) {
            self.fetched = fetched.inspect(|held| blocks.swap_held(&mut held.lock()));
        } else {
            self.cold.clear();
        }
        self.outcome.seq = self.outcome.seq.max(seq);
        match result {
            Ok(Attempt { found, retry_in, .. }) if found.is_empty() => {
                interruption.unwrap_or(Retried::Waiting(retry_in))
            }
            result => {
                self.outcome.result = result.map(|attempt| attempt.found);
                Retried::Served
            }
        }
    }

    fn fail(&mut self, error: Error) {
        self.outcome.result = Err(error);
    }

    fn deliver(mut self: Box<Self>) {
        if self.asks_on_delivery
            && let Ok([_, ..]) = self.outcome.result.as_deref()
        {
            match self.oneshot.is_unwanted() {
                Ok(false) => {}
                unwanted => self.outcome.result = unwanted.map(|_| Vec::new()),
            }
        }
        self.oneshot.send(self.outcome);
    }
}

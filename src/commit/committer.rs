//! The way into the state lock. A command is decided and applied under it, and its commit is
//! written and synced outside it.

use super::blocks::CommandBlocks;
use super::executor::{Command, Executor, Invocation};
use super::guarded::Guarded;
use super::lock::StateLock;
use super::outcome::Outcome;
use super::read::{BlockingRead, WaiterNo};
use super::scope::{ScopeKind, Scopes, TransactionToken};
use super::services::Services;
use super::tail_probe::{TailProbe, TailProbes};
use super::transaction::OpenTransaction;
use super::waiters::Begun;
use super::watches::Version;
use super::watermark::Watermark;
use crate::command::Txn;
use crate::command::append::PlainEntry;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::types::numbers::Seq;
use crate::types::{Error, Name, Result, StreamId, Timestamp};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// After this many misses a command uses the disk under the lock, so that it is sure to finish.
const MAX_MISSES: usize = 3;
/// The most that a command reads from segments in a pipeline that must not block.
const MAX_NONBLOCKING_READ: u64 = 4 << 20;

pub(crate) struct Committer {
    services: Arc<Services>,
    lock: StateLock,
    scopes: Scopes,
    probes: Arc<TailProbes>,
    watermark: Watermark,
    /// How many transactions are open that take calls only through their own handles.
    exclusive: AtomicUsize,
}

impl Committer {
    pub fn new(contents: Contents, services: Services) -> Self {
        let (services, probes) = (Arc::new(services), Arc::<TailProbes>::default());
        let scopes = Scopes::new();
        let executor = Executor::new(contents, services.journal.seq());
        Self {
            lock: StateLock::new(
                Guarded::new(executor, Arc::clone(&services), Arc::clone(&probes)),
                scopes,
            ),
            watermark: Watermark::new(Arc::clone(&services)),
            scopes,
            exclusive: AtomicUsize::new(0),
            services,
            probes,
        }
    }

    pub fn watermark(&self) -> &Watermark {
        &self.watermark
    }

    /// Runs a command, without waiting for the disk. It may not append if there is an `overload`.
    pub fn execute<T>(&self, command: &mut Command<'_, T>, overload: Option<&Error>) -> Outcome<T> {
        self.execute_then(command, overload, |_, outcome| outcome).unwrap_or_else(Outcome::refusal)
    }

    /// Appends the usual entry in less than half the instructions of a command. `None` if it is not
    /// that, and nothing has changed then.
    #[inline(always)]
    pub fn append_in_place(&self, entry: PlainEntry<'_>) -> Option<Result<StreamId>> {
        let (id, seq) =
            self.lock.hold().with(|guarded| Ok(guarded.append_in_place(entry))).ok()??;
        Some(self.conclude(Outcome { result: Ok(id), seq }))
    }

    /// Runs `command`, and hands its outcome to `then` without letting go of the lock between.
    ///
    /// If the command needs a block that is not in memory, or more journal space, that is fetched
    /// without the lock, and it is run again.
    fn execute_then<T, R>(
        &self,
        command: &mut Command<'_, T>,
        overload: Option<&Error>,
        mut then: impl FnMut(&mut Guarded, Outcome<T>) -> R,
    ) -> Result<R> {
        let (blocks, mut misses) = (&CommandBlocks::new(&self.services.reader, false), 0);
        loop {
            let mut missed = None;
            let result = self.lock.hold_for_command().with(|guarded| {
                let invocation = Invocation { blocks, now: guarded.advance_time()?, overload };
                let may_use_disk = misses >= MAX_MISSES || guarded.executor.is_in_transaction();
                blocks.allow_disk(may_use_disk);
                if may_use_disk {
                    self.limit_reading(blocks);
                }
                let outcome = guarded.run(command, invocation);
                missed = guarded.executor.take_missed(invocation);
                if missed.is_some() {
                    return Err(Error::Internal("a command needs the disk"));
                }
                let result = then(guarded, outcome);
                guarded.serve_waiters(invocation.now);
                Ok(result)
            });
            let Some(missed) = missed else { return result };
            self.limit_reading(blocks);
            misses = if missed.fetch(&self.services, command, blocks)? {
                misses + 1
            } else {
                MAX_MISSES
            };
            blocks.check_budget()?;
        }
    }

    fn limit_reading(&self, blocks: &CommandBlocks<'_>) {
        if self.is_nonblocking() {
            blocks.limit_reading(MAX_NONBLOCKING_READ);
        }
    }

    /// Hands out a result once it is durable, or leaves the wait to this thread's scope.
    #[inline]
    pub fn conclude<T, E: From<Error>>(&self, outcome: Outcome<T, E>) -> Result<T, E> {
        if !self.scopes.defer_wait(outcome.seq) {
            self.watermark.wait(outcome.seq)?;
        }
        outcome.result
    }

    /// Everything as it is now, and the time.
    pub fn snapshot(&self) -> Result<(Contents, Timestamp)> {
        let command: &mut Command<'_, Timestamp> = &mut |txn| {
            txn.all();
            Ok(txn.now)
        };
        self.conclude(self.execute_then(command, None, |guarded, Outcome { result, seq }| {
            Outcome { result: result.map(|now| (guarded.executor.contents().clone(), now)), seq }
        })?)
    }

    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<()> {
        self.check_outside_transaction()?;
        self.services.journal.check()?;
        self.services.journal.sync_all()
    }

    /// Takes what another process has committed. Not inside a transaction.
    pub fn replace(&self, contents: Contents) -> Result<()> {
        // Freeing the old contents can take long, so they outlive the lock.
        let before = self.lock.hold().with(|guarded| Ok(guarded.replace(contents)));
        before.map(drop)
    }

    /// Whether another makes the store's commits: its writer, or its cluster's leader.
    pub fn is_following(&self) -> bool {
        self.services.is_following()
    }

    /// Refuses all further commands, and ends the waiting reads.
    pub fn begin_closing(&self) {
        self.lock.hold().with_any(Guarded::begin_closing);
    }
}

/// A cluster's node.
#[cfg(feature = "cluster")]
impl Committer {
    /// A leader that stops ends the reads that wait.
    pub fn set_leading(&self, is_leading: bool) {
        self.lock.hold().with_any(|guarded| {
            self.services.journal.set_leading(is_leading);
            if !is_leading {
                guarded.waiters.fail_all(&Error::ReadOnly);
            }
        });
    }

    /// Makes the next commit out of `effects`, which a majority has confirmed. It may take the space
    /// that appends must leave, since the commit that frees some can only come after it.
    pub fn replay(&self, effects: &[u8]) -> Result<()> {
        use crate::types::space::SpaceClass::Remove;
        let (journal, len) = (&self.services.journal, effects.len());
        let replay = |guarded: &mut Guarded| {
            let now = guarded.advance_time()?;
            if !journal.has_space(len, Remove)? {
                return Ok(false);
            }
            let seq = guarded.executor.committed() + 1;
            journal.replication().into_iter().for_each(|replication| replication.confirm(seq));
            guarded.track_touches();
            guarded.executor.replay(&self.services, effects)?;
            guarded.serve_waiters(now);
            Ok(true)
        };
        while !self.lock.hold().with(replay)? {
            self.services.poison_if_fatal(journal.make_space(len, Remove))?;
        }
        Ok(())
    }
}

/// Scopes and transactions.
impl Committer {
    /// Runs `calls` without waiting for any of them.
    pub fn defer<T, E: From<Error>>(&self, calls: impl FnOnce() -> Result<T, E>) -> Outcome<T, E> {
        self.scopes.run(ScopeKind::Pipeline, calls)
    }

    /// Likewise, and those that would take long fail.
    pub fn defer_nonblocking<T>(&self, calls: impl FnOnce() -> Result<T>) -> Outcome<T> {
        self.scopes.run(ScopeKind::Nonblocking, calls)
    }

    pub fn is_nonblocking(&self) -> bool {
        self.scopes.is_nonblocking()
    }

    /// Runs `calls` as one commit, with the state lock held throughout.
    pub fn transaction<T, E: From<Error>>(
        &self,
        overload: Option<Error>,
        calls: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.conclude(self.scopes.run(ScopeKind::Transaction, || {
            let transaction =
                OpenTransaction::begin(self.lock.hold_for_command(), &self.scopes, overload)?;
            calls().inspect(|_| transaction.commit())
        }))
    }

    /// Runs `calls`, which are inside a transaction, and meanwhile refuses this thread's calls
    /// through any handle that lacks the token of an open one.
    pub fn exclusively<T>(&self, calls: impl FnOnce() -> T) -> T {
        struct Exclusive<'a>(&'a AtomicUsize);
        impl Drop for Exclusive<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        debug_assert!(self.lock.is_held_by_this_thread());
        self.exclusive.fetch_add(1, Relaxed);
        let _exclusive = Exclusive(&self.exclusive);
        calls()
    }

    /// Whether a handle with this token may make a call now, on this thread.
    #[inline]
    pub fn check_caller(&self, token: Option<&TransactionToken>) -> Result<()> {
        match token.filter(|token| token.is_open()) {
            None if self.exclusive.load(Relaxed) == 0 => Ok(()),
            None => self.check_outside_transaction(),
            Some(_) if self.lock.is_held_by_this_thread() => Ok(()),
            // It would wait for the transaction, which may well be waiting for it.
            Some(_) => {
                Err(Error::InvalidArgument("a transaction's handles work only on its own thread"))
            }
        }
    }

    pub fn is_in_scope(&self) -> bool {
        self.scopes.defer_wait(Seq(0))
    }

    /// Fails inside a transaction, where waiting for other threads would deadlock.
    pub fn check_outside_transaction(&self) -> Result<()> {
        if self.lock.is_held_by_this_thread() { Err(Error::InTransaction) } else { Ok(()) }
    }

    /// That of the innermost transaction that this thread is in.
    pub fn token(&self) -> Option<TransactionToken> {
        self.scopes.token().filter(|_| self.lock.is_held_by_this_thread())
    }

    /// Whether this thread is still in that transaction.
    pub fn is_within(&self, token: &TransactionToken) -> bool {
        self.lock.is_held_by_this_thread() && token.is_open()
    }

    pub fn now(&self) -> Timestamp {
        let of_transaction =
            || self.lock.hold().with(|g| Ok(g.executor.transaction_time())).ok()?;
        let now = self.lock.is_held_by_this_thread().then(of_transaction).flatten();
        now.unwrap_or_else(|| self.services.clock.now())
    }
}

/// Reads that wait.
impl Committer {
    /// Tries `read`, and if it finds nothing takes it and lets it wait for up to `timeout`.
    pub fn begin_read<R: BlockingRead>(
        &self,
        read: &mut Option<R>,
        timeout: Duration,
    ) -> Begun<Vec<R::Item>> {
        let read = RefCell::new(read);
        let mut command = |txn: &mut Txn<'_>| match &mut **read.borrow_mut() {
            Some(read) => read.attempt(txn, true),
            None => Err(Error::Internal("a read was run after it began to wait")),
        };
        let begun = self.execute_then(&mut command, None, |guarded, Outcome { result, seq }| {
            let may_wait = !timeout.is_zero() && !guarded.executor.is_in_transaction();
            let waits = may_wait && result.as_ref().is_ok_and(|attempt| attempt.found.is_empty());
            match (result, read.borrow_mut().take_if(|read| waits && !read.is_unfinished())) {
                (Ok(attempt), Some(read)) => {
                    let wait = guarded.waiters.add(
                        &self.services,
                        (read, timeout),
                        (seq, attempt.retry_in),
                    );
                    if let Err(error) = self.services.journal.check() {
                        guarded.waiters.fail_all(&error);
                    }
                    Begun::Waiting(wait)
                }
                (result, _) => Begun::Done(Outcome { result: result.map(|a| a.found), seq }),
            }
        });
        begun.unwrap_or_else(|error| Begun::Done(Outcome::refusal(error)))
    }

    /// Ends a read with nothing, unless it has been served already.
    pub fn end_read(&self, no: WaiterNo) {
        self.lock.hold().with_any(|guarded| guarded.waiters.cancel(&self.services, no));
    }

    /// [`end_read`](Self::end_read), unless that would wait for the lock. Tells whether it did.
    pub fn try_end_read(&self, no: WaiterNo) -> bool {
        self.lock
            .try_hold()
            .map(|held| held.with_any(|guarded| guarded.waiters.cancel(&self.services, no)))
            .is_some()
    }

    /// For before the consumers of `stream` are looked at.
    pub fn note_seen(&self, stream: &Name) -> Result<()> {
        self.lock.hold().with(|Guarded { waiters, executor, .. }| {
            waiters.note_seen(&mut executor.contents().state, stream);
            Ok(())
        })
    }

    pub fn fail_reads(&self, error: &Error) {
        self.lock.hold().with_any(|guarded| guarded.waiters.fail_all(error));
    }

    /// Expires what is due, and looks at the reads whose timers have run out.
    pub fn run_timers(&self) -> Result<()> {
        // Other threads get the lock between any two commits.
        while self.run_timers_once()? {}
        Ok(())
    }

    /// Tells whether more is due.
    fn run_timers_once(&self) -> Result<bool> {
        self.lock.hold().with(|guarded| {
            let expired = guarded.advance_time();
            guarded.waiters.wake_timers(&self.services);
            guarded.serve_waiters(self.services.clock.now());
            if let Some(at) = guarded.waiters.next_timer() {
                self.services.listener.timer_set(at);
            }
            expired
                .and(guarded.executor.check_expiry())
                .map(|()| guarded.executor.is_expiry_behind())
        })
    }

    pub fn probe_tail(&self, stream: &Name) -> TailProbe {
        self.probes.add(stream)
    }
}

/// Watches.
impl Committer {
    /// Each success needs an [`unwatch`](Self::unwatch).
    pub fn watch(&self, name: &Name) -> Result<Version> {
        self.lock
            .hold()
            .with(|guarded| guarded.advance_time_for(name).map(|()| guarded.watches.add(name)))
    }

    pub fn version(&self, name: &Name) -> Result<Option<Version>> {
        let outcome = self.lock.hold().with(|guarded| {
            guarded.advance_time_for(name)?;
            // An expiry is a change, so without it there is no telling.
            guarded.executor.check_expiry()?;
            Ok(Outcome {
                result: Ok(guarded.watches.version(name)),
                seq: guarded.executor.committed(),
            })
        })?;
        self.conclude(outcome)
    }

    pub fn unwatch(&self, name: &Name) {
        self.lock.hold().with_any(|guarded| guarded.watches.remove(name));
    }
}

impl Access for Committer {
    fn with_contents<T>(&self, step: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        self.lock.hold().with(|guarded| Ok(step(guarded.executor.contents())))
    }

    fn durable(&self) -> Seq {
        self.services.journal.durable()
    }

    fn wait_durable(&self, seq: Seq) -> Result<()> {
        self.services.journal.wait_durable(seq)
    }

    fn check(&self) -> Result<()> {
        self.services.journal.check()
    }

    fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        self.services.poison_if_fatal(result)
    }
}

//! A command's path: decide and apply under the state lock, then write and sync outside it.

use super::blocks::CommandBlocks;
use super::storage::CommandStorage;
use crate::command::{Changes, Txn, expire};
use crate::engine::{Core, Engine};
use crate::segments::contents::Contents;
use crate::types::fault::fault_point;
use crate::types::numbers::Seq;
use crate::types::space::SpaceClass;
use crate::types::{Durability, Error, Limit, Result, Timestamp};
use std::task::{Poll, Waker};

/// After this many misses a command reads under the lock, so that it is sure to finish.
const MAX_MISSES: usize = 3;

/// A result that must not be handed out before commit `seq` is durable.
pub(crate) struct Outcome<T, E = Error> {
    pub result: Result<T, E>,
    pub seq: Seq,
}

impl<T> Outcome<T> {
    /// For a failure that tells nothing of the state.
    pub fn refusal(error: Error) -> Self {
        Self { result: Err(error), seq: Seq(0) }
    }
}

pub(crate) type Command<'a, T> = dyn FnMut(&mut Txn<'_>) -> Result<T> + 'a;

impl Engine {
    /// Runs a command that appends no entry.
    pub fn run<T>(&self, mut command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.run_with_room(&mut command, None)
    }

    /// Everything as it is now, and the time.
    pub fn snapshot(&self) -> Result<(Contents, Timestamp)> {
        let command: &mut Command<'_, Timestamp> = &mut |txn| {
            txn.all();
            Ok(txn.now)
        };
        self.conclude(self.execute(command, None, |core, Outcome { result, seq }| Outcome {
            result: result.map(|now| (core.contents.clone(), now)),
            seq,
        })?)
    }

    /// Runs a command that may append entries, and so may have to wait for background work.
    pub fn run_append<T>(&self, mut command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.run_with_room(&mut command, self.catch_up().err())
    }

    fn run_with_room<T>(&self, command: &mut Command<'_, T>, overload: Option<Error>) -> Result<T> {
        let mut outcome = self.execute(command, overload.as_ref(), |_, outcome| outcome)?;
        // A trim may have made room that the background has not yet claimed.
        if outcome.result.as_ref().is_err_and(Error::is_disk_full) && self.make_room().is_ok() {
            outcome =
                self.execute(command, self.catch_up().err().as_ref(), |_, outcome| outcome)?;
        }
        self.conclude(outcome)
    }

    /// Runs `command`, and hands its outcome to `then` without letting go of the lock between.
    ///
    /// If the command needs a block that is not in memory, it is rehearsed on a snapshot without
    /// the lock, which reads what it needs, and then run again.
    pub(crate) fn execute<T, R>(
        &self,
        command: &mut Command<'_, T>,
        overload: Option<&Error>,
        mut then: impl FnMut(&mut Core, Outcome<T>) -> R,
    ) -> Result<R> {
        let (blocks, mut misses) = (CommandBlocks::new(&self.reader, false), 0);
        loop {
            let attempt = self.with_core(|core| {
                let now = self.advance_time(core)?;
                blocks.may_read.set(misses == MAX_MISSES || core.transaction.is_some());
                let outcome = self.perform(core, command, &blocks, now, overload);
                if blocks.missed.take() {
                    return Ok(Err((core.contents.clone(), core.committed + 1, now)));
                }
                let result = then(core, outcome);
                self.serve_waiters(core, now);
                Ok(Ok(result))
            })?;
            let (mut contents, seq, now) = match attempt {
                Ok(result) => return Ok(result),
                Err(snapshot) => snapshot,
            };
            misses += 1;
            blocks.may_read.set(true);
            // Whatever goes wrong here goes wrong again in the real run, and is reported there.
            let changes = &mut Changes::default();
            let (state, placement) = contents.split(seq);
            let storage = &mut CommandStorage::new(placement, &blocks);
            drop(command(&mut Txn::new(state, storage, changes, &self.options, seq, now)));
        }
    }

    /// Reads the clock, and commits what has expired by then. If that fails, so do the commands
    /// that meet an expired stream, and no others.
    pub(crate) fn advance_time(&self, core: &mut Core) -> Result<Timestamp> {
        if core.is_closing {
            return Err(Error::Closed);
        }
        if let Some(transaction) = &core.transaction {
            return Ok(transaction.now);
        }
        let now = self.clock.now();
        core.expiry_failure = None;
        while core.expiry_failure.is_none()
            && core.contents.state.next_deadline().is_some_and(|deadline| deadline <= now)
        {
            let command: &mut Command<'_, ()> = &mut |txn| {
                expire::expire_due(txn);
                Ok(())
            };
            let blocks = CommandBlocks::new(&self.reader, true);
            core.expiry_failure = self.perform(core, command, &blocks, now, None).result.err();
            self.serve_waiters(core, now);
        }
        self.tail_probes.set_all(&core.contents.state);
        core.unusable.clone().map_or(Ok(now), Err)
    }

    /// Runs a command once, whole or not at all. Outside a transaction, that is one commit.
    pub(crate) fn perform<T>(
        &self,
        core: &mut Core,
        command: &mut Command<'_, T>,
        blocks: &CommandBlocks<'_>,
        now: Timestamp,
        overload: Option<&Error>,
    ) -> Outcome<T> {
        if !core.waiters.is_empty() || !core.watches.is_empty() {
            core.changes.touched.get_or_insert_default();
        }
        let overload = overload.or(core.transaction.as_ref().and_then(|t| t.overload.as_ref()));
        let seq = core.committed + 1;
        let (state, placement) = core.contents.split(seq);
        let storage = &mut CommandStorage::new(placement, blocks);
        let mut txn = Txn::new(state, storage, &mut core.changes, &self.options, seq, now);
        let mut result = command(&mut txn);
        if let Some(failure) = core.expiry_failure.as_ref().filter(|_| txn.saw_expired()) {
            result = Err(failure.clone());
        }
        let result = result.and_then(|value| {
            if let Some(len) = txn.commit_len() {
                self.admit(&mut txn, len, overload)?;
                txn.apply()?;
            }
            Ok(value)
        });
        if result.is_err() {
            txn.discard();
        }
        // What it saw of its own transaction is covered when that commits.
        let observed =
            fault_point!(CommitWaitOfReaders, txn.observed().min(core.committed), Seq(0));
        if txn.is_broken() {
            core.abandon(&self.journal, "an effect does not fit the state");
        }
        let committed = if core.transaction.is_none() { self.commit(core) } else { None };
        Outcome { result, seq: committed.unwrap_or(observed) }
    }

    /// Checks the limits and secures the space, so that nothing is applied that cannot be written.
    fn admit(&self, txn: &mut Txn<'_>, len: usize, overload: Option<&Error>) -> Result<()> {
        Limit::Commit.check(len.saturating_sub(txn.exempt), self.options.limits.commit)?;
        let space_class = txn.space_class();
        if let Some(error) = overload.filter(|_| space_class == SpaceClass::Grow) {
            return Err(error.clone());
        }
        self.poison_if_fatal(match self.journal.reserve(len, space_class) {
            Err(error)
                if error.is_disk_full()
                    && space_class == SpaceClass::Remove
                    && txn.frees_space()? =>
            {
                self.journal.reserve(len, SpaceClass::Free)
            }
            reserved => reserved,
        })
    }

    /// Hands the applied effects to the journal, if there are any.
    pub(crate) fn commit(&self, core: &mut Core) -> Option<Seq> {
        let effects = &mut core.changes.effects;
        if effects.is_empty() {
            return None;
        }
        core.committed += 1;
        let wants_space = self.journal.accept(effects, core.committed);
        effects.clear();
        effects.shrink_to(1 << 20);
        self.schedule_work(core, wants_space);
        Some(core.committed)
    }

    /// Waits until commit `seq` is as durable as the options ask.
    pub fn wait(&self, seq: Seq) -> Result<()> {
        match self.options.durability {
            Durability::Always => fault_point!(
                CommitWait,
                self.journal.wait_durable(seq),
                self.journal.wait_written(seq)
            ),
            Durability::Interval(_) => {
                fault_point!(CommitWriteInIntervalMode, self.journal.wait_written(seq), Ok(()))
            }
        }
    }

    /// Whether commit `seq` is as durable as the options ask.
    pub fn has_kept(&self, seq: Seq) -> bool {
        match self.options.durability {
            Durability::Always => self.journal.is_durable(seq),
            Durability::Interval(_) => self.journal.is_written(seq),
        }
    }

    /// [`wait`](Self::wait) for a task, which leaves the sync to a background thread.
    pub fn poll(&self, seq: Seq, waker: &Waker) -> Poll<Result<()>> {
        if !self.has_threads {
            return Poll::Ready(self.wait(seq));
        }
        if self.options.durability != Durability::Always
            && let Some(written) = self.journal.try_wait_written(seq)
        {
            return Poll::Ready(written);
        }
        let poll = self.journal.poll_durable(seq, waker);
        if poll.is_pending() {
            self.triggers.sync.notify();
        }
        poll
    }

    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<()> {
        self.check_outside_transaction()?;
        self.journal.check()?;
        self.journal.sync_all()
    }
}

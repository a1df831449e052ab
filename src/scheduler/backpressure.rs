//! Slows appends down to the pace of background work, which bounds memory and the time that
//! recovery takes. A call that finds the disk full is tried again once room has been made.

use super::maintenance::Maintenance;
use super::room::Room;
use super::triggers::Triggers;
use crate::command::append::PlainEntry;
use crate::commit::{Begun, BlockingRead, Command, Committer, Outcome};
use crate::segments::access::Access;
use crate::types::numbers::Seq;
use crate::types::space::SpaceClass;
use crate::types::{Error, Result, StreamId, Timestamp};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) struct Backpressure {
    commits: Arc<Committer>,
    maintenance: Arc<Maintenance>,
    triggers: Arc<Triggers>,
    room: Room,
    /// Whether a simulation is in the middle of a job, which a writer on its thread could not join.
    is_suspended: AtomicBool,
    /// When making room last failed to help a read. That costs a checkpoint, which is too much for
    /// each read that meets the same dead letters.
    in_vain_at: Mutex<Option<Timestamp>>,
}

impl Backpressure {
    pub(super) fn new(
        commits: Arc<Committer>,
        maintenance: Arc<Maintenance>,
        triggers: Arc<Triggers>,
        room: Room,
    ) -> Self {
        let (is_suspended, in_vain_at) = Default::default();
        Self { commits, maintenance, triggers, room, is_suspended, in_vain_at }
    }

    pub fn evicted(&self) -> u64 {
        self.room.evicted()
    }

    /// Runs a command that appends no entry.
    pub fn run<T>(&self, command: &mut Command<'_, T>) -> Result<T> {
        self.commits.conclude(self.execute(command, None))
    }

    /// Runs a command that may append entries, and so may have to wait for background work.
    pub fn run_append<T>(&self, command: &mut Command<'_, T>) -> Result<T> {
        self.commits.conclude(self.execute(command, self.catch_up().as_ref()))
    }

    /// The short cut of [`Committer::append_in_place`], unless the append may have to wait.
    #[inline(always)]
    pub fn append_in_place(&self, entry: PlainEntry<'_>) -> Option<Result<StreamId>> {
        (!self.triggers.is_behind()).then(|| self.commits.append_in_place(entry))?
    }

    /// Runs a command, without waiting for its commit to be durable.
    #[inline]
    fn execute<T>(&self, command: &mut Command<'_, T>, overload: Option<&Error>) -> Outcome<T> {
        let outcome = self.commits.execute(command, overload);
        self.with_room(outcome, || {
            let mut need = (SpaceClass::Work, 0);
            let command: &mut Command<'_, T> =
                &mut |txn| command(txn).inspect(|_| need = (txn.space_class(), txn.own_len()));
            (self.commits.execute(command, self.catch_up().as_ref()), need)
        })
    }

    /// [`Committer::begin_read`], with its failure outside.
    pub fn begin_read<R: BlockingRead>(
        &self,
        read: &mut Option<R>,
        timeout: Duration,
    ) -> Outcome<Begun<Vec<R::Item>>> {
        loop {
            let begin = |read: &mut Option<R>| match self.commits.begin_read(read, timeout) {
                Begun::Done(Outcome { result: Err(error), seq }) => {
                    Outcome { result: Err(error), seq }
                }
                begun => Outcome { result: Ok(begun), seq: Seq(0) },
            };
            // The jobs that it can still deliver may be the ones that make room.
            let spare_space =
                |read: &mut Option<R>| read.as_mut().is_some_and(|read| read.spare_space(true));
            let first = begin(read);
            if first.result.as_ref().is_err_and(Error::is_disk_full)
                && self.has_just_tried_in_vain()
                && spare_space(read)
            {
                continue;
            }
            let begun = self.with_room(first, || (begin(read), (SpaceClass::Work, 0)));
            let goes_on = match &begun.result {
                Err(error) if error.is_disk_full() && spare_space(read) => {
                    *self.in_vain_at.lock() = Some(self.commits.now());
                    true
                }
                Err(_) => false,
                Ok(_) => read.as_ref().is_some_and(R::is_unfinished),
            };
            if !goes_on {
                return begun;
            } else if let Err(error) = self.check_may_block() {
                return Outcome::refusal(error);
            }
        }
    }

    fn has_just_tried_in_vain(&self) -> bool {
        let (at, now) = (*self.in_vain_at.lock(), self.commits.now());
        at.is_some_and(|at| (at..at.saturating_add(Duration::from_secs(1))).contains(&now))
    }

    pub(super) fn enforce_retention(&self, access: &impl Access) -> Result<()> {
        let enforce = || self.room.enforce_retention(access);
        self.commits.conclude(self.with_room(enforce(), || (enforce(), (SpaceClass::Remove, 0))))
    }

    /// `first`, unless that has found the disk full.
    #[inline]
    fn with_room<T>(
        &self,
        first: Outcome<T>,
        again: impl FnMut() -> (Outcome<T>, (SpaceClass, usize)),
    ) -> Outcome<T> {
        if !first.result.as_ref().is_err_and(Error::is_disk_full) || !self.may_work() {
            return first;
        }
        self.check_may_block().map_or_else(Outcome::refusal, |()| self.room.retry(first, again))
    }

    /// For a transaction, whose calls can neither wait nor make room themselves. Returns why it
    /// must not append, if so.
    pub fn prepare_transaction(&self) -> Result<Option<Error>> {
        if self.room.is_short() && self.may_work() {
            self.check_may_block()?;
            self.room.prepare();
        }
        Ok(self.catch_up())
    }

    /// Joins in background work that has fallen behind. Returns its failure.
    #[inline]
    pub(super) fn catch_up(&self) -> Option<Error> {
        let must = self.triggers.is_behind() && self.may_work();
        must.then(|| {
            self.check_may_block().and_then(|()| self.maintenance.catch_up(&*self.commits))
        })?
        .err()
    }

    fn check_may_block(&self) -> Result<()> {
        if self.commits.is_nonblocking() { Err(Error::WouldBlock) } else { Ok(()) }
    }

    fn may_work(&self) -> bool {
        self.commits.check_outside_transaction().is_ok() && !self.is_suspended.load(Relaxed)
    }

    #[cfg(feature = "sim")]
    pub(super) fn suspended(&self, calls: &mut dyn FnMut()) {
        self.is_suspended.store(true, Relaxed);
        calls();
        self.is_suspended.store(false, Relaxed);
    }
}

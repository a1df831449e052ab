//! Slows appends down to the pace of background work, which bounds memory and the time that
//! recovery takes. It also makes room for a call that finds the disk full.

use super::maintenance::Maintenance;
use super::triggers::Triggers;
use crate::command::append::PlainEntry;
use crate::commit::{Command, Committer, Outcome};
use crate::journal::Journal;
use crate::types::{Error, Result, StreamId};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct Backpressure {
    commits: Arc<Committer>,
    maintenance: Arc<Maintenance>,
    triggers: Arc<Triggers>,
    journal: Arc<Journal>,
    /// Whether a simulation is in the middle of a job, which a writer on its thread could not join.
    is_suspended: AtomicBool,
}

impl Backpressure {
    pub fn new(
        commits: Arc<Committer>,
        maintenance: Arc<Maintenance>,
        triggers: Arc<Triggers>,
        journal: Arc<Journal>,
    ) -> Self {
        Self { commits, maintenance, triggers, journal, is_suspended: AtomicBool::new(false) }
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
    pub(super) fn execute<T>(
        &self,
        command: &mut Command<'_, T>,
        overload: Option<&Error>,
    ) -> Outcome<T> {
        let outcome = self.commits.execute(command, overload);
        if !outcome.result.as_ref().is_err_and(Error::is_disk_full) {
            return outcome;
        }
        // A trim may have made room that the background has not yet claimed.
        match self.reclaim_space() {
            Ok(true) => self.commits.execute(command, self.catch_up().as_ref()),
            Ok(false) => outcome,
            Err(error) => Outcome::refusal(error),
        }
    }

    /// For a transaction, whose calls can neither wait nor make room themselves. Returns why it
    /// must not append, if so.
    pub fn prepare_transaction(&self) -> Result<Option<Error>> {
        if self.journal.is_disk_full() {
            self.reclaim_space()?;
        }
        Ok(self.catch_up())
    }

    /// Joins in background work that has fallen behind. Returns its failure.
    #[inline]
    fn catch_up(&self) -> Option<Error> {
        let must = self.triggers.is_behind() && self.may_work();
        must.then(|| {
            self.check_may_block().and_then(|()| self.maintenance.catch_up(&*self.commits))
        })?
        .err()
    }

    /// Gives back what space it can. Returns whether it is worth trying again.
    fn reclaim_space(&self) -> Result<bool> {
        if !self.may_work() {
            return Ok(false);
        }
        self.check_may_block()?;
        self.maintenance.make_room(&*self.commits);
        Ok(self.journal.check().is_ok())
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

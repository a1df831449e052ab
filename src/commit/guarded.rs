//! What the state lock guards, and what happens around every command: time moves on before it, and
//! waiting reads are served after it.

use super::blocks::CommandBlocks;
use super::executor::{Command, Executor, Invocation};
use super::outcome::Outcome;
use super::services::Services;
use super::tail_probe::TailProbes;
use super::waiters::Waiters;
use super::watches::Watches;
use crate::command::append::PlainEntry;
use crate::segments::contents::Contents;
use crate::state::Touch;
use crate::types::numbers::Seq;
use crate::types::{Error, Name, Result, StreamId, Timestamp};
use std::sync::Arc;

pub(super) struct Guarded {
    services: Arc<Services>,
    probes: Arc<TailProbes>,
    pub executor: Executor,
    pub waiters: Waiters,
    pub watches: Watches,
    /// Whether commands are refused, while closing still uses the contents.
    is_closing: bool,
}

impl Guarded {
    pub fn new(executor: Executor, services: Arc<Services>, probes: Arc<TailProbes>) -> Self {
        let (waiters, watches) = Default::default();
        Self { services, probes, executor, waiters, watches, is_closing: false }
    }

    /// Reads the clock, and commits some of what has expired by then: all, unless that is a lot.
    #[inline(always)]
    pub fn advance_time(&mut self) -> Result<Timestamp> {
        if self.is_closing {
            return Err(Error::Closed);
        }
        if let Some(now) = self.executor.transaction_time() {
            return Ok(now);
        }
        let now = self.services.clock.now();
        if self.executor.has_expiry_due(now) && !self.services.is_following() {
            self.track_touches();
            self.executor.expire_some(&self.services, now);
            self.serve_waiters(now);
        }
        self.probes.set_all(&self.executor.contents().state, now);
        self.executor.check_usable().map(|()| now)
    }

    /// Likewise, and makes sure that `name` has expired if it should have.
    pub fn advance_time_for(&mut self, name: &Name) -> Result<()> {
        let now = self.advance_time()?;
        if self.executor.is_expiry_behind() {
            let blocks = &CommandBlocks::new(&self.services.reader, false);
            let look: &mut Command<'_, bool> = &mut |txn| Ok(txn.stream(name).is_some());
            self.executor.track_touches();
            self.executor
                .run(&self.services, look, Invocation { blocks, now, overload: None })
                .result?;
            self.serve_waiters(now);
        }
        Ok(())
    }

    pub fn run<T>(
        &mut self,
        command: &mut Command<'_, T>,
        invocation: Invocation<'_>,
    ) -> Outcome<T> {
        self.track_touches();
        self.executor.run(&self.services, command, invocation)
    }

    #[inline(always)]
    pub fn append_in_place(&mut self, entry: PlainEntry<'_>) -> Option<(StreamId, Seq)> {
        if self.is_observed() || self.executor.is_in_transaction() {
            return None;
        }
        let now = self.advance_time().ok()?;
        self.executor.append_in_place(&self.services, entry, now)
    }

    /// Whether anybody must hear of a change.
    #[inline]
    fn is_observed(&self) -> bool {
        !self.waiters.is_empty() || !self.watches.is_empty()
    }

    pub fn track_touches(&mut self) {
        if self.is_observed() {
            self.executor.track_touches();
        }
    }

    /// Serves the reads that the latest commits concern, and those that serving them concerns.
    #[inline]
    pub fn serve_waiters(&mut self, now: Timestamp) {
        while !self.executor.is_in_transaction() {
            self.waiters.serve(&mut self.executor, &self.services, now);
            let Some(touched) = self.executor.take_touched() else { return };
            self.watches.note(&touched);
            self.waiters.wake(&touched, now);
        }
    }

    /// Takes what another process has committed, and returns what it had.
    pub fn replace(&mut self, contents: Contents) -> Contents {
        self.services.journal.follow(contents.state.seq);
        let (before, now) = (self.executor.replace(contents), self.services.clock.now());
        let after = &self.executor.contents().state;
        let touch = |name: &Name| {
            Some((name.clone(), Touch::between(before.state.by_name(name), after.by_name(name))?))
        };
        let touched =
            Vec::from_iter(self.waiters.streams().chain(self.watches.names()).filter_map(touch));
        self.watches.note(&touched);
        self.waiters.wake(&touched, now);
        self.serve_waiters(now);
        before
    }

    /// Closes the innermost transaction, and returns the commit that this makes.
    pub fn end_transaction(&mut self) -> Option<Seq> {
        let now = self.executor.transaction_time()?;
        let committed = self.executor.end(&self.services);
        self.serve_waiters(now);
        committed
    }

    pub fn begin_closing(&mut self) {
        self.is_closing = true;
        self.waiters.fail_all(&Error::Closed);
        self.waiters.note_seen_of_departed(&mut self.executor.contents().state);
    }

    /// Gives up the contents after a panic, which may have left them half changed.
    pub fn abandon(&mut self) {
        self.executor.abandon(&self.services, "a command panicked");
        self.fail_waiters_if_unusable();
    }

    #[inline]
    pub fn fail_waiters_if_unusable(&mut self) {
        if let Err(error) = self.executor.check_usable() {
            self.waiters.fail_all(&error);
        }
    }
}

//! Transactions and deferred waits: closures that change how their thread's calls are committed.

use crate::engine::{Engine, OpenTransaction, Outcome};
use crate::segments::contents::Contents;
use crate::types::numbers::Seq;
use crate::types::{Error, Result, Timestamp};
use std::cell::RefCell;
use std::sync::{Arc, Weak};

thread_local! {
    /// The scopes that this thread is in, outermost first: the engine's address, and the commit
    /// that the scope's result must wait for.
    static SCOPES: RefCell<Vec<(usize, Seq)>> = const { RefCell::new(Vec::new()) };
}

/// Leaves the innermost scope, also when its closure panics.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}

/// Goes back to the start of a transaction, unless it is committed.
struct Savepoint<'a> {
    engine: &'a Engine,
    state: Option<Contents>,
    effects: usize,
    touched: usize,
    /// That of the transaction around this one.
    outer: Option<TransactionToken>,
    _alive: Arc<()>,
}

/// Tells whether a transaction is still open.
#[derive(Clone)]
pub(crate) struct TransactionToken(Weak<()>);

impl Engine {
    pub(crate) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Leaves the wait for `seq` to this thread's scope. Returns whether it is in one.
    fn leave_to_scope(&self, seq: Seq) -> bool {
        let raise = |scopes: &RefCell<Vec<(usize, Seq)>>| {
            let mut scopes = scopes.borrow_mut();
            let scope = scopes.iter_mut().rfind(|(engine, _)| *engine == self.address());
            scope.map(|(_, awaited)| *awaited = seq.max(*awaited)).is_some()
        };
        SCOPES.try_with(raise).unwrap_or(false)
    }

    fn own_transaction<T>(&self, visit: impl FnOnce(&OpenTransaction) -> T) -> Option<T> {
        let visit = || self.with_core(|core| Ok(core.transaction.as_ref().map(visit))).ok()?;
        self.core.is_owned_by_current_thread().then(visit)?
    }

    pub fn now(&self) -> Timestamp {
        self.own_transaction(|open| open.now).unwrap_or_else(|| self.clock.now())
    }

    /// That of the innermost transaction that this thread is in.
    pub fn token(&self) -> Option<TransactionToken> {
        self.own_transaction(|open| open.innermost.clone())
    }

    /// Whether this thread is still in that transaction.
    pub fn is_within(&self, token: &TransactionToken) -> bool {
        self.core.is_owned_by_current_thread() && token.0.strong_count() > 0
    }

    pub fn is_in_scope(&self) -> bool {
        self.leave_to_scope(Seq(0))
    }

    /// Hands out a result once it is durable, or leaves the wait to this thread's scope.
    pub fn conclude<T, E: From<Error>>(&self, outcome: Outcome<T, E>) -> Result<T, E> {
        if !self.leave_to_scope(outcome.seq) {
            self.wait(outcome.seq)?;
        }
        outcome.result
    }

    /// Runs `calls` without waiting for any of them.
    pub fn defer<T, E: From<Error>>(&self, calls: impl FnOnce() -> Result<T, E>) -> Outcome<T, E> {
        if SCOPES.try_with(|scopes| scopes.borrow_mut().push((self.address(), Seq(0)))).is_err() {
            let why = Error::InvalidArgument("a thread that is ending cannot start a transaction");
            return Outcome { result: Err(why.into()), seq: Seq(0) };
        }
        let _leave = Leave;
        let result = calls();
        let seq = SCOPES.with_borrow(|scopes| scopes.last().map(|(_, seq)| *seq));
        Outcome { result, seq: seq.unwrap_or_default() }
    }

    /// Runs `calls` as one commit, with the state lock held throughout.
    pub fn transaction<T, E: From<Error>>(
        &self,
        calls: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if self.journal.is_disk_full() {
            // Its calls cannot make room themselves, and will report a lack of it.
            drop(self.make_room());
        }
        let overload = self.catch_up().err();
        self.conclude(self.defer(|| {
            let _lock = self.core.lock();
            let mut savepoint = self.begin(overload)?;
            let value = calls()?;
            savepoint.state = None;
            Ok(value)
        }))
    }

    fn begin(&self, overload: Option<Error>) -> Result<Savepoint<'_>> {
        self.with_core(|core| {
            let now = self.advance_time(core)?;
            let alive = Arc::new(());
            let innermost = TransactionToken(Arc::downgrade(&alive));
            let outer = match &mut core.transaction {
                Some(open) => Some(std::mem::replace(&mut open.innermost, innermost)),
                none => {
                    *none = Some(OpenTransaction { now, overload, innermost });
                    None
                }
            };
            Ok(Savepoint {
                engine: self,
                state: Some(core.contents.clone()),
                effects: core.changes.effects.len(),
                touched: core.changes.touched.as_ref().map_or(0, Vec::len),
                outer,
                _alive: alive,
            })
        })
    }
}

impl Drop for Savepoint<'_> {
    fn drop(&mut self) {
        let engine = self.engine;
        let ended = engine.with_core(|core| {
            if let Some(state) = self.state.take() {
                core.contents = state;
                core.changes.truncate(self.effects, self.touched);
            }
            if let Some((open, outer)) = core.transaction.as_mut().zip(self.outer.take()) {
                open.innermost = outer;
            } else if let Some(OpenTransaction { now, .. }) = core.transaction.take() {
                engine.leave_to_scope(engine.commit(core).unwrap_or_default());
                engine.serve_waiters(core, now);
            }
            Ok(())
        });
        if ended.is_err() {
            // The journal has failed too, so waiting for a commit that never comes reports it.
            engine.leave_to_scope(Seq(u64::MAX));
        }
    }
}

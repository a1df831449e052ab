//! Scopes: closures inside which a thread's calls do not wait for the disk one by one.
//!
//! They are kept for each thread because `Store::transaction` and `Store::pipeline` take plain
//! closures, whose calls can come through any handle.

use super::outcome::Outcome;
use crate::types::Error;
use crate::types::cold::NoWaiting;
use crate::types::numbers::Seq;
use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

thread_local! {
    /// The scopes that this thread is in, outermost first.
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScopeKind {
    Pipeline,
    /// A pipeline whose calls fail rather than take long.
    Nonblocking,
    Transaction,
}

struct Scope {
    kind: ScopeKind,
    /// Tells the stores apart.
    store: u64,
    /// The commit that the scope's result must wait for.
    awaited: Seq,
    /// If the scope is a transaction.
    transaction: Option<Arc<()>>,
}

/// Tells whether a transaction is still open.
#[derive(Clone)]
pub(crate) struct TransactionToken(Weak<()>);

impl TransactionToken {
    pub(super) fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// One store's scopes.
#[derive(Clone, Copy)]
pub(super) struct Scopes(u64);

impl Scopes {
    pub fn new() -> Self {
        static STORES: AtomicU64 = AtomicU64::new(0);
        Self(STORES.fetch_add(1, Relaxed))
    }

    /// What `visit` finds in the innermost scope in which it finds anything.
    #[inline]
    fn find<T>(&self, visit: impl FnMut(&mut Scope) -> Option<T>) -> Option<T> {
        let find = |scopes: &RefCell<Vec<Scope>>| {
            scopes
                .borrow_mut()
                .iter_mut()
                .rev()
                .filter(|scope| scope.store == self.0)
                .find_map(visit)
        };
        SCOPES.try_with(find).ok()?
    }

    /// Leaves the wait for `seq` to this thread's innermost scope. Returns whether it is in one.
    #[inline]
    pub fn defer_wait(&self, seq: Seq) -> bool {
        self.find(|scope| {
            scope.awaited = scope.awaited.max(seq);
            Some(())
        })
        .is_some()
    }

    pub fn is_nonblocking(&self) -> bool {
        self.find(|scope| (scope.kind == ScopeKind::Nonblocking).then_some(())).is_some()
    }

    /// That of the innermost transaction that this thread is in.
    pub fn token(&self) -> Option<TransactionToken> {
        self.find(|scope| scope.transaction.as_ref().map(Arc::downgrade)).map(TransactionToken)
    }

    /// Runs `calls`, which must not panic, as if this thread were in none of them.
    pub fn set_aside(&self, calls: impl FnOnce()) {
        let relabel = |from: u64, to: u64| {
            _ = SCOPES.try_with(|scopes| {
                scopes
                    .borrow_mut()
                    .iter_mut()
                    .filter(|scope| scope.store == from)
                    .for_each(|scope| scope.store = to);
            });
        };
        // No store has this number.
        let aside = Self::new().0;
        relabel(self.0, aside);
        calls();
        relabel(aside, self.0);
    }

    /// Runs `calls` in a new scope.
    pub fn run<T, E: From<Error>>(
        &self,
        kind: ScopeKind,
        calls: impl FnOnce() -> Result<T, E>,
    ) -> Outcome<T, E> {
        let scope = Scope {
            kind,
            store: self.0,
            awaited: Seq(0),
            transaction: (kind == ScopeKind::Transaction).then(Arc::default),
        };
        if SCOPES.try_with(|scopes| scopes.borrow_mut().push(scope)).is_err() {
            let why = Error::InvalidArgument("a thread that is ending cannot start a transaction");
            return Outcome { result: Err(why.into()), seq: Seq(0) };
        }
        let _leave = (Leave, (kind != ScopeKind::Pipeline).then(NoWaiting::begin));
        let result = calls();
        Outcome { result, seq: self.find(|scope| Some(scope.awaited)).unwrap_or_default() }
    }
}

/// Leaves the innermost scope, also when its closure panics.
struct Leave;

impl Drop for Leave {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(Vec::pop);
    }
}

//! The state lock. It is reentrant, so that a transaction can hold it across the calls that its
//! closure makes. No other code of the caller's runs under it: wakers and predicates are called by
//! the thread that releases it.

use super::callbacks::{Callbacks, Question};
use super::guarded::Guarded;
use super::scope::Scopes;
use crate::types::{Error, Result, callback};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use std::cell::{Cell, RefCell};

pub(super) struct StateLock {
    mutex: ReentrantMutex<Inner>,
    scopes: Scopes,
}

struct Inner {
    /// How often its holder has taken it.
    depth: Cell<usize>,
    guarded: RefCell<Guarded>,
}

/// The lock, for as long as this lives.
pub(super) struct Held<'a> {
    /// Fields are dropped in order, so this is released before any callback runs.
    inner: ReentrantMutexGuard<'a, Inner>,
    after: AfterRelease<'a>,
}

struct AfterRelease<'a> {
    lock: &'a StateLock,
    callbacks: Option<Box<Callbacks>>,
}

impl StateLock {
    pub fn new(guarded: Guarded, scopes: Scopes) -> Self {
        let inner = Inner { depth: Cell::new(0), guarded: RefCell::new(guarded) };
        Self { mutex: ReentrantMutex::new(inner), scopes }
    }

    #[inline]
    pub fn hold(&self) -> Held<'_> {
        self.held(self.mutex.lock())
    }

    pub fn try_hold(&self) -> Option<Held<'_>> {
        self.mutex.try_lock().map(|inner| self.held(inner))
    }

    /// Like [`hold`](Self::hold), but lets the reads that earlier commits have woken go first.
    #[inline]
    pub fn hold_for_command(&self) -> Held<'_> {
        loop {
            let held = self.hold();
            let Some(pause) =
                held.with_any(|guarded| guarded.waiters.pause_for_command()).flatten()
            else {
                return held;
            };
            drop(held);
            pause.wait();
        }
    }

    #[inline]
    fn held<'a>(&'a self, inner: ReentrantMutexGuard<'a, Inner>) -> Held<'a> {
        inner.depth.set(inner.depth.get() + 1);
        Held { inner, after: AfterRelease { lock: self, callbacks: None } }
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.mutex.is_owned_by_current_thread()
    }

    #[cold]
    fn run_callbacks(&self, mut callbacks: Callbacks) {
        debug_assert!(!self.is_held_by_this_thread());
        loop {
            for read in callbacks.ended {
                callback::contain(|| read.deliver());
            }
            let Some(Question { read, ask, pause }) = callbacks.question else { return };
            let is_unwanted = callback::contain(ask).unwrap_or(Ok(true));
            let held = self.hold();
            held.with_any(|guarded| guarded.waiters.answer(read, is_unwanted));
            drop(pause);
            // If this fails, the reads have been ended.
            drop(held.with(|guarded| guarded.advance_time().map(|now| guarded.serve_waiters(now))));
            callbacks = held.take_callbacks().unwrap_or_default();
        }
    }
}

impl Held<'_> {
    /// Visits what the lock guards, unless that is unusable. `visit` must not run the caller's code.
    #[inline]
    pub fn with<T>(&self, visit: impl FnOnce(&mut Guarded) -> Result<T>) -> Result<T> {
        let mut guarded = self.inner.guarded.try_borrow_mut().map_err(|_| Error::InTransaction)?;
        guarded.executor.check_usable()?;
        let watch = PanicWatch(&mut guarded);
        let result = visit(watch.0);
        std::mem::forget(watch);
        guarded.fail_waiters_if_unusable();
        result
    }

    /// Visits it even if its contents are unusable, to end the waiting reads.
    #[inline]
    pub fn with_any<T>(&self, visit: impl FnOnce(&mut Guarded) -> T) -> Option<T> {
        self.inner.guarded.try_borrow_mut().ok().map(|mut guarded| visit(&mut guarded))
    }

    #[inline]
    fn take_callbacks(&self) -> Option<Callbacks> {
        self.with_any(|Guarded { waiters, .. }| {
            (!waiters.callbacks.is_empty()).then(|| std::mem::take(&mut waiters.callbacks))
        })?
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.inner.depth.set(self.inner.depth.get() - 1);
        if self.inner.depth.get() == 0 {
            self.after.callbacks = self.take_callbacks().map(Box::new);
        }
    }
}

impl Drop for AfterRelease<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(callbacks) = self.callbacks.take() {
            // What they do is no part of the transaction or pipeline that woke them.
            self.lock.scopes.set_aside(|| self.lock.run_callbacks(*callbacks));
        }
    }
}

/// Abandons the contents if a panic unwinds through the lock.
struct PanicWatch<'a>(&'a mut Guarded);

impl Drop for PanicWatch<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

//! Where an outcome is left for the thread or task that waits for it.
//!
//! The state lock's holder looks into it, so no code of the caller's runs while it is locked.

use super::outcome::Outcome;
use crate::types::{Error, Result, callback};
use parking_lot::Mutex;
use std::sync::Arc;
use std::task::Waker;

type Predicate = Box<dyn Fn() -> bool + Send>;

pub(crate) struct Oneshot<T>(Arc<Mutex<Slot<T>>>);

struct Slot<T> {
    outcome: Option<Outcome<T>>,
    waker: Option<Waker>,
    is_unwanted: Option<Predicate>,
    is_cancelled: bool,
}

/// The sending end.
impl<T> Oneshot<T> {
    pub fn new() -> Self {
        let slot = Slot { outcome: None, waker: None, is_unwanted: None, is_cancelled: false };
        Self(Arc::new(Mutex::new(slot)))
    }

    /// This wakes the receiver, so the state lock must not be held.
    pub fn send(&self, outcome: Outcome<T>) {
        let mut slot = self.0.lock();
        slot.outcome = Some(outcome);
        let waker = slot.waker.take();
        drop(slot);
        waker.into_iter().for_each(callback::wake);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.0.lock().is_cancelled
    }

    pub(super) fn has_predicate(&self) -> bool {
        self.0.lock().is_unwanted.is_some()
    }

    /// Calls the receiver's predicate, so the state lock must not be held.
    pub(super) fn is_unwanted(&self) -> Result<bool> {
        let Some(predicate) = self.0.lock().is_unwanted.take() else { return Ok(false) };
        let answer = callback::contain(&predicate);
        // It stays, unless the receiver has given another meanwhile.
        let mut slot = self.0.lock();
        if slot.is_unwanted.is_none() {
            slot.is_unwanted = Some(predicate);
        }
        drop(slot);
        answer.ok_or(Error::InvalidArgument("the predicate of a waiting read panicked"))
    }

    /// Whether the other end has been dropped.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// The receiving end.
impl<T> Oneshot<T> {
    /// Has a read take nothing from now on.
    pub fn cancel(&self) {
        self.0.lock().is_cancelled = true;
    }

    pub fn set_predicate(&self, is_unwanted: Predicate) {
        let _replaced = self.0.lock().is_unwanted.replace(is_unwanted);
    }

    /// The outcome, or else `waker` will be woken when there is one.
    pub fn poll(&self, waker: &Waker) -> Option<Outcome<T>> {
        let mut waker = Some(waker.clone());
        let mut slot = self.0.lock();
        if slot.outcome.is_none() {
            std::mem::swap(&mut slot.waker, &mut waker);
        }
        slot.outcome.take()
    }
}

impl<T> Clone for Oneshot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

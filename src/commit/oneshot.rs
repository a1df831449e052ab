//! Where an outcome is left for the thread or task that waits for it.

use super::outcome::Outcome;
use parking_lot::Mutex;
use std::sync::Arc;
use std::task::Waker;

pub(crate) struct Oneshot<T>(Arc<Mutex<Content<T>>>);

struct Content<T> {
    outcome: Option<Outcome<T>>,
    waker: Option<Waker>,
    is_unwanted: Option<Box<dyn Fn() -> bool + Send>>,
}

impl<T> Oneshot<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Content { outcome: None, waker: None, is_unwanted: None })))
    }

    pub(crate) fn send(&self, outcome: Outcome<T>) {
        let mut content = self.0.lock();
        content.outcome = Some(outcome);
        let waker = content.waker.take();
        drop(content);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn is_unwanted(&self) -> bool {
        self.0.lock().is_unwanted.as_ref().is_some_and(|check| check())
    }

    /// Whether the other end has been dropped.
    pub(crate) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub fn end_if(&self, is_unwanted: Box<dyn Fn() -> bool + Send>) {
        self.0.lock().is_unwanted = Some(is_unwanted);
    }

    /// The outcome, or else `waker` will be woken when there is one.
    pub fn poll(&self, waker: &Waker) -> Option<Outcome<T>> {
        let mut content = self.0.lock();
        let outcome = content.outcome.take();
        content.waker = outcome.is_none().then(|| waker.clone());
        outcome
    }
}

impl<T> Clone for Oneshot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

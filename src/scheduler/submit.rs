//! Calls that a task has handed to the store's own thread, so that no lock, sync or full journal
//! can hold up its runtime.

use crate::commit::oneshot::{Begun, Oneshot, Wait};
use crate::engine::{Engine, Outcome};
use crate::types::{Durability, Error, Result};
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

type Errand = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub(crate) struct Errands {
    queue: VecDeque<Errand>,
    /// Whether their thread has gone.
    is_closed: bool,
}

/// Whether submitted calls are made if their ticket has been dropped before their turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfDropped {
    Run,
    Skip,
}

thread_local! {
    /// The address of the engine that this thread works for.
    static RUNNING_FOR: Cell<usize> = const { Cell::new(0) };
}

impl Engine {
    /// Runs `calls` after those submitted before, without waiting for the disk.
    pub fn submit<T: Send + 'static>(
        &self,
        if_dropped: IfDropped,
        calls: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Begun<T> {
        // In a scope they are a part of it, and might otherwise wait for their own thread.
        if self.is_in_scope() {
            return Begun::Done(self.defer(calls));
        }
        let oneshot = Oneshot::new();
        let wait = Wait { read: None, deadline: None, oneshot: oneshot.clone() };
        self.send(Box::new(move |engine| {
            if if_dropped == IfDropped::Skip && oneshot.is_abandoned() {
                return;
            }
            let panicked = |_| Err(Error::InvalidArgument("the submitted closure panicked"));
            let Outcome { mut result, seq } =
                engine.defer(|| catch_unwind(AssertUnwindSafe(calls)).unwrap_or_else(panicked));
            if engine.options.durability != Durability::Always {
                result = engine.wait(seq).and(result);
            }
            oneshot.deliver(Outcome { result, seq });
        }));
        Begun::Waiting(wait)
    }

    pub(crate) fn send(&self, errand: Errand) {
        let mut errands = self.errands.lock();
        if errands.is_closed || !self.has_threads {
            drop(errands);
            return errand(self);
        }
        errands.queue.push_back(errand);
        drop(errands);
        self.triggers.errands.notify();
    }

    pub(crate) fn run_errands(&self) {
        let next = || self.errands.lock().queue.pop_front();
        let before = RUNNING_FOR.replace(self.address());
        std::iter::from_fn(next).for_each(|errand| errand(self));
        RUNNING_FOR.set(before);
    }

    pub(crate) fn adopt_thread(&self) {
        RUNNING_FOR.set(self.address());
    }

    pub fn is_own_thread(&self) -> bool {
        RUNNING_FOR.get() == self.address()
    }

    /// Waits for those that have been submitted, unless they would wait for this thread.
    pub fn finish_errands(&self) {
        if !self.is_own_thread() && self.check_outside_transaction().is_ok() {
            let (done, is_done) = mpsc::channel::<()>();
            self.send(Box::new(move |_| drop(done)));
            _ = is_done.recv();
        }
    }

    /// Runs those that their thread has left, and from now on each at once.
    pub(crate) fn close_errands(&self) {
        self.errands.lock().is_closed = true;
        self.run_errands();
    }
}

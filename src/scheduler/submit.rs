//! Calls that a task has handed to the store's own thread, so that no lock, sync or full journal
//! can hold up its runtime.

use crate::commit::{Begun, Committer, Oneshot, Outcome, Wait, WaiterNo};
use crate::types::{Durability, Error, Options, Result, callback};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

type Call = Box<dyn FnOnce(&Committer) + Send>;

/// Whether submitted calls are made if their ticket has been dropped before their turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfDropped {
    Run,
    Skip,
}

thread_local! {
    /// The address of the queue of the store that this thread works for.
    static WORKS_FOR: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct SubmitQueue {
    commits: Arc<Committer>,
    durability: Durability,
    max_len: usize,
    has_thread: bool,
    /// Without a thread, each call is made at once unless a simulation asks otherwise.
    is_queuing: AtomicBool,
    /// `None` once it is closed.
    sender: Mutex<Option<Sender<Call>>>,
    receiver: Receiver<Call>,
}

impl SubmitQueue {
    pub fn new(commits: Arc<Committer>, options: &Options, has_thread: bool) -> Self {
        let (durability, max_len) = (options.durability, options.max_submitted);
        let (sender, receiver) = crossbeam_channel::unbounded();
        let (is_queuing, sender) = (has_thread.into(), Mutex::new(Some(sender)));
        Self { commits, durability, max_len, has_thread, is_queuing, sender, receiver }
    }

    /// Runs `calls` after those submitted before, without waiting for the disk.
    pub fn submit<T: Send + 'static>(
        &self,
        if_dropped: IfDropped,
        calls: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Begun<T> {
        // Threads that submit at the same moment may each pass the limit by one.
        let is_bounded = self.max_len < usize::MAX && if_dropped == IfDropped::Run;
        if is_bounded && self.receiver.len() >= self.max_len {
            return Begun::Done(Outcome::refusal(Error::QueueFull));
        }
        let (oneshot, durability) = (Oneshot::new(), self.durability);
        let wait = Wait { read: None, deadline: None, oneshot: oneshot.clone() };
        self.send(Box::new(move |commits| {
            if if_dropped == IfDropped::Skip && oneshot.is_abandoned() {
                return;
            }
            let panicked = |_| Err(Error::InvalidArgument("the submitted closure panicked"));
            let Outcome { mut result, seq } =
                commits.defer(|| catch_unwind(AssertUnwindSafe(calls)).unwrap_or_else(panicked));
            if durability != Durability::Always {
                result = commits.watermark().wait(seq).and(result);
            }
            oneshot.send(Outcome { result, seq });
        }));
        Begun::Waiting(wait)
    }

    /// Ends a waiting read, without ever waiting for the state lock.
    pub fn end_read(&self, no: WaiterNo) {
        if !self.commits.try_end_read(no) {
            self.send(Box::new(move |commits| commits.end_read(no)));
        }
    }

    fn send(&self, call: Call) {
        let unsent = match self.sender.lock().as_ref().filter(|_| self.is_queuing.load(Relaxed)) {
            Some(sender) => sender.send(call).err().map(|unsent| unsent.0),
            None => Some(call),
        };
        unsent.into_iter().for_each(|call| call(&self.commits));
    }

    /// Waits for the calls that have been submitted, unless they would wait for this thread.
    pub fn finish(&self) {
        if self.is_own_thread() || self.commits.check_outside_transaction().is_err() {
            return;
        }
        if !self.has_thread {
            return self.drain();
        }
        let (done, is_done) = crossbeam_channel::bounded::<()>(0);
        self.send(Box::new(move |_| drop(done)));
        _ = is_done.recv();
    }

    /// Has calls wait until they are [drained](Self::drain), although there is no thread.
    #[cfg(feature = "sim")]
    pub fn start_queuing(&self) {
        self.is_queuing.store(true, Relaxed);
    }

    /// Makes the calls as they come, until the queue is closed and empty.
    pub(super) fn serve(&self) {
        self.receiver.iter().for_each(|call| self.make(call));
    }

    /// Makes the calls that are waiting now.
    pub(super) fn drain(&self) {
        let before = WORKS_FOR.replace(self.address());
        self.receiver.try_iter().for_each(|call| self.make(call));
        WORKS_FOR.set(before);
    }

    fn make(&self, call: Call) {
        // Dropping a caller's closure or result can panic too.
        callback::contain(|| call(&self.commits));
    }

    /// From now on each call is made at once.
    pub(super) fn close(&self) {
        self.sender.lock().take();
    }

    /// Marks this thread as one of the store's own.
    pub(super) fn adopt_thread(&self) {
        WORKS_FOR.set(self.address());
    }

    pub fn is_own_thread(&self) -> bool {
        WORKS_FOR.get() == self.address()
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

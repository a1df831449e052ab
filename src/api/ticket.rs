//! A result that is on its way.

use super::store::Store;
use crate::commit::{Begun, TransactionToken, Wait};
use crate::types::{Error, Result};
use crossbeam_utils::sync::{Parker, Unparker};
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

/// A result that may still have to wait for entries, or for the disk. A thread can
/// [`wait`](Self::wait) for it, and a task on any runtime can await it.
///
/// Dropping it undoes nothing: commits stand, submitted calls are still made, and entries that a
/// group has already delivered stay pending. A read that is still waiting ends, and takes no entry.
///
/// A ticket that is made inside a transaction gives its result only there.
#[must_use = "the result is not known to be durable until the ticket is waited for"]
pub struct Ticket<T> {
    store: Store,
    /// `None` once the result has been handed out.
    stage: Option<Begun<T>>,
    made_in: Option<TransactionToken>,
}

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A place for this thread to sleep, and what wakes it.
fn parker() -> (Parker, Waker) {
    let parker = Parker::new();
    let waker = Arc::new(Unpark(parker.unparker().clone())).into();
    (parker, waker)
}

/// Drives `future` on this thread.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, (parker, waker)) = (pin!(future), parker());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => parker.park(),
        }
    }
}

impl<T> Ticket<T> {
    pub(super) fn new(store: Store, begun: Begun<T>) -> Self {
        let made_in = store.engine().commits().token().filter(|_| store.check_caller().is_ok());
        Self { made_in, store, stage: Some(begun) }
    }

    /// Elsewhere it would report what may be uncommitted, or undone.
    fn check_place(&self) -> Result<()> {
        match &self.made_in {
            Some(token) if !self.store.engine().commits().is_within(token) => {
                Err(Error::InvalidArgument(
                    "a ticket that is made inside a transaction must be waited for there",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Blocks this thread until there is a result.
    pub fn wait(mut self) -> Result<T> {
        self.check_place()?;
        self.store.check_caller()?;
        if let Some(Begun::Waiting(waiting)) = &self.stage {
            self.store.engine().commits().check_outside_transaction()?;
            let Wait { read, mut deadline, .. } = *waiting;
            let (parker, waker) = parker();
            while !self.is_served(&waker) {
                // That would hold up every submitted call, and closing.
                if self.store.engine().submit_queue().is_own_thread() {
                    return Err(Error::InTransaction);
                }
                match (deadline, read) {
                    (Some(at), _) if Instant::now() < at => parker.park_deadline(at),
                    (Some(_), Some(no)) => {
                        // It may have been served already, by a thread that has yet to hand that over.
                        deadline = None;
                        self.store.engine().commits().end_read(no);
                    }
                    _ => parker.park(),
                }
            }
        }
        match self.stage.take() {
            Some(Begun::Done(outcome)) => self.store.engine().commits().conclude(outcome),
            _ => Err(used_up()),
        }
    }

    /// Ends a read's wait for entries, as if it had timed out. If it has been served already,
    /// the ticket still gives those entries.
    pub fn stop_waiting(&self) {
        if let Some(Begun::Waiting(Wait { read: Some(no), oneshot, .. })) = &self.stage {
            oneshot.cancel();
            self.store.engine().submit_queue().end_read(*no);
        }
    }

    /// Has a waiting read call `is_unwanted` just before it would be given entries. On `true` it
    /// takes none, and ends as if it had timed out. A server can so make sure that a client which
    /// has hung up is given nothing, even before its task has noticed.
    ///
    /// It is called by the thread that brings the entries, with the store unlocked. Keep it quick:
    /// so that a group's reads are served in turn, other calls wait up to 100 ms for it. If it
    /// panics, the read takes nothing and fails.
    pub fn stop_waiting_if(&self, is_unwanted: impl Fn() -> bool + Send + 'static) {
        if let Some(Begun::Waiting(waiting)) = &self.stage {
            waiting.oneshot.set_predicate(Box::new(is_unwanted));
        }
    }

    /// Whether this is a read that found nothing at first, and has not been seen to end.
    pub fn is_blocked(&self) -> bool {
        matches!(self.stage, Some(Begun::Waiting(Wait { read: Some(_), .. })))
    }

    /// Whether the result is known to be there, so that [`wait`](Self::wait) returns at once.
    pub fn is_ready(&self) -> bool {
        matches!(&self.stage, Some(Begun::Done(outcome)) if self.store.engine().commits().watermark().has_passed(outcome.seq))
    }

    /// The latest commit that a pipeline has made or seen.
    #[cfg(feature = "cluster")]
    pub(crate) fn rests_on(&self) -> crate::types::numbers::Seq {
        if let Some(Begun::Done(outcome)) = &self.stage { outcome.seq } else { Default::default() }
    }

    fn is_served(&mut self, waker: &Waker) -> bool {
        if let Some(Begun::Waiting(waiting)) = &self.stage
            && let Some(outcome) = waiting.oneshot.poll(waker)
        {
            self.stage = Some(Begun::Done(outcome));
        }
        !matches!(self.stage, Some(Begun::Waiting(_)))
    }
}

fn used_up() -> Error {
    Error::InvalidArgument("the ticket has given its result already")
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.check_place()?;
        if !self.is_served(context.waker()) {
            return Poll::Pending;
        }
        let Some(Begun::Done(outcome)) = self.stage.take() else {
            return Poll::Ready(Err(used_up()));
        };
        match self.store.engine().commits().watermark().poll(outcome.seq, context.waker()) {
            Poll::Ready(durable) => Poll::Ready(durable.and(outcome.result)),
            Poll::Pending => {
                self.stage = Some(Begun::Done(outcome));
                Poll::Pending
            }
        }
    }
}

// The result is only ever moved, never pinned.
impl<T> Unpin for Ticket<T> {}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("is_blocked", &self.is_blocked()).finish_non_exhaustive()
    }
}

//! Running the caller's code on a thread that has other things to do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

/// Runs `callback`, so that a panic in it goes no further. `None` if there was one.
pub(crate) fn contain<T>(callback: impl FnOnce() -> T) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(callback));
    result.inspect_err(|_| tracing::error!("a waker or another callback panicked")).ok()
}

pub(crate) fn wake(waker: Waker) {
    contain(|| waker.wake());
}

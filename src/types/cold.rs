//! Which threads may wait for a bucket, and what those that may not have read from it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
    /// Spares a thread that reads nothing cold the look at `USED`.
    static HAS_USED: Cell<bool> = const { Cell::new(false) };
    static USED: RefCell<Vec<Arc<dyn Any + Send + Sync>>> = const { RefCell::new(Vec::new()) };
}

/// While it lives, this thread's reads fail with `Error::NotLocal` rather than wait for a bucket.
/// It is for a thread that holds a lock, or serves others.
pub(crate) struct NoWaiting {
    is_outermost: bool,
}

impl NoWaiting {
    #[inline]
    pub fn begin() -> Self {
        Self { is_outermost: MAY_WAIT.replace(false) }
    }

    pub fn is_in_force() -> bool {
        !MAY_WAIT.get()
    }

    /// If one is in force, keeps `fetched` until it ends or that is taken.
    pub fn note_use<T: Any + Send + Sync>(fetched: &Arc<T>) {
        let note = |used: &mut Vec<Arc<dyn Any + Send + Sync>>| {
            if !used.iter().rev().take(32).any(|other| std::ptr::addr_eq(&**other, &**fetched)) {
                used.push(fetched.clone());
            }
        };
        if Self::is_in_force() {
            HAS_USED.set(USED.try_with(|used| note(&mut used.borrow_mut())).is_ok());
        }
    }

    pub fn take_used<T: Any + Send + Sync>() -> Vec<Arc<T>> {
        let used = USED.try_with(RefCell::take).unwrap_or_default();
        used.into_iter().filter_map(|used| used.downcast().ok()).collect()
    }
}

impl Drop for NoWaiting {
    #[inline]
    fn drop(&mut self) {
        MAY_WAIT.set(self.is_outermost);
        if self.is_outermost && HAS_USED.replace(false) {
            drop(USED.try_with(RefCell::take));
        }
    }
}

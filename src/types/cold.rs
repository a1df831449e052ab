//! Which threads may wait for a bucket.

use std::cell::Cell;

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// While it lives, this thread's reads fail with `Error::NotLocal` rather than wait for a bucket.
/// It is for a thread that holds a lock, or serves others.
pub(crate) struct NoWaiting(bool);

impl NoWaiting {
    #[inline]
    pub fn begin() -> Self {
        Self(MAY_WAIT.replace(false))
    }

    pub fn is_in_force() -> bool {
        !MAY_WAIT.get()
    }
}

impl Drop for NoWaiting {
    #[inline]
    fn drop(&mut self) {
        MAY_WAIT.set(self.0);
    }
}

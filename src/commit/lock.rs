//! The state lock. It is reentrant, so that a transaction can hold it across the calls that its
//! closure makes.

use super::guarded::Guarded;
use crate::types::{Error, Result};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use std::cell::RefCell;

pub(super) struct StateLock(ReentrantMutex<RefCell<Guarded>>);

/// The lock, for as long as this lives.
pub(super) struct Held<'a>(ReentrantMutexGuard<'a, RefCell<Guarded>>);

impl StateLock {
    pub fn new(guarded: Guarded) -> Self {
        Self(ReentrantMutex::new(RefCell::new(guarded)))
    }

    #[inline]
    pub fn hold(&self) -> Held<'_> {
        Held(self.0.lock())
    }

    pub fn try_hold(&self) -> Option<Held<'_>> {
        self.0.try_lock().map(Held)
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.0.is_owned_by_current_thread()
    }
}

impl Held<'_> {
    /// Visits what the lock guards, unless that is unusable. `visit` must not run the caller's code.
    #[inline]
    pub fn with<T>(&self, visit: impl FnOnce(&mut Guarded) -> Result<T>) -> Result<T> {
        let mut guarded = self.0.try_borrow_mut().map_err(|_| Error::InTransaction)?;
        guarded.executor.check_usable()?;
        let watch = PanicWatch(&mut guarded);
        let result = visit(watch.0);
        std::mem::forget(watch);
        guarded.fail_waiters_if_unusable();
        result
    }

    /// Visits it even if its contents are unusable, to end the waiting reads.
    pub fn with_any(&self, visit: impl FnOnce(&mut Guarded)) {
        if let Ok(mut guarded) = self.0.try_borrow_mut() {
            visit(&mut guarded);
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

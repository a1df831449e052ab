//! What all of a store's handles share. The background threads hold the engine but not this, so
//! dropping it can stop them.

use crate::engine::Engine;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

pub(super) struct Owner {
    pub engine: Arc<Engine>,
    /// `None` once the store is closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
    /// How many handles are [`Lent`].
    pub lent: Arc<AtomicUsize>,
}

impl Owner {
    pub fn start(engine: Engine) -> Result<Self> {
        let (engine, mut threads) = (Arc::new(engine), Vec::new());
        let started = engine.start_threads(&mut threads);
        let owner = Self { engine, threads: Mutex::new(Some(threads)), lent: Arc::default() };
        started.map(|()| owner)
    }

    pub fn close(&self) -> Result<()> {
        self.engine.check_outside_transaction()?;
        self.engine.finish_errands();
        // Held throughout, so that a second caller returns only when the directory is free. An
        // errand cannot wait for that, since closing waits for errands.
        let mut threads = match self.engine.is_in_errand() {
            true => self.threads.try_lock().ok_or(Error::Closed)?,
            false => self.threads.lock(),
        };
        threads.take().map_or(Ok(()), |threads| self.engine.close(threads))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(threads) = self.threads.get_mut().take() else { return };
        // A waker can drop the last handle, on a thread that holds locks which closing needs.
        let is_inside = self.engine.check_outside_transaction().is_err()
            || threads.iter().any(|own| own.thread().id() == thread::current().id());
        let engine = Arc::clone(&self.engine);
        let close = move || {
            if let Err(error) = engine.close(threads) {
                tracing::error!(%error, "cannot close the store cleanly");
            }
        };
        if !is_inside {
            close();
        } else if let Err(error) = thread::Builder::new().spawn(close) {
            tracing::error!(%error, "cannot start a thread to close the store");
        }
    }
}

/// The handle that a submitted closure is called with.
pub(super) struct Lent<H> {
    handle: H,
    _count: Count,
}

struct Count(Arc<AtomicUsize>);

impl<H> Lent<H> {
    pub fn new(owner: &Owner, handle: H) -> Self {
        owner.lent.fetch_add(1, Relaxed);
        Self { handle, _count: Count(Arc::clone(&owner.lent)) }
    }

    pub fn handle(&self) -> &H {
        &self.handle
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

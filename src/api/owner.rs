//! What all of a store's handles share. The background threads hold the scheduler but not this, so
//! dropping it can stop them.

use crate::commit::TransactionToken;
use crate::engine::{Engine, Host};
use crate::types::error::IoContext;
use crate::types::{Error, Options, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub(super) struct Owner {
    pub engine: Engine,
    /// `None` once the store is closed.
    threads: Mutex<Option<Vec<JoinHandle<()>>>>,
}

impl Owner {
    pub fn open(host: Host, options: Options) -> Result<Self> {
        let (has_threads, mut threads) = (host.has_threads, Vec::new());
        let engine = Engine::open(host, options)?;
        let started = if has_threads { engine.scheduler().start(&mut threads) } else { Ok(()) };
        let started = started.during("start a thread for", &engine.dir().root);
        let owner = Self { engine, threads: Mutex::new(Some(threads)) };
        started.map(|()| owner)
    }

    pub fn close(&self) -> Result<()> {
        self.engine.commits().check_outside_transaction()?;
        self.engine.submit_queue().finish();
        // Held throughout, so that a second caller returns only when the directory is free. The
        // store's own threads cannot wait for that, since closing waits for them.
        let mut threads = match self.engine.submit_queue().is_own_thread() {
            true => self.threads.try_lock().ok_or(Error::Closed)?,
            false => self.threads.lock(),
        };
        threads.take().map_or(Ok(()), |threads| self.engine.scheduler().close(threads))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(threads) = self.threads.get_mut().take() else { return };
        // A waker can drop the last handle, on a thread that holds locks which closing needs.
        let is_inside = self.engine.commits().check_outside_transaction().is_err()
            || self.engine.submit_queue().is_own_thread();
        let scheduler = Arc::clone(self.engine.scheduler());
        let close = move || {
            if let Err(error) = scheduler.close(threads) {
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

/// What a [`Store`](crate::Store) and its clones share.
pub(super) struct Hold {
    pub owner: Arc<Owner>,
    /// Whether it was made for a closure, rather than by opening the store.
    pub is_lent: bool,
    /// That of the transaction whose handle it is.
    pub transaction: Option<TransactionToken>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Their holds then go first, so that the store is closed when this drop returns.
        if !self.is_lent {
            self.owner.engine.submit_queue().finish();
        }
    }
}

//! What all handles of one store share, and the ways in which they make a call.

use crate::awaitable::{Returned, Value, block_on, coroutine, on_own_thread};
use crate::error::{convert, in_transaction};
use crate::process::OfProcess;
use crate::server::Listener;
use crate::taking::Interrupted;
use crate::transaction::Channel;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use streamlog::{Error, Result, Store};

/// Its fields are dropped in this order.
pub struct Open {
    pub listeners: Mutex<Vec<Arc<Listener>>>,
    pub interrupted: Arc<Interrupted>,
    pub store: Store,
}

pub struct Link {
    pub open: OfProcess<Open>,
    pub is_async: bool,
    pub is_closed: AtomicBool,
    pub max_commit_size: usize,
    /// A `ContextVar` with the channel of the transaction that a thread or task is in.
    pub context: Py<PyAny>,
    /// While there are none, no call need look at that.
    pub transactions: AtomicUsize,
}

impl Link {
    /// Fails after closing, and in a child of `fork`.
    pub fn store(&self) -> PyResult<&Store> {
        let open = self.open.get()?;
        if self.is_closed.load(Relaxed) { Err(convert(Error::Closed)) } else { Ok(&open.store) }
    }

    pub fn transaction<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, Channel>>> {
        if self.transactions.load(Relaxed) == 0 {
            return Ok(None);
        }
        let current = self.context.bind(py).call_method1(intern!(py, "get"), (py.None(),))?;
        Ok(current.cast_into::<Channel>().ok().filter(|channel| channel.get().is_open()))
    }

    /// Gives the future's result, or a coroutine for it.
    pub fn resolve<T: Value>(
        &self,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Returned {
        if self.is_async { coroutine(py, future) } else { block_on(py, future)?.into_py_any(py) }
    }

    /// For a call that waits only for the disk.
    pub fn call<T: Value>(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Returned {
        let store = self.store()?;
        match self.transaction(py)? {
            Some(channel) => self.resolve(py, channel.get().call(call)),
            None if self.is_async => {
                let store = store.clone();
                coroutine(py, async move { store.submit(|_| call()).await })
            }
            None => py.detach(call).map_err(convert)?.into_py_any(py),
        }
    }

    /// Likewise, for one that gives `None`.
    pub fn run(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Returned {
        self.call(py, || call().map(|()| NOTHING))
    }

    pub fn check_outside_transaction(&self, py: Python<'_>) -> PyResult<()> {
        self.open.get()?;
        self.transaction(py)?.map_or(Ok(()), |_| Err(in_transaction()))
    }

    /// For a call that can take long.
    pub fn run_long(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Returned {
        self.check_outside_transaction(py)?;
        match self.is_async {
            true => coroutine(py, on_own_thread(|| call().map(|()| NOTHING))),
            false => py.detach(call).map_err(convert).map(|()| py.None()),
        }
    }

    /// For a call that waits for entries.
    pub fn wait<T: Value>(
        &self,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Returned {
        self.store()?;
        self.check_outside_transaction(py)?;
        self.resolve(py, future)
    }

    /// For what is written one way with threads, and another with asyncio.
    pub fn check_style(&self, is_async: bool, keyword: &str) -> PyResult<()> {
        let advice =
            if self.is_async { "for asyncio, so use `async " } else { "for threads, so use `" };
        let wrong = || {
            pyo3::exceptions::PyTypeError::new_err(format!(
                "the store was opened {advice}{keyword}`"
            ))
        };
        (is_async == self.is_async).then_some(()).ok_or_else(wrong)
    }
}

/// Python's `None`, where `()` would be an empty tuple.
pub const NOTHING: Option<bool> = None;

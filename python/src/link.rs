//! What all handles of one store share, and the ways in which they make a call.

use crate::awaitable::{Pending, Returned, Value, block_on, coroutine, on_own_thread};
use crate::error::{convert, in_transaction, raise};
use crate::process::OfProcess;
use crate::server::Listener;
use crate::taking::Interrupted;
use crate::transaction::Level;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};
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
    /// A `ContextVar` with the level that a thread or task has last entered.
    pub context: Py<PyAny>,
    /// The thread of each level that is open.
    pub transactions: Mutex<Vec<ThreadId>>,
    /// What a child of `fork` must let go of: a `streamlog._fork.Held`.
    pub held: Py<PyAny>,
}

#[pyclass(module = "streamlog._native", frozen)]
pub struct Entered(pub Arc<Level>);

impl Link {
    /// Fails after closing, and in a child of `fork`.
    pub fn store(&self) -> PyResult<&Store> {
        let open = self.open.get()?;
        if self.is_closed.load(Relaxed) { Err(convert(Error::Closed)) } else { Ok(&open.store) }
    }

    pub fn transaction(&self, py: Python<'_>) -> PyResult<Option<Arc<Level>>> {
        if self.transactions.lock().is_empty() {
            return Ok(None);
        }
        let entered = self.context.bind(py).call_method1(intern!(py, "get"), (py.None(),))?;
        let level = entered.cast::<Entered>().map_or(Ok(None), |own| own.get().0.current())?;
        if level.is_none()
            && !self.is_async
            && self.transactions.lock().contains(&thread::current().id())
        {
            let why = "another task of this thread has a transaction open, and waiting would stop it. \
                       Tasks need a store from streamlog.aio.open()";
            return Err(raise("TransactionError", why));
        }
        Ok(level)
    }

    /// Gives the result of the future that `begin` makes, or a coroutine for that.
    pub fn resolve<T: Value, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        py: Python<'_>,
        begin: impl FnOnce(&Self, Python<'_>) -> PyResult<F> + Send + 'static,
    ) -> Returned {
        if self.is_async {
            let link = Arc::clone(self);
            coroutine(py, move |py| begin(&link, py))
        } else {
            block_on(py, begin(self, py)?)?.into_py_any(py)
        }
    }

    /// For a call that waits only for the disk.
    pub fn call<T: Value>(
        self: &Arc<Self>,
        py: Python<'_>,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Returned {
        self.store()?;
        if !self.is_async && self.transaction(py)?.is_none() {
            return py.detach(call).map_err(convert)?.into_py_any(py);
        }
        self.resolve(py, |link, py| {
            Ok(match link.transaction(py)? {
                Some(level) => level.call(call),
                None => Box::pin(link.store()?.submit(|_| call())) as Pending<T>,
            })
        })
    }

    /// Likewise, for one that gives `None`.
    pub fn run(
        self: &Arc<Self>,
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
            true => coroutine(py, |_| Ok(on_own_thread(|| call().map(|()| NOTHING)))),
            false => py.detach(call).map_err(convert).map(|()| py.None()),
        }
    }

    /// For a call that waits for entries.
    pub fn wait<T: Value>(
        self: &Arc<Self>,
        py: Python<'_>,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Returned {
        self.store()?;
        self.resolve(py, |link, py| link.check_outside_transaction(py).map(|()| future))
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

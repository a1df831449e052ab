//! A transaction's `with` block.

use crate::awaitable::{Pending, Returned, glue};
use crate::error::raise;
use crate::link::{Entered, Link, NOTHING};
use crate::process::OfProcess;
use crate::transaction::Level;
use parking_lot::Mutex;
use pyo3::exceptions::{PyGeneratorExit, PyRuntimeWarning};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::sync::Arc;
use std::thread::{self, ThreadId};

struct Open {
    level: Arc<Level>,
    ending: Pending<()>,
    thread: ThreadId,
}

/// A `with` block that is one commit. See Store.transaction().
#[pyclass(module = "streamlog", frozen)]
pub struct Transaction {
    open: OfProcess<Mutex<Option<Open>>>,
    link: Arc<Link>,
    store: Py<PyAny>,
}

impl Transaction {
    pub fn new(link: Arc<Link>, store: Py<PyAny>) -> Self {
        Self { open: OfProcess::new(Mutex::default()), link, store }
    }

    fn enter(&self, py: Python<'_>, is_async: bool) -> PyResult<()> {
        let (link, open) = (&self.link, self.open.get()?);
        link.check_style(is_async, "with")?;
        if open.lock().is_some() {
            return Err(raise("TransactionError", "this transaction is open already"));
        }
        let (level, ending) = match link.transaction(py)? {
            Some(outer) => outer.nest()?,
            None => Level::begin(link.store()?),
        };
        let (entered, thread) = (Entered(Arc::clone(&level)), thread::current().id());
        link.transactions.lock().push(thread);
        *open.lock() = Some(Open { level, ending, thread });
        link.context.call_method1(py, "set", (entered,)).map(drop)
    }

    fn end(&self, commits: bool) -> PyResult<Option<Pending<()>>> {
        let open = self.open.get().ok().and_then(|open| open.lock().take());
        let Some(Open { level, ending, thread }) = open else { return Ok(None) };
        self.link.transactions.lock().extract_if(.., |other| *other == thread).next();
        level.end(commits).map(|()| Some(ending))
    }

    fn exit(&self, py: Python<'_>, exception: &Bound<'_, PyTuple>) -> Returned {
        let kind = exception.get_item(0)?;
        let ending = self.end(kind.is_none())?;
        if kind.is(py.get_type::<PyGeneratorExit>()) {
            let why = c"a generator was closed inside a transaction. That undoes all calls since it began, its caller's too";
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), why, 1)?;
        }
        let ended = async {
            if let Some(ending) = ending { ending.await.map(|()| NOTHING) } else { Ok(NOTHING) }
        };
        self.link.resolve(py, |_, _| Ok(ended))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // Otherwise closing the store would wait for it.
        drop(self.end(false));
    }
}

#[pymethods]
impl Transaction {
    fn __enter__(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.enter(py, false).map(|()| self.store.clone_ref(py))
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python<'_>, exception: &Bound<'_, PyTuple>) -> Returned {
        self.exit(py, exception)
    }

    fn __aenter__(&self, py: Python<'_>) -> Returned {
        self.enter(py, true)?;
        Ok(glue(py, "ready")?.call1((&self.store,))?.unbind())
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__(&self, py: Python<'_>, exception: &Bound<'_, PyTuple>) -> Returned {
        self.exit(py, exception)
    }
}

//! Waiting for a future: from a thread, which still hears Ctrl-C, or from an event loop, which is woken
//! through a descriptor.

use crate::error::convert;
use crate::process::OfProcess;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use streamlog::{Error, Result};

/// How soon a waiting thread notices a signal.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);

/// A value, or with asyncio a coroutine that gives it.
pub type Returned = PyResult<Py<PyAny>>;

pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// What a call can give to Python, from any thread.
pub trait Value: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Value for T {}

/// A function of `streamlog._glue`.
pub fn glue<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE
        .get_or_try_init(py, || py.import("streamlog._glue").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// An exception from a signal's handler drops the future.
pub fn block_on<T: Send>(
    py: Python<'_>,
    future: impl Future<Output = Result<T>> + Send,
) -> PyResult<T> {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        // No poll follows the sleep: a signal that came first would make Python discard its result.
        let wait = || {
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_pending() {
                thread::park_timeout(SIGNAL_DELAY);
            }
            poll
        };
        match py.detach(wait) {
            Poll::Ready(result) => return result.map_err(convert),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// Like any coroutine, it does nothing until it is awaited: only then is `begin` called. Cancelling it
/// drops the future.
pub fn coroutine<T: Value, F: Future<Output = Result<T>> + Send + 'static>(
    py: Python<'_>,
    begin: impl FnOnce(Python<'_>) -> PyResult<F> + Send + 'static,
) -> Returned {
    let begin = |py: Python<'_>| {
        let (future, reply) =
            (begin(py)?, |value: T| Box::new(|py: Python<'_>| value.into_py_any(py)) as Reply);
        Ok(Box::pin(async move { future.await.map(reply) }) as Pending<Reply>)
    };
    let operation = Operation(OfProcess::new(Mutex::new(Some(Stage::New(Box::new(begin))))));
    Ok(glue(py, "wait")?.call1((operation,))?.unbind())
}

/// For work that would hold up the store's own thread.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    let started = thread::Builder::new().spawn(|| drop(done.send(work())));
    started.map_err(|_| Error::InvalidArgument("the system allows no more threads"))?;
    result.await.map_err(|_| Error::Internal("a call has panicked"))?
}

type Reply = Box<dyn for<'py> FnOnce(Python<'py>) -> Returned + Send>;
type Begin = Box<dyn FnOnce(Python<'_>) -> PyResult<Pending<Reply>> + Send>;

enum Stage {
    New(Begin),
    Begun(Pending<Reply>),
}

#[pyclass(module = "streamlog._native", frozen)]
pub struct Operation(OfProcess<Mutex<Option<Stage>>>);

#[pymethods]
impl Operation {
    /// Its result in a tuple, or None after arranging that `notifier` will give `token`.
    fn poll(
        &self,
        py: Python<'_>,
        notifier: &Notifier,
        token: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        let waker = Waker::from(Arc::new(Token(Arc::clone(&notifier.0), token)));
        let stage = self.0.get()?.lock().take();
        let mut future = match stage.ok_or_else(|| convert(Error::Closed))? {
            Stage::New(begin) => begin(py)?,
            Stage::Begun(future) => future,
        };
        let Poll::Ready(reply) = future.as_mut().poll(&mut Context::from_waker(&waker)) else {
            *self.0.get()?.lock() = Some(Stage::Begun(future));
            return Ok(None);
        };
        reply.map_err(convert)?(py).map(|value| Some((value,)))
    }

    fn close(&self) {
        drop(self.0.get().map(|task| task.lock().take()));
    }
}

struct Pipe {
    tokens: Mutex<Vec<u64>>,
    /// They are closed together, so that a late wake meets no broken pipe.
    ends: (UnixStream, UnixStream),
}

struct Token(Arc<Pipe>, u64);

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        let mut tokens = self.0.tokens.lock();
        tokens.push(self.1);
        if tokens.len() == 1 {
            drop(tokens);
            // If that fails, there is much to read already.
            drop((&self.0.ends.1).write(&[0]));
        }
    }
}

/// One for each event loop. Its descriptor is readable while it has tokens.
#[pyclass(module = "streamlog._native", frozen)]
pub struct Notifier(Arc<Pipe>);

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> PyResult<Self> {
        let ends = UnixStream::pair()?;
        ends.0.set_nonblocking(true).and(ends.1.set_nonblocking(true))?;
        Ok(Self(Arc::new(Pipe { tokens: Mutex::default(), ends })))
    }

    fn fileno(&self) -> RawFd {
        self.0.ends.0.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        drop((&self.0.ends.0).read(&mut [0; 64]));
        std::mem::take(&mut self.0.tokens.lock())
    }
}

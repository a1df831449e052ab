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
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        let wait = || match poll() {
            Poll::Pending => {
                thread::park_timeout(SIGNAL_DELAY);
                poll()
            }
            ready => ready,
        };
        match py.detach(wait) {
            Poll::Ready(result) => return result.map_err(convert),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// Like any coroutine, it does nothing until it is awaited. Cancelling it drops the future.
pub fn coroutine<T: Value>(
    py: Python<'_>,
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Returned {
    let future = async {
        future.await.map(|value| Box::new(|py: Python<'_>| value.into_py_any(py)) as Reply)
    };
    let operation = Operation(OfProcess::new(Mutex::new(Some(Box::pin(future)))));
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
type Task = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;

#[pyclass(module = "streamlog._native", frozen)]
pub struct Operation(OfProcess<Mutex<Option<Task>>>);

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
        let poll = self
            .0
            .get()?
            .lock()
            .as_mut()
            .map(|task| task.as_mut().poll(&mut Context::from_waker(&waker)));
        match poll.unwrap_or(Poll::Ready(Err(Error::Closed))) {
            Poll::Ready(reply) => reply.map_err(convert)?(py).map(|value| Some((value,))),
            Poll::Pending => Ok(None),
        }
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

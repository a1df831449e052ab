//! The library's worker, with a handler in Python. Its loop hands each job out and waits for the
//! verdict, and `_glue.py` calls the handler in between.

use crate::awaitable::{Returned, glue};
use crate::convert::Span;
use crate::entry::Entry;
use crate::error::invalid;
use crate::link::Link;
use crate::process::OfProcess;
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use streamlog::{Job, Result, Stopper, Verdict};
use tokio::sync::oneshot;

/// Runs a handler for each of a consumer's entries. See Consumer.worker().
#[pyclass(module = "streamlog", frozen)]
pub struct Worker {
    /// Until it is run.
    inner: OfProcess<(Stopper, Mutex<Option<streamlog::Worker>>)>,
    link: Arc<Link>,
    consumer: String,
}

impl Worker {
    pub fn new(worker: streamlog::Worker, link: Arc<Link>, consumer: String) -> Self {
        Self { inner: OfProcess::new((worker.stopper(), Mutex::new(Some(worker)))), link, consumer }
    }
}

#[pymethods]
impl Worker {
    /// Calls handler(entry) for each entry until stop(), and acknowledges it if that returns.
    ///
    /// After an exception, which is logged, the entry comes back later. Raise Retry to say when, or Reject
    /// to make it a dead letter. With asyncio the handler is a coroutine function, and up to concurrency
    /// entries are under way at once.
    #[pyo3(signature = (handler, *, concurrency=1))]
    fn run(&self, handler: &Bound<'_, PyAny>, concurrency: usize) -> Returned {
        let (py, link) = (handler.py(), Arc::clone(&self.link));
        glue(py, "check_handler")?.call1((handler, link.is_async))?;
        if concurrency != 1 && !link.is_async {
            return Err(invalid("concurrency needs asyncio; with threads, run a worker on each"));
        }
        let worker =
            self.inner.get()?.1.lock().take().ok_or_else(|| invalid("a worker runs only once"))?;
        let handed = Arc::<Mutex<VecDeque<_>>>::default();
        let outbox = Arc::clone(&handed);
        let hand_out = move |job: Job| {
            let (verdict, heard) = oneshot::channel();
            outbox.lock().push_back((
                Entry::delivered(job.entry, job.prior_deliveries),
                Attempt(Mutex::new(Some(verdict))),
            ));
            async { heard.await.unwrap_or(Ok(Verdict::Settled)) }
        };
        let running: Running = match concurrency {
            // This one lets an acknowledgement share the sync of the next job's start.
            1 => Box::pin(worker.run_async_with(hand_out)),
            _ => Box::pin(worker.run_concurrently(concurrency, hand_out)),
        };
        let run = glue(py, if link.is_async { "work_async" } else { "work" })?;
        Ok(run
            .call1((
                Jobs {
                    running: OfProcess::new(Arc::new(Mutex::new(Some(running)))),
                    handed,
                    link,
                    consumer: self.consumer.clone(),
                },
                handler,
            ))?
            .unbind())
    }

    /// Has run() return once the entries that it is on are done. Any thread, handler or signal handler
    /// can call this.
    fn stop(&self) -> PyResult<()> {
        self.inner.get().map(|(stopper, _)| stopper.stop())
    }
}

type Running = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

#[pyclass(module = "streamlog._native", frozen)]
pub struct Jobs {
    running: OfProcess<Arc<Mutex<Option<Running>>>>,
    handed: Arc<Mutex<VecDeque<(Entry, Attempt)>>>,
    /// For the log.
    #[pyo3(get)]
    consumer: String,
    link: Arc<Link>,
}

#[pymethods]
impl Jobs {
    /// Drives the worker up to its next job, or gives None at its end.
    fn next(&self, py: Python<'_>) -> Returned {
        let (running, handed) = (Arc::clone(self.running.get()?), Arc::clone(&self.handed));
        let next = poll_fn(move |context| {
            let mut running = running.lock();
            let ended =
                running.as_mut().map_or(Poll::Ready(Ok(())), |own| own.as_mut().poll(context));
            running.take_if(|_| ended.is_ready());
            match (ended?, handed.lock().pop_front()) {
                (Poll::Pending, None) => Poll::Pending,
                (_, job) => Poll::Ready(Ok(job)),
            }
        });
        self.link.wait(py, next)
    }

    /// What it has taken and not finished stays pending.
    fn close(&self) {
        drop(self.running.get().map(|running| running.lock().take()));
    }
}

/// How one call of the handler has ended.
#[pyclass(module = "streamlog._native", frozen)]
pub struct Attempt(Mutex<Option<oneshot::Sender<Result<Verdict, String>>>>);

impl Attempt {
    fn end(&self, verdict: Result<Verdict, String>) {
        drop(self.0.lock().take().map(|heard| heard.send(verdict)));
    }
}

#[pymethods]
impl Attempt {
    fn done(&self) {
        self.end(Ok(Verdict::Done));
    }

    fn retry(&self, delay: Span) {
        self.end(Ok(Verdict::RetryAfter(delay.0)));
    }

    fn reject(&self, reason: String) {
        self.end(Ok(Verdict::Dead(reason)));
    }

    fn fail(&self) {
        self.end(Err("its handler raised an exception".into()));
    }
}

//! A consumer's handle.

use crate::awaitable::{Pending, Returned, Value};
use crate::convert::{Backoff, Given, Span, Text};
use crate::entry::Entry;
use crate::error::in_transaction;
use crate::id::StreamId;
use crate::id_args::{Id, Ids};
use crate::link::Link;
use crate::taking::Taking;
use crate::worker::Worker;
use pyo3::prelude::*;
use std::sync::Arc;
use streamlog::{AutoClaim, Claim, Delivery, Fetch, Nack, Read, Result};

/// A name that owns some of a group's pending entries.
#[pyclass(module = "streamlog", frozen)]
pub struct Consumer {
    pub inner: streamlog::Consumer,
    pub link: Arc<Link>,
}

fn entries(deliveries: Vec<Delivery>) -> Vec<Entry> {
    deliveries
        .into_iter()
        .filter_map(|own| Some(Entry::delivered(own.entry?, own.prior_deliveries)))
        .collect()
}

impl Consumer {
    fn call<T: Value>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(streamlog::Consumer) -> Result<T> + Send + 'static,
    ) -> Returned {
        let consumer = self.inner.clone();
        self.link.call(py, || call(consumer))
    }
}

#[pymethods]
impl Consumer {
    /// Its name.
    #[getter]
    fn name(&self) -> Text {
        Text(self.inner.name().clone())
    }

    /// Takes up to count entries that the group has not been given yet. They are pending until they are
    /// acknowledged, unless no_ack is set.
    ///
    /// If there are none, it waits for up to block; math.inf is for ever. With claim_after, it first takes
    /// over those that have been pending for that long. If it is cancelled just as entries come, this
    /// consumer's next read gives them.
    #[pyo3(signature = (*, count=100, block=None, claim_after=None, no_ack=false))]
    fn read(
        &self,
        py: Python<'_>,
        count: usize,
        block: Option<Span>,
        claim_after: Option<Span>,
        no_ack: bool,
    ) -> Returned {
        let read = Read::new()
            .count(count)
            .given(claim_after.map(|idle| idle.0), Read::claim)
            .when(no_ack, Read::no_ack);
        let (store, interrupted) = (self.link.store()?, &self.link.open.get()?.interrupted);
        let fetch = move |own: streamlog::Consumer| own.fetch(Fetch::New, read).map(entries);
        // A thread is quicker by itself than through the store's.
        if !self.link.is_async
            && !interrupted.has(&self.inner)
            && self.link.transaction(py)?.is_none()
        {
            let found = self.call(py, fetch)?;
            if block.is_none() || found.is_truthy(py)? {
                return Ok(found);
            }
        }
        let taking = Taking {
            store: store.clone(),
            consumer: self.inner.clone(),
            interrupted: Arc::clone(interrupted),
            read: read.given(block.map(|block| block.0), Read::block),
            count: count.max(1),
            no_ack,
        };
        self.link.resolve(py, move |link, py| match link.transaction(py)? {
            Some(_) if block.is_some() => Err(in_transaction()),
            Some(level) => Ok(level.call(move || fetch(taking.consumer))),
            None => Ok(Box::pin(async { taking.take().await.map(entries) }) as Pending<_>),
        })
    }

    /// Its own pending entries again, as after a restart. It leaves out those that have been removed.
    #[pyo3(signature = (*, after=None, count=100))]
    fn read_pending(&self, py: Python<'_>, after: Option<Id>, count: usize) -> Returned {
        self.call(py, move |own| {
            let mut after = after.map(|id| id.0).unwrap_or_default();
            // An empty list must mean the end, even behind a page of removed entries.
            loop {
                let page = own.fetch(Fetch::History(after), Read::new().count(count))?;
                match page.last().filter(|_| page.iter().all(|delivery| delivery.entry.is_none())) {
                    Some(last) => after = last.id,
                    None => return Ok(entries(page)),
                }
            }
        })
    }

    /// Takes over those of these pending entries that have been idle for min_idle, and returns them.
    #[pyo3(signature = (ids, *, min_idle))]
    fn claim(&self, py: Python<'_>, ids: Ids, min_idle: Span) -> Returned {
        self.call(py, move |own| {
            Ok(Vec::from_iter(
                own.claim(ids.0, Claim::new(min_idle.0))?.into_iter().map(Entry::from),
            ))
        })
    }

    /// Takes over up to count of the group's pending entries that have been idle for min_idle.
    #[pyo3(signature = (*, min_idle, count=100))]
    fn auto_claim(&self, py: Python<'_>, min_idle: Span, count: usize) -> Returned {
        self.call(py, move |own| {
            // An empty list must mean that there are none, however many are not idle.
            let mut options = AutoClaim::new(min_idle.0).count(count);
            loop {
                let found = own.auto_claim(options)?;
                match found.next.filter(|_| found.claimed.is_empty()) {
                    Some(next) => options = options.start(next),
                    None => return Ok(Vec::from_iter(found.claimed.into_iter().map(Entry::from))),
                }
            }
        })
    }

    /// Gives up those of these entries that it still owns, and tells how many.
    ///
    /// They come back after delay. Without one, they come back after the group's backoff if it has a
    /// delivery rule, and otherwise are left for any claim.
    #[pyo3(signature = (ids, *, delay=None))]
    fn nack(&self, py: Python<'_>, ids: Ids, delay: Option<Span>) -> Returned {
        self.call(py, move |own| {
            own.nack(ids.0, delay.map_or(Nack::fail(), |delay| Nack::retry_after(delay.0)))
        })
    }

    /// Restarts the clock of those of these entries that it still owns, and returns their IDs.
    fn touch(&self, py: Python<'_>, ids: Ids) -> Returned {
        self.call(py, move |own| Ok(Vec::from_iter(own.touch(ids.0)?.into_iter().map(StreamId))))
    }

    /// Makes a dead letter of an entry now. Returns False if it no longer owns that.
    fn reject(&self, py: Python<'_>, id: Id, reason: String) -> Returned {
        self.call(py, move |own| own.reject(id.0, &reason))
    }

    /// Releases its pending entries to the group, deletes it, and tells how many it had.
    fn retire(&self, py: Python<'_>) -> Returned {
        self.call(py, |own| own.retire())
    }

    /// A loop that takes this consumer's unfinished entries, then those that others have left, then new
    /// ones. Give each worker its own consumer, and the same one after a restart.
    ///
    /// It takes over entries that have been pending for claim_after, by default 30 seconds or the group's
    /// ack_wait. A job that fails comes back after a backoff. A heartbeat keeps a long job its own.
    #[pyo3(signature = (*, claim_after=None, prefetch=1, backoff=None, jitter=false, heartbeat=None))]
    fn worker(
        &self,
        py: Python<'_>,
        claim_after: Option<Span>,
        prefetch: usize,
        backoff: Option<Backoff>,
        jitter: bool,
        heartbeat: Option<Span>,
    ) -> PyResult<Worker> {
        self.link.store()?;
        let worker = (self.inner.worker().prefetch(prefetch))
            .given(claim_after.map(|idle| idle.0), streamlog::Worker::claim_after)
            .given(backoff, |worker, Backoff(first, max)| worker.backoff(first, max))
            .when(jitter, streamlog::Worker::jitter)
            .given(heartbeat.map(|interval| interval.0), streamlog::Worker::heartbeat);
        Ok(Worker::new(worker, Arc::clone(&self.link), self.__repr__(py)?))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let group = self.inner.group();
        let [name, group, stream] = [self.inner.name(), group.name(), group.stream().name()]
            .map(|name| Text::repr(py, name));
        Ok(format!("<Consumer {} in {} of {}>", name?, group?, stream?))
    }
}

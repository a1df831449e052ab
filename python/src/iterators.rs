//! Iterators over entries: a range that is read a page at a time, and followers that wait for more.

use crate::awaitable::{Returned, glue};
use crate::convert::{Record, Text};
use crate::entry::Entry;
use crate::error::raise;
use crate::link::Link;
use crate::process::OfProcess;
use crate::transaction::Level;
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::collections::VecDeque;
use std::ops::Bound as Limit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use streamlog::{FeedEvent, FeedItem, Result, StreamId};

/// Pages double up to these, so that taking only the first entry reads little.
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 1 << 20;

pub struct Source {
    pub stream: streamlog::Stream,
    pub ids: (Limit<StreamId>, Limit<StreamId>),
    pub left: usize,
    pub is_reversed: bool,
    pub range: Option<streamlog::Range>,
    pub page: usize,
}

struct Pages {
    source: Mutex<Source>,
    /// An error comes after the entries before it.
    read: Mutex<VecDeque<Result<streamlog::Entry>>>,
    /// Whether a call has waited for the sync of its snapshot. A task may be cancelled before that.
    is_durable: AtomicBool,
}

impl Pages {
    /// Reads the next page, unless another thread has. Tells whether there is anything to take.
    fn fill(&self) -> Result<bool> {
        let Source { stream, ids, left, is_reversed, range, page } = &mut *self.source.lock();
        if !self.is_durable.load(Relaxed) {
            stream.exists()?;
        }
        if *left > 0 && self.read.lock().is_empty() {
            let own = if let Some(own) = range { own } else { range.insert(stream.range(*ids)?) };
            let (mut entries, mut bytes) = (VecDeque::new(), 0);
            while entries.len() < *page && bytes < PAGE_BYTES && *left > 0 {
                let next = if *is_reversed { own.next_back() } else { own.next() };
                *left = if next.is_some() { *left - 1 } else { 0 };
                bytes += next.iter().flatten().map(streamlog::Entry::reply_size).sum::<usize>();
                entries.extend(next);
            }
            (*self.read.lock(), *page) = (entries, PAGE_ENTRIES.min(*page * 2));
            // It would keep trimmed segments on the disk.
            range.take_if(|_| *left == 0);
        }
        Ok(!self.read.lock().is_empty())
    }
}

/// The entries of a range, as they were when the first was asked for. They are read as it goes.
#[pyclass(module = "streamlog", frozen)]
pub struct Range {
    pages: Arc<Pages>,
    /// The transaction in which its snapshot was taken.
    level: OnceLock<Option<Arc<Level>>>,
    link: Arc<Link>,
}

impl Range {
    pub fn new(source: Source, link: Arc<Link>) -> Self {
        let pages =
            Pages { source: source.into(), read: Mutex::default(), is_durable: false.into() };
        Self { pages: pages.into(), level: OnceLock::new(), link }
    }
}

#[pymethods]
impl Range {
    /// The next entry that has been read, or None.
    fn _take(&self, has_filled: bool) -> PyResult<Option<Entry>> {
        if has_filled {
            self.pages.is_durable.store(true, Relaxed);
        } else if !self.pages.is_durable.load(Relaxed) {
            return Ok(None);
        }
        if let Some(Some(level)) = self.level.get()
            && level.is_undone()
        {
            return Err(raise(
                "TransactionError",
                "the range was begun in a transaction that has been undone",
            ));
        }
        let next = self.pages.read.lock().pop_front();
        Ok(next.transpose().map_err(crate::error::convert)?.map(Entry::from))
    }

    fn _fill(&self, py: Python<'_>) -> Returned {
        self.link.store()?;
        let pages = Arc::clone(&self.pages);
        drop(self.level.set(self.link.transaction(py)?));
        self.link.call(py, move || pages.fill())
    }

    fn __iter__(own: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        own.get().link.check_style(false, "for").map(|()| own)
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Entry>> {
        let mut has_filled = false;
        loop {
            if let Some(entry) = self._take(has_filled)? {
                return Ok(Some(entry));
            }
            self.link.check_style(false, "for")?;
            py.check_signals()?;
            has_filled = self._fill(py)?.is_truthy(py)?;
            if !has_filled {
                return Ok(None);
            }
        }
    }

    fn __aiter__(own: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        own.get().link.check_style(true, "for").map(|()| own)
    }

    fn __anext__(own: Bound<'_, Self>) -> Returned {
        own.get().link.check_style(true, "for")?;
        Ok(glue(own.py(), "next_in_range")?.call1((own,))?.unbind())
    }
}

pub enum Followed {
    Stream(Box<streamlog::Follower>),
    Feed(streamlog::FeedFollower),
}

type FeedRecord = Record<(String, Option<Text>, Option<Entry>, u64)>;

pub fn feed_record(FeedItem { event, position, .. }: FeedItem) -> FeedRecord {
    let (stream, entry, missed) = match event {
        FeedEvent::Entry { stream, entry, .. } => (Some(Text(stream)), Some(entry.into()), 0),
        FeedEvent::Trimmed { stream, count, .. } => (Some(Text(stream)), None, count),
        FeedEvent::PointersTrimmed(count) => (None, None, count),
        _ => (None, None, 0),
    };
    Record("FeedItem", (position.to_string(), stream, entry, missed))
}

/// Gives what is there, and then waits for each new item. Cancelling loses none.
#[pyclass(module = "streamlog", frozen, generic)]
pub struct Follower {
    followed: OfProcess<Arc<tokio::sync::Mutex<Followed>>>,
    link: Arc<Link>,
}

#[derive(IntoPyObject)]
enum Item {
    Entry(Entry),
    Feed(FeedRecord),
}

impl Follower {
    pub fn new(followed: Followed, link: Arc<Link>) -> Self {
        Self { followed: OfProcess::new(Arc::new(followed.into())), link }
    }

    fn next(&self, py: Python<'_>, is_async: bool) -> Returned {
        self.link.check_style(is_async, "for")?;
        let followed = Arc::clone(self.followed.get()?);
        self.link.wait(py, async move {
            let next = match &mut *followed.lock().await {
                Followed::Stream(entries) => {
                    entries.next().await.map(|entry| entry.map(|entry| Item::Entry(entry.into())))
                }
                Followed::Feed(items) => {
                    items.next().await.map(|item| item.map(|item| Item::Feed(feed_record(item))))
                }
            };
            next.unwrap_or(Err(streamlog::Error::InvalidArgument(
                "the follower has ended with an error",
            )))
        })
    }
}

#[pymethods]
impl Follower {
    fn __iter__(own: Py<Self>) -> Py<Self> {
        own
    }

    fn __next__(&self, py: Python<'_>) -> Returned {
        self.next(py, false)
    }

    fn __aiter__(own: Py<Self>) -> Py<Self> {
        own
    }

    fn __anext__(&self, py: Python<'_>) -> Returned {
        self.next(py, true)
    }
}

//! A stream's handle.

use crate::awaitable::Returned;
use crate::convert::{self, Given, Moment, Record, Span, Text};
use crate::entry::Entry;
use crate::error::invalid;
use crate::fields::NewEntries;
use crate::group::{self, Group};
use crate::id::StreamId;
use crate::id_args::{After, Chosen, Id, Ids, LastId};
use crate::iterators::{Followed, Follower, Range, Source, feed_record};
use crate::link::Link;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use streamlog::{
    Append, Counters, Deletion, FeedPosition, Idempotency, Pattern, Read, Result, Retention, Start,
    Trim,
};

/// A handle to whichever stream has this name. Appending creates it, and one that does not exist reads
/// as empty.
#[pyclass(module = "streamlog", frozen)]
pub struct Stream {
    pub inner: streamlog::Stream,
    pub link: Arc<Link>,
}

fn trimming(
    max_len: Option<u64>,
    min_id: Option<Id>,
    approximate: bool,
    refs: &str,
) -> PyResult<Option<Trim>> {
    let (refs, rule) =
        (convert::refs(refs)?, max_len.map(Trim::max_len).xor(min_id.map(|id| Trim::min_id(id.0))));
    match rule.is_none() && max_len.is_some() {
        true => Err(invalid("give max_len or min_id, not both")),
        false => Ok(rule.map(|rule| rule.when(approximate, Trim::approximate).refs(refs))),
    }
}

fn feed_position(text: Option<&str>) -> PyResult<FeedPosition> {
    text.map_or(Ok(FeedPosition::START), |text| text.parse().map_err(invalid))
}

impl Stream {
    fn call<T: crate::awaitable::Value>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(streamlog::Stream) -> Result<T> + Send + 'static,
    ) -> Returned {
        let stream = self.inner.clone();
        self.link.call(py, || call(stream))
    }

    fn run(
        &self,
        py: Python<'_>,
        call: impl FnOnce(streamlog::Stream) -> Result<()> + Send + 'static,
    ) -> Returned {
        let stream = self.inner.clone();
        self.link.run(py, || call(stream))
    }
}

#[pymethods]
#[expect(clippy::too_many_arguments, reason = "they are keywords")]
impl Stream {
    /// Its name.
    #[getter]
    fn name(&self) -> Text {
        Text(self.inner.name().clone())
    }

    /// Appends an entry, and returns its ID. Like any call, it returns once its change is synced,
    /// unless it is in a transaction or the store has a sync_interval.
    ///
    /// fields is a mapping, or pairs, of str or bytes. With a producer, repeating the append with the
    /// same key, or without a key the same fields, adds nothing and gives the first ID. if_last_id and
    /// if_new raise ConflictError unless the stream is so. max_len or min_id trims in the same commit.
    #[pyo3(signature = (fields, *, id=None, producer=None, key=None, if_last_id=None, if_new=false, max_len=None, min_id=None, approximate=false, refs="keep"))]
    fn append(
        &self,
        fields: &Bound<'_, PyAny>,
        id: Option<Chosen>,
        producer: Option<Text>,
        key: Option<Text>,
        if_last_id: Option<Id>,
        if_new: bool,
        max_len: Option<u64>,
        min_id: Option<Id>,
        approximate: bool,
        refs: &str,
    ) -> Returned {
        let options = match (producer, key) {
            (Some(producer), Some(key)) => Append::new().idempotent(producer, key),
            (None, Some(_)) => return Err(invalid("a key needs a producer")),
            _ if if_new && if_last_id.is_some() => {
                return Err(invalid("give if_last_id or if_new, not both"));
            }
            (producer, None) => Append::new().given(producer, Append::idempotent_by_content),
        };
        let options = options
            .given(id, |options, id| options.id(id.0))
            .given(if_last_id, |options, id| options.if_last_id(id.0))
            .when(if_new, Append::if_new)
            .given(trimming(max_len, min_id, approximate, refs)?, Append::trim);
        let entry = NewEntries::one(fields, self.link.max_commit_size)?;
        self.call(fields.py(), move |stream| {
            Ok(StreamId(stream.append_with(entry.fields(), options)?.id))
        })
    }

    /// Appends entries in one commit, and returns their IDs.
    fn append_many(&self, entries: &Bound<'_, PyAny>) -> Returned {
        if entries.cast::<PyMapping>().is_ok() {
            return Err(convert::wrong_type(
                "a list of entries, where append() takes one",
                entries,
            ));
        }
        let mut all = NewEntries::new(self.link.max_commit_size);
        entries.try_iter()?.try_for_each(|fields| all.push(&fields?))?;
        self.call(entries.py(), move |stream| {
            Ok(Vec::from_iter(stream.append_many(all.iter())?.into_iter().map(StreamId)))
        })
    }

    /// An iterator over the entries from start, or above after, up to and including end.
    #[pyo3(signature = (start=None, end=None, *, after=None, count=None, reverse=false))]
    fn range(
        &self,
        start: Option<Id>,
        end: Option<LastId>,
        after: Option<Id>,
        count: Option<usize>,
        reverse: bool,
    ) -> PyResult<Range> {
        self.link.store()?;
        let first = match (start, after) {
            (Some(_), Some(_)) => return Err(invalid("give start or after, not both")),
            _ => start
                .map(|id| Included(id.0))
                .or(after.map(|id| Excluded(id.0)))
                .unwrap_or(Unbounded),
        };
        let (ids, left) =
            ((first, end.map_or(Unbounded, |id| Included(id.0))), count.unwrap_or(usize::MAX));
        let source = Source {
            stream: self.inner.clone(),
            ids,
            left,
            is_reversed: reverse,
            range: None,
            page: 8,
        };
        Ok(Range::new(source, Arc::clone(&self.link)))
    }

    /// The entry with this ID, or None.
    fn get(&self, py: Python<'_>, id: Id) -> Returned {
        self.call(py, move |stream| Ok(stream.get(id.0)?.map(Entry::from)))
    }

    /// Up to count entries above an ID, without a group. If there are none, it waits for up to block.
    #[pyo3(signature = (after, *, count=100, block=None))]
    fn read(&self, py: Python<'_>, after: After, count: usize, block: Option<Span>) -> Returned {
        let (read, stream) = (Read::new().count(count), self.inner.clone());
        let all = |range: streamlog::Range| {
            range.map(|entry| entry.map(Entry::from)).collect::<Result<Vec<_>>>()
        };
        let Some(Span(block)) = block else {
            return self.call(py, move |stream| all(stream.read(after.0, read)?));
        };
        self.link.wait(py, async move {
            let range = stream.submit_read(after.0, read.block(block)).await?;
            stream.submit(move |_| all(range)).await
        })
    }

    /// An endless iterator over the entries above an ID, which waits for each new one.
    #[pyo3(signature = (after=After(Start::Beginning)), text_signature = "($self, after='beginning')")]
    fn follow(&self, after: After) -> PyResult<Follower> {
        self.link.store()?;
        Ok(Follower::new(
            Followed::Stream(self.inner.follow(after.0).into()),
            Arc::clone(&self.link),
        ))
    }

    /// How many entries it has.
    fn length(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| stream.len())
    }

    /// Its last generated ID, which stays when that entry is removed. It is 0-0 if there is none.
    fn last_id(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| stream.last_id().map(StreamId))
    }

    /// Its counters and bounds. It must exist.
    fn info(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| {
            let info = stream.info()?;
            let ([last_id, max_deleted], expires_at) =
                ([info.last_id, info.max_deleted_id].map(StreamId), info.expires_at.map(Moment));
            let [first, last] =
                [info.first_entry, info.last_entry].map(|entry| entry.map(Entry::from));
            Ok(Record(
                "StreamInfo",
                (
                    info.len,
                    last_id,
                    max_deleted,
                    info.entries_added,
                    first,
                    last,
                    info.groups,
                    info.scheduled,
                    expires_at,
                ),
            ))
        })
    }

    /// Removes the oldest entries, down to max_len or below min_id, and tells how many.
    ///
    /// refs says what becomes of entries that groups refer to: "keep" leaves their IDs pending, "delete"
    /// drops those too, and "acked" leaves the entries that some group has not acknowledged.
    #[pyo3(signature = (*, max_len=None, min_id=None, approximate=false, refs="keep"))]
    fn trim(
        &self,
        py: Python<'_>,
        max_len: Option<u64>,
        min_id: Option<Id>,
        approximate: bool,
        refs: &str,
    ) -> Returned {
        let how = trimming(max_len, min_id, approximate, refs)?
            .ok_or_else(|| invalid("give max_len or min_id"))?;
        self.call(py, move |stream| stream.trim(how))
    }

    /// Deletes entries, and tells how many. refs is as for trim().
    #[pyo3(signature = (ids, *, refs="keep"))]
    fn delete_entries(&self, py: Python<'_>, ids: Ids, refs: &str) -> Returned {
        let refs = convert::refs(refs)?;
        self.call(py, move |stream| {
            Ok(stream
                .delete_entries_with(ids.0, refs)?
                .iter()
                .filter(|done| **done == Deletion::Deleted)
                .count())
        })
    }

    /// Sets the last generated ID, and the other two counters if they are given.
    #[pyo3(signature = (last_id, *, entries_added=None, max_deleted_id=None))]
    fn set_counters(
        &self,
        py: Python<'_>,
        last_id: Id,
        entries_added: Option<u64>,
        max_deleted_id: Option<Id>,
    ) -> Returned {
        let counters = Counters::new(last_id.0)
            .given(entries_added, Counters::entries_added)
            .given(max_deleted_id.map(|id| id.0), Counters::max_deleted_id);
        self.run(py, move |stream| stream.set_counters(counters))
    }

    /// Sets how long idempotency keys are kept, and how many for each producer. A change forgets all.
    #[pyo3(signature = (*, duration=None, max_keys=None))]
    fn set_idempotency(
        &self,
        py: Python<'_>,
        duration: Option<Span>,
        max_keys: Option<u32>,
    ) -> Returned {
        let settings = Idempotency::new()
            .given(duration.map(|span| span.0), Idempotency::duration)
            .given(max_keys, Idempotency::max_keys);
        self.run(py, move |stream| stream.set_idempotency(settings))
    }

    /// Replaces the rule by which its oldest entries go, or without arguments clears it. With acked,
    /// an entry stays until every group has acknowledged it, so max_len=0 then makes a queue. The stream
    /// must exist.
    #[pyo3(signature = (*, max_age=None, max_bytes=None, max_len=None, acked=false))]
    fn set_retention(
        &self,
        py: Python<'_>,
        max_age: Option<Span>,
        max_bytes: Option<u64>,
        max_len: Option<u64>,
        acked: bool,
    ) -> Returned {
        let mut rule = Retention::new();
        (rule.max_age, rule.max_bytes, rule.max_len, rule.acked) =
            (max_age.map(|age| age.0), max_bytes, max_len, acked);
        self.run(py, move |stream| {
            stream.set_retention(Some(rule).filter(|rule| *rule != Retention::new()))
        })
    }

    /// Its retention rule, or None.
    fn retention(&self, py: Python<'_>) -> Returned {
        let record = |rule: Retention| {
            Record("Retention", (rule.max_age.map(Span), rule.max_bytes, rule.max_len, rule.acked))
        };
        self.call(py, move |stream| Ok(stream.retention()?.map(record)))
    }

    /// Appends an entry at a time, or after a delay, exactly once. Returns a token for unschedule().
    #[pyo3(signature = (fields, *, at=None, delay=None))]
    fn schedule(
        &self,
        fields: &Bound<'_, PyAny>,
        at: Option<Moment>,
        delay: Option<Span>,
    ) -> Returned {
        let (py, entry) = (fields.py(), NewEntries::one(fields, self.link.max_commit_size)?);
        match (at, delay) {
            (Some(at), None) => self
                .call(py, move |stream| Ok(stream.schedule_at(at.0, entry.fields())?.to_string())),
            (None, Some(delay)) => self.call(py, move |stream| {
                Ok(stream.schedule_in(delay.0, entry.fields())?.to_string())
            }),
            _ => Err(invalid("give at or delay")),
        }
    }

    /// Cancels a scheduled entry. Returns False if it has been appended or cancelled already.
    fn unschedule(&self, py: Python<'_>, token: &str) -> Returned {
        let token = token.parse().map_err(|_| invalid("that is no token of schedule()"))?;
        self.call(py, move |stream| stream.unschedule(token))
    }

    /// The scheduled entries that are due soonest.
    #[pyo3(signature = (*, count=100))]
    fn scheduled(&self, py: Python<'_>, count: usize) -> Returned {
        let record = |own: streamlog::Scheduled| {
            Record("Scheduled", (own.token.to_string(), Moment(own.due), own.fields))
        };
        self.call(py, move |stream| {
            Ok(Vec::from_iter(stream.scheduled(count)?.into_iter().map(record)))
        })
    }

    /// Makes it a feed of the appends to all streams whose names match a pattern such as "user-*", in
    /// the order of their commits. None ends that.
    fn set_feed(&self, py: Python<'_>, pattern: Option<Text>) -> Returned {
        self.run(py, move |stream| stream.set_feed(pattern.map(Pattern::new)))
    }

    /// Up to count items of this feed, after the position of an earlier one. It does not wait.
    #[pyo3(signature = (after=None, *, count=100))]
    fn read_feed(&self, py: Python<'_>, after: Option<&str>, count: usize) -> Returned {
        let from = feed_position(after)?;
        self.call(py, move |stream| {
            Ok(Vec::from_iter(stream.read_feed(from, count)?.into_iter().map(feed_record)))
        })
    }

    /// An endless iterator over this feed's items, which waits for each new one.
    #[pyo3(signature = (after=None))]
    fn follow_feed(&self, after: Option<&str>) -> PyResult<Follower> {
        self.link.store()?;
        Ok(Follower::new(
            Followed::Feed(self.inner.follow_feed(feed_position(after)?)),
            Arc::clone(&self.link),
        ))
    }

    /// The position after all that this feed has now.
    fn feed_end(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| Ok(stream.feed_end()?.to_string()))
    }

    /// Creates a group, and the stream too if need be. A group that exists is left as it is.
    ///
    /// start is "beginning", "end", or the ID above which it reads.
    #[pyo3(signature = (name, start=After(Start::Beginning)), text_signature = "($self, name, start='beginning')")]
    fn ensure_group(&self, py: Python<'_>, name: Text, start: After) -> Returned {
        let link = Arc::clone(&self.link);
        self.call(py, move |stream| Ok(Group { inner: stream.ensure_group(name, start.0)?, link }))
    }

    /// Like ensure_group(), but raises ExistsError if the name is taken.
    #[pyo3(signature = (name, start=After(Start::Beginning)), text_signature = "($self, name, start='beginning')")]
    fn create_group(&self, py: Python<'_>, name: Text, start: After) -> Returned {
        let link = Arc::clone(&self.link);
        self.call(py, move |stream| Ok(Group { inner: stream.create_group(name, start.0)?, link }))
    }

    /// A handle to the group of that name. Whether it exists shows when it is used.
    fn group(&self, name: Text) -> Group {
        Group { inner: self.inner.group(name), link: Arc::clone(&self.link) }
    }

    /// Its groups, by name.
    fn groups(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| Ok(Vec::from_iter(stream.groups()?.into_iter().map(group::record))))
    }

    /// Whether it exists. A stream that has been emptied still does.
    fn exists(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| stream.exists())
    }

    /// Creates it, empty. Returns False if it exists already.
    fn create(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| stream.create())
    }

    /// Deletes it, with its groups. Returns False if it did not exist.
    fn delete(&self, py: Python<'_>) -> Returned {
        self.call(py, |stream| stream.delete_stream())
    }

    /// Gives it a new name. If that is taken, it raises ExistsError unless it may replace that stream.
    #[pyo3(signature = (name, *, replace=false))]
    fn rename(&self, py: Python<'_>, name: Text, replace: bool) -> Returned {
        self.run(py, move |stream| {
            if replace { stream.rename(name) } else { stream.rename_if_free(name) }.map(drop)
        })
    }

    /// Has it deleted at a time, or after a delay. Without either, takes that back. Returns False if
    /// there was nothing to change.
    #[pyo3(signature = (*, at=None, delay=None))]
    fn expire(&self, py: Python<'_>, at: Option<Moment>, delay: Option<Span>) -> Returned {
        self.call(py, move |stream| match (at, delay) {
            (Some(at), None) => stream.expire_at(at.0),
            (None, Some(delay)) => stream.expire_in(delay.0),
            (None, None) => stream.persist(),
            _ => Err(streamlog::Error::InvalidArgument("give at or delay, not both")),
        })
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        if self.link.is_async {
            return Err(PyTypeError::new_err(
                "the store was opened for asyncio, so await length()",
            ));
        }
        self.length(py)?.extract(py)
    }

    /// A handle is true even if its stream is empty.
    fn __bool__(&self) -> bool {
        true
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("<Stream {}>", Text::repr(py, self.inner.name())?))
    }
}

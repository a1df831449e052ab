//! A consumer group's handle.

use crate::awaitable::{Returned, Value};
use crate::consumer::Consumer;
use crate::convert::{self, Backoff, Given, Moment, Record, Span, Text, Texts};
use crate::error::invalid;
use crate::id::StreamId;
use crate::id_args::{After, Id, Ids};
use crate::link::Link;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::sync::Arc;
use streamlog::{DeadLetter, Deletion, DeliveryRule, GroupInfo, PendingFilter, Redrive, Result};

/// A consumer group. It hands each entry of its stream to one of its consumers, and keeps it pending
/// until it is acknowledged.
#[pyclass(module = "streamlog", frozen)]
pub struct Group {
    pub inner: streamlog::Group,
    pub link: Arc<Link>,
}

pub fn record(info: GroupInfo) -> impl Value {
    let GroupInfo {
        name,
        consumers,
        pending,
        cursor,
        entries_read,
        backlog,
        waiting,
        dead,
        missed,
        is_paused,
        ..
    } = info;
    Record(
        "GroupInfo",
        (
            Text(name),
            consumers,
            pending,
            StreamId(cursor),
            entries_read,
            backlog,
            waiting,
            dead,
            missed,
            is_paused,
        ),
    )
}

impl Group {
    fn call<T: Value>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(streamlog::Group) -> Result<T> + Send + 'static,
    ) -> Returned {
        let group = self.inner.clone();
        self.link.call(py, || call(group))
    }

    fn run(
        &self,
        py: Python<'_>,
        call: impl FnOnce(streamlog::Group) -> Result<()> + Send + 'static,
    ) -> Returned {
        let group = self.inner.clone();
        self.link.run(py, || call(group))
    }
}

#[pymethods]
impl Group {
    /// Its name.
    #[getter]
    fn name(&self) -> Text {
        Text(self.inner.name().clone())
    }

    /// A handle to the consumer of that name, which comes to exist when it first reads or claims.
    fn consumer(&self, name: Text) -> Consumer {
        Consumer { inner: self.inner.consumer(name), link: Arc::clone(&self.link) }
    }

    /// Acknowledges entries, and tells how many were pending. It takes entries or IDs, one or many.
    fn ack(&self, py: Python<'_>, ids: Ids) -> Returned {
        self.call(py, |group| group.ack(ids.0))
    }

    /// Acknowledges entries and deletes them, and tells how many it has deleted. With refs="acked", an
    /// entry stays until the other groups have acknowledged it too.
    #[pyo3(signature = (ids, *, refs="keep"))]
    fn ack_and_delete(&self, py: Python<'_>, ids: Ids, refs: &str) -> Returned {
        let refs = convert::refs(refs)?;
        self.call(py, move |group| {
            Ok(group
                .ack_and_delete(ids.0, refs)?
                .iter()
                .filter(|done| **done == Deletion::Deleted)
                .count())
        })
    }

    /// Its pending entries, by ID.
    #[pyo3(signature = (*, after=None, count=None, consumer=None, min_idle=None))]
    fn pending(
        &self,
        py: Python<'_>,
        after: Option<Id>,
        count: Option<usize>,
        consumer: Option<Text>,
        min_idle: Option<Span>,
    ) -> Returned {
        let filter = PendingFilter::new()
            .given(after, |filter, id| {
                filter.range((std::ops::Bound::Excluded(id.0), std::ops::Bound::Unbounded))
            })
            .given(count, PendingFilter::count)
            .given(consumer, PendingFilter::consumer)
            .given(min_idle.map(|idle| idle.0), PendingFilter::min_idle);
        let record = |own: streamlog::PendingEntry| {
            Record(
                "PendingEntry",
                (StreamId(own.id), own.consumer.map(Text), Span(own.idle), own.deliveries),
            )
        };
        self.call(py, move |group| {
            Ok(Vec::from_iter(group.pending(filter)?.into_iter().map(record)))
        })
    }

    /// Moves its cursor, back to replay or forward to skip. Pending entries stay as they are.
    ///
    /// to is "beginning", "end", the ID above which it then reads, or a datetime from which it does.
    #[pyo3(signature = (to, *, entries_read=None))]
    fn set_cursor(&self, py: Python<'_>, to: After, entries_read: Option<u64>) -> Returned {
        let cursor = entries_read.map_or(to.0.into(), |count| to.0.entries_read(count));
        self.run(py, move |group| group.set_cursor(cursor))
    }

    /// Has an entry that fails after max_deliveries go to the stream target. Without arguments, ends that.
    #[pyo3(signature = (target=None, *, max_deliveries=None))]
    fn set_dead_letter(
        &self,
        py: Python<'_>,
        target: Option<Text>,
        max_deliveries: Option<u64>,
    ) -> Returned {
        if target.is_some() != max_deliveries.is_some() {
            return Err(invalid("give both target and max_deliveries, or neither"));
        }
        self.run(py, move |group| {
            group.set_dead_letter(
                max_deliveries.zip(target).map(|(most, target)| DeadLetter::new(most, target)),
            )
        })
    }

    /// Its dead-letter rule, or None.
    fn dead_letter(&self, py: Python<'_>) -> Returned {
        self.call(py, |group| {
            Ok(group
                .dead_letter()?
                .map(|rule| Record("DeadLetter", (Text(rule.target), rule.max_deliveries))))
        })
    }

    /// Gives this group its dead letters again, and tells how many. One whose original has gone is
    /// appended anew, which needs to_all_groups if other groups would see it.
    #[pyo3(signature = (*, count=None, to_all_groups=false))]
    fn redrive(&self, py: Python<'_>, count: Option<u64>, to_all_groups: bool) -> Returned {
        let options =
            Redrive::new().given(count, Redrive::count).when(to_all_groups, Redrive::to_all_groups);
        self.call(py, move |group| group.redrive(options))
    }

    /// Replaces its delivery rule, or without arguments clears it.
    ///
    /// An entry fails after ack_wait, and comes back after a backoff that doubles from its first value
    /// to its second. Entries with the same value in the field order_by come one at a time. A filter such
    /// as {"kind": ["paid", "sent"]} passes over all others.
    #[pyo3(signature = (*, ack_wait=None, backoff=None, order_by=None, filter=None))]
    fn set_delivery(
        &self,
        py: Python<'_>,
        ack_wait: Option<Span>,
        backoff: Option<Backoff>,
        order_by: Option<Text>,
        filter: Option<HashMap<Text, Texts>>,
    ) -> Returned {
        if filter.as_ref().is_some_and(|filter| filter.len() != 1) {
            return Err(invalid("a filter has exactly one field"));
        }
        let rule = DeliveryRule::new()
            .given(ack_wait.map(|wait| wait.0), DeliveryRule::ack_wait)
            .given(backoff, |rule, Backoff(first, max)| rule.backoff(first, max))
            .given(order_by, DeliveryRule::order_by)
            .given(filter.into_iter().flatten().next(), |rule, (field, values)| {
                rule.filter(field, values.0)
            });
        self.run(py, move |group| {
            group.set_delivery(Some(rule).filter(|rule| *rule != DeliveryRule::new()))
        })
    }

    /// Its delivery rule, or None.
    fn delivery(&self, py: Python<'_>) -> Returned {
        let record = |DeliveryRule { ack_wait, backoff, order_by, filter, .. }| {
            let filter = filter.map(|filter| {
                HashMap::from([(
                    Text(filter.field),
                    Vec::from_iter(filter.values.into_iter().map(Text)),
                )])
            });
            Record(
                "DeliveryRule",
                (
                    ack_wait.map(Span),
                    backoff.map(|own| (Span(own.first), Span(own.max))),
                    order_by.map(Text),
                    filter,
                ),
            )
        };
        self.call(py, move |group| Ok(group.delivery()?.map(record)))
    }

    /// Has it deliver nothing until resume().
    fn pause(&self, py: Python<'_>) -> Returned {
        self.run(py, |group| group.pause())
    }

    /// Ends a pause.
    fn resume(&self, py: Python<'_>) -> Returned {
        self.run(py, |group| group.resume())
    }

    /// Its position and counts.
    fn info(&self, py: Python<'_>) -> Returned {
        self.call(py, |group| group.info().map(record))
    }

    /// Its consumers, by name.
    fn consumers(&self, py: Python<'_>) -> Returned {
        let record = |own: streamlog::ConsumerInfo| {
            Record(
                "ConsumerInfo",
                (Text(own.name), own.pending, Moment(own.seen_at), own.active_at.map(Moment)),
            )
        };
        self.call(py, move |group| Ok(Vec::from_iter(group.consumers()?.into_iter().map(record))))
    }

    /// Whether it exists.
    fn exists(&self, py: Python<'_>) -> Returned {
        self.call(py, |group| group.exists())
    }

    /// Deletes it, with its consumers and pending entries. Returns False if it did not exist.
    fn delete(&self, py: Python<'_>) -> Returned {
        self.call(py, |group| group.delete())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!(
            "<Group {} of {}>",
            Text::repr(py, self.inner.name())?,
            Text::repr(py, self.inner.stream().name())?
        ))
    }
}

//! XSETID.

use super::txn::Txn;
use crate::format::effect::{Effect, StreamCounters};
use crate::types::{CounterConflict, Error, Name, Result, StreamId};

/// New values for [`Stream::set_counters`](crate::Stream::set_counters).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Counters {
    last_id: StreamId,
    entries_added: Option<u64>,
    max_deleted_id: StreamId,
}

impl Counters {
    /// Sets the last generated ID. It may go down, as far as the newest entry and the
    /// max-deleted ID allow.
    pub fn new(last_id: StreamId) -> Self {
        Self { last_id, entries_added: None, max_deleted_id: StreamId::MIN }
    }

    /// Also sets the number of entries ever added, which cannot be less than the length.
    #[doc(alias = "ENTRIESADDED")]
    pub fn entries_added(mut self, count: u64) -> Self {
        self.entries_added = Some(count);
        self
    }

    /// Also sets the highest ID ever deleted. As in Redis, `0-0` leaves it as it is.
    #[doc(alias = "MAXDELETEDID")]
    pub fn max_deleted_id(mut self, id: StreamId) -> Self {
        self.max_deleted_id = id;
        self
    }
}

pub(crate) fn set(txn: &Txn<'_>, name: &Name, new: Counters) -> Result<()> {
    let refuse_if = |bad: bool, why: CounterConflict| match bad {
        true => Err(Error::Counters(why)),
        false => Ok(()),
    };
    let Counters { last_id, entries_added, max_deleted_id } = new;
    refuse_if(last_id < max_deleted_id, CounterConflict::BelowGivenMaxDeleted)?;
    let stream = txn.existing(name)?;
    let old = stream.counters;
    refuse_if(last_id < old.max_deleted, CounterConflict::BelowMaxDeleted)?;
    refuse_if(txn.finder(stream).count_after(last_id)? > 0, CounterConflict::BelowNewestEntry)?;
    refuse_if(entries_added.is_some_and(|n| n < stream.len()), CounterConflict::FewerThanLength)?;
    let counters = StreamCounters {
        last_id,
        added: entries_added.unwrap_or(old.added),
        max_deleted: if max_deleted_id == StreamId::MIN { old.max_deleted } else { max_deleted_id },
    };
    txn.emit(stream.no, &Effect::SetCounters(counters));
    Ok(())
}

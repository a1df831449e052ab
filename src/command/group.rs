//! XGROUP.

use super::txn::Txn;
use crate::format::effect::{Effect, StreamCounters, in_chunks};
use crate::format::group_effect::GroupEffect;
use crate::state::group::{Consumer, Group};
use crate::state::note::{Note, Seen};
use crate::state::stream::Stream;
use crate::types::{Error, Limit, Name, Result, StreamId};

/// Where reading starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the oldest entry: `0`.
    Beginning,
    /// With the first entry that is appended from now on: `$`.
    End,
    /// With the first entry above this ID.
    After(StreamId),
}

impl From<StreamId> for Start {
    fn from(id: StreamId) -> Self {
        Self::After(id)
    }
}

impl Start {
    /// Also says how many entries lie up to that point, from which the group's lag is reckoned.
    /// It is capped at the number of entries ever added.
    #[doc(alias = "ENTRIESREAD")]
    pub fn entries_read(self, count: u64) -> Cursor {
        Cursor { start: self, entries_read: Some(count) }
    }

    pub(crate) fn resolve(self, last_id: StreamId) -> StreamId {
        match self {
            Self::Beginning => StreamId::MIN,
            Self::End => last_id,
            Self::After(id) => id,
        }
    }
}

/// A position for a group: a [`Start`] or a [`StreamId`], or the result of
/// [`Start::entries_read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    start: Start,
    entries_read: Option<u64>,
}

impl From<Start> for Cursor {
    fn from(start: Start) -> Self {
        Self { start, entries_read: None }
    }
}

impl From<StreamId> for Cursor {
    fn from(id: StreamId) -> Self {
        Start::After(id).into()
    }
}

impl Cursor {
    fn effect(self, counters: StreamCounters) -> GroupEffect<'static> {
        GroupEffect::SetCursor {
            cursor: self.start.resolve(counters.last_id),
            entries_read: self.entries_read.map(|count| count.min(counters.added)),
        }
    }
}

/// Creates the stream too, if need be.
pub(crate) fn create(txn: &Txn<'_>, name: &Name, group: &Name, cursor: Cursor) -> Result<()> {
    Limit::Name.check(group.len(), Name::MAX_LEN)?;
    let (no, counters) = match txn.stream(name) {
        Some(stream) if stream.groups.contains_key(group) => {
            return Err(Error::GroupExists { stream: name.clone(), group: group.clone() });
        }
        Some(stream) => (stream.no, stream.counters),
        None => (txn.create(name)?, StreamCounters::default()),
    };
    txn.emit(no, &Effect::Group(group, cursor.effect(counters)));
    Ok(())
}

pub(crate) fn set_cursor(txn: &Txn<'_>, name: &Name, group: &Name, cursor: Cursor) -> Result<()> {
    let (stream, state) = txn.group(name, group)?;
    let effect = cursor.effect(stream.counters);
    // They come again in their turn. If they stayed, they would overtake the earlier ones of their
    // keys.
    if let GroupEffect::SetCursor { cursor, .. } = effect {
        let unread = state
            .parked
            .iter_from(cursor)
            .filter(|(id, parking)| *id > cursor && parking.deliveries == 0);
        for ids in in_chunks(unread.map(|(id, _)| id)) {
            txn.for_bookkeeping(|| {
                txn.emit_group(stream, group, GroupEffect::Ack { ids: ids[..].into() })
            });
        }
    }
    txn.emit_group(stream, group, effect);
    Ok(())
}

pub(crate) fn destroy(txn: &Txn<'_>, name: &Name, group: &Name) -> Result<bool> {
    let stream = txn.existing(name)?;
    let exists = stream.groups.contains_key(group);
    if exists {
        txn.emit_group(stream, group, GroupEffect::Destroy);
    }
    Ok(exists)
}

/// A consumer, by its three names.
#[derive(Clone, Copy)]
pub(crate) struct ConsumerKey<'a> {
    pub stream: &'a Name,
    pub group: &'a Name,
    pub consumer: &'a Name,
}

pub(crate) fn create_consumer(txn: &Txn<'_>, who: ConsumerKey<'_>) -> Result<bool> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    let is_new = !group.consumers.contains_key(who.consumer);
    if is_new {
        update_consumer(txn, stream, group, who, ConsumerUpdate::Seen)?;
    }
    Ok(is_new)
}

pub(crate) fn delete_consumer(txn: &Txn<'_>, who: ConsumerKey<'_>) -> Result<u64> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    if group.consumers.contains_key(who.consumer) {
        txn.emit_group(stream, who.group, GroupEffect::DeleteConsumer { name: who.consumer });
    }
    Ok(group.pel.len_of(who.consumer))
}

/// What a consumer's call came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConsumerUpdate {
    /// It was given nothing.
    Idle,
    /// It was given entries, and none of them became its own.
    Seen,
    Active,
}

impl ConsumerUpdate {
    pub fn of(given: usize, gained: usize) -> Self {
        match (given, gained) {
            (0, _) => Self::Idle,
            (_, 0) => Self::Seen,
            _ => Self::Active,
        }
    }
}

/// Creates the consumer or updates its times. Comes before any effect that gives it entries.
pub(super) fn update_consumer(
    txn: &Txn<'_>,
    stream: &Stream,
    group: &Group,
    who: ConsumerKey<'_>,
    update: ConsumerUpdate,
) -> Result<()> {
    Limit::Name.check(who.consumer.len(), Name::MAX_LEN)?;
    let before = group.consumers.get(who.consumer).copied();
    let seen = txn.now;
    let active =
        if update == ConsumerUpdate::Active { Some(seen) } else { before.and_then(|c| c.active) };
    match before {
        Some(before) if before == (Consumer { seen, active }) => {}
        // Polling an empty queue must not cost a write.
        Some(_) if update == ConsumerUpdate::Idle => {
            txn.note(
                stream.no,
                Note::Seen(Seen {
                    group: who.group.clone(),
                    consumer: who.consumer.clone(),
                    at: seen,
                }),
            );
        }
        _ => txn.emit_group(
            stream,
            who.group,
            GroupEffect::SetConsumer { name: who.consumer, seen, active },
        ),
    }
    Ok(())
}

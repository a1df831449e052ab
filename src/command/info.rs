//! XINFO.

use super::dead_letter;
use super::lag;
use super::txn::Txn;
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::stream::Stream;
use crate::types::{Name, Result, StreamId, Timestamp};
use std::time::Duration;

/// A stream's counters and bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// How many entries it has.
    pub len: u64,
    /// The ID above which the next entry must be.
    #[doc(alias = "last-generated-id")]
    pub last_id: StreamId,
    /// The highest ID that has been deleted, or `0-0`. Trims do not count.
    pub max_deleted_id: StreamId,
    /// How many entries it has ever had.
    pub entries_added: u64,
    /// The oldest entry.
    pub first_entry: Option<Entry>,
    /// The newest entry.
    pub last_entry: Option<Entry>,
    /// How many groups it has.
    pub groups: u64,
    /// How many entries are [scheduled](crate::Stream::schedule_at) for it.
    pub scheduled: u64,
    /// The last moment at which it will exist.
    pub expires_at: Option<Timestamp>,
    /// Its idempotency keys.
    pub idempotency: IdempotencyInfo,
}

/// A stream's idempotency settings and counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdempotencyInfo {
    /// How long a key is kept.
    pub duration: Duration,
    /// How many keys are kept for each producer.
    pub max_keys: u32,
    /// How many producers have keys now.
    pub producers: u64,
    /// How many keys there are now.
    pub keys: u64,
    /// How many keys have ever been recorded.
    pub keys_added: u64,
    /// How many appends have ever been recognised as duplicates.
    pub duplicates: u64,
}

/// A group's position and counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: Name,
    /// How many consumers it has.
    pub consumers: u64,
    /// How many entries are pending, released ones included.
    pub pending: u64,
    /// How many pending entries have been released, and have no owner.
    pub released: u64,
    /// The ID above which entries are new to it.
    #[doc(alias = "last-delivered-id")]
    pub cursor: StreamId,
    /// How many entries lie up to the cursor, where Redis would know.
    pub entries_read: Option<u64>,
    /// The backlog as Redis reckons it from the counters, which setting them can falsify. Where
    /// Redis has no answer, or a negative one, it equals `backlog`.
    pub lag: u64,
    /// The true number of entries above the cursor.
    pub backlog: u64,
    /// How many entries are [scheduled](crate::Stream::schedule_at) for its stream.
    pub scheduled: u64,
    /// How many entries it has passed that wait for a retry, or for their key. They are not pending.
    pub waiting: u64,
    /// How many dead letters it has made and not [redriven](crate::Group::redrive), up to the
    /// length of their target.
    pub dead: u64,
    /// How many entries were trimmed before it read them, or before it could retry them. Deletes do
    /// not count.
    pub missed: u64,
    /// Whether it is [paused](crate::Group::pause).
    pub is_paused: bool,
}

/// A consumer's pending count and times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name.
    pub name: Name,
    /// How many pending entries it owns.
    pub pending: u64,
    /// When it last tried to read or claim. A try that gave it nothing is stored only by the next
    /// checkpoint, so after a crash this may be an earlier one.
    pub seen_at: Timestamp,
    /// When it last gained a pending entry.
    pub active_at: Option<Timestamp>,
}

pub(crate) fn stream(txn: &Txn<'_>, name: &Name) -> Result<StreamInfo> {
    let stream = txn.existing(name)?;
    let (mut finder, keys) = (txn.finder(stream), &stream.keys);
    Ok(StreamInfo {
        len: stream.len(),
        last_id: stream.counters.last_id,
        max_deleted_id: stream.counters.max_deleted,
        entries_added: stream.counters.added,
        first_entry: finder.first()?,
        last_entry: finder.last()?,
        groups: stream.groups.len() as u64,
        scheduled: scheduled(txn, stream),
        expires_at: stream.expires_at(),
        idempotency: IdempotencyInfo {
            duration: Duration::from_secs(keys.seconds.into()),
            max_keys: keys.max_keys,
            producers: keys.producers(),
            keys: keys.tracked(),
            keys_added: keys.added,
            duplicates: keys.duplicates,
        },
    })
}

pub(crate) fn group(txn: &Txn<'_>, stream: &Stream, name: &Name) -> Result<GroupInfo> {
    let (group, mut finder) = (stream.group(name)?, txn.finder(stream));
    let backlog = finder.backlog(group)?;
    Ok(GroupInfo {
        name: name.clone(),
        consumers: group.consumers.len() as u64,
        pending: group.pel.len(),
        released: group.pel.len() - group.pel.owners().map(|(_, owned)| owned).sum::<u64>(),
        cursor: group.cursor,
        entries_read: group.entries_read,
        lag: lag::lag(stream, &mut finder, group)?.unwrap_or(backlog),
        backlog,
        scheduled: scheduled(txn, stream),
        waiting: group.parked.len(),
        dead: dead_letter::count(
            group.dead_letter_target().and_then(|name| txn.stream(name)),
            group,
        ),
        missed: group.missed.total(stream.trims()),
        is_paused: group.is_paused,
    })
}

fn scheduled(txn: &Txn<'_>, stream: &Stream) -> u64 {
    txn.schedule_of(stream).map_or(0, |(_, schedule)| schedule.len())
}

pub(crate) fn groups(txn: &Txn<'_>, name: &Name) -> Result<Vec<GroupInfo>> {
    let stream = txn.existing(name)?;
    stream.groups.keys().map(|name| group(txn, stream, name)).collect()
}

pub(crate) fn consumers(group: &Group) -> Vec<ConsumerInfo> {
    let consumers = group.consumers.iter().map(|(name, consumer)| ConsumerInfo {
        name: name.clone(),
        pending: group.pel.len_of(name),
        seen_at: consumer.seen,
        active_at: consumer.active,
    });
    consumers.collect()
}

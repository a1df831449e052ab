//! What a store holds, and what it has done. It is read from a snapshot, so it holds nobody up.

use super::store::Store;
use super::stream::Stream;
use crate::command::dead_letter;
use crate::engine::Activity;
use crate::segments::reader::LogView;
use crate::state::State;
use crate::state::finder::Finder;
use crate::state::place::Entries;
use crate::state::stream::Stream as StreamState;
use crate::types::cold::NoWaiting;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Histogram, Name, Result, StreamId, Timestamp};
use std::sync::Arc;
use std::time::Duration;

/// A store's streams, its use of the disk, and its work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Its streams, by name, but for those in `damaged` and `unreachable`.
    pub streams: Vec<StreamStats>,
    /// The streams whose figures lie in a damaged block, each with the error.
    pub damaged: Vec<(Name, Error)>,
    /// Those whose figures lie in a cold segment that could not be fetched, likewise.
    pub unreachable: Vec<(Name, Error)>,
    /// The size of its files: segments, journals, the checkpoint and the reserve.
    pub disk_bytes: u64,
    /// The size of the segments that are only in its [remote](crate::Remote).
    pub cold_bytes: u64,
    /// The engine's own counters.
    pub activity: Activity,
}

/// A stream's size and bounds, and how far its groups are behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamStats {
    /// Its name.
    pub name: Name,
    /// How many entries it has.
    pub len: u64,
    /// How many it has ever had.
    pub entries_added: u64,
    /// How many are [scheduled](Stream::schedule_at) for it.
    pub scheduled: u64,
    /// The IDs of its oldest and newest entry.
    pub bounds: Option<(StreamId, StreamId)>,
    /// As [`Stream::stored_bytes`] tells.
    pub stored_bytes: u64,
    /// Its groups, by name.
    pub groups: Vec<GroupStats>,
}

/// How far a group is behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStats {
    /// Its name.
    pub name: Name,
    /// How many consumers it has.
    pub consumers: u64,
    /// How many entries it has not been given yet.
    pub backlog: u64,
    /// How many entries are pending, released ones included.
    pub pending: u64,
    /// How many wait for a retry, or for their key.
    pub waiting: u64,
    /// As [`GroupInfo::dead`](crate::GroupInfo::dead) tells.
    pub dead: u64,
    /// How many were trimmed before it read them.
    pub missed: u64,
    /// Whether it is [paused](crate::Group::pause).
    pub is_paused: bool,
    /// The age of the oldest pending entry, by the time in its ID.
    pub oldest_pending_age: Option<Duration>,
    /// The age of the first entry of its backlog, by its ID.
    pub oldest_undelivered_age: Option<Duration>,
    /// The longest that a consumer has held an entry since it was last delivered.
    pub longest_idle: Option<Duration>,
}

/// How many streams will expire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expiries {
    /// How many streams have an expiry time.
    pub streams: u64,
    /// How long those have left, on average.
    pub mean_time_to_live: Duration,
}

impl Store {
    /// Figures for every stream and group, and the engine's counters. It may read two blocks for
    /// each stream and one for each group.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// # store.stream("orders").append([("order_id", "1001")])?;
    /// let stats = store.stats()?;
    /// for stream in &stats.streams {
    ///     println!("{}: {} entries, {} groups", stream.name, stream.len, stream.groups.len());
    /// }
    /// assert_eq!(stats.activity.commits, 1);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn stats(&self) -> Result<Stats> {
        self.check_caller()?;
        let (contents, now) = self.engine().commits().snapshot()?;
        let (mut streams, mut damaged, mut cold_bytes) = (Vec::new(), Vec::new(), 0);
        let mut unreachable = Vec::new();
        let mut disk_bytes =
            self.engine().dir().bytes_beside_segments()? + contents.layout.shared_bytes();
        let (shared, state) = (Arc::clone(&contents.layout.shared), contents.state.clone());
        for (stream, log) in contents.into_streams() {
            let mut start = None;
            for (at, segment) in log.segments().iter().enumerate() {
                if !self.engine().reader().is_cold(segment) {
                    disk_bytes += segment.len().0;
                } else if stream.live.any_in(segment.extent.ordinals()) {
                    cold_bytes += segment.len().0;
                    start = start
                        .or((at == 0).then_some((segment.extent.first, segment.extent.first_id)));
                }
            }
            if stream.is_hidden() {
                continue;
            }
            let log = LogView::new(log, &shared, self.engine().reader());
            let again = |error| self.retry(error, || self.stream(&stream.name).stats_once());
            // A bucket that is down is waited for only once.
            let _no_waiting = (!unreachable.is_empty()).then(NoWaiting::begin);
            match stats_of(&state, &stream, (Entries::of(&stream, &log), start), now).or_else(again)
            {
                Err(Error::NoSuchStream { .. }) => {}
                Err(error @ Error::Corrupt { .. }) => damaged.push((stream.name.clone(), error)),
                Err(error) if error.is_cold() => unreachable.push((stream.name.clone(), error)),
                stats => streams.push(stats?),
            }
        }
        streams.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(Stats {
            streams,
            damaged,
            unreachable,
            disk_bytes,
            cold_bytes,
            activity: self.activity(),
        })
    }

    /// The engine's counters alone. This costs next to nothing, and works on a store that has failed.
    pub fn activity(&self) -> Activity {
        self.engine().activity()
    }

    /// How long the syncs of its journal have taken.
    pub fn sync_latency(&self) -> &Histogram {
        self.engine().sync_latency()
    }

    /// What is left on its disk or under its [cap](crate::Options::max_disk_bytes), whichever is
    /// less. `None` if it has no cap, and the system does not tell.
    pub fn free_bytes(&self) -> Option<u64> {
        self.engine().dir().free_bytes()
    }

    /// The streams in which a read has met damage since the store was opened, by name, each with the
    /// error for its first such entries. One is listed until those are trimmed or
    /// [skipped](Stream::skip_damaged). This reads nothing.
    pub fn damaged_streams(&self) -> Result<Vec<(Name, Error)>> {
        let state = self.run(|txn| Ok(txn.all().clone()))?;
        Ok(self.engine().reader().damage.streams(&state))
    }

    /// How many streams will expire, and how soon.
    pub fn expiries(&self) -> Result<Expiries> {
        let ((streams, mean), now) = self.run(|txn| Ok((txn.all().expiring(), txn.now)))?;
        Ok(Expiries { streams, mean_time_to_live: mean.saturating_duration_since(now) })
    }
}

impl Stream {
    /// Its part of [`Store::stats`]. The stream must exist.
    pub fn stats(&self) -> Result<StreamStats> {
        self.store.reading(|| self.stats_once())
    }

    fn stats_once(&self) -> Result<StreamStats> {
        let (state, stream, snapshot, now) = self.run(|txn| {
            let stream = txn.existing(&self.name)?;
            Ok((txn.all().clone(), stream.clone(), txn.snapshot(stream), txn.now))
        })?;
        stats_of(&state, &stream, (snapshot.entries(), None), now)
    }
}

/// `start` is an entry whose ID is known, which spares an untrimmed stream a cold read.
fn stats_of(
    state: &State,
    stream: &StreamState,
    (entries, start): (Entries<'_>, Option<(Ordinal, StreamId)>),
    now: Timestamp,
) -> Result<StreamStats> {
    let mut finder = Finder::new(entries);
    let known =
        |at: Option<Ordinal>| start.filter(|(first, _)| Some(*first) == at).map(|(_, id)| id);
    let first = match known(entries.live.next(Ordinal(0))) {
        None => finder.first()?.map(|entry| entry.id()),
        known => known,
    };
    let bounds = first.zip(finder.last()?.map(|entry| entry.id()));
    let mut groups = Vec::new();
    for (name, group) in stream.groups.iter() {
        let oldest = group.pel.range(IdSpan::ALL).next().map(|(id, _)| id.time());
        let held = group.pel.in_claim_order().find(|(_, lease)| lease.owner.is_some());
        let backlog = finder.backlog(group)?;
        let unread = (backlog > 0).then(|| finder.after(group.cursor)).transpose()?;
        let next = unread
            .and_then(|at| entries.live.next(at))
            .map(|at| known(Some(at)).map_or_else(|| finder.id_at(at), Ok))
            .transpose()?;
        groups.push(GroupStats {
            name: name.clone(),
            consumers: group.consumers.len() as u64,
            backlog,
            pending: group.pel.len(),
            waiting: group.parked.len(),
            dead: dead_letter::count(
                group.dead_letter_target().and_then(|name| state.by_name(name)),
                group,
            ),
            missed: group.missed.total(stream.trims()),
            is_paused: group.is_paused,
            oldest_pending_age: oldest.map(|time| now.saturating_duration_since(time)),
            oldest_undelivered_age: next.map(|id| now.saturating_duration_since(id.time())),
            longest_idle: held.map(|(_, lease)| now.saturating_duration_since(lease.time)),
        });
    }
    Ok(StreamStats {
        name: stream.name.clone(),
        len: stream.len(),
        entries_added: stream.counters.added,
        scheduled: state.schedule_of(stream.no).map_or(0, |(_, schedule)| schedule.len()),
        bounds,
        stored_bytes: entries.stored_bytes(),
        groups,
    })
}

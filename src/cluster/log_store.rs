//! The Raft log on the disk. It is a store of its own, so it has the same checksums, group commit and
//! recovery as any.
//!
//! An entry's ID is a *generation* and its index. IDs can only ascend, so a truncation starts the
//! next generation.

use super::codec::Codec;
use super::types::{Entry, LogId, NodeState};
use crate::api::store::Store;
use crate::api::stream::Stream;
use crate::command::append::Append;
use crate::command::trim::Trim;
use crate::engine::Host;
use crate::state::entry::Entry as Record;
use crate::types::numbers::Offset;
use crate::types::{Damage, Error, Options, Result, StreamId};
use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;

const FIELD: &str = "r";

/// Each is whole or absent after a crash.
pub(crate) enum Change {
    Append(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Also removes the entries that it says are purged.
    State(Box<NodeState>),
}

pub(crate) struct LogStore {
    pub store: Store,
    entries: Stream,
    state: Stream,
    /// Each generation, by its first index.
    generations: Mutex<BTreeMap<u64, u64>>,
}

impl LogStore {
    /// Checks every entry, and shows it to `visit`. There is no state if the log is new.
    pub fn open(
        host: Host,
        options: Options,
        mut visit: impl FnMut(&Entry),
    ) -> Result<(Self, Option<NodeState>)> {
        let store = Store::open_on(host, options)?;
        let (entries, state) = (store.stream("entries"), store.stream("state"));
        let log = Self { store, entries, state, generations: Mutex::default() };
        let state = log.state.range(..)?.next_back().map(|record| log.decode::<NodeState>(record));
        let state = state.transpose()?;
        let mut last: Option<LogId> = state.as_ref().and_then(|state| state.purged);
        let mut generations = BTreeMap::new();
        for record in log.entries.range(..)? {
            let (id, entry) = (record.clone()?.id(), log.decode::<Entry>(record)?);
            if entry.log_id.index != id.seq() || last.is_some() && last.next_index() != id.seq() {
                return Err(log.damaged());
            }
            if generations.last_key_value().is_none_or(|(_, latest)| *latest != id.ms()) {
                generations.insert(id.seq(), id.ms());
            }
            last = Some(entry.log_id);
            visit(&entry);
        }
        generations.insert(last.next_index(), log.entries.last_id()?.ms().saturating_add(1));
        *log.generations.lock() = generations;
        Ok((log, state))
    }

    fn damaged(&self) -> Error {
        Error::corrupt(self.store.path(), Offset(0), Damage::Malformed)
    }

    fn decode<T: Codec>(&self, record: Result<Record>) -> Result<T> {
        record?.get(FIELD).and_then(T::decode).ok_or_else(|| self.damaged())
    }

    fn id_of(&self, index: u64) -> StreamId {
        let generations = self.generations.lock();
        let generation = generations.range(..=index).next_back().map(|(_, generation)| *generation);
        StreamId::new(generation.unwrap_or(0), index)
    }

    /// Inside a pipeline, it leaves the sync to that.
    pub fn write(&self, change: &Change) -> Result<()> {
        match change {
            Change::Append(entry) => {
                let id = Append::new().id(self.id_of(entry.log_id.index));
                self.entries.append_with([(FIELD, entry.encode())], id).map(drop)
            }
            Change::Truncate(from) => {
                let (first, last) = (self.id_of(*from), self.entries.last_id()?);
                let ids = self.entries.range(first..)?.map(|record| Ok(record?.id()));
                self.entries.delete_entries(ids.collect::<Result<Vec<_>>>()?)?;
                let generations = &mut *self.generations.lock();
                generations.split_off(from);
                generations.insert(*from, last.ms().saturating_add(1));
                Ok(())
            }
            Change::State(state) => {
                let (mut batch, only) = (self.store.batch(), Append::new().trim(Trim::max_len(1)));
                batch.append_with(&self.state, [(FIELD, state.encode())], only);
                batch.trim(&self.entries, Trim::min_id(self.id_of(state.purged.next_index())));
                batch.commit().map(drop)
            }
        }
    }

    /// Those that it has of these entries.
    pub fn read(&self, indexes: Range<u64>) -> Result<impl Iterator<Item = Result<Entry>>> {
        let records = self.entries.range(self.id_of(indexes.start)..self.id_of(indexes.end))?;
        Ok(records.map(|record| self.decode(record)))
    }
}

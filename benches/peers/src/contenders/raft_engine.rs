//! raft-engine: all streams share one fallocate'd log; concurrent writers share an
//! `fdatasync`. Batches over 8 KiB are LZ4-compressed, and the whole index is in memory.

use super::{Contender, Durability, STREAMS, Store, Visit};
use crate::Result;
use protobuf::well_known_types::BytesValue;
use raft_engine::{Config, Engine, LogBatch, MessageExt};
use std::path::Path;
use std::sync::Mutex;

pub const CONTENDER: Contender = Contender { name: "raft-engine", open, cannot: &[] };

struct Raft {
    engine: Engine,
    sync: bool,
    /// A stream's indexes must arrive in order, so its writers take turns. Only writers
    /// on different streams can share a sync. (`Engine::sync` is no way around this: in
    /// 0.4.2 it writes an empty batch, which returns before it syncs.)
    next_index: Vec<Mutex<u64>>,
}

/// Entries must be protobuf messages that know their index: here, the first 8 bytes.
struct Indexed;

impl MessageExt for Indexed {
    type Entry = BytesValue;

    fn index(entry: &BytesValue) -> u64 {
        u64::from_le_bytes(*entry.value.first_chunk().unwrap())
    }
}

fn open(dir: &Path, durability: Durability) -> Result<Box<dyn Store>> {
    let config = Config { dir: dir.to_string_lossy().into(), ..Config::default() };
    Ok(Box::new(Raft {
        engine: Engine::open(config)?,
        sync: durability == Durability::Synced,
        next_index: (0..STREAMS).map(|_| Mutex::new(1)).collect(),
    }))
}

impl Store for Raft {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let mut next = self.next_index[stream].lock().unwrap();
        let message = |(index, entry): (u64, &&[u8])| BytesValue {
            value: [&index.to_le_bytes(), *entry].concat(),
            ..BytesValue::default()
        };
        let messages: Vec<_> = (*next..).zip(entries).map(message).collect();
        let mut batch = LogBatch::default();
        batch.add_entries::<Indexed>(stream as u64, &messages)?;
        self.engine.write(&mut batch, self.sync)?;
        *next += entries.len() as u64;
        Ok(())
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let end = from + 1 + count as u64;
        let mut messages = Vec::new();
        for first in (from + 1..end).step_by(1000) {
            let last = end.min(first + 1000);
            self.engine.fetch_entries_to::<Indexed>(
                stream as u64,
                first,
                last,
                None,
                &mut messages,
            )?;
            messages.drain(..).for_each(|message| visit(&message.value[8..]));
        }
        Ok(())
    }
}

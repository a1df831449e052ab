//! fjall: `SyncData` is a `write` and an `fdatasync` under the journal's lock, so writers
//! never share a sync; `Buffer` is the `write` alone. All streams share one keyspace.

use super::{Contender, Durability, Keys, Store, Visit};
use crate::Result;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use std::path::Path;

pub const CONTENDER: Contender = Contender { name: "fjall", open, cannot: &[] };

struct Fjall {
    log: Keyspace,
    db: Database,
    mode: PersistMode,
    keys: Keys,
}

fn open(dir: &Path, durability: Durability) -> Result<Box<dyn Store>> {
    let db = Database::builder(dir).open()?;
    let log = db.keyspace("log", KeyspaceCreateOptions::default)?;
    let mode = match durability {
        Durability::Synced => PersistMode::SyncData,
        Durability::Written => PersistMode::Buffer,
    };
    Ok(Box::new(Fjall { log, db, mode, keys: Keys::new() }))
}

impl Store for Fjall {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let mut batch = self.db.batch().durability(Some(self.mode));
        for (key, entry) in self.keys.take(stream, entries.len()).zip(entries) {
            batch.insert(&self.log, key.to_be_bytes(), *entry);
        }
        Ok(batch.commit()?)
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let first = Keys::at(stream, from);
        for item in self.log.range(first.to_be_bytes()..(first + count as u64).to_be_bytes()) {
            visit(&item.value()?);
        }
        Ok(())
    }
}

//! SQLite in WAL mode, one connection behind a lock. `FULL` syncs the WAL at each commit;
//! `NORMAL` writes it and syncs only at checkpoints. The key is the rowid.

use super::{Contender, Durability, Keys, Store, Visit};
use crate::Result;
use rusqlite::Connection;
use std::path::Path;
use std::sync::Mutex;

pub const CONTENDER: Contender = Contender { name: "sqlite", open, cannot: &[] };

struct Sqlite {
    db: Mutex<Connection>,
    keys: Keys,
}

fn open(dir: &Path, durability: Durability) -> Result<Box<dyn Store>> {
    let db = Connection::open(dir.join("db"))?;
    let synchronous = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
    db.pragma_update(None, "journal_mode", "WAL")?;
    db.pragma_update(None, "synchronous", synchronous)?;
    db.execute_batch("CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, entry BLOB)")?;
    Ok(Box::new(Sqlite { db: Mutex::new(db), keys: Keys::new() }))
}

impl Store for Sqlite {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let db = self.db.lock().unwrap();
        // A single insert is its own transaction.
        let transaction = (entries.len() > 1).then(|| db.unchecked_transaction()).transpose()?;
        let mut insert = db.prepare_cached("INSERT INTO log VALUES (?, ?)")?;
        for (key, entry) in self.keys.take(stream, entries.len()).zip(entries) {
            insert.execute((key as i64, entry))?;
        }
        Ok(transaction.map_or(Ok(()), |transaction| transaction.commit())?)
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let db = self.db.lock().unwrap();
        let mut select =
            db.prepare_cached("SELECT entry FROM log WHERE id >= ? AND id < ? ORDER BY id")?;
        let first = Keys::at(stream, from) as i64;
        let mut rows = select.query((first, first + count as i64))?;
        while let Some(row) = rows.next()? {
            visit(row.get_ref(0)?.as_blob()?);
        }
        Ok(())
    }
}

//! redb: one writer at a time, and one `fdatasync` per commit. A commit with
//! `Durability::None` isn't recovered after a kill, so there is no unsynced mode.

use super::{Contender, Durability, Keys, Need, Store, Visit};
use crate::Result;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");

pub const CONTENDER: Contender = Contender {
    name: "redb",
    open: |dir, _| Ok(Box::new(Redb { db: Database::create(dir.join("db"))?, keys: Keys::new() })),
    cannot: &[(Need::Append(Durability::Written), "unsynced commits are lost on a kill")],
};

struct Redb {
    db: Database,
    keys: Keys,
}

impl Store for Redb {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let transaction = self.db.begin_write()?;
        let mut table = transaction.open_table(LOG)?;
        for (key, entry) in self.keys.take(stream, entries.len()).zip(entries) {
            table.insert(key, entry)?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let table = self.db.begin_read()?.open_table(LOG)?;
        for item in table.range(Keys::at(stream, from)..)?.take(count) {
            visit(item?.1.value());
        }
        Ok(())
    }
}

//! wedb_embed: Redis's streams on fjall, with an entry as one field. `persist` syncs. It has no
//! batch of appends, so a batch here shares a sync but is not atomic.

use super::{Contender, Durability, Need, STREAMS, Store, Visit};
use crate::Result;
use std::path::Path;
use std::sync::Mutex;
use wedb_embed::{Db, Fjall, StreamId, WeDb};

pub const CONTENDER: Contender = Contender {
    name: "wedb",
    open,
    cannot: &[(Need::Append(Durability::Written), "without a sync, appends stay in the process")],
};

struct Streams {
    wedb: WeDb<Fjall>,
    db: Db<Fjall>,
    /// Each stream's name and length.
    streams: Vec<(String, Mutex<u64>)>,
}

fn open(dir: &Path, _: Durability) -> Result<Box<dyn Store>> {
    let wedb = WeDb::new(Fjall::open(dir)?);
    let streams = (0..STREAMS).map(|n| (format!("s{n}"), Mutex::new(0))).collect();
    Ok(Box::new(Streams { db: wedb.ns(0)?.db(0)?, wedb, streams }))
}

impl Store for Streams {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let (name, len) = &self.streams[stream];
        let mut len = len.lock().unwrap();
        for entry in entries {
            self.db.xadd(name, StreamId::new(1, *len), &[("e", entry)])?;
            *len += 1;
        }
        drop(len);
        Ok(self.wedb.persist()?)
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let range = (StreamId::new(1, from), StreamId::max(), count);
        for (_, fields) in self.db.xrange(&self.streams[stream].0, range)? {
            fields.iter().for_each(|(_, value)| visit(value.as_ref()));
        }
        Ok(())
    }
}

//! walrus-rust with `SyncEach`, a topic for each stream. It opens its files with `O_SYNC`, so a
//! delay that is added to syncs does not reach all of its writes.

use super::{Contender, Durability, Need, STREAMS, Store, Visit};
use crate::Result;
use std::env;
use std::path::Path;
use walrus_rust::{FsyncSchedule, ReadConsistency, Walrus};

const NO_HISTORY: &str = "a topic has one cursor, and cannot be read by position";

pub const CONTENDER: Contender = Contender {
    name: "walrus",
    open,
    cannot: &[
        (
            Need::Append(Durability::Written),
            "the first schedule of syncs holds for the whole process",
        ),
        (Need::History, NO_HISTORY),
    ],
};

struct Topics(Walrus, Vec<String>);

fn open(dir: &Path, _: Durability) -> Result<Box<dyn Store>> {
    // SAFETY: it takes its folder only from the environment, which nothing here reads but through
    // the standard library's lock.
    unsafe {
        env::set_var("WALRUS_DATA_DIR", dir);
        env::set_var("WALRUS_QUIET", "1");
    }
    let wal = Walrus::with_consistency_and_schedule(
        ReadConsistency::StrictlyAtOnce,
        FsyncSchedule::SyncEach,
    )?;
    Ok(Box::new(Topics(wal, (0..STREAMS).map(|n| format!("s{n}")).collect())))
}

impl Store for Topics {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        Ok(match entries {
            [only] => self.0.append_for_topic(&self.1[stream], only),
            _ => self.0.batch_append_for_topic(&self.1[stream], entries),
        }?)
    }

    fn read(&self, _stream: usize, _from: u64, _count: usize, _visit: Visit) -> Result<()> {
        Err(NO_HISTORY.into())
    }
}

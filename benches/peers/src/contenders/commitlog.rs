//! commitlog: one `write` per append. Its `flush` never syncs the segment file (it only
//! msyncs full index pages), so it has no durable mode. Reads check a CRC per entry.

use super::{Contender, Durability, Need, Store, Visit};
use crate::Result;
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use std::sync::Mutex;

pub const CONTENDER: Contender = Contender {
    name: "commitlog",
    open: |dir, _| Ok(Box::new(Log(Mutex::new(CommitLog::new(LogOptions::new(dir))?)))),
    cannot: &[(Need::Append(Durability::Synced), "flush() never syncs the segment")],
};

/// Holds one stream, which is all that the unsynced workloads use.
struct Log(Mutex<CommitLog>);

impl Store for Log {
    fn append(&self, _stream: usize, entries: &[&[u8]]) -> Result<()> {
        let mut messages: MessageBuf = entries.iter().collect();
        self.0.lock().unwrap().append(&mut messages)?;
        Ok(())
    }

    fn read(&self, _stream: usize, mut from: u64, mut count: usize, visit: Visit) -> Result<()> {
        let log = self.0.lock().unwrap();
        while count > 0 {
            // Reads are limited in bytes; an entry with its header takes about 122.
            let messages = log.read(from, ReadLimit::max_bytes((count.min(1000) + 1) * 128))?;
            let taken = messages.len().min(count);
            if taken == 0 {
                break;
            }
            messages.iter().take(taken).for_each(|message| visit(message.payload()));
            from += taken as u64;
            count -= taken;
        }
        Ok(())
    }
}

//! The embedded contenders. To add one, write a file that implements [`Store`] and
//! exports a [`Contender`], and list it in [`ALL`]. Each runs with its default settings
//! unless its file says otherwise.

mod commitlog;
mod fjall;
mod okaywal;
mod raft_engine;
mod redb;
mod sqlite;
pub mod streamlog;
mod walrus;
mod wedb;

use crate::Result;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

pub const ALL: &[Contender] = &[
    streamlog::CONTENDER,
    streamlog::MAPPED,
    commitlog::CONTENDER,
    okaywal::CONTENDER,
    raft_engine::CONTENDER,
    fjall::CONTENDER,
    redb::CONTENDER,
    sqlite::CONTENDER,
    walrus::CONTENDER,
    wedb::CONTENDER,
];

/// Streams are numbered from 0 to one below this.
pub const STREAMS: usize = 1000;

pub trait Store: Sync {
    /// Appends the entries as one unit, and returns once they are as durable as was asked
    /// at opening. Never called on a reopened store. `entry::parts` splits an entry.
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()>;

    /// Visits `count` entries in order; a stream's first entry is at position 0.
    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()>;

    /// The timed read: looks at each entry's last byte, and tells how many there were.
    fn skim(&self, stream: usize, from: u64, count: usize) -> Result<usize> {
        let mut seen = 0;
        self.read(stream, from, count, &mut |entry| {
            black_box(entry.last().copied());
            seen += 1;
        })?;
        Ok(seen)
    }
}

pub type Visit<'a> = &'a mut dyn FnMut(&[u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// Synced to the disk: survives a power cut.
    Synced,
    /// Handed to the kernel: survives a process kill.
    Written,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Append(Durability),
    /// Keeping old entries and reading them by position.
    History,
}

pub struct Contender {
    pub name: &'static str,
    pub open: fn(&Path, Durability) -> Result<Box<dyn Store>>,
    /// What it cannot do, and why.
    pub cannot: &'static [(Need, &'static str)],
}

impl Contender {
    pub fn lacks(&self, need: Need) -> Option<&'static str> {
        self.cannot.iter().find(|(lacking, _)| *lacking == need).map(|(_, why)| *why)
    }
}

/// Hands out keys, ordered by stream and then position, to the key-value stores.
struct Keys(Vec<AtomicU64>);

impl Keys {
    fn new() -> Self {
        Self((0..STREAMS).map(|_| AtomicU64::new(0)).collect())
    }

    fn at(stream: usize, position: u64) -> u64 {
        (stream as u64) << 40 | position
    }

    fn take(&self, stream: usize, count: usize) -> std::ops::RangeFrom<u64> {
        Self::at(stream, self.0[stream].fetch_add(count as u64, Ordering::Relaxed))..
    }
}

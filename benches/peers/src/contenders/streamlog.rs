//! streamlog, through its public API. Unlike the others it is given each entry's four fields, and
//! its timed reads step through them.

use super::{Contender, Durability, Need, STREAMS, Store, Visit};
use crate::{Result, entry};
use std::hint::black_box;
use std::path::Path;
use std::time::Duration;
use streamlog::{Append, NewId, Options, Stream, StreamId};

pub const CONTENDER: Contender = Contender {
    name: "streamlog",
    open: |dir, durability| Ok(Streams::of(&open(dir, durability)?)),
    cannot: &[],
};

pub const MAPPED: Contender = Contender {
    name: "streamlog-mapped",
    open: |dir, durability| Ok(Streams::of(&options(durability).map_journal(true).open(dir)?)),
    cannot: &[
        (Need::Append(Durability::Synced), "the journal is mapped only with Interval"),
        (Need::History, "it reads as streamlog does"),
    ],
};

/// All entries get IDs of this millisecond, so that the sequence number is the position.
const MS: u64 = 1_700_000_000_000;
const NEXT: NewId = NewId::InMillisecond(MS);

pub fn options(durability: Durability) -> Options {
    Options::new().durability(match durability {
        Durability::Synced => streamlog::Durability::Always,
        Durability::Written => streamlog::Durability::Interval(Duration::from_secs(1)),
    })
}

pub fn open(dir: &Path, durability: Durability) -> Result<streamlog::Store> {
    Ok(options(durability).open(dir)?)
}

struct Streams(Vec<Stream>);

impl Streams {
    fn of(store: &streamlog::Store) -> Box<dyn Store> {
        Box::new(Self((0..STREAMS).map(|n| store.stream(format!("s{n}"))).collect()))
    }
}

impl Store for Streams {
    fn append(&self, stream: usize, entries: &[&[u8]]) -> Result<()> {
        let stream = &self.0[stream];
        match entries {
            [only] => drop(stream.append_with(entry::fields(only), Append::new().id(NEXT))?),
            _ => drop(
                stream.append_many_with_ids(entries.iter().map(|e| (NEXT, entry::fields(e))))?,
            ),
        }
        Ok(())
    }

    fn read(&self, stream: usize, from: u64, count: usize, visit: Visit) -> Result<()> {
        let mut bytes = Vec::new();
        for entry in self.0[stream].range(StreamId::new(MS, from)..)?.take(count) {
            bytes.clear();
            for part in entry?.fields().flat_map(|(name, value)| [name, value]) {
                bytes.push(part.len() as u8);
                bytes.extend_from_slice(part);
            }
            visit(&bytes);
        }
        Ok(())
    }

    fn skim(&self, stream: usize, from: u64, count: usize) -> Result<usize> {
        let (mut range, mut seen) = (self.0[stream].range(StreamId::new(MS, from)..)?, 0);
        while seen < count
            && let Some(entry) = range.next_ref()?
        {
            black_box(entry.fields().last().and_then(|(_, value)| value.last().copied()));
            seen += 1;
        }
        Ok(seen)
    }
}

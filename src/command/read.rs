//! XREAD, and the options that it shares with XREADGROUP.

use super::append::last_id;
use super::budget::DEFAULT_MAX_BYTES;
use super::group::Start;
use super::txn::Txn;
use crate::state::place::EntriesSnapshot;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Name, Result, StreamId};
use std::time::Duration;

pub(crate) const WORKERS_MIN_IDLE: Duration = Duration::from_secs(30);

/// Options for reading new entries.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Read {
    pub(crate) count: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_total_bytes: usize,
    pub(crate) max_total_count: usize,
    pub(crate) max_reply_size: usize,
    pub(crate) block: Duration,
    pub(crate) no_ack: bool,
    pub(crate) claim: Option<Duration>,
    /// A worker takes an entry that was delivered before only by itself, so that one which kills
    /// it does not count against others. It also acknowledges the IDs whose entries are gone.
    pub(crate) is_workers: bool,
    /// For a full disk: it passes over the entries that should become dead letters, and stops at a
    /// busy key.
    pub(crate) spares_space: bool,
}

impl Default for Read {
    fn default() -> Self {
        Self {
            count: usize::MAX,
            max_bytes: DEFAULT_MAX_BYTES,
            max_total_bytes: usize::MAX,
            max_total_count: usize::MAX,
            max_reply_size: usize::MAX,
            block: Duration::ZERO,
            no_ack: false,
            claim: None,
            is_workers: false,
            spares_space: false,
        }
    }
}

impl Read {
    /// Everything that is there, without waiting.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many entries from each stream; at least 1.
    pub fn count(mut self, count: usize) -> Self {
        self.count = count;
        self
    }

    /// For a group, whose entries are all in memory at once: takes no more from a stream once they
    /// hold this many bytes there. Default: 256 MiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// For a group: takes no more once the result holds this much memory, over all its streams. Later
    /// streams then give no new entries, and one of a history, which would otherwise seem to have
    /// ended. Default: no limit.
    pub fn max_total_bytes(mut self, bytes: usize) -> Self {
        self.max_total_bytes = bytes;
        self
    }

    /// At most this many entries over all the streams, which are read in the order given; at least 1.
    #[doc(alias = "MAXCOUNT")]
    pub fn max_total_count(mut self, count: usize) -> Self {
        self.max_total_count = count;
        self
    }

    /// For a group: takes no more entries once their
    /// [`Entry::reply_size`](crate::Entry::reply_size) adds up to this, over all the streams; at
    /// least 1.
    #[doc(alias = "MAXSIZE")]
    pub fn max_reply_size(mut self, bytes: usize) -> Self {
        self.max_reply_size = bytes;
        self
    }

    /// If there is nothing to read, waits this long for something. Those who wait are served in
    /// the order of their arrival.
    pub fn block(mut self, timeout: Duration) -> Self {
        self.block = timeout;
        self
    }

    /// If there is nothing to read, waits until there is, or until the store is closed.
    pub fn block_forever(self) -> Self {
        self.block(Duration::MAX)
    }

    /// For a group: new entries do not become pending, so they are delivered at most once.
    #[doc(alias = "NOACK")]
    pub fn no_ack(mut self) -> Self {
        self.no_ack = true;
        self
    }

    /// For a group: before any new entry, takes over released entries, then those that have been
    /// pending for at least `min_idle`, longest first. A waiting read wakes when one gets there.
    pub fn claim(mut self, min_idle: Duration) -> Self {
        self.claim = Some(min_idle);
        self
    }

    /// How idle an entry must be for it to take that over, in a group without a delivery rule.
    pub(crate) fn min_idle(&self) -> Option<Duration> {
        self.claim.or(self.is_workers.then_some(WORKERS_MIN_IDLE))
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.count.min(self.max_total_count).min(self.max_reply_size) {
            0 => Err(Error::InvalidArgument("a read's count must be at least 1")),
            _ => Ok(()),
        }
    }
}

/// What to read from a stream, without a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// The entries from there on. [`Start::End`] means the end at the time of the call.
    Start(Start),
    /// The newest entry, alone: `+`.
    Newest,
}

impl From<Start> for ReadFrom {
    fn from(start: Start) -> Self {
        Self::Start(start)
    }
}

impl From<StreamId> for ReadFrom {
    fn from(after: StreamId) -> Self {
        Start::After(after).into()
    }
}

/// Fixes each `$` at the ID that it means now.
pub(crate) fn resolve(txn: &Txn<'_>, streams: &[(Name, ReadFrom)]) -> Vec<(Name, ReadFrom)> {
    let resolve = |(name, from): &(Name, ReadFrom)| match from {
        ReadFrom::Start(start) => (name.clone(), start.resolve(last_id(txn.stream(name))).into()),
        ReadFrom::Newest => (name.clone(), *from),
    };
    streams.iter().map(resolve).collect()
}

/// For each stream that has something to read, a snapshot and the IDs to read from it.
pub(crate) fn read(
    txn: &Txn<'_>,
    streams: &[(Name, ReadFrom)],
    options: &Read,
) -> Result<Vec<(Name, EntriesSnapshot, IdSpan)>> {
    options.check()?;
    if options.no_ack || options.claim.is_some() {
        return Err(Error::InvalidArgument("no_ack and claim are for reading as a group"));
    }
    let mut found = Vec::new();
    for (name, from) in streams {
        let Some(stream) = txn.stream(name) else { continue };
        let mut finder = txn.finder(stream);
        let span = match from {
            ReadFrom::Start(start) => {
                let after = start.resolve(stream.counters.last_id);
                let first = match finder.after(after) {
                    // The writer may have removed the file. The range gets past that, or reports it.
                    Err(Error::Corrupt { .. })
                        if txn.options.read_only && after < stream.counters.last_id =>
                    {
                        Ordinal(0)
                    }
                    first => first?,
                };
                stream.live.next(first).map(|_| IdSpan::after(after))
            }
            ReadFrom::Newest => finder.last()?.map(|entry| IdSpan::of(entry.id()..)),
        };
        found.extend(span.map(|span| (name.clone(), txn.snapshot(stream), span)));
    }
    Ok(found)
}

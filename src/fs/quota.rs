//! Counts what a store's files take, and holds that under a cap.

use crate::types::Error;
use crate::types::numbers::Offset;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The unit in which most file systems give space.
const BLOCK: u64 = 4096;
/// For what cannot be known beforehand, such as the growth of a folder.
const SLACK: u64 = 16 * BLOCK;

pub(crate) struct Quota {
    cap: u64,
    used: AtomicU64,
    /// Until a store that was found too large has been trimmed, it takes no appends, and may use
    /// what space the trimming needs.
    is_exceeded: AtomicBool,
}

impl Quota {
    /// It refuses nothing before the first [`check`](Self::check).
    pub(super) fn new(cap: u64) -> Self {
        Self { cap, used: 0.into(), is_exceeded: true.into() }
    }

    pub fn cap(&self) -> u64 {
        self.cap
    }

    pub fn free(&self) -> u64 {
        self.cap.saturating_sub(self.used.load(Relaxed))
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded.load(Relaxed)
    }

    /// Fails for as long as the store has been over the cap since it was opened.
    pub fn check(&self) -> io::Result<()> {
        self.is_exceeded.fetch_and(self.used.load(Relaxed) > self.cap, Relaxed);
        if self.is_exceeded() { Err(self.refusal()) } else { Ok(()) }
    }

    fn refusal(&self) -> io::Error {
        io::Error::new(io::ErrorKind::QuotaExceeded, Error::CapReached { cap: self.cap })
    }

    /// For a file that is about to grow.
    pub(super) fn take(&self, from: Offset, to: Offset) -> io::Result<()> {
        let more = taken(to) - taken(from);
        let fits =
            |used: &u64| more == 0 || used.saturating_add(SLACK) <= self.cap || self.is_exceeded();
        let added =
            self.used.try_update(Relaxed, Relaxed, |used| used.checked_add(more).filter(fits));
        added.map(drop).map_err(|_| self.refusal())
    }

    /// For a file whose length has changed.
    pub(super) fn note(&self, from: Offset, to: Offset) {
        self.used.update(Relaxed, Relaxed, |used| used - taken(from) + taken(to));
    }
}

fn taken(len: Offset) -> u64 {
    len.0.next_multiple_of(BLOCK)
}

//! A file that holds disk space back for the checkpoint that ends a shortage of it.
//!
//! A commit that would make the checkpoint outgrow it is refused. So a checkpoint can always be made,
//! which frees the journal, and a full store can always be worked off. Appends must leave a margin,
//! which is the room for doing that.

use super::allocation::Allocation;
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::error::IoContext;
use crate::types::numbers::Offset;
use crate::types::space::SpaceClass;
use crate::types::{Error, Result};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

const CHUNK: u64 = 1 << 20;
const MOST_MARGIN: u64 = 4 << 20;
/// It does not try for less on a full disk.
const LEAST_STEP: u64 = 512;

/// Whoever changes the file must hold the journal's lock on growing. It needs no sync: nothing is
/// ever read from it.
pub(super) struct Reserve {
    dir: Dir,
    allocation: Allocation,
    margin: u64,
    /// It stays while a checkpoint uses the space.
    held: AtomicU64,
    /// For the next checkpoint and a small journal.
    needed: AtomicU64,
    /// How much larger that checkpoint is than the one on the disk.
    growth: AtomicU64,
    /// For rewriting one segment.
    for_rewriting: AtomicU64,
    /// Whether it has ever been large enough. A store that was found full must still deliver.
    is_binding: AtomicBool,
    /// Whether the latest attempt to grow fell short.
    is_starved: AtomicBool,
}

impl Reserve {
    pub fn new(dir: Dir, allocation: Allocation) -> Self {
        let (held, needed, growth, for_rewriting, is_binding, is_starved) = Default::default();
        // A cap makes the journal small, but not the deliveries.
        let for_cap = dir.quota.as_ref().map_or(0, |quota| (quota.cap() / 32).min(MOST_MARGIN));
        let margin = for_cap.max(allocation.least().0);
        Self {
            dir,
            allocation,
            margin,
            held,
            needed,
            growth,
            for_rewriting,
            is_binding,
            is_starved,
        }
    }

    #[inline]
    pub fn expect(&self, (checkpoint, growth): (u64, u64), for_rewriting: u64) {
        self.growth.store(growth, Relaxed);
        self.needed.store(checkpoint + checkpoint / 8 + self.allocation.least().0, Relaxed);
        self.for_rewriting.store(for_rewriting, Relaxed);
    }

    /// What it must hold for a commit of `len` bytes.
    #[inline]
    fn wanted(&self, len: usize, class: SpaceClass) -> u64 {
        let needed = self.needed.load(Relaxed) + len as u64;
        let for_appends = || needed + self.for_rewriting.load(Relaxed) + self.margin;
        match class {
            SpaceClass::Grow => for_appends(),
            SpaceClass::Move if !self.is_starved() => for_appends(),
            // It counts twice: once the checkpoint on the disk has it, the reserve has that much less room.
            SpaceClass::Move => needed + self.growth.load(Relaxed) + len as u64 + self.margin / 4,
            SpaceClass::Deliver if self.is_binding.load(Relaxed) => needed + self.margin / 8,
            SpaceClass::Work if self.is_binding.load(Relaxed) => needed,
            _ => 0,
        }
    }

    #[inline]
    pub fn covers(&self, len: usize, class: SpaceClass) -> bool {
        let is_over_cap = || self.dir.quota.as_ref().is_some_and(|quota| quota.is_exceeded());
        self.wanted(len, class) <= self.held.load(Relaxed)
            && (class != SpaceClass::Grow || !is_over_cap())
    }

    /// What it is grown to ahead of need.
    #[inline]
    fn comfortable(&self) -> u64 {
        self.wanted(0, SpaceClass::Grow) + self.needed.load(Relaxed) / 8
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.held.load(Relaxed) < self.comfortable() && !self.is_starved()
    }

    #[inline]
    pub fn is_starved(&self) -> bool {
        self.is_starved.load(Relaxed)
    }

    /// Grows as far as there is room. Fails if it then does not cover a commit of `len` bytes.
    pub fn grow(&self, len: usize, class: SpaceClass) -> Result<()> {
        if let Some(quota) = self.dir.quota.as_ref().filter(|_| class == SpaceClass::Grow) {
            quota.check().during("append to", &self.dir.root)?;
        }
        let grown = self.resize(self.target(len).max(self.held.load(Relaxed)));
        if self.covers(len, class) { Ok(()) } else { grown }
    }

    /// Likewise, and gives back what it has too much.
    pub fn fit(&self) -> Result<()> {
        self.resize(self.target(0))
    }

    fn target(&self, len: usize) -> u64 {
        let ahead = self.needed.load(Relaxed) / 8 + len as u64;
        (self.comfortable() + ahead)
            .next_multiple_of(self.allocation.least().0)
            .max(self.allocation.initial().0)
    }

    /// Gives up to `bytes` of its margin to the journal, for a commit of `len` bytes that is no append.
    /// It still covers that commit afterwards.
    pub fn shrink(&self, bytes: u64, len: usize, class: SpaceClass) -> Result<()> {
        let (held, needed) = (self.held.load(Relaxed), self.needed.load(Relaxed) + len as u64);
        self.resize(held.saturating_sub(bytes).max(needed).max(self.wanted(len, class)).min(held))
    }

    /// Frees all of its space. Tells how much of that the checkpoint does not need.
    pub fn release(&self) -> Result<u64> {
        self.dir.remove(&self.dir.reserve())?;
        Ok(self.held.load(Relaxed).saturating_sub(self.needed.load(Relaxed)))
    }

    fn resize(&self, len: u64) -> Result<()> {
        let (file, mut held) = match self.dir.open(self.dir.reserve(), Mode::Write) {
            Err(Error::Corrupt { .. }) => {
                self.held.store(0, Relaxed);
                (self.dir.create(self.dir.reserve())?, Offset(0))
            }
            opened => opened?,
        };
        let resized = match len < held.0 {
            true => file
                .file
                .truncate(Offset(len))
                .during("shorten", &file.path)
                .map(|()| held = Offset(len)),
            false => extend(&file, &mut held, Offset(len)),
        };
        self.held.store(held.0, Relaxed);
        self.is_starved.store(resized.is_err(), Relaxed);
        self.is_binding.fetch_or(self.covers(0, SpaceClass::Grow), Relaxed);
        resized
    }
}

/// Moves `len` as far towards `end` as there is room.
fn extend(file: &NamedFile, len: &mut Offset, end: Offset) -> Result<()> {
    let mut step = end - *len;
    while let more @ 1.. = step.min(end - *len) {
        let added = match file.file.allocate(*len, *len + more).during("grow", &file.path) {
            // Filling works on any file system.
            Err(error) if !error.is_disk_full() => {
                file.write(*len, &vec![0; more.min(CHUNK) as usize]).map(|()| more.min(CHUNK))
            }
            added => added.map(|()| more),
        };
        match added {
            Ok(added) => *len += added,
            Err(error) if error.is_disk_full() && more > LEAST_STEP => step = more / 2,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

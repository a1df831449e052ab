//! One simulated file: what reads see, and what a power cut would leave.

use fastrand::Rng;
use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

const SECTOR: usize = 512;

/// How much of what was not synced a power cut keeps.
#[derive(Clone, Copy)]
pub(super) struct SurvivalRate(pub f32);

impl SurvivalRate {
    pub fn keeps(self, rng: &mut Rng) -> bool {
        rng.f32() < self.0
    }
}

#[derive(Clone, Default)]
pub(super) struct SimFile {
    pub cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// The offset of a byte that the disk cannot read.
    pub unreadable: Option<u64>,
}

fn sector_in(sector: usize, len: usize) -> Range<usize> {
    (sector * SECTOR).min(len)..((sector + 1) * SECTOR).min(len)
}

impl SimFile {
    pub fn check_readable(&self, bytes: Range<u64>) -> io::Result<()> {
        match self.unreadable {
            Some(at) if bytes.contains(&at) => Err(io::Error::other("simulated bad sector")),
            _ => Ok(()),
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let end = offset + bytes.len();
        self.dirty.extend(offset.min(self.cached.len()) / SECTOR..end.div_ceil(SECTOR));
        self.cached.resize(self.cached.len().max(end), 0);
        self.cached[offset..end].copy_from_slice(bytes);
    }

    pub fn truncate(&mut self, len: usize) {
        self.dirty.extend(self.cached.len() / SECTOR..len.div_ceil(SECTOR));
        self.cached.resize(len, 0);
    }

    pub fn sync(&mut self) {
        self.durable.resize(self.cached.len(), 0);
        for sector in std::mem::take(&mut self.dirty) {
            self.persist(sector);
        }
    }

    /// Syncs these bytes and the length up to them. Space before them that is new may hold anything.
    pub fn sync_part(&mut self, bytes: Range<usize>) {
        self.durable.resize(self.durable.len().max(bytes.end), 0xa5);
        self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
    }

    /// As Linux does, takes the sectors for clean whether or not they were written.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        for sector in std::mem::take(&mut self.dirty) {
            if rng.bool() {
                self.persist(sector);
            }
        }
    }

    fn persist(&mut self, sector: usize) {
        let bytes = sector_in(sector, self.cached.len().min(self.durable.len()));
        self.durable[bytes.clone()].copy_from_slice(&self.cached[bytes]);
    }

    pub fn after_power_cut(&self, rate: SurvivalRate, rng: &mut Rng) -> Self {
        let mut file = self.clone();
        let (old, new) = (file.durable.len(), file.cached.len());
        let len = match (rate.keeps(rng), rate.keeps(rng)) {
            (true, true) => new,
            (false, false) => old,
            _ => rng.usize(old.min(new)..=old.max(new)),
        };
        // Space that was never synced may show whatever the disk held before.
        let garbage = rng.bool();
        file.durable.resize_with(len, || if garbage { rng.u8(..) } else { 0 });
        for sector in std::mem::take(&mut file.dirty) {
            if rate.keeps(rng) {
                file.persist(sector);
            }
        }
        file.cached.clone_from(&file.durable);
        file
    }

    pub fn tamper<T>(&mut self, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let result = edit(&mut self.cached);
        self.durable.clone_from(&self.cached);
        self.dirty.clear();
        result
    }
}

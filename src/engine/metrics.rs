//! What the engine counts of its own work.

use super::Engine;
use crate::types::numbers::Seq;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What a store has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// Calls, batches and transactions that changed something, and the store's own trims.
    pub commits: u64,
    /// Syncs of the journal. Concurrent commits share them.
    pub syncs: u64,
    /// Checkpoints that were completed.
    pub checkpoints: u64,
    /// Segments that were rewritten without their dead entries.
    pub compactions: u64,
    /// Failures of background work. They are logged through `tracing` too.
    pub background_errors: u64,
    /// Whether it refuses all writes until it is reopened, as after a failed sync.
    pub has_failed: bool,
}

#[derive(Default)]
pub(crate) struct Metrics {
    opened_at: Seq,
    pub errors: AtomicU64,
}

impl Metrics {
    pub fn new(opened_at: Seq) -> Self {
        Self { opened_at, ..Self::default() }
    }
}

impl Engine {
    pub fn activity(&self) -> Activity {
        Activity {
            commits: self.journal.seq() - self.metrics.opened_at,
            syncs: self.journal.syncs(),
            checkpoints: self.checkpointer.count(),
            compactions: self.segments.compactions(),
            background_errors: self.metrics.errors.load(Relaxed),
            has_failed: self.journal.check().is_err(),
        }
    }
}

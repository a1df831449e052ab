//! What the engine counts of its own work.

use crate::checkpoint::Checkpointer;
use crate::journal::Journal;
use crate::scheduler::Scheduler;
use crate::segments::files::SegmentFiles;
use crate::types::Histogram;
use crate::types::numbers::Seq;
use std::sync::Arc;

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
    /// Entries that were [evicted](crate::Options::evict_oldest) for the cap.
    pub evicted: u64,
    /// Failures of background work. They are logged through `tracing` too.
    pub background_errors: u64,
    /// Whether it refuses all writes until it is reopened, as after a failed sync.
    pub has_failed: bool,
}

/// Gathers what each component counts.
pub(super) struct Metrics {
    opened_at: Seq,
    journal: Arc<Journal>,
    segments: Arc<SegmentFiles>,
    checkpointer: Arc<Checkpointer>,
}

impl Metrics {
    pub fn new(
        journal: Arc<Journal>,
        segments: Arc<SegmentFiles>,
        checkpointer: Arc<Checkpointer>,
    ) -> Self {
        Self { opened_at: journal.seq(), journal, segments, checkpointer }
    }

    pub fn sync_latency(&self) -> &Histogram {
        self.journal.syncs()
    }

    pub fn activity(&self, scheduler: &Scheduler) -> Activity {
        Activity {
            commits: self.journal.seq() - self.opened_at,
            syncs: self.journal.syncs().count(),
            checkpoints: self.checkpointer.count(),
            compactions: self.segments.compactions(),
            evicted: scheduler.backpressure().evicted(),
            background_errors: scheduler.errors(),
            has_failed: self.journal.check().is_err(),
        }
    }
}

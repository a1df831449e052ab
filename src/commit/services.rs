//! What the commit path uses besides the state that its lock guards.

use crate::journal::Journal;
use crate::segments::contents::Contents;
use crate::segments::reader::SegmentReader;
use crate::types::time::Clock;
use crate::types::{Error, Options, Result};
use std::sync::Arc;
use std::time::Instant;

/// Hears what commits make necessary. It is called under the state lock, so it must be quick.
pub(crate) trait Listener: Send + Sync {
    /// `journal_wants_space` says that it is time to allocate more of it.
    fn committed(&self, contents: &Contents, journal_wants_space: bool);

    /// A waiting read must be looked at again then.
    fn timer_set(&self, at: Instant);

    /// A task waits for a sync, which it cannot make itself.
    fn sync_wanted(&self);

    /// The store takes no more writes.
    fn failed(&self);
}

pub(crate) struct Services {
    pub options: Options,
    pub clock: Arc<dyn Clock>,
    pub journal: Arc<Journal>,
    pub reader: Arc<SegmentReader>,
    pub listener: Arc<dyn Listener>,
    /// Without background threads there is nobody to leave work to.
    pub has_threads: bool,
}

impl Services {
    /// Whether another makes the store's commits: its writer, or its cluster's leader.
    #[inline]
    pub(super) fn is_following(&self) -> bool {
        self.options.read_only || self.journal.replication().is_some_and(|own| !own.is_leading())
    }

    /// Stops all writing if `result` says that the disk's content is no longer known.
    #[inline]
    pub(super) fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error @ Error::OutcomeUnknown(_)) = &result {
            self.journal.poison(error.clone());
            self.listener.failed();
        }
        result
    }
}

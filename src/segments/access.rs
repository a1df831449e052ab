//! What background work may ask of the commit path.

use super::contents::Contents;
use super::layout::SharedSegments;
use super::log::Log;
use super::reader::{LogView, SegmentReader};
use super::tail::Buffered;
use crate::state::live::Live;
use crate::types::numbers::Ordinal;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Name, Result};
use std::sync::Arc;

/// The state lock and the journal, as far as flushes, compactions and checkpoints need them.
///
/// Such a job has three kinds of step: it plans under the lock, does its I/O without it, and
/// installs the result under it again. Commits can come between any two.
pub(crate) trait Access {
    /// Runs `step` under the state lock.
    fn with_contents<T>(&self, step: impl FnOnce(&mut Contents) -> T) -> Result<T>;

    /// The latest commit that is durable.
    fn durable(&self) -> Seq;

    fn wait_durable(&self, seq: Seq) -> Result<()>;

    /// Fails once the store takes no more writes.
    fn check(&self) -> Result<()>;

    /// Stops all writing if `result` says that the disk's content is no longer known.
    fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T>;
}

/// A snapshot of a stream's pieces on disk and its full blocks, which does not make appends copy
/// its tail.
pub(super) struct WrittenPart {
    pub no: StreamNo,
    pub name: Name,
    /// The commit as of which it was taken.
    pub seq: Seq,
    pub live: Live,
    pub log: Arc<Log>,
    shared: SharedSegments,
}

impl WrittenPart {
    /// `None` if the stream has gone.
    pub fn of(access: &impl Access, no: StreamNo) -> Result<Option<Self>> {
        access.with_contents(|contents| {
            let (stream, log) = contents.stream(no)?;
            let (name, live) = (stream.name.clone(), stream.live.clone());
            let shared = Arc::clone(&contents.layout.shared);
            Some(Self {
                no,
                name,
                seq: contents.state.seq,
                live,
                log: Arc::new(log.without_tail()),
                shared,
            })
        })
    }

    pub fn view(&self, reader: &Arc<SegmentReader>) -> LogView {
        LogView::new(Arc::clone(&self.log), &self.shared, reader)
    }

    /// Its full blocks below `end`.
    pub fn full_below(&self, end: Ordinal) -> impl Iterator<Item = &Buffered> {
        self.log.full().iter().map(Arc::as_ref).take_while(move |full| full.extent.end <= end)
    }
}

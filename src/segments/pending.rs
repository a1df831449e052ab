//! The background work that commits have made necessary.

use crate::format::header::FileId;
use crate::types::numbers::{FileNo, Seq, StreamNo};
use imbl::{OrdMap, OrdSet};
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct PendingWork {
    /// Streams that may have blocks to write or dead pieces to drop.
    pub needs_flush: StreamSet,
    /// Streams that may have segments to compact.
    pub needs_compaction: StreamSet,
    /// What compacting them would give back, as far as flushes have seen.
    pub compactable_bytes: u64,
    /// Roughly how much of the shared segments has died since they were last looked through. Only
    /// this is stored.
    pub dead_shared_bytes: u64,
    /// Whether the latest flush found the disk full.
    pub lacks_room: bool,
    /// Streams that have changed since their retention rule was last enforced.
    pub needs_retention: StreamSet,
    /// Segments that can be unlinked once the commit beside them is durable.
    dead_segments: OrdMap<FileNo, (Arc<FileId>, Seq)>,
}

impl PendingWork {
    /// Notes that `segments` hold nothing that is needed after commit `seq`.
    pub fn retire<'a>(&mut self, segments: impl IntoIterator<Item = &'a Arc<FileId>>, seq: Seq) {
        for file in segments {
            self.dead_segments.insert(file.no, (Arc::clone(file), seq));
        }
    }

    pub(super) fn note_dead_shared(&mut self, bytes: u64) {
        self.dead_shared_bytes = self.dead_shared_bytes.saturating_add(bytes);
    }

    pub fn has_dead_segments(&self) -> bool {
        !self.dead_segments.is_empty()
    }

    pub fn is_retired(&self, segment: FileNo) -> bool {
        self.dead_segments.contains_key(&segment)
    }

    /// The dead segments that no snapshot refers to, each with the commit that ended it.
    pub(super) fn unreferenced_segments(&self) -> Vec<(FileNo, Seq)> {
        let free = self.dead_segments.values().filter(|(file, _)| Arc::strong_count(file) == 1);
        free.map(|(file, died_at)| (file.no, *died_at)).collect()
    }

    pub(super) fn unlinked(&mut self, segment: FileNo) {
        self.dead_segments.remove(&segment);
    }

    /// For an opening, which removes every file that is not live.
    pub fn forget_dead_segments(&mut self) {
        self.dead_segments.clear();
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StreamSet(OrdSet<StreamNo>);

impl StreamSet {
    pub fn insert(&mut self, no: StreamNo) {
        // Inserting would copy a set that a snapshot shares, even if it has the stream.
        if !self.contains(no) {
            self.0.insert(no);
        }
    }

    pub fn contains(&self, no: StreamNo) -> bool {
        self.0.contains(&no)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> OrdSet<StreamNo> {
        std::mem::take(&mut self.0)
    }
}

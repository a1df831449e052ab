//! Where every stream's entries lie, and how much of them is still in memory.

use super::log::Log;
use super::tail::Tail;
use crate::format::segment::Segment;
use crate::format::shared::SharedSegment;
use crate::state::table::StreamTable;
use crate::types::Options;
use crate::types::numbers::StreamNo;
use std::sync::{Arc, LazyLock};

/// The memory that an open tail takes beside its entries.
const TAIL_OVERHEAD: usize = 208;

/// In no order that matters. Clones keep the files from being unlinked.
pub(crate) type SharedSegments = Arc<Vec<Arc<SharedSegment>>>;

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    block_size: usize,
    min_write: usize,
    /// A stream that has never had an entry has none.
    logs: StreamTable<Log>,
    unwritten: Unwritten,
    pub shared: SharedSegments,
}

/// The bytes that are in no segment yet, of one stream or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unwritten {
    /// In full blocks that wait to be written.
    pub full: usize,
    /// In tails, and in full blocks that are too few to be written by themselves.
    pub tails: usize,
}

impl Unwritten {
    pub fn total(self) -> u64 {
        (self.full + self.tails) as u64
    }

    #[inline(always)]
    fn of(log: &Log, min_write: usize) -> Self {
        // Not with a budget so small that this alone would use it up.
        let overhead =
            if matches!(log.tail(), Tail::Open(_)) { TAIL_OVERHEAD.min(min_write / 32) } else { 0 };
        let (full, tail) = (log.full_bytes(), log.tail().capacity() + overhead);
        if full >= min_write {
            Self { full, tails: tail }
        } else {
            Self { full: 0, tails: full + tail }
        }
    }

    #[inline]
    fn replace(&mut self, before: Self, after: Self) {
        self.full = self.full - before.full + after.full;
        self.tails = self.tails - before.tails + after.tails;
    }
}

impl Layout {
    pub fn new(options: &Options) -> Self {
        let (block_size, min_write) = (options.block_bytes(), options.min_write());
        Self {
            block_size,
            min_write,
            logs: StreamTable::default(),
            unwritten: Unwritten::default(),
            shared: Arc::default(),
        }
    }

    pub fn block_size(&self) -> usize {
        self.block_size
    }

    pub fn log(&self, no: StreamNo) -> &Arc<Log> {
        static EMPTY: LazyLock<Arc<Log>> = LazyLock::new(Arc::default);
        self.logs.get(no).unwrap_or_else(|| &EMPTY)
    }

    pub fn logs(&self) -> impl Iterator<Item = (StreamNo, &Log)> {
        self.logs.iter().map(|(no, log)| (no, &**log))
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.logs().flat_map(|(_, log)| log.segments())
    }

    /// The size of the shared segments.
    pub fn shared_bytes(&self) -> u64 {
        self.shared.iter().map(|segment| segment.len().0).sum()
    }

    pub fn unwritten(&self) -> Unwritten {
        self.unwritten
    }

    /// Unlike [`unwritten`](Self::unwritten), this counts the entries alone, and goes through all logs.
    pub fn buffered_bytes(&self) -> u64 {
        self.logs().map(|(_, log)| (log.full_bytes() + log.tail().len()) as u64).sum()
    }

    /// The streams that have a tail, with its size.
    pub(super) fn tails(&self) -> impl Iterator<Item = (usize, StreamNo)> {
        let tails = self.logs().map(|(no, log)| (Unwritten::of(log, self.min_write).tails, no));
        tails.filter(|(bytes, _)| *bytes > 0)
    }

    /// Changes a log, and keeps the totals right. Also tells whether it has more to be written.
    #[inline(always)]
    pub(super) fn edit<T>(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> T) -> (T, bool) {
        let log = Arc::make_mut(self.logs.get_or_default(no));
        let before = Unwritten::of(log, self.min_write);
        let result = edit(log);
        let after = Unwritten::of(log, self.min_write);
        self.unwritten.replace(before, after);
        (result, after.full > before.full)
    }

    pub(super) fn remove(&mut self, no: StreamNo) -> Option<Arc<Log>> {
        let log = self.logs.remove(no)?;
        self.unwritten.replace(Unwritten::of(&log, self.min_write), Unwritten::default());
        Some(log)
    }
}

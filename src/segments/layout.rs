//! Where every stream's entries lie, and how much of them is still in memory.

use super::log::Log;
use crate::format::segment::Segment;
use crate::state::table::StreamTable;
use crate::types::Options;
use crate::types::numbers::StreamNo;
use std::sync::{Arc, LazyLock};

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    block_size: usize,
    min_write: usize,
    /// A stream that has never had an entry has none.
    logs: StreamTable<Log>,
    unwritten: Unwritten,
}

/// The bytes that are in no segment yet, of one stream or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unwritten {
    /// In full blocks that wait to be written.
    pub full: usize,
    /// In tails that count against the budget.
    pub tails: usize,
    /// In tails that cost less than the stream around them, and are not worth a file.
    pub small_tails: usize,
}

impl Unwritten {
    #[inline]
    fn of(log: &Log, min_write: usize) -> Self {
        let (full, tail) = (log.full_bytes(), log.tail_bytes());
        let (full, tail) = if full >= min_write { (full, tail) } else { (0, full + tail) };
        let tails = if tail >= min_write / 32 { tail } else { 0 };
        Self { full, tails, small_tails: tail - tails }
    }

    #[inline]
    fn replace(&mut self, before: Self, after: Self) {
        self.full = self.full - before.full + after.full;
        self.tails = self.tails - before.tails + after.tails;
        self.small_tails = self.small_tails - before.small_tails + after.small_tails;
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

    pub fn unwritten(&self) -> Unwritten {
        self.unwritten
    }

    /// The streams whose tails count against the budget, with their sizes.
    pub(super) fn tails(&self) -> impl Iterator<Item = (usize, StreamNo)> {
        let tails = self.logs().map(|(no, log)| (Unwritten::of(log, self.min_write).tails, no));
        tails.filter(|(bytes, _)| *bytes > 0)
    }

    /// Changes a log, and keeps the totals right. Also tells whether it has more to be written.
    #[inline]
    pub(super) fn edit<T>(&mut self, no: StreamNo, edit: impl FnOnce(&mut Log) -> T) -> (T, bool) {
        let Some(log) = self.logs.get_mut(no).map(Arc::make_mut) else {
            self.logs.insert(no, Log::default());
            return self.edit(no, edit);
        };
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

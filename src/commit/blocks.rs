//! How a command gets at blocks and journal space without using the disk under the state lock.

use crate::format::block::Block;
use crate::format::index::Row;
use crate::format::segment::Segment;
use crate::format::shared::{Section, SharedSegment};
use crate::segments::reader::SegmentReader;
use crate::segments::source::{Directory, Index, SegmentSource, StreamFile};
use crate::types::cold::NoWaiting;
use crate::types::numbers::{FileNo, Offset};
use crate::types::space::SpaceClass;
use crate::types::{Error, Result};
use std::cell::{Cell, LazyCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most that one command keeps in memory between its runs, beside what it returns.
const MAX_HELD: usize = 64 << 20;

/// What a command lacked, and only the disk can give.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    Block,
    /// For a commit of this size.
    Space(usize, SpaceClass),
}

/// Serves one command from memory while it holds the state lock, and holds on to what it read
/// while it did not.
pub(super) struct CommandBlocks<'a> {
    reader: &'a Arc<SegmentReader>,
    may_use_disk: Cell<bool>,
    /// Only a run on a snapshot, without the lock, may wait for the bucket.
    may_wait: Cell<bool>,
    /// How many more bytes of blocks it may read. `None` once it has wanted more.
    budget: Cell<Option<u64>>,
    missed: Cell<Option<Miss>>,
    /// Most commands read nothing.
    held: LazyCell<RefCell<Held>>,
}

#[derive(Default)]
pub(super) struct Held {
    indexes: BTreeMap<(FileNo, bool), Arc<Index>>,
    directories: BTreeMap<(FileNo, Offset), Arc<Directory>>,
    blocks: BTreeMap<(FileNo, Offset), Arc<Block>>,
    bytes: usize,
    /// What the command returns stays in memory anyway.
    returned: usize,
    is_unbounded: bool,
}

impl<'a> CommandBlocks<'a> {
    pub fn new(reader: &'a Arc<SegmentReader>, may_use_disk: bool) -> Self {
        Self {
            reader,
            may_use_disk: Cell::new(may_use_disk),
            may_wait: Cell::new(false),
            budget: Cell::new(Some(u64::MAX)),
            missed: Cell::new(None),
            held: LazyCell::default(),
        }
    }

    pub fn reader(&self) -> &Arc<SegmentReader> {
        self.reader
    }

    pub fn allow_disk(&self, is_allowed: bool) {
        self.may_use_disk.set(is_allowed);
        self.may_wait.set(false);
    }

    /// For a run without the lock.
    pub fn allow_waiting(&self) {
        self.may_use_disk.set(true);
        self.may_wait.set(true);
    }

    /// Under the lock, what is only in the bucket is a miss, even if the disk may be used.
    fn read<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.may_wait.get() {
            return read();
        }
        let _no_waiting = NoWaiting::begin();
        read().inspect_err(|error| {
            if matches!(error, Error::NotLocal(_)) {
                self.missed.set(Some(Miss::Block));
                // Otherwise a command that reads more than it may hold would never finish.
                self.held.borrow_mut().is_unbounded = true;
            }
        })
    }

    /// Reading more than this many bytes of blocks then fails with [`Error::WouldBlock`].
    pub fn limit_reading(&self, bytes: u64) {
        self.budget.set(self.budget.get().min(Some(bytes)));
    }

    pub fn check_budget(&self) -> Result<()> {
        self.budget.get().map(drop).ok_or(Error::WouldBlock)
    }

    /// Fails unless it may read this much more.
    pub fn begin_reading(&self, bytes: u64) -> Result<()> {
        self.permit(Miss::Block)?;
        self.budget.set(self.budget.get().and_then(|left| left.checked_sub(bytes)));
        self.check_budget()
    }

    pub fn will_return(&self, bytes: usize) {
        if self.may_use_disk.get() {
            self.held.borrow_mut().returned = bytes;
        }
    }

    /// Exchanges what it holds, for a command whose runs are far apart.
    pub fn swap_held(&self, other: &mut Held) {
        std::mem::swap(&mut *self.held.borrow_mut(), other);
    }

    /// What the latest run failed for want of, if anything.
    pub fn take_missed(&self) -> Option<Miss> {
        self.missed.take()
    }

    /// Fails if the latest run lacked something. It is then run again, so it must change nothing.
    pub fn check_complete(&self) -> Result<()> {
        self.missed.get().map_or(Ok(()), |_| Err(Error::Internal("a command needs the disk")))
    }

    pub fn permit(&self, miss: Miss) -> Result<()> {
        if self.may_use_disk.get() {
            return Ok(());
        }
        self.missed.set(Some(miss));
        Err(Error::Internal("a command needs the disk"))
    }

    fn may_hold(&self, bytes: usize) -> bool {
        let mut held = self.held.borrow_mut();
        held.bytes = held.bytes.saturating_add(bytes);
        held.is_unbounded || held.bytes <= MAX_HELD.saturating_add(held.returned)
    }
}

impl SegmentSource for CommandBlocks<'_> {
    fn index(&self, segment: &Segment, whole: bool) -> Result<Arc<Index>> {
        // The one that it holds has the pages that it has read.
        let key = (segment.file.no, whole);
        let held = self.held.borrow().indexes.get(&key).cloned();
        if let Some(index) = held {
            return Ok(index);
        }
        let index = match self.reader.cached_index(segment, whole) {
            Some(index) => index,
            None => self
                .permit(Miss::Block)
                .and_then(|()| self.read(|| self.reader.index(segment, whole)))?,
        };
        if self.may_use_disk.get() && self.may_hold(index.size()) {
            self.held.borrow_mut().indexes.insert(key, Arc::clone(&index));
        }
        Ok(index)
    }

    fn page<'a>(&self, segment: &Segment, index: &'a Index, no: usize) -> Result<&'a [Row]> {
        self.permit(Miss::Block).and_then(|()| self.read(|| self.reader.page(segment, index, no)))
    }

    fn directory(&self, segment: &SharedSegment, section: &Section) -> Result<Arc<Directory>> {
        let key = (segment.file.no, section.directory);
        let held = || self.held.borrow().directories.get(&key).cloned();
        if let Some(directory) = self.reader.cached_directory(segment, section).or_else(held) {
            return Ok(directory);
        }
        self.permit(Miss::Block)?;
        let directory = self.read(|| self.reader.directory(segment, section))?;
        if self.may_hold(size_of_val(&directory.rows[..])) {
            self.held.borrow_mut().directories.insert(key, Arc::clone(&directory));
        }
        Ok(directory)
    }

    fn block(&self, file: StreamFile, row: Row, end: Offset) -> Result<Arc<Block>> {
        let (no, offset) = (file.id.no, row.offset);
        if let Some(block) = self.held.borrow().blocks.get(&(no, offset)) {
            return Ok(Arc::clone(block));
        }
        let block = match self.reader.cached_block(no, offset) {
            Some(block) => block,
            None => {
                self.begin_reading(end - offset)?;
                let block = self.read(|| self.reader.read_block(file, row, end))?;
                self.reader.cache_block(no, offset, Arc::clone(&block))?;
                block
            }
        };
        if self.may_use_disk.get() && self.may_hold(block.entries().len()) {
            self.held.borrow_mut().blocks.insert((no, offset), Arc::clone(&block));
        }
        Ok(block)
    }

    fn malformed(&self, block: &Block) -> Error {
        self.reader.malformed_block(block)
    }

    fn report(&self, error: Error) -> Error {
        self.reader.report(error)
    }

    fn misplaced(&self) -> Error {
        self.reader.misplaced()
    }
}

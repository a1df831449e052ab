//! How a command gets at blocks without reading the disk under the state lock.

use crate::format::block::Block;
use crate::format::index::Row;
use crate::format::segment::Segment;
use crate::format::shared::{Section, SharedSegment};
use crate::segments::reader::SegmentReader;
use crate::segments::source::{Directory, SegmentSource, StreamFile};
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Error, Result};
use std::cell::{Cell, LazyCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most that one command keeps in memory between its runs.
const MAX_HELD: usize = 64 << 20;

/// Serves one command from memory while it holds the state lock, and holds on to what it read
/// while it did not.
pub(super) struct CommandBlocks<'a> {
    reader: &'a Arc<SegmentReader>,
    may_read: Cell<bool>,
    missed: Cell<bool>,
    /// Most commands read nothing.
    held: LazyCell<RefCell<Held>>,
}

#[derive(Default)]
struct Held {
    indexes: BTreeMap<FileNo, Arc<Vec<Row>>>,
    directories: BTreeMap<(FileNo, Offset), Arc<Directory>>,
    blocks: BTreeMap<(FileNo, Offset), Arc<Block>>,
    bytes: usize,
}

impl<'a> CommandBlocks<'a> {
    pub fn new(reader: &'a Arc<SegmentReader>, may_read: bool) -> Self {
        Self {
            reader,
            may_read: Cell::new(may_read),
            missed: Cell::new(false),
            held: LazyCell::default(),
        }
    }

    pub fn reader(&self) -> &Arc<SegmentReader> {
        self.reader
    }

    pub fn allow_reading(&self, is_allowed: bool) {
        self.may_read.set(is_allowed);
    }

    /// Whether the latest run failed for want of something on disk.
    pub fn take_missed(&self) -> bool {
        self.missed.take()
    }

    fn permit_reading(&self) -> Result<()> {
        if self.may_read.get() {
            return Ok(());
        }
        self.missed.set(true);
        Err(Error::Internal("a block is not in memory"))
    }

    fn may_hold(&self, bytes: usize) -> bool {
        let mut held = self.held.borrow_mut();
        held.bytes = held.bytes.saturating_add(bytes);
        held.bytes <= MAX_HELD
    }
}

impl SegmentSource for CommandBlocks<'_> {
    fn index(&self, segment: &Segment) -> Result<Arc<Vec<Row>>> {
        let held = || self.held.borrow().indexes.get(&segment.file.no).cloned();
        if let Some(rows) = self.reader.cached_index(segment).or_else(held) {
            return Ok(rows);
        }
        self.permit_reading()?;
        let rows = self.reader.read_index(segment)?;
        if self.may_hold(size_of_val(&rows[..])) {
            self.held.borrow_mut().indexes.insert(segment.file.no, Arc::clone(&rows));
        }
        Ok(rows)
    }

    fn directory(&self, segment: &SharedSegment, section: &Section) -> Result<Arc<Directory>> {
        let key = (segment.file.no, section.directory);
        let held = || self.held.borrow().directories.get(&key).cloned();
        if let Some(directory) = self.reader.cached_directory(segment, section).or_else(held) {
            return Ok(directory);
        }
        self.permit_reading()?;
        let directory = self.reader.directory(segment, section)?;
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
                self.permit_reading()?;
                let block = self.reader.read_block(file, row, end)?;
                self.reader.cache_block(no, offset, Arc::clone(&block))?;
                block
            }
        };
        if self.may_read.get() && self.may_hold(block.entries().len()) {
            self.held.borrow_mut().blocks.insert((no, offset), Arc::clone(&block));
        }
        Ok(block)
    }

    fn malformed(&self, block: &Block) -> Error {
        self.reader.malformed_block(block)
    }

    fn has_guessed_rows(&self) -> bool {
        self.reader.has_guessed_rows()
    }

    fn misplaced(&self) -> Error {
        self.reader.misplaced()
    }
}

//! What a search asks of the segment files.

use crate::format::block::Block;
use crate::format::header::{FileId, FileKind};
use crate::format::index::Row;
use crate::format::segment::Segment;
use crate::format::shared::{Section, SharedRow, SharedSegment};
use crate::types::numbers::{Offset, Ordinal, StreamNo};
use crate::types::{Error, Result};
use std::sync::{Arc, OnceLock};

pub(crate) trait SegmentSource {
    /// That of a sealed segment. It is the `whole` one if that is asked for, or if it has no pages.
    fn index(&self, segment: &Segment, whole: bool) -> Result<Arc<Index>>;

    /// Reads a page that `index` lacks. It is empty if it is damaged.
    fn page<'a>(&self, segment: &Segment, index: &'a Index, no: usize) -> Result<&'a [Row]>;

    fn directory(&self, segment: &SharedSegment, section: &Section) -> Result<Arc<Directory>>;

    /// The block that `row` points at, which ends at `end`.
    fn block(&self, file: StreamFile, row: Row, end: Offset) -> Result<Arc<Block>>;

    /// `None` for a source that must not be asked for anything that is not needed.
    fn ahead(&self) -> Option<&dyn ReadAhead> {
        None
    }

    /// The error for a block whose content is wrong in spite of its checksum.
    fn malformed(&self, block: &Block) -> Error;

    /// The error for a live entry that is not where the checkpoint has it, although all is sound.
    fn misplaced(&self) -> Error;
    /// Hears of an error that keeps a read from its entries, and hands it back.
    fn report(&self, error: Error) -> Error;
}

pub(crate) trait ReadAhead {
    /// Gives `take` the blocks from the first of `rows` up to the last, or as many as it cares to.
    /// They come with the segment that the scan will go on in, if it looks like a long one.
    fn read_ahead(
        &self,
        file: StreamFile,
        rows: (&[Row], Option<&Segment>),
        take: &mut dyn FnMut(Row, Ordinal, Arc<Block>),
    );
}

/// A sealed segment's index, as far as it has been read.
pub(crate) struct Index {
    /// The first row of each page or, without pages, all rows.
    pub rows: Vec<Row>,
    pub pages: Box<[OnceLock<Box<[Row]>>]>,
    /// If not, it has been rebuilt with a row for a damaged region.
    pub is_exact: bool,
}

impl Index {
    pub fn is_whole(&self) -> bool {
        self.pages.is_empty()
    }

    /// The memory that it takes without its pages' rows.
    pub fn size(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.pages[..])
    }
}

/// The blocks of one section of a shared segment, by stream and ordinal.
pub(crate) struct Directory {
    pub rows: Vec<SharedRow>,
    /// Why some may be missing.
    pub damage: Option<Error>,
}

impl Directory {
    pub fn rows_of(&self, stream: StreamNo) -> impl Iterator<Item = &SharedRow> {
        let from = self.rows.partition_point(|row| row.stream < stream);
        self.rows[from..].iter().take_while(move |row| row.stream == stream)
    }
}

/// A segment of either kind, as the place of one stream's blocks.
#[derive(Clone, Copy)]
pub(crate) struct StreamFile {
    pub kind: FileKind,
    pub id: FileId,
    pub stream: StreamNo,
    pub is_sealed: bool,
}

impl StreamFile {
    pub fn own(segment: &Segment) -> Self {
        let (id, is_sealed) = (*segment.file, segment.is_sealed());
        Self { kind: FileKind::Segment, id, stream: id.stream, is_sealed }
    }

    pub fn shared(segment: &SharedSegment, stream: StreamNo) -> Self {
        Self { kind: FileKind::Shared, id: *segment.file, stream, is_sealed: true }
    }

    /// What the checksums of the stream's blocks are tied to.
    pub fn context(self) -> FileId {
        FileId { stream: self.stream, ..self.id }
    }
}

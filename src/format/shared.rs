//! Shared segments: the blocks of many streams, in one file that never changes.
//!
//! The file is a row of sections. Each has some streams' blocks, and then a directory of them. Only
//! the sections' bounds are kept in memory, so a stream costs nothing there for each file it is in.

use super::block::{Block, Extent};
use super::codec::{Put, Reader};
use super::header::{AFTER_HEADER, FileId, FileKind};
use crate::types::numbers::{Offset, Ordinal, StreamNo};
use crate::types::{Compression, StoreId, StreamId};
use std::ops::Range;
use std::sync::Arc;

/// A directory is stored as a block of this stream, which no real one is.
pub(crate) const DIRECTORY: StreamNo = StreamNo(0);
/// A section ends with the stream that brings its directory to this size.
const DIRECTORY_BYTES: usize = 2048;

/// What the store knows of a shared segment without opening it.
#[derive(Debug)]
pub(crate) struct SharedSegment {
    /// The file is not unlinked while a clone of this lives.
    pub file: Arc<FileId>,
    /// How many merges its blocks have been through.
    pub tier: u8,
    pub last_stream: StreamNo,
    /// Never empty.
    sections: Vec<Section>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Section {
    pub first_stream: StreamNo,
    pub start: Offset,
    /// Where the directory's block starts. It runs to the end of the section.
    pub directory: Offset,
    pub end: Offset,
}

/// One block, as a directory lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedRow {
    pub stream: StreamNo,
    pub ordinals: Range<Ordinal>,
    pub first_id: StreamId,
    pub last_id: StreamId,
    pub bytes: Range<Offset>,
}

impl SharedRow {
    pub fn new(stream: StreamNo, extent: &Extent, bytes: Range<Offset>) -> Self {
        Self {
            stream,
            ordinals: extent.ordinals(),
            first_id: extent.first_id,
            last_id: extent.last_id,
            bytes,
        }
    }

    pub fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

impl SharedSegment {
    pub fn len(&self) -> Offset {
        self.sections.last().map_or(AFTER_HEADER, |last| last.end)
    }

    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// Whether `stream` lies between its first stream and its last.
    pub fn covers(&self, stream: StreamNo) -> bool {
        self.sections.first().is_some_and(|first| first.first_stream <= stream)
            && stream <= self.last_stream
    }

    /// The one section that can have blocks of `stream`.
    pub fn section_of(&self, stream: StreamNo) -> Option<&Section> {
        self.covers(stream).then_some(())?;
        self.sections[..self.sections.partition_point(|s| s.first_stream <= stream)].last()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.file.put(out);
        out.push(self.tier);
        out.put_varint(self.last_stream);
        out.put_varint(self.sections.len() as u64);
        for section in &self.sections {
            out.put_varint(section.first_stream);
            out.put_varint(section.directory);
            out.put_varint(section.end);
        }
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let (mut reader, mut end) = (Reader(record), AFTER_HEADER);
        let file = Arc::new(FileId::read(&mut reader, DIRECTORY)?);
        let (tier, last_stream) = (reader.byte()?, reader.number()?);
        let sections = reader.list(|reader| {
            let (first_stream, start, directory) = (reader.number()?, end, reader.number()?);
            end = reader.number()?;
            (start < directory && directory < end).then_some(Section {
                first_stream,
                start,
                directory,
                end,
            })
        })?;
        let is_sound = reader.is_empty()
            && end.0 <= u32::MAX.into()
            && sections.is_sorted_by(|a, b| a.first_stream < b.first_stream)
            && sections.last()?.first_stream <= last_stream;
        is_sound.then_some(Self { file, tier, last_stream, sections })
    }
}

/// The rows of a directory, with each stream's name beside its first. `None` if it is malformed.
pub(crate) fn read_directory<'a>(
    content: &'a [u8],
    mut named: impl FnMut(StreamNo, &'a [u8]),
) -> Option<Vec<SharedRow>> {
    let (mut reader, mut stream, mut rows) = (Reader(content), DIRECTORY, Vec::new());
    while !reader.is_empty() {
        if let StreamNo(step @ 1..) = reader.number()? {
            stream = StreamNo(stream.0.checked_add(step)?);
            named(stream, reader.bytes()?);
        }
        let (first, count): (Ordinal, Ordinal) = (reader.number()?, reader.number()?);
        let first_id = reader.id()?;
        let last_id = reader.id_after(first_id)?;
        let (start, len): (Offset, Offset) = (reader.number()?, reader.number()?);
        (stream != DIRECTORY && count.0 > 0).then_some(())?;
        rows.push(SharedRow {
            stream,
            ordinals: first..first + count.0,
            first_id,
            last_id,
            bytes: start..start + len.0,
        });
    }
    Some(rows)
}

/// Lays a shared segment out in memory.
pub(crate) struct SharedBuilder {
    file: FileId,
    compression: Compression,
    bytes: Vec<u8>,
    sections: Vec<Section>,
    /// The open section's first stream, and its directory so far.
    open: Option<(StreamNo, Vec<u8>)>,
    last_stream: StreamNo,
}

impl SharedBuilder {
    pub fn new(file: FileId, store: StoreId, compression: Compression) -> Self {
        let bytes = file.header(FileKind::Shared, store);
        Self { file, compression, bytes, sections: Vec::new(), open: None, last_stream: DIRECTORY }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Adds a block, in the order of streams and ordinals. Returns the bytes that it takes.
    pub fn push(
        &mut self,
        (stream, name): (StreamNo, &[u8]),
        block: &Block,
        extent: &Extent,
    ) -> u64 {
        let is_full = self.open.as_ref().is_some_and(|(_, rows)| rows.len() >= DIRECTORY_BYTES);
        if is_full && stream != self.last_stream {
            self.close_section();
        }
        let row = SharedRow::new(stream, extent, self.put(stream, block));
        let step = stream - if self.open.is_some() { self.last_stream } else { DIRECTORY };
        let (_, rows) = self.open.get_or_insert((stream, Vec::new()));
        rows.put_varint(step);
        if step > 0 {
            rows.put_bytes(name);
        }
        rows.put_varint(extent.first);
        rows.put_varint(extent.end - extent.first);
        rows.put_id(extent.first_id);
        rows.put_id_after(extent.first_id, extent.last_id);
        rows.put_varint(row.bytes.start);
        rows.put_varint(row.len());
        self.last_stream = stream;
        row.len()
    }

    fn put(&mut self, stream: StreamNo, block: &Block) -> Range<Offset> {
        self.bytes.put_varint(stream);
        let start = Offset(self.len());
        block.store(
            &mut self.bytes,
            FileId { stream, ..self.file },
            start,
            self.compression.into(),
        );
        start..Offset(self.len())
    }

    fn close_section(&mut self) {
        let Some((first_stream, rows)) = self.open.take() else { return };
        let start = self.sections.last().map_or(AFTER_HEADER, |before| before.end);
        let Range { start: directory, end } = self.put(DIRECTORY, &Block::new(Ordinal(0), rows));
        self.sections.push(Section { first_stream, start, directory, end });
    }

    /// The segment and its content. It must have a block.
    pub fn finish(mut self, tier: u8) -> (SharedSegment, Vec<u8>) {
        self.close_section();
        let Self { file, bytes, sections, last_stream, .. } = self;
        debug_assert!(!sections.is_empty());
        (SharedSegment { file: Arc::new(file), tier, last_stream, sections }, bytes)
    }
}

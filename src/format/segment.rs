//! What the store knows of a segment without opening it.

use super::block::{BLOCK_OVERHEAD, Extent, MAX_ENTRIES_PER_BYTE};
use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::header::{AFTER_HEADER, FileId, HEADER_LEN};
use super::index::{Row, index_len};
use crate::types::numbers::{Offset, StreamNo};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    /// Shared by every version of this description. The file is not unlinked while one lives.
    pub file: Arc<FileId>,
    pub extent: Extent,
    /// How many entries it holds, dead ones included.
    pub entries: u64,
    pub blocks_end: Offset,
    pub index: SegmentIndex,
}

#[derive(Clone, Debug)]
pub(crate) enum SegmentIndex {
    /// The segment still grows, so its rows are kept in memory and in the checkpoint.
    Active(Arc<Vec<Row>>),
    /// The file ends with this many rows, and never changes again.
    Sealed(u32),
}

impl Segment {
    /// The bytes of the file that count.
    pub fn len(&self) -> Offset {
        match self.index {
            SegmentIndex::Active(_) => self.blocks_end,
            SegmentIndex::Sealed(rows) => self.blocks_end + index_len(rows),
        }
    }

    pub fn active_rows(&self) -> Option<&Arc<Vec<Row>>> {
        match &self.index {
            SegmentIndex::Active(rows) => Some(rows),
            SegmentIndex::Sealed(_) => None,
        }
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.index, SegmentIndex::Sealed(_))
    }

    /// Whether `rows` ascend in every column and lie within this segment's bounds.
    pub fn agrees_with(&self, rows: &[Row]) -> bool {
        let Extent { first, end, first_id, last_id, .. } = self.extent;
        let inside =
            |row: &Row| row.first < end && row.first_id <= last_id && row.offset < self.blocks_end;
        rows.first().is_some_and(|row| (row.first_id, row.first) == (first_id, first))
            && rows.last().is_some_and(inside)
            && rows.is_sorted_by(|a, b| {
                a.first_id < b.first_id && a.first < b.first && a.offset < b.offset
            })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.file.put(out);
        self.extent.put(out);
        out.put_varint(self.entries);
        out.put_varint(self.blocks_end);
        out.push(self.is_sealed().into());
        match &self.index {
            SegmentIndex::Sealed(rows) => out.put_varint(*rows),
            SegmentIndex::Active(rows) => {
                out.put_varint(rows.len() as u64);
                rows.iter().for_each(|row| row.put(out));
            }
        }
    }

    pub fn decode(reader: &mut Reader<'_>, stream: StreamNo) -> Option<Self> {
        let segment = Self {
            file: Arc::new(FileId::read(reader, stream)?),
            extent: Extent::read(reader)?,
            entries: reader.varint()?,
            blocks_end: reader.number().filter(|end: &Offset| end.0 <= u32::MAX.into())?,
            index: if reader.flag()? {
                SegmentIndex::Sealed(reader.varint()?.try_into().ok()?)
            } else {
                SegmentIndex::Active(Arc::new(reader.list(Row::read)?))
            },
        };
        let bytes = segment.blocks_end.saturating_sub(AFTER_HEADER);
        let sound = match &segment.index {
            SegmentIndex::Active(rows) => segment.agrees_with(rows),
            SegmentIndex::Sealed(rows) => {
                (1..=bytes / BLOCK_OVERHEAD as u64).contains(&u64::from(*rows))
            }
        };
        // Each entry takes bytes, which bounds the work that the live ones can cause.
        let most = (bytes * MAX_ENTRIES_PER_BYTE)
            .min(segment.extent.end.saturating_sub(segment.extent.first));
        (sound && (1..=most).contains(&segment.entries)).then_some(segment)
    }
}

/// Appends what follows the header: the stream's name at this time, for a repair to go by.
pub(crate) fn put_label(out: &mut Vec<u8>, file: FileId, name: &[u8]) {
    let start = out.len();
    out.put_bytes(name);
    out.put_checksum(start, Some(file.context(AFTER_HEADER)));
}

/// The name in the label of the segment `content`, and where its blocks start.
pub(crate) fn read_label(content: &[u8], file: FileId) -> Option<(&[u8], Offset)> {
    let rest = content.get(HEADER_LEN..)?;
    let mut reader = Reader(rest);
    let name = reader.bytes()?;
    let len = rest.len() - reader.0.len() + CHECKSUM_LEN;
    verified(Some(file.context(AFTER_HEADER)), rest.get(..len)?)?;
    Some((name, AFTER_HEADER + len as u64))
}

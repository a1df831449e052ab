//! What the store knows of a segment without opening it.

use super::block::{BLOCK_OVERHEAD, Extent, MAX_ENTRIES_PER_BYTE};
use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::header::{AFTER_HEADER, FileId, HEADER_LEN};
use super::index::{Row, StoredIndex};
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
    /// The file ends with its index, and never changes again.
    Sealed(StoredIndex),
}

impl Segment {
    /// The bytes of the file that count.
    pub fn len(&self) -> Offset {
        match self.index {
            SegmentIndex::Active(_) => self.blocks_end,
            SegmentIndex::Sealed(index) => self.blocks_end + index.len(),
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

    pub fn stored_index(&self) -> Option<StoredIndex> {
        match self.index {
            SegmentIndex::Active(_) => None,
            SegmentIndex::Sealed(index) => Some(index),
        }
    }

    /// Whether `rows` start with its first block, ascend in every column and lie within its bounds.
    pub fn agrees_with(&self, rows: &[Row]) -> bool {
        let Extent { first, first_id, .. } = self.extent;
        rows.first().is_some_and(|row| (row.first_id, row.first) == (first_id, first))
            && self.has_in_order(rows, None)
    }

    /// Likewise for a page, given the summary's rows from that page's on.
    pub fn agrees_with_page(&self, rows: &[Row], summary: &[Row]) -> bool {
        rows.first() == summary.first() && self.has_in_order(rows, summary.get(1))
    }

    fn has_in_order(&self, rows: &[Row], next: Option<&Row>) -> bool {
        let Extent { end, last_id, .. } = self.extent;
        rows.last().is_some_and(|row| {
            row.first < end && row.first_id <= last_id && row.offset < self.blocks_end
        }) && rows.iter().chain(next).is_sorted_by(|a, b| {
            a.first_id < b.first_id && a.first < b.first && a.offset < b.offset
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.file.put(out);
        self.extent.put(out);
        out.put_varint(self.entries);
        out.put_varint(self.blocks_end);
        out.push(self.stored_index().map_or(0, |index| 1 + u8::from(index.is_paged)));
        match &self.index {
            SegmentIndex::Sealed(index) => out.put_varint(index.rows),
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
            index: match reader.byte()? {
                0 => SegmentIndex::Active(Arc::new(reader.list(Row::read)?)),
                kind @ (1 | 2) => SegmentIndex::Sealed(StoredIndex {
                    rows: reader.varint()?.try_into().ok()?,
                    is_paged: kind == 2,
                }),
                _ => return None,
            },
        };
        let bytes = segment.blocks_end.saturating_sub(AFTER_HEADER);
        let sound = match &segment.index {
            SegmentIndex::Active(rows) => segment.agrees_with(rows),
            SegmentIndex::Sealed(index) => {
                (1..=bytes / BLOCK_OVERHEAD as u64).contains(&u64::from(index.rows))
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

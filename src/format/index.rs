//! The sparse index of a segment: one row per block. A large one is stored in pages, so that a
//! search can read and check a part of it.

use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::header::FileId;
use crate::types::StreamId;
use crate::types::numbers::{Offset, Ordinal};
use std::ops::Range;

const ROW_LEN: usize = 28;
pub(crate) const PAGE_ROWS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub first_id: StreamId,
    pub first: Ordinal,
    /// Below 4 GiB, as the limits on segment and entry size ensure.
    pub offset: Offset,
}

impl Row {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.first_id.ms());
        out.put_u64(self.first_id.seq());
        out.put_u64(self.first);
        out.put_u32(self.offset.0 as u32);
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            first_id: StreamId::new(reader.u64()?, reader.u64()?),
            first: reader.fixed_number()?,
            offset: Offset(reader.u32()?.into()),
        })
    }
}

/// The bytes that this many rows take, with their checksum.
pub(crate) fn rows_len(rows: u32) -> u64 {
    u64::from(rows) * ROW_LEN as u64 + CHECKSUM_LEN as u64
}

/// Appends rows and their checksum, for position `offset` of `file`.
pub(crate) fn encode_rows(out: &mut Vec<u8>, rows: &[Row], file: FileId, offset: Offset) {
    let start = out.len();
    rows.iter().for_each(|row| row.put(out));
    out.put_checksum(start, Some(file.context(offset)));
}

pub(crate) fn decode_rows(bytes: &[u8], file: FileId, offset: Offset) -> Option<Vec<Row>> {
    let mut reader = Reader(verified(Some(file.context(offset)), bytes)?);
    let mut rows = Vec::with_capacity(bytes.len() / ROW_LEN);
    while !reader.is_empty() {
        rows.push(Row::read(&mut reader)?);
    }
    Some(rows)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IndexPart {
    Whole,
    /// The first row of each page.
    Summary,
    Page(u32),
}

/// The shape of the index that ends a sealed segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredIndex {
    pub rows: u32,
    /// Never in format 1.
    pub is_paged: bool,
}

impl StoredIndex {
    /// Appends the index of `file`, whose blocks end at `start`.
    pub fn encode(out: &mut Vec<u8>, rows: &[Row], file: FileId, start: Offset) -> Self {
        let index = Self { rows: rows.len() as u32, is_paged: rows.len() > 2 * PAGE_ROWS as usize };
        let mut put =
            |rows: &[Row], part| encode_rows(out, rows, file, start + index.bytes_of(part).start);
        if index.is_paged {
            rows.chunks(PAGE_ROWS as usize)
                .zip(0..)
                .for_each(|(page, no)| put(page, IndexPart::Page(no)));
            put(&summary(rows), IndexPart::Summary);
        } else {
            put(rows, IndexPart::Whole);
        }
        index
    }

    fn pages(self) -> u32 {
        self.rows.div_ceil(PAGE_ROWS)
    }

    pub fn len(self) -> u64 {
        if self.is_paged { self.bytes_of(IndexPart::Summary).end } else { rows_len(self.rows) }
    }

    /// Where a part lies, counted from the start of the index.
    pub fn bytes_of(self, part: IndexPart) -> Range<u64> {
        let pages_end =
            u64::from(self.rows) * ROW_LEN as u64 + u64::from(self.pages()) * CHECKSUM_LEN as u64;
        let page = |no: u64| (no * rows_len(PAGE_ROWS)).min(pages_end);
        match part {
            IndexPart::Whole => 0..self.len(),
            IndexPart::Summary => pages_end..pages_end + rows_len(self.pages()),
            IndexPart::Page(no) => page(no.into())..page(u64::from(no) + 1),
        }
    }

    /// The rows of a part, whose `bytes` have been read from the index at `start` of `file`.
    pub fn decode(
        self,
        part: IndexPart,
        bytes: &[u8],
        file: FileId,
        start: Offset,
    ) -> Option<Vec<Row>> {
        if !self.is_paged || part != IndexPart::Whole {
            return decode_rows(bytes, file, start + self.bytes_of(part).start);
        }
        let decode = |part| {
            let within = self.bytes_of(part);
            self.decode(part, bytes.get(within.start as usize..within.end as usize)?, file, start)
        };
        let rows = (0..self.pages())
            .map(|no| decode(IndexPart::Page(no)))
            .collect::<Option<Vec<_>>>()?
            .concat();
        (decode(IndexPart::Summary)? == summary(&rows)).then_some(rows)
    }
}

fn summary(rows: &[Row]) -> Vec<Row> {
    rows.iter().step_by(PAGE_ROWS as usize).copied().collect()
}

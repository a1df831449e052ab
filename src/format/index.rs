//! The sparse index of a segment: one row per block.

use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::header::FileId;
use crate::types::StreamId;
use crate::types::numbers::{Offset, Ordinal};

const ROW_LEN: usize = 28;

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

/// The bytes that the index of this many blocks takes.
pub(crate) fn index_len(rows: u32) -> u64 {
    u64::from(rows) * ROW_LEN as u64 + CHECKSUM_LEN as u64
}

/// Appends the index of `file`, whose blocks end at `blocks_end`.
pub(crate) fn encode_index(out: &mut Vec<u8>, rows: &[Row], file: FileId, blocks_end: Offset) {
    let start = out.len();
    rows.iter().for_each(|row| row.put(out));
    out.put_checksum(start, Some(file.context(blocks_end)));
}

pub(crate) fn decode_index(bytes: &[u8], file: FileId, blocks_end: Offset) -> Option<Vec<Row>> {
    let mut reader = Reader(verified(Some(file.context(blocks_end)), bytes)?);
    let mut rows = Vec::with_capacity(bytes.len() / ROW_LEN);
    while !reader.is_empty() {
        rows.push(Row::read(&mut reader)?);
    }
    Some(rows)
}

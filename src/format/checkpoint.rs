//! The checkpoint file: a header, a summary, the shared segments and the streams; then, for a repair
//! to fall back on, each stream's outline, and the summary and the header again.

use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::frame::JournalPosition;
use super::header::FileId;
use crate::types::numbers::{Epoch, FileNo, Offset, StreamNo};
use crate::types::{Damage, StoreId};

pub(crate) const RECORD_HEADER_LEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    Summary = 1,
    Stream = 2,
    Outline = 3,
    Shared = 4,
    RemoteCopy = 6,
}

/// The first record, and the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Where replay starts. File number zero means that the store has no journal yet.
    pub journal: JournalPosition,
    pub next_stream: StreamNo,
    pub next_segment: FileNo,
    pub streams: u64,
    pub shared_segments: u64,
    /// Roughly how much of them has died, and has not been looked for yet.
    pub dead_shared_bytes: u64,
    pub store: StoreId,
    pub remote_copies: u64,
}

impl Summary {
    /// Whether it is the one with which creating a store begins.
    pub fn is_first(&self) -> bool {
        let (next_stream, next_segment) = (StreamNo(1), FileNo(1));
        *self == Self { next_stream, next_segment, store: self.store, ..Self::default() }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.journal.file.put(out);
        out.put_varint(self.journal.offset);
        out.put_varint(self.journal.epoch.0);
        out.put_varint(self.journal.seq);
        out.put_varint(self.next_stream);
        out.put_varint(self.next_segment);
        out.put_varint(self.streams);
        out.put_varint(self.shared_segments);
        out.put_varint(self.dead_shared_bytes);
        out.extend(self.store.0);
        if self.remote_copies > 0 {
            out.put_varint(self.remote_copies);
        }
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let mut reader = Reader(record);
        let mut summary = Self {
            journal: JournalPosition {
                file: FileId::read(&mut reader, StreamNo(0))?,
                offset: reader.number()?,
                epoch: Epoch(reader.varint()?.try_into().ok()?),
                seq: reader.number()?,
            },
            next_stream: reader.number()?,
            next_segment: reader.number()?,
            streams: reader.varint()?,
            ..Self::default()
        };
        if reader.is_empty() {
            // Format 1 ends here. Until the upgrade stores an ID, every opening comes to the same.
            return Some(Self { store: StoreId::of([summary.journal.file.salt.0; 2]), ..summary });
        }
        (summary.shared_segments, summary.dead_shared_bytes) = (reader.varint()?, reader.varint()?);
        summary.store = StoreId(reader.take(16)?.try_into().ok()?);
        if !reader.is_empty() {
            summary.remote_copies = reader.varint()?;
        }
        reader.is_empty().then_some(summary)
    }
}

/// Appends a record for position `offset` of `file`, with the content that `fill` appends.
pub(crate) fn put_record(
    out: &mut Vec<u8>,
    file: FileId,
    offset: Offset,
    kind: RecordKind,
    fill: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    out.put_u64(0u64);
    out.push(kind as u8);
    fill(out);
    let len = (out.len() - start - RECORD_HEADER_LEN) as u64;
    out[start..][..RECORD_HEADER_LEN].copy_from_slice(&len.to_le_bytes());
    out.put_checksum(start, Some(file.context(offset)));
}

/// The size of the record that starts with `header`. No checksum has vouched for it.
pub(crate) fn record_len(header: &[u8]) -> Option<u64> {
    Reader(header).u64()?.checked_add((RECORD_HEADER_LEN + CHECKSUM_LEN) as u64)
}

pub(crate) fn record_content(
    record: &[u8],
    file: FileId,
    offset: Offset,
) -> Result<(RecordKind, &[u8]), Damage> {
    let checked = verified(Some(file.context(offset)), record).ok_or(Damage::Checksum)?;
    match checked.get(RECORD_HEADER_LEN..) {
        Some([1, content @ ..]) => Ok((RecordKind::Summary, content)),
        Some([2, content @ ..]) => Ok((RecordKind::Stream, content)),
        Some([3, content @ ..]) => Ok((RecordKind::Outline, content)),
        Some([4, content @ ..]) => Ok((RecordKind::Shared, content)),
        Some([6, content @ ..]) => Ok((RecordKind::RemoteCopy, content)),
        _ => Err(Damage::Malformed),
    }
}

//! Journal frames: what one write adds to the journal, whole or not at all.

use super::codec::{Reader, checksum, verified};
use super::header::{AFTER_HEADER, FileId};
use crate::types::numbers::{Epoch, Offset, Seq};

pub(crate) const FRAME_HEADER_LEN: usize = 40;
/// Frames start at multiples of this, so that they can be found again behind a bad one.
pub(crate) const FRAME_ALIGN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameKind {
    /// The effects of any number of commits. With none, the frame only carries its watermark.
    Commits = 1,
    /// Ends the file, and names the one that continues it.
    Next = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameHeader {
    /// `None` for a kind that this version does not know.
    pub kind: Option<FrameKind>,
    pub epoch: Epoch,
    /// The last commit in this frame, or else before it.
    pub seq: Seq,
    /// The watermark: everything in the file below this offset was durable before this frame
    /// was written.
    pub synced: Offset,
    pub payload_len: u32,
    payload_checksum: u32,
}

/// Where a frame goes, and what its header says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct JournalPosition {
    pub file: FileId,
    pub offset: Offset,
    pub epoch: Epoch,
    pub seq: Seq,
}

impl JournalPosition {
    /// That of the first frame in `file`, which follows commit `seq`.
    pub fn start(file: FileId, seq: Seq) -> Self {
        Self { file, offset: AFTER_HEADER, epoch: Epoch(0), seq }
    }
}

/// The bytes that a frame with this much payload takes in the file.
pub(crate) fn frame_len(payload_len: u64) -> u64 {
    FRAME_HEADER_LEN as u64 + payload_len.next_multiple_of(FRAME_ALIGN as u64)
}

/// Completes `frame`, which holds room for the header and then the payload.
pub(crate) fn finish_frame(
    frame: &mut Vec<u8>,
    kind: FrameKind,
    at: JournalPosition,
    synced: Offset,
) {
    let (header, payload) = frame.split_at_mut(FRAME_HEADER_LEN);
    header[..4].copy_from_slice(&marker(at.file));
    header[4..8].copy_from_slice(&at.epoch.0.to_le_bytes());
    header[8..16].copy_from_slice(&at.seq.0.to_le_bytes());
    header[16..24].copy_from_slice(&synced.0.to_le_bytes());
    header[24..28].copy_from_slice(&(kind as u32).to_le_bytes());
    header[28..32].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[32..36].copy_from_slice(&checksum(None, payload).to_le_bytes());
    let sum = checksum(Some(at.file.context(at.offset)), &header[..36]);
    header[36..].copy_from_slice(&sum.to_le_bytes());
    frame.resize(frame.len().next_multiple_of(FRAME_ALIGN), 0);
}

/// The first bytes of every frame in `file`: never zeros, and unlike another file's.
pub(crate) fn marker(file: FileId) -> [u8; 4] {
    (file.salt.0 as u32 | 1).to_le_bytes()
}

impl FrameHeader {
    /// `None` unless `bytes` start with a header that was written for this file and offset.
    pub fn decode(bytes: &[u8], file: FileId, offset: Offset) -> Option<Self> {
        if !bytes.starts_with(&marker(file)) {
            return None;
        }
        let checked = verified(Some(file.context(offset)), bytes.get(..FRAME_HEADER_LEN)?)?;
        let mut reader = Reader(&checked[4..]);
        Some(Self {
            epoch: Epoch(reader.u32()?),
            seq: reader.fixed_number()?,
            synced: reader.fixed_number()?,
            kind: match reader.u32()? {
                1 => Some(FrameKind::Commits),
                2 => Some(FrameKind::Next),
                _ => None,
            },
            payload_len: reader.u32()?,
            payload_checksum: reader.u32()?,
        })
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        checksum(None, payload) == self.payload_checksum
    }
}

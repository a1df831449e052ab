//! Reads the journal back, and tells a torn tail from damage. It changes nothing.

use super::file::JournalFile;
use crate::format::codec::Reader;
use crate::format::frame::{
    FRAME_ALIGN, FRAME_HEADER_LEN, FrameHeader, FrameKind, JournalPosition, frame_len, marker,
};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::fault::fault_point;
use crate::types::numbers::{Epoch, FileNo, Offset, Seq, StreamNo};
use crate::types::{Damage, Error, Result};

const CHUNK: u64 = 1 << 20;

/// Good frames that no watermark covers. After a failed sync they may be in the page cache only.
pub(crate) struct Unproven {
    pub file: NamedFile,
    pub offset: Offset,
    pub bytes: Vec<u8>,
}

/// The journal as it was found.
pub(crate) struct Replayed {
    pub file: JournalFile,
    /// Just past the last good frame, with an epoch that no frame in the file has.
    pub end: JournalPosition,
    pub unproven: Vec<Unproven>,
    /// The size of the frames that held commits.
    pub bytes: u64,
}

/// Hands `apply` each frame's commits from `start` on. It returns `None` for those it refuses.
pub(crate) fn replay(
    dir: &Dir,
    start: JournalPosition,
    apply: &mut dyn FnMut(&[u8], Seq) -> Option<()>,
) -> Result<Replayed> {
    let (mut unproven, mut bytes) = (Vec::new(), 0);
    let mut reader = FileReader::open(dir, start)?;
    loop {
        let next = reader.replay(apply, &mut bytes)?;
        unproven.push(reader.unproven());
        let Some(file) = next else { break };
        let at =
            JournalPosition { file, offset: AFTER_HEADER, epoch: Epoch(0), seq: reader.at.seq };
        reader = FileReader::open(dir, at)?;
    }
    let epoch = reader.check_tail()?;
    if has_frames(dir, reader.at.file.no + 1)? {
        // A file is written only once its predecessor is synced to the end.
        return Err(reader.damaged(Damage::Checksum));
    }
    let FileReader { file, len, at, .. } = reader;
    let file = JournalFile { id: at.file, file, len };
    Ok(Replayed { file, end: JournalPosition { epoch, ..at }, unproven, bytes })
}

pub(crate) fn has_frames(dir: &Dir, no: FileNo) -> Result<bool> {
    let path = dir.journal(no);
    let read = || {
        let bytes =
            dir.open(path.clone(), Mode::Read)?.0.read(Offset(0), HEADER_LEN + FRAME_HEADER_LEN)?;
        let (header, frame) = bytes.split_at(HEADER_LEN);
        let id = FileId::from_header(FileKind::Journal, header, &path)?;
        Ok(id.no == no && FrameHeader::decode(frame, id, AFTER_HEADER).is_some())
    };
    match read() {
        // It is not there, or a crash interrupted its making.
        Err(Error::Corrupt { .. }) => Ok(false),
        other => other,
    }
}

struct FileReader {
    file: NamedFile,
    len: Offset,
    at: JournalPosition,
    /// The highest watermark so far.
    proven: Offset,
    /// The file from `buffer_start` on. It keeps what is unproven, which a second read might
    /// no longer find.
    buffer: Vec<u8>,
    buffer_start: Offset,
}

impl FileReader {
    fn open(dir: &Dir, at: JournalPosition) -> Result<Self> {
        let (file, len) = dir.open(dir.journal(at.file.no), Mode::Write)?;
        at.file.check_header(FileKind::Journal, &file.read(Offset(0), HEADER_LEN)?, &file.path)?;
        let reader =
            Self { file, len, at, proven: at.offset, buffer: Vec::new(), buffer_start: at.offset };
        if at.offset < AFTER_HEADER || !at.offset.0.is_multiple_of(FRAME_ALIGN as u64) {
            return Err(reader.damaged(Damage::Malformed));
        }
        Ok(reader)
    }

    fn damaged(&self, damage: Damage) -> Error {
        Error::corrupt(&*self.file.path, self.at.offset, damage)
    }

    /// Reads to the first bad frame, or to the one that names the next file.
    fn replay(
        &mut self,
        apply: &mut dyn FnMut(&[u8], Seq) -> Option<()>,
        bytes: &mut u64,
    ) -> Result<Option<FileId>> {
        loop {
            let at = self.at;
            let header = FrameHeader::decode(self.peek(frame_len(0))?, at.file, at.offset);
            // A lower epoch is a leftover from behind an earlier tear.
            let Some(header) = header.filter(|header| header.epoch >= at.epoch) else {
                return Ok(None);
            };
            let len = frame_len(header.payload_len.into());
            let payload = &self.peek(len)?[FRAME_HEADER_LEN..][..header.payload_len as usize];
            if !header.matches(payload) {
                return Ok(None);
            }
            let in_order = header.seq >= at.seq && header.synced <= at.offset;
            let next = match header.kind.filter(|_| in_order) {
                Some(FrameKind::Commits) => apply(payload, header.seq).map(|()| None),
                Some(FrameKind::Next) => FileId::read(&mut Reader(payload), StreamNo(0))
                    .filter(|next| next.no == at.file.no + 1)
                    .map(Some),
                None => None,
            };
            let next = next.ok_or_else(|| self.damaged(Damage::Malformed))?;
            *bytes += if header.seq > at.seq { len } else { 0 };
            self.proven = self.proven.max(header.synced);
            let FrameHeader { epoch, seq, .. } = header;
            self.at = JournalPosition { offset: at.offset + len, epoch, seq, ..at };
            if next.is_some() {
                return Ok(next);
            }
        }
    }

    /// The next `len` bytes. Frames are written only into space that is durably allocated, with
    /// room for another header behind them, so running out of file is never a tear.
    fn peek(&mut self, len: u64) -> Result<&[u8]> {
        let end = self.at.offset + len;
        if end > self.len {
            return Err(self.damaged(Damage::Truncated));
        }
        let buffered = self.buffer_start + self.buffer.len() as u64;
        if end > buffered {
            self.buffer.drain(..(self.proven - self.buffer_start) as usize);
            self.buffer_start = self.proven;
            let wanted = (end - buffered).max(CHUNK).min(self.len - buffered);
            self.buffer.extend_from_slice(&self.file.read(buffered, wanted as usize)?);
        }
        Ok(&self.buffer[(self.at.offset - self.buffer_start) as usize..][..len as usize])
    }

    fn unproven(&mut self) -> Unproven {
        let mut bytes = std::mem::take(&mut self.buffer);
        bytes.truncate((self.at.offset - self.buffer_start) as usize);
        bytes.drain(..(self.proven - self.buffer_start) as usize);
        Unproven { file: self.file.clone(), offset: self.proven, bytes }
    }

    /// Looks behind the last good frame for a watermark that shows the next one to have been
    /// durable. Returns an epoch that is new to the file.
    fn check_tail(&self) -> Result<Epoch> {
        let (mut start, mut epoch) = (self.at.offset, self.at.epoch);
        let marker = marker(self.at.file);
        while start < self.len {
            let len = (self.len - start).min(CHUNK + FRAME_HEADER_LEN as u64);
            let bytes = self.file.read(start, len as usize)?;
            let (words, _) = bytes.as_chunks::<FRAME_ALIGN>();
            for (word, _) in words.iter().enumerate().filter(|(_, word)| word[..4] == marker) {
                let at = word * FRAME_ALIGN;
                if let Some(header) =
                    FrameHeader::decode(&bytes[at..], self.at.file, start + at as u64)
                {
                    if header.synced > self.at.offset {
                        return Err(self.damaged(Damage::Checksum));
                    }
                    epoch = epoch.max(header.epoch);
                }
            }
            start += CHUNK;
        }
        let next = fault_point!(OpenNewEpoch, epoch.0.checked_add(1), Some(epoch.0));
        next.map(Epoch).ok_or_else(|| self.damaged(Damage::Malformed))
    }
}

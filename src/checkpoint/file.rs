//! Replaces and reads the checkpoint file.

use crate::format::checkpoint::{
    RECORD_HEADER_LEN, RecordKind, Summary, put_record, record_content, record_len,
};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::fault::fault_point;
use crate::types::numbers::Offset;
use crate::types::{Damage, Error, Result};

const CHUNK: usize = 1 << 20;
/// A commit's sync waits behind whatever the disk is writing, so that is kept to this much.
const MAX_UNSYNCED: usize = 256 << 10;

pub(crate) struct Records<'a> {
    file: &'a NamedFile,
    id: FileId,
    written: Offset,
    out: Vec<u8>,
}

impl Records<'_> {
    pub fn stream(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.put(RecordKind::Stream, fill)
    }

    pub fn outline(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.put(RecordKind::Outline, fill)
    }

    fn put(&mut self, kind: RecordKind, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let offset = self.written + self.out.len() as u64;
        put_record(&mut self.out, self.id, offset, kind, fill);
        if self.out.len() >= CHUNK { self.write().map(drop) } else { Ok(()) }
    }

    fn write(&mut self) -> Result<Offset> {
        for piece in self.out.chunks(MAX_UNSYNCED) {
            self.file.write(self.written, piece)?;
            self.written += piece.len() as u64;
            if piece.len() == MAX_UNSYNCED {
                self.file.sync()?;
            }
        }
        self.out.clear();
        Ok(self.written)
    }
}

/// Durably replaces the checkpoint, with the records that `streams` adds. Returns its size.
pub(crate) fn write(
    dir: &Dir,
    summary: Summary,
    streams: impl FnOnce(&mut Records<'_>) -> Result<()>,
) -> Result<Offset> {
    let file = dir.create(dir.unfinished_checkpoint())?;
    let id = FileId { salt: dir.fs.salt(), ..FileId::default() };
    let fill = || {
        let header = id.header(FileKind::Checkpoint);
        let mut records = Records { file: &file, id, written: Offset(0), out: header.clone() };
        records.put(RecordKind::Summary, |out| summary.encode(out))?;
        streams(&mut records)?;
        records.put(RecordKind::Summary, |out| summary.encode(out))?;
        records.out.extend(header);
        records.write()
    };
    // On a full disk, the fragment would hold on to the last free space.
    let len = fill().inspect_err(|_: &Error| drop(dir.remove(&file.path)))?;
    // Sync first: the name must never lead to a file that a crash left incomplete.
    fault_point!(CheckpointFileSync, file.sync()?);
    dir.rename(&file.path, &dir.checkpoint())?;
    fault_point!(CheckpointRootSync, dir.sync_folder(&dir.root)?);
    Ok(len)
}

pub(crate) struct CheckpointReader {
    file: NamedFile,
    id: FileId,
    pub len: Offset,
    at: Offset,
    /// The file from `at` on, less the first `used` bytes.
    buffer: Vec<u8>,
    used: usize,
}

impl CheckpointReader {
    pub fn open(dir: &Dir) -> Result<Self> {
        let (file, len) = dir.open(dir.checkpoint(), Mode::Read)?;
        let header = file.read(Offset(0), HEADER_LEN)?;
        let id = FileId::from_header(FileKind::Checkpoint, &header, &file.path)?;
        Ok(Self { file, id, len, at: AFTER_HEADER, buffer: Vec::new(), used: 0 })
    }

    /// Hands the next record to `decode`, which returns `None` if it is malformed.
    pub fn record<T>(
        &mut self,
        kind: RecordKind,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let (id, at) = (self.id, self.at);
        let len = record_len(self.peek(RECORD_HEADER_LEN as u64)?).unwrap_or(u64::MAX);
        let content = record_content(self.peek(len)?, id, at);
        let decoded = content.and_then(|(found, content)| {
            (found == kind).then(|| decode(content)).flatten().ok_or(Damage::Malformed)
        });
        let value = decoded.map_err(|damage| self.damaged(damage))?;
        self.at += len;
        self.used += len as usize;
        Ok(value)
    }

    /// Checks what follows the streams, so that damage to it is known before a repair needs it.
    pub fn finish(&mut self, summary: Summary) -> Result<()> {
        for _ in 0..summary.streams {
            self.record(RecordKind::Outline, |_| Some(()))?;
        }
        self.record(RecordKind::Summary, |copy| Summary::decode(copy).filter(|s| *s == summary))?;
        let header = self.id.header(FileKind::Checkpoint);
        if self.peek(HEADER_LEN as u64)? != header {
            return Err(self.damaged(Damage::Checksum));
        }
        self.at += HEADER_LEN as u64;
        if self.at < self.len { Err(self.damaged(Damage::Malformed)) } else { Ok(()) }
    }

    fn peek(&mut self, len: u64) -> Result<&[u8]> {
        if len > self.len - self.at {
            return Err(self.damaged(Damage::Truncated));
        }
        if len as usize > self.buffer.len() - self.used {
            let wanted = len.max(CHUNK as u64).min(self.len - self.at);
            self.buffer = self.file.read(self.at, wanted as usize)?;
            self.used = 0;
        }
        Ok(&self.buffer[self.used..][..len as usize])
    }

    fn damaged(&self, damage: Damage) -> Error {
        Error::corrupt(&*self.file.path, self.at, damage)
    }
}

//! Replaces and reads the checkpoint file.

use super::dir::{Dir, NamedFile};
use crate::format::checkpoint::{
    RECORD_HEADER_LEN, Summary, put_record, record_content, record_len,
};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::fs::Mode;
use crate::numbers::Offset;
use crate::{Damage, Error, Result};

const CHUNK: usize = 1 << 20;

/// Durably replaces the checkpoint, with a record for each of `streams`. Returns its size.
pub(crate) fn write<T>(
    dir: &Dir,
    summary: Summary,
    streams: impl Iterator<Item = T>,
    encode: impl Fn(T, &mut Vec<u8>),
) -> Result<Offset> {
    let file = dir.create(dir.unfinished_checkpoint())?;
    let id = FileId { salt: dir.fs.salt(), ..FileId::default() };
    let fill = || {
        let (mut out, mut written) = (id.header(FileKind::Checkpoint), Offset(0));
        put_record(&mut out, id, AFTER_HEADER, |out| summary.encode(out));
        for stream in streams {
            let offset = written + out.len() as u64;
            put_record(&mut out, id, offset, |out| encode(stream, out));
            if out.len() >= CHUNK {
                file.write(written, &out)?;
                written += out.len() as u64;
                out.clear();
            }
        }
        file.write(written, &out)?;
        Ok(written + out.len() as u64)
    };
    // On a full disk, the fragment would hold on to the last free space.
    let len = fill().inspect_err(|_: &Error| drop(dir.remove(&file.path)))?;
    // Sync first: the name must never lead to a file that a crash left incomplete.
    file.sync()?;
    dir.rename(&file.path, &dir.checkpoint())?;
    dir.sync_folder(&dir.root)?;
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
    pub fn record<T>(&mut self, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        let (id, at) = (self.id, self.at);
        let len = record_len(self.peek(RECORD_HEADER_LEN as u64)?).unwrap_or(u64::MAX);
        let content = record_content(self.peek(len)?, id, at);
        let decoded = content.and_then(|content| decode(content).ok_or(Damage::Malformed));
        let value = decoded.map_err(|damage| self.damaged(damage))?;
        self.at += len;
        self.used += len as usize;
        Ok(value)
    }

    /// Fails if anything follows the last record.
    pub fn finish(&self) -> Result<()> {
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

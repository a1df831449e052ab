//! Reads a file from front to back, holding only a part of it in memory.

use super::dir::NamedFile;
use crate::format::source::Source;
use crate::types::Result;
use crate::types::numbers::Offset;

const READ_AHEAD: u64 = 1 << 20;

pub(crate) struct Window {
    file: NamedFile,
    len: Offset,
    /// The file from `start` on.
    buffer: Vec<u8>,
    start: Offset,
    keep_from: Option<Offset>,
}

impl Window {
    pub fn new(file: NamedFile, len: Offset) -> Self {
        Self { file, len, buffer: Vec::new(), start: Offset(0), keep_from: None }
    }

    pub fn file(&self) -> &NamedFile {
        &self.file
    }

    /// Keeps what has been read from `offset` on, so that it is never read a second time.
    pub fn keep_from(&mut self, offset: Option<Offset>) {
        self.keep_from = offset;
    }
}

impl Source for Window {
    fn len(&self) -> Offset {
        self.len
    }

    fn part(&mut self, offset: Offset, len: u64) -> Result<&[u8]> {
        let offset = offset.min(self.len);
        let end = offset + len.min(self.len - offset);
        let mut buffered = self.start + self.buffer.len() as u64;
        if offset < self.start || end > buffered {
            let start = self.keep_from.map_or(offset, |kept| kept.min(offset));
            if (self.start..buffered).contains(&start) {
                self.buffer.drain(..(start - self.start) as usize);
            } else {
                (self.buffer, buffered) = (Vec::new(), start);
            }
            self.start = start;
            let wanted = (end - buffered).max(READ_AHEAD).min(self.len - buffered);
            let mut bytes = self.file.read(buffered, wanted as usize)?;
            match self.buffer.is_empty() {
                true => self.buffer = bytes,
                false => self.buffer.append(&mut bytes),
            }
        }
        Ok(&self.buffer[(offset - self.start) as usize..(end - self.start) as usize])
    }
}

//! A file that is only in memory, such as a checkpoint on its way to or from a bucket.

use super::traits::{File, ReadAt, read_slice};
use crate::types::numbers::Offset;
use parking_lot::Mutex;
use std::io;

#[derive(Default)]
pub(crate) struct MemoryFile(Mutex<Vec<u8>>);

impl MemoryFile {
    pub fn new(content: Vec<u8>) -> Self {
        Self(Mutex::new(content))
    }

    /// Leaves it empty.
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock())
    }
}

impl ReadAt for MemoryFile {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        read_slice(&self.0.lock(), offset, len)
    }
}

impl File for MemoryFile {
    fn len(&self) -> io::Result<Offset> {
        Ok(Offset(self.0.lock().len() as u64))
    }

    /// It is only ever written from front to back.
    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        self.truncate(offset).map(|()| self.0.lock().extend_from_slice(bytes))
    }

    fn allocate(&self, _: Offset, len: Offset) -> io::Result<()> {
        self.truncate(len)
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.0.lock().resize(len.0 as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

//! Stands in for the journal file of a store that is open for reading only.

use super::traits::{File, ReadAt};
use crate::types::numbers::Offset;
use std::io::{self, ErrorKind::ReadOnlyFilesystem};

/// A real one would keep its disk space after the writer has removed it.
pub(crate) struct AbsentFile;

impl ReadAt for AbsentFile {
    fn read_at(&self, _: Offset, _: usize) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl File for AbsentFile {
    fn len(&self) -> io::Result<Offset> {
        Ok(Offset(0))
    }

    fn write_at(&self, _: Offset, _: &[u8]) -> io::Result<()> {
        Err(ReadOnlyFilesystem.into())
    }

    fn allocate(&self, _: Offset, _: Offset) -> io::Result<()> {
        Err(ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _: Offset) -> io::Result<()> {
        Err(ReadOnlyFilesystem.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

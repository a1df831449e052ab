//! The ways in which frames get into a journal file. They leave the same bytes, and one sync of the
//! file covers them all. Where the system refuses a way, plain writes take its place.

use super::file::JournalFile;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::{DIRECT_ALIGN, Mode, WriteMap};
use crate::types::error::IoContext;
use crate::types::numbers::Offset;
use crate::types::{Durability, Options, Result};
use std::io::ErrorKind;

/// A larger frame is written plainly: faulting its pages in would cost more than the call.
const MAX_MAPPED: usize = 16 << 10;
/// A larger frame is written plainly too, so that the buffer for direct writes stays small.
const MAX_DIRECT: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Plain,
    /// Copied into a memory map, which spares a call.
    Mapped,
    /// Past the page cache, which leaves the sync only the disk's own cache to flush.
    Direct,
}

pub(super) struct Output {
    dir: Dir,
    wanted: Way,
    /// For the current file.
    way: Way,
    map: Option<Box<dyn WriteMap>>,
    direct: Option<Direct>,
}

struct Direct {
    file: NamedFile,
    buffer: Vec<u8>,
    /// Where the latest write ended, and what it left in that page before there.
    end: (Offset, Vec<u8>),
}

impl Output {
    pub fn new(dir: Dir, options: &Options) -> Self {
        let wanted = match options.durability {
            Durability::Always => Way::Direct,
            Durability::Interval(_) if options.map_journal => Way::Mapped,
            Durability::Interval(_) => Way::Plain,
        };
        Self { dir, wanted, way: wanted, map: None, direct: None }
    }

    pub(super) fn change_file(&mut self) {
        (self.way, self.map, self.direct) = (self.wanted, None, None);
    }

    /// Lets go of the file.
    pub(super) fn close(&mut self) {
        self.wanted = Way::Plain;
        self.change_file();
    }

    /// `frame` must lie within the length of `file`, and nothing that is needed behind it.
    #[inline]
    pub(super) fn write(&mut self, file: &JournalFile, at: Offset, frame: &[u8]) -> Result<()> {
        let is_written = match self.way {
            Way::Plain => false,
            Way::Mapped => frame.len() <= MAX_MAPPED && self.write_mapped(file, at, frame),
            Way::Direct => frame.len() <= MAX_DIRECT && self.write_direct(file, at, frame)?,
        };
        if is_written { Ok(()) } else { file.file.write(at, frame) }
    }

    /// If it fails, a plain write either succeeds or tells why.
    #[inline]
    fn write_mapped(
        &mut self,
        JournalFile { file, len, .. }: &JournalFile,
        at: Offset,
        frame: &[u8],
    ) -> bool {
        if self.map.as_ref().is_none_or(|map| at + frame.len() as u64 > map.len()) {
            self.map = None;
            self.map = self.dir.fs.map_for_writing(&file.path, *len).ok();
        }
        let is_written = self.map.as_mut().is_some_and(|map| map.write_at(at, frame).is_ok());
        if !is_written {
            tracing::debug!(path = %file.path.display(), "cannot write the journal through a map");
            (self.way, self.map) = (Way::Plain, None);
        }
        is_written
    }

    /// Writes whole pages: the first with the bytes that it has before the frame, and the last with
    /// zeros after it.
    #[inline(never)]
    fn write_direct(
        &mut self,
        JournalFile { file, len, .. }: &JournalFile,
        at: Offset,
        frame: &[u8],
    ) -> Result<bool> {
        let (head, end) = (at.0 as usize % DIRECT_ALIGN, at + frame.len() as u64);
        let (start, size) =
            (Offset(at.0 - head as u64), (head + frame.len()).next_multiple_of(DIRECT_ALIGN));
        if start + size as u64 > *len {
            return Ok(false);
        }
        let Some(Direct { file: direct, buffer, end: latest }) = self.open_direct(file) else {
            return Ok(false);
        };
        if latest.0 != at {
            let Ok(bytes) = file.read(start, head) else { return Ok(false) };
            latest.1 = bytes;
        }
        buffer.clear();
        buffer.reserve(size + DIRECT_ALIGN);
        let skip = buffer.as_ptr().addr().wrapping_neg() % DIRECT_ALIGN;
        buffer.resize(skip, 0);
        buffer.extend_from_slice(&latest.1);
        buffer.extend_from_slice(frame);
        buffer[buffer.len() - end.0 as usize % DIRECT_ALIGN..].clone_into(&mut latest.1);
        latest.0 = end;
        buffer.resize(skip + size, 0);
        match direct.file.write_at(start, &buffer[skip..]) {
            // The file system wants another alignment.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                (self.way, self.direct) = (Way::Plain, None);
                Ok(false)
            }
            written => written.during("write", &file.path).map(|()| true),
        }
    }

    fn open_direct(&mut self, file: &NamedFile) -> Option<&mut Direct> {
        if self.direct.is_none() {
            let opened =
                self.dir.fs.open(&file.path, Mode::Direct).inspect_err(|_| self.way = Way::Plain);
            let file = NamedFile { file: opened.ok()?, path: file.path.clone() };
            self.direct = Some(Direct { file, buffer: Vec::new(), end: Default::default() });
        }
        self.direct.as_mut()
    }
}

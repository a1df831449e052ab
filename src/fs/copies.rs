//! The segments that have a copy in the bucket. One without a local file is *cold*, and is read from
//! there.

use super::fetch::Fetcher;
use super::traits::{File, ReadAt};
use crate::format::bucket::{Part, RemoteCopy};
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Error, Remote, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct RemoteCopies {
    fetcher: Option<Arc<Fetcher>>,
    /// Each with whether a durable checkpoint has it.
    copies: Mutex<BTreeMap<FileNo, (RemoteCopy, bool)>>,
}

impl RemoteCopies {
    pub fn new(remote: Option<&Remote>) -> Self {
        Self {
            fetcher: remote.map(|remote| Arc::new(Fetcher::new(remote.clone()))),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.copies.lock().is_empty()
    }

    pub fn get(&self, no: FileNo) -> Option<RemoteCopy> {
        self.copies.lock().get(&no).map(|(copy, _)| copy.clone())
    }

    /// Whether a crash would leave the store knowing of that segment's copy.
    pub fn is_saved(&self, no: FileNo) -> bool {
        self.copies.lock().get(&no).is_some_and(|(_, is_saved)| *is_saved)
    }

    pub fn add(&self, copy: RemoteCopy) {
        self.copies.lock().insert(copy.no, (copy, false));
    }

    pub fn forget(&self, no: FileNo) {
        self.copies.lock().remove(&no);
    }

    /// Takes those of a checkpoint that has been read, in place of all others.
    pub fn load(&self, copies: Vec<RemoteCopy>) {
        *self.copies.lock() = copies.into_iter().map(|copy| (copy.no, (copy, true))).collect();
    }

    pub fn note_saved(&self, saved: &[RemoteCopy]) {
        let mut copies = self.copies.lock();
        for copy in saved {
            copies.entry(copy.no).and_modify(|(current, is_saved)| *is_saved = current == copy);
        }
    }

    /// `None` if the segment has no copy. `path` is where its local file would be.
    pub fn open(&self, no: FileNo, path: &Path) -> Option<Result<ColdFile>> {
        let (copy, why) = (
            self.get(no)?,
            "it is only in the bucket, and the store was opened without its remote",
        );
        let fetcher = self
            .fetcher
            .clone()
            .ok_or_else(|| Error::bucket("read", path.into(), io::Error::other(why)));
        Some(fetcher.map(|fetcher| ColdFile { fetcher, copy }))
    }
}

#[derive(Clone)]
pub(crate) struct ColdFile {
    fetcher: Arc<Fetcher>,
    copy: RemoteCopy,
}

impl ColdFile {
    /// What errors call it.
    pub fn path(&self) -> PathBuf {
        self.fetcher
            .remote
            .path(&self.copy.parts.last().map(|part| part.object.name()).unwrap_or_default())
    }

    /// Whether a scan that has come to `offset` has asked for the rest of the file already.
    pub fn is_near_end(&self, offset: Offset) -> bool {
        offset + self.fetcher.window() >= self.copy.len()
    }

    /// Begins to fetch `bytes`, or as many of the first as a scan reads ahead.
    pub fn prefetch(&self, Range { start, end }: Range<Offset>) {
        let end = end.min(start + self.fetcher.window() / 2);
        self.ranges(start..end).for_each(|(part, range)| self.fetcher.prefetch(part, range));
    }

    /// For after a check has failed, so that the next read asks the bucket again.
    pub fn forget_fetched(&self) {
        self.fetcher.forget_all();
    }

    /// The parts that have some of `bytes`, each with the range within it.
    fn ranges(&self, bytes: Range<Offset>) -> impl Iterator<Item = (Part, Range<u64>)> {
        let within = move |(at, part): (Offset, Part)| {
            (part, bytes.start.saturating_sub(at)..bytes.end.saturating_sub(at).min(part.len))
        };
        self.copy.placed_parts().map(within).filter(|(_, range)| !range.is_empty())
    }
}

impl ReadAt for ColdFile {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        if offset + len as u64 > self.copy.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = Vec::new();
        for (part, range) in self.ranges(offset..offset + len as u64) {
            self.fetcher.read(part, range, &mut bytes).map_err(io::Error::other)?;
        }
        Ok(bytes)
    }
}

impl File for ColdFile {
    fn len(&self) -> io::Result<Offset> {
        Ok(self.copy.len())
    }

    fn write_at(&self, _: Offset, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn allocate(&self, _: Offset, _: Offset) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _: Offset) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

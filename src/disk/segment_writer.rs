//! Writes blocks into segment files, and keeps track of what is not yet synced.

use super::dir::{Dir, NamedFile};
use crate::error::IoContext;
use crate::format::block::Block;
use crate::format::header::{AFTER_HEADER, FileId, FileKind};
use crate::format::index::{Row, encode_index};
use crate::format::segment::{Extent, Segment, SegmentIndex};
use crate::fs::Mode;
use crate::numbers::{FileNo, Offset, StreamNo};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

/// A file stays open until it is synced: once it is closed, the kernel may forget that writing
/// it back failed. This bounds the descriptors that takes.
const MAX_UNSYNCED_FILES: usize = 64;
const MAX_WRITE: usize = 1 << 20;

/// What must be synced before a checkpoint may refer to the segments written so far.
#[derive(Default)]
pub(crate) struct Unsynced {
    files: BTreeMap<FileNo, NamedFile>,
    folders: BTreeSet<PathBuf>,
}

impl Unsynced {
    /// Whatever is left after an error is still to be synced.
    pub fn sync(&mut self, dir: &Dir, threads: usize) -> Result<()> {
        self.sync_files(threads)?;
        while let Some(folder) = self.folders.first() {
            dir.sync_folder(folder)?;
            self.folders.pop_first();
        }
        Ok(())
    }

    /// Concurrent syncs share the file system's own journal commits.
    fn sync_files(&mut self, threads: usize) -> Result<()> {
        let files: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        let sync = |share: &[NamedFile]| share.iter().try_for_each(NamedFile::sync);
        let mut shares = files.chunks(files.len().div_ceil(threads).max(1));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let spawn =
                |share| (share, thread::Builder::new().spawn_scoped(scope, move || sync(share)));
            let helpers: Vec<_> = shares.map(spawn).collect();
            sync(own)?;
            helpers.into_iter().try_for_each(|(share, helper)| match helper {
                Ok(helper) => helper
                    .join()
                    .unwrap_or_else(|_| Err(Error::Internal("a sync panicked").fatal())),
                Err(_) => sync(share),
            })
        })
    }
}

pub(crate) struct SegmentWriter {
    dir: Dir,
    sync_threads: usize,
    pub next_no: FileNo,
    unsynced: Unsynced,
    buffer: Vec<u8>,
}

impl SegmentWriter {
    pub fn new(dir: Dir, next_no: FileNo, sync_threads: usize) -> Self {
        Self { dir, sync_threads, next_no, unsynced: Unsynced::default(), buffer: Vec::new() }
    }

    /// Hands over the duty to sync what has been written.
    pub fn take_unsynced(&mut self) -> Unsynced {
        std::mem::take(&mut self.unsynced)
    }

    pub fn return_unsynced(&mut self, mut unsynced: Unsynced) {
        self.unsynced.folders.append(&mut unsynced.folders);
    }

    /// Makes one write of leading `blocks`, to `active` or else to a new segment. The segment is
    /// sealed when it reaches `target` bytes, or when the next block's IDs go backwards.
    ///
    /// Returns the segment as it is then. What it held before is never written again.
    pub fn write<'a>(
        &mut self,
        stream: StreamNo,
        active: Option<&Segment>,
        blocks: impl Iterator<Item = (&'a Block, Extent)>,
        target: Offset,
    ) -> Result<Segment> {
        let out = &mut self.buffer;
        out.clear();
        out.shrink_to(2 * MAX_WRITE);
        let (file, mut rows, mut extent, start) = match active {
            Some(Segment { file, index: SegmentIndex::Active(rows), extent, blocks_end }) => {
                (Arc::clone(file), Vec::clone(rows), Some(*extent), *blocks_end)
            }
            _ => {
                let file = FileId { no: self.next_no, stream, salt: self.dir.fs.salt() };
                self.next_no += 1;
                out.extend(file.header(FileKind::Segment));
                (Arc::new(file), Vec::new(), None, Offset(0))
            }
        };
        let mut goes_backwards = false;
        for (block, next) in blocks {
            let offset = start + out.len() as u64;
            goes_backwards = extent.is_some_and(|extent| next.first_id <= extent.last_id);
            if goes_backwards
                || offset > AFTER_HEADER && (offset >= target || out.len() >= MAX_WRITE)
            {
                break;
            }
            block.store(out, *file, offset);
            rows.push(Row { first_id: next.first_id, first: next.first, offset });
            extent =
                Some(Extent { end: next.end, last_id: next.last_id, ..extent.unwrap_or(next) });
        }
        let extent = extent.ok_or(Error::Internal("a segment needs a block"))?;
        let blocks_end = start + out.len() as u64;
        let index = if goes_backwards || blocks_end >= target {
            encode_index(out, &rows, *file, blocks_end);
            SegmentIndex::Sealed(rows.len() as u32)
        } else {
            SegmentIndex::Active(Arc::new(rows))
        };
        let segment = Segment { file, extent, blocks_end, index };
        match self.write_buffer(&segment, start) {
            Err(error) if start == Offset(0) => {
                // Nothing refers to the new file, and the next attempt makes another.
                drop(self.remove(segment.file.no));
                Err(error)
            }
            written => written.map(|()| segment),
        }
    }

    fn write_buffer(&mut self, segment: &Segment, start: Offset) -> Result<()> {
        let file = self.open(segment.file.no, start == Offset(0))?;
        file.write(start, &self.buffer)?;
        if segment.is_sealed() {
            // Blocks from before a crash, or from a failed write, may lie beyond the end.
            file.file.truncate(segment.len()).during("shorten", &file.path)?;
        }
        Ok(())
    }

    fn open(&mut self, no: FileNo, is_new: bool) -> Result<NamedFile> {
        if let Some(file) = self.unsynced.files.get(&no) {
            return Ok(file.clone());
        }
        if self.unsynced.files.len() >= MAX_UNSYNCED_FILES {
            self.unsynced.sync_files(self.sync_threads)?;
        }
        let file = if is_new {
            let folder = self.dir.segment_folder(no);
            if !self.unsynced.folders.contains(&folder) {
                self.dir.create_folder(&folder)?;
                self.unsynced.folders.extend([folder, self.dir.segments()]);
            }
            self.dir.create(self.dir.segment(no))?
        } else {
            self.dir.open(self.dir.segment(no), Mode::Write)?.0
        };
        self.unsynced.files.insert(no, file.clone());
        Ok(file)
    }

    /// Unlinks a segment that nothing refers to. If a crash undoes that, recovery does it again.
    pub fn remove(&mut self, no: FileNo) -> Result<()> {
        self.unsynced.files.remove(&no);
        self.dir.remove(&self.dir.segment(no))
    }
}

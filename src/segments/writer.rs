//! Writes blocks into segment files, and keeps track of what is not yet synced.

use crate::format::block::{Block, Extent, Storing};
use crate::format::header::{FileId, FileKind};
use crate::format::index::{Row, StoredIndex};
use crate::format::segment::{Segment, SegmentIndex, put_label};
use crate::format::shared::{DIRECTORY, SharedBuilder, SharedSegment};
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Seq, StreamNo};
use crate::types::{Compression, Error, Name, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

const MAX_WRITE: usize = 1 << 20;

/// What must be synced before a checkpoint may refer to the segments written so far.
#[derive(Default)]
pub(crate) struct Unsynced {
    files: BTreeMap<FileNo, NamedFile>,
    folders: BTreeSet<PathBuf>,
    /// How many files are synced at once.
    threads: usize,
    /// A file stays open until it is synced: once it is closed, the kernel may forget that writing
    /// it back failed. This bounds the descriptors that takes.
    most_files: usize,
}

impl Unsynced {
    pub fn new(dir: &Dir, has_threads: bool) -> Self {
        let most_files = dir.fs.limits().cached_files();
        Self { threads: if has_threads { 8 } else { 1 }, most_files, ..Self::default() }
    }

    /// Adds a file that has been written. Some may be synced now, to bound those that are open.
    pub fn add_file(&mut self, no: FileNo, file: NamedFile) -> Result<()> {
        self.make_room()?;
        self.files.insert(no, file);
        Ok(())
    }

    pub fn add_folder(&mut self, folder: PathBuf) {
        self.folders.insert(folder);
    }

    fn make_room(&mut self) -> Result<()> {
        if self.files.len() >= self.most_files {
            fault_point!(ExtendSyncBeforeClosing, self.sync_files()?, self.files.clear());
        }
        Ok(())
    }

    /// Whatever is left after an error is still to be synced.
    pub fn sync(&mut self, dir: &Dir) -> Result<()> {
        fault_point!(CheckpointSegmentSync, self.sync_files()?, self.files.clear());
        while let Some(folder) = self.folders.first() {
            dir.sync_folder(folder)?;
            self.folders.pop_first();
        }
        Ok(())
    }

    /// Concurrent syncs share the file system's own journal commits.
    fn sync_files(&mut self) -> Result<()> {
        let files: Vec<_> = std::mem::take(&mut self.files).into_values().collect();
        let sync = |share: &[NamedFile]| share.iter().try_for_each(NamedFile::sync);
        let mut shares = files.chunks(files.len().div_ceil(self.threads.max(1)).max(1));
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

/// A segment as it will be after one write.
struct Draft {
    file: Arc<FileId>,
    rows: Vec<Row>,
    extent: Option<Extent>,
    entries: u64,
    start: Offset,
    bytes: Vec<u8>,
}

impl Draft {
    fn end(&self) -> Offset {
        self.start + self.bytes.len() as u64
    }

    fn push(&mut self, block: &Block, extent: Extent, how: Storing) {
        let offset = self.end();
        block.store(&mut self.bytes, *self.file, offset, how);
        self.rows.push(extent.row(offset));
        self.extent = Some(self.extent.map_or(extent, |held| held.followed_by(extent)));
        self.entries += extent.end - extent.first;
    }
}

pub(crate) struct SegmentWriter {
    dir: Dir,
    compression: Compression,
    next_no: FileNo,
    unsynced: Unsynced,
    buffer: Vec<u8>,
    /// How many segments it has sealed.
    pub sealed: u64,
}

impl SegmentWriter {
    pub fn new(dir: Dir, next_no: FileNo, compression: Compression, has_threads: bool) -> Self {
        Self {
            unsynced: Unsynced::new(&dir, has_threads),
            dir,
            compression,
            next_no,
            buffer: Vec::new(),
            sealed: 0,
        }
    }

    /// Hands over the duty to sync what has been written.
    pub fn hand_over_unsynced(&mut self, to: &mut Unsynced) {
        to.files.append(&mut self.unsynced.files);
        to.folders.append(&mut self.unsynced.folders);
        to.threads = self.unsynced.threads;
    }

    /// The number that the next new segment gets.
    pub fn next_no(&self) -> FileNo {
        self.next_no
    }

    /// Makes one write of leading `blocks`, to `active` or else to a new segment. The segment is
    /// sealed when it reaches `target` bytes, or when the next block's IDs go backwards.
    ///
    /// Blocks whose commits may not be durable need the `stamp` of the latest that is.
    ///
    /// Returns the segment as it is then. What it held before is never written again.
    pub fn write<'a>(
        &mut self,
        stream: (StreamNo, &Name),
        active: Option<&Segment>,
        blocks: impl Iterator<Item = (&'a Block, Extent)>,
        target: Offset,
        stamp: Option<Seq>,
    ) -> Result<Segment> {
        let mut draft = self.begin(stream, active);
        let mut goes_backwards = false;
        for (block, next) in blocks {
            let is_enough = draft.end() >= target || draft.bytes.len() >= MAX_WRITE;
            goes_backwards = draft.extent.is_some_and(|extent| next.first_id <= extent.last_id);
            if goes_backwards || is_enough && !draft.rows.is_empty() {
                break;
            }
            draft.push(block, next, Storing { compression: self.compression, stamp });
        }
        let is_sealed = goes_backwards || draft.end() >= target;
        self.finish(draft, is_sealed)
    }

    /// Writes a whole segment of `blocks`, whose IDs must ascend.
    pub fn write_sealed(
        &mut self,
        stream: (StreamNo, &Name),
        blocks: &[(Block, Extent)],
    ) -> Result<Segment> {
        let mut draft = self.begin(stream, None);
        blocks
            .iter()
            .for_each(|(block, extent)| draft.push(block, *extent, self.compression.into()));
        self.finish(draft, true)
    }

    pub fn begin_shared(&mut self) -> SharedBuilder {
        SharedBuilder::new(self.new_file(DIRECTORY), self.dir.id, self.compression)
    }

    pub fn write_shared(&mut self, builder: SharedBuilder, tier: u8) -> Result<Arc<SharedSegment>> {
        let (segment, bytes) = builder.finish(tier);
        u32::try_from(bytes.len()).map_err(|_| Error::Internal("a shared segment is too long"))?;
        let written =
            self.open(segment.file.no, true).and_then(|file| file.write(Offset(0), &bytes));
        written.inspect_err(|_| drop(self.remove(segment.file.no)))?;
        Ok(Arc::new(segment))
    }

    fn new_file(&mut self, stream: StreamNo) -> FileId {
        let no = self.next_no;
        self.next_no += 1;
        FileId { no, stream, salt: self.dir.fs.salt() }
    }

    fn begin(&mut self, (stream, name): (StreamNo, &Name), active: Option<&Segment>) -> Draft {
        let mut bytes = std::mem::take(&mut self.buffer);
        if let Some(segment @ Segment { index: SegmentIndex::Active(rows), .. }) = active {
            let Segment { extent, entries, blocks_end: start, .. } = *segment;
            let (file, rows) = (Arc::clone(&segment.file), Vec::clone(rows));
            return Draft { file, rows, extent: Some(extent), entries, start, bytes };
        }
        let file = Arc::new(self.new_file(stream));
        bytes.extend(file.header(FileKind::Segment, self.dir.id));
        put_label(&mut bytes, *file, name);
        Draft { file, rows: Vec::new(), extent: None, entries: 0, start: Offset(0), bytes }
    }

    fn finish(&mut self, draft: Draft, is_sealed: bool) -> Result<Segment> {
        let blocks_end = draft.end();
        let Draft { file, rows, extent, entries, start, mut bytes } = draft;
        let extent = extent.ok_or(Error::Internal("a segment needs a block"))?;
        let index = if is_sealed {
            self.sealed += 1;
            SegmentIndex::Sealed(StoredIndex::encode(&mut bytes, &rows, *file, blocks_end))
        } else {
            SegmentIndex::Active(Arc::new(rows))
        };
        let segment = Segment { file, extent, entries, blocks_end, index };
        let written = self.write_bytes(&segment, start, &bytes);
        bytes.clear();
        bytes.shrink_to(2 * MAX_WRITE);
        self.buffer = bytes;
        match written {
            Err(error) if start == Offset(0) => {
                // Nothing refers to the new file, and the next attempt makes another.
                drop(self.remove(segment.file.no));
                Err(error)
            }
            written => written.map(|()| segment),
        }
    }

    fn write_bytes(&mut self, segment: &Segment, start: Offset, bytes: &[u8]) -> Result<()> {
        let file = self.open(segment.file.no, start == Offset(0))?;
        fault_point!(ExtendOnlyBeyondTheBlocks, file.write(start, bytes)?, {
            let kept = file.read(Offset(0), start.0 as usize)?;
            file.file.truncate(Offset(0)).during("shorten", &file.path)?;
            file.write(Offset(0), &[&kept, bytes].concat())?
        });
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
        self.unsynced.make_room()?;
        let file = if is_new {
            let folder = self.dir.segment_folder(no);
            if !self.unsynced.folders.contains(&folder) {
                self.dir.create_segment_folder(&folder)?;
                let folders = &mut self.unsynced.folders;
                fault_point!(CheckpointFolderSync, folders.extend([folder]));
                fault_point!(CheckpointSegmentsSync, folders.extend([self.dir.segments()]));
            }
            self.dir.create(self.dir.segment(no))?
        } else {
            self.dir.open(self.dir.segment(no), Mode::Write)?.0
        };
        let kept = fault_point!(
            ExtendKeepsTheFileOpen,
            file.clone(),
            self.dir.open(self.dir.segment(no), Mode::Read)?.0
        );
        self.unsynced.files.insert(no, kept);
        Ok(file)
    }

    /// Unlinks a segment that nothing refers to. If a crash undoes that, recovery does it again.
    pub fn remove(&mut self, no: FileNo) -> Result<()> {
        self.unsynced.files.remove(&no);
        self.dir.remove(&self.dir.segment(no)).map(|()| self.dir.copies.forget(no))
    }
}

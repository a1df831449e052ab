//! Reads and checks blocks and indexes, through bounded caches.

use super::damage::DamageLog;
use super::layout::SharedSegments;
use super::log::Log;
use super::search::Logs;
use super::source::{Directory, Index, ReadAhead, SegmentSource, StreamFile};
use crate::format::block::{Block, BlockCursor};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::format::index::{IndexPart, Row};
use crate::format::segment::Segment;
use crate::format::segment_scan::{Region, SegmentScanner};
use crate::format::shared::{DIRECTORY, Section, SharedSegment, read_directory};
use crate::format::shared_scan::{Item, SharedScanner};
use crate::fs::copies::ColdFile;
use crate::fs::dir::Dir;
use crate::fs::quota::Quota;
use crate::fs::{LockGuard, Mode, ReadAt};
use crate::types::cache::Cache;
use crate::types::error::{IoContext, is_bad_sector};
use crate::types::numbers::{FileNo, Offset, Ordinal, StreamNo};
use crate::types::{Damage, Error, Options, Result, StoreId, StreamId};
use parking_lot::Mutex;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// The weight of all open files together, and so the most maps.
const OPEN_FILES: usize = 1024;
/// Roughly what the cache spends on an item beside its content.
const ITEM_OVERHEAD: usize = 160;

struct OpenSegment {
    content: Arc<dyn ReadAt>,
    path: PathBuf,
    /// The same content, if that is in the bucket.
    cold: Option<ColdFile>,
    /// While a read is under way, no other store may open the directory and shorten the file.
    _lock: LockGuard,
}

impl OpenSegment {
    fn read(&self, offset: Offset, len: u64) -> Result<Vec<u8>> {
        match self.content.read_at(offset, len as usize) {
            Err(error) if is_bad_sector(&error) => {
                Err(Error::corrupt(&self.path, offset, Damage::Unreadable))
            }
            read => read.reading(&self.path, offset),
        }
    }

    fn check_header(&self, id: FileId, owner: (FileKind, StoreId)) -> Result<()> {
        match id.check_header(owner, &self.read(Offset(0), HEADER_LEN as u64)?, &self.path) {
            // Each block's checksum names the file too, so none is lost with the header.
            Err(error @ Error::Corrupt { damage: Damage::Checksum, .. }) => {
                tracing::warn!(%error, "reading past a damaged segment header");
                Ok(())
            }
            checked => checked,
        }
    }

    /// Also returns the row that points at the block.
    fn block(&self, file: FileId, offset: Offset, len: u64) -> Result<(Block, Row)> {
        let damaged = |damage: Damage| {
            self.cold.iter().for_each(ColdFile::forget_fetched);
            Error::corrupt(&self.path, offset, damage)
        };
        let block = Block::load(self.read(offset, len)?, file, offset).map_err(damaged)?;
        let first = BlockCursor::new(&block).next(&block);
        let first = first.ok_or_else(|| damaged(Damage::Malformed))?;
        Ok((block, Row { first_id: first.id, first: first.ordinal, offset }))
    }

    /// A damaged region gets a row too, which starts just above the block before it. So only the
    /// reads that touch it fail.
    fn rebuild_index(&self, segment: &Segment) -> Result<Index> {
        let content = self.read(Offset(0), segment.blocks_end.0)?;
        let mut scanner = SegmentScanner::new(&content, *segment.file, segment.extent.ordinals());
        let (mut rows, mut is_exact) = (Vec::<Row>::new(), true);
        let (mut first_id, mut first) = (segment.extent.first_id, segment.extent.first);
        while let Some(region) = scanner.next(&content) {
            match region {
                Region::Damaged(offset) => {
                    is_exact = false;
                    rows.push(Row { first_id, first, offset });
                }
                Region::Block(_, extent, offset) => {
                    // Damage that hides no entry was in the label.
                    rows.pop_if(|row| row.first == extent.first);
                    rows.push(extent.row(offset));
                    first_id = extent.last_id.successor().unwrap_or(StreamId::MAX);
                    first = extent.end;
                }
            }
        }
        if !segment.agrees_with(&rows) {
            return Err(Error::corrupt(&self.path, AFTER_HEADER, Damage::Malformed));
        }
        Ok(Index { rows, pages: Box::default(), is_exact })
    }

    /// Empty if a checksum fails.
    fn index_rows(&self, segment: &Segment, part: IndexPart) -> Result<Vec<Row>> {
        let index = segment.stored_index().ok_or(Error::Internal("a segment has no index"))?;
        let within = index.bytes_of(part);
        let bytes = self.read(segment.blocks_end + within.start, within.end - within.start)?;
        Ok(index.decode(part, &bytes, *segment.file, segment.blocks_end).unwrap_or_default())
    }

    fn index(&self, segment: &Segment, whole: bool) -> Result<Index> {
        // In a bucket, a request costs more than the bytes that pages would save.
        let is_paged = !whole
            && self.cold.is_none()
            && segment.stored_index().is_some_and(|index| index.is_paged);
        let rows =
            self.index_rows(segment, if is_paged { IndexPart::Summary } else { IndexPart::Whole })?;
        if !segment.agrees_with(&rows) {
            tracing::warn!(path = %self.path.display(), "rebuilding a damaged index");
            return self.rebuild_index(segment);
        }
        let pages = rows.iter().filter(|_| is_paged).map(|_| OnceLock::new()).collect();
        Ok(Index { rows, pages, is_exact: true })
    }

    /// If the directory is damaged, the section's blocks stand in for it.
    fn directory(
        &self,
        file: FileId,
        &Section { start, directory, end, .. }: &Section,
    ) -> Result<Directory> {
        let stored = Block::load(self.read(directory, end - directory)?, file, directory).ok();
        let rows = stored.and_then(|block| read_directory(block.entries(), |_, _| {}));
        if let Some(rows) = rows.filter(|rows| rows.iter().all(|row| row.bytes.end < directory)) {
            return Ok(Directory { rows, damage: None });
        }
        tracing::warn!(path = %self.path.display(), "rebuilding a damaged directory");
        let mut found = Directory { rows: Vec::new(), damage: None };
        // The byte before the directory is its stream's number.
        for item in SharedScanner::new(file, &self.read(start, directory - start - 1)?, start) {
            match item {
                Item::Block(row) => found.rows.push(row),
                Item::Directory(..) => {}
                Item::Damaged(at) => {
                    found.damage = Some(Error::corrupt(&self.path, at, Damage::Checksum))
                }
            }
        }
        Ok(found)
    }
}

struct Caches {
    lock: LockGuard,
    /// By number, and whether sealed.
    files: Cache<(FileNo, bool), Arc<OpenSegment>>,
    indexes: Cache<FileNo, Arc<Index>>,
    directories: Cache<(FileNo, Offset), Arc<Directory>>,
    blocks: Cache<(FileNo, Offset), Arc<Block>>,
}

pub(crate) struct SegmentReader {
    dir: Dir,
    /// The address space for maps of sealed segments.
    mappable: usize,
    descriptor_weight: usize,
    /// If not, what looks like damage may be the work of another process.
    is_locked: bool,
    pub damage: DamageLog,
    /// `None` once the store is closed.
    caches: Mutex<Option<Caches>>,
}

impl SegmentReader {
    /// The reader holds the directory lock until it is closed.
    pub fn new(dir: Dir, lock: LockGuard, options: &Options) -> Self {
        // A map is safe only under the lock.
        let (limits, is_mapped) = (dir.fs.limits(), options.map_segments && !options.read_only);
        let fitting = |bytes: usize| bytes.min(limits.address_space / 32);
        let caches = Caches {
            lock,
            files: Cache::new(OPEN_FILES),
            indexes: Cache::new(fitting(options.index_cache)),
            directories: Cache::new(fitting(options.index_cache / 2)),
            blocks: Cache::new(fitting(options.block_cache)),
        };
        Self {
            dir,
            mappable: if is_mapped { limits.address_space / 8 } else { 0 },
            descriptor_weight: OPEN_FILES / limits.cached_files(),
            is_locked: !options.read_only,
            damage: DamageLog::default(),
            caches: Mutex::new(Some(caches)),
        }
    }

    pub fn quota(&self) -> Option<Arc<Quota>> {
        self.dir.quota.clone()
    }

    pub fn is_cold(&self, segment: &Segment) -> bool {
        self.dir.is_cold(segment.file.no)
    }

    pub fn directory_lock(&self) -> Result<LockGuard> {
        self.caches(|caches| Arc::clone(&caches.lock))
    }

    pub fn close(&self) {
        self.caches.lock().take();
    }

    fn caches<T>(&self, visit: impl FnOnce(&mut Caches) -> T) -> Result<T> {
        match &mut *self.caches.lock() {
            Some(caches) => Ok(visit(caches)),
            None => Err(Error::Closed),
        }
    }

    /// Lets go of a segment that is about to be unlinked, so that its space comes back.
    pub fn forget(&self, no: FileNo) {
        // Unmapping is slow, so the files are dropped outside the lock.
        drop(self.caches(|caches| {
            caches.indexes.remove(&no);
            [true, false].map(|is_sealed| caches.files.remove(&(no, is_sealed)))
        }));
    }

    /// For when another process may have unlinked or replaced any of them.
    pub fn forget_all(&self) {
        drop(self.caches(|caches| {
            (
                caches.files.take(),
                caches.indexes.take(),
                caches.directories.take(),
                caches.blocks.take(),
            )
        }));
    }

    pub fn cached_index(&self, segment: &Segment, whole: bool) -> Option<Arc<Index>> {
        let cached = self.caches(|caches| caches.indexes.get(&segment.file.no)).ok()?;
        cached.filter(|index| !whole || index.is_whole())
    }

    pub fn cached_directory(
        &self,
        segment: &SharedSegment,
        section: &Section,
    ) -> Option<Arc<Directory>> {
        self.caches(|caches| caches.directories.get(&(segment.file.no, section.directory))).ok()?
    }

    /// Leaves the cache alone, for a job that goes through all of a file.
    pub fn scan_directory(&self, segment: &SharedSegment, section: &Section) -> Result<Directory> {
        self.open(StreamFile::shared(segment, DIRECTORY))?.directory(*segment.file, section)
    }

    pub fn cached_block(&self, no: FileNo, offset: Offset) -> Option<Arc<Block>> {
        self.caches(|caches| caches.blocks.get(&(no, offset))).ok()?
    }

    pub fn cache_block(&self, no: FileNo, offset: Offset, block: Arc<Block>) -> Result<()> {
        let weight = block.entries().len() + ITEM_OVERHEAD;
        self.caches(|caches| caches.blocks.insert((no, offset), block, weight))
    }

    /// The block that `row` points at, which ends at `end`.
    pub fn read_block(&self, file: StreamFile, row: Row, end: Offset) -> Result<Arc<Block>> {
        let (block, found) =
            self.open(file)?.block(file.context(), row.offset, end - row.offset)?;
        if found != row {
            return Err(self.malformed_block(&block));
        }
        Ok(Arc::new(block))
    }

    pub fn malformed_block(&self, block: &Block) -> Error {
        match block.origin {
            Some((no, offset)) => Error::corrupt(self.dir.segment(no), offset, Damage::Malformed),
            None => Error::Internal("a block in memory is malformed"),
        }
    }

    fn open(&self, StreamFile { kind, id, is_sealed, .. }: StreamFile) -> Result<Arc<OpenSegment>> {
        let key = (id.no, is_sealed);
        let cached = self.caches(|c| c.files.get(&key).ok_or_else(|| Arc::clone(&c.lock)))?;
        let lock = match cached {
            Ok(file) => return Ok(file),
            Err(lock) => lock,
        };
        let path = self.dir.segment(id.no);
        let (file, weight) = match self.open_content(&path, is_sealed).reading(&path, Offset(0)) {
            Ok((content, weight)) => {
                let file = OpenSegment { content, path, cold: None, _lock: lock };
                file.check_header(id, (kind, self.dir.id))?;
                (file, weight)
            }
            // Its header is not worth a request, since each block's checksum names the file too.
            Err(error) => {
                let cold = self.dir.open_cold(id.no).ok_or(error)??;
                (
                    OpenSegment {
                        content: Arc::new(cold.clone()),
                        path: cold.path(),
                        cold: Some(cold),
                        _lock: lock,
                    },
                    1,
                )
            }
        };
        let file = Arc::new(file);
        self.caches(|caches| caches.files.insert(key, Arc::clone(&file), weight))?;
        Ok(file)
    }

    /// A map if one fits and can be made, or else a descriptor. It comes with its weight.
    fn open_content(&self, path: &Path, is_sealed: bool) -> io::Result<(Arc<dyn ReadAt>, usize)> {
        if let unit @ 1.. = self.mappable / OPEN_FILES
            && is_sealed
            && let weight = (self.dir.fs.file_len(path)?.0 as usize).div_ceil(unit).max(1)
            && weight <= OPEN_FILES / 2
            && let Some(map) = self.dir.fs.map(path)?
        {
            return Ok((map, weight));
        }
        Ok((self.dir.fs.open(path, Mode::Read)?, self.descriptor_weight))
    }
}

/// A scan reads each block once, so it leaves the block cache alone.
impl SegmentSource for SegmentReader {
    fn index(&self, segment: &Segment, whole: bool) -> Result<Arc<Index>> {
        if let Some(index) = self.cached_index(segment, whole) {
            return Ok(index);
        }
        let index = Arc::new(self.open(StreamFile::own(segment))?.index(segment, whole)?);
        let weight = index.size() + ITEM_OVERHEAD;
        self.caches(|caches| caches.indexes.insert(segment.file.no, Arc::clone(&index), weight))?;
        Ok(index)
    }

    fn page<'a>(&self, segment: &Segment, index: &'a Index, no: usize) -> Result<&'a [Row]> {
        let rows =
            self.open(StreamFile::own(segment))?.index_rows(segment, IndexPart::Page(no as u32))?;
        let rows = if segment.agrees_with_page(&rows, &index.rows[no..]) {
            rows.into()
        } else {
            Box::default()
        };
        self.caches(|caches| caches.indexes.reweigh(&segment.file.no, size_of_val(&*rows)))?;
        Ok(index.pages[no].get_or_init(|| rows))
    }

    fn directory(&self, segment: &SharedSegment, section: &Section) -> Result<Arc<Directory>> {
        if let Some(directory) = self.cached_directory(segment, section) {
            return Ok(directory);
        }
        let directory = Arc::new(self.scan_directory(segment, section)?);
        let (key, weight) = (
            (segment.file.no, section.directory),
            size_of_val(&directory.rows[..]) + ITEM_OVERHEAD,
        );
        self.caches(|caches| caches.directories.insert(key, Arc::clone(&directory), weight))?;
        Ok(directory)
    }

    fn block(&self, file: StreamFile, row: Row, end: Offset) -> Result<Arc<Block>> {
        self.read_block(file, row, end)
    }

    fn ahead(&self) -> Option<&dyn ReadAhead> {
        Some(self)
    }

    fn malformed(&self, block: &Block) -> Error {
        self.malformed_block(block)
    }

    fn report(&self, error: Error) -> Error {
        if self.is_locked {
            self.damage.note(&error);
        }
        error
    }

    fn misplaced(&self) -> Error {
        Error::corrupt(self.dir.checkpoint(), AFTER_HEADER, Damage::Malformed)
    }
}

impl ReadAhead for SegmentReader {
    fn read_ahead(
        &self,
        file: StreamFile,
        (rows, next): (&[Row], Option<&Segment>),
        take: &mut dyn FnMut(Row, Ordinal, Arc<Block>),
    ) {
        let Ok(segment) = self.open(file) else { return };
        if let (Some(cold), Some(next), [row, ..]) = (&segment.cold, next, rows)
            && cold.is_near_end(row.offset)
            && let Some(Ok(following)) = self.dir.open_cold(next.file.no)
        {
            following.prefetch(next.blocks_end..next.len());
            following.prefetch(Offset(0)..next.blocks_end);
        }
        for &[row, next] in rows.array_windows() {
            match segment.block(file.context(), row.offset, next.offset - row.offset) {
                Ok((block, found)) if found == row => take(row, next.first, Arc::new(block)),
                _ => return,
            }
        }
    }
}

/// One stream's log, as it was at one moment, ready to be read.
pub(crate) struct LogView {
    log: Arc<Log>,
    /// Held only if the stream has a part in them.
    shared: Option<SharedSegments>,
    reader: Arc<SegmentReader>,
}

impl LogView {
    pub fn new(log: Arc<Log>, shared: &SharedSegments, reader: &Arc<SegmentReader>) -> Self {
        Self { shared: log.shared().map(|_| Arc::clone(shared)), log, reader: Arc::clone(reader) }
    }
}

impl Logs for LogView {
    fn log(&self, _: StreamNo) -> &Log {
        &self.log
    }

    fn shared(&self) -> &[Arc<SharedSegment>] {
        self.shared.as_ref().map_or(&[], |shared| shared)
    }

    fn files(&self) -> &dyn SegmentSource {
        &*self.reader
    }
}

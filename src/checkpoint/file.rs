//! Replaces and reads the checkpoint file.

use crate::format::checkpoint::{RecordKind, Summary, put_record};
use crate::format::checkpoint_scan::{CheckpointScanner, Found};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN, is_current};
use crate::format::source::Source;
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::window::Window;
use crate::types::fault::fault_point;
use crate::types::numbers::Offset;
use crate::types::{Damage, Error, Result};

const CHUNK: usize = 1 << 20;
/// A commit's sync waits behind whatever the disk is writing, so that is kept to about this much.
/// Less would cost many syncs on a disk where each takes milliseconds.
const MAX_UNSYNCED: u64 = 2 << 20;

pub(super) struct Records<'a> {
    file: &'a NamedFile,
    id: FileId,
    written: Offset,
    out: Vec<u8>,
}

impl Records<'_> {
    pub fn put(&mut self, kind: RecordKind, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let offset = self.written + self.out.len() as u64;
        put_record(&mut self.out, self.id, offset, kind, fill);
        if self.out.len() >= CHUNK { self.write().map(drop) } else { Ok(()) }
    }

    fn write(&mut self) -> Result<Offset> {
        for piece in self.out.chunks(CHUNK) {
            self.file.write(self.written, piece)?;
            let before = self.written.0 / MAX_UNSYNCED;
            self.written += piece.len() as u64;
            if self.written.0 / MAX_UNSYNCED > before {
                self.file.sync()?;
            }
        }
        self.out.clear();
        Ok(self.written)
    }
}

/// Writes a checkpoint to `file`, with the records that `streams` adds. Returns its size.
pub(super) fn fill(
    (dir, file): (&Dir, &NamedFile),
    summary: Summary,
    streams: impl FnOnce(&mut Records<'_>) -> Result<()>,
) -> Result<Offset> {
    let id = FileId { salt: dir.fs.salt(), ..FileId::default() };
    let header = id.header(FileKind::Checkpoint, dir.id);
    let mut records = Records { file, id, written: Offset(0), out: header.clone() };
    records.put(RecordKind::Summary, |out| summary.encode(out))?;
    streams(&mut records)?;
    records.put(RecordKind::Summary, |out| summary.encode(out))?;
    records.out.extend(header);
    records.write()
}

/// Durably replaces the checkpoint with what `fill` writes. Returns its size.
pub(super) fn replace(
    dir: &Dir,
    fill: impl FnOnce(&NamedFile) -> Result<Offset>,
) -> Result<Offset> {
    let file = dir.create(dir.unfinished_checkpoint())?;
    // On a full disk, the fragment would hold on to the last free space.
    let len = fill(&file).inspect_err(|_| drop(dir.remove(&file.path)))?;
    // Sync first: the name must never lead to a file that a crash left incomplete.
    fault_point!(CheckpointFileSync, file.sync()?);
    dir.rename(&file.path, &dir.checkpoint())?;
    fault_point!(CheckpointRootSync, dir.sync_folder(&dir.root)?);
    Ok(len)
}

/// Recovery's reading of the checkpoint: it takes the records in their order, and refuses damage.
pub(super) struct CheckpointReader {
    window: Window,
    scanner: CheckpointScanner,
    pub id: FileId,
    /// Whether the file is of an earlier format.
    pub is_outdated: bool,
}

impl CheckpointReader {
    pub fn open(dir: &Dir) -> Result<Self> {
        dir.open(dir.checkpoint(), Mode::Read).and_then(Self::new)
    }

    pub fn new((file, len): (NamedFile, Offset)) -> Result<Self> {
        let header = file.read(Offset(0), HEADER_LEN)?;
        let id = FileId::from_header(FileKind::Checkpoint, &header, &file.path)?;
        Ok(Self {
            window: Window::new(file, len),
            scanner: CheckpointScanner::new(id),
            id,
            is_outdated: !is_current(&header),
        })
    }

    /// Hands the next record to `decode`, which returns `None` if it is malformed.
    pub fn record<T>(
        &mut self,
        kind: RecordKind,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        self.expect(|found| match found {
            Found::Record(found, content) if found == kind => decode(content),
            _ => None,
        })
    }

    /// Checks what follows the streams, so that damage to it is known before a repair needs it.
    /// Returns the size of the file.
    pub fn finish(mut self, summary: Summary) -> Result<Offset> {
        for _ in 0..summary.streams {
            self.record(RecordKind::Outline, |_| Some(()))?;
        }
        self.record(RecordKind::Summary, |copy| Summary::decode(copy).filter(|s| *s == summary))?;
        self.expect(|found| matches!(found, Found::End).then_some(()))?;
        Ok(self.window.len())
    }

    pub fn malformed(&self) -> Error {
        Error::corrupt(&*self.window.file().path, AFTER_HEADER, Damage::Malformed)
    }

    fn expect<T>(&mut self, accept: impl FnOnce(Found<'_>) -> Option<T>) -> Result<T> {
        let (at, accepted) = match self.scanner.next(&mut self.window)? {
            (at, Found::Damaged(damage)) => (at, Err(damage)),
            (at, found) => (at, accept(found).ok_or(Damage::Malformed)),
        };
        accepted.map_err(|damage| Error::corrupt(&*self.window.file().path, at, damage))
    }
}

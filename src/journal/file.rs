//! Making journal files, with their space allocated ahead.

use crate::format::header::{AFTER_HEADER, FileId, FileKind};
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::Result;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, StreamNo};
use std::sync::Arc;

/// Larger fills make the kernel cache the file in large pages, which slows small writes to it.
const FILL: usize = 4096;

#[derive(Clone)]
pub(crate) struct JournalFile {
    pub id: FileId,
    pub file: NamedFile,
    /// How much of the file is allocated.
    pub len: Offset,
}

impl JournalFile {
    /// An empty journal, durable under its name.
    pub fn create(dir: &Dir, no: FileNo, len: Offset) -> Result<Self> {
        let (file, id) = (dir.create(dir.journal(no))?, new_id(dir, no));
        file.file.write_in_place();
        let made = zero_fill(&file, AFTER_HEADER, len).1.and_then(|()| {
            file.write(Offset(0), &id.header(FileKind::Journal, dir.id))?;
            fault_point!(NewJournalHeaderSync, file.sync(), Ok(()))
        });
        made.inspect_err(|_| drop(dir.remove(&file.path)))?;
        fault_point!(NewJournalFolderSync, dir.sync_folder(&dir.journals())?);
        Ok(Self { id, file, len })
    }

    /// Like [`create`](Self::create), but reuses the space of a journal that is no longer
    /// needed. Its old frames are void under the new salt.
    pub fn recycle(dir: &Dir, old: FileNo, no: FileNo) -> Result<Self> {
        let (file, len) = dir.open(dir.journal(old), Mode::Write)?;
        let id = new_id(dir, no);
        // Its old frames may never have been synced, and need not be.
        let synced = open_synced(dir, &file);
        let write = |offset, bytes: &[u8]| match &synced {
            Some(synced) => synced
                .write(offset, bytes)
                .map_err(|e| if e.is_disk_full() { e } else { e.fatal() }),
            None => file.write(offset, bytes).and_then(|()| file.sync()),
        };
        fault_point!(ReusedJournalLengthSync, write(Offset(len.0.saturating_sub(1)), &[0])?);
        write(Offset(0), &id.header(FileKind::Journal, dir.id))?;
        let path = dir.journal(no);
        dir.rename(&file.path, &path)?;
        fault_point!(ReusedJournalFolderSync, dir.sync_folder(&dir.journals())?);
        Ok(Self { id, file: NamedFile { path: path.into(), ..file }, len })
    }
}

fn new_id(dir: &Dir, no: FileNo) -> FileId {
    FileId { no, stream: StreamNo(0), salt: dir.fs.salt() }
}

/// `None` where the system cannot sync a part of a file.
pub(super) fn open_synced(dir: &Dir, NamedFile { path, .. }: &NamedFile) -> Option<NamedFile> {
    dir.fs.open(path, Mode::Synced).ok().map(|file| NamedFile { file, path: Arc::clone(path) })
}

/// Allocates by writing, so that syncing a frame later changes no metadata. Tells how far it
/// got, and why not further.
pub(crate) fn zero_fill(file: &NamedFile, mut at: Offset, end: Offset) -> (Offset, Result<()>) {
    while at < end {
        let len = (FILL as u64 - at.0 % FILL as u64).min(end - at);
        if let Err(error) = file.write(at, &[0; FILL][..len as usize]) {
            return (at, Err(error));
        }
        at += len;
    }
    (at, Ok(()))
}

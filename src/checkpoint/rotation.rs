//! Starts a new journal file at a checkpoint, and removes or reuses the ones before it.

use crate::fs::dir::Dir;
use crate::journal::{Journal, JournalFile};
use crate::types::Result;
use crate::types::numbers::{FileNo, Offset};

pub(super) struct Rotation {
    dir: Dir,
    /// The file that the durable checkpoint starts from.
    first: FileNo,
    /// A file from before it, kept for its allocated space.
    spare: Option<FileNo>,
}

impl Rotation {
    pub fn new(dir: Dir, first: FileNo) -> Self {
        Self { dir, first, spare: None }
    }

    /// The file to continue in, if it is worth leaving this one. A new one gets `new_len` bytes.
    pub fn next_file(&mut self, journal: &Journal, new_len: Offset) -> Result<Option<JournalFile>> {
        let ((at, len), initial) = (journal.position(), journal.allocation().initial());
        // One that a full disk has kept shorter has little room left, however little it holds.
        let is_small = len == initial && at.offset.0 < initial.0 / 4 && !journal.is_disk_full();
        // After a checkpoint that failed, another file would only take more space.
        if is_small || at.file.no != self.first {
            return Ok(None);
        }
        let next = match self.spare.take() {
            Some(spare) => JournalFile::recycle(&self.dir, spare, at.file.no + 1)
                .inspect_err(|_| drop(self.dir.remove(&self.dir.journal(spare)))),
            None => JournalFile::create(&self.dir, at.file.no + 1, new_len),
        };
        match next {
            // Not even the reserve has room. A checkpoint alone still shortens recovery.
            Err(error) if error.is_disk_full() && new_len < initial => Ok(None),
            next => next.map(Some),
        }
    }

    /// Lets go of the files before `first`, from which a durable checkpoint now starts.
    pub fn release_before(&mut self, first: FileNo) -> Result<()> {
        debug_assert!(self.first <= first);
        for no in (std::mem::replace(&mut self.first, first).0..first.0).map(FileNo) {
            match self.spare {
                None => self.spare = Some(no),
                Some(_) => self.dir.remove(&self.dir.journal(no))?,
            }
        }
        Ok(())
    }

    pub fn drop_spare(&mut self) -> Result<()> {
        self.spare.take().map_or(Ok(()), |no| self.dir.remove(&self.dir.journal(no)))
    }
}

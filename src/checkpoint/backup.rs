//! A copy of the store as it was after one commit, made while writers go on.

use super::image;
use crate::format::frame::JournalPosition;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::{Mode, copying};
use crate::journal::{Allocation, JournalFile};
use crate::segments::contents::Contents;
use crate::segments::stored::Stored;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset};
use crate::types::progress::Meter;
use crate::types::{Error, Options, Progress, Result};
use std::collections::BTreeSet;
use std::io::ErrorKind;

const CHUNK: u64 = 1 << 20;

/// What is copied. All of it must be durable, and its files must stay.
pub(crate) struct Backup {
    pub from: Dir,
    pub contents: Contents,
    pub next_segment: FileNo,
    /// Whether a durable checkpoint has its finished segments as that. After a crash, any other is
    /// extended again, which must never happen to a file that the copy shares.
    pub is_checkpointed: bool,
}

impl Backup {
    pub fn write(
        self,
        into: &Dir,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let (into, mut write) = (&into.with_id(self.from.id), |into| {
            copying::begin(into)?;
            let lock = into.lock(Mode::Create)?;
            self.fill(into, options, progress)?;
            drop(lock);
            copying::finish(into)
        });
        // A sync of the copy that fails says nothing of the store.
        write(into).map_err(|error: Error| error.cause().clone())
    }

    fn fill(
        &self,
        into: &Dir,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let files = Vec::from_iter(self.contents.live_files());
        let mut meter = Meter::new(files.iter().map(|file| file.len().0).sum(), progress);
        let folders: BTreeSet<_> =
            files.iter().map(|file| into.segment_folder(file.id().no)).collect();
        let folders = Vec::from_iter([into.journals(), into.segments()].into_iter().chain(folders));
        folders.iter().try_for_each(|folder| into.create_folder(folder))?;
        for file in files {
            let may_link = options.hard_link_backups && self.is_checkpointed && file.is_finished();
            let copied =
                self.transfer(file, into, may_link).and_then(|()| file.check(into, &self.contents));
            // If the original is at fault, the error names that.
            copied.or_else(|error| file.check(&self.from, &self.contents).and(Err(error)))?;
            meter.add(file.len().0);
        }
        fault_point!(BackupFolderSync, folders.iter().try_for_each(|f| into.sync_folder(f))?);

        let journal = JournalFile::create(into, FileNo(1), Allocation::new(options).least())?.id;
        let start = JournalPosition::start(journal, self.contents.state.seq);
        image::save(into, start, self.next_segment, self.contents.clone())?;
        fault_point!(BackupAncestorsSync, into.sync_ancestors(), Ok(()))
    }

    /// Gives `into` this segment, durably but for its name.
    fn transfer(&self, segment: Stored<'_>, into: &Dir, may_link: bool) -> Result<()> {
        let (from, to) = (self.from.segment(segment.id().no), into.segment(segment.id().no));
        let file = if may_link && into.fs.link(&from, &to).is_ok() {
            // Its count of names must be synced too. An earlier backup may have made it read-only,
            // and only Windows needs more to sync it.
            into.open(to, if cfg!(windows) { Mode::Write } else { Mode::Read })?.0
        } else {
            match into.fs.copy(&from, &to, segment.len()) {
                // It has lost its name, but may still be held open.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    copy(&self.from.open(from, Mode::Read)?.0, into.create(to)?, segment.len())?
                }
                copied => {
                    NamedFile { file: copied.during("copy a segment to", &to)?, path: to.into() }
                }
            }
        };
        fault_point!(BackupSegmentSync, file.sync(), Ok(()))
    }
}

fn copy(from: &NamedFile, to: NamedFile, len: Offset) -> Result<NamedFile> {
    for at in (0..len.0).step_by(CHUNK as usize).map(Offset) {
        to.write(at, &from.read(at, CHUNK.min(len - at) as usize)?)?;
    }
    Ok(to)
}

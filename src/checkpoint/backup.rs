//! A copy of the store as it was after one commit, made while writers go on.

use super::checkpointer::{CheckpointReason, Checkpointer};
use super::image;
use crate::format::frame::JournalPosition;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::{Mode, copying};
use crate::journal::{Journal, JournalFile};
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset};
use crate::types::progress::Meter;
use crate::types::{Damage, Error, Progress, Result};
use std::collections::BTreeSet;

/// The open store that is copied.
pub(crate) struct Backup<'a> {
    pub dir: &'a Dir,
    pub journal: &'a Journal,
    pub segments: &'a SegmentFiles,
    pub checkpointer: &'a Checkpointer,
    pub hard_links: bool,
}

impl Backup<'_> {
    /// `snapshot` keeps its segments from being unlinked meanwhile.
    pub fn write(
        &self,
        access: &impl Access,
        snapshot: &Contents,
        into: &Dir,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        // If the store closes meanwhile, nobody may open it and remove files.
        let _source = self.segments.reader().directory_lock()?;
        fault_point!(BackupOnlyWhatIsDurable, self.journal.wait_durable(snapshot.state.seq)?);
        let into = &into.with_id(self.dir.id);
        copying::begin(into)?;
        let lock = into.lock(Mode::Create)?;
        // After a crash, a segment is extended again unless a checkpoint has it as sealed. That
        // must never happen to a file that the copy shares.
        let is_checkpointed = self.checkpointer.run(access, CheckpointReason::Forced).is_ok();
        // After a failed sync, the segments may not hold what was written to them.
        if let Err(failure @ Error::OutcomeUnknown(_)) = self.journal.check() {
            return Err(failure);
        }
        let filled = self.fill(snapshot, into, is_checkpointed && self.hard_links, progress);
        drop(lock);
        // A sync of the copy that fails says nothing of the store.
        filled.and_then(|()| copying::finish(into)).map_err(|error| match error {
            Error::OutcomeUnknown(cause) => Error::clone(&cause),
            error => error,
        })
    }

    fn fill(
        &self,
        snapshot: &Contents,
        into: &Dir,
        may_link: bool,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let files: Vec<_> = snapshot.live_files().collect();
        let mut meter = Meter::new(files.iter().map(|(_, len, _)| len.0).sum(), progress);
        let folders: BTreeSet<_> = files.iter().map(|(no, ..)| into.segment_folder(*no)).collect();
        let folders = Vec::from_iter([into.journals(), into.segments()].into_iter().chain(folders));
        folders.iter().try_for_each(|folder| into.create_folder(folder))?;
        for (no, len, is_sealed) in files {
            self.transfer((no, len), into, may_link && is_sealed)?;
            meter.add(len.0);
        }
        fault_point!(BackupFolderSync, folders.iter().try_for_each(|f| into.sync_folder(f))?);
        let journal = JournalFile::create(into, FileNo(1), self.journal.allocation().least())?.id;
        let start = JournalPosition::start(journal, snapshot.state.seq);
        let next_segment = self.segments.lock_writer().next_no();
        image::save(into, start, next_segment, snapshot.clone())?;
        fault_point!(BackupAncestorsSync, into.sync_ancestors(), Ok(()))
    }

    /// Gives `into` this segment, durably but for its name.
    fn transfer(&self, (no, len): (FileNo, Offset), into: &Dir, may_link: bool) -> Result<()> {
        let (from, to) = (self.dir.segment(no), into.segment(no));
        // If it cannot be read, this error names it and not the copy.
        let (_, found) = self.dir.open(from.clone(), Mode::Read)?;
        if found < len {
            return Err(Error::corrupt(from, found, Damage::Truncated));
        }
        let file = if may_link && into.fs.link(&from, &to).is_ok() {
            // Its count of names must be synced too. An earlier backup may have made it read-only,
            // and only Windows needs more to sync it.
            into.open(to, if cfg!(windows) { Mode::Write } else { Mode::Read })?.0
        } else {
            let file = into.fs.copy(&from, &to, len).during("copy a segment to", &to)?;
            NamedFile { file, path: to.into() }
        };
        fault_point!(BackupSegmentSync, file.sync(), Ok(()))
    }
}

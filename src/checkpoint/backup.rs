//! A copy of the store as it was after one commit, made while writers go on.

use super::checkpointer::{CheckpointReason, write_state};
use crate::engine::Engine;
use crate::format::checkpoint::Summary;
use crate::format::frame::JournalPosition;
use crate::format::segment::Segment;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::{Mode, copying};
use crate::journal::file::JournalFile;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset};
use crate::types::progress::Meter;
use crate::types::{Damage, Error, Progress, Result};
use std::collections::BTreeSet;

impl Engine {
    pub fn backup(&self, into: &Dir, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        self.check_outside_transaction()?;
        // If the store closes meanwhile, nobody may open it and remove files.
        let _source = self.reader.directory_lock()?;
        // The snapshot keeps its segments from being unlinked.
        let (contents, _) = self.snapshot()?;
        let (state, seq) = (&contents.state, contents.state.seq);
        fault_point!(BackupOnlyWhatIsDurable, self.journal.wait_durable(seq)?);
        copying::begin(into)?;
        let lock = into.lock(Mode::Create)?;
        // After a crash, a segment is extended again unless a checkpoint has it as sealed. That
        // must never happen to a file that the copy shares.
        let may_link =
            self.checkpoint(CheckpointReason::Backup).is_ok() && self.options.hard_link_backups;
        // After a failed sync, the segments may not hold what was written to them.
        if let Err(failure @ Error::OutcomeUnknown(_)) = self.journal.check() {
            return Err(failure);
        }
        let next_segment = self.segments.lock_writer().next_no;
        let write = || {
            let segments: Vec<_> = contents.live_segments().collect();
            let mut meter =
                Meter::new(segments.iter().map(|segment| segment.len().0).sum(), progress);
            let folders: BTreeSet<_> =
                segments.iter().map(|s| into.segment_folder(s.file.no)).collect();
            let folders =
                Vec::from_iter([into.journals(), into.segments()].into_iter().chain(folders));
            folders.iter().try_for_each(|folder| into.create_folder(folder))?;
            for segment in segments {
                self.transfer(segment, into, may_link)?;
                meter.add(segment.len().0);
            }
            fault_point!(
                BackupFolderSync,
                folders.iter().try_for_each(|folder| into.sync_folder(folder))?
            );
            let file = JournalFile::create(into, FileNo(1), Offset(self.journal.sizes.least()))?.id;
            let journal = JournalPosition::start(file, seq);
            let (next_stream, streams) = (state.next_stream, state.stream_count());
            write_state(
                into,
                Summary { journal, next_stream, next_segment, streams },
                contents.clone(),
            )?;
            fault_point!(BackupAncestorsSync, into.sync_ancestors()?);
            drop(lock);
            copying::finish(into)
        };
        // A sync of the copy that fails says nothing of the store.
        write().map_err(|error| match error {
            Error::OutcomeUnknown(cause) => Error::clone(&cause),
            error => error,
        })
    }

    /// Gives `into` this segment, durably but for its name.
    fn transfer(&self, segment: &Segment, into: &Dir, may_link: bool) -> Result<()> {
        let (from, to) = (self.dir.segment(segment.file.no), into.segment(segment.file.no));
        let len = self.dir.fs.file_len(&from).reading(&from, Offset(0))?;
        if len < segment.len() {
            return Err(Error::corrupt(from, len, Damage::Truncated));
        }
        let file = if may_link && segment.is_sealed() && into.fs.link(&from, &to).is_ok() {
            // Its count of names must be synced too. An earlier backup may have made it read-only.
            into.open(to, Mode::Read)?.0
        } else {
            let file = into.fs.copy(&from, &to, segment.len()).during("copy a segment to", &to)?;
            NamedFile { file, path: to.into() }
        };
        fault_point!(BackupSegmentSync, file.sync(), Ok(()))
    }
}

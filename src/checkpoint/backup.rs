//! A copy of the store as it was after one commit, made while writers go on.

use super::copy::StoreCopy;
use crate::format::lineage::RemoteRecords;
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::journal::Journal;
use crate::segments::contents::Contents;
use crate::segments::stored::Stored;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset};
use crate::types::progress::Meter;
use crate::types::{Options, Progress, Result};
use std::io::ErrorKind;
use std::sync::Arc;

const CHUNK: u64 = 1 << 20;

/// What is copied. All of it must be durable, and its files must stay.
pub(crate) struct Backup {
    pub from: Dir,
    pub contents: Contents,
    pub next_segment: FileNo,
    /// Whether a durable checkpoint has its finished segments as that. After a crash, any other is
    /// extended again, which must never happen to a file that the copy shares.
    pub is_checkpointed: bool,
    pub remote: Option<RemoteRecords>,
    /// That of a cluster's node, which cannot open its store again while a backup goes on.
    pub replica: Option<Arc<Journal>>,
}

impl Backup {
    pub(super) fn check_may_go_on(&self) -> Result<()> {
        self.replica.as_deref().map_or(Ok(()), Journal::check)
    }

    /// The file `remote` as the copy is to have it.
    pub(super) fn remote_records(&self) -> Option<RemoteRecords> {
        let records = self.remote.clone()?;
        Some(RemoteRecords {
            lineage: records.lineage.for_copy(self.contents.state.seq),
            ..records
        })
    }

    pub fn write(
        self,
        into: &Dir,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let into = &into.with_id(self.from.id);
        let remote = self.remote_records();
        let copy = StoreCopy { contents: &self.contents, next_segment: self.next_segment, remote };
        copy.write(into, options, || self.copy_segments(into, options, progress))
    }

    fn copy_segments(
        &self,
        into: &Dir,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let (files, state) = (Vec::from_iter(self.contents.live_files()), &self.contents.state);
        let mut meter = Meter::new(files.iter().map(|file| file.len().0).sum(), progress);
        for file in files {
            self.check_may_go_on()?;
            let may_link = options.hard_link_backups && self.is_checkpointed && file.is_finished();
            let copied = self.transfer(file, into, may_link).and_then(|()| file.check(into, state));
            // If the original is at fault, the error names that.
            copied.or_else(|error| file.check(&self.from, state).and(Err(error)))?;
            meter.add(file.len().0);
        }
        Ok(())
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
                // It is cold, or has lost its name and may still be held open.
                Err(error) if error.kind() == ErrorKind::NotFound => copy(
                    &self.from.open_segment(segment.id().no)?.0,
                    into.create(to)?,
                    segment.len(),
                )?,
                copied => {
                    NamedFile { file: copied.during("copy a segment to", &to)?, path: to.into() }
                }
            }
        };
        fault_point!(BackupSegmentSync, file.sync(), Ok(()))
    }
}

/// The offset and length of each piece in which a file is moved.
pub(super) fn chunks(len: Offset) -> impl Iterator<Item = (Offset, usize)> {
    (0..len.0).step_by(CHUNK as usize).map(move |at| (Offset(at), CHUNK.min(len.0 - at) as usize))
}

fn copy(from: &NamedFile, to: NamedFile, len: Offset) -> Result<NamedFile> {
    chunks(len).try_for_each(|(at, len)| to.write(at, &from.read(at, len)?))?;
    Ok(to)
}

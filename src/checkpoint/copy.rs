//! Makes a directory into a store with given contents, for a backup or a restore.

use super::image;
use crate::format::frame::JournalPosition;
use crate::format::lineage::RemoteRecords;
use crate::fs::dir::Dir;
use crate::fs::{Mode, copying, remote_file};
use crate::journal::{Allocation, JournalFile};
use crate::segments::contents::Contents;
use crate::types::fault::fault_point;
use crate::types::numbers::FileNo;
use crate::types::{Error, Options, Result};
use std::collections::BTreeSet;

pub(crate) struct StoreCopy<'a> {
    pub contents: &'a Contents,
    pub next_segment: FileNo,
    pub remote: Option<RemoteRecords>,
}

impl StoreCopy<'_> {
    /// `add_segments` gives `into` the segments, durably but for their names.
    pub fn write(
        &self,
        into: &Dir,
        options: &Options,
        add_segments: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let write = || {
            copying::begin(into)?;
            let lock = into.lock(Mode::Create)?;
            self.fill(into, options, add_segments)?;
            drop(lock);
            copying::finish(into)
        };
        // A sync of the copy that fails says nothing of the store.
        write().map_err(|error: Error| error.cause().clone())
    }

    fn fill(
        &self,
        into: &Dir,
        options: &Options,
        add_segments: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let folders: BTreeSet<_> =
            self.contents.live_files().map(|file| into.segment_folder(file.id().no)).collect();
        let folders = Vec::from_iter([into.journals(), into.segments()].into_iter().chain(folders));
        folders.iter().try_for_each(|folder| into.create_folder(folder))?;
        add_segments()?;
        fault_point!(BackupFolderSync, folders.iter().try_for_each(|f| into.sync_folder(f))?);
        self.remote.iter().try_for_each(|records| remote_file::replace(into, records))?;

        let journal = JournalFile::create(into, FileNo(1), Allocation::new(options).least())?.id;
        let start = JournalPosition::start(journal, self.contents.state.seq);
        image::save(into, start, self.next_segment, self.contents.clone())?;
        fault_point!(BackupAncestorsSync, into.sync_ancestors(), Ok(()))
    }
}

//! A store as another process has committed it, read without its lock and without changing it.
//!
//! The writer knows nothing of this. It replaces the checkpoint, reuses journals and unlinks segments
//! at any time, so what looks like damage counts only if the store has not moved on meanwhile.

use super::backup::Backup;
use super::consistency::{check_files, check_journals};
use super::image::{self, Loaded};
use crate::format::checkpoint::Summary;
use crate::format::frame::JournalPosition;
use crate::format::header::FileId;
use crate::fs::dir::Dir;
use crate::fs::{Mode, remote_file};
use crate::journal::{check_end, follow};
use crate::segments::contents::Contents;
use crate::segments::stored::Stored;
use crate::types::error::IoContext;
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Damage, Error, Options, Result};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::iter::once_with;

/// The third checkpoint that a load meets was begun after the load was. So even without its journal,
/// it has all that had been acknowledged by then.
const LOADS: usize = 3;

/// How often a backup tries to get hold of the files between two of the writer's checkpoints.
const PINNINGS: usize = 10;

#[derive(Clone)]
pub(crate) struct View {
    /// With the store's ID.
    pub dir: Dir,
    pub contents: Contents,
    pub summary: Summary,
    /// Just past the latest frame that has been applied.
    pub end: JournalPosition,
    options: Options,
    /// The checkpoint that it rests on. `None` if it must be loaded again in any case.
    checkpoint: Option<FileId>,
}

/// How a view has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    None,
    Commits,
    /// Entries may lie in other files now.
    Checkpoint,
}

impl View {
    /// Refuses what recovery would.
    pub fn open(dir: &Dir, options: &Options) -> Result<Self> {
        dir.check_is_store()?;
        dir.check_finished()?;
        let mut view = Self::load(dir, options)?;
        let checked = check_journals(&view.dir)
            .and_then(|()| check_end(&view.dir, view.end))
            .and_then(|()| check_files(&view.dir, &mut view.contents.clone(), view.end));
        match checked {
            Err(error) if view.refresh()? == Change::None => Err(error),
            _ => Ok(view),
        }
    }

    fn load(dir: &Dir, options: &Options) -> Result<Self> {
        let mut loads = 0;
        loop {
            loads += 1;
            let Loaded { id, summary, contents, .. } = image::load(dir, options)?;
            if summary.is_first() {
                return Err(match dir.is_unused()? {
                    true => Error::NotAStore { dir: dir.root.clone(), is_empty: true },
                    false => Error::corrupt(dir.checkpoint(), Offset(0), Damage::WrongFile),
                });
            }
            let (dir, options, end) =
                (dir.with_id(summary.store), options.clone(), summary.journal);
            let mut view = Self { dir, contents, summary, end, options, checkpoint: Some(id) };
            let followed = view.follow();
            // A journal that is being reused may just seem to end.
            if view.is_current() {
                return followed
                    .or_else(|error| check_journals(&view.dir).and(Err(error)))
                    .map(|()| view);
            } else if loads == LOADS
                && !matches!(followed, Err(Error::Corrupt { damage: Damage::Malformed, .. }))
            {
                return Ok(view);
            }
        }
    }

    fn is_current(&self) -> bool {
        self.checkpoint.is_some() && image::current_id(&self.dir) == self.checkpoint
    }

    fn follow(&mut self) -> Result<()> {
        follow(&self.dir, &mut self.end, &mut |effects, seq| self.contents.replay(effects, seq))
    }

    /// The store as it is now, made durable, with its files held open.
    pub fn backup(&mut self) -> Result<Backup> {
        let mut from = self.dir.pinned()?;
        for _ in 0..PINNINGS {
            // What was unlinked before it could be held is dead by now.
            self.refresh()?;
            let is_held = |file: Stored<'_>| {
                from.segment_len(file.id().no).is_ok_and(|len| len >= file.len())
            };
            let held = BTreeSet::from_iter(from.list_segments()?);
            if self.contents.live_files().all(|file| {
                (held.contains(&file.id().no) || from.is_cold(file.id().no)) && is_held(file)
            }) {
                break;
            }
            drop(from);
            from = self.dir.pinned()?;
        }
        self.sync()?;
        let (from, next_segment) = (from.with_id(self.dir.id), self.summary.next_segment);
        let remote = remote_file::read(&from)?;
        Ok(Backup {
            from,
            contents: self.contents.clone(),
            next_segment,
            is_checkpointed: true,
            remote,
            replica: None,
        })
    }

    /// The writer may not have synced all that has been read yet.
    fn sync(&self) -> Result<()> {
        use ErrorKind::{InvalidInput, NotFound, ReadOnlyFilesystem, Unsupported};
        let Dir { fs, root, .. } = &self.dir;
        let journals = (self.summary.journal.file.no.0..=self.end.file.no.0)
            .map(|no| self.dir.journal(FileNo(no)));
        let synced = journals.map(|path| fs.open(&path, Mode::Read)?.sync());
        for result in synced.chain(once_with(|| fs.open_dir(root)?.sync())) {
            match result {
                // A checkpoint has replaced it, or nothing can be written there at all.
                Err(error)
                    if matches!(
                        error.kind(),
                        NotFound | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) => {}
                result => result.during("sync the journal of", root)?,
            }
        }
        Ok(())
    }

    /// Takes in what has been committed since. After an error, the contents must not be used.
    pub fn refresh(&mut self) -> Result<Change> {
        let before = self.end;
        if self.is_current() && self.follow().is_ok() && self.is_current() {
            return Ok(if self.end == before { Change::None } else { Change::Commits });
        }
        self.checkpoint = None;
        let loaded = Self::load(&self.dir, &self.options)?;
        // Until its upgrade, a store's ID changes with its journal.
        if loaded.dir.id != self.dir.id && !self.contents.state.is_format_1 {
            return Err(Error::corrupt(self.dir.checkpoint(), Offset(0), Damage::OtherStore));
        }
        *self = loaded;
        Ok(Change::Checkpoint)
    }
}

//! A store as another process has committed it, read without its lock and without changing it.
//!
//! The writer knows nothing of this. It replaces the checkpoint, reuses journals and unlinks segments
//! at any time, so what looks like damage counts only if the store has not moved on meanwhile.

use super::consistency::{check_files, check_journals};
use super::image::{self, Loaded};
use crate::format::checkpoint::Summary;
use crate::format::frame::JournalPosition;
use crate::format::header::FileId;
use crate::fs::dir::Dir;
use crate::journal::{check_end, follow};
use crate::segments::contents::Contents;
use crate::types::numbers::Offset;
use crate::types::{Damage, Error, Options, Result};

/// The third checkpoint that a load meets was begun after the load was. So even without its journal,
/// it has all that had been acknowledged by then.
const LOADS: usize = 3;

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

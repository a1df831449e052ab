//! Keeps a store that is open for reading only up with its writer.

use crate::checkpoint::{Backup, Change, View};
use crate::commit::Committer;
use crate::segments::access::Access;
use crate::segments::reader::SegmentReader;
use crate::types::{Error, Result};
use parking_lot::ReentrantMutex;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

pub(super) const REFRESH_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Refresher {
    /// A waker that a refresh calls may refresh too.
    view: ReentrantMutex<RefCell<View>>,
    commits: Arc<Committer>,
    reader: Arc<SegmentReader>,
}

impl Refresher {
    pub fn new(view: View, commits: Arc<Committer>, reader: Arc<SegmentReader>) -> Self {
        Self { view: ReentrantMutex::new(view.into()), commits, reader }
    }

    pub fn refresh(&self) -> Result<()> {
        self.commits.check_outside_transaction()?;
        self.commits.check()?;
        let view = self.view.lock();
        match view.borrow_mut().refresh()? {
            Change::None => return Ok(()),
            Change::Commits => {}
            // An open file keeps its space after the writer has unlinked it.
            Change::Checkpoint => self.reader.forget_all(),
        }
        let contents = view.borrow().contents.clone();
        self.commits.replace(contents)
    }

    pub fn backup(&self) -> Result<Backup> {
        self.refresh()?;
        let mut view = self.view.lock().borrow().clone();
        view.backup()
    }

    /// Runs `read` on ever newer states, for as long as the damage that it meets may only be a
    /// file that the writer has removed. `error` is from its first run.
    #[cold]
    pub fn retry<T>(&self, mut error: Error, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        while matches!(error, Error::Corrupt { .. }) && self.refresh().is_ok() {
            self.reader.forget_all();
            match read() {
                Err(next) if next.to_string() != error.to_string() => error = next,
                result => return result.inspect_err(|error| self.reader.damage.note(error)),
            }
        }
        Err(error)
    }
}

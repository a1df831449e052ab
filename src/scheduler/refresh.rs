//! Keeps a store that is open for reading only up with its writer.

use crate::checkpoint::{Backup, Change, View};
use crate::commit::Committer;
use crate::fs::dir::Dir;
use crate::remote::BucketView;
use crate::remote::client::Client;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::reader::SegmentReader;
use crate::types::cold::NoWaiting;
use crate::types::{Error, Result};
use parking_lot::ReentrantMutex;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

const REFRESH_DELAY: Duration = Duration::from_millis(100);
/// Each look into a bucket is a request.
const BUCKET_DELAY: Duration = Duration::from_millis(500);

/// Where the writer's commits are found.
pub(crate) enum Followed {
    Directory(View),
    Bucket(BucketView),
}

pub(crate) struct Refresher {
    /// A waker that a refresh calls may refresh too.
    view: ReentrantMutex<RefCell<Followed>>,
    /// Only if it follows a bucket.
    client: Option<Arc<Client>>,
    commits: Arc<Committer>,
    reader: Arc<SegmentReader>,
}

impl Followed {
    pub fn dir(&self) -> &Dir {
        match self {
            Self::Directory(view) => &view.dir,
            Self::Bucket(view) => &view.dir,
        }
    }

    pub fn contents(&self) -> &Contents {
        match self {
            Self::Directory(view) => &view.contents,
            Self::Bucket(view) => view.contents(),
        }
    }

    fn refresh(&mut self) -> Result<Change> {
        match self {
            Self::Directory(view) => view.refresh(),
            Self::Bucket(view) => view.refresh(),
        }
    }
}

impl Refresher {
    pub fn new(view: Followed, commits: Arc<Committer>, reader: Arc<SegmentReader>) -> Self {
        let client =
            if let Followed::Bucket(view) = &view { Some(Arc::clone(&view.client)) } else { None };
        Self { view: ReentrantMutex::new(view.into()), client, commits, reader }
    }

    pub fn follows_bucket(&self) -> bool {
        self.client.is_some()
    }

    pub(super) fn delay(&self) -> Duration {
        if self.follows_bucket() { BUCKET_DELAY } else { REFRESH_DELAY }
    }

    /// Has a refresh give up its requests.
    pub(super) fn interrupt(&self) {
        self.client.iter().for_each(|client| client.set_deadline(Some(Instant::now())));
    }

    pub fn refresh(&self) -> Result<()> {
        self.commits.check_outside_transaction()?;
        self.commits.check()?;
        if self.follows_bucket() && NoWaiting::is_in_force() {
            return Err(Error::WouldBlock);
        }
        let view = self.view.lock();
        match view.borrow_mut().refresh()? {
            Change::None => return Ok(()),
            Change::Commits => {}
            // An open file keeps its space after the writer has unlinked it.
            Change::Checkpoint => self.reader.forget_all(),
        }
        let contents = view.borrow().contents().clone();
        self.commits.replace(contents)
    }

    pub fn backup(&self) -> Result<Backup> {
        self.refresh()?;
        let mut view = match &*self.view.lock().borrow() {
            Followed::Directory(view) => view.clone(),
            Followed::Bucket(view) => return Ok(view.backup()),
        };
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

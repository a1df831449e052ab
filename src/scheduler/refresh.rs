//! Keeps a store that is open for reading only up with its writer.

use crate::checkpoint::{Backup, Change, View};
use crate::commit::Committer;
use crate::fs::dir::Dir;
use crate::remote::BucketView;
use crate::remote::client::Client;
use crate::remote::status::RemoteStatus;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::reader::SegmentReader;
use crate::types::cold::NoWaiting;
use crate::types::{Error, Result, Timestamp};
use parking_lot::{Mutex, ReentrantMutex};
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
    /// When it last caught up, and what has gone wrong since.
    standing: Mutex<(Timestamp, Option<Error>)>,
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
        Self {
            view: ReentrantMutex::new(view.into()),
            client,
            standing: Mutex::new((commits.now(), None)),
            commits,
            reader,
        }
    }

    pub fn follows_bucket(&self) -> bool {
        self.client.is_some()
    }

    /// `None` unless it follows a bucket.
    pub fn status(&self) -> Option<RemoteStatus> {
        let (location, (at, error)) =
            (self.client.as_ref()?.remote.location().into(), self.standing.lock().clone());
        let lag = self.commits.now().saturating_duration_since(at);
        Some(RemoteStatus {
            location,
            is_uploading: false,
            is_fenced: false,
            commits_behind: 0,
            lag,
            confirmed_at: Some(at),
            error,
        })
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
        let (now, change) = (self.commits.now(), view.borrow_mut().refresh());
        match &change {
            Ok(_) => *self.standing.lock() = (now, None),
            Err(error) => self.standing.lock().1 = Some(error.clone()),
        }
        match change? {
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

//! A node's own store, and its part in the cluster.
//!
//! A leader applies its commits before they are confirmed. If it loses the lead with some that are not,
//! it opens the store again, whose files have none of them.

use super::ending::Ending;
use super::types::Term;
use crate::api::store::Store;
use crate::format::codec::Reader;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::journal::Replication;
use crate::types::error::IoContext;
use crate::types::numbers::{Seq, WriterId};
use crate::types::{Durability, Error, Options, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fs, io, thread};
use tokio::sync::watch;

/// The Raft log makes commits durable. This only says how soon they can go to a bucket.
const SYNC_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_millis(20);
const FULL_DISK_DELAY: Duration = Duration::from_millis(500);

/// One unbroken time as the leader.
pub(super) struct Tenure {
    pub term: Term,
    /// Its latest commit that is confirmed, and the index of that in the log.
    pub confirmed: AtomicU64,
    pub index: AtomicU64,
}

/// What clients are served from.
#[derive(Clone)]
pub(super) struct Serving {
    pub store: Store,
    pub tenure: Option<Arc<Tenure>>,
    /// It changes when the store is replaced or a tenure ends. Clients must then connect again.
    pub generation: u64,
}

impl Serving {
    pub fn replication(&self) -> Result<&Replication> {
        self.store
            .engine()
            .journal()
            .replication()
            .ok_or(Error::Internal("the store is no replica"))
    }

    /// The store's latest commit, confirmed or not.
    pub fn seq(&self) -> Seq {
        self.store.engine().journal().seq()
    }
}

/// Its methods can take long. Those that change something are called by one thread at a time.
pub(super) struct Local {
    pub dir: Dir,
    pub options: Options,
    pub serving: watch::Sender<Serving>,
    /// Whether it cannot apply the next commit, for lack of space.
    pub is_stalled: AtomicBool,
    ending: Ending,
}

/// Only a leader has a `writer`, and writes to the bucket.
fn open(dir: &Dir, options: &Options, writer: Option<WriterId>) -> Result<Store> {
    let mut options = options.clone().durability(Durability::Interval(SYNC_INTERVAL));
    options.is_replica = true;
    if let Some(remote) = &mut options.remote {
        (remote.uploads, remote.writer) = (writer.is_some(), writer);
    }
    options.open(&dir.root)
}

pub(super) fn remove_all(path: &std::path::Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.during("remove", path),
    }
}

/// Puts the snapshot in `raft/ready` in the store's place, if there is one. After a crash it goes on
/// from where it was.
fn finish_installing(dir: &Dir) -> Result<()> {
    let ready = Dir::new(Arc::clone(&dir.fs), dir.raft().join("ready"));
    if !dir.exists(&ready.root)? {
        return Ok(());
    }
    let _lock = dir.lock(Mode::Create)?;
    for part in [Dir::segments, Dir::journals, Dir::remote_file, Dir::checkpoint] {
        if dir.exists(&part(&ready))? {
            remove_all(&part(dir))?;
            dir.rename(&part(&ready), &part(dir))?;
        }
    }
    dir.sync_folder(&dir.root)?;
    remove_all(&ready.root)?;
    dir.sync_folder(&dir.raft())
}

impl Local {
    pub fn open(dir: Dir, options: Options, ending: Ending) -> Result<Self> {
        finish_installing(&dir)?;
        let serving = Serving { store: open(&dir, &options, None)?, tenure: None, generation: 0 };
        let local = Self {
            dir,
            options,
            serving: watch::Sender::new(serving),
            is_stalled: false.into(),
            ending,
        };
        local.incoming().map(|_| local)
    }

    pub fn now(&self) -> Serving {
        self.serving.borrow().clone()
    }

    fn reopen(&self, writer: Option<WriterId>) -> Result<()> {
        match self.now().store.close() {
            Ok(()) | Err(Error::Closed) => {}
            Err(error) => return Err(error),
        }
        let store = loop {
            match finish_installing(&self.dir).and_then(|()| open(&self.dir, &self.options, writer))
            {
                // A backup that is under way keeps the lock.
                Err(Error::Locked { .. }) if !self.ending.has_begun() => thread::sleep(RETRY_DELAY),
                opened => break opened?,
            }
        };
        self.serving.send_modify(|serving| {
            (serving.store, serving.generation) = (store, serving.generation + 1);
        });
        Ok(())
    }

    /// The whole log must have been applied, up to `index`.
    pub fn lead(&self, (term, index): (Term, u64), writer: WriterId, room: u64) -> Result<()> {
        if self.options.uploading_to().is_some() {
            self.reopen(Some(writer))?;
        }
        let now = self.now();
        now.replication()?.set_room(room);
        let tenure = Tenure { term, confirmed: now.seq().0.into(), index: index.into() };
        now.store.engine().scheduler().lead()?;
        self.serving.send_modify(|serving| serving.tenure = Some(Arc::new(tenure)));
        Ok(())
    }

    /// Ends the tenure, if there is one. Its commits that are not confirmed have an unknown outcome.
    pub fn follow(&self) -> Result<()> {
        let now = self.now();
        if now.tenure.is_none() {
            return Ok(());
        }
        now.store.engine().commits().set_leading(false);
        self.serving.send_modify(|serving| {
            (serving.tenure, serving.generation) = (None, serving.generation + 1);
        });
        if now.seq() > now.replication()?.confirmed() {
            now.store.engine().journal().abandon_unconfirmed()?;
        } else if self.options.uploading_to().is_none() {
            return Ok(());
        }
        self.reopen(None)
    }

    /// Applies those of the `commits` after commit `after` that the store lacks. Returns the last.
    pub fn apply(&self, after: Seq, commits: &[u8]) -> Result<Seq> {
        let (now, mut seq, mut commits) = (self.now(), after, Reader(commits));
        let (had, scheduler) = (now.seq(), now.store.engine().scheduler());
        if had < after {
            return Err(Error::Internal("the store lacks commits that it has applied"));
        }
        while !commits.is_empty() {
            let effects = commits.bytes().ok_or(Error::Internal("a proposal is malformed"))?;
            seq += 1;
            let mut tries = 0;
            while seq > had
                && let Err(error) = scheduler.replay(effects)
            {
                if !error.is_disk_full() || tries > 0 && self.ending.has_begun() {
                    return Err(error);
                } else if tries > 0 {
                    if !self.is_stalled.swap(true, Relaxed) {
                        tracing::error!(%error, "the node falls behind until it is given more space");
                    }
                    thread::sleep(FULL_DISK_DELAY);
                }
                scheduler.make_room();
                tries += 1;
            }
        }
        self.is_stalled.store(false, Relaxed);
        Ok(seq)
    }

    /// An empty place for a snapshot.
    pub fn incoming(&self) -> Result<Dir> {
        let incoming = self.dir.raft().join("incoming");
        remove_all(&incoming).map(|()| Dir::new(Arc::clone(&self.dir.fs), incoming))
    }

    /// Replaces the store with the one in [`incoming`](Self::incoming).
    pub fn install(&self) -> Result<()> {
        self.follow()?;
        let raft = self.dir.raft();
        self.dir.rename(&raft.join("incoming"), &raft.join("ready"))?;
        // Sync first: once a part of the old store has gone, a crash must find the new.
        self.dir.sync_folder(&raft)?;
        self.reopen(None)
    }
}

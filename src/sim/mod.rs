//! A simulated disk and clock, for testing what a crash or a fault leaves behind.
//!
//! ```
//! use streamlog::{Options, sim::Machine};
//!
//! let machine = Machine::new(7);
//! let store = machine.open(&Options::new())?;
//! let id = store.stream("orders").append([("sku", "42")])?;
//!
//! // The store is still open: a clean close would hide a missing sync.
//! let reopened = machine.after_power_cut().open(&Options::new())?;
//! assert!(reopened.stream("orders").get(id)?.is_some());
//! # Ok::<(), streamlog::Error>(())
//! ```

mod bucket;
#[doc(hidden)]
pub mod decoders;
mod disk;
mod file;
mod fs;
#[cfg(all(test, feature = "cluster"))]
mod raft_log;

pub use crate::scheduler::BackgroundTask;
/// The earlier name of [`BackgroundTask`].
pub use crate::scheduler::BackgroundTask as Chore;
#[cfg(all(feature = "fault-points", debug_assertions))]
#[doc(hidden)]
pub use crate::types::fault::points::FAULT_POINTS;
pub use bucket::{Bucket, Fate};

use crate::api::store::Store;
use crate::engine::Host;
use crate::fs::dir::Dir;
use crate::remote::restore::{RestoreOptions, restore};
use crate::repair::report::Report;
use crate::repair::salvage::{salvage, verify_unlocked};
use crate::types::time::Clock;
use crate::types::{Options, Progress, Remote, Result, Timestamp};
use disk::Disk;
use fs::SimFs;
use parking_lot::Mutex;
use std::fmt;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const ROOT: &str = "/var/store";

/// One machine with a store. All that is random about it follows from its seed.
#[derive(Clone)]
pub struct Machine {
    disk: Arc<Mutex<Disk>>,
    clock: Arc<SimClock>,
    root: PathBuf,
}

struct SimClock(Mutex<Timestamp>);

impl Clock for SimClock {
    fn now(&self) -> Timestamp {
        *self.0.lock()
    }
}

impl Machine {
    /// An empty disk, and a clock that stands at a time in 2024 until it is set.
    pub fn new(seed: u64) -> Self {
        Self::with(Disk::new(seed), Timestamp::from_millis(1_720_000_000_000), ROOT.into())
    }

    fn with(disk: Disk, now: Timestamp, root: PathBuf) -> Self {
        Self { disk: Arc::new(Mutex::new(disk)), clock: Arc::new(SimClock(Mutex::new(now))), root }
    }

    /// The same machine, for the store in another directory of its disk, such as a backup.
    #[must_use]
    pub fn at(&self, dir: impl Into<PathBuf>) -> Self {
        Self { root: dir.into(), ..self.clone() }
    }

    /// Opens the store without background threads, so that a run replays exactly. Their work is
    /// done by [`step`], and by appends when it is far behind.
    pub fn open(&self, options: &Options) -> Result<Store> {
        Store::open_on(self.host(false), options.clone())
    }

    /// Opens the store with its background threads.
    pub fn open_with_threads(&self, options: &Options) -> Result<Store> {
        Store::open_on(self.host(true), options.clone())
    }

    /// [`Options::open_remote`], without background threads.
    pub fn open_remote(&self, options: &Options) -> Result<Store> {
        options.open_remote_on(self.host(false))
    }

    /// [`Remote::restore`] into its store's directory.
    pub fn restore(&self, remote: &Remote, options: RestoreOptions) -> Result<Timestamp> {
        restore((remote, options), &self.host(false).dir, &mut |_| {})
    }

    /// [`verify`](crate::verify) for its store.
    pub fn verify(&self) -> Result<Report> {
        salvage(&self.host(false), None, &mut |_| {})
    }

    /// [`verify_live`](crate::verify_live) for its store.
    pub fn verify_live(&self, mut progress: impl FnMut(Progress)) -> Result<Report> {
        verify_unlocked(&self.host(false), &mut progress)
    }

    /// [`repair`](crate::repair)s its store into that of another machine.
    pub fn repair(&self, into: &Self) -> Result<Report> {
        salvage(&self.host(false), Some(into.host(false)), &mut |_| {})
    }

    pub(crate) fn host(&self, has_threads: bool) -> Host {
        let dir = Dir::new(Arc::new(SimFs(Arc::clone(&self.disk))), self.root.clone());
        Host { dir, clock: self.clock.clone(), has_threads, is_copying: false, is_in_bucket: false }
    }

    /// The machine as it would come back if its power failed now. Of the sectors and names that
    /// were not synced, it keeps none, some or all. This machine runs on, apart from it.
    #[must_use]
    pub fn after_power_cut(&self) -> Self {
        Self::with(self.disk.lock().after_power_cut(), self.now(), self.root.clone())
    }

    /// The machine as it would be if the store's process were killed now: what was written can
    /// be read, but is no more durable than it was. This machine runs on, apart from it.
    #[must_use]
    pub fn after_kill(&self) -> Self {
        Self::with(self.disk.lock().after_kill(), self.now(), self.root.clone())
    }

    /// The time on its clock.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Sets its clock, forward or back.
    pub fn set_time(&self, now: Timestamp) {
        *self.clock.0.lock() = now;
    }

    /// How many calls have reached the disk.
    pub fn calls(&self) -> u64 {
        self.disk.lock().process.calls
    }

    /// How many of those were syncs.
    pub fn syncs(&self) -> u64 {
        self.disk.lock().process.syncs
    }

    /// How many bytes those calls have asked to read.
    pub fn bytes_read(&self) -> u64 {
        self.disk.lock().process.bytes_read
    }

    /// Fails the calls with these numbers, counting from 0, with an I/O error. A failed write may
    /// be done in part. A failed sync leaves its sectors readable, but drops them from later syncs.
    pub fn fail_calls(&self, calls: Range<u64>) {
        self.fail_calls_with(calls, ErrorKind::Other);
    }

    /// Like [`fail_calls`](Self::fail_calls), with an error of this kind.
    pub fn fail_calls_with(&self, calls: Range<u64>, kind: ErrorKind) {
        self.disk.lock().process.failing = (calls, kind);
    }

    /// Limits how many files may be open or mapped at once.
    pub fn limit_open_files(&self, count: usize) {
        self.disk.lock().process.max_handles = count;
    }

    /// Stops the disk once it has had this many calls: later ones fail, and do nothing.
    pub fn halt_at(&self, calls: u64) {
        self.disk.lock().process.halt_at = calls;
    }

    /// Limits the total size of its files. Writes past that fail as on a full disk.
    pub fn set_capacity(&self, bytes: u64) {
        self.disk.lock().capacity = bytes;
    }

    /// Every file of the store, with its size, by path within the store's directory.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let relative =
            |(path, len): (PathBuf, u64)| Some((path.strip_prefix(&self.root).ok()?.into(), len));
        self.disk.lock().files().into_iter().filter_map(relative).collect()
    }

    /// Changes a file of the store durably, as damage would, and returns what `edit` does.
    /// `None` if there is no such file.
    pub fn edit_file<T>(
        &self,
        path: impl AsRef<Path>,
        edit: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> Option<T> {
        self.disk.lock().file_at(&self.root.join(path)).ok().map(|file| file.tamper(edit))
    }

    /// Durably gives the store a file with this content, as copying one in would. Its folder is
    /// created if need be.
    pub fn write_file(&self, path: impl AsRef<Path>, content: &[u8]) {
        self.disk.lock().put_file(&self.root.join(path), content);
    }

    /// Makes every read of this byte of a file fail. Returns whether the file is there.
    pub fn spoil_sector(&self, path: impl AsRef<Path>, offset: u64) -> bool {
        let path = self.root.join(path);
        self.disk.lock().file_at(&path).map(|file| file.unreadable = Some(offset)).is_ok()
    }

    /// Removes a file of the store durably. Returns whether it was there.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> bool {
        let (mut disk, path) = (self.disk.lock(), self.root.join(path));
        disk.unlink(&path).is_ok() && path.parent().is_some_and(|dir| disk.sync_dir(dir).is_ok())
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").field("files", &self.files()).finish_non_exhaustive()
    }
}

/// Does one background job of `store` now, on this thread.
pub fn step(store: &Store, job: BackgroundTask) -> Result<()> {
    step_interleaved(store, job, || {})
}

/// [`step`], with `between` called wherever another thread could commit: before and after each of
/// the job's steps under the state lock.
///
/// `between` may use the store, but must not start a checkpoint, a backup or another job, nor close
/// it. Its appends do not wait for background work.
pub fn step_interleaved(
    store: &Store,
    job: BackgroundTask,
    mut between: impl FnMut(),
) -> Result<()> {
    store.engine().scheduler().step(job, &mut between)
}

/// Has the calls that are [submitted](Store::submit) to a store without threads wait in their queue,
/// until [`BackgroundTask::Errands`] is stepped or the store is closed. Otherwise each is made at once.
pub fn queue_submitted_calls(store: &Store) {
    store.engine().submit_queue().start_queuing();
}

//! Opening and closing a store, and what spans its streams.

use super::owner::{Hold, Owner};
use crate::command::{Txn, names};
use crate::commit::TransactionToken;
use crate::engine::{Engine, Host, destination};
use crate::types::numbers::StreamNo;
use crate::types::{Durability, Error, Name, Options, Progress, Result, StoreId, Timestamp};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Weak};

/// An open directory of streams.
///
/// Clones share the store, as do the handles and ranges that come from it. It closes when the
/// last of them is dropped, or on [`close`](Self::close).
#[derive(Clone)]
pub struct Store(Arc<Hold>);

/// For what the engine itself holds, which must not keep the store open.
#[derive(Clone)]
pub(super) struct WeakStore(Weak<Hold>);

impl WeakStore {
    pub fn upgrade(&self) -> Result<Store> {
        self.0.upgrade().map(Store).ok_or(Error::Closed)
    }
}

impl Options {
    /// Opens the store in `dir` with these settings. See [`Store::open`].
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Store> {
        Store::open_on(Host::real(dir.as_ref())?, self.clone())
    }
}

impl Store {
    /// Opens the store in `dir` with the default [`Options`], creating it if need be, and
    /// recovering it if it was not closed.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`] if it is open already, and [`Error::Corrupt`] if something that was
    /// durable is damaged or missing. Neither changes the store.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let store = streamlog::Store::open(&dir)?;
    /// store.stream("orders").append([("order_id", "1001")])?;
    /// store.close()?;
    /// assert_eq!(streamlog::Store::open(&dir)?.stream_names()?, ["orders"]);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(dir)
    }

    pub(crate) fn open_on(host: Host, options: Options) -> Result<Self> {
        let owner = Arc::new(Owner::open(host, options)?);
        Ok(Self(Arc::new(Hold { owner, is_lent: false, transaction: None })))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.owner.engine
    }

    /// Runs a command that changes nothing.
    pub(super) fn run<T>(&self, mut command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.check_caller()?;
        self.reading(|| self.engine().scheduler().backpressure().run(&mut command))
    }

    /// Runs a command that may change something, but appends no entry.
    pub(super) fn write<T>(&self, command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.engine().options().check_writable()?;
        self.run(command)
    }

    /// Runs `read`, and again if the store's writer is another process that has removed a file.
    #[inline]
    pub(super) fn reading<T>(&self, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        read().or_else(|error| self.retry(error, read))
    }

    /// Likewise, for a read that has failed once.
    pub(super) fn retry<T>(&self, error: Error, read: impl FnMut() -> Result<T>) -> Result<T> {
        match self.engine().scheduler().refresher() {
            Some(refresher) => refresher.retry(error, read),
            None => Err(error),
        }
    }

    /// Runs a command that may append entries.
    pub(super) fn run_append<T>(
        &self,
        mut command: impl FnMut(&mut Txn<'_>) -> Result<T>,
    ) -> Result<T> {
        self.check_caller()?;
        self.engine().options().check_writable()?;
        self.engine().scheduler().backpressure().run_append(&mut command)
    }

    /// The store's directory.
    pub fn path(&self) -> &Path {
        &self.engine().dir().root
    }

    /// What tells it from other stores.
    pub fn id(&self) -> StoreId {
        self.engine().dir().id
    }

    /// Whether it was opened [for reading only](Options::read_only).
    pub fn is_read_only(&self) -> bool {
        self.engine().options().read_only
    }

    /// The mode that it was opened with.
    pub fn durability(&self) -> Durability {
        // A cluster's node syncs its Raft log for each commit, and its store only now and then.
        let options = self.engine().options();
        if options.is_replica { Durability::Always } else { options.durability }
    }

    /// The time by the store's clock. It stands still during a [`transaction`](Self::transaction).
    pub fn now(&self) -> Timestamp {
        self.engine().commits().now()
    }

    /// The names of all streams, in bytewise order.
    #[doc(alias = "KEYS")]
    pub fn stream_names(&self) -> Result<Vec<Name>> {
        let state = self.run(|txn| Ok(txn.all().clone()))?;
        let mut names: Vec<_> = state.streams().map(|stream| stream.name.clone()).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Up to `count` stream names, oldest stream first, and the cursor that continues the list.
    /// Start with cursor 0, which also comes back at the end. A stream that exists throughout is
    /// listed exactly once.
    #[doc(alias = "SCAN")]
    pub fn stream_names_page(&self, cursor: u64, count: usize) -> Result<(Vec<Name>, u64)> {
        let state = self.run(|txn| Ok(txn.all().clone()))?;
        let mut streams = state.streams_from(StreamNo(cursor));
        let names = streams.by_ref().take(count).map(|stream| stream.name.clone()).collect();
        Ok((names, streams.next().map_or(0, |next| next.no.0)))
    }

    /// How many streams there are.
    #[doc(alias = "DBSIZE")]
    pub fn stream_count(&self) -> Result<u64> {
        self.run(|txn| Ok(txn.all().stream_count()))
    }

    /// Deletes every stream, and tells how many there were.
    #[doc(alias = "FLUSHALL", alias = "FLUSHDB")]
    pub fn delete_all(&self) -> Result<u64> {
        self.write(|txn| Ok(names::delete_all(txn)))
    }

    /// Makes every commit so far durable. Only [`Durability::Interval`] can
    /// need this. A store that is open [for reading only](Options::read_only) catches up with its
    /// writer instead.
    pub fn sync(&self) -> Result<()> {
        match self.engine().scheduler().refresher() {
            Some(refresher) => refresher.refresh(),
            None => self.engine().commits().sync(),
        }
    }

    /// Does now what would happen in the background: makes a checkpoint, and gives back the disk
    /// space of what has been removed.
    pub fn checkpoint(&self) -> Result<()> {
        self.engine().options().check_writable()?;
        self.engine().scheduler().maintenance().checkpoint_now(self.engine().commits())
    }

    /// Copies the store, as it is now, into a directory that is missing or empty, while writers go
    /// on. The copy is durable when this returns, and opens as a store. One that fails or is
    /// interrupted does not open. Its checksums are tested, and damage fails it with
    /// [`Error::Corrupt`].
    ///
    /// It shares no file with the store or with another backup, unless
    /// [`Options::hard_link_backups`] asks for that. A file system that can clone, such as btrfs or
    /// XFS, makes it without taking space. To survive the loss of the disk, the copy must be on
    /// another, or be moved there.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let (dir, monday) = (scratch.path().join("data"), scratch.path().join("monday"));
    /// let store = streamlog::Store::open(&dir)?;
    /// store.stream("orders").append([("order_id", "1001")])?;
    /// store.backup(&monday)?;
    /// assert_eq!(streamlog::Store::open(&monday)?.stream("orders").len()?, 1);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn backup(&self, into: impl AsRef<Path>) -> Result<()> {
        self.backup_with_progress(into, |_| {})
    }

    /// Fails if no [`backup`](Self::backup) could go into `dir` or below it, because that lies
    /// inside the store. It follows symbolic links, and creates nothing.
    pub fn check_backup_dir(&self, dir: impl AsRef<Path>) -> Result<()> {
        destination(self.engine().dir(), dir.as_ref()).map(drop)
    }

    /// [`backup`](Self::backup), calling `progress` now and then.
    pub fn backup_with_progress(
        &self,
        into: impl AsRef<Path>,
        mut progress: impl FnMut(Progress),
    ) -> Result<()> {
        self.engine().backup(into.as_ref(), &mut progress)
    }

    /// Finishes what has been submitted, makes everything durable, stops the background threads
    /// and releases the directory, so that it can be opened again at once. Waiting reads and later
    /// calls through any handle fail with [`Error::Closed`].
    ///
    /// Dropping the last handle does the same, but cannot report an error. If a submitted closure
    /// has captured that handle, the store closes in the background.
    pub fn close(&self) -> Result<()> {
        self.0.owner.close()
    }

    /// A transaction, a pipeline or a submitted closure cannot wait for entries.
    pub(super) fn check_may_wait(&self) -> Result<()> {
        if self.engine().commits().is_in_scope() { Err(Error::InTransaction) } else { Ok(()) }
    }

    /// A handle for a submitted closure.
    pub(super) fn lent(&self) -> Self {
        self.lent_to(self.0.transaction.clone())
    }

    pub(super) fn lent_to(&self, transaction: Option<TransactionToken>) -> Self {
        Self(Arc::new(Hold { owner: Arc::clone(&self.0.owner), is_lent: true, transaction }))
    }

    /// Fails if a transaction is open that this handle may not take part in.
    #[inline]
    pub(super) fn check_caller(&self) -> Result<()> {
        self.engine().commits().check_caller(self.0.transaction.as_ref())
    }

    pub(super) fn downgrade(&self) -> WeakStore {
        WeakStore(Arc::downgrade(&self.0))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.owner, &other.0.owner)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}

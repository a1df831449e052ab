//! Several calls as one commit, or with one wait for the disk.

use super::store::Store;
use super::ticket::Ticket;
use crate::commit::Begun;
use crate::scheduler::Refresher;
use crate::types::{Error, Result};
use std::ops::Deref;

/// An open transaction: a [`Store`] whose calls, and those of the handles that come from it, are
/// one isolated commit. See [`Store::with_transaction`].
///
/// Its handles work only on the transaction's thread. Once that has ended, they are ordinary ones.
#[derive(Debug)]
pub struct Transaction(Store);

impl Deref for Transaction {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0
    }
}

impl Store {
    /// Makes the calls that go through the closure's [`Transaction`] one isolated commit.
    ///
    /// Each call sees those before it. A call that fails changes nothing, and the closure may go
    /// on; if the closure fails or panics, everything is undone. Results are durable only once
    /// the transaction has returned, and reads inside it do not block.
    ///
    /// A call on this thread through any other handle is no part of it, and fails with
    /// [`Error::InTransaction`]. One that is submitted is made afterwards, and a
    /// [`Watch`](crate::Watch) from before can be asked.
    ///
    /// It never waits for a [remote](crate::Remote): a call that needs a cold segment fails with
    /// [`Error::NotLocal`].
    ///
    /// Other threads wait meanwhile, so keep it short, and do not wait for them inside it. For
    /// changes that need no reads between them, a [`batch`](Self::batch) holds them up less.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// let booked = store.with_transaction(|transaction| {
    ///     let seats = transaction.stream("seats");
    ///     match seats.len()? {
    ///         0..100 => seats.append([("guest", "42")]).map(Some),
    ///         _ => Ok(None),
    ///     }
    /// })?;
    /// assert!(booked.is_some());
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "MULTI", alias = "EXEC")]
    pub fn with_transaction<T>(&self, calls: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.try_with_transaction(calls)
    }

    /// Like [`with_transaction`](Self::with_transaction), for a closure that has errors of its own.
    pub fn try_with_transaction<T, E: From<Error>>(
        &self,
        calls: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let commits = self.engine().commits();
        self.try_transaction(|| {
            commits.exclusively(|| calls(&Transaction(self.lent_to(commits.token()))))
        })
    }

    /// Like [`with_transaction`](Self::with_transaction), but all of this thread's calls to the store
    /// are a part of it, through any handle.
    ///
    /// That includes unrelated work which a thread pool runs on this thread while the closure
    /// waits, so prefer `with_transaction`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// let seats = store.stream("seats");
    /// let booked = store.transaction(|| match seats.len()? {
    ///     0..100 => seats.append([("guest", "42")]).map(Some),
    ///     _ => Ok(None),
    /// })?;
    /// assert!(booked.is_some());
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn transaction<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.try_transaction(calls)
    }

    /// Like [`transaction`](Self::transaction), for a closure that has errors of its own.
    pub fn try_transaction<T, E: From<Error>>(
        &self,
        calls: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.check_caller()?;
        let engine = self.engine();
        // Its state stands still, so it cannot go on from a newer one if the writer removes a file.
        drop(
            engine
                .scheduler()
                .refresher()
                .filter(|refresher| !refresher.follows_bucket())
                .map(Refresher::refresh),
        );
        engine
            .commits()
            .transaction(engine.scheduler().backpressure().prepare_transaction()?, calls)
    }

    /// Makes this thread's calls to the store without waiting for the disk after each. They stay
    /// separate commits, and share one wait: the ticket's. For a task, [`submit`](Self::submit)
    /// does the same without ever holding up its thread.
    ///
    /// Inside the closure results are not yet durable, and reads do not block.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// let (clicks, views) = (store.stream("clicks"), store.stream("views"));
    /// let ticket = store.pipeline(|| {
    ///     clicks.append([("page", "home")])?;
    ///     views.append([("page", "home")])
    /// });
    /// let id = ticket.wait()?;
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn pipeline<T>(&self, calls: impl FnOnce() -> Result<T>) -> Ticket<T> {
        Ticket::new(
            self.clone(),
            Begun::Done(
                self.engine().commits().defer(|| self.check_caller().and_then(|()| calls())),
            ),
        )
    }

    /// A [`pipeline`](Self::pipeline) for a thread that serves others. A call in it fails with
    /// [`Error::WouldBlock`], and changes nothing, where it would wait for background work to catch
    /// up, make room on a full disk, or read more than 4 MiB of entries. Make that call again on a
    /// thread that may wait. One that needs a cold segment fails with [`Error::NotLocal`].
    ///
    /// Awaiting the ticket waits for no sync on this thread. The calls still wait for the store's
    /// lock, and a [`Range`](crate::Range) still reads as it is iterated.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// let clicks = store.stream("clicks");
    /// match store.nonblocking_pipeline(|| clicks.append([("page", "home")])).wait() {
    ///     Err(streamlog::Error::WouldBlock) => println!("hand it to another thread"),
    ///     appended => println!("{}", appended?),
    /// }
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn nonblocking_pipeline<T>(&self, calls: impl FnOnce() -> Result<T>) -> Ticket<T> {
        let calls = || self.check_caller().and_then(|()| calls());
        Ticket::new(self.clone(), Begun::Done(self.engine().commits().defer_nonblocking(calls)))
    }
}

//! The whole API for tasks: any call can be handed to the store's thread, and awaited.

use super::consumer::Consumer;
use super::group::Group;
use super::range::Range;
use super::store::Store;
use super::stream::Stream;
use super::ticket::Ticket;
use crate::command::deliver::{Delivery, Fetch};
use crate::command::group::{ConsumerKey, Start};
use crate::command::read::{Read, ReadFrom};
use crate::commit::Begun;
use crate::scheduler::IfDropped;
use crate::state::entry::Entry;
use crate::types::{Name, Result};

type Fetched = Vec<(Name, Vec<Delivery>)>;

impl Store {
    /// Has the store's own thread run `calls`, and returns at once with a ticket that a task on any
    /// runtime can await. No sync, lock or full journal then holds up the task's thread.
    ///
    /// Closures run one at a time, in the order of submission, whether or not their tickets are
    /// kept. So keep them short. As in a [`pipeline`](Self::pipeline), each call is a commit of its
    /// own, all share the ticket's wait for the disk, and reads do not block. To wait for entries,
    /// see [`Stream::submit_read`]. [`close`](Self::close) waits for what has been submitted.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> streamlog::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// let orders = store.stream("orders");
    /// orders.submit(|orders| orders.append([("order_id", "1001")])).await?;
    /// assert_eq!(store.submit(streamlog::Store::stream_count).await?, 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn submit<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.submit_with(self.lent(), IfDropped::Run, calls)
    }

    pub(super) fn submit_with<H: Send + 'static, T: Send + 'static>(
        &self,
        lent: H,
        if_dropped: IfDropped,
        calls: impl FnOnce(&H) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        let (engine, calls) = (self.engine(), move || calls(&lent));
        let begun = match engine.commits().is_in_scope() && self.check_caller().is_ok() {
            // They are a part of the scope, and might otherwise wait for their own thread.
            true => Begun::Done(engine.commits().defer(calls)),
            false => engine.submit_queue().submit(if_dropped, calls),
        };
        Ticket::new(self.clone(), begun)
    }
}

/// For tasks.
impl Stream {
    fn lent(&self) -> Self {
        Self { store: self.store.lent(), name: self.name.clone() }
    }

    /// [`Store::submit`], with this handle.
    pub fn submit<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.store.submit_with(self.lent(), IfDropped::Run, calls)
    }

    /// [`read`](Self::read) for a task. It starts when it is called, waits without a thread, and
    /// can be dropped at any time. To read on and on, [`follow`](Self::follow) is shorter.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::{Read, Start};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> streamlog::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let waiting = orders.submit_read(Start::End, Read::new().block(Duration::from_secs(60)));
    /// orders.submit(|orders| orders.append([("order_id", "1001")])).await?;
    /// assert_eq!(waiting.await?.count(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn submit_read<F: Into<ReadFrom>>(
        &self,
        from: F,
        options: Read,
    ) -> impl Future<Output = Result<Range>> + Send + use<F> {
        let (from, store) = (from.into(), self.store.clone());
        let end =
            (from == Start::End.into()).then(|| store.engine().commits().probe_tail(&self.name));
        let begun = store.submit_with(self.lent(), IfDropped::Skip, move |own| {
            // Any call sets the probe.
            let end =
                end.map(|end| own.exists().map(|_| end.get().copied())).transpose()?.flatten();
            Ok(own.store.begin_read([(&own.name, end.map_or(from, ReadFrom::from))], options))
        });
        async move { Ok(Range::only(store, begun.await?.await?)) }
    }
}

impl Group {
    fn lent(&self) -> Self {
        Self { stream: self.stream.lent(), name: self.name.clone() }
    }

    /// [`Store::submit`], with this handle.
    pub fn submit<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.stream.store.submit_with(self.lent(), IfDropped::Run, calls)
    }
}

/// For tasks.
impl Consumer {
    pub(super) fn lent(&self) -> Self {
        Self { group: self.group.lent(), name: self.name.clone() }
    }

    /// [`Store::submit`], with this handle.
    pub fn submit<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        self.group.stream.store.submit_with(self.lent(), IfDropped::Run, calls)
    }

    pub(super) fn submit_fetch(&self, what: Fetch, options: Read) -> Ticket<Ticket<Fetched>> {
        self.group.stream.store.submit_with(self.lent(), IfDropped::Skip, move |own| {
            let ConsumerKey { stream, group, consumer } = own.who();
            Ok(own.group.stream.store.begin_read_group(group, consumer, [(stream, what)], options))
        })
    }

    /// [`read`](Self::read) for a task. It starts when it is called, and waits without a thread.
    ///
    /// If it is dropped while it waits, it takes nothing. If it has been served by then, the
    /// entries stay pending for this consumer, to be read again or claimed; with
    /// [`Read::no_ack`] they count as done. A [`worker`](Self::worker) keeps them for you.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::{Read, Start};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> streamlog::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let worker = orders.ensure_group("billing", Start::End)?.consumer("worker-1");
    /// let waiting = worker.submit_read(Read::new().block(Duration::from_secs(60)));
    /// orders.submit(|orders| orders.append([("order_id", "1001")])).await?;
    /// assert_eq!(waiting.await?.len(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn submit_read(
        &self,
        options: Read,
    ) -> impl Future<Output = Result<Vec<Entry>>> + Send + use<> {
        let begun = self.submit_fetch(Fetch::New, options);
        async move {
            let rows = begun.await?.await?.into_iter().flat_map(|(_, rows)| rows);
            Ok(rows.filter_map(|row| row.entry).collect())
        }
    }
}

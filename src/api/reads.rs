//! Reads that can wait, on one stream or several.

use super::range::Range;
use super::store::{Store, WeakStore};
use super::ticket::Ticket;
use crate::command::Txn;
use crate::command::deliver::{self, Delivery, Fetch};
use crate::command::filter::FilteredRuns;
use crate::command::read::{self, Read, ReadFrom};
use crate::commit::{Attempt, Begun, BlockingRead, Interest, Outcome};
use crate::types::numbers::Seq;
use crate::types::{Name, Result};
use std::time::Duration;

impl Store {
    /// Reads from several streams, and returns those that have something, in the order given.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::{Read, Start};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// # store.stream("eu").append([("order", "1")])?;
    /// let streams = [("eu", Start::Beginning), ("us", Start::End)];
    /// for (name, entries) in store.read(streams, Read::new().block(Duration::from_secs(1)))? {
    ///     println!("{name}: {}", entries.count());
    /// }
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XREAD")]
    pub fn read(
        &self,
        streams: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Into<ReadFrom>)>,
        options: Read,
    ) -> Result<Vec<(Name, Range)>> {
        self.begin_read(streams, self.for_this_thread(options)).wait()
    }

    /// [`read`](Self::read), but returns at once with a ticket to wait for or await.
    pub fn begin_read(
        &self,
        streams: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Into<ReadFrom>)>,
        options: Read,
    ) -> Ticket<Vec<(Name, Range)>> {
        let asked =
            streams.into_iter().map(|(name, from)| (Name::new(name), from.into())).collect();
        self.begin(
            PlainRead { store: self.downgrade(), asked, resolved: Vec::new(), options },
            options,
        )
    }

    /// Reads from several streams as `consumer` of the group called `group` in each. The consumer
    /// is created if need be. If any stream lacks the group, nothing is read.
    ///
    /// Returns the streams that have something, and those whose history was asked for. For one
    /// stream, [`Consumer`](crate::Consumer) is shorter.
    ///
    /// ```
    /// use streamlog::{Fetch, Read, Start};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// # store.stream("eu").append([("order", "1")])?;
    /// for name in ["eu", "us"] {
    ///     store.stream(name).ensure_group("billing", Start::Beginning)?;
    /// }
    /// let streams = [("eu", Fetch::New), ("us", Fetch::New)];
    /// for (name, rows) in store.read_group("billing", "worker-1", streams, Read::new())? {
    ///     store.stream(name).group("billing").ack(rows.iter().map(|row| row.id))?;
    /// }
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XREADGROUP")]
    pub fn read_group(
        &self,
        group: impl AsRef<[u8]>,
        consumer: impl AsRef<[u8]>,
        streams: impl IntoIterator<Item = (impl AsRef<[u8]>, Fetch)>,
        options: Read,
    ) -> Result<Vec<(Name, Vec<Delivery>)>> {
        self.begin_read_group(group, consumer, streams, self.for_this_thread(options)).wait()
    }

    /// [`read_group`](Self::read_group), but returns at once with a ticket to wait for or await.
    pub fn begin_read_group(
        &self,
        group: impl AsRef<[u8]>,
        consumer: impl AsRef<[u8]>,
        streams: impl IntoIterator<Item = (impl AsRef<[u8]>, Fetch)>,
        options: Read,
    ) -> Ticket<Vec<(Name, Vec<Delivery>)>> {
        let (group, consumer) = (Name::new(group), Name::new(consumer));
        let streams = streams.into_iter().map(|(name, fetch)| (Name::new(name), fetch)).collect();
        self.begin(
            GroupRead {
                group,
                consumer,
                streams,
                options,
                filtered: FilteredRuns::default(),
                is_unfinished: false,
            },
            options,
        )
    }

    fn begin<R: BlockingRead>(&self, read: R, options: Read) -> Ticket<Vec<R::Item>> {
        let (engine, writes) = (self.engine(), read.interest() != Interest::Plain);
        let allowed = self
            .check_caller()
            .and_then(|()| if writes { engine.options().check_writable() } else { Ok(()) });
        let (mut read, mut seen) = (Some(read), Seq(0));
        let begin = || {
            let Outcome { result, seq } =
                engine.scheduler().backpressure().begin_read(&mut read, options.block);
            seen = seq;
            result
        };
        let begun = allowed.and_then(|()| self.reading(begin));
        let begun =
            begun.unwrap_or_else(|error| Begun::Done(Outcome { result: Err(error), seq: seen }));
        Ticket::new(self.clone(), begun)
    }

    /// A transaction or a pipeline never blocks.
    fn for_this_thread(&self, options: Read) -> Read {
        if self.engine().commits().is_in_scope() { options.block(Duration::ZERO) } else { options }
    }
}

#[derive(Clone)]
struct PlainRead {
    store: WeakStore,
    asked: Vec<(Name, ReadFrom)>,
    resolved: Vec<(Name, ReadFrom)>,
    options: Read,
}

impl BlockingRead for PlainRead {
    type Item = (Name, Range);

    fn streams(&self) -> Vec<Name> {
        self.asked.iter().map(|(name, _)| name.clone()).collect()
    }

    fn interest(&self) -> Interest {
        Interest::Plain
    }

    fn consumer(&self) -> Option<Name> {
        None
    }

    fn attempt(&mut self, txn: &mut Txn<'_>, is_first: bool) -> Result<Attempt<Self::Item>> {
        if is_first {
            self.resolved = read::resolve(txn, &self.asked);
        }
        let (mut found, mut left) = (Vec::new(), self.options.max_total_count);
        for (name, snapshot, span) in read::read(txn, &self.resolved, &self.options)? {
            let count = self.options.count.min(left);
            if left < usize::MAX {
                let stream = txn.existing(&name)?;
                left -= stream.live.count(txn.finder(stream).ordinals(span)?).min(count as u64)
                    as usize;
            }
            found
                .push((name, Range::new(self.store.upgrade()?, Some(snapshot), span).limit(count)));
            if left == 0 {
                break;
            }
        }
        Ok(Attempt { found, has_progressed: false, retry_in: None })
    }
}

#[derive(Clone)]
struct GroupRead {
    group: Name,
    consumer: Name,
    streams: Vec<(Name, Fetch)>,
    filtered: FilteredRuns,
    options: Read,
    is_unfinished: bool,
}

impl BlockingRead for GroupRead {
    type Item = (Name, Vec<Delivery>);

    fn streams(&self) -> Vec<Name> {
        self.streams.iter().map(|(name, _)| name.clone()).collect()
    }

    fn interest(&self) -> Interest {
        Interest::Group {
            name: self.group.clone(),
            claim: self.options.claim,
            is_worker: self.options.is_workers,
            history_of: self
                .streams
                .iter()
                .any(|(_, fetch)| *fetch != Fetch::New)
                .then(|| self.consumer.clone()),
        }
    }

    fn consumer(&self) -> Option<Name> {
        Some(self.consumer.clone())
    }

    fn spare_space(&mut self, must: bool) -> bool {
        std::mem::replace(&mut self.options.spares_space, must) != must
    }

    fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    fn attempt(&mut self, txn: &mut Txn<'_>, _: bool) -> Result<Attempt<Self::Item>> {
        let read = deliver::read(
            txn,
            &self.group,
            &self.consumer,
            &self.streams,
            (&self.options, &self.filtered),
        )?;
        let deliver::Delivered { streams, retry_in, has_progressed, is_unfinished } = read;
        self.is_unfinished = is_unfinished && streams.is_empty();
        Ok(Attempt { found: streams, has_progressed, retry_in })
    }
}

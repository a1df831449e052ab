//! The handle to one stream.

use super::collect_ids;
use super::range::Range;
use super::store::Store;
use crate::command::append::{self, Append, Appended, NewEntry, NewId, NewIds, PlainEntry};
use crate::command::counters::{self, Counters};
use crate::command::delete::{self, Deletion};
use crate::command::feed;
use crate::command::idempotency::{self, Idempotency};
use crate::command::info::{self, StreamInfo};
use crate::command::names::{self, IfTaken};
use crate::command::read::{Read, ReadFrom};
use crate::command::trim::{self, Refs, Trim};
use crate::command::{Txn, expire, retention, skip};
use crate::format::bodies::BodyWriter;
use crate::state::entry::Entry;
use crate::types::Pattern;
use crate::types::cold::NoWaiting;
use crate::types::id::IdSpan;
use crate::types::{Error, Field, Name, Result, Retention, StreamId, Timestamp};
use std::ops::RangeBounds;
use std::time::Duration;

/// A handle to whichever stream has a given name. Cheap to clone.
///
/// As in Redis, appending creates the stream, and one that does not exist reads as empty.
#[derive(Clone, Debug)]
pub struct Stream {
    pub(super) store: Store,
    pub(super) name: Name,
}

impl Store {
    /// A handle to the stream called `name`, which need not exist yet.
    pub fn stream(&self, name: impl AsRef<[u8]>) -> Stream {
        Stream { store: self.clone(), name: Name::new(name) }
    }
}

/// Appending.
impl Stream {
    /// Appends an entry with an automatic ID, and returns that ID.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let id = orders.append([("order_id", "1001"), ("event", "paid")])?;
    /// assert_eq!(orders.get(id)?.unwrap().get_str("event"), Some("paid"));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XADD")]
    pub fn append(&self, fields: impl IntoIterator<Item: Field>) -> Result<StreamId> {
        self.append_with(fields, Append::new()).map(|appended| appended.id)
    }

    /// Appends an entry with a chosen ID, a trim or an idempotency key.
    ///
    /// ```
    /// use streamlog::{Append, Trim};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let options = Append::new().idempotent("checkout", "1001").trim(Trim::max_len(10_000));
    /// let first = orders.append_with([("order_id", "1001")], options.clone())?;
    /// let retry = orders.append_with([("order_id", "1001")], options)?;
    /// assert!(retry.duplicate && retry.id == first.id);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn append_with(
        &self,
        fields: impl IntoIterator<Item: Field>,
        options: Append,
    ) -> Result<Appended> {
        let body = options.encode(fields, self.store.engine().options().limits)?;
        match options.only_id().and_then(|id| self.append_in_place(id, &body)) {
            Some(id) => id.map(|id| Appended { id, duplicate: false, trimmed: 0 }),
            None => self.append_entry(NewEntry::of(body, options)?),
        }
    }

    fn append_entry(&self, entry: NewEntry) -> Result<Appended> {
        let run =
            |entry: &NewEntry| self.store.run_append(|txn| append::append(txn, &self.name, entry));
        if !entry.trims_approximately() {
            return run(&entry);
        }
        // Such a trim may leave entries for the next, so the append need not wait for a bucket.
        let _no_waiting = NoWaiting::begin();
        run(&entry)
            .or_else(|error| if error.is_cold() { run(&entry.without_trim()) } else { Err(error) })
    }

    fn append_in_place(&self, id: NewId, body: &BodyWriter) -> Option<Result<StreamId>> {
        self.store.check_caller().ok()?;
        self.store.engine().scheduler().backpressure().append_in_place(PlainEntry {
            stream: &self.name,
            id,
            body,
        })
    }

    /// Appends entries with automatic IDs, in one commit. For a trim or keys with them, use a
    /// [`Batch`](crate::Batch).
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let ids = orders.append_many((0..1000).map(|n| [("order_id", n.to_string())]))?;
    /// assert_eq!(ids.len(), 1000);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn append_many(
        &self,
        entries: impl IntoIterator<Item: IntoIterator<Item: Field>>,
    ) -> Result<Vec<StreamId>> {
        self.append_many_with_ids(entries.into_iter().map(|fields| (NewId::Auto, fields)))
    }

    /// Appends entries with the IDs beside them, in one commit. If one is refused, all are.
    pub fn append_many_with_ids(
        &self,
        entries: impl IntoIterator<Item = (impl Into<NewId>, impl IntoIterator<Item: Field>)>,
    ) -> Result<Vec<StreamId>> {
        let engine = self.store.engine();
        let (mut ids, mut bodies) = (NewIds::default(), BodyWriter::new());
        for (id, fields) in entries {
            ids.push(id.into());
            bodies.push_fields(fields, engine.options().limits)?;
        }
        self.store.run_append(|txn| append::append_many(txn, &self.name, &ids, &bodies))
    }

    /// Changes how many idempotency keys are kept, or for how long. A change forgets all keys.
    #[doc(alias = "XCFGSET")]
    pub fn set_idempotency(&self, settings: Idempotency) -> Result<()> {
        self.write(|txn| idempotency::configure(txn, &self.name, settings))
    }

    /// Records an idempotency key for an entry that is in the stream already.
    #[doc(alias = "XIDMPRECORD")]
    pub fn record_idempotency_key(
        &self,
        producer: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
        id: StreamId,
    ) -> Result<()> {
        let (producer, key) = (producer.as_ref(), key.as_ref());
        self.write(|txn| idempotency::record(txn, &self.name, producer, key, id))
    }
}

/// Reading.
impl Stream {
    /// The entries with these IDs, read lazily from either end.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// let newest = orders.range(..ids[2])?.next_back().transpose()?;
    /// assert_eq!(newest.map(|entry| entry.id()), Some(ids[1]));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XRANGE", alias = "XREVRANGE")]
    pub fn range(&self, ids: impl RangeBounds<StreamId>) -> Result<Range> {
        let snapshot =
            self.run(|txn| Ok(txn.stream(&self.name).map(|stream| txn.snapshot(stream))))?;
        Ok(Range::new(self.store.clone(), snapshot, IdSpan::of(ids)))
    }

    /// The entry with this ID.
    pub fn get(&self, id: StreamId) -> Result<Option<Entry>> {
        self.range(id..=id)?.next().transpose()
    }

    /// Reads the entries above an ID, and can wait for them. After a timeout the range is empty.
    ///
    /// To follow a stream, pass the last ID seen to the next call: [`Start::End`](crate::Start)
    /// each time would miss what arrives between calls.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::Read;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// let newer = orders.read(ids[0], Read::new().count(100).block(Duration::from_secs(1)))?;
    /// assert_eq!(newer.count(), 2);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XREAD")]
    pub fn read(&self, from: impl Into<ReadFrom>, options: Read) -> Result<Range> {
        Ok(Range::only(self.store.clone(), self.store.read([(&self.name, from)], options)?))
    }

    /// How many entries it has.
    #[doc(alias = "XLEN")]
    pub fn len(&self) -> Result<u64> {
        self.run(|txn| Ok(txn.stream(&self.name).map_or(0, |stream| stream.len())))
    }

    /// Its last generated ID, which stays when that entry is removed. It is `0-0` for a stream that
    /// has never had an entry or does not exist, as [`Append::if_last_id`] expects.
    pub fn last_id(&self) -> Result<StreamId> {
        self.run(|txn| Ok(append::last_id(txn.stream(&self.name))))
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> Result<bool> {
        self.len().map(|len| len == 0)
    }

    /// The bytes that its entries take, in segments and in memory, or `None` if it does not
    /// exist. Removed entries count until their space has come back.
    #[doc(alias = "MEMORY")]
    pub fn stored_bytes(&self) -> Result<Option<u64>> {
        self.run(|txn| Ok(txn.stream(&self.name).map(|stream| txn.entries(stream).stored_bytes())))
    }

    /// Its counters and bounds.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// let info = orders.info()?;
    /// assert_eq!((info.len, info.last_id), (3, ids[2]));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XINFO")]
    pub fn info(&self) -> Result<StreamInfo> {
        self.run(|txn| info::stream(txn, &self.name))
    }
}

/// Removing entries, and setting the counters.
impl Stream {
    /// Removes old entries, and tells how many. Their disk space comes back in the background.
    ///
    /// ```
    /// use streamlog::Trim;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// assert_eq!(orders.trim(Trim::min_id(ids[1]))?, 1);
    /// assert_eq!(orders.trim(Trim::max_len(0))?, 2);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XTRIM")]
    pub fn trim(&self, how: Trim) -> Result<u64> {
        self.write(|txn| trim::trim(txn, &self.name, &how))
    }

    /// Replaces its [`Retention`] rule, or with `None` clears it. The stream must exist. The rule
    /// is stored, stays with the stream through a rename, and goes when that is deleted.
    pub fn set_retention(&self, rule: impl Into<Option<Retention>>) -> Result<()> {
        let rule = rule.into();
        self.write(|txn| retention::set(txn, &self.name, rule))
    }

    /// Makes it a feed, and creates it if need be. Each commit that appends to a stream whose name
    /// matches then also appends a pointer here, with the fields `stream`, `first`, `last`,
    /// `number` and `count`. No feed matches a feed. [`follow_feed`](Self::follow_feed) gives the
    /// entries that are pointed to. With `None` it gets no more pointers.
    #[doc(alias = "FEED")]
    pub fn set_feed(&self, pattern: impl Into<Option<Pattern>>) -> Result<()> {
        let pattern = pattern.into();
        self.write(|txn| feed::set(txn, &self.name, pattern.as_ref()))
    }

    /// Its pattern, if it is a feed. The stream must exist.
    pub fn feed(&self) -> Result<Option<Pattern>> {
        self.run(|txn| Ok(txn.existing(&self.name)?.feed().cloned()))
    }

    /// Its retention rule. The stream must exist.
    pub fn retention(&self) -> Result<Option<Retention>> {
        self.run(|txn| Ok(txn.existing(&self.name)?.retention()))
    }

    /// Deletes entries, and tells how many were there. Their IDs stay pending wherever they are.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// assert_eq!(orders.delete_entries([ids[1]])?, 1);
    /// assert!(orders.get(ids[1])?.is_none());
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XDEL")]
    pub fn delete_entries(&self, ids: impl IntoIterator<Item: Into<StreamId>>) -> Result<u64> {
        self.delete_entries_with(ids, Refs::Keep).map(|outcomes| delete::count(&outcomes))
    }

    /// Deletes entries as `refs` says, and tells what happened to each.
    #[doc(alias = "XDELEX")]
    pub fn delete_entries_with(
        &self,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        refs: Refs,
    ) -> Result<Vec<Deletion>> {
        let ids = collect_ids(ids);
        self.write(|txn| delete::delete(txn, &self.name, None, &ids, refs))
    }

    /// Deletes the entries of every damaged block that may have one of `ids`, so that reads and
    /// groups get past them, and tells how many they were. It reads all of `ids`, and leaves whatever
    /// can be read. [`Error::damaged_entries`] tells which to give.
    pub fn skip_damaged(&self, ids: impl RangeBounds<StreamId>) -> Result<u64> {
        let snapshot = self.write(|txn| Ok(txn.snapshot(txn.existing(&self.name)?)))?;
        if self.store.engine().commits().is_nonblocking() {
            return Err(Error::WouldBlock);
        }
        let damaged = skip::find(snapshot.entries(), IdSpan::of(ids))?;
        let count = self.write(|txn| Ok(skip::remove(txn, &damaged)))?;
        if count > 0 {
            tracing::warn!(stream = %self.name, count, "skipped damaged entries");
        }
        Ok(count)
    }

    /// Sets the last generated ID, and optionally entries-added and the max-deleted ID. It never
    /// changes an entry or a group.
    #[doc(alias = "XSETID")]
    pub fn set_counters(&self, counters: Counters) -> Result<()> {
        self.write(|txn| counters::set(txn, &self.name, counters))
    }
}

/// The stream as a whole.
impl Stream {
    /// The name that this handle stands for.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Whether it exists. A stream that has been emptied still does.
    pub fn exists(&self) -> Result<bool> {
        self.run(|txn| Ok(txn.stream(&self.name).is_some()))
    }

    /// Creates it, empty. Returns `false` if it exists already.
    pub fn create(&self) -> Result<bool> {
        self.write(|txn| names::create(txn, &self.name))
    }

    /// Deletes it, with its groups and counters. Returns `false` if it did not exist.
    #[doc(alias = "DEL", alias = "UNLINK")]
    pub fn delete_stream(&self) -> Result<bool> {
        self.write(|txn| Ok(names::delete(txn, &self.name)))
    }

    /// Gives it a new name, and returns a handle to that. A stream of that name is deleted.
    /// It cannot take the name of its own [`DeadLetter`](crate::DeadLetter) target.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// let archived = orders.rename("archived")?;
    /// assert!(archived.exists()? && !orders.exists()?);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn rename(&self, to: impl AsRef<[u8]>) -> Result<Self> {
        self.rename_to(self.store.stream(to), IfTaken::Replace)
    }

    /// Like [`rename`](Self::rename), but fails with
    /// [`Error::StreamExists`](crate::Error::StreamExists) if the name is taken.
    #[doc(alias = "RENAMENX")]
    pub fn rename_if_free(&self, to: impl AsRef<[u8]>) -> Result<Self> {
        self.rename_to(self.store.stream(to), IfTaken::Refuse)
    }

    fn rename_to(&self, to: Self, if_taken: IfTaken) -> Result<Self> {
        self.write(|txn| names::rename(txn, &self.name, &to.name, if_taken))?;
        Ok(to)
    }

    /// Has it deleted once `time` has passed, or now if it has. Returns `false` if it does not
    /// exist.
    #[doc(alias = "PEXPIREAT", alias = "EXPIREAT")]
    pub fn expire_at(&self, time: impl Into<Timestamp>) -> Result<bool> {
        let time = time.into();
        self.write(|txn| Ok(expire::expire_at(txn, &self.name, time)))
    }

    /// Has it deleted after `delay`. Returns `false` if it does not exist.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// orders.expire_in(Duration::from_secs(3600))?;
    /// assert!(orders.expires_at()?.is_some());
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "EXPIRE", alias = "PEXPIRE")]
    pub fn expire_in(&self, delay: Duration) -> Result<bool> {
        self.write(|txn| Ok(expire::expire_at(txn, &self.name, txn.now.saturating_add(delay))))
    }

    /// Its expiry time, if it exists and has one.
    #[doc(alias = "TTL", alias = "EXPIRETIME")]
    pub fn expires_at(&self) -> Result<Option<Timestamp>> {
        self.run(|txn| Ok(txn.stream(&self.name).and_then(|stream| stream.expires_at())))
    }

    /// Takes its expiry time away. Returns `false` if it had none.
    pub fn persist(&self) -> Result<bool> {
        self.write(|txn| Ok(expire::persist(txn, &self.name)))
    }

    pub(super) fn run<T>(&self, command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.store.run(command)
    }

    pub(super) fn write<T>(&self, command: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.store.write(command)
    }
}

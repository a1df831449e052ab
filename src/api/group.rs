//! The handle to one consumer group.

use super::collect_ids;
use super::stream::Stream;
use crate::command::delete::{self, Deletion};
use crate::command::delivery_rule;
use crate::command::group::{self, Cursor};
use crate::command::info::{self, ConsumerInfo, GroupInfo};
use crate::command::pending::{self, PendingEntry, PendingFilter, PendingSummary};
use crate::command::release::{self, Nack};
use crate::command::trim::Refs;
use crate::command::{dead_letter, restore};
use crate::state;
use crate::types::DeliveryRule;
use crate::types::{DeadLetter, Error, Name, Result, StreamId, Timestamp};
use std::sync::Arc;

/// A handle to a consumer group. Cheap to clone.
///
/// A group hands each entry of its stream to one of its consumers, and keeps it *pending* until
/// it is acknowledged. Each group reads the stream independently of the others.
///
/// ```
/// use streamlog::{Entry, Read, Start};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let orders = streamlog::Store::open(&dir)?.stream("orders");
/// # orders.append([("order_id", "1001")])?;
/// let billing = orders.ensure_group("billing", Start::Beginning)?;
/// let entries = billing.consumer("worker-1").read(Read::new().count(100))?;
/// assert_eq!(billing.ack(entries.iter().map(Entry::id))?, 1);
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) stream: Stream,
    pub(super) name: Name,
}

/// Groups.
impl Stream {
    /// Creates a group, and the stream too if need be, as `MKSTREAM` does.
    ///
    /// Fails with [`Error::GroupExists`](crate::Error::GroupExists) if the name is taken; use
    /// [`ensure_group`](Self::ensure_group) in code that runs at every start.
    ///
    /// ```
    /// use streamlog::Start;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// let audit = orders.create_group("audit", Start::Beginning)?;
    /// let alerts = orders.create_group("alerts", Start::End)?;
    /// assert_eq!((audit.info()?.backlog, alerts.info()?.backlog), (3, 0));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XGROUP")]
    pub fn create_group(&self, name: impl AsRef<[u8]>, start: impl Into<Cursor>) -> Result<Group> {
        let (group, start) = (self.group(name), start.into());
        self.write(|txn| group::create(txn, &self.name, group.name(), start))?;
        Ok(group)
    }

    /// Like [`create_group`](Self::create_group), but fails with
    /// [`Error::NoSuchStream`](crate::Error::NoSuchStream) rather than creating the stream.
    pub fn create_group_existing_only(
        &self,
        name: impl AsRef<[u8]>,
        start: impl Into<Cursor>,
    ) -> Result<Group> {
        let (group, start) = (self.group(name), start.into());
        self.write(|txn| {
            txn.existing(&self.name)?;
            group::create(txn, &self.name, group.name(), start)
        })?;
        Ok(group)
    }

    /// Like [`create_group`](Self::create_group), but a group that exists is left as it is.
    pub fn ensure_group(&self, name: impl AsRef<[u8]>, start: impl Into<Cursor>) -> Result<Group> {
        match self.create_group(&name, start) {
            Err(Error::GroupExists { .. }) => Ok(self.group(name)),
            created => created,
        }
    }

    /// A handle to the group called `name`. Whether it exists shows when it is used.
    pub fn group(&self, name: impl AsRef<[u8]>) -> Group {
        Group { stream: self.clone(), name: Name::new(name) }
    }

    /// Its groups, by name.
    pub fn groups(&self) -> Result<Vec<GroupInfo>> {
        self.run(|txn| info::groups(txn, &self.name))
    }
}

impl Group {
    /// The name that this handle stands for.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its stream.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Whether it exists.
    pub fn exists(&self) -> Result<bool> {
        self.stream.run(|txn| Ok(txn.group(&self.stream.name, &self.name).is_ok()))
    }

    /// Acknowledges entries, and tells how many were pending. As in Redis, that is 0 for a group
    /// that does not exist.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// assert_eq!(billing.ack(&ids)?, 3);
    /// assert_eq!(billing.ack(&ids)?, 0);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XACK")]
    pub fn ack(&self, ids: impl IntoIterator<Item: Into<StreamId>>) -> Result<u64> {
        let ids = collect_ids(ids);
        self.stream.write(|txn| Ok(delete::ack(txn, &self.stream.name, &self.name, &ids)))
    }

    /// Acknowledges pending entries and deletes them as `refs` says, and tells what happened to
    /// each. An acknowledgement stands even if the entry is still referenced.
    ///
    /// ```
    /// use streamlog::{Deletion, Refs};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// assert_eq!(billing.ack_and_delete([ids[0]], Refs::Acked)?, [Deletion::Deleted]);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XACKDEL")]
    pub fn ack_and_delete(
        &self,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        refs: Refs,
    ) -> Result<Vec<Deletion>> {
        let ids = collect_ids(ids);
        self.stream
            .write(|txn| delete::delete(txn, &self.stream.name, Some(&self.name), &ids, refs))
    }

    /// Releases pending entries, and tells how many. They stay pending without an owner, and any
    /// consumer can claim them at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::{Nack, Read};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// billing.nack([ids[0]], Nack::fail())?;
    /// let again = billing.consumer("worker-2").read(Read::new().claim(Duration::from_secs(60)))?;
    /// assert_eq!(again[0].id(), ids[0]);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XNACK")]
    pub fn nack(&self, ids: impl IntoIterator<Item: Into<StreamId>>, how: Nack) -> Result<u64> {
        let ids = collect_ids(ids);
        self.stream.write(|txn| release::nack(txn, &self.stream.name, &self.name, &ids, how))
    }

    /// Its pending entries, by ID.
    ///
    /// ```
    /// use streamlog::PendingFilter;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// for entry in billing.pending(PendingFilter::new().consumer("worker-1").count(10))? {
    ///     println!("{} has been idle for {:?}", entry.id, entry.idle);
    /// }
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XPENDING")]
    pub fn pending(&self, filter: PendingFilter) -> Result<Vec<PendingEntry>> {
        self.snapshot().map(|(group, now)| filter.list(&group.pel, now))
    }

    /// Its pending entries, in totals.
    pub fn pending_summary(&self) -> Result<PendingSummary> {
        self.snapshot().map(|(group, _)| pending::summary(&group.pel))
    }

    /// Up to `count` of the entries that [wait](crate::GroupInfo::waiting) for a retry or for their
    /// key, by ID.
    pub fn waiting(&self, count: usize) -> Result<Vec<pending::WaitingEntry>> {
        self.snapshot().map(|(group, _)| pending::waiting(&group.parked, count))
    }

    /// Makes these IDs pending just as given, whether or not their entries are in the stream, and
    /// creates their owners if need be. It is for moving a group here from elsewhere.
    pub fn restore_pending(&self, entries: impl IntoIterator<Item = PendingEntry>) -> Result<()> {
        let entries = Vec::from_iter(entries);
        self.stream.write(|txn| restore::pending(txn, &self.stream.name, &self.name, &entries))
    }

    /// Moves the cursor, back to replay or forward to skip. Pending entries stay as they are.
    ///
    /// ```
    /// use streamlog::Start;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// billing.set_cursor(Start::Beginning)?;
    /// assert_eq!(billing.info()?.backlog, orders.len()?);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "SETID")]
    pub fn set_cursor(&self, to: impl Into<Cursor>) -> Result<()> {
        let to = to.into();
        self.stream.write(|txn| group::set_cursor(txn, &self.stream.name, &self.name, to))
    }

    /// Replaces its [`DeadLetter`] rule, or with `None` clears it. The rule is stored, and goes
    /// when the group is destroyed.
    pub fn set_dead_letter(&self, rule: impl Into<Option<DeadLetter>>) -> Result<()> {
        let rule = rule.into();
        self.stream.write(|txn| dead_letter::set(txn, &self.stream.name, &self.name, rule.as_ref()))
    }

    /// Its dead-letter rule.
    pub fn dead_letter(&self) -> Result<Option<DeadLetter>> {
        self.snapshot().map(|(group, _)| group.dead_letter)
    }

    /// Replaces its [`DeliveryRule`], or with `None` clears it. The rule is stored, and goes when
    /// the group is destroyed. Entries that are waiting are still delivered. A new field to order
    /// by is read from every entry that is pending or waiting.
    pub fn set_delivery(&self, rule: impl Into<Option<DeliveryRule>>) -> Result<()> {
        let rule = rule.into();
        self.stream
            .write(|txn| delivery_rule::set(txn, &self.stream.name, &self.name, rule.as_ref()))
    }

    /// Its delivery rule.
    pub fn delivery(&self) -> Result<Option<DeliveryRule>> {
        self.snapshot().map(|(group, _)| group.delivery.map(Arc::unwrap_or_clone))
    }

    /// Has it deliver nothing until it is [resumed](Self::resume): reads and claims find no entry,
    /// and blocked readers wait. Acknowledgements go on, and so does the clock of the entries that
    /// are pending.
    pub fn pause(&self) -> Result<()> {
        self.stream.write(|txn| delivery_rule::set_paused(txn, &self.stream.name, &self.name, true))
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) -> Result<()> {
        self.stream
            .write(|txn| delivery_rule::set_paused(txn, &self.stream.name, &self.name, false))
    }

    /// Its position, counts and backlog.
    pub fn info(&self) -> Result<GroupInfo> {
        self.stream.run(|txn| info::group(txn, txn.existing(&self.stream.name)?, &self.name))
    }

    /// Its consumers, by name.
    pub fn consumers(&self) -> Result<Vec<ConsumerInfo>> {
        self.stream.store.check_caller()?;
        self.stream.store.engine().commits().note_seen(&self.stream.name)?;
        self.snapshot().map(|(group, _)| info::consumers(&group))
    }

    /// Deletes it, with its consumers and pending entries. Returns `false` if the stream has no
    /// such group.
    #[doc(alias = "DESTROY")]
    pub fn delete(&self) -> Result<bool> {
        self.stream.write(|txn| group::destroy(txn, &self.stream.name, &self.name))
    }

    fn snapshot(&self) -> Result<(state::group::Group, Timestamp)> {
        self.stream.run(|txn| Ok((txn.group(&self.stream.name, &self.name)?.1.clone(), txn.now)))
    }
}

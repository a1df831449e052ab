//! The handle to one consumer of a group.

use super::collect_ids;
use super::group::Group;
use crate::command::claim::{self, AutoClaim, AutoClaimed, Claim, Claimed};
use crate::command::dead_letter;
use crate::command::deliver::{Delivery, Fetch};
use crate::command::group::{self, ConsumerKey};
use crate::command::read::Read;
use crate::command::{release, restore};
use crate::state::entry::Entry;
use crate::types::{Name, Result, StreamId, Timestamp};

/// A handle to a consumer: a name that owns some of a [`Group`]'s pending entries. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub(super) group: Group,
    pub(super) name: Name,
}

impl Group {
    /// A handle to the consumer called `name`, which comes to exist when it first reads or claims.
    pub fn consumer(&self, name: impl AsRef<[u8]>) -> Consumer {
        Consumer { group: self.clone(), name: Name::new(name) }
    }
}

impl Consumer {
    /// The name that this handle stands for.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Takes entries that the group has not been given yet, and can wait for them. They are
    /// pending for this consumer until they are [acknowledged](Group::ack).
    ///
    /// ```
    /// use streamlog::Read;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// let entries = billing.consumer("worker-1").read(Read::new().count(2))?;
    /// assert_eq!(billing.info()?.pending, 2);
    /// billing.ack(&entries)?;
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XREADGROUP")]
    pub fn read(&self, options: Read) -> Result<Vec<Entry>> {
        Ok(self.fetch(Fetch::New, options)?.into_iter().filter_map(|row| row.entry).collect())
    }

    /// Like [`read`](Self::read), but tells how long each entry was idle and how often it was
    /// delivered before, and can read the consumer's own pending entries again.
    ///
    /// ```
    /// use streamlog::{Fetch, Read, Start, StreamId};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # orders.append([("order_id", "1001")])?;
    /// let worker = orders.create_group("billing", Start::Beginning)?.consumer("worker-1");
    /// worker.read(Read::new())?;
    /// // After a restart: what did this worker leave unfinished?
    /// let unfinished = worker.fetch(Fetch::History(StreamId::MIN), Read::new().count(100))?;
    /// assert_eq!(unfinished[0].prior_deliveries, 1);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn fetch(&self, what: Fetch, options: Read) -> Result<Vec<Delivery>> {
        let ConsumerKey { stream, group, consumer } = self.who();
        let store = &self.group.stream.store;
        let found = store.read_group(group, consumer, [(stream, what)], options)?.pop();
        Ok(found.map(|(_, rows)| rows).unwrap_or_default())
    }

    /// Takes over these pending entries, and returns those that it got. A pending ID whose entry
    /// has been removed stops being pending.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::Claim;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// let taken = billing.consumer("worker-2").claim([ids[0]], Claim::new(Duration::ZERO))?;
    /// assert_eq!(taken[0].id(), ids[0]);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XCLAIM")]
    pub fn claim(
        &self,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        options: Claim,
    ) -> Result<Vec<Entry>> {
        self.claim_as(&collect_ids(ids), options)
    }

    /// Like [`claim`](Self::claim), but returns only IDs, and does not count as a delivery.
    #[doc(alias = "JUSTID")]
    pub fn claim_ids(
        &self,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        options: Claim,
    ) -> Result<Vec<StreamId>> {
        self.claim_as(&collect_ids(ids), options)
    }

    /// Walks the group's pending entries by ID, and takes over those that have been idle too long.
    ///
    /// ```
    /// use std::time::Duration;
    /// use streamlog::AutoClaim;
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// let found = billing.consumer("worker-2").auto_claim(AutoClaim::new(Duration::ZERO).count(2))?;
    /// assert_eq!((found.claimed.len(), found.next), (2, Some(ids[2])));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "XAUTOCLAIM")]
    pub fn auto_claim(&self, options: AutoClaim) -> Result<AutoClaimed> {
        self.group.stream.write(|txn| claim::auto_claim(txn, self.who(), &options))
    }

    /// Like [`auto_claim`](Self::auto_claim), but returns only IDs, and does not count as a
    /// delivery.
    pub fn auto_claim_ids(&self, options: AutoClaim) -> Result<AutoClaimed<StreamId>> {
        self.group.stream.write(|txn| claim::auto_claim(txn, self.who(), &options))
    }

    /// A heartbeat: restarts the clock of those of these entries that it still owns, and returns
    /// their IDs. It never takes one from another consumer, and does not count as a delivery.
    pub fn touch(&self, ids: impl IntoIterator<Item: Into<StreamId>>) -> Result<Vec<StreamId>> {
        let ids = collect_ids(ids);
        self.group.stream.write(|txn| release::touch(txn, self.who(), &ids, 0))
    }

    /// [`Group::nack`] for those of these entries that it still owns.
    pub fn nack(
        &self,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        how: release::Nack,
    ) -> Result<u64> {
        let ids = collect_ids(ids);
        self.group.stream.write(|txn| release::nack_own(txn, self.who(), &ids, how))
    }

    /// Makes a [`DeadLetter`](crate::DeadLetter) of this entry now, with up to 64 KiB of `reason`
    /// as its field `streamlog:reason`. Returns `false` if the consumer no longer owns the entry,
    /// or that has gone. The group must have a dead-letter rule.
    pub fn reject(&self, id: impl Into<StreamId>, reason: &str) -> Result<bool> {
        let id = id.into();
        self.group.stream.write(|txn| dead_letter::reject(txn, self.who(), id, reason))
    }

    /// Creates it. Returns `false` if it exists already.
    #[doc(alias = "CREATECONSUMER")]
    pub fn create(&self) -> Result<bool> {
        self.group.stream.write(|txn| group::create_consumer(txn, self.who()))
    }

    /// Creates it if need be, and sets the times that [`ConsumerInfo`](crate::ConsumerInfo) gives.
    /// It is for moving a group here from elsewhere.
    pub fn restore(&self, seen_at: Timestamp, active_at: Option<Timestamp>) -> Result<()> {
        self.group.stream.write(|txn| restore::consumer(txn, self.who(), seen_at, active_at))
    }

    /// Deletes it, and tells how many pending entries it had. The group will not deliver those
    /// again: [`retire`](Self::retire) it if they still need doing.
    #[doc(alias = "DELCONSUMER")]
    pub fn delete(&self) -> Result<u64> {
        self.group.stream.write(|txn| group::delete_consumer(txn, self.who()))
    }

    /// Releases its pending entries to the group and deletes it, in one commit. Tells how many it
    /// had. They keep their delivery counts, and any claim or [`worker`](Self::worker) takes them
    /// at once.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # let ids = orders.append_many([[("n", "1")], [("n", "2")], [("n", "3")]])?;
    /// # let billing = orders.create_group("billing", streamlog::Start::Beginning)?;
    /// # billing.consumer("worker-1").read(streamlog::Read::new())?;
    /// assert_eq!(billing.consumer("worker-1").retire()?, 3);
    /// assert_eq!(billing.info()?.released, 3);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn retire(&self) -> Result<u64> {
        self.group.stream.write(|txn| release::retire(txn, self.who()))
    }

    fn claim_as<T: Claimed>(&self, ids: &[StreamId], options: Claim) -> Result<Vec<T>> {
        self.group.stream.write(|txn| claim::claim(txn, self.who(), ids, &options))
    }

    pub(super) fn who(&self) -> ConsumerKey<'_> {
        ConsumerKey {
            stream: &self.group.stream.name,
            group: &self.group.name,
            consumer: &self.name,
        }
    }
}

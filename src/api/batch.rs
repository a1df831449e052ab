//! Changes to several streams in one commit.

use super::collect_ids;
use super::consumer::Consumer;
use super::group::Group;
use super::store::Store;
use super::stream::Stream;
use super::ticket::Ticket;
use crate::command::Txn;
use crate::command::append::{self, Append, NewEntry};
use crate::command::condition::{self, Condition};
use crate::command::delete::{self, Deletion};
use crate::command::group::ConsumerKey;
use crate::command::idempotency::BatchKey;
use crate::command::trim::{self, Refs, Trim};
use crate::types::{Error, Field, Limit, Name, Result, StreamId};

/// A list of changes that is committed whole or not at all, also through a crash. Each step sees
/// those before it, and if one is refused, all are.
///
/// ```
/// use streamlog::{Entry, Read, Start};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let store = streamlog::Store::open(&dir)?;
/// # let (orders, invoices) = (store.stream("orders"), store.stream("invoices"));
/// # orders.append([("order_id", "1001")])?;
/// # let billing = orders.create_group("billing", Start::Beginning)?;
/// let entries = billing.consumer("worker-1").read(Read::new().count(1))?;
/// let done = store
///     .batch()
///     .append(&invoices, [("order_id", "1001")])
///     .ack(&billing, entries.iter().map(Entry::id))
///     .commit()?;
/// assert_eq!((done.ids.len(), done.acked), (1, 1));
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a batch changes nothing until it is committed"]
pub struct Batch {
    store: Store,
    /// Or why a step could not be added, which `commit` reports.
    steps: Result<Vec<(Name, Step)>>,
    entry_bytes: usize,
}

#[derive(Debug)]
enum Step {
    Append(NewEntry),
    Ack { group: Name, ids: Vec<StreamId> },
    Delete { acking: Option<Name>, ids: Vec<StreamId>, refs: Refs },
    Trim(Trim),
    Require(Condition),
    RequirePending { group: Name, ids: Vec<StreamId> },
    RequireOwned { group: Name, consumer: Name, ids: Vec<StreamId> },
    Idempotent(BatchKey),
}

/// What a [`Batch`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// The ID of each append, in order; for a duplicate, that of the original.
    pub ids: Vec<StreamId>,
    /// How many pending entries were acknowledged.
    pub acked: u64,
    /// How many IDs had the outcome [`Deletion::Deleted`](crate::Deletion::Deleted).
    pub deleted: u64,
    /// How many entries were trimmed.
    pub trimmed: u64,
    /// Whether the batch was [idempotent](Batch::idempotent) and had been committed before. It has
    /// then done nothing, and the other fields are empty.
    pub duplicate: bool,
}

impl Store {
    /// Starts a list of changes to commit together.
    pub fn batch(&self) -> Batch {
        Batch { store: self.clone(), steps: Ok(Vec::new()), entry_bytes: 0 }
    }
}

impl Batch {
    /// Adds [`Stream::append`].
    pub fn append(&mut self, stream: &Stream, fields: impl IntoIterator<Item: Field>) -> &mut Self {
        self.append_with(stream, fields, Append::new())
    }

    /// Adds [`Stream::append_with`].
    pub fn append_with(
        &mut self,
        stream: &Stream,
        fields: impl IntoIterator<Item: Field>,
        options: Append,
    ) -> &mut Self {
        let limits = self.store.engine().options().limits;
        let step = NewEntry::new(fields, options, limits).and_then(|entry| {
            self.entry_bytes = self.entry_bytes.saturating_add(entry.len());
            Limit::Commit.check(self.entry_bytes, limits.commit)?;
            Ok(Step::Append(entry))
        });
        self.push(stream, step)
    }

    /// Adds [`Group::ack`]. Here a group that does not exist is an error, so that work which
    /// cannot be acknowledged is not committed.
    pub fn ack(
        &mut self,
        group: &Group,
        ids: impl IntoIterator<Item: Into<StreamId>>,
    ) -> &mut Self {
        self.push(&group.stream, Ok(Step::Ack { group: group.name.clone(), ids: collect_ids(ids) }))
    }

    /// Adds [`Group::ack_and_delete`]. As for [`ack`](Self::ack), the group must exist.
    pub fn ack_and_delete(
        &mut self,
        group: &Group,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        refs: Refs,
    ) -> &mut Self {
        let acking = Some(group.name.clone());
        self.push(&group.stream, Ok(Step::Delete { acking, ids: collect_ids(ids), refs }))
    }

    /// Adds [`Stream::delete_entries`].
    pub fn delete_entries(
        &mut self,
        stream: &Stream,
        ids: impl IntoIterator<Item: Into<StreamId>>,
    ) -> &mut Self {
        self.delete_entries_with(stream, ids, Refs::Keep)
    }

    /// Adds [`Stream::delete_entries_with`].
    pub fn delete_entries_with(
        &mut self,
        stream: &Stream,
        ids: impl IntoIterator<Item: Into<StreamId>>,
        refs: Refs,
    ) -> &mut Self {
        self.push(stream, Ok(Step::Delete { acking: None, ids: collect_ids(ids), refs }))
    }

    /// Adds [`Stream::trim`].
    pub fn trim(&mut self, stream: &Stream, how: Trim) -> &mut Self {
        self.push(stream, Ok(Step::Trim(how)))
    }

    /// Refuses the batch with [`Error::Conflict`] unless the stream's last generated ID is `id` at
    /// this step. See [`Append::if_last_id`].
    pub fn require_last_id(&mut self, stream: &Stream, id: StreamId) -> &mut Self {
        self.push(stream, Ok(Step::Require(Condition::LastId(id))))
    }

    /// Refuses the batch with [`Error::Conflict`] if the stream exists at this step.
    pub fn require_new(&mut self, stream: &Stream) -> &mut Self {
        self.push(stream, Ok(Step::Require(Condition::New)))
    }

    /// Refuses the batch with [`Error::NotPending`] unless all these entries are pending at this
    /// step. Before an [`ack`](Self::ack), that lets only one of two workers finish an entry.
    pub fn require_pending(
        &mut self,
        group: &Group,
        ids: impl IntoIterator<Item: Into<StreamId>>,
    ) -> &mut Self {
        let step = Step::RequirePending { group: group.name.clone(), ids: collect_ids(ids) };
        self.push(&group.stream, Ok(step))
    }

    /// Refuses the batch with [`Error::NotOwned`] unless `consumer` owns all these entries at this
    /// step. A worker whose job has gone to another then cannot commit its result. Its handler must
    /// then not report success, which would acknowledge the job under its new owner: return the
    /// error, or [`Verdict::Settled`](crate::Verdict::Settled).
    pub fn require_owned(
        &mut self,
        consumer: &Consumer,
        ids: impl IntoIterator<Item: Into<StreamId>>,
    ) -> &mut Self {
        let Consumer { group, name } = consumer;
        let step = Step::RequireOwned {
            group: group.name.clone(),
            consumer: name.clone(),
            ids: collect_ids(ids),
        };
        self.push(&group.stream, Ok(step))
    }

    /// Makes a retry of the whole batch harmless, wherever among its steps this stands: while
    /// `stream` remembers this producer's key, none of them is made or checked, and
    /// [`Committed::duplicate`] tells so. The stream is created if need be, and its
    /// [`Idempotency`](crate::Idempotency) says how long it remembers.
    pub fn idempotent(
        &mut self,
        stream: &Stream,
        producer: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> &mut Self {
        self.push(stream, BatchKey::new(producer.as_ref(), key.as_ref()).map(Step::Idempotent))
    }

    /// Whether it has no steps.
    pub fn is_empty(&self) -> bool {
        self.steps.as_ref().is_ok_and(Vec::is_empty)
    }

    /// Drops its steps, as is needed to reuse it after a failure.
    pub fn clear(&mut self) {
        (self.steps, self.entry_bytes) = (Ok(Vec::new()), 0);
    }

    fn push(&mut self, stream: &Stream, step: Result<Step>) -> &mut Self {
        let foreign = Error::InvalidArgument("a batch cannot change another store's stream");
        let step = if stream.store.is(&self.store) { step } else { Err(foreign) };
        match (&mut self.steps, step) {
            (Ok(steps), Ok(step)) => steps.push((stream.name.clone(), step)),
            (Ok(_), Err(error)) => self.steps = Err(error),
            (Err(_), _) => {}
        }
        self
    }

    /// Commits the steps. Success leaves the batch empty, for reuse; after a failure it is as it
    /// was.
    pub fn commit(&mut self) -> Result<Committed> {
        let steps = self.steps.as_mut().map_err(|error| error.clone())?;
        let committed = commit(&self.store, steps)?;
        steps.clear();
        self.entry_bytes = 0;
        Ok(committed)
    }

    /// [`commit`](Self::commit) for a task: see [`Store::submit`]. It leaves the batch empty, and
    /// the steps are committed even if the ticket is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> streamlog::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    /// # let (orders, borrowed) = (store.stream("orders"), String::from("1001"));
    /// let done = store.batch().append(&orders, [("order_id", &borrowed)]).submit().await?;
    /// assert_eq!(done.ids.len(), 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn submit(&mut self) -> Ticket<Committed> {
        let Self { steps, .. } = std::mem::replace(self, self.store.batch());
        self.store.submit(move |store| commit(store, &steps?))
    }
}

fn commit(store: &Store, steps: &[(Name, Step)]) -> Result<Committed> {
    store.run_append(|txn| {
        let keys = steps.iter().filter_map(|(name, step)| match step {
            Step::Idempotent(key) => Some((name, key)),
            _ => None,
        });
        let mut done = Committed {
            duplicate: keys.clone().any(|(name, key)| key.is_known(txn, name)),
            ..Committed::default()
        };
        if done.duplicate {
            return Ok(done);
        }
        for (name, step) in steps {
            txn.apply_pending()?;
            step.run(txn, name, &mut done)?;
        }
        // Only now, since a step may require the stream to be new.
        for (name, key) in keys {
            txn.apply_pending()?;
            key.remember(txn, name)?;
        }
        Ok(done)
    })
}

impl Step {
    fn run(&self, txn: &mut Txn<'_>, name: &Name, done: &mut Committed) -> Result<()> {
        match self {
            Self::Append(entry) => {
                let appended = append::append(txn, name, entry)?;
                done.ids.push(appended.id);
                done.trimmed += appended.trimmed;
            }
            Self::Ack { group, ids } => {
                txn.group(name, group)?;
                done.acked += delete::ack(txn, name, group, ids);
            }
            Self::Delete { acking, ids, refs } => {
                acking.as_ref().map(|group| txn.group(name, group)).transpose()?;
                let outcomes = delete::delete(txn, name, acking.as_ref(), ids, *refs)?;
                done.deleted += delete::count(&outcomes);
                let pending = outcomes.iter().filter(|&&outcome| outcome != Deletion::NotFound);
                done.acked += if acking.is_some() { pending.count() as u64 } else { 0 };
            }
            Self::Require(condition) => condition.check(name, txn.stream(name))?,
            Self::RequirePending { group, ids } => condition::check_pending(txn, name, group, ids)?,
            Self::RequireOwned { group, consumer, ids } => {
                condition::check_owned(txn, ConsumerKey { stream: name, group, consumer }, ids)?
            }
            Self::Idempotent(_) => {}
            Self::Trim(how) => done.trimmed += trim::trim(txn, name, how)?,
        }
        Ok(())
    }
}

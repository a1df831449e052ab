//! Raft's state machine: it puts proposals together, and hands them to the store.

use super::ending::Ending;
use super::local::Local;
use super::log::Log;
use super::types::{Entry, LogId, Members, Part, Position, Term, Types};
use crate::api::store::Store;
use crate::types::numbers::{Seq, WriterId};
use crate::types::{Error, Result};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

pub(super) type Raft = openraft::Raft<Types, Machine>;

/// A snapshot is a position, and the store as it is at any time from then on. So making one copies
/// nothing, and a backup is made only for a node that needs it.
pub(super) struct SnapshotData {
    pub position: Position,
    /// `None` if it has been received, and waits in [`Local::incoming`].
    pub source: Option<Arc<Local>>,
}

#[derive(Clone)]
pub(super) struct Machine {
    local: Arc<Local>,
    log: Log,
    ending: Ending,
    /// Its lock is held for any change to `local`.
    applier: Arc<Mutex<Applier>>,
}

pub(super) struct Applier {
    local: Arc<Local>,
    /// Never among the parts of a proposal.
    position: Position,
    /// The parts so far.
    proposal: Vec<u8>,
}

impl Applier {
    pub fn new(local: Arc<Local>, position: Position) -> Result<Self> {
        if local.now().seq() < position.seq {
            let why = "the store is older than its Raft log; replace this node with a new one";
            return Err(Error::InvalidArgument(why));
        }
        Ok(Self { local, position, proposal: Vec::new() })
    }

    /// Any entry but the next part ends a proposal, which then has no effect on any node.
    pub fn apply(&mut self, Entry { log_id, payload }: Entry) -> Result<()> {
        let mut proposal = std::mem::take(&mut self.proposal);
        match payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.position.members = StoredMembership::new(Some(log_id), members);
            }
            EntryPayload::Normal(Part { term, after, offset, is_last, bytes }) => {
                proposal.truncate(if offset == 0 { 0 } else { usize::MAX });
                let follows = (after, offset) == (self.position.seq, proposal.len() as u64);
                if follows && term == Term(log_id.leader_id.term) {
                    proposal.extend_from_slice(&bytes);
                    if !is_last {
                        self.proposal = proposal;
                        return Ok(());
                    }
                    self.position.seq = self.commit(log_id, after, &proposal)?;
                }
            }
        }
        self.position.applied = Some(log_id);
        Ok(())
    }

    fn commit(&self, entry: LogId, after: Seq, commits: &[u8]) -> Result<Seq> {
        let now = self.local.now();
        let Some(tenure) = now.tenure.as_ref().filter(|own| own.term.0 == entry.leader_id.term)
        else {
            self.local.follow()?;
            return self.local.apply(after, commits);
        };
        // They are this leader's own, so the store has them all.
        let last = self.local.apply(after, commits)?;
        tenure.index.store(entry.index, Release);
        tenure.confirmed.store(last.0, Release);
        now.replication()?.confirm(last);
        Ok(last)
    }
}

impl Machine {
    pub fn new(local: Arc<Local>, log: Log, ending: Ending) -> Result<Self> {
        let applier = Applier::new(Arc::clone(&local), log.state().position)?;
        Ok(Self { local, log, ending, applier: Arc::new(Mutex::new(applier)) })
    }

    /// Runs `change` on a thread that may wait for the disk.
    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Applier) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let mut applier = Arc::clone(&self.applier).lock_owned().await;
        self.ending.if_failed(spawn_blocking(move || change(&mut applier)).await?)
    }

    /// Begins a tenure, unless another leader's entry has followed `blank`, which is this one's own.
    pub async fn lead(&self, blank: LogId, writer: WriterId, room: u64) -> io::Result<()> {
        self.change(move |Applier { local, position, .. }| match position.applied {
            Some(applied) if applied.leader_id != blank.leader_id => Ok(()),
            _ if local.now().seq() != position.seq => {
                Err(Error::Internal("the store has commits that the cluster has not made"))
            }
            _ => local.lead((Term(blank.leader_id.term), blank.index), writer, room),
        })
        .await
    }

    pub async fn follow(&self) -> io::Result<()> {
        self.change(|applier| applier.local.follow()).await
    }

    async fn save(&self, position: Position) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let saved = self.log.update(|state| {
            if state.position.applied <= position.applied {
                state.position = position.clone();
            }
        });
        saved.await.map(|()| self.snapshot(position))
    }

    fn snapshot(&self, position: Position) -> SnapshotOf<Types, SnapshotData> {
        let source = Some(Arc::clone(&self.local));
        Snapshot { meta: position.meta(), snapshot: SnapshotData { position, source } }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let position = self.applier.lock().await.position.clone();
        // Sync first: the log is purged up to the position.
        loop {
            let (store, seq): (Store, _) = (self.local.now().store, position.seq);
            match spawn_blocking(move || store.engine().journal().wait_durable(seq)).await? {
                // It is being opened again.
                Err(Error::Closed) if !self.ending.has_begun() => {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                synced => break self.ending.if_failed(synced)?,
            }
        }
        self.save(position).await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Members)> {
        let Position { applied, members, .. } = self.applier.lock().await.position.clone();
        Ok((applied, members))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        let last_term = entries.last().map(|(entry, _)| Term(entry.log_id.leader_id.term));
        let apply = move |applier: &mut Applier| {
            entries.into_iter().try_for_each(|(entry, responder)| {
                applier.apply(entry)?;
                responder.into_iter().for_each(|responder| responder.send(()));
                Ok(())
            })
        };
        let mut applier = self.applier.lock().await;
        // A leader only notes that its commits are confirmed, which is not worth a thread.
        if self
            .local
            .serving
            .borrow()
            .tenure
            .as_ref()
            .is_some_and(|own| Some(own.term) == last_term)
        {
            self.ending.if_failed(apply(&mut applier))?;
            // So that other processes, such as a backup, see all that it has acknowledged.
            let written =
                self.local.now().store.engine().journal().try_wait_written(applier.position.seq);
            return self.ending.if_failed(written.unwrap_or(Ok(())));
        }
        drop(applier);
        self.change(apply).await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        data: SnapshotData,
    ) -> io::Result<()> {
        let SnapshotData { position, source } = data;
        let installed = position.clone();
        self.change(move |applier| {
            if let Some(source) = source {
                source.now().store.backup(applier.local.incoming()?.root)?;
            }
            applier.local.install()?;
            *applier = Applier::new(Arc::clone(&applier.local), installed)?;
            Ok(())
        })
        .await?;
        self.save(position).await.map(drop)
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        let position = self.log.state().position;
        Ok(position.applied.is_some().then(|| self.snapshot(position)))
    }
}

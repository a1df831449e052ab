//! The Raft log as openraft uses it: the newest entries in memory, and a thread that writes and syncs.

use super::ending::Ending;
use super::log_store::{Change, LogStore};
use super::types::{DiskId, Entry, LogId, NodeId, NodeState, Types, Vote};
use crate::engine::Host;
use crate::fs::dir::Dir;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{MAX_NUMBER, Offset};
use crate::types::{Error, Options, Result};
use crossbeam_channel::{Receiver, Sender};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

/// For entries that have been written.
const CACHE_BYTES: u64 = 8 << 20;
/// About the most in one request to a follower.
const REQUEST_BYTES: u64 = 2 << 20;
/// The log's size is noted each time that it has grown by this.
const MARK_BYTES: u64 = 32 << 10;
const FULL_DISK_DELAY: Duration = Duration::from_millis(200);

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub(super) struct Log {
    inner: Arc<Inner>,
    /// The writer ends when the last of these is dropped.
    queue: Sender<(Vec<Change>, Done)>,
}

struct Inner {
    disk: LogStore,
    dir: Dir,
    ending: Ending,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    state: NodeState,
    last: Option<LogId>,
    /// The newest entries, with all that are not written yet.
    cache: VecDeque<Entry>,
    cached_bytes: u64,
    /// How much has been appended, and what that was after some of the entries.
    bytes: u64,
    marks: VecDeque<(u64, u64)>,
    purged_bytes: u64,
}

fn size(entry: &Entry) -> u64 {
    let payload =
        if let EntryPayload::Normal(part) = &entry.payload { part.bytes.len() } else { 0 };
    (size_of::<Entry>() + payload) as u64
}

impl Memory {
    fn count(&mut self, entry: &Entry) {
        (self.last, self.bytes) = (Some(entry.log_id), self.bytes + size(entry));
        if self.bytes - self.marks.back().map_or(self.purged_bytes, |(_, at)| *at) >= MARK_BYTES {
            self.marks.push_back((entry.log_id.index, self.bytes));
        }
    }

    fn uncache(&mut self, is_unwanted: impl Fn(&Self, &Entry) -> bool) {
        while let Some(entry) = self.cache.front().filter(|entry| is_unwanted(self, entry)) {
            self.cached_bytes -= size(entry);
            self.cache.pop_front();
        }
    }
}

/// Small enough for a disk of this `capacity`.
pub(super) fn options_for(capacity: u64) -> Options {
    let size = (capacity / 64).clamp(256 << 10, 16 << 20) as usize;
    Options::new().journal_size(size).segment_size(size * 2).tail_budget(size).map_segments(false)
}

impl Log {
    /// `node` is for a log that is new.
    pub fn open(dir: &Dir, node: NodeId, options: Options, ending: Ending) -> Result<Self> {
        let (mut memory, host) = (Memory::default(), Host::real(&dir.raft_log())?);
        let (disk, state) = LogStore::open(host, options, |entry| memory.count(entry))?;
        let new = || NodeState {
            node,
            disk: DiskId(dir.fs.salt().0 % MAX_NUMBER),
            ..NodeState::default()
        };
        memory.state = state.clone().unwrap_or_else(new);
        if state.is_none() {
            disk.write(&Change::State(memory.state.clone().into()))?;
        }
        memory.last = memory.last.or(memory.state.purged);
        let inner = Arc::new(Inner { disk, dir: dir.clone(), ending, memory: Mutex::new(memory) });
        let ((queue, jobs), writer) = (crossbeam_channel::unbounded(), Arc::clone(&inner));
        let thread = thread::Builder::new().name("streamlog-raftlog".into());
        thread.spawn(move || writer.keep_writing(&jobs)).during("start a thread for", &dir.root)?;
        Ok(Self { inner, queue })
    }

    pub fn disk(&self) -> &LogStore {
        &self.inner.disk
    }

    pub fn state(&self) -> NodeState {
        self.inner.memory.lock().state.clone()
    }

    pub fn last(&self) -> Option<LogId> {
        self.inner.memory.lock().last
    }

    /// Roughly its size.
    pub fn bytes(&self) -> u64 {
        let memory = self.inner.memory.lock();
        memory.bytes - memory.purged_bytes
    }

    /// The last index to purge, so that about `kept` bytes are left.
    pub fn purge_point(&self, kept: u64) -> Option<u64> {
        let memory = self.inner.memory.lock();
        let beyond = memory.marks.iter().take_while(|(_, at)| memory.bytes - at >= kept);
        beyond.last().map(|(index, _)| *index)
    }

    /// Ready once it is durable, with all before it.
    fn submit(&self, change: Change) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, result) = tokio::sync::oneshot::channel();
        drop(self.queue.send((vec![change], Box::new(move |result| drop(done.send(result))))));
        async { result.await.map_err(io::Error::other)? }
    }

    pub fn update<F: FnOnce(&mut NodeState)>(
        &self,
        change: F,
    ) -> impl Future<Output = io::Result<()>> + use<F> {
        // Under the lock, so that states are written in their order.
        let mut memory = self.inner.memory.lock();
        change(&mut memory.state);
        let purged = memory.state.purged;
        memory.last = memory.last.filter(|last| last.index >= purged.next_index()).or(purged);
        memory.uncache(|_, entry| entry.log_id.index < purged.next_index());
        while let Some((_, at)) =
            memory.marks.pop_front_if(|(index, _)| *index < purged.next_index())
        {
            memory.purged_bytes = at;
        }
        self.submit(Change::State(memory.state.clone().into()))
    }

    /// Stops after the entry that brings it to `most` bytes.
    async fn read(&self, indexes: Range<u64>, most: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let fits = move |entry: &Entry| {
            bytes += size(entry);
            bytes - size(entry) < most
        };
        let (older, newer) = {
            let memory = self.inner.memory.lock();
            let start = indexes.start.max(memory.state.purged.next_index());
            let first_cached =
                memory.cache.front().map_or(memory.last.next_index(), |e| e.log_id.index);
            let cached = memory.cache.iter().skip(start.saturating_sub(first_cached) as usize);
            let cached = cached.take_while(|entry| entry.log_id.index < indexes.end).cloned();
            (start..indexes.end.min(first_cached), Vec::from_iter(cached.take_while(fits)))
        };
        if older.is_empty() {
            return Ok(newer);
        }
        let inner = Arc::clone(&self.inner);
        let read = move || {
            let (mut fits, all) = (fits, inner.disk.read(older)?.chain(newer.into_iter().map(Ok)));
            all.take_while(|entry| entry.as_ref().map_or(true, &mut fits)).collect()
        };
        self.inner.ending.if_failed(tokio::task::spawn_blocking(read).await?)
    }

    /// Holds `bytes` of the disk back, so that acknowledgements and trims can still be replicated
    /// after something else has filled it.
    pub fn hold_reserve(&self, bytes: u64) -> Result<()> {
        let (dir, path) = (&self.inner.dir, self.inner.reserve());
        if dir.exists(&path)? {
            return Ok(());
        }
        let allocated = dir.create(path.clone())?.file.allocate(Offset(0), Offset(bytes));
        // A file that stayed would pass for the reserve.
        allocated.inspect_err(|_| drop(dir.remove(&path))).during("grow", &path)
    }
}

impl Inner {
    fn reserve(&self) -> std::path::PathBuf {
        self.dir.raft().join("reserve")
    }

    fn keep_writing(&self, queue: &Receiver<(Vec<Change>, Done)>) {
        let mut failure = None;
        while let Ok(first) = queue.recv() {
            let (changes, done): (Vec<_>, Vec<_>) =
                [first].into_iter().chain(queue.try_iter()).unzip();
            let changes = Vec::from_iter(changes.into_iter().flatten());
            // Nothing may follow a change that is missing.
            failure = failure.or_else(|| self.write(&changes).err());
            let result = || self.ending.if_failed(failure.clone().map_or(Ok(()), Err));
            done.into_iter().for_each(|done| done(result()));
            if let Some(Change::Append(last)) =
                changes.iter().rfind(|c| matches!(c, Change::Append(_)))
            {
                self.memory.lock().uncache(|memory, entry| {
                    memory.cached_bytes > CACHE_BYTES && entry.log_id <= last.log_id
                });
            }
        }
    }

    fn write(&self, changes: &[Change]) -> Result<()> {
        let write = |change: &Change| loop {
            match self.disk.write(change) {
                Err(error) if error.is_disk_full() && !self.ending.has_begun() => {
                    self.make_room(&error)?
                }
                written => return written,
            }
        };
        let written = self.disk.store.pipeline(|| changes.iter().try_for_each(write));
        fault_point!(RaftLogSync, written.wait(), Ok(()))
    }

    fn make_room(&self, error: &Error) -> Result<()> {
        if self.dir.exists(&self.reserve())? {
            tracing::error!(%error, "the disk is full, so the Raft log uses its reserve");
            return self.dir.remove(&self.reserve());
        }
        thread::sleep(FULL_DISK_DELAY);
        Ok(())
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, REQUEST_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.inner.memory.lock().state.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.inner.memory.lock();
        Ok(LogState { last_purged_log_id: memory.state.purged, last_log_id: memory.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.update(|state| state.vote = Some(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let (mut memory, mut changes) = (self.inner.memory.lock(), Vec::new());
        for entry in entries {
            memory.count(&entry);
            memory.cached_bytes += size(&entry);
            memory.cache.push_back(entry.clone());
            changes.push(Change::Append(entry));
        }
        let job = (changes, Box::new(move |result| flushed.io_completed(result)) as Done);
        self.queue.send(job).map_err(|_| io::Error::other(Error::Closed))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.submit(Change::Truncate(last.next_index())).await?;
        let memory = &mut *self.inner.memory.lock();
        memory.cache.retain(|entry| entry.log_id.index < last.next_index());
        memory.marks.retain(|(index, _)| *index < last.next_index());
        memory.cached_bytes = memory.cache.iter().map(size).sum();
        if memory.last.next_index() > last.next_index() {
            memory.last = last.or(memory.state.purged);
        }
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.update(|state| state.purged = Some(last)).await
    }
}

//! What a cluster node's journal knows of the other nodes. The leader applies a commit at once, but
//! neither reports nor writes it until a majority has *confirmed* it. So a restart never replays
//! what the cluster has discarded.

use crate::types::numbers::Seq;
use crate::types::{Error, Result, callback};
use parking_lot::{Condvar, Mutex};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

/// Consecutive commits, each as `bytes`.
#[derive(Default)]
pub(crate) struct Commits {
    /// The commit that the first follows.
    pub after: Seq,
    pub last: Seq,
    pub bytes: Vec<u8>,
}

pub(crate) struct Replication {
    /// It changes only under the state lock.
    is_leading: AtomicBool,
    confirmed: AtomicU64,
    /// How many more bytes of appends the nodes have space for.
    room: AtomicU64,
    waits: Mutex<Waits>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Waits {
    tasks: Vec<(Seq, Waker)>,
    /// Whether somebody has begun to wait since the proposer last looked.
    is_wanted: bool,
    proposer: Option<Waker>,
    is_abandoned: bool,
}

impl Waits {
    /// Waking the proposer only now lets the commits of one pipeline share a proposal.
    fn want(&mut self) {
        self.is_wanted = true;
        self.proposer.take().into_iter().for_each(Waker::wake);
    }
}

impl Replication {
    pub(super) fn new(confirmed: Seq) -> Self {
        let (is_leading, room, waits, has_changed) = Default::default();
        Self { is_leading, confirmed: confirmed.0.into(), room, waits, has_changed }
    }

    #[inline]
    pub fn is_leading(&self) -> bool {
        self.is_leading.load(Relaxed)
    }

    #[inline]
    pub fn confirmed(&self) -> Seq {
        Seq(self.confirmed.load(Acquire))
    }

    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.room.load(Relaxed) >= len as u64
    }

    pub(super) fn take_room(&self, len: usize) {
        self.room.update(Relaxed, Relaxed, |room| room.saturating_sub(len as u64));
    }

    fn verdict(&self, seq: Seq, waits: &Waits) -> Option<Result<()>> {
        match self.confirmed() >= seq {
            true => Some(Ok(())),
            false => waits.is_abandoned.then(|| Err(Error::ReadOnly.fatal())),
        }
    }

    pub fn wait(&self, seq: Seq) -> Result<()> {
        let mut waits = self.waits.lock();
        loop {
            if let Some(verdict) = self.verdict(seq, &waits) {
                return verdict;
            }
            waits.want();
            self.has_changed.wait(&mut waits);
        }
    }

    pub fn poll(&self, seq: Seq, waker: &Waker) -> Poll<Result<()>> {
        let mut waits = self.waits.lock();
        if let Some(verdict) = self.verdict(seq, &waits) {
            return Poll::Ready(verdict);
        }
        waits.tasks.push((seq, waker.clone()));
        waits.want();
        Poll::Pending
    }
}

/// The cluster's side.
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
impl Replication {
    pub(super) fn set_leading(&self, is_leading: bool) {
        self.is_leading.store(is_leading, Relaxed);
    }

    pub fn set_room(&self, bytes: u64) {
        self.room.store(bytes, Relaxed);
    }

    /// Ready once somebody has begun to wait for a commit.
    pub fn poll_wanted(&self, waker: &Waker) -> Poll<()> {
        let mut waits = self.waits.lock();
        waits.proposer = Some(waker.clone());
        if std::mem::take(&mut waits.is_wanted) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn confirm(&self, seq: Seq) {
        self.confirmed.fetch_max(seq.0, Release);
        self.wake();
    }

    /// Has those who wait hear that the outcome is unknown.
    pub(super) fn abandon(&self) {
        self.waits.lock().is_abandoned = true;
        self.wake();
    }

    fn wake(&self) {
        let mut waits = self.waits.lock();
        let until = if waits.is_abandoned { Seq(u64::MAX) } else { self.confirmed() };
        let tasks = Vec::from_iter(waits.tasks.extract_if(.., |(seq, _)| *seq <= until));
        drop(waits);
        self.has_changed.notify_all();
        tasks.into_iter().for_each(|(_, task)| callback::wake(task));
    }
}

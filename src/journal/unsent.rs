//! The commits that a store's remote has not been sent yet. They are kept in memory, so that a slow
//! bucket holds on to no disk space.

use crate::format::bucket::{put_commit, read_commit};
use crate::format::codec::Reader;
use crate::types::Timestamp;
use crate::types::numbers::Seq;
use crate::types::time::Clock;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// Commits are kept in pieces of about this size, so that taking them copies little under the lock.
const PIECE: usize = 128 << 10;
/// The most that is taken at once, unless one commit is larger.
const BATCH: usize = 8 << 20;
/// A commit's time and length.
const MOST_OVERHEAD: usize = 20;

/// Consecutive commits, as the log in the bucket holds them.
#[derive(Default)]
pub(crate) struct Batch {
    /// The commit that its first follows.
    pub after: Seq,
    /// If commits before it have been dropped, the last time that none of them had been made.
    pub gap: Option<Timestamp>,
    /// Each with its last commit.
    pieces: VecDeque<(Vec<u8>, Seq)>,
    pub bytes: usize,
}

impl Batch {
    pub fn empty(after: Seq) -> Self {
        Self { after, ..Self::default() }
    }

    pub fn last(&self) -> Seq {
        self.pieces.back().map_or(self.after, |(_, last)| *last)
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.gap.is_none()
    }

    /// The time of its oldest commit, dropped ones included.
    pub fn since(&self) -> Option<Timestamp> {
        self.gap.or_else(|| Reader(&self.pieces.front()?.0).time())
    }

    pub fn last_time(&self) -> Option<Timestamp> {
        let mut reader = Reader(&self.pieces.back()?.0);
        std::iter::from_fn(|| read_commit(&mut reader)).last().map(|(time, _)| time)
    }

    pub fn into_pieces(self) -> Vec<Vec<u8>> {
        self.pieces.into_iter().map(|(piece, _)| piece).collect()
    }
}

pub(crate) struct Unsent {
    clock: Arc<dyn Clock>,
    limit: usize,
    all: Mutex<Batch>,
}

impl Unsent {
    pub fn new(after: Seq, limit: usize, clock: Arc<dyn Clock>) -> Self {
        Self { clock, limit, all: Mutex::new(Batch::empty(after)) }
    }

    pub(super) fn push(&self, seq: Seq, effects: &[u8]) {
        let (now, all) = (self.clock.now(), &mut *self.all.lock());
        let most = effects.len() + MOST_OVERHEAD;
        if all.bytes + most > self.limit {
            let before =
                |time: Timestamp| Timestamp::from_millis(time.as_millis().saturating_sub(1));
            let gap = all.gap.unwrap_or(before(all.since().unwrap_or(now)));
            return *all = Batch { after: seq, gap: Some(gap), ..Batch::default() };
        }
        if all.pieces.back().is_none_or(|(piece, _)| piece.capacity() - piece.len() < most) {
            all.pieces.back_mut().into_iter().for_each(|(piece, _)| piece.shrink_to_fit());
            all.pieces.push_back((Vec::with_capacity(most.max(PIECE)), seq));
        }
        if let Some((piece, last)) = all.pieces.back_mut() {
            let before = piece.len();
            put_commit(piece, now, effects);
            (*last, all.bytes) = (seq, all.bytes + piece.len() - before);
        }
    }

    /// Takes the oldest commits, up to `durable` at the most.
    pub fn take(&self, durable: Seq) -> Option<Batch> {
        let all = &mut *self.all.lock();
        let mut batch = Batch {
            after: Some(all.after).filter(|&after| after <= durable)?,
            gap: all.gap.take(),
            ..Batch::default()
        };
        while batch.bytes < BATCH
            && batch.last() < durable
            && let Some((mut piece, last)) = all.pieces.pop_front()
        {
            if last > durable {
                let mut rest = Reader(&piece);
                (0..durable - batch.last()).for_each(|_| _ = read_commit(&mut rest));
                let taken = piece.len() - rest.0.len();
                all.pieces.push_front((piece.split_off(taken), last));
            }
            batch.bytes += piece.len();
            batch.pieces.push_back((piece, last.min(durable)));
        }
        (all.after, all.bytes) = (batch.last(), all.bytes - batch.bytes);
        Some(batch)
    }

    /// The time of the oldest commit, if there is one.
    pub fn since(&self) -> Option<Timestamp> {
        self.all.lock().since()
    }

    /// Whether it has so much that waiting for more would gain nothing.
    pub fn is_urgent(&self) -> bool {
        self.all.lock().bytes >= BATCH.min(self.limit / 4).max(1)
    }
}

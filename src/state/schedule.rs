//! When each of a stream's scheduled entries is due.
//!
//! The entries lie in a hidden stream that has this, so they are stored like any others, and no
//! rule of their owner touches them. An entry's ID there is its token.

use super::paged_set::PagedSet;
use crate::types::numbers::StreamNo;
use crate::types::{StreamId, Timestamp};
use std::sync::OnceLock;

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    /// The stream that gets the entries.
    pub owner: StreamNo,
    by_token: PagedSet<(StreamId, Timestamp)>,
    /// A schedule from a checkpoint gets this only after the journal's replay, since sorting all at
    /// once is far quicker.
    by_due: OnceLock<PagedSet<(Timestamp, StreamId)>>,
}

impl Schedule {
    pub(super) fn new(owner: StreamNo) -> Self {
        Self { by_due: PagedSet::default().into(), ..Self::unindexed(owner) }
    }

    pub(super) fn unindexed(owner: StreamNo) -> Self {
        Self { owner, by_token: PagedSet::default(), by_due: OnceLock::new() }
    }

    pub(super) fn build_index(&self) {
        self.by_due();
    }

    fn by_due(&self) -> &PagedSet<(Timestamp, StreamId)> {
        self.by_due.get_or_init(|| self.by_token.iter().map(|(token, due)| (due, token)).collect())
    }

    pub fn len(&self) -> u64 {
        self.by_token.len()
    }

    pub fn due_of(&self, token: StreamId) -> Option<Timestamp> {
        self.by_token
            .next((token, Timestamp::default()))
            .filter(|(found, _)| *found == token)
            .map(|(_, due)| due)
    }

    /// `None` too while it has no index.
    pub fn first(&self) -> Option<(Timestamp, StreamId)> {
        self.by_due.get()?.next(Default::default())
    }

    /// Soonest first, and among equals in the order of scheduling.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, StreamId)> {
        self.by_due().iter()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (StreamId, Option<Timestamp>)> {
        self.by_token.iter().map(|(token, due)| (token, Some(due)))
    }

    pub(super) fn set(&mut self, token: StreamId, due: Option<Timestamp>) {
        if let Some(before) = self.due_of(token) {
            self.by_token.remove((token, before));
            self.by_due.get_mut().into_iter().for_each(|by_due| by_due.remove((before, token)));
        }
        if let Some(due) = due {
            self.by_token.insert((token, due));
            self.by_due.get_mut().into_iter().for_each(|by_due| by_due.insert((due, token)));
        }
    }
}

//! When each of a stream's scheduled entries is due.
//!
//! The entries lie in a hidden stream that has this, so they are stored like any others, and no rule of their owner
//! touches them. An entry's ID there is its token.

use super::paged_set::PagedSet;
use crate::types::numbers::StreamNo;
use crate::types::{StreamId, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    /// The stream that gets the entries.
    pub owner: StreamNo,
    by_token: PagedSet<(StreamId, Timestamp)>,
    by_due: PagedSet<(Timestamp, StreamId)>,
}

impl Schedule {
    pub(super) fn new(owner: StreamNo) -> Self {
        Self { owner, by_token: PagedSet::default(), by_due: PagedSet::default() }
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

    pub fn first(&self) -> Option<(Timestamp, StreamId)> {
        self.by_due.next(Default::default())
    }

    /// Soonest first, and among equals in the order of scheduling.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, StreamId)> {
        self.by_due.iter()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (StreamId, Option<Timestamp>)> {
        self.by_token.iter().map(|(token, due)| (token, Some(due)))
    }

    pub(super) fn set(&mut self, token: StreamId, due: Option<Timestamp>) {
        if let Some(before) = self.due_of(token) {
            self.by_token.remove((token, before));
            self.by_due.remove((before, token));
        }
        if let Some(due) = due {
            self.by_token.insert((token, due));
            self.by_due.insert((due, token));
        }
    }
}

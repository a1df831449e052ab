//! Changes that are not worth a commit, because a crash may undo them without harm.

use super::catalog::State;
use super::held::Held;
use crate::types::numbers::StreamNo;
use crate::types::{Name, Timestamp};
use std::sync::Arc;

pub(crate) enum Note {
    /// A consumer asked for entries, and got none. The next checkpoint stores the time.
    Seen {
        group: Name,
        consumer: Name,
        at: Timestamp,
    },
    Held(Held),
}

impl State {
    pub fn note(&mut self, no: StreamNo, note: Note) {
        self.has_unsaved_notes |= matches!(note, Note::Seen { .. });
        self.edit(no, |stream| match note {
            Note::Held(held) => stream.held = Some(Arc::new(held)),
            Note::Seen { group, consumer, at } => {
                let group = stream.groups.get_mut(&group).map(Arc::make_mut);
                if let Some(consumer) = group.and_then(|group| group.consumers.get_mut(&consumer)) {
                    consumer.seen = at;
                }
            }
        });
    }
}

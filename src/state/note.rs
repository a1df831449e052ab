//! Changes that are not worth a commit, because a crash may undo them without harm.

use super::catalog::State;
use super::held::Held;
use super::missed::Trims;
use crate::types::numbers::StreamNo;
use crate::types::{Name, Timestamp};
use std::sync::Arc;

/// A consumer asked for entries, and got none. The next checkpoint stores the time.
#[derive(Clone)]
pub(crate) struct Seen {
    pub group: Name,
    pub consumer: Name,
    pub at: Timestamp,
}

pub(crate) enum Note {
    Seen(Seen),
    Held(Held),
    Trims(Trims),
}

impl State {
    /// Notes `seen`, unless the consumer has gone or has been seen since.
    pub fn raise_seen(&mut self, stream: &Name, seen: Seen) {
        let Some(stream) = self.by_name(stream) else { return };
        let consumer =
            stream.groups.get(&seen.group).and_then(|group| group.consumers.get(&seen.consumer));
        if consumer.is_some_and(|consumer| consumer.seen < seen.at) {
            self.note(stream.no, Note::Seen(seen));
        }
    }

    pub fn note(&mut self, no: StreamNo, note: Note) {
        self.has_unsaved_notes |= matches!(note, Note::Seen(_));
        self.edit(no, |stream| match note {
            Note::Held(held) => stream.extras_mut().held = Some(Arc::new(held)),
            Note::Trims(Trims { read_below, may_be_missed, .. }) => {
                let trims = &mut stream.extras_mut().trims;
                (trims.read_below, trims.may_be_missed) = (read_below, may_be_missed);
            }
            Note::Seen(Seen { group, consumer, at }) => {
                if let Some(consumer) = stream.groups.consumer_mut(&group, &consumer) {
                    consumer.seen = at;
                }
            }
        });
    }
}

//! Who waits for which stream.
//!
//! Readers that compete for the same entries stand in one queue. If its first finds nothing, neither
//! would the others, so a change wakes only the first, and each that is served wakes the next.

use super::read::{Cause, Interest, WaiterNo};
use crate::state::Touch;
use crate::types::{Name, Timestamp};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

#[derive(Default)]
struct OfStream {
    queues: BTreeMap<Interest, BTreeSet<WaiterNo>>,
    /// Whether a consumer has been deleted. As in Redis, being woken creates it again.
    wakes_all_next: bool,
    /// When Redis would last have woken all readers, and the newest that there was then.
    woken: Option<(Timestamp, WaiterNo)>,
}

#[derive(Default)]
pub(super) struct WaitQueues(HashMap<Name, OfStream>);

impl WaitQueues {
    pub fn join(&mut self, stream: &Name, interest: &Interest, no: WaiterNo) {
        self.0
            .entry(stream.clone())
            .or_default()
            .queues
            .entry(interest.clone())
            .or_default()
            .insert(no);
    }

    pub fn leave(&mut self, stream: &Name, interest: &Interest, no: WaiterNo) {
        let Some(OfStream { queues, .. }) = self.0.get_mut(stream) else { return };
        if queues.get_mut(interest).is_some_and(|queue| queue.remove(&no) && queue.is_empty()) {
            queues.remove(interest);
        }
        if queues.is_empty() {
            self.0.remove(stream);
        }
    }

    /// The reader that competes with `no` for the stream's entries, and came next after it.
    pub fn behind(&self, stream: &Name, interest: &Interest, no: WaiterNo) -> Option<WaiterNo> {
        let queue =
            self.0.get(stream)?.queues.get(interest).filter(|_| *interest != Interest::Plain)?;
        queue.range((Excluded(no), Unbounded)).next().copied()
    }

    pub fn streams(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn readers(&self, stream: &Name) -> impl Iterator<Item = WaiterNo> {
        self.0
            .get(stream)
            .into_iter()
            .flat_map(|of_stream| of_stream.queues.values())
            .flatten()
            .copied()
    }

    /// When a change to the stream last concerned this reader, whether or not it was woken.
    pub fn concerned_at(&self, stream: &Name, no: WaiterNo) -> Option<Timestamp> {
        self.0.get(stream)?.woken.filter(|(_, newest)| no <= *newest).map(|(at, _)| at)
    }

    /// Calls `wake` for the readers that must look at a change.
    pub fn concerned(
        &mut self,
        stream: &Name,
        (touch, now): (&Touch, Timestamp),
        mut wake: impl FnMut(WaiterNo, Cause),
    ) {
        let Some(OfStream { queues, wakes_all_next, woken }) = self.0.get_mut(stream) else {
            return;
        };
        let (cause, is_for_all) = match touch {
            Touch::Content => return,
            Touch::Consumers => return *wakes_all_next = true,
            Touch::Pending | Touch::Ruled(_) => (Cause::Check, false),
            Touch::Entries | Touch::Released => (Cause::Wake, std::mem::take(wakes_all_next)),
            Touch::Replaced | Touch::Groups => (Cause::Wake, true),
        };
        if cause == Cause::Wake {
            *woken = queues.values().filter_map(BTreeSet::last).max().map(|newest| (now, *newest));
        }
        let is_concerned = |interest: &Interest| match (touch, interest) {
            (Touch::Ruled(group), Interest::Group { name, .. }) => group == name,
            _ => cause == Cause::Wake || interest.claims(),
        };
        for (interest, queue) in queues.iter().filter(|(interest, _)| is_concerned(interest)) {
            let count = if is_for_all || *interest == Interest::Plain { usize::MAX } else { 1 };
            queue.iter().take(count).for_each(|&no| wake(no, cause));
        }
    }
}

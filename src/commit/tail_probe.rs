//! Tells a task where a stream ended when it asked, without its waiting for the state lock: the
//! next command to get that lock looks it up first.

use crate::state::State;
use crate::types::{Name, StreamId, Timestamp};
use crossbeam_queue::SegQueue;
use std::sync::{Arc, OnceLock};

/// It is set once any later command has run outside a transaction.
pub(crate) type TailProbe = Arc<OnceLock<StreamId>>;

#[derive(Default)]
pub(super) struct TailProbes(SegQueue<(Name, TailProbe)>);

impl TailProbes {
    pub fn add(&self, stream: &Name) -> TailProbe {
        let probe = TailProbe::default();
        self.0.push((stream.clone(), Arc::clone(&probe)));
        probe
    }

    #[inline]
    pub fn set_all(&self, state: &State, now: Timestamp) {
        // Popping costs a memory fence, even if there is nothing.
        while !self.0.is_empty()
            && let Some((name, probe)) = self.0.pop()
        {
            let stream = state.by_name(&name).filter(|stream| !stream.has_expired(now));
            probe.get_or_init(|| stream.map_or(StreamId::MIN, |s| s.counters.last_id));
        }
    }
}

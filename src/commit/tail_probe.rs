//! Tells a task where a stream ended when it asked, without its waiting for the state lock: the
//! next command to get that lock looks it up first.

use crate::engine::Engine;
use crate::state::State;
use crate::types::{Name, StreamId};
use parking_lot::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// It is set once any later command has run outside a transaction.
pub(crate) type TailProbe = Arc<OnceLock<StreamId>>;

#[derive(Default)]
pub(crate) struct TailProbes {
    has_any: AtomicBool,
    unset: Mutex<Vec<(Name, TailProbe)>>,
}

impl TailProbes {
    #[inline]
    pub fn set_all(&self, state: &State) {
        if self.has_any.load(SeqCst) && self.has_any.swap(false, SeqCst) {
            for (name, probe) in self.unset.lock().drain(..) {
                probe.get_or_init(|| {
                    state.by_name(&name).map_or(StreamId::MIN, |s| s.counters.last_id)
                });
            }
        }
    }
}

impl Engine {
    pub fn probe_tail(&self, stream: &Name) -> TailProbe {
        let probe = TailProbe::default();
        self.tail_probes.unset.lock().push((stream.clone(), Arc::clone(&probe)));
        self.tail_probes.has_any.store(true, SeqCst);
        probe
    }
}

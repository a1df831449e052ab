//! Collects a command's changes to a PEL, and emits them as few effects.

use super::txn::Txn;
use crate::format::group_effect::GroupEffect;
use crate::state::pel::{Lease, Pel};
use crate::state::stream::Stream;
use crate::types::{Name, StreamId, Timestamp};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The highest delivery count, as in Redis.
pub(super) const MAX_DELIVERIES: u64 = i64::MAX as u64;

impl Lease {
    /// The lease that follows this one when the entry is delivered again.
    pub(super) fn redelivered(&self, to: &Name, time: Timestamp) -> Self {
        let count = self.count.saturating_add(1).min(MAX_DELIVERIES);
        Self { owner: Some(Arc::new(to.clone())), time, count }
    }
}

pub(super) struct PelWriter<'a> {
    pel: &'a Pel,
    /// In order. `None` drops the IDs.
    runs: Vec<(Option<Lease>, Vec<StreamId>)>,
    /// The run that last named each ID, since a command may name one twice.
    latest: BTreeMap<StreamId, usize>,
}

impl<'a> PelWriter<'a> {
    pub fn new(pel: &'a Pel) -> Self {
        Self { pel, runs: Vec::new(), latest: BTreeMap::new() }
    }

    /// The entry's lease, with the changes so far.
    pub fn get(&self, id: StreamId) -> Option<&Lease> {
        match self.latest.get(&id) {
            Some(&run) => self.runs[run].0.as_ref(),
            None => self.pel.get(id),
        }
    }

    /// Whether it has dropped `id`.
    pub fn has_dropped(&self, id: StreamId) -> bool {
        self.latest.get(&id).is_some_and(|&run| self.runs[run].0.is_none())
    }

    pub fn set(&mut self, id: StreamId, lease: Option<Lease>) {
        match self.runs.last_mut() {
            Some((same, ids)) if *same == lease => ids.push(id),
            _ => self.runs.push((lease, vec![id])),
        }
        self.latest.insert(id, self.runs.len() - 1);
    }

    pub fn emit(self, txn: &Txn<'_>, stream: &Stream, group: &Name) {
        for (lease, ids) in &self.runs {
            let effect = match lease {
                Some(lease) => lease.assignment(ids.into()),
                None => GroupEffect::Ack { ids: ids.into() },
            };
            txn.emit_group(stream, group, effect);
        }
    }
}

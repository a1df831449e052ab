//! What a trim of acknowledged entries has found out, so that the next need not go through the same
//! pending entries. It is not stored.

use super::group::Group;
use crate::format::group_effect::GroupEffect;
use crate::types::StreamId;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use imbl::OrdSet;
use std::sync::Arc;

/// After this many acknowledgements without a trim, starting over costs little for each.
const MAX_ACKED: u64 = 1 << 16;

/// Each live entry `below` an ordinal is pending or parked in some group, unless its ID is in `acked`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Held {
    pub below: Ordinal,
    /// None of those entries has a higher ID.
    pub last_id: StreamId,
    pub acked: OrdSet<StreamId>,
}

impl Held {
    /// Keeps `held` true through a change that is about to be made to `group`.
    pub(super) fn follow(held: &mut Option<Arc<Self>>, group: &Group, effect: &GroupEffect<'_>) {
        let pel = &group.pel;
        match effect {
            GroupEffect::Ack { ids } => Self::release(held, ids.len() as u64, ids.iter().copied()),
            GroupEffect::DeleteConsumer { name } => {
                let ids = pel.range_of(name, IdSpan::ALL).map(|(id, _)| id);
                Self::release(held, pel.len_of(name), ids);
            }
            GroupEffect::Destroy => {
                Self::release(held, pel.len() + group.parked.len(), group.references(IdSpan::ALL));
            }
            _ => {}
        }
    }

    fn release(held: &mut Option<Arc<Self>>, count: u64, ids: impl Iterator<Item = StreamId>) {
        held.take_if(|known| known.acked.len() as u64 + count > MAX_ACKED);
        if let Some(Self { last_id, acked, .. }) = held.as_mut().map(Arc::make_mut) {
            acked.extend(ids.filter(|id| id <= last_id));
        }
    }
}

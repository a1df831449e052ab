//! What a trim of acknowledged entries has found out, so that the next need not go through the same
//! pending entries. It is not stored.

use crate::format::effect::GroupEffect;
use crate::types::StreamId;
use crate::types::numbers::Ordinal;
use imbl::OrdSet;
use std::sync::Arc;

/// After this many acknowledgements without a trim, starting over costs little for each.
const MAX_ACKED: usize = 1 << 16;

/// Each live entry `below` an ordinal is pending in some group, unless its ID is in `acked`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Held {
    pub below: Ordinal,
    /// None of those entries has a higher ID.
    pub last_id: StreamId,
    pub acked: OrdSet<StreamId>,
}

impl Held {
    /// Keeps `held` true after a change to a group.
    #[inline]
    pub(super) fn follow(held: &mut Option<Arc<Self>>, effect: &GroupEffect<'_>) {
        match (held.as_mut(), effect) {
            (Some(known), GroupEffect::Ack { ids })
                if known.acked.len() + ids.len() <= MAX_ACKED =>
            {
                let Self { last_id, acked, .. } = Arc::make_mut(known);
                acked.extend(ids.iter().copied().filter(|id| id <= last_id));
            }
            (
                Some(_),
                GroupEffect::Ack { .. } | GroupEffect::DeleteConsumer { .. } | GroupEffect::Destroy,
            ) => *held = None,
            _ => {}
        }
    }
}

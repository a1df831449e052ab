//! Sets consumers and pending entries outright, for moving a group from elsewhere.

use super::group::ConsumerKey;
use super::pel_writer::{MAX_DELIVERIES, PelWriter};
use super::pending::PendingEntry;
use super::txn::Txn;
use crate::format::group_effect::GroupEffect;
use crate::state::pel::Lease;
use crate::types::{Limit, Name, Result, Timestamp};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) fn consumer(
    txn: &Txn<'_>,
    who: ConsumerKey<'_>,
    seen: Timestamp,
    active: Option<Timestamp>,
) -> Result<()> {
    Limit::Name.check(who.consumer.len(), Name::MAX_LEN)?;
    let (stream, _) = txn.group(who.stream, who.group)?;
    txn.emit_group(
        stream,
        who.group,
        GroupEffect::SetConsumer { name: who.consumer, seen, active },
    );
    Ok(())
}

pub(crate) fn pending(
    txn: &Txn<'_>,
    name: &Name,
    group: &Name,
    entries: &[PendingEntry],
) -> Result<()> {
    let (stream, state) = txn.group(name, group)?;
    let (mut pel, mut created) = (PelWriter::new(&state.pel), BTreeSet::new());
    for PendingEntry { id, consumer: owner, delivered_at, deliveries, .. } in entries {
        if let Some(owner) = owner
            && !state.consumers.contains_key(owner)
            && created.insert(owner)
        {
            let who = ConsumerKey { stream: name, group, consumer: owner };
            consumer(txn, who, *delivered_at, Some(*delivered_at))?;
        }
        let time = if owner.is_some() { *delivered_at } else { Timestamp::default() };
        pel.set(
            *id,
            Some(Lease {
                owner: owner.clone().map(Arc::new),
                time,
                count: MAX_DELIVERIES.min(*deliveries),
            }),
        );
    }
    pel.emit(txn, stream, group);
    Ok(())
}

//! Setting a group's delivery rule, and pausing the group.

use super::txn::Txn;
use crate::format::effect::in_chunks;
use crate::format::group_effect::{GroupEffect, KeyHash, Parking};
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::{DeliveryRule, Name, Result, StreamId};
use std::sync::Arc;

pub(crate) fn set(
    txn: &Txn<'_>,
    name: &Name,
    group: &Name,
    rule: Option<&DeliveryRule>,
) -> Result<()> {
    rule.into_iter().try_for_each(DeliveryRule::check)?;
    let (stream, state) = txn.group(name, group)?;
    if state.delivery.as_deref() == rule {
        return Ok(());
    }
    txn.check_upgraded()?;
    txn.emit_group(stream, group, GroupEffect::SetDelivery(rule.cloned().map(Arc::new)));
    match rule.and_then(|rule| rule.order_by.as_ref()) {
        field @ Some(_) if field != state.order_by() => {
            set_keys(txn, stream, (group, state), field)
        }
        _ => Ok(()),
    }
}

/// So that a new order also holds for the entries that are under way.
fn set_keys(
    txn: &Txn<'_>,
    stream: &Stream,
    (name, group): (&Name, &Group),
    field: Option<&Name>,
) -> Result<()> {
    let (mut finder, mut pending, mut parked) = (txn.finder(stream), Vec::new(), Vec::new());
    for id in group.references(IdSpan::ALL) {
        let Some(key) = finder.get(id)?.and_then(|entry| key_of(&entry, field)) else { continue };
        match group.parked.get(id) {
            Some(parking) => parked.push((id, Parking { key: Some(key), ..parking })),
            None => pending.push((id, key)),
        }
    }
    emit_keys(txn, stream, name, &pending);
    emit_parked(txn, stream, name, &parked);
    Ok(())
}

pub(super) fn key_of(entry: &Entry, order_by: Option<&Name>) -> Option<KeyHash> {
    entry.get(order_by?).map(KeyHash::of)
}

pub(super) fn emit_keys(
    txn: &Txn<'_>,
    stream: &Stream,
    group: &Name,
    rows: &[(StreamId, KeyHash)],
) {
    for rows in in_chunks(rows.iter().copied()) {
        txn.for_bookkeeping(|| txn.emit_group(stream, group, GroupEffect::SetKeys(rows)));
    }
}

pub(super) fn emit_parked(
    txn: &Txn<'_>,
    stream: &Stream,
    group: &Name,
    rows: &[(StreamId, Parking)],
) {
    for rows in in_chunks(rows.iter().copied()) {
        txn.for_bookkeeping(|| txn.emit_group(stream, group, GroupEffect::Park(rows)));
    }
}

pub(crate) fn set_paused(txn: &Txn<'_>, name: &Name, group: &Name, is_paused: bool) -> Result<()> {
    let (stream, state) = txn.group(name, group)?;
    if state.is_paused != is_paused {
        txn.check_upgraded()?;
        txn.emit_group(stream, group, GroupEffect::SetPaused(is_paused));
    }
    Ok(())
}

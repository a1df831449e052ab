//! XDEL, XDELEX, XACK and XACKDEL.

use super::trim::Refs;
use super::txn::Txn;
use crate::format::effect::{Effect, StreamCounters};
use crate::format::group_effect::GroupEffect;
use crate::state::group::Group;
use crate::state::stream::Stream;
use crate::types::numbers::Ordinal;
use crate::types::{Name, Result, StreamId};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What a delete did about one ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deletion {
    /// The entry is gone: Redis's 1.
    Deleted,
    /// The entry was not in the stream or, when acknowledging too, not pending: Redis's -1.
    NotFound,
    /// [`Refs::Acked`] kept the entry, because some group still refers to it: Redis's 2.
    StillReferenced,
}

/// How many of `outcomes` are deletions.
pub(crate) fn count(outcomes: &[Deletion]) -> u64 {
    outcomes.iter().filter(|&&outcome| outcome == Deletion::Deleted).count() as u64
}

pub(crate) fn ack(txn: &Txn<'_>, name: &Name, group: &Name, ids: &[StreamId]) -> u64 {
    let Ok((stream, state)) = txn.group(name, group) else { return 0 };
    let mut ids = ids.to_vec();
    ids.sort_unstable();
    ids.dedup();
    ids.retain(|&id| state.awaits_ack(id));
    drop_references(txn, stream, group, &ids)
}

/// Acknowledges `ids`, and counts them.
fn drop_references(txn: &Txn<'_>, stream: &Stream, group: &Name, ids: &[StreamId]) -> u64 {
    if !ids.is_empty() {
        txn.emit_group(stream, group, GroupEffect::Ack { ids: ids.into() });
    }
    ids.len() as u64
}

/// Deletes `ids`, from left to right. With `acking`, each must be pending in that group, and is
/// acknowledged first.
pub(crate) fn delete(
    txn: &Txn<'_>,
    name: &Name,
    acking: Option<&Name>,
    ids: &[StreamId],
    refs: Refs,
) -> Result<Vec<Deletion>> {
    let Some(stream) = txn.stream(name) else { return Ok(vec![Deletion::NotFound; ids.len()]) };
    let mut finder = txn.finder(stream);
    let (mut handled, mut deleted) = (BTreeSet::new(), BTreeMap::new());
    let mut outcomes = Vec::with_capacity(ids.len());
    for &id in ids {
        let is_pending = |group: &Name| stream.groups.get(group).is_some_and(|g| g.awaits_ack(id));
        let is_referenced = || {
            stream.groups.slowest_cursor().is_some_and(|cursor| id > cursor)
                || stream.groups.referring_to(id).any(|group| Some(group) != acking)
        };
        if acking.is_some_and(|group| !is_pending(group) || handled.contains(&id)) {
            outcomes.push(Deletion::NotFound);
            continue;
        }
        handled.insert(id);
        outcomes.push(if refs == Refs::Acked && is_referenced() {
            Deletion::StillReferenced
        } else {
            let was_live = finder.ordinal(id)?.is_some_and(|at| deleted.insert(at, id).is_none());
            if was_live || acking.is_some() { Deletion::Deleted } else { Deletion::NotFound }
        });
    }
    let drop_from = |(name, group): (&Name, &Group)| {
        drop_references(
            txn,
            stream,
            name,
            &Vec::from_iter(handled.iter().copied().filter(|&id| group.refers_to(id))),
        );
    };
    match (refs, handled.last(), acking) {
        (Refs::Delete, Some(&last), _) => stream.groups.referring_through(last).for_each(drop_from),
        (_, Some(_), Some(name)) => drop_from((name, stream.group(name)?)),
        _ => {}
    }
    remove(txn, stream, &deleted);
    Ok(outcomes)
}

fn remove(txn: &Txn<'_>, stream: &Stream, entries: &BTreeMap<Ordinal, StreamId>) {
    let Some((_, &highest)) = entries.last_key_value() else { return };
    txn.emit(stream.no, &Effect::Remove { runs: runs_of(entries.keys().copied()).into() });
    // A parked ID is of no use without its entry, and would hold up its key.
    for (name, group) in stream.groups_with_parked() {
        let ids =
            Vec::from_iter(entries.values().copied().filter(|&id| group.parked.get(id).is_some()));
        txn.for_bookkeeping(|| drop_references(txn, stream, name, &ids));
    }
    if highest > stream.counters.max_deleted {
        let counters = StreamCounters { max_deleted: highest, ..stream.counters };
        txn.emit(stream.no, &Effect::SetCounters(counters));
    }
}

/// `ordinals` must ascend.
pub(super) fn runs_of(ordinals: impl IntoIterator<Item = Ordinal>) -> Vec<Range<Ordinal>> {
    let mut runs: Vec<Range<Ordinal>> = Vec::new();
    for ordinal in ordinals {
        match runs.last_mut() {
            Some(run) if run.end == ordinal => run.end += 1,
            _ => runs.push(ordinal..ordinal + 1),
        }
    }
    runs
}

//! Counts what a trim takes from the groups that have not read it.

use super::txn::Txn;
use crate::format::effect::Effect;
use crate::format::group_effect::GroupEffect;
use crate::state::finder::Finder;
use crate::state::group::Group;
use crate::state::missed::{Missed, Trims};
use crate::state::note::Note;
use crate::state::stream::Stream;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Name, Result, StreamId};
use std::ops::Range;

/// For a trim of all below `cut`. Usually every group is known to be past that, and nothing is read.
pub(super) fn count(txn: &Txn<'_>, stream: &Stream, cut: Ordinal) -> Result<()> {
    if stream.groups.is_empty() || txn.is_format_1() {
        return Ok(());
    }
    let (mut finder, before) = (txn.finder(stream), stream.trims());
    let mut trims =
        Trims { total: before.total.saturating_add(stream.live.count(Ordinal(0)..cut)), ..before };
    let looks_again = cut > before.read_below;
    if looks_again {
        (trims.read_below, trims.may_be_missed) = (Ordinal::END, false);
    }
    let groups = match looks_again {
        true => stream.groups.iter().map(|(name, group)| (name, &**group)).collect(),
        false => stream.groups_with_parked(),
    };
    for (name, group) in groups {
        let (parked, missed) = parked_below(stream, group, &mut finder, cut)?;
        let (mut counted, mut overtaken_at) =
            (group.missed.counted.saturating_add(missed), group.missed.overtaken_at);
        if looks_again && overtaken_at.is_none() {
            let unread = after(stream, &mut finder, group.cursor, cut)?;
            match stream.live.count(unread.min(cut)..cut) {
                0 => trims.read_below = trims.read_below.min(unread),
                count => {
                    (counted, overtaken_at) = (counted.saturating_add(count), Some(trims.total))
                }
            }
        }
        trims.may_be_missed |= overtaken_at.is_some();
        txn.for_bookkeeping(|| {
            if counted != group.missed.counted {
                txn.emit_group(stream, name, GroupEffect::SetMissed { counted, overtaken_at });
            }
            if !parked.is_empty() {
                txn.emit_group(stream, name, GroupEffect::Ack { ids: parked.into() });
            }
        });
    }
    if looks_again {
        txn.note(stream.no, Note::Trims(trims));
    }
    if trims.may_be_missed {
        txn.for_bookkeeping(|| txn.emit(stream.no, &Effect::SetTrimmed(trims.total)));
    }
    Ok(())
}

/// Also tells how many of them count as missed.
fn parked_below(
    stream: &Stream,
    group: &Group,
    finder: &mut Finder<'_>,
    cut: Ordinal,
) -> Result<(Vec<StreamId>, u64)> {
    let (mut ids, mut missed) = (Vec::new(), 0);
    for (id, _) in group.parked.iter_from(StreamId::MIN) {
        let last_of = |hit: Range<Ordinal>| (Ordinal(hit.end.0.saturating_sub(1)), true);
        let (at, is_live) = finder.locate(id).or_else(|error| damaged(error).map(last_of))?;
        if !stream.live.any_in(at.min(cut)..cut) {
            break;
        }
        ids.push(id);
        // After a rewind it may count as unread already.
        missed += u64::from(if is_live { id <= group.cursor } else { was_trimmed(stream, id) });
    }
    Ok((ids, missed))
}

/// For an entry that went while it was pending, and so cannot be retried. Only a delete raises the
/// highest deleted ID.
pub(super) fn was_trimmed(stream: &Stream, id: StreamId) -> bool {
    id > stream.counters.max_deleted
}

pub(super) fn add(txn: &Txn<'_>, stream: &Stream, (name, group): (&Name, &Group), count: u64) {
    let Missed { counted, overtaken_at } = group.missed;
    if count > 0 {
        txn.emit_group(
            stream,
            name,
            GroupEffect::SetMissed { counted: counted.saturating_add(count), overtaken_at },
        );
    }
}

/// Where a group's unread entries begin, or any ordinal between `cut` and that.
fn after(
    stream: &Stream,
    finder: &mut Finder<'_>,
    cursor: StreamId,
    cut: Ordinal,
) -> Result<Ordinal> {
    match finder.floor(cursor) {
        _ if cursor >= stream.counters.last_id => Ok(stream.live.end()),
        // The cursor's block may be cold, and an append that trims should not wait for that.
        floor if floor >= cut => Ok(floor),
        _ => finder.after(cursor).or_else(|error| Ok(damaged(error)?.start)),
    }
}

/// Damage must not stop a trim, which may be what ends it.
fn damaged(error: Error) -> Result<Range<Ordinal>> {
    match error {
        Error::Corrupt { entries, .. } => {
            Ok(entries.map_or(Ordinal::END..Ordinal::END, |hit| hit.ordinals.clone()))
        }
        error => Err(error),
    }
}

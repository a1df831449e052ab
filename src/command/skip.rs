//! Gives up entries that cannot be read. They are looked for on a snapshot, since that reads the disk.

use super::trim;
use super::txn::Txn;
use crate::format::effect::{Effect, StreamCounters};
use crate::state::place::{Entries, Found};
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::{DamagedEntries, Error, Result};

/// Reads each block that may have live entries of `span`, and returns those that are damaged.
pub(crate) fn find(entries: Entries<'_>, span: IdSpan) -> Result<Vec<DamagedEntries>> {
    let hit = |error: Error| error.damaged_entries().cloned().ok_or(error);
    let mut next = match entries.find_id(span.first) {
        _ if span.is_empty() => Ordinal::END,
        Ok(Found::In(place)) => place.first,
        Ok(Found::Before(ordinal)) => ordinal,
        Err(error) => hit(error)?.ordinals.start,
    };
    let mut damaged = Vec::new();
    while let Some(ordinal) = entries.live.next(next) {
        let read =
            entries.find_ordinal(ordinal).and_then(|place| match place.first_id <= span.last {
                true => entries.visit(ordinal..place.end, |_, _| true).map(|()| place.end),
                false => Ok(Ordinal::END),
            });
        next = match read {
            Ok(end) => end,
            Err(error) => match hit(error)? {
                beyond if *beyond.ids.start() > span.last => break,
                found => damaged.push_mut(found).ordinals.end.max(ordinal + 1),
            },
        };
    }
    Ok(damaged)
}

/// As after a delete, their IDs stay pending wherever they are. Returns how many were live.
pub(crate) fn remove(txn: &Txn<'_>, damaged: &[DamagedEntries]) -> u64 {
    let Some((stream, last)) = damaged.last().and_then(|last| Some((txn.numbered(last.no)?, last)))
    else {
        return 0;
    };
    let runs = Vec::from_iter(damaged.iter().map(|hit| hit.ordinals.clone()));
    let count = trim::remove(txn, stream.no, &stream.live, &runs);
    // The groups' lag must allow for the gap.
    let max_deleted = stream.counters.last_id.min(*last.ids.end());
    if count > 0 && max_deleted > stream.counters.max_deleted {
        txn.emit(
            stream.no,
            &Effect::SetCounters(StreamCounters { max_deleted, ..stream.counters }),
        );
    }
    count
}

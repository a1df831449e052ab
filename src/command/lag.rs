//! Redis's arithmetic for a group's entries-read and lag, which is not always the true count.

use crate::state::finder::Finder;
use crate::state::group::Group;
use crate::state::stream::Stream;
use crate::types::{Result, StreamId};
use std::cmp::Ordering;

/// Whether an entry at or above `cursor` may have been deleted.
fn has_hole(stream: &Stream, cursor: StreamId) -> bool {
    let max_deleted = stream.counters.max_deleted;
    stream.len() > 0 && max_deleted != StreamId::MIN && max_deleted >= cursor
}

fn deletes_lie_before_first(stream: &Stream, finder: &mut Finder<'_>) -> Result<bool> {
    Ok(finder.compare_with_first(stream.counters.max_deleted)?.is_lt())
}

/// How many entries were added up to `id`, where the counters tell.
fn estimate(
    stream: &Stream,
    finder: &mut Finder<'_>,
    id: StreamId,
    versus_first: Ordering,
) -> Result<Option<u64>> {
    let counters = stream.counters;
    Ok(if counters.added == 0 {
        Some(0)
    } else if stream.len() == 0 && id <= counters.last_id {
        Some(counters.added)
    } else if id != StreamId::MIN && id < counters.max_deleted {
        None
    } else if id >= counters.last_id {
        (id == counters.last_id).then_some(counters.added)
    } else if versus_first.is_le() && deletes_lie_before_first(stream, finder)? {
        Some(counters.added.saturating_sub(stream.len()) + u64::from(versus_first.is_eq()))
    } else {
        None
    })
}

/// The group's entries-read once `ids`, the next above its cursor, have been delivered.
pub(super) fn entries_read_after(
    stream: &Stream,
    finder: &mut Finder<'_>,
    group: &Group,
    ids: &[StreamId],
) -> Result<Option<u64>> {
    let (mut cursor, mut read) = (group.cursor, group.entries_read);
    let mut is_first = finder.compare_with_first(cursor)?.is_lt();
    for &id in ids {
        read = match read {
            Some(read) if !is_first && !has_hole(stream, cursor) => Some(read.saturating_add(1)),
            _ => {
                let versus_first = if is_first { Ordering::Equal } else { Ordering::Greater };
                estimate(stream, finder, id, versus_first)?
            }
        };
        (cursor, is_first) = (id, false);
    }
    Ok(read)
}

/// `None` where Redis's answer is nil or negative.
pub(super) fn lag(stream: &Stream, finder: &mut Finder<'_>, group: &Group) -> Result<Option<u64>> {
    if stream.counters.added == 0 || stream.len() == 0 {
        return Ok(Some(0));
    }
    let versus_first = finder.compare_with_first(group.cursor)?;
    if versus_first.is_lt() && deletes_lie_before_first(stream, finder)? {
        return Ok(Some(stream.len()));
    }
    let read = match group.entries_read {
        Some(read) if !has_hole(stream, group.cursor) => Some(read),
        _ => estimate(stream, finder, group.cursor, versus_first)?,
    };
    Ok(read.and_then(|read| stream.counters.added.checked_sub(read)))
}

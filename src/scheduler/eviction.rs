//! Chooses the oldest entries across streams, for a store that makes room under its cap by trimming.

use crate::command::retention::Plan;
use crate::format::bodies::Body;
use crate::segments::contents::Contents;
use crate::segments::reader::{LogView, SegmentReader};
use crate::state::entry::Entry;
use crate::state::finder::Finder;
use crate::state::place::Entries;
use crate::state::stream::Stream;
use crate::types::numbers::Ordinal;
use crate::types::{Error, Result, StreamId};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

/// The trims that take about `bytes` of entries, or all that may go. None if that is less than `least`.
pub(super) fn plan(
    contents: &Contents,
    reader: &Arc<SegmentReader>,
    (least, bytes): (u64, u64),
) -> Result<Vec<Plan>> {
    let view = |stream: &Stream| {
        LogView::new(Arc::clone(contents.layout.log(stream.no)), &contents.layout.shared, reader)
    };
    let streams = contents.state.streams().filter(|stream| {
        stream.len() > 0 && !contents.state.rules.is_dead_letter_target(&stream.name)
    });
    let streams = Vec::from_iter(streams.map(|stream| (stream, view(stream))));
    let entries = |at: usize| Entries::of(streams[at].0, &streams[at].1);

    // Each stream's next entry, and where what may go of it ends.
    let mut oldest = BinaryHeap::new();
    for (at, (stream, _)) in streams.iter().enumerate() {
        let end = Plan::evicting(stream, entries(at), stream.live.end())?.cut;
        if let Some(first) = stream.live.next(Ordinal(0)).filter(|&first| first < end) {
            oldest.push(Reverse((id_at(&mut Finder::new(entries(at)), first)?, at, first, end)));
        }
    }
    let (mut cuts, mut taken) = (BTreeMap::new(), 0);
    while taken < bytes.max(least)
        && let Some(Reverse((_, at, ordinal, end))) = oldest.pop()
    {
        let (finder, cut, before) =
            cuts.entry(at).or_insert_with(|| (Finder::new(entries(at)), ordinal, None));
        *cut = match finder.at(ordinal) {
            Ok(entry) => {
                taken += stored_len(&entry, before.as_ref());
                *before = Some(entry);
                ordinal + 1
            }
            Err(error) => damaged(error)?.1.clamp(ordinal + 1, end),
        };
        if let Some(next) = entries(at).live.next(*cut).filter(|&next| next < end) {
            oldest.push(Reverse((id_at(finder, next)?, at, next, end)));
        }
    }
    cuts.retain(|_, _| taken >= least);
    cuts.into_iter()
        .map(|(at, (_, cut, _))| Plan::evicting(streams[at].0, entries(at), cut))
        .collect()
}

/// About what an entry takes in a block, where it may share the names of the one `before`.
fn stored_len(entry: &Entry, before: Option<&Entry>) -> u64 {
    let Body { names, values } = entry.body();
    let is_shared = before.is_some_and(|before| before.body().names == names);
    (1 + values.len() + if is_shared { 0 } else { names.len() }) as u64
}

fn id_at(finder: &mut Finder<'_>, ordinal: Ordinal) -> Result<StreamId> {
    finder.id_at(ordinal).or_else(|error| Ok(damaged(error)?.0))
}

/// Damaged entries go in their turn too. These are their lowest ID, and the ordinal after them.
fn damaged(error: Error) -> Result<(StreamId, Ordinal)> {
    error.damaged_entries().map(|hit| (*hit.ids.start(), hit.ordinals.end)).ok_or(error)
}

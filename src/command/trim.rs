//! XTRIM, and the trim that XADD can carry.

use super::missed;
use super::txn::Txn;
use crate::format::effect::Effect;
use crate::format::group_effect::GroupEffect;
use crate::state::finder::Finder;
use crate::state::held::Held;
use crate::state::live::Live;
use crate::state::note::Note;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{Name, Result, StreamId};
use std::ops::Range;

/// An approximate trim works in steps of this many entries, as Redis does with small ones.
const STEP: u64 = 100;

/// The most pending entries that an append's approximate trim passes. The next goes on from there.
const PASSED_BY_APPEND: u64 = 1000;

/// What removing an entry means for the groups that refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refs {
    /// Remove the entry, and leave its ID pending wherever it is.
    #[default]
    #[doc(alias = "KEEPREF")]
    Keep,
    /// Remove the entry, and drop its ID from every group's pending entries.
    #[doc(alias = "DELREF")]
    Delete,
    /// Remove the entry only if every group has read it and none has it pending.
    #[doc(alias = "ACKED")]
    Acked,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    MaxLen(u64),
    MinId(StreamId),
}

/// Which of a stream's oldest entries to remove.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Trim {
    rule: Rule,
    approximate: bool,
    limit: u64,
    refs: Refs,
}

impl Trim {
    /// Removes the oldest entries until `len` are left.
    #[doc(alias = "MAXLEN")]
    pub fn max_len(len: u64) -> Self {
        Self::new(Rule::MaxLen(len))
    }

    /// Removes the entries below `id`.
    #[doc(alias = "MINID")]
    pub fn min_id(id: StreamId) -> Self {
        Self::new(Rule::MinId(id))
    }

    fn new(rule: Rule) -> Self {
        Self { rule, approximate: false, limit: u64::MAX, refs: Refs::Keep }
    }

    /// Allows leaving up to 99 entries more, so that a trim on every append seldom has anything
    /// to record: Redis's `~`. With [`Refs::Acked`], an append's trim also stops after 1,000 pending
    /// entries that no trim has passed before, and the next goes on from there.
    pub fn approximate(mut self) -> Self {
        self.approximate = true;
        self
    }

    /// Like [`approximate`](Self::approximate), and removes at most `limit` entries: the oldest
    /// of those that would go otherwise.
    #[doc(alias = "LIMIT")]
    pub fn approximate_up_to(mut self, limit: u64) -> Self {
        self.limit = limit;
        self.approximate()
    }

    /// Says what to do about entries that groups refer to. With [`Refs::Acked`] the trim skips
    /// them and goes on, so newer entries can go while older ones stay.
    pub fn refs(mut self, refs: Refs) -> Self {
        self.refs = refs;
        self
    }

    pub(super) fn is_approximate(&self) -> bool {
        self.approximate
    }

    /// Where a trim ends that takes the oldest `count` entries, or all below `end`.
    fn cut(&self, live: &Live, count: u64, end: Ordinal) -> Ordinal {
        let after = |count: u64| live.nth(Ordinal(0), count).unwrap_or(live.end());
        let mut cut = after(count).min(end);
        // From the first entry that stays, since `end` may be anywhere among the dead before it.
        if let Some(kept) = live.next(cut).filter(|_| self.approximate && self.refs == Refs::Keep) {
            cut = Ordinal(kept.0 - kept.0 % STEP);
        }
        cut.min(after(self.limit))
    }
}

/// Trims a stream to which this command has appended one entry.
pub(super) fn trim_after_append(
    txn: &mut Txn<'_>,
    name: &Name,
    no: StreamNo,
    how: &Trim,
) -> Result<u64> {
    // The usual cap needs no IDs, so the append need not be applied first.
    if let (Rule::MaxLen(len), Refs::Keep) = (how.rule, how.refs) {
        let stream = txn.stream(name);
        let mut live = stream.map(|stream| stream.live.clone()).unwrap_or_default();
        live.extend(1);
        let cut = how.cut(&live, live.len().saturating_sub(len), Ordinal::END);
        match stream.filter(|stream| !stream.groups.is_empty()) {
            None => return Ok(remove(txn, no, &live, &[Ordinal(0)..cut])),
            Some(stream) if cut <= stream.live.end() => return remove_below(txn, stream, cut),
            Some(_) => {}
        }
    }
    txn.apply_pending()?;
    trim_passing(txn, name, how, if how.approximate { PASSED_BY_APPEND } else { u64::MAX })
}

pub(crate) fn trim(txn: &Txn<'_>, name: &Name, how: &Trim) -> Result<u64> {
    trim_passing(txn, name, how, u64::MAX)
}

fn trim_passing(txn: &Txn<'_>, name: &Name, how: &Trim, most_passed: u64) -> Result<u64> {
    let Some(stream) = txn.stream(name) else { return Ok(0) };
    let (live, mut finder) = (&stream.live, txn.finder(stream));
    let (count, end) = match how.rule {
        Rule::MaxLen(len) => (live.len().saturating_sub(len), Ordinal::END),
        Rule::MinId(id) => (u64::MAX, finder.before(id)?),
    };
    if how.refs == Refs::Acked {
        let runs =
            unreferenced(txn, stream, &mut finder, (count.min(how.limit), end), most_passed)?;
        return Ok(remove(txn, stream.no, live, &runs));
    }
    let cut = how.cut(live, count, end);
    if how.refs == Refs::Delete && live.any_in(Ordinal(0)..cut) {
        drop_references(txn, stream, &mut finder, cut)?;
    }
    remove_below(txn, stream, cut)
}

/// An `ACKED` trim of all below `end`.
pub(super) fn trim_unreferenced(txn: &Txn<'_>, stream: &Stream, end: Ordinal) -> Result<u64> {
    let runs = unreferenced(txn, stream, &mut txn.finder(stream), (u64::MAX, end), u64::MAX)?;
    Ok(remove(txn, stream.no, &stream.live, &runs))
}

/// Removes the oldest entries, whether or not the groups have read them.
pub(super) fn remove_below(txn: &Txn<'_>, stream: &Stream, cut: Ordinal) -> Result<u64> {
    let count = remove(txn, stream.no, &stream.live, &[Ordinal(0)..cut]);
    if count > 0 {
        missed::count(txn, stream, cut)?;
    }
    Ok(count)
}

pub(super) fn remove(txn: &Txn<'_>, no: StreamNo, live: &Live, runs: &[Range<Ordinal>]) -> u64 {
    let count = runs.iter().map(|run| live.count(run.clone())).sum();
    if count > 0 {
        txn.emit(no, &Effect::Remove { runs: runs.into() });
    }
    count
}

/// Acknowledges the live entries below `cut` in every group. IDs that dangle already stay.
fn drop_references(
    txn: &Txn<'_>,
    stream: &Stream,
    finder: &mut Finder<'_>,
    cut: Ordinal,
) -> Result<()> {
    if !stream.groups.has_references() {
        return Ok(());
    }
    let first = finder.first_id()?;
    let kept = stream.live.next(cut).map_or(Ok(StreamId::MAX), |kept| finder.id_at(kept))?;
    for (name, group) in stream.groups.referring_through(kept) {
        let mut ids = Vec::new();
        for id in group.references(IdSpan::of(first..)) {
            match finder.locate(id)? {
                (ordinal, _) if ordinal >= cut => break,
                (_, true) => ids.push(id),
                (_, false) => {}
            }
        }
        if !ids.is_empty() {
            txn.emit_group(stream, name, GroupEffect::Ack { ids: ids.into() });
        }
    }
    Ok(())
}

/// Runs that hold the oldest `count` unreferenced entries below `end`, and no referenced one.
///
/// It jumps from one pending ID to the next, so its cost does not depend on what it removes. It
/// passes each pending entry once, and comes back to it only after an acknowledgement.
fn unreferenced(
    txn: &Txn<'_>,
    stream: &Stream,
    finder: &mut Finder<'_>,
    (mut count, mut end): (u64, Ordinal),
    most_passed: u64,
) -> Result<Vec<Range<Ordinal>>> {
    let live = &stream.live;
    if let Some(slowest) = stream.groups.slowest_cursor() {
        end = end.min(finder.after(slowest)?);
    }
    let mut held = stream.held().cloned().unwrap_or_default();
    let mut runs = take_acked(stream, finder, &mut held, &mut count, end)?;
    let has_references = stream.groups.has_references();
    let mut passed = 0;
    while let Some(start) =
        live.next(held.below).filter(|&start| start < end && count > 0 && passed < most_passed)
    {
        let mut stop = end.min(live.nth(start, count).unwrap_or(live.end()));
        if has_references {
            let first = finder.id_at(start)?;
            match stream.groups.first_reference_from(first) {
                Some((id, group)) if id == first => {
                    // Entries are delivered in order, so those that follow it are often pending too.
                    let mut next = Some(start);
                    for id in group.references(IdSpan::of(first..)) {
                        let Some(at) = next.filter(|&at| at < end && passed < most_passed) else {
                            break;
                        };
                        if finder.id_at(at)? != id {
                            break;
                        }
                        (held.below, held.last_id, passed) =
                            (at + 1, id.max(held.last_id), passed + 1);
                        next = live.next(at + 1);
                    }
                    continue;
                }
                Some((id, _)) => stop = stop.min(finder.before(id)?),
                None => {}
            }
        }
        if start < stop {
            count -= live.count(start..stop);
            runs.push(start..stop);
        }
        held.below = stop.max(start + 1);
    }
    // One stuck entry is not worth remembering.
    if passed > 1 || stream.held().is_some() {
        txn.note(stream.no, Note::Held(held));
    }
    Ok(runs)
}

/// The runs of up to `count` entries below `end` that were held, and no longer are.
fn take_acked(
    stream: &Stream,
    finder: &mut Finder<'_>,
    held: &mut Held,
    count: &mut u64,
    end: Ordinal,
) -> Result<Vec<Range<Ordinal>>> {
    let mut runs: Vec<Range<Ordinal>> = Vec::new();
    while let Some(&id) = held.acked.get_min().filter(|_| *count > 0) {
        let is_pending = stream.groups.referring_to(id).next().is_some();
        if let Some(ordinal) = finder.ordinal(id)?.filter(|&at| at < held.below && !is_pending) {
            if ordinal >= end {
                break;
            }
            let start = runs.pop_if(|run| run.end == ordinal).map_or(ordinal, |run| run.start);
            runs.push(start..ordinal + 1);
            *count -= 1;
        }
        held.acked.remove(&id);
    }
    Ok(runs)
}

//! Which of a stream's ordinals are live. Length, MAXLEN and backlog are arithmetic on this.

use crate::format::codec::{Put, Reader};
use crate::format::effect::{put_runs, read_runs};
use crate::types::numbers::Ordinal;
use imbl::OrdMap;
use roaring::RoaringBitmap;
use std::ops::Range;
use std::sync::Arc;

/// Ordinals per page. Paging bounds what a change copies while a snapshot is held.
const PAGE: u64 = 1 << 16;
const BITMAP_LEN: usize = PAGE as usize / 8;

/// A stream that is only appended to and trimmed is one dense run. A delete in the middle moves
/// the survivors before it into bitmap pages, and a page with no survivor takes no memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Live {
    /// The live ordinals below `dense`, by the first ordinal of their page. None is empty.
    pages: OrdMap<Ordinal, Arc<RoaringBitmap>>,
    in_pages: u64,
    dense: Range<Ordinal>,
}

fn page_of(ordinal: Ordinal) -> Ordinal {
    Ordinal(ordinal.0 / PAGE * PAGE)
}

/// The part of `run` that falls in the page at `base`.
fn within(base: Ordinal, run: &Range<Ordinal>) -> Range<u32> {
    let bit = |ordinal: Ordinal| ordinal.saturating_sub(base).min(PAGE) as u32;
    bit(run.start)..bit(run.end)
}

impl Live {
    pub fn len(&self) -> u64 {
        self.in_pages + (self.dense.end - self.dense.start)
    }

    /// The ordinal that the next entry will get.
    pub fn end(&self) -> Ordinal {
        self.dense.end
    }

    /// Adds `count` entries at the end.
    pub fn extend(&mut self, count: u64) {
        self.dense.end += count;
    }

    /// Makes `first` the next entry's ordinal, if it is higher. Those between are dead.
    pub fn skip_to(&mut self, first: Ordinal) {
        if first > self.dense.end {
            let survivors = std::mem::replace(&mut self.dense, first..first);
            self.insert(survivors);
        }
    }

    /// Removes the run of live ordinals at the end, and returns it.
    pub fn take_last_run(&mut self) -> Range<Ordinal> {
        std::mem::replace(&mut self.dense.start, self.dense.end)..self.dense.end
    }

    pub fn contains(&self, ordinal: Ordinal) -> bool {
        let base = page_of(ordinal);
        self.dense.contains(&ordinal)
            || self.pages.get(&base).is_some_and(|page| page.contains((ordinal - base) as u32))
    }

    /// The first live ordinal at or after `from`.
    #[inline]
    pub fn next(&self, from: Ordinal) -> Option<Ordinal> {
        if self.in_pages == 0 {
            return Some(from.max(self.dense.start)).filter(|&first| first < self.dense.end);
        }
        self.nth(from, 0)
    }

    /// The live ordinal that has `skip` others between `from` and itself.
    pub fn nth(&self, from: Ordinal, mut skip: u64) -> Option<Ordinal> {
        for (base, page, part) in self.pages_in(from..Ordinal::END) {
            let here = page.range_cardinality(part.clone());
            if skip < here {
                let rank = page.range_cardinality(..part.start) + skip;
                return page.select(rank as u32).map(|bit| base + bit.into());
            }
            skip -= here;
        }
        let start = from.max(self.dense.start);
        (skip < self.dense.end.saturating_sub(start)).then(|| start + skip)
    }

    /// The last live ordinal below `end`.
    pub fn previous(&self, end: Ordinal) -> Option<Ordinal> {
        let end = end.min(self.dense.end);
        if end > self.dense.start {
            return Some(Ordinal(end.0 - 1));
        }
        self.pages.range(..end).rev().find_map(|(&base, page)| {
            let below = page.range_cardinality(within(base, &(base..end)));
            page.select(below.checked_sub(1)? as u32).map(|bit| base + bit.into())
        })
    }

    pub fn count(&self, run: Range<Ordinal>) -> u64 {
        let dense = run.end.min(self.dense.end).saturating_sub(run.start.max(self.dense.start));
        if self.in_pages == 0 {
            return dense;
        }
        dense + self.pages_in(run).map(|(_, page, part)| page.range_cardinality(part)).sum::<u64>()
    }

    /// Into how many unbroken runs the live ordinals of `span` fall. A page's end breaks one.
    pub fn runs(&self, span: Range<Ordinal>) -> u64 {
        let in_page = |(_, page, part): (_, &RoaringBitmap, Range<u32>)| {
            let mut bits = page.range(part);
            std::iter::from_fn(|| bits.next_range()).count() as u64
        };
        let is_in_dense = span.start.max(self.dense.start) < span.end.min(self.dense.end);
        u64::from(is_in_dense) + self.pages_in(span).map(in_page).sum::<u64>()
    }

    pub fn any_in(&self, run: Range<Ordinal>) -> bool {
        self.next(run.start).is_some_and(|live| live < run.end)
    }

    pub fn remove(&mut self, run: Range<Ordinal>) {
        let parts: Vec<_> =
            self.pages_in(run.clone()).map(|(base, _, part)| (base, part)).collect();
        for (base, part) in parts {
            self.in_pages -= self.edit_page(base, |page| page.remove_range(part));
        }
        if run.start.max(self.dense.start) < run.end.min(self.dense.end) {
            let survivors = self.dense.start..run.start;
            self.dense.start = run.end.min(self.dense.end);
            self.insert(survivors);
        }
    }

    fn insert(&mut self, mut run: Range<Ordinal>) {
        while !run.is_empty() {
            let base = page_of(run.start);
            self.in_pages += self.edit_page(base, |page| page.insert_range(within(base, &run)));
            run.start = base + PAGE;
        }
    }

    fn edit_page(&mut self, base: Ordinal, edit: impl FnOnce(&mut RoaringBitmap) -> u64) -> u64 {
        let page = Arc::make_mut(self.pages.entry(base).or_default());
        let changed = edit(page);
        page.optimize();
        if page.is_empty() {
            self.pages.remove(&base);
        }
        changed
    }

    fn pages_in(
        &self,
        run: Range<Ordinal>,
    ) -> impl Iterator<Item = (Ordinal, &RoaringBitmap, Range<u32>)> {
        let touched = run.start < run.end.min(self.dense.start) && !self.pages.is_empty();
        let pages = touched.then(|| self.pages.range(page_of(run.start)..run.end));
        pages.into_iter().flatten().map(move |(&base, page)| (base, &**page, within(base, &run)))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.dense.start);
        out.put_varint(self.dense.end);
        out.put_varint(self.pages.len() as u64);
        for (base, page) in &self.pages {
            out.put_varint(base.0 / PAGE);
            let mut bits = page.iter();
            let runs: Vec<_> = std::iter::from_fn(|| bits.next_range())
                .map(|run| Ordinal((*run.start()).into())..Ordinal((*run.end()).into()) + 1)
                .collect();
            // A run takes at least two bytes.
            let as_bitmap = runs.len() * 2 > BITMAP_LEN;
            out.push(as_bitmap.into());
            if as_bitmap {
                let mut bitmap = [0; BITMAP_LEN];
                page.iter().for_each(|bit| bitmap[bit as usize / 8] |= 1 << (bit % 8));
                out.extend_from_slice(&bitmap);
            } else {
                put_runs(out, &runs);
            }
        }
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let mut live = Self { dense: reader.number()?..reader.number()?, ..Self::default() };
        for _ in 0..reader.varint()? {
            let base = Ordinal(reader.varint()?.checked_mul(PAGE)?);
            let mut page = RoaringBitmap::new();
            if reader.flag()? {
                let bitmap = reader.take(BITMAP_LEN)?;
                page.extend(
                    (0..PAGE as u32).filter(|bit| bitmap[*bit as usize / 8] >> (bit % 8) & 1 == 1),
                );
            } else {
                for run in
                    read_runs(reader).filter(|runs| runs.iter().all(|run| run.end.0 <= PAGE))?
                {
                    page.insert_range(within(Ordinal(0), &run));
                }
            }
            page.optimize();
            live.in_pages += page.len();
            let below_dense = u64::from(page.max()?) < live.dense.start.saturating_sub(base);
            if !below_dense || live.pages.insert(base, Arc::new(page)).is_some() {
                return None;
            }
        }
        (live.dense.start <= live.dense.end).then_some(live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(len: u64) -> Live {
        Live { dense: Ordinal(0)..Ordinal(len), ..Live::default() }
    }

    fn encoded(live: &Live) -> Vec<u8> {
        let mut bytes = Vec::new();
        live.encode(&mut bytes);
        bytes
    }

    #[test]
    fn it_agrees_with_a_plain_list_across_pages() {
        const LEN: u64 = 3 * PAGE + 100;
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut live, mut list) = (filled(LEN), Vec::from_iter(0..LEN));
            // Page borders are where the mistakes would be.
            let mut pick = || match rng.bool() {
                true => rng.u64(..LEN + 9),
                false => (rng.u64(..4) * PAGE + rng.u64(..4)).saturating_sub(2),
            };
            for step in 0..40 {
                let start = pick();
                let run = start..start + [1, 3, 700, PAGE / 2][step % 4];
                live.remove(Ordinal(run.start)..Ordinal(run.end));
                list.retain(|ordinal| !run.contains(ordinal));
                live = Live::decode(&mut Reader(&encoded(&live))).unwrap();
                assert_eq!(live.len(), list.len() as u64);
                for _ in 0..20 {
                    let (a, b) = (pick(), pick());
                    let rank = |ordinal| list.partition_point(|&other| other < ordinal);
                    let at = |rank: usize| list.get(rank).map(|&ordinal| Ordinal(ordinal));
                    assert_eq!(live.contains(Ordinal(a)), list.binary_search(&a).is_ok());
                    assert_eq!(live.next(Ordinal(a)), at(rank(a)));
                    assert_eq!(live.nth(Ordinal(a), b), at(rank(a) + b as usize));
                    assert_eq!(live.previous(Ordinal(a)), rank(a).checked_sub(1).and_then(at));
                    let count = rank(b).saturating_sub(rank(a)) as u64;
                    assert_eq!(live.count(Ordinal(a)..Ordinal(b)), count);
                }
            }
        }
    }

    #[test]
    fn scattered_deletes_take_a_bit_each() {
        let mut live = filled(PAGE);
        (0..PAGE).step_by(4).for_each(|n| live.remove(Ordinal(n)..Ordinal(n + 1)));
        let bytes = encoded(&live);
        assert!(bytes.len() < BITMAP_LEN + 16);
        let decoded = Live::decode(&mut Reader(&bytes)).unwrap();
        assert!((0..PAGE).all(|n| decoded.contains(Ordinal(n)) == (n % 4 != 0)));
    }

    #[test]
    fn dead_entries_behind_a_live_one_take_nothing() {
        let mut live = filled(100 * PAGE);
        live.remove(Ordinal(1)..Ordinal(100 * PAGE));
        assert_eq!((live.len(), live.pages.len()), (1, 1));
    }
}

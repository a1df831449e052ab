//! Walks the live entries of a range of IDs, from either end, a block at a time.

use super::entry::Entry;
use super::place::{Entries, Found, OpenBlock};
use crate::format::block::Record;
use crate::types::id::IdSpan;
use crate::types::numbers::Ordinal;
use crate::types::{Result, StreamId};
use std::collections::VecDeque;

const MOST_AHEAD: usize = 8;

/// Every call must be given the same entries.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    /// What has not been visited, but for the current run. It shrinks from both ends, so they
    /// cannot cross.
    span: IdSpan,
    front: Option<OpenBlock>,
    /// The front block's entries below this ordinal are a run: all live, and none below the span.
    run_end: Ordinal,
    /// The blocks that follow the front one. Finding each by itself would be a sixth of a long scan.
    ahead: VecDeque<OpenBlock>,
    /// How many blocks the front has opened.
    opened: usize,
    /// With the block's unvisited records.
    back: Option<Box<(OpenBlock, Vec<Record>)>>,
}

impl Scan {
    pub fn new(span: IdSpan) -> Self {
        Self {
            span,
            front: None,
            run_end: Ordinal(0),
            ahead: VecDeque::new(),
            opened: 0,
            back: None,
        }
    }

    /// What has not been visited.
    pub fn span(&self) -> IdSpan {
        match self.front.as_ref().filter(|_| self.run_end > Ordinal(0)) {
            Some(block) => self.span.above(block.cursor.id()),
            None => self.span,
        }
    }

    /// Leaves out what is above `last`.
    pub fn end_at(&mut self, last: StreamId) {
        self.span.last = self.span.last.min(last);
    }

    pub fn stop(&mut self) {
        (self.span, self.run_end) = (IdSpan::EMPTY, Ordinal(0));
    }

    fn end_run(&mut self) {
        (self.span, self.run_end) = (self.span(), Ordinal(0));
    }

    #[inline]
    pub fn next(&mut self, entries: Entries<'_>) -> Result<Option<Entry>> {
        let mut entry = None;
        if !self.next_in_run(&mut entry) {
            self.next_into(entries, &mut entry)?;
        }
        Ok(entry)
    }

    /// A short cut for [`next_into`](Self::next_into), which decides whenever this finds nothing.
    #[inline(always)]
    pub fn next_in_run(&mut self, slot: &mut Option<Entry>) -> bool {
        if let Some(OpenBlock { cursor, block, .. }) = &mut self.front
            && cursor.ordinal() < self.run_end
            && let Some(record) = cursor.next_short(block)
            && record.id <= self.span.last
        {
            Entry::put(slot, block, record);
            return true;
        }
        false
    }

    /// Puts the next entry into `slot`, and tells whether there was one.
    pub fn next_into(&mut self, entries: Entries<'_>, slot: &mut Option<Entry>) -> Result<bool> {
        self.end_run();
        while !self.span.is_empty() {
            if let Some(block) = &mut self.front {
                while let Some(record) = block.next() {
                    if record.id < self.span.first || !block.is_live(entries.live, &record) {
                        continue;
                    }
                    if record.id > self.span.last {
                        self.stop();
                        return Ok(false);
                    }
                    (self.span, self.run_end) = (self.span.above(record.id), block.live_until());
                    Entry::put(slot, &block.block, record);
                    return Ok(true);
                }
            }
            self.advance_front(entries)?;
        }
        Ok(false)
    }

    fn advance_front(&mut self, entries: Entries<'_>) -> Result<()> {
        let found = match self.front.take() {
            Some(block) => block.finish(entries).map(|()| Found::Before(block.end))?,
            None => entries.find_id(self.span.first)?,
        };
        self.opened += 1;
        self.front = self.ahead.pop_front();
        let place = match found {
            _ if self.front.is_some() => return Ok(()),
            Found::In(place) => Some(place),
            Found::Before(from) => {
                entries.live.next(from).map(|next| entries.find_ordinal(next)).transpose()?
            }
        };
        // A block outside the range is not read, so its damage cannot fail this scan.
        match place.filter(|place| place.first_id <= self.span.last) {
            Some(place) => {
                self.front.insert(entries.open(&place)?).skip_below(self.span.first);
                // The caller may stop at any entry, so at most a fifth is read in vain.
                if let count @ 1.. = (self.opened / 4).min(MOST_AHEAD) {
                    entries.open_ahead(&place, (count, self.span.last), &mut self.ahead);
                }
            }
            None => self.span = IdSpan::EMPTY,
        }
        Ok(())
    }

    pub fn next_back(&mut self, entries: Entries<'_>) -> Result<Option<Entry>> {
        self.end_run();
        while !self.span.is_empty() {
            if let Some((block, records)) = self.back.as_deref_mut() {
                while let Some(record) = records.pop() {
                    if record.id > self.span.last || !block.is_live(entries.live, &record) {
                        continue;
                    }
                    if record.id < self.span.first {
                        self.span = IdSpan::EMPTY;
                        return Ok(None);
                    }
                    // No entry has the lowest ID.
                    self.span.last = record.id.predecessor().unwrap_or_default();
                    return Ok(Some(Entry::new(&block.block, record)));
                }
            }
            self.advance_back(entries)?;
        }
        Ok(None)
    }

    fn advance_back(&mut self, entries: Entries<'_>) -> Result<()> {
        let place = match self.back.take().map(|back| *back) {
            Some((block, _)) if block.first_id <= self.span.first => None,
            Some((block, _)) => Some(Found::Before(block.first)),
            None => Some(entries.find_id(self.span.last)?),
        };
        let place = match place {
            Some(Found::In(place)) => Some(place),
            Some(Found::Before(end)) => {
                entries.live.previous(end).map(|last| entries.find_ordinal(last)).transpose()?
            }
            None => None,
        };
        let Some(place) = place else {
            self.span = IdSpan::EMPTY;
            return Ok(());
        };
        let mut block = entries.open(&place)?;
        let mut records = Vec::new();
        loop {
            match block.next() {
                Some(record) if record.id > self.span.last => break,
                Some(record) => records.push(record),
                None => break block.finish(entries)?,
            }
        }
        self.back = Some(Box::new((block, records)));
        Ok(())
    }
}

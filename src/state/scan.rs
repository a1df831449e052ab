//! Walks the live entries of a range of IDs, from either end, a block at a time.

use super::log::Log;
use super::place::{BlockSource, Found, OpenBlock};
use crate::format::block::Record;
use crate::id::IdSpan;
use crate::{Entry, Result};

/// Every call must be given the same log.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    /// What has not been visited. It shrinks from both ends, so they cannot cross.
    pub span: IdSpan,
    front: Option<OpenBlock>,
    /// With the block's unvisited records.
    back: Option<(OpenBlock, Vec<Record>)>,
}

impl Scan {
    pub fn new(span: IdSpan) -> Self {
        Self { span, front: None, back: None }
    }

    #[inline]
    pub fn next(&mut self, log: &Log, source: &dyn BlockSource) -> Result<Option<Entry>> {
        let mut entry = None;
        self.next_into(log, source, &mut entry).map(|_| entry)
    }

    /// Puts the next entry into `slot`, and tells whether there was one.
    #[inline(always)]
    pub fn next_into(
        &mut self,
        log: &Log,
        source: &dyn BlockSource,
        slot: &mut Option<Entry>,
    ) -> Result<bool> {
        while !self.span.is_empty() {
            if let Some(block) = &mut self.front {
                while let Some(record) = block.next() {
                    if record.id < self.span.first || !block.is_live(log, &record) {
                        continue;
                    }
                    if record.id > self.span.last {
                        self.span = IdSpan::EMPTY;
                        return Ok(false);
                    }
                    match record.id.successor() {
                        Some(next) => self.span.first = next,
                        None => self.span = IdSpan::EMPTY,
                    }
                    Entry::put(slot, &block.block, record);
                    return Ok(true);
                }
            }
            self.advance_front(log, source)?;
        }
        Ok(false)
    }

    #[inline(never)]
    fn advance_front(&mut self, log: &Log, source: &dyn BlockSource) -> Result<()> {
        let found = match self.front.take() {
            Some(block) => block.finish(log, source).map(|()| Found::Before(block.end))?,
            None => log.find_id(source, self.span.first)?,
        };
        let place = match found {
            Found::In(place) => Some(place),
            Found::Before(from) => {
                log.live.next(from).map(|next| log.find_ordinal(source, next)).transpose()?
            }
        };
        // A block outside the range is not read, so its damage cannot fail this scan.
        match place.filter(|place| place.first_id <= self.span.last) {
            Some(place) => self.front = Some(place.open(log, source)?),
            None => self.span = IdSpan::EMPTY,
        }
        Ok(())
    }

    pub fn next_back(&mut self, log: &Log, source: &dyn BlockSource) -> Result<Option<Entry>> {
        while !self.span.is_empty() {
            if let Some((block, records)) = &mut self.back {
                while let Some(record) = records.pop() {
                    if record.id > self.span.last || !block.is_live(log, &record) {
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
            self.advance_back(log, source)?;
        }
        Ok(None)
    }

    fn advance_back(&mut self, log: &Log, source: &dyn BlockSource) -> Result<()> {
        let place = match self.back.take() {
            Some((block, _)) if block.first_id <= self.span.first => None,
            Some((block, _)) => Some(Found::Before(block.first)),
            None => Some(log.find_id(source, self.span.last)?),
        };
        let place = match place {
            Some(Found::In(place)) => Some(place),
            Some(Found::Before(end)) => {
                log.live.previous(end).map(|last| log.find_ordinal(source, last)).transpose()?
            }
            None => None,
        };
        let Some(place) = place else {
            self.span = IdSpan::EMPTY;
            return Ok(());
        };
        let mut block = place.open(log, source)?;
        let mut records = Vec::new();
        loop {
            match block.next() {
                Some(record) if record.id > self.span.last => break,
                Some(record) => records.push(record),
                None => break block.finish(log, source)?,
            }
        }
        self.back = Some((block, records));
        Ok(())
    }
}

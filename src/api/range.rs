//! Lazy ranges of entries.

use super::store::Store;
use crate::segments::log::Log;
use crate::state::entry::Entry;
use crate::state::finder::Finder;
use crate::state::scan::Scan;
use crate::types::id::IdSpan;
use crate::types::{Name, Result};
use std::fmt;
use std::iter::FusedIterator;

/// The entries of a range, as they were when it was made, oldest first. Use
/// [`rev`](Iterator::rev) for newest first.
///
/// It reads a block at a time, holds no lock, and ends after its first error. While it lives,
/// the segments that it could read keep their disk space.
#[derive(Clone)]
#[must_use = "a range reads nothing until it is iterated"]
pub struct Range {
    store: Store,
    log: Log,
    scan: Scan,
    /// The range ends after this many more entries from the front.
    limit: u64,
    lent: Option<Entry>,
}

impl Range {
    pub(super) fn new(store: Store, log: Log, span: IdSpan) -> Self {
        Self { store, log, scan: Scan::new(span), limit: u64::MAX, lent: None }
    }

    /// What a read of one stream has found.
    pub(super) fn only(store: Store, mut found: Vec<(Name, Self)>) -> Self {
        found
            .pop()
            .map_or_else(|| Self::new(store, Log::default(), IdSpan::EMPTY), |(_, range)| range)
    }

    pub(super) fn limit(self, count: usize) -> Self {
        Self { limit: count as u64, ..self }
    }

    /// How many entries are left. This reads at most two blocks.
    pub fn remaining(&self) -> Result<u64> {
        let count = self.log.live.count(self.finder().ordinals(self.scan.span())?);
        Ok(count.min(self.limit))
    }

    /// Like [`next`](Iterator::next), but only lends the entry. That makes a long scan faster.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # orders.append([("event", "paid")])?;
    /// let (mut range, mut paid) = (orders.range(..)?, 0);
    /// while let Some(entry) = range.next_ref()? {
    ///     paid += u64::from(entry.get_str("event") == Some("paid"));
    /// }
    /// assert_eq!(paid, 1);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[inline(always)]
    pub fn next_ref(&mut self) -> Result<Option<&Entry>> {
        Ok(if self.advance()? { self.lent.as_ref() } else { None })
    }

    /// Makes the next entry the lent one, and tells whether there was one.
    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        let Some(left) = self.limit.checked_sub(1) else { return Ok(false) };
        self.limit = left;
        if self.scan.next_in_run(&mut self.lent) { Ok(true) } else { self.advance_slowly() }
    }

    #[cold]
    fn advance_slowly(&mut self) -> Result<bool> {
        let found = self.scan.next_into(&self.log, &self.store.engine().reader, &mut self.lent);
        self.end_on_error(found)
    }

    fn finder(&self) -> Finder<'_> {
        Finder::new(&self.log, &self.store.engine().reader)
    }

    /// Turns the limit into a last ID, which the back end can start from.
    fn resolve_limit(&mut self) -> Result<()> {
        let limit = std::mem::replace(&mut self.limit, u64::MAX);
        if limit >= self.log.live.len() {
            return Ok(());
        }
        let mut finder = self.finder();
        if let Some(beyond) = self.log.live.nth(finder.before(self.scan.span().first)?, limit) {
            self.scan.end_at(finder.at(beyond)?.id().predecessor().unwrap_or_default());
        }
        Ok(())
    }

    #[inline]
    fn end_on_error<T>(&mut self, next: Result<T>) -> Result<T> {
        next.inspect_err(|_| self.scan.stop())
    }
}

impl Iterator for Range {
    type Item = Result<Entry>;

    #[inline(always)]
    fn next(&mut self) -> Option<Result<Entry>> {
        self.advance().map(|is_found| self.lent.take().filter(|_| is_found)).transpose()
    }
}

impl DoubleEndedIterator for Range {
    fn next_back(&mut self) -> Option<Result<Entry>> {
        let resolved = self.resolve_limit();
        let next =
            resolved.and_then(|()| self.scan.next_back(&self.log, &self.store.engine().reader));
        self.end_on_error(next).transpose()
    }
}

impl FusedIterator for Range {}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let IdSpan { first, last } = self.scan.span();
        let ids = (first <= last).then_some(first..=last);
        f.debug_struct("Range").field("ids", &ids).finish_non_exhaustive()
    }
}

//! Lazy ranges of entries.

use super::store::Store;
use crate::state::entry::Entry;
use crate::state::finder::Finder;
use crate::state::place::EntriesSnapshot;
use crate::state::scan::Scan;
use crate::types::id::IdSpan;
use crate::types::{Error, Name, Result};
use std::fmt;
use std::iter::FusedIterator;

/// The entries of a range, as they were when it was made, oldest first. Use
/// [`rev`](Iterator::rev) for newest first.
///
/// It reads a block at a time, holds no lock, and ends after its first error, unless that is
/// [`Error::NotLocal`]. While it lives, the
/// segments that it could read keep their disk space. That does not hold in a store that is open
/// [for reading only](crate::Options::read_only), where it may leave out entries that the writer
/// has removed since it was made.
#[derive(Clone)]
#[must_use = "a range reads nothing until it is iterated"]
pub struct Range {
    /// Keeps the store open.
    store: Store,
    /// `None` if there is no such stream.
    snapshot: Option<EntriesSnapshot>,
    scan: Scan,
    /// The range ends after this many more entries from the front.
    limit: u64,
    lent: Option<Entry>,
}

impl Range {
    pub(super) fn new(store: Store, snapshot: Option<EntriesSnapshot>, span: IdSpan) -> Self {
        Self { store, snapshot, scan: Scan::new(span), limit: u64::MAX, lent: None }
    }

    /// What a read of one stream has found.
    pub(super) fn only(store: Store, mut found: Vec<(Name, Self)>) -> Self {
        found.pop().map_or_else(|| Self::new(store, None, IdSpan::EMPTY), |(_, range)| range)
    }

    pub(super) fn limit(self, count: usize) -> Self {
        Self { limit: count as u64, ..self }
    }

    /// How many entries are left. This reads at most two blocks.
    pub fn remaining(&self) -> Result<u64> {
        self.count_left()
            .or_else(|error| self.clone().go_on_after(error, |range| range.count_left()))
    }

    fn count_left(&self) -> Result<u64> {
        let Some(entries) = self.snapshot.as_ref().map(EntriesSnapshot::entries) else {
            return Ok(0);
        };
        let count = entries.live.count(Finder::new(entries).ordinals(self.scan.span())?);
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
        let found = self.first_entry().or_else(|error| self.go_on_after(error, Self::first_entry));
        found.inspect_err(|_| self.limit += 1)
    }

    fn first_entry(&mut self) -> Result<bool> {
        let Some(snapshot) = &self.snapshot else { return Ok(false) };
        self.scan.next_into(snapshot.entries(), &mut self.lent)
    }

    fn last_entry(&mut self) -> Result<Option<Entry>> {
        let Some(entries) = self.snapshot.as_ref().map(EntriesSnapshot::entries) else {
            return Ok(None);
        };
        // The limit becomes a last ID, which the back end can start from.
        let limit = self.limit;
        if limit < entries.live.len() {
            let mut finder = Finder::new(entries);
            if let Some(beyond) = entries.live.nth(finder.before(self.scan.span().first)?, limit) {
                self.scan.end_at(finder.id_at(beyond)?.predecessor().unwrap_or_default());
            }
        }
        self.limit = u64::MAX;
        self.scan.next_back(entries)
    }

    /// Takes the step again where the entries lie now, if another process may have moved them.
    /// Otherwise the range ends.
    #[cold]
    fn go_on_after<T>(&mut self, error: Error, step: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let store = self.store.clone();
        let again = || {
            if let Some(earlier) = &self.snapshot {
                let now = store.run(|txn| {
                    Ok(txn.numbered(earlier.stream()).map(|stream| txn.snapshot(stream)))
                })?;
                (self.snapshot, self.scan) =
                    (now.map(|now| now.up_to_end_of(earlier)), Scan::new(self.scan.span()));
            }
            step(self)
        };
        store.retry(error, again).inspect_err(|error| match error {
            Error::NotLocal(_) => self.scan = Scan::new(self.scan.span()),
            _ => self.scan.stop(),
        })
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
        self.last_entry().or_else(|error| self.go_on_after(error, Self::last_entry)).transpose()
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

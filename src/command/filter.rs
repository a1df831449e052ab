//! Walks the entries above a group's cursor that its filter lets through.
//!
//! Passing over many is too long a job for the state lock. The read then does it without the lock,
//! and remembers what it has passed for its next run.

use super::txn::Txn;
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::place::EntriesSnapshot;
use crate::state::scan::Scan;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{DeliveryRule, Filter, Result, StreamId};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// How many entries are passed over under the lock, beside a short run before each that matches.
const MOST_PASSED: u64 = 10_000;
/// A run up to this long is quicker to read again than to remember.
const SHORT_RUN: u64 = 64;

/// What one read knows to be filtered out. Its clones share that.
#[derive(Clone, Default)]
pub(crate) struct FilteredRuns(OnceLock<Arc<Mutex<BTreeMap<StreamNo, Known>>>>);

#[derive(Default)]
struct Known {
    rule: Option<Arc<DeliveryRule>>,
    /// The runs have no entry from this one on.
    end: Ordinal,
    /// The first ID of each, by its last.
    runs: BTreeMap<StreamId, StreamId>,
}

pub(super) struct Matches<'a, 't> {
    txn: &'a Txn<'t>,
    stream: &'a Stream,
    filter: Option<(&'a Filter, &'a Mutex<BTreeMap<StreamNo, Known>>)>,
    scan: Scan,
    /// The latest ID that has been filtered out.
    pub passed: StreamId,
    allowance: u64,
    /// For a long job, whose blocks the command must not hold on to.
    snapshot: Option<EntriesSnapshot>,
}

impl<'a, 't> Matches<'a, 't> {
    pub fn new(
        txn: &'a Txn<'t>,
        stream: &'a Stream,
        group: &'a Group,
        all: &'a FilteredRuns,
    ) -> Result<Self> {
        let filter = group.delivery.as_ref().and_then(|rule| rule.filter.as_ref());
        let filter = filter.map(|filter| (filter, &**all.0.get_or_init(Arc::default)));
        if let Some((_, all)) = filter {
            let mut all = all.lock();
            let known = all.entry(stream.no).or_default();
            known.runs.retain(|last, _| *last > group.cursor);
            // Once the stream's last ID has been lowered, new entries can fall into a run.
            if let Some((&last, _)) = known.runs.last_key_value()
                && (known.rule != group.delivery
                    || stream.live.any_in(known.end..txn.finder(stream).after(last)?))
            {
                known.runs.clear();
            }
            (known.rule, known.end) = (group.delivery.clone(), stream.live.end());
        }
        let scan = Scan::new(IdSpan::after(group.cursor));
        Ok(Self {
            txn,
            stream,
            filter,
            scan,
            passed: group.cursor,
            allowance: MOST_PASSED,
            snapshot: None,
        })
    }

    pub fn next(&mut self) -> Result<Option<Entry>> {
        let Some((Filter { field, values }, all)) = self.filter else { return self.next_entry() };
        let (mut first, mut len) = (StreamId::MIN, 0);
        let found = loop {
            match self.next_entry()? {
                Some(entry) if entry.get(field).is_none_or(|value| !values.contains(value)) => {
                    self.passed = entry.id()
                }
                found => break found,
            }
            len += 1;
            if len == 1 {
                first = self.passed;
                if let Some(last) =
                    all.lock().get(&self.stream.no).and_then(|known| known.end_of_run(first))
                {
                    self.go_on_after(last);
                    len += SHORT_RUN;
                }
            }
            self.count_one()?;
        };
        self.allowance += SHORT_RUN;
        // Entries that are not committed yet may be taken back, and others get their IDs.
        if len > SHORT_RUN && !self.txn.has_changed(self.stream) {
            all.lock().entry(self.stream.no).or_default().runs.insert(self.passed, first);
        }
        Ok(found)
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.scan.next(
            self.snapshot
                .as_ref()
                .map_or_else(|| self.txn.entries(self.stream), EntriesSnapshot::entries),
        )
    }

    fn go_on_after(&mut self, id: StreamId) {
        (self.passed, self.scan) = (id, Scan::new(IdSpan::after(id)));
    }

    fn count_one(&mut self) -> Result<()> {
        self.allowance = self.allowance.saturating_sub(1);
        if self.allowance == 0 && self.snapshot.is_none() {
            self.txn.will_take_long()?;
            self.snapshot = Some(self.txn.snapshot(self.stream));
            self.go_on_after(self.passed);
        }
        Ok(())
    }
}

impl Known {
    fn end_of_run(&self, id: StreamId) -> Option<StreamId> {
        self.runs.range(id..).next().filter(|(_, first)| **first <= id).map(|(last, _)| *last)
    }
}

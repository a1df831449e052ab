//! Enforces the retention rules of the streams that have changed, or that time has caught up with.

use crate::command::retention::Plan;
use crate::commit::{Command, Committer, Outcome};
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::reader::{LogView, SegmentReader};
use crate::segments::sizes::Sizes;
use crate::state::place::Entries;
use crate::state::stream::Stream;
use crate::types::cold::NoWaiting;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{ColdRead, Error, Result, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Keeps each commit under the smallest limit on commit size.
pub(super) const STREAMS_PER_COMMIT: usize = 32;

const MOST_COLD_READS: usize = 64;

#[derive(Default)]
struct Notes {
    sizes: Sizes,
    due: Option<Timestamp>,
    is_damaged: bool,
}

/// What is remembered between rounds. None of it is stored.
pub(super) struct Enforcer {
    reader: Arc<SegmentReader>,
    notes: BTreeMap<StreamNo, Notes>,
    due: BTreeSet<(Timestamp, StreamNo)>,
    /// What this round has to do, and what one that failed has left.
    waiting: BTreeSet<StreamNo>,
    /// What they wait for from the bucket. Waiting here would hold up the other streams, and appends
    /// that need room.
    cold: Vec<ColdRead>,
}

impl Enforcer {
    pub fn new(reader: Arc<SegmentReader>) -> Self {
        Self {
            reader,
            notes: BTreeMap::new(),
            due: BTreeSet::new(),
            waiting: BTreeSet::new(),
            cold: Vec::new(),
        }
    }

    /// When it next has something to do, even without a commit.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.cold.first().map(|_| Timestamp::default()).or(self.due.first().map(|(at, _)| *at))
    }

    /// Plans on snapshots, and commits the trims without waiting for the disk.
    pub fn enforce(
        &mut self,
        access: &impl Access,
        commits: &Committer,
        now: Timestamp,
    ) -> Outcome<()> {
        match access.with_contents(|contents| contents.work.needs_retention.take()) {
            Ok(changed) => self.waiting.extend(changed),
            Err(error) => return Outcome::refusal(error),
        }
        self.waiting.extend(self.due.iter().take_while(|(at, _)| *at <= now).map(|(_, no)| *no));
        let _no_waiting = NoWaiting::begin();
        let mut all = Outcome { result: Ok(()), seq: Seq(0) };
        // On a full disk, a later stream's trim may be the one that makes room.
        for streams in Vec::from_iter(self.waiting.iter().copied()).chunks(STREAMS_PER_COMMIT) {
            let Outcome { result, seq } = self.trim(access, commits, streams, now);
            all = Outcome { result: all.result.and(result), seq: all.seq.max(seq) };
        }
        self.cold.retain(|_| !self.waiting.is_empty() && all.result.is_ok());
        all
    }

    /// For a store that has run out of room: a rule stops at the first pending entry, but this goes on
    /// behind it. Tells whether it has removed anything.
    pub fn trim_past_pending(&mut self, commits: &Committer) -> Result<bool> {
        let (state, _no_waiting) =
            (commits.with_contents(|contents| contents.state.clone())?, NoWaiting::begin());
        let is_held_up = |stream: &&Stream| {
            stream.groups.has_references() && stream.retention().is_some_and(|rule| rule.acked)
        };
        let mut removed = 0;
        for stream in state.streams().filter(is_held_up) {
            if let Some(plan) = self.plan(commits, stream.no, commits.now())? {
                removed += commits
                    .execute(&mut |txn| plan.carry_out_past_pending(txn), None)
                    .result
                    .unwrap_or(0);
            }
        }
        Ok(removed > 0)
    }

    fn trim(
        &mut self,
        access: &impl Access,
        commits: &Committer,
        streams: &[StreamNo],
        now: Timestamp,
    ) -> Outcome<()> {
        let (mut plans, mut planned, mut failure) = (Vec::new(), Vec::new(), Ok(()));
        for &no in streams {
            match self.plan(access, no, now) {
                Ok(plan) => {
                    plans.extend(plan.filter(Plan::removes_some));
                    planned.push(no);
                }
                Err(error) => failure = failure.and(self.put_off(error)),
            }
        }
        let command: &mut Command<'_, ()> =
            &mut |txn| plans.iter().try_for_each(|plan| plan.carry_out(txn).map(drop));
        let Outcome { result, seq } = match plans.is_empty() {
            true => Outcome { result: Ok(()), seq: Seq(0) },
            false => commits.execute(command, None),
        };
        for no in planned.iter().filter(|_| result.is_ok()) {
            self.waiting.remove(no);
        }
        Outcome { result: result.or_else(|error| self.put_off(error)).and(failure), seq }
    }

    /// Fails unless the next round may have what is lacking.
    fn put_off(&mut self, error: Error) -> Result<()> {
        let Error::NotLocal(read) = error else { return Err(error) };
        self.cold.drain(..self.cold.len().saturating_sub(MOST_COLD_READS));
        self.cold.push(read);
        Ok(())
    }

    fn plan(&mut self, access: &impl Access, no: StreamNo, now: Timestamp) -> Result<Option<Plan>> {
        let mut notes = self.notes.remove(&no).unwrap_or_default();
        if let Some(at) = notes.due {
            self.due.remove(&(at, no));
        }
        let snapshot = |contents: &mut Contents| {
            let (stream, log) = contents.stream(no)?;
            let view = LogView::new(Arc::clone(log), &contents.layout.shared, &self.reader);
            Some((stream.clone(), Arc::clone(log), view))
        };
        let Some((stream, log, view)) = access.with_contents(snapshot)? else {
            return Ok(None);
        };
        let Some(rule) = stream.retention() else { return Ok(None) };
        let entries = Entries::of(&stream, &view);
        let plan =
            Plan::new((&stream, rule), entries, |max| notes.sizes.cut(&log, entries, max), now)?;
        if let Some(error) = plan.damage.as_ref().filter(|_| !notes.is_damaged) {
            tracing::error!(stream = %stream.name, %error, "cannot enforce the retention rule");
        }
        notes.is_damaged = plan.damage.is_some();
        // Time may move the cut past a damaged block.
        notes.due =
            plan.due.or(notes.is_damaged.then(|| now.saturating_add(Duration::from_secs(1))));
        self.due.extend(notes.due.map(|at| (at, no)));
        self.notes.insert(no, notes);
        Ok(Some(plan))
    }
}

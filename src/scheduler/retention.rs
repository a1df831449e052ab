//! Enforces the retention rules of the streams that have changed, or that time has caught up with.

use crate::command::retention::Plan;
use crate::engine::Engine;
use crate::segments::contents::Contents;
use crate::segments::reader::LogView;
use crate::segments::sizes::Sizes;
use crate::state::place::Entries;
use crate::types::numbers::StreamNo;
use crate::types::{Result, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Lets changes collect, so that a busy stream is trimmed a few times a second.
pub(crate) const DELAY: Duration = Duration::from_millis(200);
/// Keeps each commit under the smallest limit on commit size.
const STREAMS_PER_COMMIT: usize = 32;

#[derive(Default)]
struct Notes {
    sizes: Sizes,
    due: Option<Timestamp>,
    is_damaged: bool,
}

/// What is remembered between rounds. None of it is stored.
#[derive(Default)]
pub(crate) struct Enforcer {
    notes: BTreeMap<StreamNo, Notes>,
    due: BTreeSet<(Timestamp, StreamNo)>,
    /// What this round has to do, and what one that failed has left.
    waiting: BTreeSet<StreamNo>,
}

impl Engine {
    /// Returns when time alone will next have something removed.
    pub(crate) fn enforce_retention(&self) -> Result<Option<Timestamp>> {
        let (enforcer, now) = (&mut *self.enforcer.lock(), self.clock.now());
        enforcer
            .waiting
            .extend(self.with_contents(|contents| contents.work.needs_retention.take())?);
        let due = enforcer.due.iter().take_while(|(at, _)| *at <= now);
        enforcer.waiting.extend(due.map(|(_, no)| *no));
        let waiting = Vec::from_iter(enforcer.waiting.iter().copied());
        // On a full disk, a later stream's trim may be the one that makes room.
        let trim =
            |outcome: Result<()>, some: &[StreamNo]| outcome.and(self.trim(enforcer, some, now));
        self.conclude(self.defer(|| waiting.chunks(STREAMS_PER_COMMIT).fold(Ok(()), trim)))?;
        Ok(enforcer.due.first().map(|(at, _)| *at))
    }

    fn trim(&self, enforcer: &mut Enforcer, streams: &[StreamNo], now: Timestamp) -> Result<()> {
        let (mut plans, mut planned, mut failure) = (Vec::new(), Vec::new(), Ok(()));
        for &no in streams {
            match self.plan(enforcer, no, now) {
                Ok(plan) => {
                    plans.extend(plan.filter(Plan::removes_some));
                    planned.push(no);
                }
                Err(error) => failure = Err(error),
            }
        }
        if !plans.is_empty() {
            self.run(|txn| {
                plans.iter().for_each(|plan| plan.carry_out(txn));
                Ok(())
            })?;
        }
        for no in planned {
            enforcer.waiting.remove(&no);
        }
        failure
    }

    fn plan(&self, enforcer: &mut Enforcer, no: StreamNo, now: Timestamp) -> Result<Option<Plan>> {
        let mut notes = enforcer.notes.remove(&no).unwrap_or_default();
        if let Some(at) = notes.due {
            enforcer.due.remove(&(at, no));
        }
        let snapshot = |contents: &mut Contents| {
            contents.stream(no).map(|(stream, log)| (stream.clone(), Arc::clone(log)))
        };
        let Some((stream, log)) = self.with_contents(snapshot)? else {
            return Ok(None);
        };
        let Some(&rule) = stream.retention.as_deref() else { return Ok(None) };
        let view = LogView::new(Arc::clone(&log), &self.reader);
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
        enforcer.due.extend(notes.due.map(|at| (at, no)));
        enforcer.notes.insert(no, notes);
        Ok(Some(plan))
    }
}

//! Locks, threads and the order of syncs.
//!
//! Locks are taken in this order: `enforcer`, `checkpoints`, `segments`, `core`, then the journal's own.

mod host;
mod metrics;
mod recover;

pub(crate) use crate::commit::committer::Outcome;
pub(crate) use crate::commit::scope::TransactionToken;
pub(crate) use crate::scheduler::submit::IfDropped;
pub(crate) use host::{Host, destination};
pub use metrics::Activity;

use crate::checkpoint::Checkpointer;
use crate::command::Changes;
use crate::commit::tail_probe::TailProbes;
use crate::commit::waiters::Waiters;
use crate::commit::watches::Watches;
use crate::fs::dir::Dir;
use crate::journal::Journal;
use crate::scheduler::retention::Enforcer;
use crate::scheduler::submit::Errands;
use crate::scheduler::trigger::Trigger;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::segments::reader::SegmentReader;
use crate::types::numbers::Seq;
use crate::types::time::Clock;
use crate::types::{Error, Options, Result, Timestamp};
use metrics::Metrics;
use parking_lot::{Mutex, ReentrantMutex};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) struct Engine {
    pub options: Options,
    pub dir: Dir,
    pub reader: Arc<SegmentReader>,
    pub clock: Arc<dyn Clock>,
    /// Reentrant, so that a transaction can hold it across the calls that it makes.
    pub core: ReentrantMutex<RefCell<Core>>,
    pub journal: Arc<Journal>,
    pub segments: Arc<SegmentFiles>,
    pub checkpointer: Checkpointer,
    pub enforcer: Mutex<Enforcer>,
    pub errands: Mutex<Errands>,
    /// Whether background work is so far behind that appends must wait for it.
    pub behind: AtomicBool,
    pub triggers: Triggers,
    pub tail_probes: TailProbes,
    pub metrics: Metrics,
    /// A simulation has none, and steps the background work itself.
    pub has_threads: bool,
}

/// What the state lock guards.
pub(crate) struct Core {
    pub contents: Contents,
    pub changes: Changes,
    /// The latest commit that the journal has accepted.
    pub committed: Seq,
    pub transaction: Option<OpenTransaction>,
    pub waiters: Waiters,
    pub watches: Watches,
    /// The deadline that the timer knows of.
    pub scheduled: Option<Timestamp>,
    /// Why what has expired could not be deleted.
    pub expiry_failure: Option<Error>,
    /// Whether commands are refused, while closing still uses the state.
    pub is_closing: bool,
    /// Why the state can no longer be used.
    pub unusable: Option<Error>,
}

pub(crate) struct OpenTransaction {
    /// Time stands still in a transaction, so that nothing expires between its steps.
    pub now: Timestamp,
    /// Why appends must be refused, if background work failed to catch up.
    pub overload: Option<Error>,
    pub innermost: TransactionToken,
}

#[derive(Default)]
pub(crate) struct Triggers {
    pub sync: Trigger,
    pub flush: Trigger,
    pub checkpoint: Trigger,
    pub timer: Trigger,
    pub retention: Trigger,
    pub errands: Trigger,
}

impl Engine {
    /// Visits the core under the state lock. `visit` must not run the caller's code.
    pub fn with_core<T>(&self, visit: impl FnOnce(&mut Core) -> Result<T>) -> Result<T> {
        let guard = self.core.lock();
        let mut core = guard.try_borrow_mut().map_err(|_| Error::InTransaction)?;
        if let Some(why) = &core.unusable {
            return Err(why.clone());
        }
        let watch = PanicWatch(&mut core, &self.journal);
        let result = visit(watch.0);
        watch.defuse();
        result
    }

    pub fn with_contents<T>(&self, visit: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        self.with_core(|core| Ok(visit(&mut core.contents)))
    }

    /// Fails inside a transaction, where waiting for other threads would deadlock.
    pub fn check_outside_transaction(&self) -> Result<()> {
        if self.core.is_owned_by_current_thread() { Err(Error::InTransaction) } else { Ok(()) }
    }

    /// Stops all writing if `result` says that the disk's content is no longer known.
    pub fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if matches!(error, Error::OutcomeUnknown(_)) {
                self.journal.poison(error.clone());
                // That thread finds the failure, and ends the waiting reads.
                self.triggers.sync.notify_within(Duration::ZERO);
            }
        })
    }
}

/// Abandons the state if a panic unwinds through the lock.
struct PanicWatch<'a>(&'a mut Core, &'a Journal);

impl PanicWatch<'_> {
    fn defuse(self) {
        std::mem::forget(self);
    }
}

impl Drop for PanicWatch<'_> {
    fn drop(&mut self) {
        self.0.abandon(self.1, "a command panicked");
    }
}

impl Core {
    /// For a state that may be half changed: nothing more is read from it or written.
    pub fn abandon(&mut self, journal: &Journal, why: &'static str) {
        let error = journal.poison(Error::Internal(why).fatal());
        self.waiters.fail_all(&error);
        self.unusable = Some(error);
    }
}

impl Access for Engine {
    fn with_contents<T>(&self, step: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        self.with_contents(step)
    }

    fn wait_durable(&self, seq: Seq) -> Result<()> {
        self.journal.wait_durable(seq)
    }

    fn check(&self) -> Result<()> {
        self.journal.check()
    }

    fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        self.poison_if_fatal(result)
    }
}

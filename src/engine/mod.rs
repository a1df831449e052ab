//! Locks, threads and the order of syncs.
//!
//! Locks are taken in this order: `enforcer`, `checkpoints`, `segments`, `core`, then the journal's own.

mod alarm;
pub(crate) mod background;
mod backup;
mod blocks;
mod bookmarks;
mod checkpoint;
mod commit;
mod compact;
mod errands;
mod flush;
mod group_sync;
mod host;
mod journal;
pub(crate) mod mailbox;
mod recover;
mod retention;
mod room;
mod scope;
mod tally;
pub(crate) mod waiters;
pub(crate) mod watches;

pub(crate) use commit::Outcome;
pub(crate) use errands::IfDropped;
pub(crate) use host::{Host, destination};
pub(crate) use scope::Tenure;
pub use tally::Activity;

use crate::command::Changes;
use crate::disk::dir::Dir;
use crate::disk::segment_reader::SegmentReader;
use crate::disk::segment_writer::SegmentWriter;
use crate::state::State;
use crate::types::numbers::Seq;
use crate::types::time::Clock;
use crate::types::{Error, Options, Result, Timestamp};
use alarm::Alarm;
use checkpoint::Checkpoints;
use journal::Journal;
use parking_lot::{Mutex, ReentrantMutex};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use waiters::Waiters;
use watches::Watches;

pub(crate) struct Engine {
    pub options: Options,
    pub dir: Dir,
    pub reader: SegmentReader,
    pub clock: Arc<dyn Clock>,
    /// Reentrant, so that a transaction can hold it across the calls that it makes.
    core: ReentrantMutex<RefCell<Core>>,
    journal: Journal,
    segments: Mutex<SegmentWriter>,
    checkpoints: Mutex<Checkpoints>,
    enforcer: Mutex<retention::Enforcer>,
    errands: Mutex<errands::Errands>,
    /// How much journal makes a checkpoint due.
    checkpoint_due: AtomicU64,
    /// Whether background work is so far behind that appends must wait for it.
    behind: AtomicBool,
    /// Whether the latest compaction stopped for its budget.
    has_more_to_compact: AtomicBool,
    alarms: Alarms,
    bookmarks: bookmarks::Bookmarks,
    tally: tally::Tally,
    /// A simulation has none, and steps the background work itself.
    has_threads: bool,
}

/// What the state lock guards.
struct Core {
    state: State,
    changes: Changes,
    /// The latest commit that the journal has accepted.
    committed: Seq,
    transaction: Option<OpenTransaction>,
    waiters: Waiters,
    watches: Watches,
    /// The deadline that the timer knows of.
    scheduled: Option<Timestamp>,
    /// Why what has expired could not be deleted.
    expiry_failure: Option<Error>,
    /// Whether commands are refused, while closing still uses the state.
    is_closing: bool,
    /// Why the state can no longer be used.
    unusable: Option<Error>,
}

struct OpenTransaction {
    /// Time stands still in a transaction, so that nothing expires between its steps.
    now: Timestamp,
    /// Why appends must be refused, if background work failed to catch up.
    overload: Option<Error>,
    innermost: Tenure,
}

#[derive(Default)]
struct Alarms {
    sync: Alarm,
    flush: Alarm,
    checkpoint: Alarm,
    timer: Alarm,
    retention: Alarm,
    errands: Alarm,
}

impl Engine {
    /// Visits the core under the state lock. `visit` must not run the caller's code.
    fn with_core<T>(&self, visit: impl FnOnce(&mut Core) -> Result<T>) -> Result<T> {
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

    fn with_state<T>(&self, visit: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.with_core(|core| Ok(visit(&mut core.state)))
    }

    /// Fails inside a transaction, where waiting for other threads would deadlock.
    pub fn check_outside_transaction(&self) -> Result<()> {
        if self.core.is_owned_by_current_thread() { Err(Error::InTransaction) } else { Ok(()) }
    }

    /// Stops all writing if `result` says that the disk's content is no longer known.
    fn heed<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if matches!(error, Error::OutcomeUnknown(_)) {
                self.journal.poison(error.clone());
                // That thread finds the failure, and ends the waiting reads.
                self.alarms.sync.ring_within(Duration::ZERO);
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
    fn abandon(&mut self, journal: &Journal, why: &'static str) {
        let error = journal.poison(Error::Internal(why).fatal());
        self.waiters.fail_all(&error);
        self.unusable = Some(error);
    }
}

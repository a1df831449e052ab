//! Blocking reads. The thread that commits serves them before it lets go of the lock, so they are
//! served in order of arrival, see each commit, and share its sync.

use super::blocks::CommandBlocks;
use super::oneshot::{Begun, Oneshot, Wait};
use crate::command::Txn;
use crate::engine::{Core, Engine, Outcome};
use crate::state::Touch;
use crate::types::numbers::Seq;
use crate::types::{Error, Name, Result, Timestamp};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// What one try of a read found.
pub(crate) struct Attempt<T> {
    pub found: Vec<T>,
    /// Whether it took over pending entries, or disposed of some.
    pub has_claimed: bool,
    /// How soon time alone will give it something.
    pub retry_in: Option<Duration>,
}

/// A read that can wait.
pub(crate) trait BlockingRead: Send + 'static {
    type Item: Send + 'static;

    fn streams(&self) -> Vec<Name>;

    /// Whether it takes over pending entries, and so cares when they change.
    fn claims(&self) -> bool;

    /// `is_first` holds until the read has begun to wait.
    fn attempt(&mut self, txn: &mut Txn<'_>, is_first: bool) -> Result<Attempt<Self::Item>>;
}

/// Orders waiters by arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterNo(u64);

/// Why a waiting read is tried again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// Only to see when something can be claimed. If nothing can be, that leaves no trace.
    Check,
    /// As in Redis, its consumer is seen even if it gets nothing.
    Wake,
}

/// A waiting read, with its type erased.
trait Serve: Send {
    /// Tries again. Unless that ends the read, tells how soon it should be tried next.
    fn retry(
        &mut self,
        engine: &Engine,
        core: &mut Core,
        now: Timestamp,
        cause: Cause,
    ) -> Option<Option<Duration>>;

    /// Ends the read with an error, or with nothing.
    fn end(&mut self, error: Option<Error>);
}

struct Waiting<R: BlockingRead> {
    read: R,
    /// What the read has seen so far, which an empty result depends on.
    seen: Seq,
    oneshot: Oneshot<Vec<R::Item>>,
}

impl<R: BlockingRead> Waiting<R> {
    fn deliver(&self, result: Result<Vec<R::Item>>) {
        self.oneshot.deliver(Outcome { result, seq: self.seen });
    }
}

impl<R: BlockingRead> Serve for Waiting<R> {
    fn retry(
        &mut self,
        engine: &Engine,
        core: &mut Core,
        now: Timestamp,
        cause: Cause,
    ) -> Option<Option<Duration>> {
        let mut is_unwanted = false;
        let mut command = |txn: &mut Txn<'_>| {
            let mut attempt = self.read.attempt(txn, false)?;
            let is_due = cause == Cause::Wake || attempt.has_claimed;
            is_unwanted = is_due && !attempt.found.is_empty() && self.oneshot.is_unwanted();
            if is_unwanted || !is_due {
                attempt.found.clear();
                txn.discard();
            }
            Ok(attempt)
        };
        // What wakes a read is nearly always still in memory.
        let blocks = CommandBlocks::new(&engine.reader, true);
        let Outcome { result, seq } = engine.perform(core, &mut command, &blocks, now, None);
        self.seen = self.seen.max(seq);
        match result {
            Ok(Attempt { found, retry_in, .. }) if found.is_empty() && !is_unwanted => {
                return Some(retry_in);
            }
            result => self.deliver(result.map(|attempt| attempt.found)),
        }
        None
    }

    fn end(&mut self, error: Option<Error>) {
        self.deliver(error.map_or(Ok(Vec::new()), Err));
    }
}

struct Waiter {
    streams: Vec<Name>,
    claims: bool,
    deadline: Option<Instant>,
    /// The deadline, or an earlier time at which to try again.
    timer: Option<Instant>,
    read: Option<Box<dyn Serve>>,
}

#[derive(Default)]
pub(crate) struct Waiters {
    latest: WaiterNo,
    all: BTreeMap<WaiterNo, Waiter>,
    by_stream: HashMap<Name, BTreeSet<WaiterNo>>,
    timers: BTreeSet<(Instant, WaiterNo)>,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    fn add(&mut self, waiter: Waiter) -> WaiterNo {
        self.latest.0 += 1;
        for name in &waiter.streams {
            self.by_stream.entry(name.clone()).or_default().insert(self.latest);
        }
        self.all.insert(self.latest, waiter);
        self.latest
    }

    fn remove(&mut self, no: WaiterNo) -> Option<Box<dyn Serve>> {
        let waiter = self.all.remove(&no)?;
        if let Some(at) = waiter.timer {
            self.timers.remove(&(at, no));
        }
        for name in &waiter.streams {
            if self.by_stream.get_mut(name).is_some_and(|set| set.remove(&no) && set.is_empty()) {
                self.by_stream.remove(name);
            }
        }
        waiter.read
    }

    /// Returns the new timer.
    fn set_timer(&mut self, no: WaiterNo, retry_in: Option<Duration>) -> Option<Instant> {
        let waiter = self.all.get_mut(&no)?;
        let retry = retry_in.and_then(|delay| Instant::now().checked_add(delay));
        let timer = retry.into_iter().chain(waiter.deadline).min();
        let old = std::mem::replace(&mut waiter.timer, timer);
        if old == timer {
            return None;
        }
        if let Some(at) = old {
            self.timers.remove(&(at, no));
        }
        self.timers.extend(timer.map(|at| (at, no)));
        timer
    }

    fn woken_by(&self, touched: &[(Name, Touch)]) -> BTreeMap<WaiterNo, Cause> {
        let mut woken = BTreeMap::new();
        for (name, touch) in touched.chunk_by(PartialEq::eq).map(|same| &same[0]) {
            for no in self.by_stream.get(name).into_iter().flatten() {
                match touch {
                    Touch::Entries | Touch::Groups => drop(woken.insert(*no, Cause::Wake)),
                    Touch::Pending if self.all.get(no).is_some_and(|waiter| waiter.claims) => {
                        woken.entry(*no).or_insert(Cause::Check);
                    }
                    Touch::Pending | Touch::Content => {}
                }
            }
        }
        woken
    }

    pub fn fail_all(&mut self, error: &Error) {
        let emptied = Self { latest: self.latest, ..Self::default() };
        let waiters = std::mem::replace(self, emptied).all.into_values();
        waiters.filter_map(|waiter| waiter.read).for_each(|mut read| read.end(Some(error.clone())));
    }
}

impl Engine {
    /// Tries `read`, and if it finds nothing lets it wait for up to `timeout`.
    pub fn begin_read<R: BlockingRead>(&self, read: R, timeout: Duration) -> Begun<Vec<R::Item>> {
        let read = std::cell::RefCell::new(Some(read));
        let mut command = |txn: &mut Txn<'_>| match &mut *read.borrow_mut() {
            Some(read) => read.attempt(txn, true),
            None => Err(Error::Internal("a read was run after it began to wait")),
        };
        let begun = self.execute(&mut command, None, |core, Outcome { result, seq }| {
            let may_wait = !timeout.is_zero() && core.transaction.is_none();
            match (result, read.take()) {
                (Ok(attempt), Some(read)) if may_wait && attempt.found.is_empty() => {
                    let oneshot = Oneshot::new();
                    let deadline = Instant::now().checked_add(timeout);
                    let (streams, claims) = (read.streams(), read.claims());
                    let waiting = Waiting { read, seen: seq, oneshot: oneshot.clone() };
                    let read = Some(Box::new(waiting) as Box<dyn Serve>);
                    let no =
                        core.waiters.add(Waiter { streams, claims, deadline, timer: None, read });
                    self.set_timer(core, no, attempt.retry_in);
                    if let Err(error) = self.journal.check() {
                        core.waiters.fail_all(&error);
                    }
                    Begun::Waiting(Wait { read: Some(no), deadline, oneshot })
                }
                (result, _) => Begun::Done(Outcome { result: result.map(|a| a.found), seq }),
            }
        });
        begun.unwrap_or_else(|error| Begun::Done(Outcome::refusal(error)))
    }

    /// Ends a read with nothing, unless it has been served already.
    pub fn end_read(&self, no: WaiterNo) {
        // An unusable core has no waiters left.
        drop(self.with_core(|core| Ok(core.waiters.remove(no).map(|mut read| read.end(None)))));
    }

    /// Like [`end_read`](Self::end_read), but never waits for the lock.
    pub fn end_read_soon(&self, no: WaiterNo) {
        match self.core.try_lock() {
            Some(_lock) => self.end_read(no),
            None => self.send(Box::new(move |engine| engine.end_read(no))),
        }
    }

    /// Serves the reads that the latest commits concern, and those that serving them concerns.
    pub(crate) fn serve_waiters(&self, core: &mut Core, now: Timestamp) {
        while core.transaction.is_none()
            && let Some(touched) = core.changes.touched.take()
        {
            core.watches.note(&touched);
            for (no, cause) in core.waiters.woken_by(&touched) {
                self.retry(core, no, now, cause);
            }
        }
    }

    /// Tries the reads whose timers have run out, and ends those that are past their deadline.
    pub(crate) fn serve_timers(&self, core: &mut Core, now: Timestamp) {
        let instant = Instant::now();
        let due = core.waiters.timers.iter().take_while(|(at, _)| *at <= instant);
        for no in due.map(|(_, no)| *no).collect::<BTreeSet<_>>() {
            let deadline = core.waiters.all.get(&no).and_then(|waiter| waiter.deadline);
            if deadline.is_some_and(|deadline| deadline <= instant) {
                core.waiters.remove(no).into_iter().for_each(|mut read| read.end(None));
            } else {
                self.retry(core, no, now, Cause::Check);
            }
        }
        self.serve_waiters(core, now);
    }

    fn retry(&self, core: &mut Core, no: WaiterNo, now: Timestamp, cause: Cause) {
        let Some(mut read) = core.waiters.all.get_mut(&no).and_then(|w| w.read.take()) else {
            return;
        };
        match (read.retry(self, core, now, cause), core.waiters.all.get_mut(&no)) {
            (Some(retry_in), Some(waiter)) => {
                waiter.read = Some(read);
                self.set_timer(core, no, retry_in);
            }
            _ => drop(core.waiters.remove(no)),
        }
    }

    fn set_timer(&self, core: &mut Core, no: WaiterNo, retry_in: Option<Duration>) {
        if let Some(at) = core.waiters.set_timer(no, retry_in) {
            self.triggers.timer.notify_within(at.saturating_duration_since(Instant::now()));
        }
    }
}

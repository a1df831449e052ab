//! The reads that wait. The thread that commits serves them before any other command runs, so they
//! are served in order of arrival, see each commit, and share its sync.

use super::callbacks::{Callbacks, Pause, Question};
use super::executor::Executor;
use super::oneshot::Oneshot;
use super::outcome::Outcome;
use super::read::{BlockingRead, Cause, Interest, Retried, Retry, Serve, WaiterNo, WaitingRead};
use super::services::Services;
use super::wait_queues::WaitQueues;
use crate::state::note::Seen;
use crate::state::{State, Touch};
use crate::types::numbers::Seq;
use crate::types::{Error, Name, Result, Timestamp};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The caller's end of a waiting read, or of submitted calls.
pub(crate) struct Wait<T> {
    pub read: Option<WaiterNo>,
    pub deadline: Option<Instant>,
    pub oneshot: Oneshot<T>,
}

/// How far a call has come.
pub(crate) enum Begun<T> {
    Done(Outcome<T>),
    Waiting(Wait<T>),
}

struct Waiter {
    streams: Vec<Name>,
    interest: Interest,
    consumer: Option<Name>,
    /// When a change last had it tried again.
    tried_at: Option<Timestamp>,
    deadline: Option<Instant>,
    /// The deadline, or an earlier time at which to try again.
    timer: Option<Instant>,
    /// Whether time alone may give it something.
    is_timed: bool,
    consent: Consent,
    read: Box<dyn Serve>,
}

/// What is known of whether a read's caller wants entries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consent {
    Unknown,
    /// With the reason for which it is to be tried when it has answered.
    BeingAsked(Cause),
    /// For its next try only.
    Given,
}

#[derive(Default)]
struct Woken(BTreeMap<WaiterNo, Cause>);

impl Woken {
    fn add(&mut self, no: WaiterNo, cause: Cause) {
        self.0.entry(no).and_modify(|other| *other = cause.max(*other)).or_insert(cause);
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    latest: WaiterNo,
    all: BTreeMap<WaiterNo, Waiter>,
    queues: WaitQueues,
    timers: BTreeSet<(Instant, WaiterNo)>,
    /// Those that are to be tried again, in turn.
    woken: Woken,
    /// For readers that have left, the seen times that are still to be noted.
    unnoted: Vec<(Name, Seen)>,
    pause: Option<Pause>,
    /// For the timer's thread to make.
    fetches: VecDeque<Question>,
    pub callbacks: Callbacks,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Those that somebody waits for.
    pub fn streams(&self) -> impl Iterator<Item = &Name> {
        self.queues.streams()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let timer = self.timers.first().map(|(at, _)| *at);
        let fetch = self.fetches.front().map(|_| Instant::now());
        timer.into_iter().chain(fetch).chain(self.pause.as_ref().map(Pause::end)).min()
    }

    /// Lets `read` wait, after a first attempt that saw commit `seen` and found nothing.
    pub fn add<R: BlockingRead>(
        &mut self,
        services: &Services,
        (read, timeout): (R, Duration),
        (seen, retry_in): (Seq, Option<Duration>),
    ) -> Wait<Vec<R::Item>> {
        self.latest.0 += 1;
        let (no, oneshot, deadline) =
            (self.latest, Oneshot::new(), Instant::now().checked_add(timeout));
        let (streams, interest, consumer) = (read.streams(), read.interest(), read.consumer());
        for name in &streams {
            self.queues.join(name, &interest, no);
        }
        let read = Box::new(WaitingRead::new(read, seen, oneshot.clone()));
        self.all.insert(
            no,
            Waiter {
                streams,
                interest,
                consumer,
                tried_at: None,
                deadline,
                timer: None,
                is_timed: false,
                consent: Consent::Unknown,
                read,
            },
        );
        self.set_timer(services, no, retry_in);
        Wait { read: Some(no), deadline, oneshot }
    }

    /// Ends a read with what it has been given, which may be nothing.
    pub fn end(&mut self, no: WaiterNo) {
        let Some(waiter) = self.all.get(&no) else { return };
        // The next in its queues takes its turn, or else the watch for entries that become idle or due.
        let asked = match waiter.consent {
            Consent::BeingAsked(cause) => Some(cause),
            _ => None,
        };
        let watch = (waiter.is_timed || waiter.interest.claims()).then_some(Cause::Check);
        if let Some(cause) = self.woken.0.remove(&no).max(asked).or(watch) {
            self.wake_next(no, cause);
        }
        let seen = self.seen_asleep(no);
        let Some(waiter) = self.all.remove(&no) else { return };
        if let Some(seen) = seen {
            self.unnoted.extend(waiter.streams.iter().map(|name| (name.clone(), seen.clone())));
        }
        if let Some(at) = waiter.timer {
            self.timers.remove(&(at, no));
        }
        for name in &waiter.streams {
            self.queues.leave(name, &waiter.interest, no);
        }
        self.callbacks.ended.push(waiter.read);
    }

    /// Redis wakes every reader for every entry, and each then counts as seen. Here those that would
    /// get nothing sleep on, and that time is worked out when it is needed.
    fn seen_asleep(&self, no: WaiterNo) -> Option<Seen> {
        let waiter = self.all.get(&no)?;
        let Interest::Group { name, .. } = &waiter.interest else { return None };
        let at = waiter
            .streams
            .iter()
            .filter_map(|stream| self.queues.concerned_at(stream, no))
            .max()?;
        let seen = Seen { group: name.clone(), consumer: waiter.consumer.clone()?, at };
        (Some(at) != waiter.tried_at).then_some(seen)
    }

    /// Brings the seen times of a stream's consumers up to date.
    pub fn note_seen(&self, state: &mut State, stream: &Name) {
        let left =
            self.unnoted.iter().filter(|(name, _)| name == stream).map(|(_, seen)| seen.clone());
        for seen in left.chain(self.queues.readers(stream).filter_map(|no| self.seen_asleep(no))) {
            state.raise_seen(stream, seen);
        }
    }

    #[inline]
    pub fn note_seen_of_departed(&mut self, state: &mut State) {
        while let Some((stream, seen)) = self.unnoted.pop() {
            state.raise_seen(&stream, seen);
        }
    }

    fn wake_next(&mut self, no: WaiterNo, cause: Cause) {
        let Some(Waiter { streams, interest, .. }) = self.all.get(&no) else { return };
        for next in streams.iter().filter_map(|name| self.queues.behind(name, interest, no)) {
            self.woken.add(next, cause);
        }
    }

    /// Ends a read for its caller. The timer serves those that this wakes.
    pub fn cancel(&mut self, services: &Services, no: WaiterNo) {
        self.end(no);
        if !self.woken.0.is_empty() {
            services.listener.timer_set(Instant::now());
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.fetches.clear();
        while let Some((&no, _)) = self.all.first_key_value() {
            self.fail(no, error.clone());
        }
    }

    fn fail(&mut self, no: WaiterNo, error: Error) {
        if let Some(waiter) = self.all.get_mut(&no) {
            waiter.read.fail(error);
        }
        self.end(no);
    }

    fn set_timer(&mut self, services: &Services, no: WaiterNo, retry_in: Option<Duration>) {
        let Some(waiter) = self.all.get_mut(&no) else { return };
        waiter.is_timed = retry_in.is_some();
        let retry = retry_in.and_then(|delay| Instant::now().checked_add(delay));
        let timer = retry.into_iter().chain(waiter.deadline).min();
        let old = std::mem::replace(&mut waiter.timer, timer);
        if old == timer {
            return;
        }
        if let Some(at) = old {
            self.timers.remove(&(at, no));
        }
        if let Some(at) = timer {
            self.timers.insert((at, no));
            services.listener.timer_set(at);
        }
    }

    /// Wakes the reads that these changes concern.
    pub fn wake(&mut self, touched: &[(Name, Touch)], now: Timestamp) {
        for (name, touch) in touched.chunk_by(PartialEq::eq).map(|same| &same[0]) {
            self.queues.concerned(name, (touch, now), |no, cause| self.woken.add(no, cause));
        }
    }

    /// Wakes the reads whose timers have run out, and ends those that are past their deadline.
    pub fn wake_timers(&mut self, services: &Services) {
        self.end_overdue_pause();
        self.callbacks.question = self.fetches.pop_front();
        let now = Instant::now();
        let due = self.timers.iter().take_while(|(at, _)| *at <= now);
        for no in due.map(|(_, no)| *no).collect::<BTreeSet<_>>() {
            match self.all.get(&no).and_then(|waiter| waiter.deadline) {
                Some(deadline) if deadline <= now => self.end(no),
                _ => {
                    self.set_timer(services, no, None);
                    self.woken.add(no, Cause::Check);
                }
            }
        }
    }

    /// Tries the reads that have been woken, until one's caller must be asked.
    #[inline]
    pub fn serve(&mut self, executor: &mut Executor, services: &Arc<Services>, now: Timestamp) {
        self.note_seen_of_departed(&mut executor.contents().state);
        while self.pause.is_none()
            && self.callbacks.question.is_none()
            && let Some((no, cause)) = self.woken.0.pop_first()
        {
            let Some(waiter) = self.all.get_mut(&no) else { continue };
            if let Consent::BeingAsked(strongest) = &mut waiter.consent {
                *strongest = cause.max(*strongest);
                self.wake_next(no, cause);
                continue;
            }
            let is_answered =
                std::mem::replace(&mut waiter.consent, Consent::Unknown) == Consent::Given;
            waiter.tried_at = if cause == Cause::Wake { Some(now) } else { waiter.tried_at };
            executor.track_touches();
            let retried = waiter.read.retry(executor, services, Retry { now, cause, is_answered });
            // A fetch may be long, and is no business of whoever has committed.
            let is_for_timer = matches!(retried, Retried::MustFetch(_)) && services.has_threads;
            match retried {
                Retried::Served => {
                    self.wake_next(no, cause);
                    self.end(no);
                }
                Retried::Waiting(retry_in) => self.set_timer(services, no, retry_in),
                Retried::MustAsk(ask) | Retried::MustFetch(ask) => {
                    waiter.consent = Consent::BeingAsked(cause);
                    let (pause, question) = Pause::begin(no, ask, !is_for_timer);
                    services.listener.timer_set(if is_for_timer {
                        Instant::now()
                    } else {
                        pause.end()
                    });
                    self.pause = Some(pause);
                    if is_for_timer {
                        self.fetches.push_back(question);
                    } else {
                        self.callbacks.question = Some(question);
                    }
                    // They go first only if the answer is late.
                    self.wake_next(no, cause);
                }
            }
        }
    }

    fn end_overdue_pause(&mut self) {
        self.pause.take_if(|pause| pause.end() <= Instant::now());
    }

    /// The pause that a command on this thread must wait for.
    #[inline]
    pub fn pause_for_command(&mut self) -> Option<Pause> {
        self.pause.as_ref().filter(|pause| pause.holds_up_this_thread())?;
        self.end_overdue_pause();
        self.pause.clone()
    }

    /// Takes the answer to a question. Serving can then go on, with that read.
    pub fn answer(&mut self, no: WaiterNo, is_unwanted: Result<bool>) {
        self.pause.take_if(|pause| pause.read == no);
        match (is_unwanted, self.all.get_mut(&no)) {
            (Ok(false), Some(waiter)) => {
                if let Consent::BeingAsked(cause) =
                    std::mem::replace(&mut waiter.consent, Consent::Given)
                {
                    self.woken.add(no, cause);
                }
            }
            (Ok(_), _) => self.end(no),
            (Err(error), _) => self.fail(no, error),
        }
    }
}

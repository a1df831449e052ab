//! One seeded run: random operations on a store and on the model, with crashes between and within.

use super::generate::Generator;
use super::model::Model;
use super::op::{Op, Reply};
use super::{damage, driver};
use fastrand::Rng;
use std::io::ErrorKind;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use streamlog::Ticket;
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::sim::{queue_submitted_calls, step_interleaved};
use streamlog::{Compression, Durability, Error, Options, Result, Retention, Store, Timestamp};

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    /// The store stops only between calls.
    None,
    /// Also: disk calls fail, the disk fills, it halts in the middle of anything, and copies of
    /// it are damaged.
    All,
    /// Nothing happens but what the caller plans.
    Planned,
}

/// What can happen to one call to the disk.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Halt,
    Fail(ErrorKind),
}

impl Fault {
    pub const ALL: [Self; 3] =
        [Self::Halt, Self::Fail(ErrorKind::Other), Self::Fail(ErrorKind::StorageFull)];

    pub fn plan(self, machine: &Machine, call: u64) {
        match self {
            Self::Halt => machine.halt_at(call),
            Self::Fail(kind) => machine.fail_calls_with(call..call + 1, kind),
        }
    }
}

pub struct Simulation {
    seed: u64,
    rng: Rng,
    faults: Faults,
    pub machine: Machine,
    pub store: Store,
    always: bool,
    /// The model after each commit since the last that is known to be durable. Never empty.
    history: Vec<Model>,
    /// The earliest of them that a kill may leave.
    written: usize,
    /// The calls that wait in the submit queue.
    submitted: Vec<Submitted>,
    backups: u64,
    pub crashes: u64,
}

struct Submitted {
    op: Op,
    /// What the call gave, before any wait for the disk.
    reply: mpsc::Receiver<Result<Reply>>,
    /// `None` if its task has been cancelled.
    ticket: Option<Ticket<()>>,
}

fn random_options(rng: &mut Rng) -> (Options, bool) {
    let always = rng.u8(..3) > 0;
    let mut pick = |sizes: &[usize]| sizes[rng.usize(..sizes.len())];
    let options = Options::new()
        .durability(if always {
            Durability::Always
        } else {
            Durability::Interval(Duration::from_secs(1))
        })
        .block_size(pick(&[64, 100, 256]))
        .segment_size(pick(&[256, 512, 2048]))
        .journal_size(pick(&[1024, 4096, 16384]))
        .tail_budget(pick(&[0, 100, 1000, 1 << 19]))
        .compression([Compression::None, Compression::Lz4][pick(&[0, 1])])
        .map_segments(pick(&[0, 1]) == 1);
    (options, always)
}

fn poll(ticket: &mut Ticket<()>) -> Poll<Result<()>> {
    Pin::new(ticket).poll(&mut Context::from_waker(Waker::noop()))
}

/// The first failure, unless that is a mere refusal and the second is more.
fn worse(first: Result<()>, second: Result<()>) -> Result<()> {
    match first {
        Err(Error::Io { .. }) if second.is_err() => second,
        first => first.and(second),
    }
}

fn remove_store(machine: &Machine) {
    machine.files().iter().for_each(|(path, _)| assert!(machine.remove_file(path)));
}

impl Simulation {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let (mut rng, machine) = (Rng::with_seed(seed), Machine::new(seed));
        let (options, always) = random_options(&mut rng);
        let store = machine.open(&options).unwrap();
        queue_submitted_calls(&store);
        Self {
            seed,
            rng,
            faults,
            machine,
            store,
            always,
            history: vec![Model::default()],
            written: 0,
            submitted: Vec::new(),
            backups: 0,
            crashes: 0,
        }
    }

    fn now(&self) -> u64 {
        self.machine.now().as_millis()
    }

    fn model(&self) -> &Model {
        self.history.last().unwrap()
    }

    /// Adds a commit. Returns whether it changed anything.
    fn record(&mut self, model: Model) -> bool {
        let is_change = model != *self.model();
        self.history.extend(is_change.then_some(model));
        is_change
    }

    fn all_is_durable(&mut self) {
        self.history.drain(..self.history.len() - 1);
        self.written = 0;
    }

    pub fn run(&mut self, steps: usize) {
        (0..steps).for_each(|_| self.advance());
    }

    /// Lets a fuzzer choose the steps to come.
    pub fn steer(&mut self, seed: u64) {
        self.rng.seed(seed);
    }

    fn advance(&mut self) {
        match self.step().or_else(|error| self.expect_fault(error)) {
            Ok(()) => {}
            // A refusal: nothing changed, and the store goes on.
            Err(Error::Io { .. }) if self.rng.u8(..4) > 0 => {}
            Err(_) => self.crash(),
        }
    }

    pub fn close(&mut self) -> bool {
        // Closing would make these calls, unseen by the model.
        drop(self.run_submitted().or_else(|error| self.expect_fault(error)));
        self.store
            .close()
            .inspect(|()| self.all_is_durable())
            .or_else(|e| self.expect_fault(e))
            .is_ok()
    }

    fn expire(&mut self) {
        let mut model = self.model().clone();
        model.expire(self.now());
        self.record(model);
    }

    fn step(&mut self) -> Result<()> {
        self.expire();
        match self.rng.u16(if self.faults == Faults::Planned { 16..1000 } else { 0..1000 }) {
            0..12 => self.crash(),
            12..16 => {
                if self.close() && self.faults == Faults::All {
                    damage::try_any(&self.machine, &mut self.rng, self.seed);
                }
                self.reopen(self.machine.clone());
            }
            16..22 => {
                let found = driver::describe(&self.store)?;
                self.assert_same(&found, &self.model().describe(self.now()));
            }
            22..70 => self.move_clock()?,
            70..220 => {
                let job = [
                    BackgroundTask::Flush,
                    BackgroundTask::Flush,
                    BackgroundTask::Flush,
                    BackgroundTask::Sync,
                    BackgroundTask::Checkpoint,
                    BackgroundTask::Timer,
                ];
                let job = job[self.rng.usize(..job.len())];
                // Expiry is committed by the next call, and is durable only after that.
                self.store.stream_count()?;
                self.run_job(job, |_| {})?;
                if job == BackgroundTask::Sync {
                    self.all_is_durable();
                    if self.faults == Faults::All && self.rng.u8(..8) == 0 {
                        damage::try_a_flip(&self.machine, &mut self.rng, self.seed);
                    }
                }
            }
            220..245 if self.faults == Faults::All => self.plan_fault(),
            245..285 => self.enforce_retention()?,
            285..293 => self.back_up()?,
            293..330 => self.submit(),
            330..345 => self.run_submitted()?,
            345..360 if self.faults == Faults::None => self.race_with_retention()?,
            _ => self.operate()?,
        }
        Ok(())
    }

    fn expect_fault(&self, error: Error) -> Result<()> {
        let is_fault = matches!(error, Error::Io { .. } | Error::OutcomeUnknown(_));
        assert!(is_fault && self.faults != Faults::None, "seed {}: {error}", self.seed);
        Err(error)
    }

    fn move_clock(&mut self) -> Result<()> {
        // The store notices the time only when it is called.
        self.store.stream_count()?;
        let step = [1, 1, 2, 7, 600, 1500, 200_000, -3, -5000][self.rng.usize(..9)];
        self.machine.set_time(Timestamp::from_millis(self.now().saturating_add_signed(step)));
        Ok(())
    }

    fn plan_fault(&mut self) {
        let soon = self.machine.calls() + self.rng.u64(..60);
        match self.rng.u8(..6) {
            0 => {
                let used: u64 = self.machine.files().iter().map(|(_, len)| len).sum();
                self.machine.set_capacity(used + self.rng.u64(..2000));
            }
            1 => self.machine.set_capacity(u64::MAX),
            _ => Fault::ALL[self.rng.usize(..3)].plan(&self.machine, soon),
        }
    }

    fn enforce_retention(&mut self) -> Result<()> {
        let (before, now) = (self.model().clone(), self.now());
        let enforced = |which: u32| {
            let mut model = before.clone();
            let chosen = model.streams.values_mut().zip(0..).filter(|(_, at)| which >> at & 1 == 1);
            chosen.for_each(|(stream, _)| stream.enforce_retention(now));
            model
        };
        self.store.stream_count()?;
        if let Err(error) = step(&self.store, BackgroundTask::Retention) {
            // The streams that could be read may have been trimmed without the others.
            (0..1 << before.streams.len()).for_each(|which| _ = self.record(enforced(which)));
            drop(self.expect_fault(error));
            self.crash();
        } else {
            self.record(enforced(u32::MAX));
        }
        Ok(())
    }

    /// Makes a backup and checks it. Now and then the run goes on in the backup, as after a restore.
    fn back_up(&mut self) -> Result<()> {
        self.backups += 1;
        let dir = format!("/backups/{}", self.backups);
        let made = self.store.backup(&dir);
        let backup = self.machine.after_power_cut().at(&dir);
        remove_store(&self.machine.at(&dir));
        made?;
        self.all_is_durable();
        remove_store(&backup.at(self.store.path()));
        let report = backup.verify().unwrap();
        assert!(report.is_intact() && report.losses.is_empty(), "seed {}: {report:?}", self.seed);
        let found = damage::open(&backup).and_then(|store| driver::describe(&store)).unwrap();
        self.assert_same(&found, &self.model().describe(self.now()));
        if self.faults == Faults::All {
            damage::try_any(&backup, &mut self.rng, self.seed);
        }
        if self.faults != Faults::Planned && self.rng.u8(..3) == 0 {
            self.reopen(backup);
        }
        Ok(())
    }

    /// Steps a background job. Half of the time, operations come between its steps, and `observe`
    /// sees the model after each.
    fn run_job(&mut self, job: BackgroundTask, mut observe: impl FnMut(&Model)) -> Result<()> {
        let (store, odds, mut failure) =
            (self.store.clone(), [0, 0, 1, 4][self.rng.usize(..4)], Ok(()));
        let ended = step_interleaved(&store, job, || {
            if failure.is_ok() && self.rng.u8(..8) < odds {
                failure = self.operate();
                observe(self.model());
            }
        });
        worse(failure, ended)
    }

    /// A rule that is enforced beside commits may act on what the stream was a moment ago.
    fn race_with_retention(&mut self) -> Result<()> {
        let (now, mut removable) = (self.now(), Vec::new());
        let mut note_removable = |model: &Model| {
            for stream in model.streams.values() {
                let mut after = stream.clone();
                after.enforce_retention(now);
                removable.extend(
                    stream
                        .entries
                        .clone()
                        .into_iter()
                        .filter(|(id, _)| !after.entries.contains_key(id)),
                );
            }
        };
        note_removable(self.model());
        self.run_job(BackgroundTask::Retention, note_removable)?;
        let mut model = self.model().clone();
        for (name, stream) in &mut model.streams {
            let gone = stream.entries.len() - self.store.stream(name).len()? as usize;
            for entry in stream.entries.clone().into_iter().take(gone) {
                let is_held =
                    stream.retention.is_none_or(|rule| rule.acked && stream.is_referenced(entry.0));
                assert!(
                    removable.contains(&entry) && !is_held,
                    "seed {}: {name} lost {}",
                    self.seed,
                    entry.0
                );
                stream.remove(entry.0);
            }
        }
        self.record(model);
        self.enforce_retention()
    }

    fn random_op(&mut self) -> Op {
        let (model, now) = (self.history.last().unwrap(), self.now());
        Generator { rng: &mut self.rng, model, now }.op()
    }

    fn operate(&mut self) -> Result<()> {
        let (op, waits) = (self.random_op(), self.rng.u8(..8) > 0);
        let found = if waits {
            driver::run(&self.store, &op)
        } else {
            let mut found = None;
            drop(self.store.pipeline(|| {
                found = Some(driver::run(&self.store, &op));
                Ok(())
            }));
            found.unwrap()
        };
        if self.check_reply(&op, found)? && waits {
            self.acknowledge();
        }
        Ok(())
    }

    /// Runs `op` on the model too. Returns whether it changed anything.
    fn check_reply(&mut self, op: &Op, found: Result<Reply>) -> Result<bool> {
        // The call before may have recorded a key that was too old already.
        self.expire();
        let mut model = self.model().clone();
        let expected = model.run(op, self.now());
        if matches!(found, Err(Error::OutcomeUnknown(_))) {
            self.record(model);
            return found.map(|_| true);
        }
        assert_eq!(found?, expected, "seed {}: {op:?}", self.seed);
        Ok(self.record(model))
    }

    /// Notes that the latest commit has been reported as made.
    fn acknowledge(&mut self) {
        self.written = self.history.len() - 1;
        if self.always {
            self.all_is_durable();
        }
    }

    /// Submits an operation as a task would. Other operations overtake it while it is queued.
    fn submit(&mut self) {
        let (op, (sender, reply)) = (self.random_op(), mpsc::channel());
        let own = op.clone();
        let mut ticket = self.store.submit(move |store| {
            _ = sender.send(driver::run(store, &own));
            Ok(())
        });
        assert!(poll(&mut ticket).is_pending());
        self.submitted.push(Submitted {
            op,
            reply,
            ticket: (self.rng.u8(..4) > 0).then_some(ticket),
        });
    }

    fn run_submitted(&mut self) -> Result<()> {
        step(&self.store, BackgroundTask::Errands)?;
        let mut failure = Ok(());
        for Submitted { op, reply, ticket } in std::mem::take(&mut self.submitted) {
            let checked = match (self.check_reply(&op, reply.try_recv().unwrap()), ticket) {
                // Nothing has been committed since, and what the later calls saw is not known.
                (Err(error @ Error::OutcomeUnknown(_)), _) => return Err(error),
                (Ok(is_change), Some(mut ticket)) => {
                    let Poll::Ready(awaited) = poll(&mut ticket) else {
                        panic!("a result is missing")
                    };
                    if awaited.is_ok() && is_change {
                        self.acknowledge();
                    }
                    awaited
                }
                (checked, _) => checked.map(drop),
            };
            failure = worse(failure, checked);
        }
        failure
    }

    /// Kills the process on `machine`, or cuts its power.
    fn strike(&mut self, machine: &Machine) -> Machine {
        self.crashes += 1;
        let after = if self.rng.u8(..3) == 0 {
            machine.after_kill()
        } else {
            self.written = 0;
            machine.after_power_cut()
        };
        after.set_capacity(u64::MAX);
        after
    }

    pub fn crash(&mut self) {
        let machine = self.strike(&self.machine.clone());
        self.reopen(machine);
    }

    /// Crashes, and again when that call of the recovery has met with `fault`. Returns whether the
    /// recovery has that many calls.
    pub fn crash_twice(&mut self, fault: Fault, call: u64) -> bool {
        let machine = self.strike(&self.machine.clone());
        let (after, is_reached) = self.interrupt_opening(&machine, fault, call);
        self.reopen(after);
        is_reached
    }

    fn interrupt_opening(&mut self, machine: &Machine, fault: Fault, call: u64) -> (Machine, bool) {
        let call = machine.calls() + call;
        fault.plan(machine, call);
        // It stays open until the crash has been taken.
        let _store =
            machine.open(&random_options(&mut self.rng).0).map_err(|e| self.expect_fault(e));
        (self.strike(machine), machine.calls() >= call)
    }

    /// Opens the store on `machine`, and checks that it is at one of the commits it may be at.
    fn reopen(&mut self, mut machine: Machine) {
        let (options, always) = random_options(&mut self.rng);
        let rule = (self.rng.u8(..6) == 0).then(|| Retention::new().max_len(40).acked());
        let options = options.default_retention(rule);
        machine.halt_at(u64::MAX);
        machine.set_capacity(u64::MAX);
        while self.faults == Faults::All && self.rng.u8(..3) == 0 {
            let (fault, call) = (Fault::ALL[self.rng.usize(..3)], self.rng.u64(..40));
            machine = self.interrupt_opening(&machine, fault, call).0;
        }
        machine.fail_calls(0..0);
        if self.rng.u8(..4) == 0 {
            let report = machine.verify().unwrap();
            assert!(
                report.is_intact() && report.losses.is_empty(),
                "seed {}: {report:?}",
                self.seed
            );
        }
        let opened =
            machine.open(&options).and_then(|store| Ok((driver::describe(&store)?, store)));
        let (found, store) = opened.unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        store.sync().unwrap();
        queue_submitted_calls(&store);
        self.submitted.clear();
        // Dropping the old store must not touch the disk that the new one is on.
        (self.store, self.machine, self.always) = (store, machine, always);

        let now = self.now();
        let mut candidates = self.history.split_off(self.written);
        for model in &mut candidates {
            model.expire(now);
            model.default_retention = rule;
        }
        candidates.dedup();
        let newest = candidates.last().unwrap().describe(now);
        candidates.retain(|model| model.describe(now) == found);
        candidates.dedup();
        if candidates.is_empty() {
            self.assert_same(&found, &newest);
        }
        (self.history, self.written) = (candidates.split_off(candidates.len() - 1), 0);
        if !candidates.is_empty() {
            // They differ only in what cannot be observed, so start afresh.
            self.store.delete_all().and_then(|_| self.store.sync()).unwrap();
            self.history = vec![Model { default_retention: rule, ..Model::default() }];
        }
    }

    fn assert_same(&self, found: &[String], expected: &[String]) {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        assert_eq!(
            found.get(at),
            expected.get(at),
            "seed {}: line {at} of the store's state",
            self.seed
        );
    }
}

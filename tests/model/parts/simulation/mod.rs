//! One seeded run: random operations on a store and on the model, with crashes between and within.

mod calls;
mod jobs;

use super::model::Model;
use super::{damage, driver};
use calls::Submitted;
use fastrand::Rng;
pub use jobs::remove_store;
use std::io::ErrorKind;
use std::time::Duration;
use streamlog::sim::queue_submitted_calls;
use streamlog::sim::{BackgroundTask, Machine};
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
    /// Whether a fault has been planned since the store was opened.
    may_be_full: bool,
    /// The model after each commit since the last that is known to be durable. Never empty.
    history: Vec<Model>,
    /// The earliest of them that a kill may leave.
    written: usize,
    /// The calls that wait in the submit queue.
    submitted: Vec<Submitted>,
    backups: u64,
    pub crashes: u64,
}

pub fn random_options(rng: &mut Rng) -> (Options, bool) {
    let always = rng.u8(..3) > 0;
    let mut pick = |sizes: &[usize]| sizes[rng.usize(..sizes.len())];
    let options = Options::new()
        .map_journal(pick(&[0, 1]) == 1)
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
    // Streams are small only beside a large segment size.
    match pick(&[0, 0, 0, 4 << 10, 16 << 10, 256 << 10]) {
        0 => (options, always),
        size => (options.segment_size(size).share_segments_above(pick(&[0, 0, 2])), always),
    }
}

/// The first failure, unless that is a mere refusal and the second is more.
fn worse(first: Result<()>, second: Result<()>) -> Result<()> {
    match first {
        Err(Error::Io { .. }) if second.is_err() => second,
        first => first.and(second),
    }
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
            may_be_full: faults == Faults::Planned,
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
        let is_different = model != *self.model();
        let is_change = is_different && self.model().is_changed_in(&model);
        self.history.extend(is_different.then_some(model));
        is_change
    }

    fn all_is_durable(&mut self) {
        self.history.drain(..self.history.len() - 1);
        self.written = 0;
    }

    pub fn run(&mut self, steps: usize) {
        (0..steps).for_each(|_| self.advance());
    }

    /// Runs a few steps, during which the disk may halt, and crashes.
    pub fn run_into_a_crash(&mut self) {
        let before = self.crashes;
        Fault::Halt.plan(&self.machine, self.machine.calls() + self.rng.u64(..12));
        for _ in 0..5 {
            self.advance();
            if self.crashes > before {
                return;
            }
        }
        self.crash();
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
        self.may_be_full = true;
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
        self.may_be_full = false;
        // Dropping the old store must not touch the disk that the new one is on.
        (self.store, self.machine, self.always) = (store, machine, always);

        let now = self.now();
        let mut candidates = self.history.split_off(self.written);
        for model in &mut candidates {
            model.expire(now);
            model.default_retention = rule;
            model.adopt_seen_times(&self.store);
            model.settle_seen_times();
        }
        candidates.dedup();
        let differences = |lines: &Vec<String>| {
            lines.iter().filter(|line| !found.contains(line)).count()
                + lines.len().abs_diff(found.len())
        };
        let closest = candidates
            .iter()
            .rev()
            .map(|model| model.describe(now))
            .min_by_key(differences)
            .unwrap();
        candidates.retain(|model| model.describe(now) == found);
        candidates.dedup();
        if candidates.is_empty() {
            self.assert_same(&found, &closest);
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

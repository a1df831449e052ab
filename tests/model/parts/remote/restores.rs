//! What is read back from the bucket, and the stores that take it over.

use super::super::model::Model;
use super::connection::Frozen;
use super::{RemoteSimulation, WINDOW};
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::{Error, Options, RestoreOptions, Result, Timestamp};

impl RemoteSimulation {
    fn reading(&self) -> Options {
        Options::new().remote(self.bucket.remote().uploads(false)).enforce_retention(false)
    }

    fn restore(&mut self, at: Option<u64>) -> Result<Machine> {
        let (machine, is_full) = (Machine::new(self.rng.u64(..)), self.rng.u8(..4) == 0);
        machine.set_time(self.writer.machine.now());
        machine.restore(
            &self.bucket.remote(),
            RestoreOptions::new().at(at.map(Timestamp::from_millis)).full_copy(is_full),
        )?;
        let (machine, report) = (machine.after_power_cut(), machine.verify()?);
        assert!(report.is_intact() && report.losses.is_empty(), "seed {}: {report:?}", self.seed);
        assert!(!is_full || report.cold_entries == 0, "seed {}", self.seed);
        Ok(machine)
    }

    pub(super) fn check_restore(&mut self) -> (Machine, Vec<Model>) {
        self.tally[0] += 1;
        let machine =
            self.restore(None).unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        let store = machine.after_power_cut().open(&self.reading()).unwrap();
        (machine, self.matching(&store, &self.unconfirmed))
    }

    pub(super) fn check_restore_to_a_time(&mut self) -> Option<(Machine, Vec<Model>)> {
        let commit =
            self.rng.choice(&self.confirmed[self.confirmed.len().saturating_sub(60)..])?.clone();
        let may_be_gone = !commit.is_in_log || commit.time? + WINDOW < self.now();
        let machine = match self.restore(commit.time) {
            Err(Error::NoRestorePoint { .. }) if may_be_gone => return None,
            restored => restored.unwrap_or_else(|error| panic!("seed {}: {error:?}", self.seed)),
        };
        self.tally[1] += 1;
        let store = machine.after_power_cut().open(&self.reading()).unwrap();
        Some((machine, self.matching(&store, &[commit])))
    }

    pub(super) fn check_bucket(&mut self) {
        let report = self.bucket.remote().verify(|_| {}).unwrap();
        assert_eq!(report.findings, [], "seed {}", self.seed);
    }

    pub(super) fn check_follower(&mut self) {
        let (machine, follower) = self.follower.take().unwrap_or_else(|| {
            let machine = Machine::new(0);
            (machine.clone(), machine.open_remote(&self.reading()).unwrap())
        });
        // It takes this many looks to find that its place in the log has been cleaned up.
        (0..60).for_each(|_| follower.sync().unwrap());
        // A follower expires nothing, so it is compared through a copy.
        let copy = format!("/copies/{}", self.rng.u64(..));
        follower.backup(&copy).unwrap();
        machine.set_time(self.writer.machine.now());
        self.matching(
            &machine.at(copy).open(&Options::new().enforce_retention(false)).unwrap(),
            &self.unconfirmed,
        );
        self.follower = Some((machine, follower));
    }

    /// Restores onto a new machine, which takes over while the old one runs on.
    pub(super) fn replace_writer(&mut self) {
        self.tally[2] += 1;
        let to_a_time = self.rng.bool().then(|| self.check_restore_to_a_time()).flatten();
        let (machine, models) = to_a_time.unwrap_or_else(|| self.check_restore());
        self.pass(1);
        machine.set_time(self.writer.machine.now());
        let new = self.open(machine);
        self.replaced.push(std::mem::replace(&mut self.writer, new));
        step(&self.writer.store, BackgroundTask::Ship).unwrap();
        self.go_on_from(models);
    }

    /// Lets a store that has been replaced go on. It must harm nothing, and have nothing more confirmed.
    pub(super) fn wake_replaced(&mut self) {
        let mut old = self.replaced.swap_remove(self.rng.usize(..self.replaced.len()));
        old.connection.with(|state| state.odds = 0);
        old.machine.set_time(self.writer.machine.now());
        old.frozen.take().into_iter().for_each(Frozen::thaw);
        drop(step(&old.store, BackgroundTask::Upload));
        let append = |store: &streamlog::Store| store.stream("late").append([("n", "1")]).map(drop);
        let waited = append(&old.store).and_then(|()| old.store.wait_remote(Duration::ZERO));
        let restarted = old.machine.after_power_cut().open(&self.reading()).unwrap();
        for result in [waited, append(&old.store), append(&restarted)] {
            assert!(matches!(result, Err(Error::Fenced { .. })), "seed {}: {result:?}", self.seed);
        }
    }
}

//! Background jobs and backups, and what they may do to the model.

use super::super::model::Model;
use super::super::{damage, driver};
use super::{Faults, Simulation, worse};
use streamlog::Result;
use streamlog::sim::step_interleaved;
use streamlog::sim::{BackgroundTask, Machine, step};

pub fn remove_store(machine: &Machine) {
    machine.files().iter().for_each(|(path, _)| assert!(machine.remove_file(path)));
}

impl Simulation {
    pub(super) fn enforce_retention(&mut self) -> Result<()> {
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
    pub(super) fn back_up(&mut self) -> Result<()> {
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
    pub(super) fn run_job(
        &mut self,
        job: BackgroundTask,
        mut observe: impl FnMut(&Model),
    ) -> Result<()> {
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
    pub(super) fn race_with_retention(&mut self) -> Result<()> {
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
}

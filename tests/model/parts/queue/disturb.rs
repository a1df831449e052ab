//! What happens to a queue between its calls: time, background jobs, crashes, copies and restores.

use super::super::remote::connection::Connection;
use super::super::simulation::{Fault, random_options, remove_store};
use super::QueueSimulation;
use fastrand::Rng;
use std::io::ErrorKind;
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Bucket, Machine, step};
use streamlog::{Error, Options, RestoreOptions, Result, Timestamp};

/// The options of a new opening, and whether it syncs each call. The one before loses its bucket.
pub fn options(rng: &mut Rng, bucket: &mut Option<(Bucket, Connection)>) -> (Options, bool) {
    let remote = bucket.as_mut().map(|(bucket, connection)| {
        connection.with(|state| state.is_dead = true);
        *connection = Connection::new(0);
        connection.remote(bucket).restore_window(Duration::from_secs(1)).local_bytes(0).cache(0)
    });
    let (options, always) = random_options(rng);
    // Seldom, since a cap brings a large reserve, which each crash copies.
    let options = if rng.u8(..16) == 0 { options.max_disk_bytes(16 << 20) } else { options };
    (options.remote(remote), always)
}

impl QueueSimulation {
    pub(super) fn disturb(&mut self) -> Result<()> {
        self.store.sync()?;
        match self.rng.u8(..32) {
            0..12 => {
                self.model.now += self.rng.u64(..40);
                self.machine.set_time(Timestamp::from_millis(self.model.now));
                self.model.append_due();
                step(&self.store, BackgroundTask::Schedule)
            }
            12..15 => self.follow(),
            15..26 => self.run_job(),
            26 => {
                let remote = self.bucket.as_ref().map(|(bucket, _)| bucket.remote().uploads(false));
                self.model.compare(&self.machine.open(&Options::new().read_only().remote(remote))?)
            }
            27 => self.go_on_in_a_copy(),
            28 => {
                let dir = format!("/backup-{}", self.rng.u64(..));
                self.store.backup(&dir)?;
                let after = self.machine.after_power_cut();
                remove_store(&after);
                self.reopen(after.at(dir))
            }
            _ => self.crash(),
        }
    }

    fn run_job(&mut self) -> Result<()> {
        use BackgroundTask::{Checkpoint, Flush, Ship, Upload};
        step(&self.store, [Flush, Checkpoint, Ship, Upload][self.rng.usize(..4)])
    }

    /// A restore where there is a bucket, and a repair otherwise.
    fn go_on_in_a_copy(&mut self) -> Result<()> {
        let copy = Machine::new(self.rng.u64(..));
        copy.set_time(self.machine.now());
        if let Some((bucket, _)) = &self.bucket {
            self.store.wait_remote(Duration::ZERO)?;
            copy.restore(&bucket.remote(), RestoreOptions::new())?;
        } else {
            self.store.close()?;
            assert!(self.machine.repair(&copy)?.is_intact());
        }
        self.reopen(copy)
    }

    fn crash(&mut self) -> Result<()> {
        self.crashes += 1;
        let is_kill = self.rng.u8(..3) == 0;
        self.reopen(if is_kill {
            self.machine.after_kill()
        } else {
            self.machine.after_power_cut()
        })
    }

    fn reopen(&mut self, machine: Machine) -> Result<()> {
        let (options, always) = options(&mut self.rng, &mut self.bucket);
        (self.store, self.machine, self.always) = (machine.open(&options)?, machine, always);
        Ok(())
    }

    /// Makes calls and runs jobs until the disk fails, and crashes. Much of a queue's state cannot be
    /// read back, so each call is committed with a marker, and their number tells which have survived.
    pub(super) fn crash_within(&mut self) -> Result<()> {
        self.store.sync()?;
        let (store, markers) = (self.store.clone(), self.store.stream("markers"));
        let (before, mut models, mut durable) = (markers.len()?, vec![self.model.clone()], 0);
        // Not a full disk, on which a read may stop sooner than the model's.
        let fault = [Fault::Halt, Fault::Fail(ErrorKind::Other)][self.rng.usize(..2)];
        fault.plan(&self.machine, self.machine.calls() + self.rng.u64(..12));
        for _ in 0..6 {
            let is_job = self.rng.u8(..3) == 0;
            let done = if is_job {
                self.run_job()
            } else {
                store.transaction(|| {
                    self.change()?;
                    markers.append([("a", "b")]).map(|_| models.push(self.model.clone()))
                })
            };
            match done {
                Ok(()) if self.always && !is_job => durable = models.len() - 1,
                Ok(()) => {}
                Err(Error::Io { .. } | Error::OutcomeUnknown(_) | Error::NotLocal { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        self.crash()?;
        let survivors = (self.store.stream("markers").len()? - before) as usize;
        assert!(survivors >= durable);
        self.model = models.swap_remove(survivors);
        Ok(())
    }
}

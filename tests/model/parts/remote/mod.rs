//! Random operations on a store with a remote. Whatever goes wrong, a restore must give the model after
//! some commit, and none older than the latest that the store has called confirmed.

pub mod connection;
mod restores;

use super::driver;
use super::generate::Generator;
use super::model::Model;
use super::op::{Op, StreamOp};
use super::simulation::random_options;
use connection::{Connection, Event, FAILURES, Frozen};
use fastrand::Rng;
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Bucket, Fate, Machine, step};
use streamlog::{Error, Options, Store, Timestamp};

const WINDOW: u64 = 60_000;

/// What can happen at one request of an upload, or at one of its calls to the disk.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Meet(Fate),
    Crash(Fate),
    DiskHalts,
    /// It stalls for longer than the restore window, and another store takes over meanwhile.
    Replaced,
}

impl Mishap {
    pub const ALL: [Self; 7] = [
        Self::Meet(Fate::Failed),
        Self::Meet(Fate::ReplyLost),
        Self::Meet(Fate::Stalled),
        Self::Crash(Fate::ReplyLost),
        Self::Crash(Fate::Stalled),
        Self::DiskHalts,
        Self::Replaced,
    ];
}

#[derive(Clone)]
struct Commit {
    model: Model,
    /// How many commits the opening had made by then.
    count: u64,
    /// Its time, while it is known to be in the store's history.
    time: Option<u64>,
    /// Whether no gap can have it.
    is_in_log: bool,
}

struct Writer {
    machine: Machine,
    store: Store,
    connection: Connection,
    frozen: Option<Frozen>,
}

pub struct RemoteSimulation {
    seed: u64,
    rng: Rng,
    bucket: Bucket,
    writer: Writer,
    /// Those that have been replaced, and may not know.
    replaced: Vec<Writer>,
    /// From the latest confirmed commit on.
    unconfirmed: Vec<Commit>,
    /// The earlier ones that a restore to their time must give, unless it refuses.
    confirmed: Vec<Commit>,
    /// Whether this opening's backlog is large enough to leave no gap, and whether its log has begun.
    has_room: bool,
    has_log: bool,
    follower: Option<(Machine, Store)>,
    /// Restores, restores to a time, takeovers and crashes.
    tally: [u64; 4],
}

/// Also tells whether the backlog is large.
fn options(rng: &mut Rng, connection: &Connection, bucket: &Bucket) -> (Options, bool) {
    let backlog = [300, 3000, 1 << 20, 1 << 20][rng.usize(..4)];
    let remote = connection
        .remote(bucket)
        .restore_window(Duration::from_millis(WINDOW))
        .max_backlog(backlog);
    let remote = remote
        .local_bytes([None, Some(0), Some(0), Some(1500)][rng.usize(..4)])
        .cache([0, 1 << 20][rng.usize(..2)]);
    (random_options(rng).0.remote(remote).enforce_retention(false), backlog == 1 << 20)
}

impl RemoteSimulation {
    fn new(seed: u64) -> Self {
        let (mut rng, bucket, machine, connection) =
            (Rng::with_seed(seed), Bucket::new(), Machine::new(seed), Connection::new(seed));
        let (options, has_room) = options(&mut rng, &connection, &bucket);
        let writer =
            Writer { store: machine.open(&options).unwrap(), machine, connection, frozen: None };
        let (replaced, unconfirmed, confirmed) = Default::default();
        let mut this = Self {
            seed,
            rng,
            bucket,
            writer,
            replaced,
            unconfirmed,
            confirmed,
            has_room,
            has_log: false,
            follower: None,
            tally: [0; 4],
        };
        this.record(Model::default());
        this.catch_up();
        this
    }

    pub fn run(seed: u64, steps: usize) -> [u64; 4] {
        let mut this = Self::new(seed);
        (0..steps).for_each(|_| this.step());
        this.finish()
    }

    /// Has a round of uploading, evicting and sweeping meet `mishap`. Tells whether it gets that far.
    pub fn run_into(seed: u64, mishap: Mishap, at: u64) -> bool {
        let mut this = Self::new(seed);
        for round in 0..3 {
            (0..25).for_each(|_| this.operate());
            this.job(BackgroundTask::Flush);
            this.pass(WINDOW / 3 * 2);
            (round < 2).then(|| this.catch_up());
        }
        this.job(BackgroundTask::Sync);
        let is_reached = this.upload_into(mishap, at);
        this.check_restore();
        this.finish();
        is_reached
    }

    fn finish(mut self) -> [u64; 4] {
        self.bucket.resume();
        self.catch_up();
        while !self.replaced.is_empty() {
            self.wake_replaced();
        }
        self.check_restore();
        self.check_bucket();
        self.tally
    }

    fn now(&self) -> u64 {
        self.writer.machine.now().as_millis()
    }

    fn pass(&mut self, millis: u64) {
        self.writer.machine.set_time(Timestamp::from_millis(self.now() + millis));
    }

    fn model(&self) -> &Model {
        &self.unconfirmed.last().unwrap().model
    }

    fn record(&mut self, model: Model) {
        let (count, time) = (self.writer.store.activity().commits, Some(self.now()));
        // After a crash, a gap begins at the last commit in the log.
        let is_commit = self.unconfirmed.last().is_some_and(|last| last.count < count);
        self.unconfirmed.push(Commit {
            model,
            count,
            time,
            is_in_log: is_commit && self.has_room && self.has_log,
        });
    }

    fn step(&mut self) {
        use BackgroundTask::{Checkpoint, Flush, Ship, Sync, Upload};
        match self.rng.u16(..1000) {
            0..300 => {
                let job = [Flush, Flush, Checkpoint, Sync, Ship, Ship, Upload, Upload]
                    [self.rng.usize(..8)];
                self.job(job);
            }
            300..340 => {
                let millis = [7, 600, 9000, WINDOW / 2][self.rng.usize(..4)];
                self.pass(millis);
            }
            340..360 => {
                let odds = [0, 0, 0, 1, 4, 16][self.rng.usize(..6)];
                self.writer.connection.with(|state| state.odds = odds);
            }
            360..375 => self.bucket.resume(),
            375..400 => {
                let (mishap, at) = (Mishap::ALL[self.rng.usize(..7)], self.rng.u64(..12));
                self.upload_into(mishap, at);
            }
            400..410 => {
                // Commits come between the job's requests.
                let frozen = self.writer.connection.freeze(&self.writer.store, self.rng.u64(..8));
                (0..8).for_each(|_| self.operate());
                frozen.into_iter().for_each(Frozen::thaw);
                self.note_confirmed();
            }
            410..415 => {
                self.writer.store.close().unwrap();
                self.note_confirmed();
                self.reopen(self.writer.machine.clone());
            }
            415..420 => self.replace_writer(),
            420..425 if !self.replaced.is_empty() => self.wake_replaced(),
            425..445 => drop(self.check_restore()),
            445..465 => drop(self.check_restore_to_a_time()),
            465..470 => self.check_bucket(),
            470..480 => self.check_follower(),
            480..490 => self.catch_up(),
            _ => self.operate(),
        }
    }

    fn operate(&mut self) {
        self.pass(1);
        let (mut model, now) = (self.model().clone(), self.now());
        model.expire(now);
        self.writer.store.stream_count().unwrap();
        let mut op = Generator { rng: &mut self.rng, model: &model, now }.op();
        match driver::run(&self.writer.store, &op) {
            // It needed a cold segment, and has changed nothing.
            Err(Error::Bucket { .. }) => {}
            Ok(found) => {
                let (before, mut expected) = (model.clone(), model.run(&op, now));
                // An append leaves its approximate trim while the cut is cold.
                if let Op::Stream(_, StreamOp::Append(spec)) = &mut op
                    && found != expected
                    && self.writer.store.stats().unwrap().cold_bytes > 0
                    && spec.trim.take_if(|trim| trim.approximate).is_some()
                {
                    model = before;
                    expected = model.run(&op, now);
                }
                assert_eq!(found, expected, "seed {}: {op:?}", self.seed);
            }
            Err(error) => panic!("seed {}: {op:?}: {error}", self.seed),
        }
        self.record(model);
    }

    fn job(&mut self, job: BackgroundTask) -> bool {
        let result = step(&self.writer.store, job);
        assert!(
            matches!(result, Ok(()) | Err(Error::Bucket { .. })),
            "seed {}: {job:?}: {result:?}",
            self.seed
        );
        self.note_confirmed();
        result.is_ok()
    }

    fn note_confirmed(&mut self) {
        let (store, all) = (&self.writer.store, &mut self.unconfirmed);
        let status = store.remote_status().unwrap().unwrap();
        let count = store
            .activity()
            .commits
            .checked_sub(status.commits_behind)
            .filter(|_| status.confirmed_at.is_some());
        if let Some(at) =
            count.and_then(|count| all.iter().rposition(|commit| commit.count <= count))
        {
            self.confirmed.extend(all.drain(..at).filter(|commit| commit.time.is_some()));
        }
    }

    /// With a bucket that works, the store must get everything there.
    fn catch_up(&mut self) {
        self.writer.connection.with(|state| state.odds = 0);
        self.writer
            .store
            .wait_remote(Duration::ZERO)
            .unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        assert!(self.job(BackgroundTask::Upload));
        assert_eq!(self.unconfirmed.len(), 1, "seed {}", self.seed);
        self.has_log = true;
    }

    /// Tells whether the uploads have got as far as the mishap.
    fn upload_into(&mut self, mishap: Mishap, at: u64) -> bool {
        let Writer { machine, store, connection, .. } = &self.writer;
        let (machine, connection, halt) =
            (machine.clone(), connection.clone(), machine.calls() + at);
        match mishap {
            Mishap::Meet(fate) => {
                connection.with(|state| state.planned = Some((at, Event::Meet(fate))))
            }
            Mishap::Crash(fate) => {
                connection.with(|state| state.planned = Some((at, Event::Die(fate))))
            }
            Mishap::DiskHalts => machine.halt_at(halt),
            Mishap::Replaced => {
                self.writer.frozen = connection.freeze(store, at);
                let is_reached = self.writer.frozen.is_some();
                self.note_confirmed();
                self.replace_writer();
                for _ in 0..2 {
                    self.operate();
                    self.catch_up();
                    self.pass(WINDOW + WINDOW / 4);
                    self.catch_up();
                }
                return is_reached;
            }
        }
        drop([BackgroundTask::Ship, BackgroundTask::Upload].map(|job| step(store, job)));
        self.note_confirmed();
        let is_reached = connection.with(|state| state.planned.take().is_none());
        let is_reached =
            if matches!(mishap, Mishap::DiskHalts) { machine.calls() >= halt } else { is_reached };
        if !matches!(mishap, Mishap::Meet(_)) {
            self.crash();
        }
        is_reached
    }

    fn crash(&mut self) {
        self.tally[3] += 1;
        let machine = &self.writer.machine;
        let after = if self.rng.bool() { machine.after_kill() } else { machine.after_power_cut() };
        self.writer.connection.with(|state| state.is_dead = true);
        self.reopen(after);
    }

    /// Opens the store on `machine` with a new connection, on which taking over may go wrong.
    fn open(&mut self, machine: Machine) -> Writer {
        machine.halt_at(u64::MAX);
        let connection = Connection::new(self.rng.u64(..));
        let (options, has_room) = options(&mut self.rng, &connection, &self.bucket);
        let event = [Event::Meet, Event::Die][self.rng.usize(..2)](FAILURES[self.rng.usize(..3)]);
        connection.with(|state| state.planned = Some((self.rng.u64(..16), event)));
        let store =
            machine.open(&options).unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        if connection.with(|state| state.planned.take().is_none() && state.is_dead) {
            return self.open(machine.after_power_cut());
        }
        (self.has_room, self.has_log) = (has_room, false);
        Writer { machine, store, connection, frozen: None }
    }

    fn reopen(&mut self, machine: Machine) {
        self.writer = self.open(machine);
        let found = self.matching(&self.writer.store, &self.unconfirmed);
        self.go_on_from(found);
    }

    /// For a new opening, which is as one of these `models`.
    fn go_on_from(&mut self, mut models: Vec<Model>) {
        self.record(models.pop().unwrap());
        self.unconfirmed.iter_mut().for_each(|commit| (commit.count, commit.time) = (0, None));
        if !models.is_empty() {
            // They differ only in what cannot be observed, so start afresh.
            self.pass(1);
            self.writer.store.delete_all().unwrap();
            self.record(Model::default());
        }
    }

    /// The different models of those `commits` that the store is like. There must be one.
    fn matching(&self, store: &Store, commits: &[Commit]) -> Vec<Model> {
        let found =
            driver::describe(store).unwrap_or_else(|error| panic!("seed {}: {error}", self.seed));
        let (mut models, mut closest) = (Vec::new(), (0, None));
        for mut model in commits.iter().map(|commit| commit.model.clone()) {
            model.expire(self.now());
            // They are worth no commit, so only a base brings them to the bucket.
            model.adopt_seen_times(store);
            let expected = model.describe(self.now());
            let at = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
            closest = closest.max((at, expected.get(at).cloned()));
            if expected == found && !models.contains(&model) {
                models.push(model);
            }
        }
        assert!(
            !models.is_empty(),
            "seed {}: found {:?}, not {closest:?}",
            self.seed,
            found.get(closest.0)
        );
        models
    }
}

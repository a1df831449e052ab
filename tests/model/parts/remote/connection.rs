//! One process's connection to the simulated bucket, and what goes wrong with it.

use fastrand::Rng;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use streamlog::sim::{BackgroundTask, Bucket, Fate, step};
use streamlog::{Remote, Store};

pub const FAILURES: [Fate; 3] = [Fate::Failed, Fate::ReplyLost, Fate::Stalled];

pub enum Event {
    Meet(Fate),
    /// Nothing gets through after it.
    Die(Fate),
    /// Tells that it has come, and waits.
    Freeze(Sender<()>, Receiver<()>),
}

pub struct State {
    rng: Rng,
    /// Of 16 requests, about so many go wrong.
    pub odds: u8,
    pub is_dead: bool,
    /// What happens after so many more requests.
    pub planned: Option<(u64, Event)>,
}

#[derive(Clone)]
pub struct Connection(Arc<Mutex<State>>);

/// A store's jobs, stopped before one of their requests.
pub struct Frozen(Sender<()>, JoinHandle<()>);

impl Frozen {
    pub fn thaw(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

impl Connection {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            odds: 0,
            is_dead: false,
            planned: None,
        })))
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.0.lock().unwrap())
    }

    pub fn remote(&self, bucket: &Bucket) -> Remote {
        let this = self.clone();
        bucket.remote_with(move |_| this.fate())
    }

    fn fate(&self) -> Fate {
        let due = |state: &mut State| {
            state
                .planned
                .take_if(|(left, _)| left.checked_sub(1).map(|less| *left = less).is_none())
        };
        match self.with(due).map(|(_, event)| event) {
            Some(Event::Meet(fate)) => fate,
            Some(Event::Die(fate)) => {
                self.with(|state| state.is_dead = true);
                fate
            }
            Some(Event::Freeze(has_come, thawed)) => {
                has_come.send(()).unwrap();
                _ = thawed.recv();
                Fate::Answered
            }
            None => self.with(|State { rng, odds, is_dead, .. }| match rng.u8(..16) {
                _ if *is_dead => Fate::Failed,
                draw if draw < *odds => FAILURES[rng.usize(..3)],
                _ => Fate::Answered,
            }),
        }
    }

    /// Runs the store's uploads on another thread, up to that request. `None` if they have fewer.
    pub fn freeze(&self, store: &Store, request: u64) -> Option<Frozen> {
        let ((has_come, came), (thaw, thawed)) = (channel(), channel());
        self.with(|state| state.planned = Some((request, Event::Freeze(has_come, thawed))));
        let (store, this) = (store.clone(), self.clone());
        let jobs = thread::spawn(move || {
            drop([BackgroundTask::Ship, BackgroundTask::Upload].map(|job| step(&store, job)));
            this.with(|state| state.planned = None);
        });
        let frozen = Frozen(thaw, jobs);
        if came.recv().is_ok() {
            return Some(frozen);
        }
        frozen.thaw();
        None
    }
}

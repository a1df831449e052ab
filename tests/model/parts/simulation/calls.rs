//! Operations as threads and tasks make them, each checked against the model.

use super::super::driver;
use super::super::generate::Generator;
use super::super::op::{Op, Reply};
use super::{Faults, Model, Simulation, worse};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use streamlog::sim::{BackgroundTask, step};
use streamlog::{Error, Name, Result, Store, Ticket};

type Lengths = BTreeMap<Vec<u8>, u64>;

fn lengths(store: &Store) -> Lengths {
    let of = |name: Name| Some((name.to_vec(), store.stream(name).len().ok()?));
    store.stream_names().into_iter().flatten().filter_map(of).collect()
}

pub(super) struct Submitted {
    op: Op,
    /// What the call gave, before any wait for the disk, and what it left for the next.
    reply: mpsc::Receiver<(Result<Reply>, Lengths)>,
    /// `None` if its task has been cancelled.
    ticket: Option<Ticket<()>>,
}

fn poll(ticket: &mut Ticket<()>) -> Poll<Result<()>> {
    Pin::new(ticket).poll(&mut Context::from_waker(Waker::noop()))
}

impl Simulation {
    pub(super) fn random_op(&mut self) -> Op {
        let (model, now) = (self.history.last().unwrap(), self.now());
        Generator { rng: &mut self.rng, model, now }.op()
    }

    pub(super) fn operate(&mut self) -> Result<()> {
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
        let mut left = Lengths::new();
        if self.may_be_full {
            // Its ticket is dropped, so that looking syncs nothing.
            drop(self.store.pipeline(|| {
                left = lengths(&self.store);
                Ok(())
            }));
        }
        if self.check_reply(&op, (found, left))? && waits {
            self.acknowledge();
        }
        Ok(())
    }

    /// Runs `op` on the model too. Returns whether it changed anything.
    fn check_reply(&mut self, op: &Op, (found, left): (Result<Reply>, Lengths)) -> Result<bool> {
        // The call before may have recorded a key that was too old already.
        self.expire();
        if self.may_be_full {
            self.note_room_made(op, &found, &left);
        }
        let mut model = self.model().clone();
        let mut expected = model.run(op, self.now());
        if matches!(op, Op::ReadGroup(_) | Op::Transaction { .. })
            && self.faults != Faults::None
            && found.as_ref().is_ok_and(|found| *found != expected)
        {
            model = Model { is_full: true, ..self.model().clone() };
            expected = model.run(op, self.now());
            model.is_full = false;
        }
        if matches!(found, Err(Error::OutcomeUnknown(_))) {
            self.record(model);
            return found.map(|_| true);
        }
        assert_eq!(found?, expected, "seed {}: {op:?}", self.seed);
        Ok(self.record(model))
    }

    /// A call that finds the disk full may first commit a trim of acknowledged entries.
    fn note_room_made(&mut self, op: &Op, found: &Result<Reply>, left: &Lengths) {
        let (now, mut trimmed) = (self.now(), self.model().clone());
        trimmed.streams.values_mut().for_each(|stream| stream.trim_past_pending(now));
        if trimmed == *self.model() {
            return;
        }
        let fits = |mut model: Model| {
            found.as_ref().ok().is_none_or(|found| *found == model.run(op, now))
                && model
                    .streams
                    .iter()
                    .all(|(name, own)| left.get(name.as_bytes()) == Some(&own.len()))
        };
        if matches!(found, Err(Error::OutcomeUnknown(_))) {
            let mut untrimmed = self.model().clone();
            drop(untrimmed.run(op, now));
            self.record(untrimmed);
            self.record(trimmed);
        } else if !fits(self.model().clone()) && fits(trimmed.clone()) {
            self.record(trimmed);
        }
    }

    /// Notes that the latest commit has been reported as made.
    pub(super) fn acknowledge(&mut self) {
        self.written = self.history.len() - 1;
        if self.always {
            self.all_is_durable();
        }
    }

    /// Submits an operation as a task would. Other operations overtake it while it is queued.
    pub(super) fn submit(&mut self) {
        let (op, (sender, reply)) = (self.random_op(), mpsc::channel());
        let own = op.clone();
        let mut ticket = self.store.submit(move |store| {
            _ = sender.send((driver::run(store, &own), lengths(store)));
            Ok(())
        });
        assert!(poll(&mut ticket).is_pending());
        self.submitted.push(Submitted {
            op,
            reply,
            ticket: (self.rng.u8(..4) > 0).then_some(ticket),
        });
    }

    pub(super) fn run_submitted(&mut self) -> Result<()> {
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
}

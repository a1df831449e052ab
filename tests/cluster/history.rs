//! What clients have asked and been told, and whether one queue could have answered so.
//!
//! Each append has a value of its own, and each group read a consumer of its own. So the stream's final
//! state tells what became of a request whose outcome was unknown.

use crate::cluster::try_run;
use crate::resp::{Client, Value};
use porcupine_rs::{Model, Operation, check_operations};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub enum Request {
    /// More than one value is a transaction.
    Append(Vec<String>),
    /// As this consumer.
    Deliver(String),
    Ack(String),
    Len,
    Pending,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Replied(Value),
    /// It was told that nothing has happened.
    Refused,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub request: Request,
    pub outcome: Outcome,
    /// In microseconds.
    pub from: i64,
    pub until: i64,
}

impl Request {
    pub fn commands(&self, stream: &str) -> Vec<String> {
        let append = |value: &String| format!("XADD {stream} * v {value}");
        match self {
            Self::Append(values) if values.len() == 1 => vec![append(&values[0])],
            Self::Append(values) => {
                [vec!["MULTI".into()], values.iter().map(append).collect(), vec!["EXEC".into()]]
                    .concat()
            }
            Self::Deliver(consumer) => {
                vec![format!("XREADGROUP GROUP g {consumer} COUNT 1 STREAMS {stream} >")]
            }
            Self::Ack(id) => vec![format!("XACK {stream} g {id}")],
            Self::Len => vec![format!("XLEN {stream}")],
            Self::Pending => vec![format!("XPENDING {stream} g")],
        }
    }
}

/// The entry in a reply to a group read.
pub fn delivered(reply: &Value) -> Option<String> {
    (*reply != Value::NilArray).then(|| reply.items()[0].items()[1].items()[0].items()[0].text())
}

/// A request with its result. Entries are named by their places in the final stream.
#[derive(Clone, Debug)]
enum Step {
    Append { at: usize, count: usize },
    Deliver(Option<usize>),
    Ack(usize),
    Len(usize),
    Pending(usize),
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq)]
struct Queue {
    len: usize,
    delivered: usize,
    acked: usize,
}

impl Model for Queue {
    type State = Self;
    type Op = Step;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(&queue: &Self, step: &Step) -> (bool, Self) {
        let Self { len, delivered, acked } = queue;
        match *step {
            Step::Append { at, count } => (at == len, Self { len: len + count, ..queue }),
            Step::Deliver(Some(at)) => {
                (at == delivered && at < len, Self { delivered: at + 1, ..queue })
            }
            Step::Deliver(None) => (delivered == len, queue),
            Step::Ack(at) => (at < delivered, Self { acked: acked + 1, ..queue }),
            Step::Len(seen) => (seen == len, queue),
            Step::Pending(seen) => (seen + acked == delivered, queue),
        }
    }
}

/// A stream as it is in the end.
struct End {
    ids: Vec<String>,
    places: BTreeMap<String, usize>,
    /// The place of each consumer's pending entry.
    owned: BTreeMap<String, usize>,
    pending: BTreeSet<usize>,
}

impl End {
    fn read(client: &mut Client, stream: &str) -> Self {
        let entries = try_run(client, &format!("XRANGE {stream} - +")).unwrap();
        let ids = Vec::from_iter(entries.items().iter().map(|entry| entry.items()[0].text()));
        let values = entries.items().iter().map(|entry| entry.items()[1].items()[1].text());
        let places = BTreeMap::from_iter(ids.iter().cloned().zip(0..).chain(values.zip(0..)));
        assert_eq!(places.len(), 2 * ids.len(), "{stream}: an append has been applied twice");
        let pending = try_run(client, &format!("XPENDING {stream} g - + 10000000")).unwrap();
        let owner = |row: &Value| (row.items()[1].text(), places[&row.items()[0].text()]);
        let owned = BTreeMap::from_iter(pending.items().iter().map(owner));
        assert_eq!(owned.len(), pending.items().len(), "{stream}: a read has been applied twice");
        Self { ids, pending: owned.values().copied().collect(), places, owned }
    }

    /// `None` if it has had no effect and no result.
    fn step(&self, call: &Call) -> Option<Step> {
        let place =
            |name: &String| *self.places.get(name).unwrap_or_else(|| panic!("lost: {call:?}"));
        let effect = match &call.request {
            Request::Append(values)
                if values.iter().any(|value| self.places.contains_key(value)) =>
            {
                let (at, count) = (place(&values[0]), values.len());
                assert!(values.iter().map(place).eq(at..at + count), "torn: {call:?}");
                Some(Step::Append { at, count })
            }
            Request::Deliver(consumer) => {
                self.owned.get(consumer).map(|&at| Step::Deliver(Some(at)))
            }
            Request::Ack(id) => {
                Some(place(id)).filter(|at| !self.pending.contains(at)).map(Step::Ack)
            }
            _ => None,
        };
        let reply = match &call.outcome {
            Outcome::Unknown => return effect,
            Outcome::Refused => {
                return effect.map(|_| panic!("refused, and yet applied: {call:?}"));
            }
            Outcome::Replied(reply) => reply,
        };
        Some(match (&call.request, effect) {
            (Request::Append(_), Some(step @ Step::Append { at, count })) => {
                let told = if count == 1 { std::slice::from_ref(reply) } else { reply.items() };
                assert!(
                    told.iter().map(Value::text).eq(self.ids[at..at + count].iter().cloned()),
                    "another's ID: {call:?}"
                );
                step
            }
            (Request::Ack(_), Some(step)) if reply.integer() == 1 => step,
            (Request::Deliver(_), _) => Step::Deliver(delivered(reply).as_ref().map(place)),
            (Request::Len, _) => Step::Len(reply.integer() as usize),
            (Request::Pending, _) => Step::Pending(reply.items()[0].integer() as usize),
            _ => panic!("lost: {call:?}"),
        })
    }
}

/// Panics unless `calls`, and then a look at the end through `client`, are linearizable.
pub fn check(client: &mut Client, stream: &str, calls: &[Call]) {
    let end = End::read(client, stream);
    let last = calls.iter().map(|call| call.until).max().unwrap_or(0) + 1;
    let steps = calls.iter().filter_map(|call| {
        let until = if matches!(call.outcome, Outcome::Unknown) { last } else { call.until };
        Some((call.from, until, end.step(call)?))
    });
    let looks = [Step::Len(end.ids.len()), Step::Pending(end.pending.len())]
        .map(|step| (last + 1, last + 2, step));
    let operation = |(call_time, return_time, op)| Operation::<Queue> {
        client_id: None,
        call_time,
        return_time,
        op,
        metadata: None,
    };
    let history = Vec::from_iter(steps.chain(looks).map(operation));
    assert!(check_operations(&history), "the history of {stream} is not linearizable");
}

//! An open transaction. The library runs one as a closure on one thread, and Python as a `with` block
//! that may await. So the store's own thread runs a closure that makes the calls which it is sent.

use crate::awaitable::Pending;
use crate::error::raise;
use parking_lot::Mutex;
use pyo3::PyResult;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use streamlog::{Error, Result, Store};
use tokio::sync::oneshot;

/// Each level takes some of the stack of the store's thread.
const MOST_LEVELS: usize = 64;

enum Message {
    Call(Box<dyn FnOnce() + Send>),
    /// Begins one inside it, and tells how that has ended.
    Nest(oneshot::Sender<Result<()>>),
    Commit,
    RollBack,
}

/// `None` stands for a rollback that was asked for.
struct Failure(Option<Error>);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(Some(error))
    }
}

fn serve(store: &Store, messages: &Receiver<Message>) -> Result<()> {
    let mut has_ended = false;
    let ended = store.try_transaction(|| {
        loop {
            let message = messages.recv().map_err(|_| Error::Closed)?;
            has_ended = matches!(message, Message::Commit | Message::RollBack);
            match message {
                Message::Call(call) => call(),
                Message::Nest(ended) => drop(ended.send(serve(store, messages))),
                Message::Commit => return Ok(()),
                Message::RollBack => return Err(Failure(None)),
            }
        }
    });
    if !has_ended {
        discard(messages);
    }
    ended.or_else(|Failure(error)| error.map_or(Ok(()), Err))
}

/// Drops the messages of a level that could not begin, so that none is taken for an outer one's.
fn discard(messages: &Receiver<Message>) {
    for message in messages {
        match message {
            Message::Call(_) => {}
            Message::Nest(_) => discard(messages),
            Message::Commit | Message::RollBack => break,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Committed,
    RolledBack,
    /// Rolled back by the end of a level around it, while its own block goes on.
    Abandoned,
}

/// One `with` block. Tasks can open and end theirs in any order, and only the innermost takes calls.
pub struct Level {
    outer: Option<Arc<Self>>,
    state: Mutex<State>,
    sender: Sender<Message>,
    /// The levels of its transaction that are open, with the innermost last.
    open: Arc<Mutex<Vec<Arc<Self>>>>,
}

fn refuse<T>(why: &str) -> PyResult<T> {
    Err(raise("TransactionError", why))
}

const ABANDONED: &str = "the transaction around this one has ended first, so this one is undone";

impl Level {
    fn push(self) -> Arc<Self> {
        let level = Arc::new(self);
        level.open.lock().push(Arc::clone(&level));
        level
    }

    /// It follows the calls that were submitted before it. The future tells how it has ended.
    pub fn begin(store: &Store) -> (Arc<Self>, Pending<()>) {
        let (sender, messages) = channel();
        let level = Self { outer: None, state: State::Open.into(), sender, open: Arc::default() };
        (level.push(), Box::pin(store.submit(move |store| serve(store, &messages))))
    }

    pub fn nest(self: &Arc<Self>) -> PyResult<(Arc<Self>, Pending<()>)> {
        if self.open.lock().len() >= MOST_LEVELS {
            return refuse(&format!("transactions can be nested only {MOST_LEVELS} deep"));
        }
        let (ended, result) = oneshot::channel();
        drop(self.sender.send(Message::Nest(ended)));
        let (outer, sender, open) =
            (Some(Arc::clone(self)), self.sender.clone(), Arc::clone(&self.open));
        let level = Self { outer, state: State::Open.into(), sender, open };
        Ok((level.push(), Box::pin(async { result.await.unwrap_or(Err(Error::Closed)) })))
    }

    /// The level that takes the calls of whoever was last in this one, if any does.
    pub fn current(self: &Arc<Self>) -> PyResult<Option<Arc<Self>>> {
        let state = *self.state.lock();
        match state {
            State::Open if self.is_innermost() => Ok(Some(Arc::clone(self))),
            State::Open => refuse("another task has a transaction open inside this one"),
            State::Abandoned => refuse(ABANDONED),
            _ => self.outer.as_ref().map_or(Ok(None), Self::current),
        }
    }

    fn is_innermost(self: &Arc<Self>) -> bool {
        self.open.lock().last().is_some_and(|last| Arc::ptr_eq(last, self))
    }

    pub fn is_undone(&self) -> bool {
        matches!(*self.state.lock(), State::RolledBack | State::Abandoned)
            || self.outer.as_deref().is_some_and(Self::is_undone)
    }

    /// Fails if it was to commit, and is rolled back instead.
    pub fn end(self: &Arc<Self>, commits: bool) -> PyResult<()> {
        let can_commit = commits && self.is_innermost();
        let state = if can_commit { State::Committed } else { State::RolledBack };
        let was_open = std::mem::replace(&mut *self.state.lock(), state) == State::Open;
        while was_open && let Some(last) = self.open.lock().pop() {
            drop(self.sender.send(if can_commit { Message::Commit } else { Message::RollBack }));
            if Arc::ptr_eq(&last, self) {
                break;
            }
            *last.state.lock() = State::Abandoned;
        }
        match commits == can_commit {
            true => Ok(()),
            false if was_open => {
                refuse("a transaction inside this one is still open, so both are undone")
            }
            false => refuse(ABANDONED),
        }
    }

    /// Makes the call at once, so that it keeps its place among the others.
    pub fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (done, result) = oneshot::channel();
        drop(self.sender.send(Message::Call(Box::new(|| drop(done.send(call()))))));
        Box::pin(async { result.await.unwrap_or(Err(Error::Closed)) })
    }
}

//! An open transaction. The library runs one as a closure on one thread, and Python as a `with` block
//! that may await. So the store's own thread runs a closure that makes the calls which it is sent.

use crate::process::OfProcess;
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::sync::mpsc::{Receiver, Sender, channel};
use streamlog::{Error, Result, Store};
use tokio::sync::oneshot;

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

/// It is rolled back if the sender goes away.
fn serve(store: &Store, messages: &Receiver<Message>) -> Result<()> {
    let ended = store.try_transaction(|| {
        loop {
            match messages.recv() {
                Ok(Message::Call(call)) => call(),
                Ok(Message::Nest(ended)) => drop(ended.send(serve(store, messages))),
                Ok(Message::Commit) => return Ok(()),
                Ok(Message::RollBack) | Err(_) => return Err(Failure(None)),
            }
        }
    });
    ended.or_else(|Failure(error)| error.map_or(Ok(()), Err))
}

pub type Ending = std::pin::Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;

/// The way into an open transaction. There is none once the outermost has ended.
#[pyclass(module = "streamlog._native", frozen)]
pub struct Channel(OfProcess<Mutex<Option<Sender<Message>>>>);

impl Channel {
    /// It begins with the calls that were submitted before it, and ends with [`end`](Self::end).
    pub fn begin(store: &Store) -> (Self, Ending) {
        let (sender, messages) = channel();
        let ticket = Mutex::new(store.submit(move |store| serve(store, &messages)));
        let ending = std::future::poll_fn(move |context| {
            std::pin::Pin::new(&mut *ticket.lock()).poll(context)
        });
        (Self(OfProcess::new(Mutex::new(Some(sender)))), Box::pin(ending))
    }

    fn send(&self, message: Message) {
        drop(self.0.get().map(|sender| sender.lock().as_ref().map(|sender| sender.send(message))));
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_ok_and(|sender| sender.lock().is_some())
    }

    pub fn nest(&self) -> Ending {
        let (ended, result) = oneshot::channel();
        self.send(Message::Nest(ended));
        Box::pin(async { result.await.unwrap_or(Err(Error::Closed)) })
    }

    pub fn end(&self, commits: bool, is_outermost: bool) {
        self.send(if commits { Message::Commit } else { Message::RollBack });
        drop(self.0.get().map(|sender| sender.lock().take_if(|_| is_outermost)));
    }

    /// Makes the call at once, so that it keeps its place among the others.
    pub fn call<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (done, result) = oneshot::channel();
        self.send(Message::Call(Box::new(|| drop(done.send(call())))));
        async { result.await.unwrap_or(Err(Error::Closed)) }
    }
}

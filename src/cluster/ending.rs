//! Whether a node is to stop, and why.

use crate::types::{Error, Result};
use std::io;
use tokio::sync::watch;

/// `Error::Closed` is the reason when it has been asked to. The first reason stays.
#[derive(Clone, Default)]
pub(super) struct Ending(watch::Sender<Option<Error>>);

impl Ending {
    pub fn begin(&self, why: Error) {
        self.0.send_if_modified(|reason| {
            let is_first = reason.is_none();
            reason.get_or_insert(why);
            is_first
        });
    }

    pub fn has_begun(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn reason(&self) -> Error {
        let reason = self.0.subscribe().wait_for(Option::is_some).await.map(|why| why.clone());
        reason.ok().flatten().unwrap_or(Error::Closed)
    }

    /// For a result without which the node cannot go on. openraft would keep only an error's text.
    pub fn if_failed<T>(&self, result: Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.begin(error.clone())).map_err(io::Error::other)
    }
}

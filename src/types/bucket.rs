//! What the engine asks of an object store.

use crossbeam_channel::{Receiver, RecvTimeoutError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// The objects under one prefix of a bucket. A request begins at once, so several can be under way.
///
/// One that fails may have been carried out all the same, or may be later.
pub(crate) trait Bucket: Send + Sync {
    /// Fails with `NotFound` if there is no such object. A range may come back short.
    fn get(&self, name: &str, range: Option<Range<u64>>) -> Reply<Vec<u8>>;

    /// Fails with `AlreadyExists` if there is such an object: none is ever replaced.
    fn create(&self, name: &str, content: Arc<Vec<u8>>) -> Reply<()>;

    /// The names in `folder` that sort after `after`, in any order.
    fn list(&self, folder: &str, after: &str) -> Reply<Vec<String>>;

    /// An object that is not there is no error.
    fn delete(&self, names: Vec<String>) -> Reply<()>;
}

/// The result of a request, when it has come. Every request ends in bounded time.
pub(crate) struct Reply<T>(Receiver<io::Result<T>>);

impl<T> Reply<T> {
    /// Also returns what completes it.
    #[cfg(any(feature = "s3", feature = "sim"))]
    pub fn pending() -> (Self, impl FnOnce(io::Result<T>)) {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        (Self(receiver), move |result| drop(sender.send(result)))
    }

    pub fn has_come(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives up as soon as it `is_late`.
    pub fn wait(&self, is_late: impl Fn() -> bool) -> io::Result<T> {
        loop {
            match self.0.recv_timeout(Duration::from_millis(50)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if !is_late() => {}
                Err(_) => return Err(io::Error::new(ErrorKind::TimedOut, "no reply came in time")),
            }
        }
    }
}

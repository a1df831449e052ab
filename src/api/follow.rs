//! Following a stream from a task.

use super::range::Range;
use super::stream::Stream;
use crate::command::group::Start;
use crate::command::read::Read;
use crate::state::entry::Entry;
use crate::types::Result;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Entries from one read. It bounds how long a follower keeps its thread, and a trimmed segment.
const PAGE: usize = 1000;

/// A future that is kept between polls, so that cancelling its caller loses nothing.
pub(super) type Kept<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// A stream's entries as they come, for a task on any runtime. It is a [`futures_core::Stream`]
/// that ends only after an error, such as [`Error::Closed`](crate::Error::Closed).
///
/// Cancelling [`next`](Self::next) loses nothing. Entries that are trimmed before it gets to them
/// are passed over.
#[must_use = "a follower gives nothing until it is polled"]
pub struct Follower {
    stream: Stream,
    from: Start,
    stage: Stage,
}

enum Stage {
    Giving(Option<Box<Range>>),
    Reading(Kept<Range>),
    Ended,
}

impl Stage {
    fn read(stream: &Stream, from: Start) -> Self {
        Self::Reading(Box::pin(stream.submit_read(from, Read::new().count(PAGE).block_forever())))
    }
}

impl Stream {
    /// Gives the entries from there on, and then each new one. [`Start::End`] is the end at the
    /// time of this call, so no later append is missed.
    ///
    /// ```
    /// use streamlog::Start;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> streamlog::Result<()> {
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// # orders.append([("event", "paid")])?;
    /// let mut follower = orders.follow(Start::Beginning);
    /// while let Some(entry) = follower.next().await {
    ///     println!("{:?}", entry?);
    /// #   break;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn follow(&self, from: impl Into<Start>) -> Follower {
        let from = from.into();
        let stage = if from == Start::End { Stage::read(self, from) } else { Stage::Giving(None) };
        Follower { stream: self.clone(), from, stage }
    }
}

impl Follower {
    /// The next entry, once there is one.
    pub async fn next(&mut self) -> Option<Result<Entry>> {
        poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context)).await
    }

    fn poll_entry(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Entry>>> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Giving(page) => match page.as_mut().and_then(Iterator::next).transpose()? {
                    Some(entry) => {
                        self.from = entry.id().into();
                        return Poll::Ready(Ok(Some(entry)));
                    }
                    None => {
                        self.stream.store.check_may_wait()?;
                        Stage::read(&self.stream, self.from)
                    }
                },
                Stage::Reading(read) => {
                    Stage::Giving(Some(ready!(read.as_mut().poll(context))?.into()))
                }
                Stage::Ended => return Poll::Ready(Ok(None)),
            };
        }
    }
}

impl futures_core::Stream for Follower {
    type Item = Result<Entry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.poll_entry(context));
        Poll::Ready(next.inspect_err(|_| self.stage = Stage::Ended).transpose())
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stream, from, .. } = self;
        f.debug_struct("Follower")
            .field("stream", stream)
            .field("from", from)
            .finish_non_exhaustive()
    }
}

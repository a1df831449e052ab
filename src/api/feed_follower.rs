//! Following a feed, from a task or a thread.

use super::feed::{FeedItem, FeedPosition};
use super::follow::Kept;
use super::stream::Stream;
use super::ticket::block_on;
use crate::command::read::Read;
use crate::types::Result;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Items from one read, which holds up other submitted calls.
const PAGE: usize = 256;

/// A feed's items as they come. It is a [`futures_core::Stream`] that ends only after an error.
/// Cancelling [`next`](Self::next) loses nothing.
#[must_use = "a follower gives nothing until it is polled"]
pub struct FeedFollower {
    feed: Stream,
    /// After the items that it has. `None` once it has ended.
    position: Option<FeedPosition>,
    items: std::vec::IntoIter<FeedItem>,
    reading: Option<Kept<(Vec<FeedItem>, FeedPosition)>>,
}

impl Stream {
    /// Gives the items of this [feed](Self::set_feed) from there on, and then each new one.
    ///
    /// ```
    /// use streamlog::{FeedEvent, FeedPosition, Pattern};
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = streamlog::Store::open(&dir)?;
    ///
    /// let feed = store.stream("all-accounts");
    /// feed.set_feed(Pattern::new("account-*"))?;
    /// store.stream("account-42").append([("amount", "10")])?;
    /// let item = feed.follow_feed(FeedPosition::START).next_blocking().unwrap()?;
    /// assert!(matches!(item.event, FeedEvent::Entry { stream, .. } if stream == "account-42"));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn follow_feed(&self, from: FeedPosition) -> FeedFollower {
        FeedFollower {
            feed: self.clone(),
            position: Some(from),
            items: Default::default(),
            reading: None,
        }
    }
}

async fn read(feed: Stream, from: FeedPosition) -> Result<(Vec<FeedItem>, FeedPosition)> {
    let (items, position) = feed.submit(move |feed| feed.read_feed_page(from, PAGE)).await?;
    if items.is_empty() {
        drop(feed.submit_read(position.pointer, Read::new().count(1).block_forever()).await?);
    }
    Ok((items, position))
}

impl FeedFollower {
    /// The next item, once there is one.
    pub async fn next(&mut self) -> Option<Result<FeedItem>> {
        poll_fn(|context| futures_core::Stream::poll_next(Pin::new(self), context)).await
    }

    /// [`next`](Self::next) for a thread.
    pub fn next_blocking(&mut self) -> Option<Result<FeedItem>> {
        self.feed
            .store
            .check_may_wait()
            .map_or_else(|error| Some(Err(error)), |()| block_on(self.next()))
    }

    fn poll_item(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<FeedItem>>> {
        while let Some(from) = self.position.filter(|_| self.items.len() == 0) {
            self.feed.store.check_may_wait()?;
            let reading =
                self.reading.get_or_insert_with(|| Box::pin(read(self.feed.clone(), from)));
            let (items, position) = ready!(reading.as_mut().poll(context))?;
            (self.reading, self.items, self.position) = (None, items.into_iter(), Some(position));
        }
        Poll::Ready(Ok(self.items.next()))
    }
}

impl futures_core::Stream for FeedFollower {
    type Item = Result<FeedItem>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.poll_item(context));
        Poll::Ready(next.inspect_err(|_| self.position = None).transpose())
    }
}

impl fmt::Debug for FeedFollower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedFollower").field("feed", &self.feed).finish_non_exhaustive()
    }
}

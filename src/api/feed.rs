//! Reading the entries that a feed points to.

use super::stream::Stream;
use crate::command::feed::Pointer;
use crate::segments::contents::Contents;
use crate::segments::reader::LogView;
use crate::state::entry::Entry;
use crate::state::finder::Finder;
use crate::state::place::EntriesSnapshot;
use crate::state::scan::Scan;
use crate::types::id::IdSpan;
use crate::types::numbers::StreamNo;
use crate::types::{Error, Name, Result, StreamId};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// One read stops once its entries have this many bytes.
const MAX_BYTES: usize = 4 << 20;

/// A place in a feed to go on from. It can be kept as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FeedPosition {
    pub(super) pointer: StreamId,
    /// How many pointers the feed had had with that one, which tells if later ones have gone.
    pointers: u64,
    /// How many of its entries are still to come, and the last that has.
    left: u64,
    after: StreamId,
}

impl FeedPosition {
    /// Before the first pointer that the feed ever had.
    pub const START: Self =
        Self { pointer: StreamId::MIN, pointers: 0, left: 0, after: StreamId::MIN };
}

impl fmt::Display for FeedPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}", self.pointer, self.pointers, self.left, self.after)
    }
}

impl FromStr for FeedPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [pointer, pointers, left, after] =
                text.trim().splitn(5, '/').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            Some(Self {
                pointer: pointer.parse().ok()?,
                pointers: pointers.parse().ok()?,
                left: left.parse().ok()?,
                after: after.parse().ok()?,
            })
        };
        parse().ok_or(Error::InvalidArgument("this is not the text of a position in a feed"))
    }
}

/// What a feed tells of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FeedEvent {
    /// An entry was appended.
    #[non_exhaustive]
    Entry {
        /// The name that its stream had then.
        stream: Name,
        /// The stream's number, which a rename keeps and no other stream ever has.
        number: u64,
        /// The entry.
        entry: Entry,
    },
    /// Entries were trimmed or deleted, or their stream was, before they were read here.
    #[non_exhaustive]
    Trimmed {
        /// The name that their stream had when they were appended.
        stream: Name,
        /// Its number.
        number: u64,
        /// How many they are.
        count: u64,
    },
    /// So many of the feed's own pointers were removed before they were read here.
    PointersTrimmed(u64),
}

/// An event, and where to go on from once it has been dealt with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedItem {
    /// The event.
    pub event: FeedEvent,
    /// The position just after it.
    pub position: FeedPosition,
}

/// Reading a feed.
impl Stream {
    /// Up to `count` items of this [feed](Self::set_feed), in the order of their commits. It does
    /// not wait, and gives none only at the end.
    pub fn read_feed(&self, from: FeedPosition, count: usize) -> Result<Vec<FeedItem>> {
        self.read_feed_page(from, count).map(|(items, _)| items)
    }

    /// The position after all that this feed has now.
    pub fn feed_end(&self) -> Result<FeedPosition> {
        let counters = self.run(|txn| Ok(txn.existing(&self.name)?.counters))?;
        Ok(FeedPosition {
            pointer: counters.last_id,
            pointers: counters.added,
            ..FeedPosition::START
        })
    }

    /// Also tells how far it has come, which may be past entries that are no pointers.
    pub(super) fn read_feed_page(
        &self,
        from: FeedPosition,
        count: usize,
    ) -> Result<(Vec<FeedItem>, FeedPosition)> {
        self.store.check_caller()?;
        self.store.reading(|| {
            let (contents, _) = self.store.engine().commits().snapshot()?;
            let mut page =
                Page { feed: self, contents, at: from, items: Vec::new(), count, bytes: 0 };
            page.fill().map(|()| (page.items, page.at))
        })
    }
}

struct Page<'a> {
    feed: &'a Stream,
    contents: Contents,
    at: FeedPosition,
    items: Vec<FeedItem>,
    count: usize,
    bytes: usize,
}

impl Page<'_> {
    fn has_room(&self) -> bool {
        self.items.len() < self.count && self.bytes < MAX_BYTES
    }

    fn push(&mut self, event: FeedEvent) {
        self.items.push(FeedItem { event, position: self.at });
    }

    fn entries_of(&self, no: StreamNo) -> Option<EntriesSnapshot> {
        let (stream, log) = self.contents.stream(no)?;
        let view = LogView::new(
            Arc::clone(log),
            &self.contents.layout.shared,
            self.feed.store.engine().reader(),
        );
        Some(EntriesSnapshot::new(stream, Arc::new(view)))
    }

    fn fill(&mut self) -> Result<()> {
        let feed = self
            .contents
            .state
            .by_name(&self.feed.name)
            .and_then(|feed| Some((feed.counters.added, self.entries_of(feed.no)?)));
        let (added, feed) =
            feed.ok_or_else(|| Error::NoSuchStream { stream: self.feed.name.clone() })?;
        let (mut finder, mut lost) = (Finder::new(feed.entries()), 0);
        if self.at.left > 0 {
            match finder.get(self.at.pointer)?.as_ref().and_then(Pointer::of) {
                Some(pointer) => self.follow(pointer)?,
                None => (lost, self.at.left) = (1, 0),
            }
        }
        let passed = added.saturating_sub(finder.count_after(self.at.pointer)?);
        if self.has_room() {
            lost += passed.saturating_sub(std::mem::replace(&mut self.at.pointers, passed));
            if lost > 0 {
                self.push(FeedEvent::PointersTrimmed(lost));
            }
        }
        let mut scan = Scan::new(IdSpan::after(self.at.pointer));
        while self.has_room()
            && let Some(entry) = scan.next(feed.entries())?
        {
            let pointer = Pointer::of(&entry);
            let left = pointer.as_ref().map_or(0, |pointer| pointer.count);
            self.at = FeedPosition {
                pointer: entry.id(),
                pointers: self.at.pointers.saturating_add(1),
                left,
                after: StreamId::MIN,
            };
            pointer.map_or(Ok(()), |pointer| self.follow(pointer))?;
        }
        Ok(())
    }

    /// Gives what is left of a pointer's entries, as far as there is room.
    fn follow(&mut self, Pointer { stream, first, last, number, .. }: Pointer<'_>) -> Result<()> {
        let stream = Name::new(stream);
        let (span, source) = (IdSpan { first, last }.above(self.at.after), self.entries_of(number));
        let live = match source.as_ref().map(EntriesSnapshot::entries) {
            Some(entries) => entries.live.count(Finder::new(entries).ordinals(span)?),
            None => 0,
        };
        if let count @ 1.. = self.at.left.saturating_sub(live)
            && self.has_room()
        {
            self.at.left = live;
            self.push(FeedEvent::Trimmed { stream: stream.clone(), number: number.0, count });
        }
        let (Some(source), mut scan) = (source, Scan::new(span)) else { return Ok(()) };
        while self.at.left > 0
            && self.has_room()
            && let Some(entry) = scan.next(source.entries())?
        {
            (self.at.left, self.at.after) = (self.at.left - 1, entry.id());
            self.bytes += entry.body().values.len();
            self.push(FeedEvent::Entry { stream: stream.clone(), number: number.0, entry });
        }
        Ok(())
    }
}

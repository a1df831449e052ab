//! Scheduling entries, and looking at those that are not due yet.

use super::stream::Stream;
use crate::command::append::Append;
use crate::command::schedule;
use crate::state::finder::Finder;
use crate::types::{Error, Field, ParseIdError, Result, StreamId, Timestamp};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Listing more than this many is too long a job for a thread that serves others.
const FEW: u64 = 200;

/// Names a scheduled entry of one stream. It can be kept as text. It is not the ID that the entry
/// will get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(StreamId);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Token {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        text.parse().map(Self)
    }
}

/// An entry that is still to be appended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduled {
    /// What cancels it.
    pub token: Token,
    /// When it is due.
    pub due: Timestamp,
    /// Its fields, as name and value.
    pub fields: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Scheduling.
impl Stream {
    /// Stores an entry apart, and appends it at `time` or as soon afterwards as the store is open:
    /// exactly once, with an automatic ID. Until then no trim or retention rule touches it. This
    /// creates the stream if need be. The entry follows that through a rename, and goes when it is
    /// deleted.
    pub fn schedule_at(
        &self,
        time: impl Into<Timestamp>,
        fields: impl IntoIterator<Item: Field>,
    ) -> Result<Token> {
        let (due, body) =
            (time.into(), Append::new().encode(fields, self.store.engine().options().limits)?);
        self.store.run_append(|txn| schedule::add(txn, &self.name, due, &body)).map(Token)
    }

    /// [`schedule_at`](Self::schedule_at) a time from now.
    ///
    /// ```
    /// use std::time::Duration;
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let mails = streamlog::Store::open(&dir)?.stream("mails");
    ///
    /// let token = mails.schedule_in(Duration::from_secs(3600), [("remind", "1001")])?;
    /// assert_eq!((mails.len()?, mails.scheduled(10)?.len()), (0, 1));
    /// assert!(mails.unschedule(token)?);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "SCHEDULE")]
    pub fn schedule_in(
        &self,
        delay: Duration,
        fields: impl IntoIterator<Item: Field>,
    ) -> Result<Token> {
        self.schedule_at(self.store.now().saturating_add(delay), fields)
    }

    /// Cancels a scheduled entry. Returns `false` if it has been appended or cancelled already.
    pub fn unschedule(&self, token: Token) -> Result<bool> {
        self.write(|txn| schedule::cancel(txn, &self.name, token.0))
    }

    /// The `count` scheduled entries that are due soonest, in the order in which they will be appended.
    pub fn scheduled(&self, count: usize) -> Result<Vec<Scheduled>> {
        self.store.reading(|| {
            let found = self.run(|txn| {
                let found = txn.stream(&self.name).and_then(|owner| txn.schedule_of(owner));
                Ok(found.map(|(hidden, schedule)| (txn.snapshot(hidden), schedule.clone())))
            })?;
            let Some((snapshot, schedule)) = found else { return Ok(Vec::new()) };
            if schedule.len().min(count as u64) > FEW
                && self.store.engine().commits().is_nonblocking()
            {
                return Err(Error::WouldBlock);
            }
            let (mut finder, mut all) = (Finder::new(snapshot.entries()), Vec::new());
            for (due, token) in schedule.iter().take(count) {
                // Copied, since each entry would keep a block in memory.
                let fields = finder.get(token)?.map(|entry| {
                    entry.fields().map(|(name, value)| (name.into(), value.into())).collect()
                });
                all.extend(fields.map(|fields| Scheduled { token: Token(token), due, fields }));
            }
            Ok(all)
        })
    }
}

//! Tells whether the source's stream is a later state of a copy, and what it has removed since.
//!
//! An address does not identify a server, nor a name a stream. So the entries and counters must agree.

use crate::digest::Digest;
use crate::opening::Result;
use crate::remote::outline::{Outline, Row};
use std::iter::{Peekable, Rev};
use std::ops::{ControlFlow, RangeInclusive};
use streamlog::{Range, Stream, StreamId};

/// The source's stream is not the one that was copied, or nothing shows that it is.
#[derive(Debug, thiserror::Error)]
#[error(
    "the stream here is a copy of another, as far as can be told: {0}; --replace would overwrite it"
)]
pub struct Diverged(pub &'static str);

pub const OTHER_ENTRIES: Diverged = Diverged("the source has other entries under the same IDs");

/// What the outline can tell. `is_same_server` is `None` where that is unknown.
pub fn check(copy: &Stream, source: &Outline, is_same_server: Option<bool>) -> Result<()> {
    let own = copy.info()?;
    let added_since = source.entries_added.map(|added| added.checked_sub(own.entries_added));
    if source.last_id < own.last_id || added_since == Some(None) {
        return Err(Diverged("the source's counters are behind it").into());
    }
    if let Some((id, fields)) = source.first_entry.filter(|(id, _)| *id <= own.last_id) {
        let is_shared =
            copy.get(id)?.is_some_and(|entry| Digest::of_fields(entry.fields()) == fields);
        return if is_shared { Ok(()) } else { Err(OTHER_ENTRIES.into()) };
    }
    // All of the copy's entries are about to go, with none to vouch for the source.
    let is_continued = match (added_since.flatten(), is_same_server) {
        (Some(added), _) if added < source.len => false,
        _ if own.len == 0 => true,
        (_, Some(is_same)) => is_same,
        (added, None) => added == Some(source.len),
    };
    if is_continued { Ok(()) } else { Err(Diverged("the source has none of its entries").into()) }
}

/// Walks down a range of the copy beside the source's entries in that range.
pub struct Comparison {
    own: Peekable<Rev<Range>>,
    /// The IDs that only the copy has.
    removed: Vec<StreamId>,
    /// It ends once it has found this many.
    wanted: u64,
    has_ended: bool,
}

impl Comparison {
    pub fn new(copy: &Stream, ids: RangeInclusive<StreamId>, wanted: u64) -> Result<Self> {
        Ok(Self {
            own: copy.range(ids)?.rev().peekable(),
            removed: Vec::new(),
            wanted,
            has_ended: false,
        })
    }

    pub fn take(&mut self, rows: &[Row]) -> Result<ControlFlow<()>> {
        for row in rows {
            while let Some(entry) =
                self.own.next_if(|own| own.as_ref().map_or(true, |own| own.id() > row.id))
            {
                self.removed.push(entry?.id());
            }
            let own = self.own.next().transpose()?;
            if !own.is_some_and(|own| own.id() == row.id && own.fields().eq(row.fields())) {
                return Err(OTHER_ENTRIES.into());
            }
        }
        self.has_ended = self.removed.len() as u64 >= self.wanted;
        Ok(if self.has_ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// For when the source has given all that was asked of it.
    pub fn into_removed(mut self) -> Result<Vec<StreamId>> {
        for entry in self.own.take_while(|_| !self.has_ended) {
            self.removed.push(entry?.id());
        }
        Ok(self.removed)
    }
}

//! How many bytes a stream's live entries have in their names and values.
//!
//! Each piece knows the size of all its entries, so only those with dead ones have to be read.

use super::log::Log;
use crate::state::place::Entries;
use crate::types::Result;
use crate::types::numbers::{FileNo, Ordinal};
use std::collections::BTreeMap;
use std::ops::Range;

/// How many of a segment's entries are dead, and their size.
#[derive(Clone, Copy)]
struct Dead {
    entries: u64,
    size: u64,
}

/// What is known of one stream's partly dead segments. No entry comes back to life, so a segment
/// that still has as many dead entries has the same ones.
#[derive(Default)]
pub(crate) struct Sizes {
    dead: BTreeMap<FileNo, Dead>,
    /// What holds once all below the latest cut has gone, which saves reading that segment again.
    after_cut: Option<(Ordinal, FileNo, Dead)>,
}

impl Sizes {
    /// The ordinal from which on the live entries have at most `max` bytes, and before which they
    /// have more.
    pub fn cut(&mut self, log: &Log, stream: Entries<'_>, max: u64) -> Result<Ordinal> {
        if log.extents().fold(0, |sum: u64, extent| sum.saturating_add(extent.size)) <= max {
            return Ok(Ordinal(0));
        }
        let mut known = std::mem::take(&mut self.dead);
        let made = self.after_cut.take().filter(|(cut, ..)| !stream.live.any_in(Ordinal(0)..*cut));
        known.extend(made.map(|(_, file, dead)| (file, dead)));
        let segments = log.segments().iter().map(|s| (s.extent, s.entries, Some(s.file.no)));
        let others = log.extents().skip(log.segments().len());
        let others =
            others.map(|extent| (extent, extent.end - extent.first, None)).collect::<Vec<_>>();
        let mut remaining = max;
        for (extent, entries, file) in segments.chain(others).rev() {
            let size = extent.size;
            let dead = entries.saturating_sub(stream.live.count(extent.ordinals()));
            let live_size = match file.and_then(|file| known.get(&file)) {
                _ if dead == 0 => size,
                Some(known) if known.entries == dead => size.saturating_sub(known.size),
                _ => measure(stream, extent.ordinals(), u64::MAX)?.1,
            };
            let dead = Dead { entries: dead, size: size.saturating_sub(live_size) };
            self.dead.extend(file.filter(|_| dead.entries > 0).map(|file| (file, dead)));
            if live_size > remaining {
                let (cut, going) = measure(stream, extent.ordinals(), live_size - remaining)?;
                let dead = Dead {
                    entries: dead.entries + stream.live.count(extent.first..cut),
                    size: dead.size.saturating_add(going),
                };
                self.after_cut = file.map(|file| (cut, file, dead));
                return Ok(cut);
            }
            remaining -= live_size;
        }
        Ok(Ordinal(0))
    }
}

/// Adds up the live entries of `span` until they reach `enough`. Tells where it stopped, and the sum.
fn measure(stream: Entries<'_>, span: Range<Ordinal>, enough: u64) -> Result<(Ordinal, u64)> {
    let (mut end, mut sum) = (span.start, 0);
    stream.visit(span, |record, body| {
        (end, sum) = (record.ordinal + 1, sum + body.size().unwrap_or(0));
        sum < enough
    })?;
    Ok((end, sum))
}

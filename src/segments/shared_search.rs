//! Finds a stream's blocks among the shared segments.

use super::shared_part::SharedPart;
use super::source::SegmentSource;
use crate::format::shared::{SharedRow, SharedSegment};
use crate::state::live::Live;
use crate::state::place::{Address, Found, Place};
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{Error, Result, StreamId};
use std::ops::Range;
use std::sync::Arc;

/// The blocks of one stream's shared part.
pub(super) struct SharedBlocks<'a> {
    ordinals: Range<Ordinal>,
    /// By ordinal, each with its segment's place in the list.
    rows: Vec<(usize, SharedRow)>,
    /// Why one may be missing. That fails only the searches that need it.
    damage: Option<Error>,
    files: &'a dyn SegmentSource,
}

impl<'a> SharedBlocks<'a> {
    pub fn gather(
        (stream, part): (StreamNo, &SharedPart),
        segments: &[Arc<SharedSegment>],
        files: &'a dyn SegmentSource,
    ) -> Result<Self> {
        let (ordinals, mut rows, mut damage) = (part.extent.ordinals(), Vec::new(), None);
        for (at, segment) in segments.iter().enumerate() {
            let Some(section) = segment.section_of(stream) else { continue };
            match files.directory(segment, section) {
                Ok(directory) => {
                    let own = directory
                        .rows_of(stream)
                        .filter(|row| ordinals.contains(&row.ordinals.start));
                    rows.extend(own.map(|row| (at, row.clone())));
                    damage = damage.or(directory.damage.clone());
                }
                Err(error @ Error::Corrupt { .. }) => damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        rows.sort_unstable_by_key(|(_, row)| row.ordinals.start);
        Ok(Self { ordinals, rows, damage, files })
    }

    pub fn find_id(self, live: &Live, id: StreamId) -> Result<Found> {
        // Not a binary search: once the last ID has been lowered, a dead block may start above a
        // later one. The live entries before a block are always below its first ID.
        let next = self.rows.iter().rposition(|(_, row)| row.first_id <= id).map_or(0, |at| at + 1);
        let found = self.rows[..next].last();
        let has_live = |(_, row): &&(usize, SharedRow)| live.any_in(row.ordinals.clone());
        let around = found.filter(has_live).filter(|(_, row)| id <= row.last_id);
        let end = found.map_or(self.ordinals.start, |(_, row)| row.ordinals.end);
        let next = self.rows[next..]
            .iter()
            .find(has_live)
            .map_or(self.ordinals.end, |(_, row)| row.ordinals.start);
        // A block that is missing may have the ID, unless a live entry above it comes before.
        let is_sure = around.is_some_and(|(_, row)| {
            live.previous(end).is_some_and(|last| last + 1 == row.ordinals.end)
        });
        if !is_sure && live.any_in(end..next) {
            return Err(self.missing());
        }
        Ok(around.map_or(Found::Before(end), |found| Found::In(place(found))))
    }

    pub fn find_ordinal(self, ordinal: Ordinal) -> Result<Place> {
        let found = self.rows.iter().find(|(_, row)| row.ordinals.contains(&ordinal));
        found.map(place).ok_or_else(|| self.missing())
    }

    fn missing(&self) -> Error {
        self.damage.clone().unwrap_or_else(|| self.files.misplaced())
    }
}

fn place((segment, row): &(usize, SharedRow)) -> Place {
    let address = Address { piece: *segment, is_shared: true, bytes: row.bytes.clone() };
    Place {
        first: row.ordinals.start,
        end: row.ordinals.end,
        first_id: row.first_id,
        is_exact: true,
        address,
    }
}

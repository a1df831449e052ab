//! Finds a stream's blocks among the shared segments.

use super::damage::hitting;
use super::shared_part::SharedPart;
use super::source::SegmentSource;
use crate::format::block::Extent;
use crate::format::shared::{SharedRow, SharedSegment};
use crate::state::live::Live;
use crate::state::place::{Address, Found, Named, Place};
use crate::types::numbers::Ordinal;
use crate::types::{Error, Result, StreamId};
use std::sync::Arc;

/// The blocks of one stream's shared part.
pub(super) struct SharedBlocks<'a> {
    stream: Named<'a>,
    extent: Extent,
    /// By ordinal, each with its segment's place in the list.
    rows: Vec<(usize, SharedRow)>,
    /// Why one may be missing. That fails only the searches that need it.
    damage: Option<Error>,
    files: &'a dyn SegmentSource,
}

impl<'a> SharedBlocks<'a> {
    pub fn gather(
        (stream, part): (Named<'a>, &SharedPart),
        segments: &[Arc<SharedSegment>],
        files: &'a dyn SegmentSource,
    ) -> Result<Self> {
        let (ordinals, mut rows, mut damage) = (part.extent.ordinals(), Vec::new(), None);
        for (at, segment) in segments.iter().enumerate() {
            let Some(section) = segment.section_of(stream.no) else { continue };
            match files.directory(segment, section) {
                Ok(directory) => {
                    let own = directory
                        .rows_of(stream.no)
                        .filter(|row| ordinals.contains(&row.ordinals.start));
                    rows.extend(own.map(|row| (at, row.clone())));
                    damage = damage.or(directory.damage.clone());
                }
                Err(error @ Error::Corrupt { .. }) => damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        rows.sort_unstable_by_key(|(_, row)| row.ordinals.start);
        Ok(Self { stream, extent: part.extent, rows, damage, files })
    }

    pub fn find_id(self, live: &Live, id: StreamId) -> Result<Found> {
        // Not a binary search: once the last ID has been lowered, a dead block may start above a
        // later one. The live entries before a block are always below its first ID.
        let next = self.rows.iter().rposition(|(_, row)| row.first_id <= id).map_or(0, |at| at + 1);
        let found = self.rows[..next].last();
        let has_live = |(_, row): &&(usize, SharedRow)| live.any_in(row.ordinals.clone());
        let around = found.filter(has_live).filter(|(_, row)| id <= row.last_id);
        let end = found.map_or(self.extent.first, |(_, row)| row.ordinals.end);
        let next = self.rows[next..]
            .iter()
            .find(has_live)
            .map_or(self.extent.end, |(_, row)| row.ordinals.start);
        // A block that is missing may have the ID, unless a live entry above it comes before.
        let is_sure = around.is_some_and(|(_, row)| {
            live.previous(end).is_some_and(|last| last + 1 == row.ordinals.end)
        });
        if !is_sure && live.any_in(end..next) {
            return Err(self.missing(live.next(end).unwrap_or(end)));
        }
        Ok(around.map_or(Found::Before(end), |found| Found::In(place(found))))
    }

    pub fn find_ordinal(self, ordinal: Ordinal) -> Result<Place> {
        let found = self.rows.iter().find(|(_, row)| row.ordinals.contains(&ordinal));
        found.map(place).ok_or_else(|| self.missing(ordinal))
    }

    /// For an ordinal that no block has. It hits all between the blocks on either side.
    fn missing(&self, ordinal: Ordinal) -> Error {
        let (before, after) =
            self.rows.split_at(self.rows.partition_point(|(_, row)| row.ordinals.start <= ordinal));
        let (before, after) =
            (before.last().map(|(_, row)| row), after.first().map(|(_, row)| row));
        let Extent { first, end, first_id, last_id, .. } = self.extent;
        let ordinals = before.map_or(first, |row| row.ordinals.end)
            ..after.map_or(end, |row| row.ordinals.start);
        let first_id = before.and_then(|row| row.last_id.successor()).unwrap_or(first_id);
        let last_id = after.and_then(|row| row.first_id.predecessor()).unwrap_or(last_id);
        let error = self.damage.clone().unwrap_or_else(|| self.files.misplaced());
        self.files.report(hitting(error, self.stream, ordinals, first_id..=last_id))
    }
}

fn place((segment, row): &(usize, SharedRow)) -> Place {
    let address = Address { piece: *segment, is_shared: true, bytes: row.bytes.clone() };
    Place {
        first: row.ordinals.start,
        end: row.ordinals.end,
        first_id: row.first_id,
        last_id: row.last_id,
        is_exact: true,
        address,
    }
}

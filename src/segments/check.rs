//! Tests all checksums in a store's segments, but those of blocks that have no live entry.

use super::stored::Stored;
use crate::format::block::Block;
use crate::format::codec::Put;
use crate::format::header::{AFTER_HEADER, FileId, FileKind};
use crate::format::index::IndexPart;
use crate::format::segment::{Segment, read_label};
use crate::format::shared::{DIRECTORY, SharedSegment, read_directory};
use crate::format::source::Source;
use crate::fs::dir::Dir;
use crate::fs::window::Window;
use crate::state::State;
use crate::types::numbers::{Offset, Ordinal, StreamNo};
use crate::types::{Damage, Error, Result};
use std::ops::Range;

struct Check<'a> {
    state: &'a State,
    /// Blocks that end here or earlier are left out.
    from: Offset,
    id: FileId,
    window: Window,
}

impl Stored<'_> {
    /// Fails at the first damage to its file in `dir`.
    pub fn check(self, dir: &Dir, state: &State) -> Result<()> {
        self.check_from(Offset(0), dir, state)
    }

    /// Likewise, for an active segment whose blocks below `from` have been checked.
    pub fn check_from(self, from: Offset, dir: &Dir, state: &State) -> Result<()> {
        let (id, (file, len)) = (self.id(), dir.open_segment(self.id().no)?);
        let kind = if matches!(self, Self::Own(_)) { FileKind::Segment } else { FileKind::Shared };
        id.check_header(
            (kind, dir.id),
            &file.read(Offset(0), AFTER_HEADER.0 as usize)?,
            &file.path,
        )?;
        let mut check = Check { state, from, id, window: Window::new(file, len.min(self.len())) };
        match self {
            _ if len < self.len() => Err(check.damaged(len, Damage::Truncated)),
            Self::Own(segment) => check.own(segment),
            Self::Shared(segment) => check.shared(segment),
        }
    }
}

impl Check<'_> {
    fn damaged(&self, at: Offset, damage: Damage) -> Error {
        Error::corrupt(&*self.window.file().path, at, damage)
    }

    fn is_live(&self, stream: StreamNo, ordinals: Range<Ordinal>) -> bool {
        self.state.get(stream).is_some_and(|stream| stream.live.any_in(ordinals))
    }

    fn block(&mut self, stream: StreamNo, Range { start, end }: Range<Offset>) -> Result<Block> {
        let stored = self.window.part(start, end.saturating_sub(start))?.to_vec();
        Block::load(stored, FileId { stream, ..self.id }, start)
            .map_err(|damage| self.damaged(start, damage))
    }

    fn own(&mut self, segment: &Segment) -> Result<()> {
        let end = segment.blocks_end;
        let rows = match segment.stored_index() {
            Some(index) => {
                index.decode(IndexPart::Whole, self.window.part(end, index.len())?, self.id, end)
            }
            None => segment.active_rows().map(|rows| rows.to_vec()),
        };
        let rows = rows
            .filter(|rows| segment.agrees_with(rows))
            .ok_or_else(|| self.damaged(end, Damage::Checksum))?;
        if read_label(self.window.part(Offset(0), rows[0].offset.0)?, self.id).is_none() {
            return Err(self.damaged(AFTER_HEADER, Damage::Checksum));
        }
        let ends = rows
            .iter()
            .skip(1)
            .map(|next| (next.first, next.offset))
            .chain([(segment.extent.end, end)]);
        for (row, (next, end)) in rows.iter().zip(ends) {
            if end > self.from && self.is_live(self.id.stream, row.first..next) {
                self.block(self.id.stream, row.offset..end)?;
            }
        }
        Ok(())
    }

    fn shared(&mut self, segment: &SharedSegment) -> Result<()> {
        self.window.keep_from(Some(Offset(0)));
        for section in segment.sections() {
            let directory = self.item(DIRECTORY, section.directory..section.end)?;
            let rows = read_directory(directory.entries(), |_, _| {});
            for row in rows.ok_or_else(|| self.damaged(section.directory, Damage::Malformed))? {
                if self.is_live(row.stream, row.ordinals) {
                    self.item(row.stream, row.bytes)?;
                }
            }
        }
        Ok(())
    }

    /// A block of a shared segment, and the stream's number before it.
    fn item(&mut self, stream: StreamNo, bytes: Range<Offset>) -> Result<Block> {
        let mut number = Vec::new();
        number.put_varint(stream);
        let start = Offset(bytes.start.0.saturating_sub(number.len() as u64));
        if self.window.part(start, number.len() as u64)? != number {
            return Err(self.damaged(start, Damage::Checksum));
        }
        self.block(stream, bytes)
    }
}

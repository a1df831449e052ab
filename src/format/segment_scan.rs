//! Finds a segment's blocks without its index, also behind damage.

use super::block::{Block, Extent};
use super::header::{AFTER_HEADER, FileId};
use super::segment::read_label;
use crate::types::numbers::{Offset, Ordinal};
use std::ops::Range;

pub(crate) enum Region {
    Block(Block, Extent, Offset),
    /// From this offset to the next block, or to the end, there is none.
    Damaged(Offset),
}

impl Region {
    pub fn into_block(self) -> Option<(Block, Extent)> {
        match self {
            Self::Block(block, extent, _) => Some((block, extent)),
            Self::Damaged(_) => None,
        }
    }
}

/// Steps through a segment. It holds no borrow, so it can be kept beside the segment's content.
pub(crate) struct SegmentScanner {
    file: FileId,
    at: Offset,
    /// Where the next block's first ordinal must lie. It spares most checksums in a search.
    ordinals: Range<Ordinal>,
}

impl SegmentScanner {
    pub fn new(content: &[u8], file: FileId, ordinals: Range<Ordinal>) -> Self {
        let at = read_label(content, file).map_or(AFTER_HEADER, |(_, blocks)| blocks);
        Self { file, at, ordinals }
    }

    /// `content` is the file up to the end of its blocks.
    pub fn next(&mut self, content: &[u8]) -> Option<Region> {
        let (start, end) = (self.at, content.len() as u64);
        if start.0 >= end {
            return None;
        }
        if let Some((block, extent, len)) = self.block_at(content, start) {
            (self.at, self.ordinals.start) = (start + len, extent.end);
            return Some(Region::Block(block, extent, start));
        }
        // A checksum holds only at the offset that it was written for, so no entry can fool this.
        let mut later = (start.0 + 1..end).map(Offset);
        self.at = later.find(|&at| self.block_at(content, at).is_some()).unwrap_or(Offset(end));
        Some(Region::Damaged(start))
    }

    fn block_at(&self, content: &[u8], at: Offset) -> Option<(Block, Extent, u64)> {
        let rest = content.get(at.0 as usize..)?;
        let (len, _) = Block::peek(rest).filter(|(_, first)| self.ordinals.contains(first))?;
        let block = Block::load(rest[..len].to_vec(), self.file, at).ok()?;
        let extent = block.check()?;
        Some((block, extent, len as u64))
    }
}

//! Packs entries that are being moved into new blocks.

use crate::format::block::{Block, BlockAppender, Extent, Record};
use crate::format::bodies::Body;
use crate::state::place::Entries;
use crate::types::Result;
use crate::types::numbers::Ordinal;
use std::ops::Range;

pub(super) struct Repacker {
    block_size: usize,
    pub blocks: Vec<(Block, Extent)>,
    appender: BlockAppender,
}

impl Repacker {
    pub fn new(block_size: usize) -> Self {
        Self { block_size, blocks: Vec::new(), appender: BlockAppender::default() }
    }

    /// Adds a live entry. A block's ordinals have no gaps, so each run of them starts a new one.
    pub fn push(&mut self, record: Record, body: Body<'_>) {
        let continues = self.blocks.last().is_some_and(|(block, extent)| {
            extent.end == record.ordinal && BlockAppender::fits(block, body, self.block_size)
        });
        if !continues {
            let extent = Extent::starting(record.ordinal, record.id);
            self.blocks.push((Block::new(record.ordinal, Vec::new()), extent));
            self.appender = BlockAppender::default();
        }
        if let Some((block, extent)) = self.blocks.last_mut() {
            self.appender.push(block, record.id, body);
            extent.push(record.id, body.size().unwrap_or(0));
        }
    }

    /// Adds the live entries of `span`.
    pub fn copy(&mut self, entries: Entries<'_>, span: Range<Ordinal>) -> Result<()> {
        entries.visit(span, |record, body| {
            self.push(record, body);
            true
        })
    }
}

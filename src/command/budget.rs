//! Bounds the memory of a read whose entries are all returned at once.

use crate::state::entry::Entry;
use std::collections::BTreeSet;

pub(super) const DEFAULT_MAX_BYTES: usize = 256 << 20;
/// What a delivery takes beside its block, at the most: its row, and its ID on the way into the PEL.
const ROW_BYTES: usize = 128;

pub(super) struct Budget {
    /// For the current stream, and for all.
    left: usize,
    left_in_all: usize,
    /// The addresses of the blocks that the entries keep in memory.
    blocks: BTreeSet<usize>,
    /// The next entry is taken whatever is left, so that a read always makes progress.
    is_owed_one: bool,
}

impl Budget {
    pub fn new(bytes: usize, in_all: usize) -> Self {
        Self { left: bytes, left_in_all: in_all, blocks: BTreeSet::new(), is_owed_one: true }
    }

    /// Goes on to a stream, which may take this much of what is left.
    pub fn begin_stream(&mut self, bytes: usize, is_owed_one: bool) {
        self.is_owed_one |= is_owed_one || self.left_in_all > 0;
        self.left = bytes;
    }

    pub fn is_spent(&self) -> bool {
        !self.is_owed_one && (self.left == 0 || self.left_in_all == 0)
    }

    pub fn charge(&mut self, entry: &Entry) {
        let block = entry.block();
        let is_new = self.blocks.insert(std::ptr::from_ref(block).addr());
        let block = if is_new { block.entries().len() } else { 0 };
        self.left = self.left.saturating_sub(block + size_of::<Entry>());
        self.left_in_all = self.left_in_all.saturating_sub(block + ROW_BYTES);
        self.is_owed_one = false;
    }
}

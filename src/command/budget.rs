//! Bounds the memory of a read whose entries are all returned at once.

use crate::state::entry::Entry;
use std::collections::BTreeSet;

pub(super) const DEFAULT_MAX_BYTES: usize = 256 << 20;

pub(super) struct Budget {
    left: usize,
    /// The addresses of the blocks that the entries keep in memory.
    blocks: BTreeSet<usize>,
    is_used: bool,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { left: bytes, blocks: BTreeSet::new(), is_used: false }
    }

    /// Never before the first entry, so that a read always makes progress.
    pub fn is_spent(&self) -> bool {
        self.is_used && self.left == 0
    }

    pub fn charge(&mut self, entry: &Entry) {
        let block = entry.block();
        let is_new = self.blocks.insert(std::ptr::from_ref(block).addr());
        let cost = size_of::<Entry>() + if is_new { block.entries().len() } else { 0 };
        (self.left, self.is_used) = (self.left.saturating_sub(cost), true);
    }
}

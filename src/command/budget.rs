//! Bounds the memory of a read whose entries are all returned at once.

use crate::state::entry::Entry;
use std::collections::BTreeSet;

pub(super) const DEFAULT_MAX_BYTES: usize = 256 << 20;
/// What a delivery takes beside its block, at the most: its row, and its ID on the way into the PEL.
const ROW_BYTES: usize = 128;
const ID_REPLY_SIZE: usize = 32;

pub(super) struct Budget {
    /// For the current stream, and for all.
    left: usize,
    left_in_all: usize,
    /// What the reply has room for. These limits hold even against an entry that is owed.
    entries_left: usize,
    reply_left: Option<usize>,
    /// The addresses of the blocks that the entries keep in memory.
    blocks: BTreeSet<usize>,
    /// The next entry is taken whatever is left, so that a read always makes progress.
    is_owed_one: bool,
}

impl Budget {
    pub fn new(bytes: usize, in_all: usize) -> Self {
        Self {
            left: bytes,
            left_in_all: in_all,
            entries_left: usize::MAX,
            reply_left: None,
            blocks: BTreeSet::new(),
            is_owed_one: true,
        }
    }

    pub fn for_reply(self, entries: usize, size: usize) -> Self {
        Self { entries_left: entries, reply_left: (size < usize::MAX).then_some(size), ..self }
    }

    pub fn is_reply_full(&self) -> bool {
        self.entries_left == 0 || self.reply_left == Some(0)
    }

    /// For an ID whose entry has gone.
    pub fn charge_id(&mut self) {
        self.entries_left = self.entries_left.saturating_sub(1);
        self.reply_left = self.reply_left.map(|left| left.saturating_sub(ID_REPLY_SIZE));
    }

    /// Goes on to a stream, which may take this much of what is left.
    pub fn begin_stream(&mut self, bytes: usize, is_owed_one: bool) {
        self.is_owed_one |= is_owed_one || self.left_in_all > 0;
        self.left = bytes;
    }

    pub fn is_spent(&self) -> bool {
        !self.is_owed_one && (self.left == 0 || self.left_in_all == 0) || self.is_reply_full()
    }

    pub fn charge(&mut self, entry: &Entry) {
        let block = entry.block();
        let is_new = self.blocks.insert(std::ptr::from_ref(block).addr());
        let block = if is_new { block.entries().len() } else { 0 };
        self.left = self.left.saturating_sub(block + size_of::<Entry>());
        self.left_in_all = self.left_in_all.saturating_sub(block + ROW_BYTES);
        self.entries_left = self.entries_left.saturating_sub(1);
        self.reply_left = self.reply_left.map(|left| left.saturating_sub(entry.reply_size()));
        self.is_owed_one = false;
    }
}

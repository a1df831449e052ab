//! How much space the journal allocates ahead, and how much of it a commit must leave free.

use crate::types::numbers::Offset;
use crate::types::space::SpaceClass;
use crate::types::{Durability, Options};

/// From this size of frame on, writing zeros first costs more than it saves in syncs.
const BULK_FRAME: usize = 16 << 10;

/// How space is allocated, scaled to the size at which a checkpoint is due.
#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    initial: u64,
    /// Whether commits wait for syncs, which are faster in space that has been written before.
    waits_for_syncs: bool,
}

impl Allocation {
    pub fn new(options: &Options) -> Self {
        let initial =
            (options.journal_size as u64 / 32).clamp(4096, 1 << 20).next_multiple_of(4096);
        Self { initial, waits_for_syncs: options.durability == Durability::Always }
    }

    /// What a commit must leave free. The last part is for frames without commits, so that a
    /// store can be opened and checkpointed on a full disk.
    pub(super) fn reserve(self, space_class: SpaceClass) -> u64 {
        match space_class {
            SpaceClass::Grow => self.initial / 4,
            SpaceClass::Work => self.initial / 16 * 3,
            SpaceClass::Remove => self.initial / 8,
            SpaceClass::Free => self.initial / 16,
        }
    }

    /// The length of a new file.
    pub fn initial(self) -> Offset {
        Offset(self.initial)
    }

    /// The length of a new file on a full disk: enough for anything but appends.
    pub fn least(self) -> Offset {
        Offset(self.initial / 4)
    }

    /// Whether new space is written with zeros, rather than only set aside.
    pub(super) fn fills(self, latest_frame: usize) -> bool {
        self.waits_for_syncs && latest_frame < BULK_FRAME
    }

    /// How much to add to the file.
    pub(super) fn step(self, allocated: Offset, latest_frame: usize) -> u64 {
        let most = self.largest_step() / if self.fills(latest_frame) { 2 } else { 1 };
        allocated.0.clamp(self.initial, most)
    }

    pub fn largest_step(self) -> u64 {
        self.initial * 8
    }
}

//! How much space the journal allocates ahead, and how much of it a commit must leave free.

use super::file::{JournalFile, zero_fill};
use super::queue::Queue;
use crate::types::error::IoContext;
use crate::types::numbers::Offset;
use crate::types::space::SpaceClass;
use crate::types::{Durability, Error, Options, Result};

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
            SpaceClass::Move | SpaceClass::Deliver | SpaceClass::Work => self.initial / 16 * 3,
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
    fn fills(self, latest_frame: usize) -> bool {
        self.waits_for_syncs && latest_frame < BULK_FRAME
    }

    /// How much to add to the file.
    fn step(self, allocated: Offset, latest_frame: usize) -> u64 {
        let most = self.largest_step() / if self.fills(latest_frame) { 2 } else { 1 };
        allocated.0.clamp(self.initial, most)
    }

    /// The length below which the file is grown ahead of need.
    #[inline]
    pub(super) fn target_len(self, queue: &Queue) -> Offset {
        let len = queue.file().len;
        let ahead = self.step(len, queue.latest_len()).min(len.0) / 2;
        queue.end() + self.reserve(SpaceClass::Grow) + ahead
    }

    #[inline]
    pub(super) fn is_short(self, queue: &Queue) -> bool {
        self.target_len(queue) > queue.file().len
    }

    /// Adds space to `file`, up to at least `needed`. A full disk gives its last only if that
    /// `is_a_must`. Tells whether the disk is full, and why the file has not grown further.
    pub(super) fn grow(
        self,
        JournalFile { file, len, .. }: &mut JournalFile,
        needed: Offset,
        is_a_must: bool,
        latest_frame: usize,
    ) -> (bool, Result<()>) {
        let end = needed.max(*len + self.step(*len, latest_frame));
        let set_aside = file.file.allocate(*len, end).during("grow", &file.path);
        let is_disk_full = set_aside.as_ref().is_err_and(Error::is_disk_full);
        let grown;
        (*len, grown) = match set_aside {
            Ok(()) if !self.fills(latest_frame) => (end, Ok(())),
            Err(error) if is_disk_full => {
                // Segments and checkpoints need the last of the disk more. If this fails, the
                // space is only taken sooner.
                drop(file.file.truncate(*len));
                match is_a_must {
                    true => zero_fill(file, *len, needed + self.least().0),
                    false => (*len, Err(error)),
                }
            }
            // Filling works on any file system.
            _ => zero_fill(file, *len, end),
        };
        (is_disk_full, grown)
    }

    pub fn largest_step(self) -> u64 {
        self.initial * 8
    }
}

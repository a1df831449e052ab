//! What a command needs of whatever holds the entries.

use crate::state::apply::Observer;
use crate::state::live::Live;
use crate::state::place::BlockSource;
use crate::types::Result;
use crate::types::numbers::StreamNo;
use std::sync::Arc;

/// Holds streams' entries, and keeps up with a command's effects.
pub(crate) trait Storage: BlockSource {
    /// Says that the command's result may keep this many bytes of blocks in memory.
    fn will_return(&self, bytes: usize);

    /// Fails where the command would hold others up. It is then run again elsewhere, as if it
    /// needed the disk.
    fn will_take_long(&self) -> Result<()>;

    fn observer(&mut self) -> &mut dyn Observer;

    /// The stream's blocks as they are now, to be read later.
    fn snapshot(&self, stream: StreamNo) -> Arc<dyn BlockSource + Send + Sync>;

    /// Remembers how things are, for [`roll_back`](Self::roll_back).
    fn save(&mut self);

    fn roll_back(&mut self);

    /// Whether the stream gives disk space back, if these are its live entries at the time of
    /// [`save`](Self::save) and now.
    fn frees_space(&self, stream: StreamNo, before: &Live, after: &Live) -> bool;
}

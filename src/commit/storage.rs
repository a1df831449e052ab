//! The layout and the segment files, as one command sees them.

use super::blocks::CommandBlocks;
use crate::command::storage::Storage;
use crate::format::shared::SharedSegment;
use crate::segments::contents::Placement;
use crate::segments::layout::Layout;
use crate::segments::log::Log;
use crate::segments::pending::PendingWork;
use crate::segments::reader::LogView;
use crate::segments::search::Logs;
use crate::segments::source::SegmentSource;
use crate::state::apply::Observer;
use crate::state::live::Live;
use crate::state::place::BlockSource;
use crate::types::Result;
use crate::types::numbers::StreamNo;
use std::sync::Arc;

pub(super) struct CommandStorage<'a> {
    placement: Placement<'a>,
    blocks: &'a CommandBlocks<'a>,
    saved: Option<Box<(Layout, PendingWork)>>,
}

impl<'a> CommandStorage<'a> {
    pub fn new(placement: Placement<'a>, blocks: &'a CommandBlocks<'a>) -> Self {
        Self { placement, blocks, saved: None }
    }
}

impl Logs for CommandStorage<'_> {
    fn log(&self, stream: StreamNo) -> &Log {
        self.placement.layout.log(stream)
    }

    fn shared(&self) -> &[Arc<SharedSegment>] {
        &self.placement.layout.shared
    }

    fn files(&self) -> &dyn SegmentSource {
        self.blocks
    }
}

impl Storage for CommandStorage<'_> {
    fn observer(&mut self) -> &mut dyn Observer {
        &mut self.placement
    }

    fn snapshot(&self, stream: StreamNo) -> Arc<dyn BlockSource + Send + Sync> {
        let layout = &*self.placement.layout;
        Arc::new(LogView::new(Arc::clone(layout.log(stream)), &layout.shared, self.blocks.reader()))
    }

    fn will_return(&self, bytes: usize) {
        self.blocks.will_return(bytes);
    }

    fn will_take_long(&self) -> Result<()> {
        self.blocks.begin_reading(u32::MAX.into())
    }

    fn save(&mut self) {
        self.saved = Some(Box::new((self.placement.layout.clone(), self.placement.work.clone())));
    }

    fn roll_back(&mut self) {
        if let Some(saved) = self.saved.take() {
            (*self.placement.layout, *self.placement.work) = *saved;
        }
    }

    /// It does if it has emptied a segment, or most of its full blocks.
    fn frees_space(&self, stream: StreamNo, before: &Live, after: &Live) -> bool {
        let Some(saved) = &self.saved else { return false };
        let (segments, blocks) = saved.0.log(stream).live_pieces(before);
        let (segments_left, blocks_left) = self.log(stream).live_pieces(after);
        segments_left < segments || blocks_left * 2 < blocks
    }
}

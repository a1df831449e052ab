//! The segment files of an open store, and the jobs that change them.

use super::access::Access;
use super::compact::{Compaction, SEGMENTS_AT_ONCE};
use super::flush::Flush;
use super::layout::Layout;
use super::merge::{Merge, Merges, Room};
use super::reader::SegmentReader;
use super::writer::SegmentWriter;
use crate::format::segment::Segment;
use crate::types::{Options, Result};
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct SegmentFiles {
    options: Options,
    reader: Arc<SegmentReader>,
    writer: Mutex<SegmentWriter>,
    compactions: AtomicU64,
}

impl SegmentFiles {
    pub fn new(reader: SegmentReader, writer: SegmentWriter, options: &Options) -> Self {
        let (reader, writer) = (Arc::new(reader), Mutex::new(writer));
        Self { options: options.clone(), reader, writer, compactions: AtomicU64::new(0) }
    }

    pub fn reader(&self) -> &Arc<SegmentReader> {
        &self.reader
    }

    /// Keeps every other thread from writing segments.
    pub fn lock_writer(&self) -> MutexGuard<'_, SegmentWriter> {
        self.writer.lock()
    }

    /// Writes the full blocks that are due, and unlinks dead segments.
    pub fn flush(&self, access: &impl Access) -> Result<()> {
        self.flush_with(access, &mut self.writer.lock())
    }

    pub fn flush_with(&self, access: &impl Access, writer: &mut SegmentWriter) -> Result<()> {
        Flush { access, options: &self.options, reader: &self.reader, writer }.run()
    }

    /// Compacts for a while, and adds the segments that it replaces to `superseded`. Returns
    /// whether there may be more to do.
    pub fn compact(&self, access: &impl Access, superseded: &mut Vec<Segment>) -> Result<bool> {
        let Self { options, reader, writer, compactions: count } = self;
        let budget = SEGMENTS_AT_ONCE * options.segment_size as u64;
        Compaction {
            access,
            options,
            reader,
            writer,
            superseded,
            count,
            budget,
            room: Room::Plenty,
        }
        .run()
    }

    /// Likewise on a full disk, within `room`. Only a store with a cap holds room for that.
    pub fn compact_at_cap(
        &self,
        access: &impl Access,
        writer: &mut SegmentWriter,
        superseded: &mut Vec<Segment>,
        room: u64,
    ) -> Result<bool> {
        let Self { options, reader, compactions: count, .. } = self;
        let Some(cap) = options.max_disk_bytes else { return Ok(false) };
        // A known room is good for one segment.
        let budget =
            if room == u64::MAX { SEGMENTS_AT_ONCE * options.segment_size as u64 } else { 1 };
        let (writer, room) = (&Mutex::new(writer), Room::Within(room));
        access.poison_if_fatal(
            Compaction { access, options, reader, writer, superseded, count, budget, room }
                .run_at_cap(cap),
        )
    }

    /// Merges shared segments for a while. Returns whether there may be more to do.
    pub fn merge(&self, access: &impl Access, merges: &mut Merges, room: Room) -> Result<bool> {
        let mut budget = SEGMENTS_AT_ONCE * self.options.segment_size as u64;
        while budget > 0 {
            let merged = self.merge_once(access, &mut self.writer.lock(), merges, room)?;
            let Some(bytes) = merged else { return Ok(false) };
            budget = budget.saturating_sub(bytes.max(self.options.min_segment()));
        }
        Ok(true)
    }

    /// Tells how many bytes it has gone through. `None` if there was nothing to merge.
    pub fn merge_once(
        &self,
        access: &impl Access,
        writer: &mut SegmentWriter,
        merges: &mut Merges,
        room: Room,
    ) -> Result<Option<u64>> {
        let Self { options, reader, .. } = self;
        let merged = access
            .poison_if_fatal(Merge { access, options, reader, writer, merges, room }.run())?;
        self.compactions.fetch_add(merged.is_some_and(|bytes| bytes > 0).into(), Relaxed);
        Ok(merged)
    }

    /// The room that rewriting one shared segment takes.
    pub fn room_to_merge(&self) -> u64 {
        self.options.shared_segment_size() + self.options.min_segment()
    }

    /// The room that a full store must have, so that dead entries can give their space back.
    #[inline]
    pub fn room_to_rewrite(&self, layout: &Layout) -> u64 {
        match self.options.max_disk_bytes {
            Some(_) => self.options.segment_size as u64,
            None if layout.shared.is_empty() => 0,
            None => self.room_to_merge(),
        }
    }

    /// How many segments have been sealed. This waits for a flush that is under way.
    pub fn sealed(&self) -> u64 {
        self.writer.lock().sealed
    }

    /// How many segments have been rewritten.
    pub fn compactions(&self) -> u64 {
        self.compactions.load(Relaxed)
    }
}

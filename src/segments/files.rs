//! The segment files of an open store, and the jobs that change them.

use super::access::Access;
use super::compact::{Compaction, SEGMENTS_AT_ONCE};
use super::flush::Flush;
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
        Compaction { access, options, reader, writer, superseded, count, budget }.run()
    }

    /// How many segments have been rewritten.
    pub fn compactions(&self) -> u64 {
        self.compactions.load(Relaxed)
    }
}

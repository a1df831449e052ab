//! A copy of the store as it was after one commit, made while writers go on.

use super::Engine;
use super::checkpoint::{Occasion, write_state};
use crate::disk::copying;
use crate::disk::dir::Dir;
use crate::disk::journal_file::JournalFile;
use crate::format::checkpoint::Summary;
use crate::format::frame::JournalPosition;
use crate::format::header::AFTER_HEADER;
use crate::format::segment::Segment;
use crate::fs::Mode;
use crate::numbers::{FileNo, Offset};
use crate::progress::Meter;
use crate::state::stream::Stream;
use crate::{Damage, Error, Progress, Result};
use std::collections::BTreeSet;

const CHUNK: u64 = 1 << 20;

impl Engine {
    pub fn backup(&self, into: &Dir, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        self.check_outside_transaction()?;
        // If the store closes meanwhile, nobody may open it and remove files.
        let _source = self.reader.directory_lock()?;
        // The snapshot keeps its segments from being unlinked.
        let state = self.run(|txn| Ok(txn.all().clone()))?;
        let seq = state.seq;
        self.journal.wait_durable(seq)?;
        copying::begin(into)?;
        let lock = into.lock(Mode::Create)?;
        // After a crash, a segment is extended again unless a checkpoint has it as sealed. That
        // must never happen to a file that the copy shares.
        let may_link = self.checkpoint(Occasion::Backup).is_ok();
        // After a failed sync, the segments may not hold what was written to them.
        if let Err(failure @ Error::OutcomeUnknown(_)) = self.journal.check() {
            return Err(failure);
        }
        let next_segment = self.segments.lock().next_no;
        let write = || {
            let segments: Vec<_> = state.streams().flat_map(live_segments).collect();
            let mut meter =
                Meter::new(segments.iter().map(|segment| segment.len().0).sum(), progress);
            let folders: BTreeSet<_> =
                segments.iter().map(|s| into.segment_folder(s.file.no)).collect();
            let folders =
                Vec::from_iter([into.journals(), into.segments()].into_iter().chain(folders));
            folders.iter().try_for_each(|folder| into.create_folder(folder))?;
            for segment in segments {
                if may_link && segment.is_sealed() && self.link(segment, into)? {
                    meter.add(segment.len().0);
                } else {
                    self.copy(segment, into, &mut meter)?;
                }
            }
            folders.iter().try_for_each(|folder| into.sync_folder(folder))?;
            let file = JournalFile::create(into, FileNo(1), Offset(self.journal.sizes.least()))?.id;
            let journal = JournalPosition { file, offset: AFTER_HEADER, seq, ..Default::default() };
            let (next_stream, streams) = (state.next_stream, state.stream_count());
            write_state(
                into,
                Summary { journal, next_stream, next_segment, streams },
                state.clone(),
            )?;
            into.sync_ancestors()?;
            drop(lock);
            copying::finish(into)
        };
        // A sync of the copy that fails says nothing of the store.
        write().map_err(|error| match error {
            Error::OutcomeUnknown(cause) => Error::clone(&cause),
            error => error,
        })
    }

    /// Tells whether the file system could do it.
    fn link(&self, segment: &Segment, into: &Dir) -> Result<bool> {
        let (from, to) = (self.dir.segment(segment.file.no), into.segment(segment.file.no));
        if self.dir.fs.link(&from, &to).is_err() {
            return Ok(false);
        }
        let (file, len) = into.open(to, Mode::Write)?;
        if len < segment.len() {
            return Err(Error::corrupt(from, len, Damage::Truncated));
        }
        // The count of its names is a part of the file.
        file.sync().map(|()| true)
    }

    fn copy(&self, segment: &Segment, into: &Dir, meter: &mut Meter<'_>) -> Result<()> {
        let (from, _) = self.dir.open(self.dir.segment(segment.file.no), Mode::Read)?;
        // Whatever is there already may be a link, which must not be written through.
        into.remove(&into.segment(segment.file.no))?;
        let to = into.create(into.segment(segment.file.no))?;
        for at in (0..segment.len().0).step_by(CHUNK as usize).map(Offset) {
            let len = CHUNK.min(segment.len() - at);
            to.write(at, &from.read(at, len as usize)?)?;
            meter.add(len);
        }
        to.sync()
    }
}

fn live_segments(stream: &Stream) -> impl Iterator<Item = &Segment> {
    stream.log.segments().iter().filter(|segment| stream.log.live.any_in(segment.extent.ordinals()))
}

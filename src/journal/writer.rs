//! Writes frames to the journal's file, and knows how much of that is durable.

use super::file::JournalFile;
use super::output::Output;
use super::queue::{Frame, Queue};
use crate::format::frame::{FrameKind, JournalPosition, finish_frame, frame_len};
use crate::format::header::AFTER_HEADER;
use crate::fs::dir::NamedFile;
use crate::types::fault::fault_point;
use crate::types::numbers::{Offset, Seq};
use crate::types::{Error, Result};

pub(super) struct Writer {
    /// With the length that is durably allocated.
    file: JournalFile,
    /// Just past the latest frame.
    at: JournalPosition,
    /// Zero until the file before this one is durable too.
    synced: Offset,
    /// That file, until then.
    previous: Option<NamedFile>,
    /// The end of the latest frame with commits, while no watermark covers it.
    unmarked: Option<Offset>,
    /// While a write just below this offset makes that much of the file durable, no frame may get
    /// there.
    extending_to: Option<Offset>,
    spare: Vec<u8>,
    output: Output,
}

/// What the queue has for the writer.
pub(super) enum Next {
    Frame(Frame),
    Nothing,
    /// A frame whose space is not durably allocated yet.
    NeedsSync,
}

/// What one sync covers. It is made without the writer, so that writes go on while the disk works.
pub(super) struct Sync {
    previous: Option<NamedFile>,
    file: NamedFile,
    allocated: Offset,
    pub at: JournalPosition,
}

impl Sync {
    pub fn run(&self) -> Result<()> {
        if let Some(previous) = &self.previous {
            fault_point!(OldJournalSync, previous.sync()?);
        }
        let synced = fault_point!(CommitSync, self.file.sync(), Ok(()));
        fault_point!(FailedSyncIsFinal, synced, synced.or_else(|_| self.file.sync()))
    }
}

impl Writer {
    /// Everything before `at` must be durable.
    pub fn new(file: JournalFile, at: JournalPosition, output: Output) -> Self {
        Self {
            file,
            at,
            synced: at.offset,
            previous: None,
            unmarked: None,
            extending_to: None,
            spare: Vec::new(),
            output,
        }
    }

    /// The latest commit that it has written.
    pub fn seq(&self) -> Seq {
        self.at.seq
    }

    /// Whether the latest commits are synced, and no watermark says so.
    pub fn needs_mark(&self) -> bool {
        self.unmarked.is_some_and(|end| end <= self.synced)
    }

    #[inline(always)]
    pub fn take_next(&mut self, queue: &mut Queue) -> Result<Next> {
        let Some(needed) = queue.front().map(|frame| frame.end() + frame_len(0)) else {
            return Ok(Next::Nothing);
        };
        // Recovery takes a frame that runs past the end of the file for damage.
        if needed <= fault_point!(AllocateSync, self.file.len, queue.allocated_at_front()) {
            Ok(Next::Frame(queue.pop(std::mem::take(&mut self.spare))))
        } else if needed <= queue.allocated_at_front() {
            Ok(Next::NeedsSync)
        } else {
            Err(Error::Internal("the journal has no room for a frame"))
        }
    }

    #[inline(always)]
    pub fn write(&mut self, frame: Frame) -> Result<()> {
        let (end, Frame { mut bytes, at, next, .. }) = (frame.end(), frame);
        debug_assert!(
            (at.file, at.offset) == (self.at.file, self.at.offset) && self.at.seq <= at.seq
        );
        let kind = if next.is_some() { FrameKind::Next } else { FrameKind::Commits };
        finish_frame(&mut bytes, kind, at, fault_point!(CommitWatermark, self.synced, at.offset));
        let written = self.output.write(&self.file, at.offset, &bytes);
        fault_point!(FailedWriteIsFinal, written?, drop(written));
        let uncovered = self.unmarked.filter(|&end| end > self.synced);
        self.unmarked = if at.seq > self.at.seq { Some(end) } else { uncovered };
        (self.at, self.spare) = (JournalPosition { offset: end, ..at }, bytes);
        if let Some(next) = next {
            self.continue_in(next.0);
        }
        Ok(())
    }

    #[cold]
    fn continue_in(&mut self, next: JournalFile) {
        debug_assert!(
            self.previous.is_none(),
            "a checkpoint syncs its cut before the next is made"
        );
        self.output.change_file();
        self.at = JournalPosition::start(next.id, self.at.seq);
        self.previous = Some(std::mem::replace(&mut self.file, next).file);
        // Any watermark in the new file vouches for all of the old one.
        self.synced = fault_point!(NewJournalWatermark, Offset(0), AFTER_HEADER);
        self.unmarked = self.unmarked.map(|_| AFTER_HEADER);
    }

    /// Notes that a durable checkpoint has taken the place of the file before this one.
    pub fn forget_previous(&mut self) {
        if self.previous.take().is_some() {
            self.synced = AFTER_HEADER;
        }
    }

    /// The file with all that is allocated, if some of that is not durable yet.
    pub fn begin_extending(&mut self, queue: &Queue) -> Option<JournalFile> {
        self.extending_to = Some(queue.allocated_at_front()).filter(|&len| len > self.file.len);
        self.extending_to.map(|len| JournalFile { len, ..self.file.clone() })
    }

    /// `extended` is what has become durable.
    pub fn end_extending(&mut self, extended: Option<JournalFile>) {
        self.extending_to = None;
        if let Some(file) = extended.filter(|file| file.id == self.file.id) {
            self.file.len = file.len;
        }
    }

    pub fn close(&mut self) {
        self.output.close();
    }

    pub fn begin_sync(&self, queue: &Queue) -> Sync {
        let (previous, file) = (self.previous.clone(), self.file.file.clone());
        Sync { previous, file, allocated: queue.allocated_at_front(), at: self.at }
    }

    pub fn end_sync(&mut self, sync: &Sync) {
        if sync.at.file == self.at.file {
            (self.synced, self.previous) = (sync.at.offset, None);
            self.file.len = self
                .file
                .len
                .max(self.extending_to.map_or(sync.allocated, |len| len.min(sync.allocated)));
        }
    }
}

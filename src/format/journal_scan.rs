//! Steps through one journal file, and tells what it finds. Recovery stops at damage, and a repair
//! goes on behind it.

use super::codec::Reader;
use super::frame::{FRAME_ALIGN, FrameHeader, FrameKind, JournalPosition, frame_len, marker};
use super::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use super::source::Source;
use crate::types::numbers::{Epoch, FileNo, Offset, StreamNo};
use crate::types::{Damage, Error, Result};
use std::path::Path;

/// How much is looked through at once for a frame's marker.
const SEARCH_STEP: u64 = 64 << 10;

pub(crate) enum Found<'a> {
    /// A good frame's effects. A mark has none.
    Commits(&'a [u8]),
    /// The file's last frame. The journal goes on at this position.
    Next(JournalPosition),
    /// A frame whose checksums hold, but which is out of order or of an unknown kind. These are its
    /// effects, if it claims to have any.
    Malformed(&'a [u8]),
    /// No good frame starts here, and the scanner has not moved.
    Gap(Gap),
}

/// The end of the journal, a torn write, or damage.
pub(crate) struct Gap {
    /// `None` if it may be no damage, which only [`JournalScanner::look_ahead`] can tell.
    pub damage: Option<Damage>,
    /// Where the frame here ends, by its header if that is sound.
    pub end: Offset,
    /// How many commits it holds, likewise.
    pub commits: u64,
}

/// What the frame headers behind a gap show.
pub(crate) enum Ahead {
    /// A watermark covers the gap, so it is damage.
    Durable,
    /// Nothing vouches for the gap. This is the highest epoch in the file.
    Unproven(Epoch),
}

pub(crate) struct JournalScanner {
    at: JournalPosition,
    watermark: Offset,
}

impl JournalScanner {
    pub fn new(start: JournalPosition) -> Self {
        Self { at: start, watermark: start.offset }
    }

    /// Just past the latest frame.
    pub fn position(&self) -> JournalPosition {
        self.at
    }

    /// The frames below this offset are known to have been durable.
    pub fn watermark(&self) -> Offset {
        self.watermark
    }

    pub fn next<'a>(&mut self, source: &'a mut impl Source) -> Result<Found<'a>> {
        let at = self.at;
        let header = self.header(source, at.offset)?;
        let end = at.offset + frame_len(header.map_or(0, |header| header.payload_len.into()));
        let is_aligned =
            at.offset >= AFTER_HEADER && at.offset.0.is_multiple_of(FRAME_ALIGN as u64);
        let damage = match is_aligned {
            // Frames go only into space that is durably allocated, with room for another header
            // behind them, so running out of file is never a tear.
            true => (end > source.len()).then_some(Damage::Truncated),
            false => Some(Damage::Malformed),
        };
        let frame = self.good_frame(source, at.offset, header.filter(|_| damage.is_none()))?;
        let Some((header, payload)) = frame else {
            let commits = header.map_or(0, |header| header.seq.saturating_sub(at.seq));
            return Ok(Found::Gap(Gap { damage, end, commits }));
        };
        let FrameHeader { kind, epoch, seq, synced, .. } = header;
        self.at = JournalPosition { offset: end, epoch, seq, ..at };
        let is_in_order = seq >= at.seq && synced <= at.offset;
        if is_in_order {
            self.watermark = self.watermark.max(synced);
        }
        Ok(match kind {
            Some(FrameKind::Commits) if is_in_order => Found::Commits(payload),
            Some(FrameKind::Commits) => Found::Malformed(payload),
            Some(FrameKind::Next) => Reader(payload)
                .whole(|reader| FileId::read(reader, StreamNo(0)))
                .filter(|next| is_in_order && next.no == at.file.no + 1)
                .map_or(Found::Malformed(&[]), |next| {
                    Found::Next(JournalPosition::start(next, seq))
                }),
            None => Found::Malformed(&[]),
        })
    }

    /// At a gap: reads the frame headers in the rest of the file.
    pub fn look_ahead(&self, source: &mut impl Source) -> Result<Ahead> {
        let (mut from, mut epoch) = (self.at.offset, self.at.epoch);
        while let Some(at) = self.next_marker(source, from)? {
            if let Some(header) =
                FrameHeader::decode(source.part(at, frame_len(0))?, self.at.file, at)
            {
                if header.synced > self.at.offset {
                    return Ok(Ahead::Durable);
                }
                epoch = epoch.max(header.epoch);
            }
            from = at + FRAME_ALIGN as u64;
        }
        Ok(Ahead::Unproven(epoch))
    }

    /// At a gap: moves to the next good frame, and returns its offset if there is one.
    pub fn skip_gap(&mut self, source: &mut impl Source) -> Result<Option<Offset>> {
        let mut from = self.at.offset + 1;
        while let Some(at) = self.next_marker(source, from)? {
            let header = self.header(source, at)?;
            if self.good_frame(source, at, header)?.is_some() {
                self.at.offset = at;
                return Ok(Some(at));
            }
            from = at + 1;
        }
        Ok(None)
    }

    /// The first offset from `from` on at which a frame may begin.
    pub fn next_marker(&self, source: &mut impl Source, from: Offset) -> Result<Option<Offset>> {
        let mut start = Offset(from.0.next_multiple_of(FRAME_ALIGN as u64));
        let marker = marker(self.at.file);
        while start < source.len() {
            let (words, _) = source.part(start, SEARCH_STEP)?.as_chunks::<FRAME_ALIGN>();
            if let Some(word) = words.iter().position(|word| word[..4] == marker) {
                return Ok(Some(start + (word * FRAME_ALIGN) as u64));
            }
            start += SEARCH_STEP;
        }
        Ok(None)
    }

    /// A header of a lower epoch is a leftover from behind an earlier tear, and does not count.
    fn header(&self, source: &mut impl Source, at: Offset) -> Result<Option<FrameHeader>> {
        let header = FrameHeader::decode(source.part(at, frame_len(0))?, self.at.file, at);
        Ok(header.filter(|header| header.epoch >= self.at.epoch))
    }

    /// The frame that starts with `header`, if its payload is sound too.
    fn good_frame<'a>(
        &self,
        source: &'a mut impl Source,
        at: Offset,
        header: Option<FrameHeader>,
    ) -> Result<Option<(FrameHeader, &'a [u8])>> {
        let Some(header) = header else { return Ok(None) };
        let payload = source.part(at + frame_len(0), header.payload_len.into())?;
        Ok(header.matches(payload).then_some((header, payload)))
    }
}

/// The header of the first frame of journal `no`, whose first bytes are `start`. `None` if it has
/// no frame, or its making was interrupted.
pub(crate) fn first_frame(
    start: &[u8],
    no: FileNo,
    path: &Path,
) -> Result<Option<(FileId, FrameHeader)>> {
    let Some((header, frame)) = start.split_at_checked(HEADER_LEN) else { return Ok(None) };
    match FileId::from_header(FileKind::Journal, header, path) {
        Ok(file) if file.no == no => {
            Ok(Some(file).zip(FrameHeader::decode(frame, file, AFTER_HEADER)))
        }
        Ok(_) | Err(Error::Corrupt { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether journal `file` has any watermark, which shows that all of the one before was durable.
pub(crate) fn has_watermark(source: &mut impl Source, file: FileId) -> Result<bool> {
    let scanner = JournalScanner::new(JournalPosition { file, ..JournalPosition::default() });
    Ok(matches!(scanner.look_ahead(source)?, Ahead::Durable))
}

//! Replays the journal's frames that can be read. It tells damage from a torn tail as recovery
//! does, and then goes on behind it.

use super::files::{Content, damage_of};
use super::report::Loss;
use super::survey::Survey;
use crate::format::codec::Reader;
use crate::format::effect::Effect;
use crate::format::frame::{
    FRAME_ALIGN, FrameHeader, FrameKind, JournalPosition, frame_len, marker,
};
use crate::format::header::{AFTER_HEADER, FileId, FileKind};
use crate::fs::dir::Dir;
use crate::journal::replay::has_frames;
use crate::types::numbers::{Epoch, FileNo, Offset, Seq, StreamNo};
use crate::types::{Damage, Result};

/// The first frame of the first journal numbered `from` or higher whose header can be read.
pub(super) fn first_from(dir: &Dir, from: FileNo, seq: Seq) -> Result<Option<JournalPosition>> {
    let mut numbers = dir.list_journals()?;
    numbers.sort_unstable();
    for no in numbers.into_iter().filter(|&no| no >= from) {
        let header = Content::read(dir, dir.journal(no), AFTER_HEADER)?;
        if let Some(file) = FileId::guess(&header.bytes).filter(|file| file.no == no) {
            return Ok(Some(JournalPosition { file, offset: AFTER_HEADER, epoch: Epoch(0), seq }));
        }
    }
    Ok(None)
}

/// The start of journal 1, if the store's history starts there. In a backup it does not: its first
/// frame, if it has one, follows the commits that were copied.
pub(super) fn start_of_history(dir: &Dir) -> Result<Option<JournalPosition>> {
    let Some(start) = first_from(dir, FileNo(1), Seq(0))?.filter(|at| at.file.no == FileNo(1))
    else {
        return Ok(None);
    };
    let content = Content::read(dir, dir.journal(FileNo(1)), AFTER_HEADER + frame_len(0))?;
    let first =
        FrameHeader::decode(content.part(AFTER_HEADER, frame_len(0)), start.file, AFTER_HEADER);
    Ok(first.is_some_and(|frame| frame.seq == Seq(0)).then_some(start))
}

/// Whether a journal after `file` has been written to, or may have been.
fn has_later_frames(dir: &Dir, file: FileNo) -> Result<bool> {
    for no in dir.list_journals()?.into_iter().filter(|&no| no > file) {
        let start = Content::read(dir, dir.journal(no), AFTER_HEADER + frame_len(0))?;
        if matches!(start.fault, Some((_, Damage::Unreadable))) || has_frames(dir, no)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns where the last frame that was reached ends.
pub(super) fn replay(
    dir: &Dir,
    survey: &mut Survey,
    mut at: JournalPosition,
) -> Result<JournalPosition> {
    loop {
        let content = Content::read(dir, dir.journal(at.file.no), Offset(u64::MAX))?;
        let is_continued = has_later_frames(dir, at.file.no)?;
        let mut replay = Replay { survey, content, at, is_continued };
        let next = match replay.run()? {
            End::Journal => None,
            End::File(file) => {
                Some(JournalPosition { file, offset: AFTER_HEADER, epoch: Epoch(0), ..replay.at })
            }
            End::Lost => first_from(dir, at.file.no + 1, replay.at.seq)?,
        };
        let Some(next) = next else { return Ok(replay.at) };
        at = next;
    }
}

enum End {
    Journal,
    /// The journal goes on in this file.
    File(FileId),
    /// Damage has taken the file's end.
    Lost,
}

struct Replay<'a> {
    survey: &'a mut Survey,
    content: Content,
    at: JournalPosition,
    /// Whether a later file has frames, so that this one was durable to its end.
    is_continued: bool,
}

impl Replay<'_> {
    fn run(&mut self) -> Result<End> {
        let Content { path, fault, .. } = &self.content;
        let header = self.content.part(Offset(0), AFTER_HEADER.0);
        let checked = damage_of(self.at.file.check_header(FileKind::Journal, header, path))?;
        if let Some((offset, damage)) = fault.or(checked.err().map(|damage| (Offset(0), damage))) {
            self.survey.report.note(path, offset, damage);
        }
        // Behind a missing, unreadable or foreign file's frames, anything may be hidden.
        let is_blind = fault.is_some() || checked.is_err() && self.frame(AFTER_HEADER).is_none();
        loop {
            if let Some((header, payload)) = self.frame(self.at.offset) {
                let next = FileId::read(&mut Reader(payload), StreamNo(0));
                match (header.kind, next.filter(|next| next.no == self.at.file.no + 1)) {
                    (Some(FrameKind::Next), Some(next)) => return Ok(End::File(next)),
                    _ => self.apply(header),
                }
                continue;
            }
            let start = self.at.offset;
            let len = frame_len(self.header(start).map_or(0, |header| header.payload_len.into()));
            let is_short = start + len > self.content.len();
            let is_covered = |at| self.header(at).is_some_and(|header| header.synced > start);
            if !is_blind
                && !is_short
                && !self.is_continued
                && !self.marked_from(start).any(is_covered)
            {
                return Ok(End::Journal);
            }
            if !is_blind {
                let damage = if is_short { Damage::Truncated } else { Damage::Checksum };
                self.survey.report.note(&self.content.path, start, damage);
            }
            let resume = self.marked_from(start).find(|&at| self.frame(at).is_some());
            self.skip(start + len, resume);
            let Some(resume) = resume else { return Ok(End::Lost) };
            self.at.offset = resume;
        }
    }

    /// The offsets from `start` on at which a frame may begin.
    fn marked_from(&self, start: Offset) -> impl Iterator<Item = Offset> {
        let offsets = (start.0..self.content.len().0).step_by(FRAME_ALIGN).map(Offset);
        offsets.filter(|&at| self.content.part(at, 4) == marker(self.at.file))
    }

    fn header(&self, at: Offset) -> Option<FrameHeader> {
        FrameHeader::decode(self.content.part(at, frame_len(0)), self.at.file, at)
    }

    fn frame(&self, at: Offset) -> Option<(FrameHeader, &[u8])> {
        let header = self.header(at).filter(|header| header.epoch >= self.at.epoch)?;
        let payload = self.content.part(at + frame_len(0), header.payload_len.into());
        header.matches(payload).then_some((header, payload))
    }

    fn apply(&mut self, header: FrameHeader) {
        let (offset, len) = (self.at.offset, header.payload_len.into());
        let mut effects = Reader(self.content.part(offset + frame_len(0), len));
        let mut is_whole = header.kind == Some(FrameKind::Commits);
        let mut fits = header.seq >= self.at.seq && header.synced <= offset;
        while is_whole && !effects.is_empty() {
            let effect = Effect::decode(&mut effects);
            is_whole = effect.map(|(no, effect)| fits &= self.survey.apply(no, effect)).is_some();
        }
        if !is_whole || !fits && !self.survey.has_lost_track() {
            self.survey.report.note(&self.content.path, offset, Damage::Malformed);
            self.survey.report.losses.push(Loss::Commits { count: None });
            self.survey.lose_track();
        }
        let FrameHeader { epoch, seq, .. } = header;
        self.at = JournalPosition { offset: offset + frame_len(len), epoch, seq, ..self.at };
    }

    /// Accounts for the frames from here to `resume`, of which the first ends at `first_end`.
    fn skip(&mut self, first_end: Offset, resume: Option<Offset>) {
        let (start, end) = (self.at.offset, resume.unwrap_or(self.content.len()));
        let is_alone = resume == Some(first_end);
        let count =
            is_alone.then(|| self.header(start).map_or(0, |h| h.seq.saturating_sub(self.at.seq)));
        if count == Some(0) {
            return;
        }
        self.survey.report.losses.push(Loss::Commits { count });
        self.survey.lose_track();
        // What they seem to say is not trusted, but an ID from there can only make a last ID safer.
        let frames: Vec<_> =
            self.marked_from(start + FRAME_ALIGN as u64).take_while(|&at| at < end).collect();
        for (from, to) in [start].iter().chain(&frames).zip(frames.iter().chain([&end])) {
            let from = *from + frame_len(0);
            let mut effects = Reader(self.content.part(from, to.saturating_sub(from)));
            while let Some((no, effect)) = Effect::decode(&mut effects) {
                let seen = match effect {
                    Effect::Append { ids, .. } => ids.iter().max().copied(),
                    Effect::SetCounters(counters) => Some(counters.last_id),
                    _ => None,
                };
                self.survey
                    .streams
                    .entry(no)
                    .and_modify(|saved| saved.doubt = saved.doubt.max(seen));
            }
        }
    }
}

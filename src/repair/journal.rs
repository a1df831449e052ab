//! A repair's reading of the journal: it notes damage, and replays the frames behind it.

use super::files::{Content, damage_of};
use super::survey::Survey;
use crate::format::frame::{FrameHeader, JournalPosition, frame_len};
use crate::format::header::{AFTER_HEADER, FileId, FileKind, is_foreign};
use crate::format::journal_scan::{Ahead, Found, Gap, JournalScanner, first_frame, has_watermark};
use crate::format::source::Source;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::fs::window::Window;
use crate::types::numbers::{FileNo, Offset, Seq};
use crate::types::{Damage, Result};

/// The first frame of the first journal numbered `from` or higher whose header can be read.
fn first_from(dir: &Dir, from: FileNo, seq: Seq) -> Result<Option<JournalPosition>> {
    let mut numbers = dir.list_journals()?;
    numbers.sort_unstable();
    for no in numbers.into_iter().filter(|&no| no >= from) {
        let header = Content::read(dir, dir.journal(no), AFTER_HEADER)?;
        if let Some(file) = FileId::guess(&header.bytes)
            .filter(|file| file.no == no && !is_foreign(&header.bytes, dir.id))
        {
            return Ok(Some(JournalPosition::start(file, seq)));
        }
    }
    Ok(None)
}

/// The start of journal 1, if the store's history may start there. In a backup it does not: its
/// first frame, if it has one, follows the commits that were copied.
pub(super) fn start_of_history(dir: &Dir) -> Result<Option<JournalPosition>> {
    let is_first = read_start(dir, FileNo(1))?.1.is_some_and(|(_, frame)| frame.seq == Seq(0));
    if is_first { first_from(dir, FileNo(1), Seq(0)) } else { Ok(None) }
}

/// The first bytes of a journal, and the header of its first frame.
fn read_start(dir: &Dir, no: FileNo) -> Result<(Content, Option<(FileId, FrameHeader)>)> {
    let start = Content::read(dir, dir.journal(no), AFTER_HEADER + frame_len(0))?;
    let is_own = !is_foreign(start.slice(Offset(0), AFTER_HEADER.0), dir.id);
    let frame = first_frame(&start.bytes, no, &start.path)?.filter(|_| is_own);
    Ok((start, frame))
}

/// Whether a journal after `file` shows that this was durable to its end, or may show it.
fn is_vouched_for(dir: &Dir, file: FileNo) -> Result<bool> {
    for no in dir.list_journals()?.into_iter().filter(|&no| no > file) {
        let (mut content, frame) = read_start(dir, no)?;
        if frame.is_some() {
            content = Content::read(dir, dir.journal(no), Offset(u64::MAX))?;
        }
        if matches!(content.fault, Some((_, Damage::Unreadable)))
            || frame.map_or(Ok(false), |(id, _)| has_watermark(&mut content, id))?
        {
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
        let mut replay = FileReplay { dir, survey, content, scanner: JournalScanner::new(at) };
        let end = replay.run(is_vouched_for(dir, at.file.no)?)?;
        let reached = replay.scanner.position();
        let next = match end {
            End::Journal => None,
            End::File(next) => Some(next),
            End::Lost => first_from(dir, at.file.no + 1, reached.seq)?,
        };
        let Some(next) = next else { return Ok(reached) };
        at = next;
    }
}

/// For a store whose checkpoint does not tell where its journal starts. A file from before that
/// start may never have been synced, so its end need not be the journal's.
pub(super) fn replay_all(dir: &Dir, survey: &mut Survey) -> Result<()> {
    let mut next = first_from(dir, FileNo(1), Seq(0))?;
    while let Some(start) = next {
        let end = replay(dir, survey, start)?;
        next = first_from(dir, end.file.no + 1, end.seq)?;
        if let Some(next) = next
            && read_start(dir, next.file.no)?.1.is_some()
        {
            survey.lose_commits(None);
        }
    }
    Ok(())
}

enum End {
    Journal,
    /// The journal goes on there.
    File(JournalPosition),
    /// Damage has taken the file's end.
    Lost,
}

struct FileReplay<'a> {
    dir: &'a Dir,
    survey: &'a mut Survey,
    content: Content,
    scanner: JournalScanner,
}

impl FileReplay<'_> {
    /// `is_continued` says that a later file shows this one to have been durable to its end.
    fn run(&mut self, is_continued: bool) -> Result<End> {
        let is_opaque = self.check_header()?;
        loop {
            let start = self.scanner.position().offset;
            let (effects, is_sound) = match self.scanner.next(&mut self.content)? {
                Found::Commits(effects) => (effects, true),
                Found::Malformed(effects) => (effects, false),
                Found::Next(next) => return Ok(End::File(next)),
                Found::Gap(gap) => {
                    if !is_opaque {
                        let Some(damage) = self.damage_in(&gap, is_continued)? else {
                            return Ok(End::Journal);
                        };
                        self.survey.report.note(&self.content.path, start, damage);
                    }
                    match self.skip(&gap)? {
                        Some(_) => continue,
                        None => return Ok(End::Lost),
                    }
                }
            };
            if !self.survey.apply_all(effects, is_sound) {
                self.survey.report.note(&self.content.path, start, Damage::Malformed);
                self.survey.lose_commits(None);
            }
        }
    }

    /// Notes damage to the file as a whole. Returns whether it is missing, unreadable or another
    /// file, so that anything may be hidden behind its frames.
    fn check_header(&mut self) -> Result<bool> {
        let (Content { path, fault, .. }, file) = (&self.content, self.scanner.position().file);
        let header = self.content.slice(Offset(0), AFTER_HEADER.0);
        let checked = damage_of(file.check_header((FileKind::Journal, self.dir.id), header, path))?;
        if let Some((offset, damage)) = fault.or(checked.err().map(|damage| (Offset(0), damage))) {
            self.survey.report.note(path, offset, damage);
        }
        let mut from_start = JournalScanner::new(JournalPosition::start(file, Seq(0)));
        Ok(fault.is_some()
            || checked.is_err() && matches!(from_start.next(&mut self.content)?, Found::Gap(_)))
    }

    /// `None` if the gap is the end of the journal.
    fn damage_in(&mut self, gap: &Gap, is_continued: bool) -> Result<Option<Damage>> {
        let was_durable =
            is_continued || matches!(self.scanner.look_ahead(&mut self.content)?, Ahead::Durable);
        let damage = gap.damage.or(was_durable.then_some(Damage::Checksum));
        Ok(damage.filter(|_| self.survey.has_lost_track() || !self.has_been_filled()))
    }

    /// Whether a writer has put a frame into the gap since it was read.
    fn has_been_filled(&self) -> bool {
        let Ok((file, len)) = self.dir.open(self.content.path.clone(), Mode::Read) else {
            return false;
        };
        let mut again = JournalScanner::new(self.scanner.position());
        matches!(again.next(&mut Window::new(file, len)), Ok(Found::Commits(_) | Found::Next(_)))
    }

    /// Goes to the next good frame, if there is one, and accounts for what lies before it.
    fn skip(&mut self, gap: &Gap) -> Result<Option<Offset>> {
        let mut start = self.scanner.position().offset;
        let resume = self.scanner.skip_gap(&mut self.content)?;
        let count = (resume == Some(gap.end)).then_some(gap.commits);
        if count == Some(0) {
            return Ok(resume);
        }
        self.survey.lose_commits(count);
        let end = resume.unwrap_or(self.content.len());
        while start < end {
            let next = self.scanner.next_marker(&mut self.content, start + 1)?.unwrap_or(end);
            let payload = start + frame_len(0);
            self.survey.note_ids(self.content.slice(payload, next.saturating_sub(payload)));
            start = next;
        }
        Ok(resume)
    }
}

//! Recovery's reading of the journal: it accepts a torn tail, refuses damage, and changes nothing.

use super::file::JournalFile;
use crate::format::frame::{FRAME_HEADER_LEN, JournalPosition, marker};
use crate::format::header::{FileKind, HEADER_LEN};
use crate::format::journal_scan::{Ahead, Found, Gap, JournalScanner, first_frame, has_watermark};
use crate::format::source::Source;
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::fs::window::Window;
use crate::types::fault::fault_point;
use crate::types::numbers::{Epoch, FileNo, Offset, Seq};
use crate::types::{Damage, Error, Result};

/// Good frames that no watermark covers. After a failed sync they may be in the page cache only.
pub(crate) struct Unproven {
    pub file: NamedFile,
    pub offset: Offset,
    pub bytes: Vec<u8>,
}

/// The journal as it was found.
pub(crate) struct Replayed {
    pub file: JournalFile,
    /// Just past the last good frame, with an epoch that no frame in the file has.
    pub end: JournalPosition,
    pub unproven: Vec<Unproven>,
    /// The size of the frames that held commits.
    pub bytes: u64,
}

/// Hands `apply` each frame's commits from `start` on. It returns `None` for those it refuses.
pub(crate) fn replay(
    dir: &Dir,
    start: JournalPosition,
    apply: &mut dyn FnMut(&[u8], Seq) -> Option<()>,
) -> Result<Replayed> {
    let (mut unproven, mut bytes, mut start) = (Vec::new(), 0, start);
    loop {
        let mut file = FileReplay::open(dir, start, Mode::Write)?;
        let next = file.replay(apply, &mut bytes)?;
        unproven.push(file.unproven()?);
        match next {
            Some(next) => start = next,
            None => {
                let (file, end) = file.finish(dir)?;
                return Ok(Replayed { file, end, unproven, bytes });
            }
        }
    }
}

/// Like [`replay`], for a journal that another process may be writing. It moves `at` past the good
/// frames that there are now, and does not ask what the gap behind them is.
pub(crate) fn follow(
    dir: &Dir,
    at: &mut JournalPosition,
    apply: &mut dyn FnMut(&[u8], Seq) -> Option<()>,
) -> Result<()> {
    loop {
        let mut file = FileReplay::open(dir, *at, Mode::Read)?;
        // Usually nothing is new, and the window would read far ahead.
        let start = file.window.file().read(at.offset, 4);
        if start.is_ok_and(|start| start != marker(at.file)) {
            return Ok(());
        }
        let replayed = file.replay(apply, &mut 0);
        *at = file.scanner.position();
        match replayed {
            Ok(Some(next)) => *at = next,
            // The file may have grown since it was opened.
            Ok(None) | Err(Error::Corrupt { damage: Damage::Truncated, .. }) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

/// Fails if recovery would not take `at` for the end of the journal.
pub(crate) fn check_end(dir: &Dir, at: JournalPosition) -> Result<()> {
    let mut file = FileReplay::open(dir, at, Mode::Read)?;
    match file.replay(&mut |_, _| Some(()), &mut 0)? {
        Some(_) => Ok(()),
        None => file.finish(dir).map(drop),
    }
}

/// Whether journal `no` shows that the one before it was durable to its end.
fn vouches(dir: &Dir, no: FileNo) -> Result<bool> {
    let (path, first) = (dir.journal(no), HEADER_LEN + FRAME_HEADER_LEN);
    let opened = dir.open(path.clone(), Mode::Read);
    match opened.and_then(|(file, len)| Ok((file.read(Offset(0), first)?, Window::new(file, len))))
    {
        // It is not there, or a crash interrupted its making.
        Err(Error::Corrupt { .. }) => Ok(false),
        opened => {
            let (start, mut window) = opened?;
            first_frame(&start, no, &path)?
                .map_or(Ok(false), |(id, _)| has_watermark(&mut window, id))
        }
    }
}

struct FileReplay {
    window: Window,
    scanner: JournalScanner,
}

impl FileReplay {
    fn open(dir: &Dir, at: JournalPosition, mode: Mode) -> Result<Self> {
        let (file, len) = dir.open(dir.journal(at.file.no), mode)?;
        at.file.check_header(
            (FileKind::Journal, dir.id),
            &file.read(Offset(0), HEADER_LEN)?,
            &file.path,
        )?;
        Ok(Self { window: Window::new(file, len), scanner: JournalScanner::new(at) })
    }

    fn damaged(&self, at: JournalPosition, damage: Damage) -> Error {
        Error::corrupt(&*self.window.file().path, at.offset, damage)
    }

    /// Reads to the first gap, or to the frame that names the next file.
    fn replay(
        &mut self,
        apply: &mut dyn FnMut(&[u8], Seq) -> Option<()>,
        bytes: &mut u64,
    ) -> Result<Option<JournalPosition>> {
        loop {
            // A second read might no longer find what is unproven.
            self.window.keep_from(Some(self.scanner.watermark()));
            let start = self.scanner.position();
            let found = self.scanner.next(&mut self.window)?;
            let end = self.scanner.position();
            let damage = match found {
                Found::Commits(effects) if apply(effects, end.seq).is_some() => {
                    *bytes += if end.seq > start.seq { end.offset - start.offset } else { 0 };
                    continue;
                }
                Found::Next(next) => return Ok(Some(next)),
                Found::Gap(Gap { damage: None, .. }) => return Ok(None),
                Found::Gap(Gap { damage: Some(damage), .. }) => damage,
                Found::Commits(_) | Found::Malformed(_) => Damage::Malformed,
            };
            return Err(self.damaged(start, damage));
        }
    }

    fn unproven(&mut self) -> Result<Unproven> {
        let (offset, end) = (self.scanner.watermark(), self.scanner.position().offset);
        let bytes = self.window.part(offset, end - offset)?.to_vec();
        self.window.keep_from(None);
        Ok(Unproven { file: self.window.file().clone(), offset, bytes })
    }

    /// Checks that the gap at which replay stopped is the end of the journal.
    fn finish(mut self, dir: &Dir) -> Result<(JournalFile, JournalPosition)> {
        let at = self.scanner.position();
        let epoch = match self.scanner.look_ahead(&mut self.window)? {
            Ahead::Unproven(epoch) if !vouches(dir, at.file.no + 1)? => epoch,
            // Not a trace of the frame that names the next file: this one is from before that.
            Ahead::Unproven(_)
                if self.scanner.next_marker(&mut self.window, at.offset)?.is_none() =>
            {
                return Err(self.damaged(at, Damage::OtherCopy));
            }
            _ => return Err(self.damaged(at, Damage::Checksum)),
        };
        let epoch = fault_point!(OpenNewEpoch, epoch.0.checked_add(1), Some(epoch.0));
        let epoch = epoch.map(Epoch).ok_or_else(|| self.damaged(at, Damage::Malformed))?;
        let (file, len) = (self.window.file().clone(), self.window.len());
        Ok((JournalFile { id: at.file, file, len }, JournalPosition { epoch, ..at }))
    }
}

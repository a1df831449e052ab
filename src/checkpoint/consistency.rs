//! Checks that a store's files are those that its checkpoint and journal call for.

use crate::format::frame::JournalPosition;
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN, is_foreign};
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::segments::contents::Contents;
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Damage, Error, Result};
use std::collections::BTreeMap;
use std::path::Path;

/// The segments that are needed. One that is longer than it should be comes with the right length.
pub(crate) type LiveSegments = BTreeMap<FileNo, Option<Offset>>;

/// For before replay, which would take another store's journal for damage.
pub(crate) fn check_journals(dir: &Dir) -> Result<()> {
    dir.list_journals()?
        .into_iter()
        .try_for_each(|no| has_own_header(dir, &dir.journal(no), no).map(drop))
}

/// `contents` are what replay has made of the journal up to `end`.
pub(crate) fn check_files(
    dir: &Dir,
    contents: &mut Contents,
    end: JournalPosition,
) -> Result<LiveSegments> {
    let live = check_segments(dir, contents)?;
    check_leftovers(dir, &live, end).map(|()| live)
}

/// Forgets the segments that are dead, which may be unlinked already, and returns the rest once
/// it has seen that each is there.
fn check_segments(dir: &Dir, contents: &mut Contents) -> Result<LiveSegments> {
    let may_have_dead = contents.layout.logs().filter(|(no, log)| {
        let live_in = |ordinals| contents.state.get(*no).map(|stream| stream.live.count(ordinals));
        !log.segments().is_empty()
            || log
                .shared()
                .is_some_and(|part| live_in(part.extent.ordinals()) != Some(part.entries))
    });
    for no in may_have_dead.map(|(no, _)| no).collect::<Vec<_>>() {
        contents.drop_dead(no);
        contents.work.needs_compaction.insert(no);
    }
    contents.work.forget_dead_segments();
    let mut live = BTreeMap::new();
    for file in contents.live_files() {
        let (no, least, is_finished) = (file.id().no, file.len(), file.is_finished());
        let path = dir.segment(no);
        let len = dir.segment_len(no)?;
        if len < least {
            has_own_header(dir, &path, no)?;
            return Err(Error::corrupt(path, len, Damage::Truncated));
        }
        live.insert(
            no,
            Some(least).filter(|_| len > least && !is_finished && !contents.state.is_format_1),
        );
    }
    Ok(live)
}

/// Opening removes the files that are not needed, so each must be one that a crash can leave.
fn check_leftovers(dir: &Dir, live: &LiveSegments, end: JournalPosition) -> Result<()> {
    // Every opening writes a frame before it makes a file, so this is a backup as it was made.
    let is_unopened = (end.file.no, end.offset) == (FileNo(1), AFTER_HEADER) && is_blank(dir, end);
    let journals = dir.list_journals()?.into_iter().filter(|&no| no > end.file.no);
    // A journal is made only once a checkpoint starts from the one before it.
    let journals = journals.map(|no| (dir.journal(no), no, is_unopened || no > end.file.no + 1));
    let segments = dir.list_segments()?.into_iter().filter(|no| !live.contains_key(no));
    for (path, no, is_too_new) in
        journals.chain(segments.map(|no| (dir.segment(no), no, is_unopened)))
    {
        if has_own_header(dir, &path, no)? && is_too_new {
            return Err(Error::corrupt(path, Offset(0), Damage::OtherCopy));
        }
    }
    Ok(())
}

/// Whether nothing has been written there, not even a frame that is damaged now.
fn is_blank(dir: &Dir, at: JournalPosition) -> bool {
    let bytes = dir
        .fs
        .open(&dir.journal(at.file.no), Mode::Read)
        .and_then(|file| file.read_at(at.offset, HEADER_LEN));
    bytes.is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
}

/// Whether a file starts with a sound header for its number. Fails if that is another store's.
fn has_own_header(dir: &Dir, path: &Path, no: FileNo) -> Result<bool> {
    let read = dir.fs.open(path, Mode::Read).and_then(|file| file.read_at(Offset(0), HEADER_LEN));
    let header = read.unwrap_or_default();
    let is_own = |kind| FileId::from_header(kind, &header, path).is_ok_and(|file| file.no == no);
    match [FileKind::Journal, FileKind::Segment, FileKind::Shared].into_iter().any(is_own) {
        true if is_foreign(&header, dir.id) => {
            Err(Error::corrupt(path, Offset(0), Damage::OtherStore))
        }
        is_own => Ok(is_own),
    }
}

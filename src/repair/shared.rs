//! Checks the shared segments, and finds each stream's blocks in them.

use super::files::{Content, LONGEST, damage_of};
use super::survey::Survey;
use crate::format::block::Block;
use crate::format::header::{AFTER_HEADER, FileId, FileKind, is_foreign};
use crate::format::shared::{DIRECTORY, SharedRow, SharedSegment, read_directory};
use crate::format::shared_scan::{Item, SharedScanner};
use crate::format::source::Source;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::types::numbers::{FileNo, Offset, StreamNo};
use crate::types::{Damage, Name, Result};
use std::collections::BTreeMap;

/// Where each stream has sound blocks, by their first ordinal.
#[derive(Default)]
pub(super) struct SharedBlocks(BTreeMap<StreamNo, Vec<(FileId, SharedRow)>>);

impl SharedBlocks {
    /// Goes through the listed segments, and through all others if something has been lost that
    /// they may stand in for.
    pub fn find(dir: &Dir, survey: &mut Survey) -> Result<Self> {
        let (mut found, listed) = (Self::default(), survey.shared.clone());
        let mut others = if survey.has_lost_track() { dir.list_segments()? } else { Vec::new() };
        others.retain(|no| !listed.contains_key(no));
        // Newest first, since its names are the likeliest to be the streams' names still.
        others.sort_unstable_by_key(|&no| std::cmp::Reverse(no));
        for no in others {
            if let Some((file, content)) = read_unlisted(dir, no)? {
                items(file, &content).for_each(|item| found.take(file, item, survey));
            }
        }
        listed.values().rev().try_for_each(|segment| found.check(dir, segment, survey))?;
        found.0.values_mut().for_each(|rows| rows.sort_by_key(|(_, row)| row.ordinals.start));
        Ok(found)
    }

    fn take(&mut self, file: FileId, item: Item, survey: &mut Survey) {
        match item {
            Item::Block(row) if survey.trace(row.stream).is_some() => {
                self.0.entry(row.stream).or_default().push((file, row));
            }
            Item::Directory(block, _) => drop(read_directory(block.entries(), |no, name| {
                if let Some(saved) = survey.trace(no).filter(|saved| saved.named_at.is_none()) {
                    (saved.stream.name, saved.named_at) = (Name::new(name), Some(0));
                }
            })),
            Item::Block(_) | Item::Damaged(_) => {}
        }
    }

    /// Takes the sound blocks of a segment that the checkpoint lists, and notes its damage.
    fn check(&mut self, dir: &Dir, segment: &SharedSegment, survey: &mut Survey) -> Result<()> {
        let file = *segment.file;
        let content = Content::read(dir, dir.segment(file.no), segment.len())?;
        let header = content.slice(Offset(0), AFTER_HEADER.0);
        let header =
            damage_of(file.check_header((FileKind::Shared, dir.id), header, &content.path))?;
        if let Some(mix) = header.err().filter(|damage| damage.is_mix()) {
            survey.report.note(&content.path, Offset(0), mix);
            return Ok(());
        }
        let mut damaged = Vec::from_iter(content.fault);
        if !content.is_missing() {
            damaged.extend(header.err().map(|damage| (Offset(0), damage)));
            damaged.extend(
                (content.len() < segment.len()).then_some((content.len(), Damage::Truncated)),
            );
        }
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        for item in items(file, &content) {
            match &item {
                Item::Block(row) => rows.push(row.clone()),
                Item::Damaged(at) => damaged.push((*at, Damage::Checksum)),
                Item::Directory(block, end) => {
                    let agrees = read_directory(block.entries(), |_, _| {})
                        == Some(std::mem::take(&mut rows));
                    ends.extend(agrees.then_some(*end));
                }
            }
            self.take(file, item, survey);
        }
        if damaged.is_empty() && !segment.sections().iter().map(|section| section.end).eq(ends) {
            damaged.push((AFTER_HEADER, Damage::Malformed));
        }
        for (offset, damage) in damaged {
            survey.report.note(&content.path, offset, damage);
        }
        Ok(())
    }

    /// Reads a stream's blocks again, one at a time.
    pub fn of(&self, dir: &Dir, stream: StreamNo) -> impl Iterator<Item = Result<Vec<Block>>> {
        self.0.get(&stream).into_iter().flatten().map(move |(file, row)| {
            let (named, _) = dir.open(dir.segment(file.no), Mode::Read)?;
            let stored = named.read(row.bytes.start, row.len() as usize)?;
            Ok(Vec::from_iter(Block::load(stored, FileId { stream, ..*file }, row.bytes.start)))
        })
    }
}

fn items(file: FileId, content: &Content) -> SharedScanner<'_> {
    SharedScanner::new(file, content.slice(AFTER_HEADER, u64::MAX), AFTER_HEADER)
}

/// A file that is read without the checkpoint's help, if it seems to be a shared segment.
fn read_unlisted(dir: &Dir, no: FileNo) -> Result<Option<(FileId, Content)>> {
    let header = Content::read(dir, dir.segment(no), AFTER_HEADER)?;
    // Its blocks' checksums vouch for the guess. Zeros are no salt, and would only cost a search.
    let guess = FileId::guess(&header.bytes).filter(|file| {
        file.stream == DIRECTORY && file.salt.0 != 0 && !is_foreign(&header.bytes, dir.id)
    });
    guess
        .map(|file| Ok((FileId { no, ..file }, Content::read(dir, header.path, LONGEST)?)))
        .transpose()
}

/// Whether a shared segment that is not listed holds entries that `survey` has never heard of.
pub(super) fn show_later_commits(dir: &Dir, survey: &Survey) -> Result<bool> {
    let is_later = |item| matches!(item, Item::Block(row) if survey.is_contradicted_by(row.stream, row.ordinals.end));
    for no in dir.list_segments()?.into_iter().filter(|no| !survey.shared.contains_key(no)) {
        if read_unlisted(dir, no)?
            .is_some_and(|(file, content)| items(file, &content).any(is_later))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

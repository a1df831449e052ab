//! Steps through a checkpoint's records, and tells what it finds. Recovery stops at damage, and a
//! repair goes on behind it.

use super::checkpoint::{RECORD_HEADER_LEN, RecordKind, record_content, record_len};
use super::header::{AFTER_HEADER, FileId, FileKind};
use super::source::Source;
use crate::types::numbers::Offset;
use crate::types::{Damage, Result};
use std::path::Path;

pub(crate) enum Found<'a> {
    Record(RecordKind, &'a [u8]),
    /// Nothing can be read from here to the next record, or to the end.
    Damaged(Damage),
    /// The file has ended, as it should or after damage.
    End,
}

pub(crate) struct CheckpointScanner {
    file: FileId,
    at: Offset,
    summaries: u8,
    is_in_damage: bool,
    has_ended: bool,
}

impl CheckpointScanner {
    /// Starts behind the header, which names `file`.
    pub fn new(file: FileId) -> Self {
        Self { file, at: AFTER_HEADER, summaries: 0, is_in_damage: false, has_ended: false }
    }

    /// The next thing that the file holds, and its offset.
    pub fn next<'a>(&mut self, source: &'a mut impl Source) -> Result<(Offset, Found<'a>)> {
        if std::mem::take(&mut self.is_in_damage) {
            self.skip_damage(source)?;
        }
        let at = self.at;
        if self.has_ended || self.is_at_last_header(source)? {
            return Ok((at, Found::End));
        }
        let left = source.len().saturating_sub(at);
        if self.summaries == 2 {
            self.has_ended = true;
            let damage = match left.cmp(&AFTER_HEADER.0) {
                std::cmp::Ordering::Less => Damage::Truncated,
                std::cmp::Ordering::Equal => Damage::Checksum,
                std::cmp::Ordering::Greater => Damage::Malformed,
            };
            return Ok((at, Found::Damaged(damage)));
        }
        let record = match self.record_len(source)? {
            Some(len) => record_content(source.part(at, len)?, self.file, at).map(|r| (r, len)),
            None => Err(Damage::Truncated),
        };
        Ok(match record {
            Ok(((kind, content), len)) => {
                self.summaries += u8::from(kind == RecordKind::Summary);
                self.at += len;
                (at, Found::Record(kind, content))
            }
            Err(damage) => {
                self.is_in_damage = true;
                (at, Found::Damaged(damage))
            }
        })
    }

    /// `None` if the record here would pass the end of the file.
    fn record_len(&self, source: &mut impl Source) -> Result<Option<u64>> {
        let len = record_len(source.part(self.at, RECORD_HEADER_LEN as u64)?);
        Ok(len.filter(|&len| len <= source.len().saturating_sub(self.at)))
    }

    fn is_at_last_header(&self, source: &mut impl Source) -> Result<bool> {
        let is_ours = |header| {
            FileId::from_header(FileKind::Checkpoint, header, Path::new(""))
                .is_ok_and(|file| file == self.file)
        };
        Ok(self.at + AFTER_HEADER.0 == source.len()
            && is_ours(source.part(self.at, AFTER_HEADER.0)?))
    }

    fn skip_damage(&mut self, source: &mut impl Source) -> Result<()> {
        while self.at < source.len() {
            self.at += 1;
            // Zeros, which damage often leaves, would otherwise each cost a checksum.
            if matches!(source.part(self.at + RECORD_HEADER_LEN as u64, 1)?, [1..=6])
                && let Some(len) = self.record_len(source)?
                && record_content(source.part(self.at, len)?, self.file, self.at).is_ok()
            {
                return Ok(());
            }
        }
        self.has_ended = true;
        Ok(())
    }
}

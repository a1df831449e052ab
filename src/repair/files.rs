//! Reads a damaged store's files as far as the disk allows, and notes what is wrong with them.

use super::report::{Finding, Report};
use crate::format::source::Source;
use crate::fs::Mode;
use crate::fs::dir::{Dir, NamedFile};
use crate::types::error::{IoContext, is_bad_sector};
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Damage, Error, Result};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// No segment's blocks reach further.
pub(super) const LONGEST: Offset = Offset(1 << 32);
const CHUNK: usize = 1 << 20;
const PAGE: usize = 4096;

pub(super) struct Content {
    pub path: PathBuf,
    /// Empty if the file is missing.
    pub bytes: Vec<u8>,
    /// That it is missing, or the first page that could not be read and stands as zeros.
    pub fault: Option<(Offset, Damage)>,
}

impl Content {
    /// Reads at most `limit` bytes.
    pub fn read(dir: &Dir, path: PathBuf, limit: Offset) -> Result<Self> {
        Self::of(dir.open(path.clone(), Mode::Read), path, limit)
    }

    /// Likewise for a segment, which may be cold.
    pub fn read_segment(dir: &Dir, no: FileNo, limit: Offset) -> Result<Self> {
        Self::of(dir.open_segment(no), dir.segment(no), limit)
    }

    fn of(opened: Result<(NamedFile, Offset)>, path: PathBuf, limit: Offset) -> Result<Self> {
        let mut content = Self { path, bytes: Vec::new(), fault: None };
        let (file, len) = match opened {
            Err(Error::Corrupt { damage, .. }) => {
                return Ok(Self { fault: Some((Offset(0), damage)), ..content });
            }
            Err(Error::Io { cause, .. }) if is_bad_sector(&cause) => {
                return Ok(Self { fault: Some((Offset(0), Damage::Unreadable)), ..content });
            }
            opened => opened?,
        };
        let len = usize::try_from(len.min(limit).0).unwrap_or(usize::MAX);
        let reserved = content.bytes.try_reserve_exact(len);
        reserved.map_err(|_| io::Error::from(ErrorKind::OutOfMemory)).during("read", &file.path)?;
        let mut step = CHUNK;
        while let left @ 1.. = len - content.bytes.len() {
            let at = content.len();
            match file.read(at, step.min(left)) {
                Ok(bytes) => content.bytes.extend(bytes),
                // That is no damage, and nothing may be given up for it.
                Err(error) if error.is_cold() => return Err(error),
                Err(Error::Corrupt { damage: Damage::Missing, .. }) => {
                    return Ok(Self {
                        fault: Some((Offset(0), Damage::Missing)),
                        bytes: Vec::new(),
                        ..content
                    });
                }
                Err(_) if step > PAGE => step = PAGE,
                Err(_) => {
                    content.fault.get_or_insert((at, Damage::Unreadable));
                    content.bytes.resize(content.bytes.len() + step.min(left), 0);
                }
            }
        }
        Ok(content)
    }

    /// The bytes from `offset` on; at most `len` of them.
    pub fn slice(&self, offset: Offset, len: u64) -> &[u8] {
        let rest = self.bytes.get(offset.0.min(self.len().0) as usize..).unwrap_or_default();
        &rest[..len.min(rest.len() as u64) as usize]
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.fault, Some((_, Damage::Missing)))
    }
}

impl Source for Content {
    fn len(&self) -> Offset {
        Offset(self.bytes.len() as u64)
    }

    fn part(&mut self, offset: Offset, len: u64) -> Result<&[u8]> {
        Ok(self.slice(offset, len))
    }
}

/// Splits damage, which is noted, from the errors that end the work.
pub(super) fn damage_of<T>(result: Result<T>) -> Result<Result<T, Damage>> {
    match result {
        Err(Error::Corrupt { damage, .. }) => Ok(Err(damage)),
        other => other.map(Ok),
    }
}

impl Report {
    pub(super) fn note(&mut self, path: &Path, offset: Offset, damage: Damage) -> &mut Finding {
        let finding =
            Finding { path: path.into(), offset: offset.0, damage, stream: None, ids: None };
        self.findings.push_mut(finding)
    }
}

//! The header that starts every file.

use super::codec::{Context, Put, Reader, verified};
use crate::types::numbers::{FileNo, Offset, Salt, StreamNo};
use crate::types::{Damage, Error, Result, StoreId};
use std::path::Path;

/// Earlier formats are read too.
const VERSION: u32 = 2;
pub(crate) const HEADER_LEN: usize = 48;
/// Where a file's content starts.
pub(crate) const AFTER_HEADER: Offset = Offset(HEADER_LEN as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Checkpoint,
    Journal,
    Segment,
    Shared,
}

impl FileKind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Checkpoint => b"SLOGCKPT",
            Self::Journal => b"SLOGJRNL",
            Self::Segment => b"SLOGSGMT",
            Self::Shared => b"SLOGSHRD",
        }
    }
}

/// Whether `header`, which has been checked, is of the format that is written now.
pub(crate) fn is_current(header: &[u8]) -> bool {
    header.get(8..).and_then(|rest| Reader(rest).u32()) == Some(VERSION)
}

/// Whether `header` is sound, and of a file that another store has made.
pub(crate) fn is_foreign(header: &[u8], store: StoreId) -> bool {
    let tag = verified(None, header).and_then(|sound| Reader(sound.get(40..)?).u32());
    tag.is_some_and(|tag| tag != 0 && store.tag() != 0 && tag != store.tag())
}

/// What a file is, and which one. Whatever refers to a file repeats this, so none can stand in
/// for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileId {
    pub no: FileNo,
    /// Zero unless the file is one stream's segment.
    pub stream: StreamNo,
    pub salt: Salt,
}

impl FileId {
    pub fn header(self, kind: FileKind, store: StoreId) -> Vec<u8> {
        let mut out = kind.magic().to_vec();
        out.put_u32(VERSION);
        out.put_u32(0); // No feature flag is defined.
        out.put_u64(self.no);
        out.put_u64(self.stream);
        out.put_u64(self.salt.0);
        out.put_u32(store.tag());
        out.put_checksum(0, None);
        out
    }

    /// `path` only names the file in an error.
    pub fn from_header(kind: FileKind, header: &[u8], path: &Path) -> Result<Self> {
        let damaged = |damage: Damage| Error::corrupt(path, Offset(0), damage);
        let mut reader = Reader(verified(None, header).ok_or_else(|| damaged(Damage::Checksum))?);
        if reader.take(8) != Some(kind.magic()) {
            return Err(damaged(Damage::WrongFile));
        }
        let malformed = || damaged(Damage::Malformed);
        let (version, flags) = reader.u32().zip(reader.u32()).ok_or_else(malformed)?;
        if !(1..=VERSION).contains(&version) || flags != 0 {
            return Err(Error::Unsupported { path: path.into(), version, flags });
        }
        Ok(Self {
            no: reader.fixed_number().ok_or_else(malformed)?,
            stream: reader.fixed_number().ok_or_else(malformed)?,
            salt: Salt(reader.u64().ok_or_else(malformed)?),
        })
    }

    /// What a damaged header seems to say. Only a checksum that then holds can vouch for it.
    pub fn guess(header: &[u8]) -> Option<Self> {
        let mut reader = Reader(header.get(16..)?);
        Some(Self {
            no: reader.fixed_number()?,
            stream: reader.fixed_number()?,
            salt: Salt(reader.u64()?),
        })
    }

    /// Fails unless `header` is this file's.
    pub fn check_header(
        self,
        (kind, store): (FileKind, StoreId),
        header: &[u8],
        path: &Path,
    ) -> Result<()> {
        let damage = match Self::from_header(kind, header, path) {
            Ok(found) if found == self => return Ok(()),
            _ if is_foreign(header, store) => Damage::OtherStore,
            Ok(found) if found.no == self.no && is_current(header) => Damage::OtherCopy,
            found => found.map(|_| Damage::WrongFile)?,
        };
        Err(Error::corrupt(path, Offset(0), damage))
    }

    /// The checksum context of the bytes at `offset` in this file.
    pub fn context(self, offset: Offset) -> Context {
        [self.salt.0, self.no.0, self.stream.0, offset.0]
    }

    /// Writes a reference to this file. Its stream is known from where the reference stands.
    pub fn put(self, out: &mut Vec<u8>) {
        out.put_varint(self.no);
        out.put_u64(self.salt.0);
    }

    pub fn read(reader: &mut Reader<'_>, stream: StreamNo) -> Option<Self> {
        Some(Self { no: reader.number()?, stream, salt: Salt(reader.u64()?) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_version_or_flag_is_refused() {
        for (at, expected) in [(8, (6, 0)), (12, (2, 4))] {
            let mut header = FileId::default().header(FileKind::Journal, StoreId::default());
            assert_eq!(header.len(), HEADER_LEN);
            header[at] ^= 4;
            header.truncate(HEADER_LEN - 4);
            header.put_checksum(0, None);
            match FileId::from_header(FileKind::Journal, &header, Path::new("f")) {
                Err(Error::Unsupported { version, flags, .. }) => {
                    assert_eq!((version, flags), expected);
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

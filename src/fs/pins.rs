//! Keeps a store's files as they are at one moment, by holding them open, while another process
//! goes on replacing and unlinking them.

use super::traits::{File, Fs, Mode};
use crate::types::numbers::{FileNo, Offset};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) struct Pins {
    pub segments: Vec<FileNo>,
    files: BTreeMap<PathBuf, Pin>,
}

struct Pin {
    /// `None` if the process has too few descriptors.
    file: Option<Arc<dyn File>>,
    len: Offset,
}

impl Pins {
    /// The first of `paths` are the first to be held. One that has gone already is left out.
    pub fn new(fs: &dyn Fs, paths: impl Iterator<Item = (Option<FileNo>, PathBuf)>) -> Self {
        let (mut pins, most) =
            (Self { segments: Vec::new(), files: BTreeMap::new() }, fs.limits().descriptors / 2);
        for (segment, path) in paths {
            let file = (pins.files.len() < most).then(|| fs.open(&path, Mode::Read).ok()).flatten();
            let len = file.as_ref().map_or_else(|| fs.file_len(&path), |file| file.len());
            if !len.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                pins.segments.extend(segment);
                // Reading it tells what is wrong.
                pins.files.extend(len.ok().map(|len| (path, Pin { file, len })));
            }
        }
        pins
    }

    pub fn len(&self, path: &Path) -> Option<Offset> {
        self.files.get(path).map(|pin| pin.len)
    }

    /// `None` for a file that is not among them.
    pub fn open(&self, fs: &dyn Fs, path: &Path) -> Option<io::Result<(Arc<dyn File>, Offset)>> {
        let Pin { file, len } = self.files.get(path)?;
        Some(match file.clone().map_or_else(|| fs.open(path, Mode::Read), Ok) {
            // That is no damage.
            Err(error) if error.kind() == ErrorKind::NotFound => Err(io::Error::other(
                "the store's writer has removed it meanwhile; a higher limit on open files prevents that",
            )),
            opened => opened.map(|file| (file, *len)),
        })
    }
}

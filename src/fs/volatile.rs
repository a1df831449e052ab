//! For tests of real processes: with `STREAMLOG_LOSE_UNSYNCED` set, what is written to a journal stays in
//! memory until it is synced. Killing the process then loses it, as a power cut would.

use super::traits::{File, Mode, ReadAt};
use crate::types::numbers::Offset;
use parking_lot::Mutex;
use std::io;
use std::path::Path;
use std::sync::Arc;

struct Volatile {
    file: Arc<dyn File>,
    unsynced: Mutex<Vec<(Offset, Vec<u8>)>>,
}

pub(super) fn wrap(file: Arc<dyn File>, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
    let is_journal = path.extension().is_some_and(|extension| extension == "jnl");
    match mode {
        _ if !is_journal || std::env::var_os("STREAMLOG_LOSE_UNSYNCED").is_none() => Ok(file),
        // A second handle would not see what the first holds back.
        Mode::Direct | Mode::Synced => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(Arc::new(Volatile { file, unsynced: Mutex::default() })),
    }
}

impl Volatile {
    fn written(&self) -> io::Result<&dyn File> {
        self.unsynced
            .lock()
            .drain(..)
            .try_for_each(|(at, bytes)| self.file.write_at(at, &bytes))?;
        Ok(&*self.file)
    }
}

impl ReadAt for Volatile {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        self.written()?.read_at(offset, len)
    }
}

impl File for Volatile {
    fn len(&self) -> io::Result<Offset> {
        self.written()?.len()
    }

    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        self.unsynced.lock().push((offset, bytes.into()));
        Ok(())
    }

    fn allocate(&self, from: Offset, len: Offset) -> io::Result<()> {
        self.file.allocate(from, len)
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.written()?.truncate(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.written()?.sync()
    }
}

impl Drop for Volatile {
    fn drop(&mut self) {
        drop(self.written());
    }
}

//! A file system that is full as soon as one store's files have reached their cap.
//!
//! The cap so holds whatever writes, and the store meets it as it meets a full disk.

use super::quota::Quota;
use super::traits::{Directory, File, Fs, LockGuard, Mode, ProcessLimits, ReadAt, WriteMap};
use crate::types::Name;
use crate::types::numbers::{Offset, Salt};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What is counted for a file or folder. `None` once it has been unlinked.
type Counted = Arc<Mutex<Option<Offset>>>;

pub(super) struct CappedFs {
    fs: Arc<dyn Fs>,
    quota: Arc<Quota>,
    counted: Mutex<HashMap<PathBuf, Counted>>,
}

struct CappedFile {
    file: Arc<dyn File>,
    quota: Arc<Quota>,
    counted: Counted,
}

fn recount(quota: &Quota, counted: &Counted, len: Offset) {
    if let Some(counted) = &mut *counted.lock() {
        quota.note(std::mem::replace(counted, len), len);
    }
}

impl CappedFs {
    pub fn new(fs: Arc<dyn Fs>, quota: Arc<Quota>) -> Self {
        Self { fs, quota, counted: Mutex::default() }
    }

    /// Counts a file or folder as it is now.
    pub fn measure(&self, path: &Path) {
        if let Ok(len) = self.fs.file_len(path) {
            recount(&self.quota, &self.counted(path), len);
        }
    }

    fn counted(&self, path: &Path) -> Counted {
        let nothing = || Arc::new(Mutex::new(Some(Offset(0))));
        Arc::clone(self.counted.lock().entry(path.into()).or_insert_with(nothing))
    }

    fn forget(&self, counted: Option<Counted>) {
        if let Some(len) = counted.and_then(|counted| counted.lock().take()) {
            self.quota.note(len, Offset(0));
        }
    }
}

impl Fs for CappedFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let file = self.fs.open(path, mode)?;
        if mode == Mode::Read {
            return Ok(file);
        }
        let (quota, counted) = (Arc::clone(&self.quota), self.counted(path));
        if mode == Mode::Create {
            recount(&quota, &counted, Offset(0));
            path.parent().into_iter().for_each(|folder| self.measure(folder));
        }
        Ok(Arc::new(CappedFile { file, quota, counted }))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.fs.create_dir(dir).map(|()| self.measure(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fs.rename(from, to)?;
        let mut all = self.counted.lock();
        let replaced = all.remove(from).and_then(|moved| all.insert(to.into(), moved));
        self.forget(replaced);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.fs.remove(path).map(|()| self.forget(self.counted.lock().remove(path)))
    }

    // The rest take no space in the store.

    fn for_copy(&self, root: &Path) -> Arc<dyn Fs> {
        self.fs.for_copy(root)
    }

    fn limits(&self) -> ProcessLimits {
        self.fs.limits()
    }

    fn map(&self, path: &Path) -> io::Result<Option<Arc<dyn ReadAt>>> {
        self.fs.map(path)
    }

    fn map_for_writing(&self, path: &Path, len: Offset) -> io::Result<Box<dyn WriteMap>> {
        self.fs.map_for_writing(path, len)
    }

    fn lock(&self, path: &Path, mode: Mode) -> io::Result<LockGuard> {
        self.fs.lock(path, mode)
    }

    fn lock_holder(&self, path: &Path) -> Option<(u32, Option<Name>)> {
        self.fs.lock_holder(path)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.fs.free_bytes(dir)
    }

    fn file_len(&self, path: &Path) -> io::Result<Offset> {
        self.fs.file_len(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.fs.list(dir)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Directory>> {
        self.fs.open_dir(dir)
    }

    fn copy(&self, from: &Path, to: &Path, len: Offset) -> io::Result<Arc<dyn File>> {
        self.fs.copy(from, to, len)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fs.link(from, to)
    }

    fn salt(&self) -> Salt {
        self.fs.salt()
    }
}

impl CappedFile {
    /// Makes a `change` after which the file reaches to `end`.
    fn reaching(&self, end: Offset, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(counted) = self.counted.lock().as_mut().filter(|counted| **counted < end) {
            self.quota.take(*counted, end)?;
            *counted = end;
        }
        change().inspect_err(|_| {
            drop(self.file.len().map(|len| recount(&self.quota, &self.counted, len)))
        })
    }
}

impl ReadAt for CappedFile {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        self.file.read_at(offset, len)
    }
}

impl File for CappedFile {
    fn len(&self) -> io::Result<Offset> {
        self.file.len()
    }

    fn write_in_place(&self) {
        self.file.write_in_place();
    }

    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        self.reaching(offset + bytes.len() as u64, || self.file.write_at(offset, bytes))
    }

    fn allocate(&self, from: Offset, len: Offset) -> io::Result<()> {
        self.reaching(len, || self.file.allocate(from, len))
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.reaching(len, || self.file.truncate(len))
            .map(|()| recount(&self.quota, &self.counted, len))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}

//! The engine's file-system traits, on the simulated disk.

use super::disk::{Disk, Inode, injected};
use crate::fs::{Directory, File, Fs, LockGuard, Mode, ReadAt, read_slice};
use crate::numbers::{Offset, Salt};
use parking_lot::Mutex;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct SimFs(pub Arc<Mutex<Disk>>);

impl SimFs {
    /// A call that does nothing if it fails.
    fn call<T>(&self, call: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
        let mut disk = self.0.lock();
        if disk.begin_call()? { Err(injected()) } else { call(&mut disk) }
    }
}

impl Fs for SimFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let inode = self.call(|disk| match mode {
            Mode::Create => disk.create_file(path).inspect(|inode| disk.file(inode).truncate(0)),
            Mode::Read | Mode::Write => disk.inode(path),
        })?;
        Ok(Arc::new(Handle { fs: self.clone(), inode }))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn ReadAt>> {
        Ok(self.open(path, Mode::Read)?)
    }

    fn lock(&self, path: &Path) -> io::Result<LockGuard> {
        self.call(|disk| {
            disk.create_file(path)?;
            disk.locked.insert(path.into()).then_some(()).ok_or(ErrorKind::WouldBlock.into())
        })?;
        Ok(Arc::new(Lock { fs: self.clone(), path: path.into() }))
    }

    fn file_len(&self, path: &Path) -> io::Result<Offset> {
        self.call(|disk| disk.len(path).map(Offset))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.call(|disk| disk.list(dir))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.call(|disk| disk.create_dir(dir))
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Directory>> {
        self.call(|disk| disk.check_folder(dir))?;
        Ok(Box::new(Folder { fs: self.clone(), path: dir.into() }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call(|disk| disk.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call(|disk| disk.unlink(path))
    }

    fn salt(&self) -> Salt {
        Salt(self.0.lock().rng.u64(..))
    }
}

struct Lock {
    fs: SimFs,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.fs.0.lock().locked.remove(&self.path);
    }
}

struct Folder {
    fs: SimFs,
    path: PathBuf,
}

impl Directory for Folder {
    fn sync(&self) -> io::Result<()> {
        self.fs.call(|disk| {
            disk.syncs += 1;
            disk.sync_dir(&self.path)
        })
    }
}

struct Handle {
    fs: SimFs,
    inode: Inode,
}

impl ReadAt for Handle {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        self.fs.call(|disk| read_slice(&disk.file(&self.inode).cached, offset, len))
    }
}

impl File for Handle {
    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        let fails = disk.begin_call()?;
        let limit = (disk.file(&self.inode).cached.len() as u64).saturating_add(disk.free());
        let room = limit.saturating_sub(offset.0).min(bytes.len() as u64) as usize;
        let len = if fails { disk.rng.usize(..=room) } else { room };
        disk.file(&self.inode).write(offset.0 as usize, &bytes[..len]);
        match (fails, len < bytes.len()) {
            (true, _) => Err(injected()),
            (false, true) => Err(ErrorKind::StorageFull.into()),
            (false, false) => Ok(()),
        }
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.fs.call(|disk| {
            disk.file(&self.inode).truncate(len.0 as usize);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        if disk.begin_call()? {
            let mut rng = disk.rng.fork();
            disk.file(&self.inode).fail_sync(&mut rng);
            return Err(injected());
        }
        disk.syncs += 1;
        disk.file(&self.inode).sync();
        Ok(())
    }
}

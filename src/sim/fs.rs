//! The engine's file-system traits, on the simulated disk.

use super::disk::{Disk, Inode, Use};
use super::file::SimFile;
use crate::fs::{
    DIRECT_ALIGN, Directory, File, Fs, LockGuard, Mode, ProcessLimits, ReadAt, WriteMap, read_slice,
};
use crate::types::Name;
use crate::types::numbers::{Offset, Salt};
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
        disk.process.begin_call()?.map_or_else(|| call(&mut disk), Err)
    }

    fn handle(&self, path: &Path, mode: Mode, purpose: Use) -> io::Result<Arc<Handle>> {
        self.call(|disk| {
            if disk.process.handles.values().sum::<usize>() >= disk.process.max_handles {
                return Err(io::Error::other("too many open files"));
            }
            let inode =
                if mode == Mode::Create { disk.create_file(path) } else { disk.inode(path) }?;
            if mode == Mode::Create {
                changeable(disk, &inode).truncate(0);
            }
            *disk.process.handles.entry((*inode, purpose)).or_default() += 1;
            Ok(Arc::new(Handle { fs: self.clone(), inode, purpose, mode }))
        })
    }
}

fn changeable<'a>(disk: &'a mut Disk, inode: &Inode) -> &'a mut SimFile {
    let is_mapped = disk.process.handles.contains_key(&(**inode, Use::Map));
    assert!(!is_mapped, "a mapped file is changed, which a real system may answer with SIGBUS");
    disk.file(inode)
}

impl Fs for SimFs {
    fn for_copy(&self, _: &Path) -> Arc<dyn Fs> {
        Arc::new(self.clone())
    }

    fn limits(&self) -> ProcessLimits {
        ProcessLimits { descriptors: self.0.lock().process.max_handles, address_space: usize::MAX }
    }

    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(self.handle(path, mode, if mode == Mode::Read { Use::Read } else { Use::Write })?)
    }

    fn map(&self, path: &Path) -> io::Result<Option<Arc<dyn ReadAt>>> {
        match self.handle(path, Mode::Read, Use::Map) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            handle => Ok(Some(handle?)),
        }
    }

    fn map_for_writing(&self, path: &Path, len: Offset) -> io::Result<Box<dyn WriteMap>> {
        Ok(Box::new(MapForWriting(self.handle(path, Mode::Write, Use::Write)?, len)))
    }

    fn lock(&self, path: &Path, mode: Mode) -> io::Result<LockGuard> {
        self.call(|disk| {
            if mode == Mode::Create { disk.create_file(path) } else { disk.inode(path) }?;
            disk.process
                .locked
                .insert(path.into())
                .then_some(())
                .ok_or(ErrorKind::WouldBlock.into())
        })?;
        Ok(Arc::new(Lock { fs: self.clone(), path: path.into() }))
    }

    fn lock_holder(&self, _: &Path) -> Option<(u32, Option<Name>)> {
        None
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

    fn copy(&self, from: &Path, to: &Path, len: Offset) -> io::Result<Arc<dyn File>> {
        let len = len.min(self.file_len(from)?);
        let content = self.open(from, Mode::Read)?.read_at(Offset(0), len.0 as usize)?;
        let file = self.open(to, Mode::Create)?;
        file.write_at(Offset(0), &content).map(|()| file)
    }

    fn link(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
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
        self.fs.0.lock().process.locked.remove(&self.path);
    }
}

struct Folder {
    fs: SimFs,
    path: PathBuf,
}

impl Directory for Folder {
    fn sync(&self) -> io::Result<()> {
        self.fs.call(|disk| {
            disk.process.syncs += 1;
            disk.sync_dir(&self.path)
        })
    }
}

struct Handle {
    fs: SimFs,
    inode: Inode,
    purpose: Use,
    mode: Mode,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (mut disk, key) = (self.fs.0.lock(), (*self.inode, self.purpose));
        match disk.process.handles.get_mut(&key) {
            Some(count @ 2..) => return *count -= 1,
            _ => drop(disk.process.handles.remove(&key)),
        }
        // With no handle left to report it to, a failure is forgotten.
        if self.purpose == Use::Write && disk.rng.u8(..4) == 0 {
            disk.fail_write_back(&self.inode);
        }
    }
}

impl ReadAt for Handle {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        self.fs.call(|disk| {
            disk.process.bytes_read += len as u64;
            disk.file(&self.inode).check_readable(offset.0..offset.0.saturating_add(len as u64))?;
            read_slice(&disk.file(&self.inode).cached, offset, len)
        })
    }
}

struct MapForWriting(Arc<Handle>, Offset);

impl WriteMap for MapForWriting {
    fn len(&self) -> Offset {
        self.1
    }

    fn write_at(&mut self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        let len = self.0.fs.0.lock().file(&self.0.inode).cached.len() as u64;
        assert!(
            offset + bytes.len() as u64 <= self.1.min(Offset(len)),
            "a real system would answer with SIGBUS"
        );
        self.0.write_at(offset, bytes)
    }
}

impl File for Handle {
    fn len(&self) -> io::Result<Offset> {
        self.fs.call(|disk| Ok(Offset(disk.file(&self.inode).cached.len() as u64)))
    }

    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        let is_aligned = [offset.0 as usize, bytes.len(), bytes.as_ptr().addr()]
            .map(|n| n % DIRECT_ALIGN)
            == [0; 3];
        assert!(is_aligned || self.mode != Mode::Direct, "a direct write is not aligned");
        let mut disk = self.fs.0.lock();
        let failure = disk.process.begin_call()?;
        let limit = (disk.file(&self.inode).cached.len() as u64).saturating_add(disk.free());
        let room = limit.saturating_sub(offset.0).min(bytes.len() as u64) as usize;
        let len = if failure.is_some() { disk.rng.usize(..=room) } else { room };
        changeable(&mut disk, &self.inode).write(offset.0 as usize, &bytes[..len]);
        if self.mode == Mode::Synced && failure.is_none() {
            disk.process.syncs += 1;
            disk.file(&self.inode).sync_part(offset.0 as usize..offset.0 as usize + len);
        }
        failure.or((len < bytes.len()).then(|| ErrorKind::StorageFull.into())).map_or(Ok(()), Err)
    }

    fn allocate(&self, _: Offset, len: Offset) -> io::Result<()> {
        self.fs.call(|disk| {
            let old = disk.file(&self.inode).cached.len() as u64;
            let new = len.0.clamp(old, old.saturating_add(disk.free()));
            changeable(disk, &self.inode).truncate(new as usize);
            if new < len.0 { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.fs.call(|disk| {
            changeable(disk, &self.inode).truncate(len.0 as usize);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        if let Some(failure) = disk.process.begin_call()? {
            disk.fail_write_back(&self.inode);
            return Err(failure);
        }
        disk.process.syncs += 1;
        disk.file(&self.inode).sync();
        Ok(())
    }
}

//! The real file system.

use super::maps;
use super::owner::Owner;
use super::traits::{Directory, File, Fs, LockGuard, Mode, ProcessLimits, ReadAt, WriteMap};
use crate::types::Name;
use crate::types::numbers::{Offset, Salt};
use std::hash::{BuildHasher, RandomState};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

pub(crate) struct OsFs {
    /// Who gets what is created, if that is not this process's user.
    owner: Option<Owner>,
}

impl OsFs {
    pub fn for_store(root: &Path) -> Self {
        Self { owner: Owner::of(root) }
    }

    fn create_new(&self, path: &Path) -> io::Result<fs::File> {
        let file = fs::File::create_new(path)?;
        self.owner.map_or(Ok(()), |owner| owner.give(&file)).map(|()| file)
    }

    /// A file that exists is never given away: it could be a link to anything.
    fn open_or_create(&self, path: &Path, mode: Mode, truncates: bool) -> io::Result<fs::File> {
        match self.owner.filter(|_| mode == Mode::Create).map(|_| self.create_new(path)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::AlreadyExists => {
                open(path, mode, truncates)
            }
            created => created.unwrap_or_else(|| open(path, mode, truncates)),
        }
    }
}

fn open(path: &Path, mode: Mode, truncates: bool) -> io::Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(mode != Mode::Read).create(mode == Mode::Create);
    match mode {
        Mode::Read | Mode::Write | Mode::Create => {}
        #[cfg(target_os = "linux")]
        Mode::Direct | Mode::Synced => {
            use rustix::fs::OFlags;
            let flag = if mode == Mode::Direct { OFlags::DIRECT } else { OFlags::DSYNC };
            std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flag.bits() as i32);
        }
        #[cfg(not(target_os = "linux"))]
        Mode::Direct | Mode::Synced => return Err(io::ErrorKind::Unsupported.into()),
    }
    options.truncate(truncates).open(path)
}

impl Fs for OsFs {
    fn for_copy(&self, root: &Path) -> Arc<dyn Fs> {
        Arc::new(Self { owner: Owner::of(root).or(self.owner.and_then(Owner::of_copy)) })
    }

    #[cfg(unix)]
    fn limits(&self) -> ProcessLimits {
        use rustix::process::{Resource, getrlimit};
        let limit =
            |of| getrlimit(of).current.and_then(|n| n.try_into().ok()).unwrap_or(usize::MAX);
        ProcessLimits { descriptors: limit(Resource::Nofile), address_space: limit(Resource::As) }
    }

    #[cfg(not(unix))]
    fn limits(&self) -> ProcessLimits {
        ProcessLimits { descriptors: usize::MAX, address_space: usize::MAX }
    }

    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let file = Arc::new(self.open_or_create(path, mode, mode == Mode::Create)?);
        #[cfg(all(feature = "fault-points", debug_assertions))]
        let file = super::volatile::wrap(file, path, mode)?;
        Ok(file)
    }

    fn map(&self, path: &Path) -> io::Result<Option<Arc<dyn ReadAt>>> {
        Ok(maps::for_reading(&fs::File::open(path)?).ok())
    }

    fn map_for_writing(&self, path: &Path, len: Offset) -> io::Result<Box<dyn WriteMap>> {
        maps::for_writing(&open(path, Mode::Write, false)?, len)
    }

    fn lock(&self, path: &Path, mode: Mode) -> io::Result<LockGuard> {
        let file = self.open_or_create(path, mode, false)?;
        if mode == Mode::Read { file.try_lock_shared() } else { file.try_lock() }?;
        Ok(Arc::new(Locked(file)))
    }

    #[cfg(target_os = "linux")]
    fn lock_holder(&self, path: &Path) -> Option<(u32, Option<Name>)> {
        use std::os::unix::fs::MetadataExt;
        let file = fs::metadata(path).ok()?;
        let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
        let (device, inode) = (format!("{major:02x}:{minor:02x}"), file.ino().to_string());
        // A line is like "1: FLOCK ADVISORY WRITE 4242 fe:01:1234 0 EOF".
        let holder = |line: &str| {
            let [_, "FLOCK", _, _, pid, place, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (its_device, _) = place.rsplit_once(':').filter(|(_, its)| *its == inode)?;
            Some((its_device == device, pid.parse::<u32>().ok().filter(|&pid| pid > 0)?))
        };
        // Overlays and subvolumes give a file another device than its lock.
        let find = |_| fs::read_to_string("/proc/locks").ok()?.lines().filter_map(holder).max();
        // The list is read in parts, and a line is skipped if an earlier lock goes between two.
        let (_, pid) = (0..20).find_map(find)?;
        let program = fs::read(format!("/proc/{pid}/comm")).ok();
        Some((pid, program.map(|name| Name::new(name.trim_ascii_end()))))
    }

    #[cfg(not(target_os = "linux"))]
    fn lock_holder(&self, _: &Path) -> Option<(u32, Option<Name>)> {
        None
    }

    #[cfg(unix)]
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        rustix::fs::statvfs(dir).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn file_len(&self, path: &Path) -> io::Result<Offset> {
        Ok(Offset(fs::metadata(path)?.len()))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(dir)? {
            names.extend(entry?.file_name().into_string());
        }
        Ok(names)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir).and_then(|()| self.give_dir(dir))
    }

    fn give_dir(&self, dir: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |owner| owner.give_folder(dir))
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Directory>> {
        Ok(Box::new(OsDirectory(if cfg!(windows) { None } else { Some(fs::File::open(dir)?) })))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn copy(&self, from: &Path, to: &Path, len: Offset) -> io::Result<Arc<dyn File>> {
        let (from, mut to) = (fs::File::open(from)?, self.create_new(to)?);
        // On Linux this is `copy_file_range`, which clones on btrfs and XFS.
        io::copy(&mut io::Read::take(from, len.0), &mut to)?;
        Ok(Arc::new(to))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(fs::canonicalize(from)?, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn salt(&self) -> Salt {
        Salt(RandomState::new().hash_one(SystemTime::now()))
    }
}

/// `None` on Windows, which has no call to sync a directory.
struct OsDirectory(Option<fs::File>);

impl Directory for OsDirectory {
    fn sync(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), fs::File::sync_all)
    }
}

struct Locked(fs::File);

impl Drop for Locked {
    fn drop(&mut self) {
        // A child that is between fork and exec shares the lock, so closing may not release it.
        let _ = self.0.unlock();
    }
}

impl ReadAt for fs::File {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, offset.0)?;
        Ok(bytes)
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<Offset> {
        Ok(Offset(self.metadata()?.len()))
    }

    #[cfg(target_os = "linux")]
    fn write_in_place(&self) {
        use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
        // Only btrfs has the flag, and the others refuse it.
        _ = ioctl_getflags(self)
            .and_then(|flags| ioctl_setflags(self, (flags - IFlags::COMPRESSED) | IFlags::NOCOW));
    }

    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset.0)
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, from: Offset, len: Offset) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), from.0, len - from)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn allocate(&self, _: Offset, _: Offset) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn truncate(&self, len: Offset) -> io::Result<()> {
        self.set_len(len.0)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// What Unix has built in.
#[cfg(windows)]
trait FileExt: std::os::windows::fs::FileExt {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_read(&mut bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

#[cfg(windows)]
impl FileExt for fs::File {}

//! The real file system, and the crate's only `unsafe`.

use super::traits::{Directory, File, Fs, LockGuard, Mode, ReadAt, read_slice};
use crate::types::Name;
use crate::types::numbers::{Offset, Salt};
use memmap2::Mmap;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use std::{fs, io};

pub(crate) struct OsFs;

fn open_options(mode: Mode) -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(mode != Mode::Read).create(mode == Mode::Create);
    options
}

impl Fs for OsFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open_options(mode).truncate(mode == Mode::Create).open(path)?))
    }

    #[allow(unsafe_code)]
    fn map(&self, path: &Path) -> io::Result<Arc<dyn ReadAt>> {
        let file = fs::File::open(path)?;
        // SAFETY: a map is sound while nobody changes the file. Only sealed segments are mapped,
        // which this store never writes again, and each map is held together with the directory
        // lock, which keeps other stores out. Bytes are copied out before they are checked or
        // used, so no reference into the map outlives a read.
        let content = unsafe { Mmap::map(&file) }?;
        Ok(Arc::new(Map { content, read_until: AtomicU64::new(0) }))
    }

    fn lock(&self, path: &Path, mode: Mode) -> io::Result<LockGuard> {
        let file = open_options(mode).open(path)?;
        file.try_lock()?;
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
        let (_, pid) = fs::read_to_string("/proc/locks").ok()?.lines().filter_map(holder).max()?;
        let program = fs::read(format!("/proc/{pid}/comm")).ok();
        Some((pid, program.map(|name| Name::new(name.trim_ascii_end()))))
    }

    #[cfg(not(target_os = "linux"))]
    fn lock_holder(&self, _: &Path) -> Option<(u32, Option<Name>)> {
        None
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
        fs::create_dir(dir)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Directory>> {
        Ok(Box::new(OsDirectory(if cfg!(windows) { None } else { Some(fs::File::open(dir)?) })))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn copy(&self, from: &Path, to: &Path, len: Offset) -> io::Result<Arc<dyn File>> {
        let (from, mut to) = (fs::File::open(from)?, fs::File::create_new(to)?);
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

struct Map {
    content: Mmap,
    /// Where the latest read ended.
    read_until: AtomicU64,
}

impl ReadAt for Map {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        let (bytes, end) = (read_slice(&self.content, offset, len)?, offset + len as u64);
        // A scan's next block can come from memory while this one is being used.
        if self.read_until.load(Relaxed) == offset.0 {
            let ahead = &self.content[end.0 as usize..];
            ahead[..ahead.len().min(len).min(4096)].chunks(64).for_each(prefetch);
        }
        self.read_until.store(end.0, Relaxed);
        Ok(bytes)
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch(line: &[u8]) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch is only a hint, which never faults.
    unsafe { _mm_prefetch(line.as_ptr().cast(), _MM_HINT_T1) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: &[u8]) {}

impl ReadAt for fs::File {
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, offset.0)?;
        Ok(bytes)
    }
}

impl File for fs::File {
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

#[cfg(unix)]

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

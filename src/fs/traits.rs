//! What the engine asks of a file system.

use crate::format::buffers;
use crate::types::Name;
use crate::types::numbers::{Offset, Salt};
use std::io;
use std::path::Path;
use std::sync::Arc;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Read and write a file that exists.
    Write,
    /// Read and write a file that starts empty.
    Create,
    /// Write a file that exists, past the page cache. Offsets, lengths and buffers must be multiples
    /// of [`DIRECT_ALIGN`].
    Direct,
    /// Write a file that exists. Each write is durable when it returns, and so is the file's length up
    /// to its end, but the rest of the file need not be. Not every system has this.
    Synced,
}

pub(crate) const DIRECT_ALIGN: usize = 4096;

/// Holds a lock until it is dropped.
pub(crate) type LockGuard = Arc<dyn Send + Sync>;

/// What the system allows the whole process.
#[derive(Clone, Copy)]
pub(crate) struct ProcessLimits {
    pub descriptors: usize,
    pub address_space: usize,
}

impl ProcessLimits {
    /// How many files one cache may keep open. A store has three, and the program needs some too.
    pub fn cached_files(self) -> usize {
        (self.descriptors / 16).clamp(1, 64)
    }
}

pub(crate) trait Fs: Send + Sync {
    /// The file system on which to make a copy of this one's store in `root`.
    fn for_copy(&self, root: &Path) -> Arc<dyn Fs>;
    fn limits(&self) -> ProcessLimits;
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>>;

    /// Maps a file that will not be written or shortened while the map lives.
    /// `None` if the file is there, and the system has no map for it.
    fn map(&self, path: &Path) -> io::Result<Option<Arc<dyn ReadAt>>>;

    /// Maps the first `len` bytes of a file, which are allocated and stay so while the map lives.
    /// Fails on a file system that might need space for them after all.
    fn map_for_writing(&self, path: &Path, len: Offset) -> io::Result<Box<dyn WriteMap>>;

    /// Opens a file and locks it. Fails with `WouldBlock` if it is locked already. One that is opened
    /// for reading gets a shared lock, since NFS gives it no other.
    fn lock(&self, path: &Path, mode: Mode) -> io::Result<LockGuard>;

    /// The ID and name of the process that has locked a file, if the system tells.
    fn lock_holder(&self, path: &Path) -> Option<(u32, Option<Name>)>;

    fn file_len(&self, path: &Path) -> io::Result<Offset>;

    /// What a user who is not root can still write there, if that is known.
    fn free_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }

    /// The names in a directory, less any that are not UTF-8.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Gives a directory that is there to whoever gets the files that are created.
    fn give_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Directory>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes a new file of the first `len` bytes of another, or of all if it is shorter. The two
    /// share their blocks where the file system can clone, and never their inode.
    fn copy(&self, from: &Path, to: &Path, len: Offset) -> io::Result<Arc<dyn File>>;

    /// Gives a file a second name. A symbolic link is followed.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// A fresh salt for a new file. It comes from here so that a simulation replays exactly.
    fn salt(&self) -> Salt;
}

pub(crate) trait Directory {
    /// Makes the directory's names durable.
    fn sync(&self) -> io::Result<()>;
}

pub(crate) trait ReadAt: Send + Sync {
    /// Reads exactly `len` bytes, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: Offset, len: usize) -> io::Result<Vec<u8>>;
}

/// Syncing the file covers what is written here.
pub(crate) trait WriteMap: Send {
    fn len(&self) -> Offset;

    /// Writes must ascend.
    fn write_at(&mut self, offset: Offset, bytes: &[u8]) -> io::Result<()>;
}

pub(crate) trait File: ReadAt {
    fn len(&self) -> io::Result<Offset>;
    /// Asks a file system that copies on writing not to, so that space which is allocated stays
    /// writable on a full disk. The file must be empty.
    fn write_in_place(&self) {}
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&self, offset: Offset, bytes: &[u8]) -> io::Result<()>;

    /// Lengthens the file to `len`, with space set aside that reads as zeros. After an error it
    /// may have been lengthened in part.
    fn allocate(&self, from: Offset, len: Offset) -> io::Result<()>;

    fn truncate(&self, len: Offset) -> io::Result<()>;

    /// Makes the content and the length durable, but not the name.
    fn sync(&self) -> io::Result<()>;
}

/// [`ReadAt::read_at`] for a file whose content is in memory.
pub(crate) fn read_slice(content: &[u8], offset: Offset, len: usize) -> io::Result<Vec<u8>> {
    let rest = usize::try_from(offset.0).ok().and_then(|start| content.get(start..));
    let bytes = rest.and_then(|rest| rest.get(..len));
    let (bytes, mut copy) = (bytes.ok_or(io::ErrorKind::UnexpectedEof)?, buffers::take(len));
    copy.extend_from_slice(bytes);
    Ok(copy)
}

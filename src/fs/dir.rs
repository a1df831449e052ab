//! The layout of a store's directory.

use super::capped::CappedFs;
use super::copies::{ColdFile, RemoteCopies};
use super::pins::Pins;
use super::quota::Quota;
use super::traits::{File, Fs, LockGuard, Mode};
use crate::types::error::IoContext;
use crate::types::numbers::{FileNo, MAX_NUMBER, Offset};
use crate::types::{Damage, Error, Remote, Result, StoreId};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const JOURNALS: &str = "journal";
const SEGMENTS: &str = "segments";
const RESERVE: &str = "reserve";
const UNFINISHED: &str = "UNFINISHED";
/// What systems leave in a directory by themselves, beside names that start with a dot.
const LEFT_BY_SYSTEMS: [&str; 8] = [
    "lost+found",
    "System Volume Information",
    "$RECYCLE.BIN",
    "Thumbs.db",
    "desktop.ini",
    "@eaDir",
    "#recycle",
    "#snapshot",
];

#[derive(Clone)]
pub(crate) struct Dir {
    pub fs: Arc<dyn Fs>,
    pub root: PathBuf,
    /// That of its store, once that is known.
    pub id: StoreId,
    /// If its size has a cap.
    pub quota: Option<Arc<Quota>>,
    pub copies: Arc<RemoteCopies>,
    pins: Option<Arc<Pins>>,
}

/// An open file that knows its path, for errors.
#[derive(Clone)]
pub(crate) struct NamedFile {
    pub file: Arc<dyn File>,
    pub path: Arc<Path>,
}

impl NamedFile {
    pub fn read(&self, offset: Offset, len: usize) -> Result<Vec<u8>> {
        self.file.read_at(offset, len).reading(&self.path, offset)
    }

    pub fn write(&self, offset: Offset, bytes: &[u8]) -> Result<()> {
        self.file.write_at(offset, bytes).during("write", &self.path)
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().during("sync", &self.path).map_err(Error::fatal)
    }
}

impl Dir {
    pub fn new(fs: Arc<dyn Fs>, root: PathBuf) -> Self {
        Self { fs, root, id: StoreId::default(), quota: None, copies: Arc::default(), pins: None }
    }

    pub fn with_id(&self, id: StoreId) -> Self {
        Self { id, ..self.clone() }
    }

    /// For reading its cold segments from `remote`. Which they are is still to be loaded.
    pub fn with_remote(&self, remote: Option<&Remote>) -> Self {
        Self { copies: Arc::new(RemoteCopies::new(remote)), ..self.clone() }
    }

    /// For writing no more than brings it to `cap` bytes. The lock must be held.
    pub fn capped(&self, cap: u64) -> Result<Self> {
        let quota = Arc::new(Quota::new(cap));
        let fs = CappedFs::new(Arc::clone(&self.fs), Arc::clone(&quota));
        fs.measure(&self.root);
        for folder in [self.root.clone(), self.journals(), self.segments()]
            .into_iter()
            .chain(self.segment_folders()?)
        {
            self.list(&folder)?.iter().for_each(|name| fs.measure(&folder.join(name)));
        }
        drop(quota.check());
        Ok(Self { fs: Arc::new(fs), quota: Some(quota), ..self.clone() })
    }

    /// For reading its checkpoint and segments as they are now, whatever becomes of them.
    pub fn pinned(&self) -> Result<Self> {
        let mut segments = self.list_segments()?;
        // The oldest are the likeliest to go.
        segments.sort_unstable();
        let segments = segments.into_iter().map(|no| (Some(no), self.segment(no)));
        let pins = Pins::new(&*self.fs, [(None, self.checkpoint())].into_iter().chain(segments));
        Ok(Self { pins: Some(Arc::new(pins)), ..self.clone() })
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.fs
            .free_bytes(&self.root)
            .into_iter()
            .chain(self.quota.as_ref().map(|quota| quota.free()))
            .min()
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    pub fn unfinished_checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint.tmp")
    }

    pub fn reserve(&self) -> PathBuf {
        self.root.join(RESERVE)
    }

    pub fn remote_file(&self) -> PathBuf {
        self.root.join("remote")
    }

    /// What a cluster's node keeps beside its store.
    pub fn raft(&self) -> PathBuf {
        self.root.join("raft")
    }

    pub fn raft_log(&self) -> PathBuf {
        self.raft().join("log")
    }

    /// It is there while a copy of a store is being made in this directory.
    pub fn unfinished_marker(&self) -> PathBuf {
        self.root.join(UNFINISHED)
    }

    pub fn journals(&self) -> PathBuf {
        self.root.join(JOURNALS)
    }

    pub fn journal(&self, no: FileNo) -> PathBuf {
        self.journals().join(format!("{:016x}.jnl", no.0))
    }

    pub fn segments(&self) -> PathBuf {
        self.root.join(SEGMENTS)
    }

    /// Neighbouring numbers share a folder, so that a checkpoint has few to sync.
    pub fn segment_folder(&self, no: FileNo) -> PathBuf {
        self.segments().join(format!("{:02x}", (no.0 >> 10) as u8))
    }

    pub fn segment(&self, no: FileNo) -> PathBuf {
        self.segment_folder(no).join(format!("{:016x}.seg", no.0))
    }

    pub fn lock(&self, mode: Mode) -> Result<LockGuard> {
        let path = self.root.join("LOCK");
        match self.fs.lock(&path, mode) {
            Err(e) if e.kind() == ErrorKind::WouldBlock => {
                let (pid, program) = self.fs.lock_holder(&path).unzip();
                Err(Error::Locked { dir: self.root.clone(), pid, program: program.flatten() })
            }
            other => other.during("lock", &path),
        }
    }

    pub fn exists(&self, path: &Path) -> Result<bool> {
        let found = allow(self.fs.file_len(path).map(|_| true), ErrorKind::NotFound);
        allow(found, ErrorKind::NotADirectory).during("look for", path)
    }

    /// Fails unless it holds a store, however damaged, or a part of a copy.
    pub fn check_is_store(&self) -> Result<()> {
        let is_ours =
            |name: &String| ["checkpoint", JOURNALS, SEGMENTS, UNFINISHED].contains(&&**name);
        match self.list(&self.root)?.iter().any(is_ours) {
            true => Ok(()),
            false => Err(Error::NotAStore { dir: self.root.clone(), is_empty: self.is_empty() }),
        }
    }

    /// Whether the root is a directory in which nobody has put anything.
    pub fn is_empty(&self) -> bool {
        let is_incidental =
            |name: &String| name.starts_with('.') || LEFT_BY_SYSTEMS.contains(&&**name);
        self.fs.list(&self.root).is_ok_and(|names| names.iter().all(is_incidental))
    }

    pub fn check_finished(&self) -> Result<()> {
        match self.exists(&self.unfinished_marker())? {
            true => Err(Error::Unfinished { dir: self.root.clone() }),
            false => Ok(()),
        }
    }

    /// Fails if a restore would have to replace something.
    pub fn check_may_restore(&self) -> Result<()> {
        self.check_finished()?;
        self.check_is_store()
            .map_or(Ok(()), |()| Err(Error::StoreExists { dir: self.root.clone() }))
    }

    /// Whether there is any trace of a store that got past its first checkpoint.
    pub fn has_later_files(&self) -> Result<bool> {
        Ok(self
            .list(&self.root)?
            .iter()
            .any(|name| [JOURNALS, SEGMENTS, RESERVE].contains(&&**name)))
    }

    /// Whether it has no more than an interrupted creation leaves.
    pub fn is_unused(&self) -> Result<bool> {
        Ok(self.list_journals()?.iter().all(|&no| no == FileNo(1))
            && self.list_segments()?.is_empty())
    }

    /// The size of the journals, the checkpoint and the reserve. Any of them may go meanwhile.
    pub fn bytes_beside_segments(&self) -> Result<u64> {
        let journals = self.list_journals()?.into_iter().map(|no| self.journal(no));
        let len = |path: PathBuf| {
            allow(self.fs.file_len(&path), ErrorKind::NotFound).during("measure", &path)
        };
        journals.chain([self.checkpoint(), self.reserve()]).map(|path| Ok(len(path)?.0)).sum()
    }

    pub fn list_journals(&self) -> Result<Vec<FileNo>> {
        self.numbered(&self.journals(), |no| self.journal(no))
    }

    pub fn list_segments(&self) -> Result<Vec<FileNo>> {
        if let Some(pins) = &self.pins {
            return Ok(pins.segments.clone());
        }
        let mut numbers = Vec::new();
        for folder in self.segment_folders()? {
            numbers.extend(self.numbered(&folder, |no| self.segment(no))?);
        }
        Ok(numbers)
    }

    /// Any other folder beside them may well be unreadable.
    fn segment_folders(&self) -> Result<Vec<PathBuf>> {
        let is_ours = |name: &String| name.len() == 2 && u8::from_str_radix(name, 16).is_ok();
        Ok(self
            .list(&self.segments())?
            .into_iter()
            .filter(is_ours)
            .map(|name| self.segments().join(name))
            .collect())
    }

    /// The files in `folder` that have exactly the path of their number. Others are not ours.
    fn numbered(&self, folder: &Path, path: impl Fn(FileNo) -> PathBuf) -> Result<Vec<FileNo>> {
        let number = |name: &String| {
            let no = FileNo(u64::from_str_radix(name.get(..16)?, 16).ok()?);
            (no.0 < MAX_NUMBER && path(no) == folder.join(name)).then_some(no)
        };
        Ok(self.list(folder)?.iter().filter_map(number).collect())
    }

    pub fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let names = self.fs.list(folder);
        let names = allow(allow(names, ErrorKind::NotFound), ErrorKind::NotADirectory);
        names.during("list", folder)
    }

    /// Opens a file that the store knows it has, and tells its length.
    pub fn open(&self, path: PathBuf, mode: Mode) -> Result<(NamedFile, Offset)> {
        let pinned = self.pins.as_ref().and_then(|pins| pins.open(&*self.fs, &path));
        let open = || self.fs.open(&path, mode).and_then(|file| file.len().map(|len| (file, len)));
        let (file, len) = pinned.unwrap_or_else(open).reading(&path, Offset(0))?;
        Ok((NamedFile { file, path: path.into() }, len))
    }

    /// Opens a segment for reading: here or, if it is cold, in the bucket.
    pub fn open_segment(&self, no: FileNo) -> Result<(NamedFile, Offset)> {
        self.open(self.segment(no), Mode::Read).or_else(|error| {
            let file = self.open_cold(no).ok_or(error)??;
            let (len, path) = (file.len().during("measure", &self.root)?, file.path().into());
            Ok((NamedFile { file: Arc::new(file), path }, len))
        })
    }

    /// `None` unless the segment is cold.
    pub fn open_cold(&self, no: FileNo) -> Option<Result<ColdFile>> {
        self.copies.open(no, &self.segment(no)).filter(|_| self.is_cold(no))
    }

    /// Whether a segment is only in the bucket.
    pub fn is_cold(&self, no: FileNo) -> bool {
        self.copies.get(no).is_some() && !self.exists(&self.segment(no)).unwrap_or(false)
    }

    /// That of a segment that the store knows it has.
    pub fn segment_len(&self, no: FileNo) -> Result<Offset> {
        let path = self.segment(no);
        let pinned = self.pins.as_ref().and_then(|pins| pins.len(&path));
        match pinned.map_or_else(|| self.fs.file_len(&path), Ok).reading(&path, Offset(0)) {
            Err(missing @ Error::Corrupt { damage: Damage::Missing, .. }) => {
                self.copies.get(no).map(|copy| copy.len()).ok_or(missing)
            }
            len => len,
        }
    }

    pub fn create(&self, path: PathBuf) -> Result<NamedFile> {
        let file = self.fs.open(&path, Mode::Create).during("create", &path)?;
        Ok(NamedFile { file, path: path.into() })
    }

    /// The caller makes the new name durable.
    pub fn create_folder(&self, path: &Path) -> Result<()> {
        allow(self.fs.create_dir(path), ErrorKind::AlreadyExists).during("create", path)
    }

    /// Likewise for a folder of segments. A copy may have lost the one above it for being empty.
    pub fn create_segment_folder(&self, folder: &Path) -> Result<()> {
        match self.create_folder(folder) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                self.create_folder(&self.segments())?;
                self.sync_folder(&self.root)?;
                self.create_folder(folder)
            }
            created => created,
        }
    }

    /// Creates the root and any ancestors that are missing.
    pub fn create_root(&self) -> Result<()> {
        let is_missing =
            |path: &&Path| self.fs.file_len(path).is_err_and(|e| e.kind() == ErrorKind::NotFound);
        let missing: Vec<_> = self.root.ancestors().take_while(is_missing).collect();
        missing.into_iter().rev().try_for_each(|path| self.create_folder(path))
    }

    /// Makes the whole path to the root durable. An opener that was killed may have created any
    /// part of it.
    pub fn sync_ancestors(&self) -> Result<()> {
        for ancestor in self.root.ancestors().skip(1) {
            match self.fs.open_dir(ancestor).and_then(|dir| dir.sync()) {
                // No opener can have created anything in a folder like that.
                Err(e) if is_off_limits(&e) => break,
                other => other.during("sync", ancestor)?,
            }
        }
        Ok(())
    }

    pub fn sync_folder(&self, path: &Path) -> Result<()> {
        let folder = self.fs.open_dir(path).during("open", path)?;
        match folder.sync() {
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) =>
            {
                let why = format!(
                    "its file system cannot sync a directory, so a crash could lose files: {error}"
                );
                Err(io::Error::new(error.kind(), why)).during("keep a store in", path)
            }
            synced => synced.during("sync", path).map_err(Error::fatal),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.fs.rename(from, to).during("rename", from)
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        allow(self.fs.remove(path), ErrorKind::NotFound).during("remove", path)
    }
}

fn is_off_limits(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported)
}

fn allow<T: Default>(result: io::Result<T>, kind: ErrorKind) -> io::Result<T> {
    result.or_else(|e| if e.kind() == kind { Ok(T::default()) } else { Err(e) })
}

//! The simulated disk: a tree of names, each as it is now and as it is durable.

use super::file::{SimFile, SurvivalRate};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Identifies a file whatever its name. The file lives while a name or a handle has this.
pub(super) type Inode = Arc<u64>;

#[derive(Clone)]
enum Node {
    Folder,
    File(Inode),
}

/// Names that are set or cleared in one step, such as both halves of a rename.
type NameChange = Vec<(PathBuf, Option<Node>)>;

#[derive(Clone)]
pub(super) struct Disk {
    pub rng: Rng,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<NameChange>,
    files: BTreeMap<Inode, SimFile>,
    next_inode: u64,
    pub capacity: u64,
    pub process: Process,
}

/// What ends with the process that uses the disk.
#[derive(Clone)]
pub(super) struct Process {
    pub locked: BTreeSet<PathBuf>,
    /// How many handles there are to each file, for each use.
    pub handles: BTreeMap<(u64, Use), usize>,
    pub max_handles: usize,
    pub calls: u64,
    pub syncs: u64,
    pub bytes_read: u64,
    pub failing: (Range<u64>, ErrorKind),
    pub halt_at: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Read,
    Write,
    Map,
}

impl Process {
    fn new() -> Self {
        Self {
            locked: BTreeSet::new(),
            handles: BTreeMap::new(),
            max_handles: usize::MAX,
            calls: 0,
            syncs: 0,
            bytes_read: 0,
            failing: (0..0, ErrorKind::Other),
            halt_at: u64::MAX,
        }
    }

    /// Counts a call. Fails if the disk has halted, and gives the error if the call is to fail.
    pub fn begin_call(&mut self) -> io::Result<Option<io::Error>> {
        if self.calls >= self.halt_at {
            return Err(io::Error::other("the simulated disk has halted"));
        }
        self.calls += 1;
        let (calls, kind) = &self.failing;
        Ok(calls.contains(&(self.calls - 1)).then(|| io::Error::new(*kind, "simulated failure")))
    }
}

fn apply(names: &mut BTreeMap<PathBuf, Node>, change: &NameChange) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), node.clone()),
            None => names.remove(path),
        };
    }
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let names = BTreeMap::from([(PathBuf::from("/"), Node::Folder)]);
        Self {
            rng: Rng::with_seed(seed),
            durable_names: names.clone(),
            names,
            unsynced_names: Vec::new(),
            files: BTreeMap::new(),
            next_inode: 0,
            capacity: u64::MAX,
            process: Process::new(),
        }
    }

    pub fn after_kill(&mut self) -> Self {
        let mut disk = Self { rng: self.rng.fork(), process: Process::new(), ..self.clone() };
        // Its own inodes, so that the first disk's handles do not keep its files alive.
        let inodes: BTreeMap<u64, Inode> =
            disk.files.keys().map(|no| (**no, Arc::new(**no))).collect();
        let unsynced =
            disk.unsynced_names.iter_mut().flatten().filter_map(|(_, node)| node.as_mut());
        for node in disk.names.values_mut().chain(disk.durable_names.values_mut()).chain(unsynced) {
            if let Node::File(inode) = node {
                *inode = Arc::clone(&inodes[&**inode]);
            }
        }
        disk.files = inodes.into_values().zip(disk.files.into_values()).collect();
        disk
    }

    pub fn after_power_cut(&mut self) -> Self {
        let mut disk = self.after_kill();
        let rng = &mut disk.rng;
        let mut draw = || SurvivalRate([0.0, 0.0, 0.5, 0.9, 1.0][rng.usize(..5)]);
        let (name_rate, sector_rate) = (draw(), draw());
        for change in std::mem::take(&mut disk.unsynced_names) {
            if name_rate.keeps(rng) {
                apply(&mut disk.durable_names, &change);
            }
        }
        let names = disk.durable_names.clone();
        disk.durable_names
            .retain(|path, _| path.ancestors().all(|above| names.contains_key(above)));
        disk.names.clone_from(&disk.durable_names);
        for file in disk.files.values_mut() {
            *file = file.after_power_cut(sector_rate, rng);
        }
        disk
    }

    fn node(&self, path: &Path) -> io::Result<&Node> {
        self.names.get(path).ok_or_else(|| ErrorKind::NotFound.into())
    }

    pub fn inode(&self, path: &Path) -> io::Result<Inode> {
        match self.node(path)? {
            Node::File(inode) => Ok(Arc::clone(inode)),
            Node::Folder => Err(ErrorKind::IsADirectory.into()),
        }
    }

    /// Takes the file's unsynced sectors for clean, whether or not they are written.
    pub fn fail_write_back(&mut self, inode: &Inode) {
        let mut rng = self.rng.fork();
        self.file(inode).fail_sync(&mut rng);
    }

    pub fn file(&mut self, inode: &Inode) -> &mut SimFile {
        self.files.entry(Arc::clone(inode)).or_default()
    }

    pub fn file_at(&mut self, path: &Path) -> io::Result<&mut SimFile> {
        let inode = self.inode(path)?;
        Ok(self.file(&inode))
    }

    pub fn len(&self, path: &Path) -> io::Result<u64> {
        Ok(match self.node(path)? {
            Node::File(inode) => self.files.get(inode).map_or(0, |file| file.cached.len() as u64),
            Node::Folder => 0,
        })
    }

    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let files = self.names.iter().filter(|(_, node)| matches!(node, Node::File(_)));
        files.map(|(path, _)| (path.clone(), self.len(path).unwrap_or(0))).collect()
    }

    /// The bytes that can still be written.
    pub fn free(&self) -> u64 {
        if self.capacity == u64::MAX {
            return u64::MAX;
        }
        self.capacity.saturating_sub(self.files().iter().map(|(_, len)| len).sum())
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.check_folder(dir)?;
        let inside = self.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    pub fn check_folder(&self, dir: &Path) -> io::Result<()> {
        match self.node(dir)? {
            Node::Folder => Ok(()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn link(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.check_folder(path.parent().unwrap_or(path))?;
        self.change(vec![(path.into(), Some(node))]);
        Ok(())
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        self.link(path, Node::Folder)
    }

    /// Opens the file, creating it if need be.
    pub fn create_file(&mut self, path: &Path) -> io::Result<Inode> {
        self.inode(path).or_else(|_| {
            if self.free() == 0 {
                return Err(ErrorKind::StorageFull.into());
            }
            let inode = self.new_inode();
            self.link(path, Node::File(Arc::clone(&inode)))?;
            self.file(&inode);
            Ok(inode)
        })
    }

    /// Makes a durable file with its folders, whatever room there is.
    pub fn put_file(&mut self, path: &Path, content: &[u8]) {
        let inode = self.inode(path).unwrap_or_else(|_| self.new_inode());
        self.file(&inode).tamper(|bytes| content.clone_into(bytes));
        self.unsynced_names.retain(|change| change.iter().all(|(name, _)| name != path));
        let folders = path.ancestors().skip(1).map(|folder| (folder.into(), Some(Node::Folder)));
        let change = folders.chain([(path.into(), Some(Node::File(inode)))]).collect();
        apply(&mut self.names, &change);
        apply(&mut self.durable_names, &change);
    }

    fn new_inode(&mut self) -> Inode {
        self.next_inode += 1;
        Arc::new(self.next_inode)
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.node(from)?;
        // A folder takes along what is in it.
        let moved = self.names.iter().filter_map(|(path, node)| {
            let new = to.components().chain(path.strip_prefix(from).ok()?.components()).collect();
            Some([(path.clone(), None), (new, Some(node.clone()))])
        });
        self.change(moved.flatten().collect());
        Ok(())
    }

    pub fn unlink(&mut self, path: &Path) -> io::Result<()> {
        self.inode(path)?;
        self.change(vec![(path.into(), None)]);
        Ok(())
    }

    fn change(&mut self, change: NameChange) {
        apply(&mut self.names, &change);
        self.unsynced_names.push(change);
    }

    pub fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.check_folder(dir)?;
        let is_inside =
            |change: &mut NameChange| change.iter().any(|(path, _)| path.parent() == Some(dir));
        for change in self.unsynced_names.extract_if(.., is_inside) {
            apply(&mut self.durable_names, &change);
        }
        self.files.retain(|inode, _| Arc::strong_count(inode) > 1);
        Ok(())
    }
}

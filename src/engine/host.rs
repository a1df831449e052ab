//! What a store runs on.

use crate::fs::OsFs;
use crate::fs::dir::Dir;
use crate::types::error::IoContext;
use crate::types::time::{Clock, SystemClock};
use crate::types::{Error, Remote, Result};
use std::path::{self, Component, Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Host {
    pub dir: Dir,
    pub clock: Arc<dyn Clock>,
    /// A simulation has none, and steps the background work itself.
    pub has_threads: bool,
    /// Whether the opener is the one who is making an unfinished copy here.
    pub is_copying: bool,
    /// Whether the store is read from its remote alone. The directory is then only a name.
    pub is_in_bucket: bool,
}

impl Host {
    pub fn real(root: &Path) -> Result<Self> {
        if root.as_os_str().is_empty() {
            return Err(Error::InvalidArgument("the path of a store cannot be empty"));
        }
        let root = path::absolute(root).during("open", root)?;
        let dir = Dir::new(Arc::new(OsFs::for_store(&root)), root);
        Ok(Self {
            dir,
            clock: Arc::new(SystemClock),
            has_threads: true,
            is_copying: false,
            is_in_bucket: false,
        })
    }

    /// For the store in `remote`.
    pub fn in_bucket(self, remote: &Remote) -> Self {
        Self { dir: Dir::new(self.dir.fs, remote.location().into()), is_in_bucket: true, ..self }
    }
}

/// The directory for a copy of the store in `from`.
pub(crate) fn destination(from: &Dir, path: &Path) -> Result<Dir> {
    let root = Host::real(path)?.dir.root;
    if resolve(&root).starts_with(resolve(&from.root)) {
        return Err(Error::InvalidArgument("the directory to copy into must be outside the store"));
    }
    Ok(Dir::new(from.fs.for_copy(&root), root))
}

/// Where a path leads, through links and `..`, once its missing folders are made.
fn resolve(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut place, step| {
        match step {
            Component::ParentDir => drop(place.pop()),
            step => place.push(step),
        }
        place.canonicalize().unwrap_or(place)
    })
}

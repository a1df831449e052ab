//! Whose a store's files are. What another user makes there must stay of use to the owner.

use std::path::Path;
use std::{fs, io};

#[derive(Clone, Copy)]
#[cfg_attr(not(unix), allow(dead_code))]
pub(super) struct Owner {
    user: u32,
    group: u32,
    /// The permissions of the store's files, if it has any yet.
    mode: Option<u32>,
}

#[cfg(unix)]
impl Owner {
    /// That of the store in `root`, or of the directory if it holds none. `None` if that is this
    /// process's user.
    pub fn of(root: &Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let me = rustix::process::geteuid();
        let (found, mode) = match fs::metadata(root.join("checkpoint")) {
            Ok(file) => (file.clone(), Some(file.mode() & 0o666)),
            // For any other user, a new store is their own.
            Err(_) => (fs::metadata(root).ok().filter(|_| me.is_root())?, None),
        };
        Some(Self { user: found.uid(), group: found.gid(), mode })
            .filter(|owner| owner.user != me.as_raw())
    }

    /// A copy that root makes can take the store's place. Another user's copy is their own.
    pub fn of_copy(self) -> Option<Self> {
        rustix::process::geteuid().is_root().then_some(self)
    }

    /// Only root can give a file away. Others give it the group and the permissions through which
    /// they share the store.
    pub fn give(self, file: &fs::File) -> io::Result<()> {
        use std::os::unix::fs::{PermissionsExt, fchown};
        // Where neither works, the file system decides about owners itself.
        drop(
            fchown(file, Some(self.user), Some(self.group))
                .or_else(|_| fchown(file, None, Some(self.group))),
        );
        let searchable = if file.metadata()?.is_dir() { 0o111 } else { 0 };
        let mode = self.mode.map(|mode| fs::Permissions::from_mode(mode | mode >> 2 & searchable));
        drop(mode.map(|mode| file.set_permissions(mode)));
        Ok(())
    }

    /// The owner could have put a link in the new folder's place, so none is followed.
    pub fn give_folder(self, path: &Path) -> io::Result<()> {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.give(&open(path, flags, Mode::empty())?.into())
    }
}

#[cfg(not(unix))]
impl Owner {
    pub fn of(_: &Path) -> Option<Self> {
        None
    }

    pub fn of_copy(self) -> Option<Self> {
        None
    }

    pub fn give(self, _: &fs::File) -> io::Result<()> {
        Ok(())
    }

    pub fn give_folder(self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

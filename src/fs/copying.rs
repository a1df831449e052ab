//! A directory that is being filled with a copy of a store. It is no store until it is finished.

use super::dir::Dir;
use crate::types::Result;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// The directory must be missing or empty.
pub(crate) fn begin(dir: &Dir) -> Result<()> {
    if let (Some(above), Some(name), false) =
        (dir.root.parent(), dir.root.file_name(), dir.exists(&dir.root)?)
    {
        // Without the marker, a new directory would open as an empty store. So it gets its name later.
        let staged = Dir::new(
            Arc::clone(&dir.fs),
            above.join(format!(".{:.100}.unfinished", name.display())),
        );
        staged.create_root()?;
        return mark(&staged).and_then(|()| dir.rename(&staged.root, &dir.root));
    }
    dir.create_root()?;
    dir.check_finished()?;
    if !dir.is_empty() {
        dir.fs.list(&dir.root).during("copy into", &dir.root)?;
        let cause = io::Error::new(ErrorKind::DirectoryNotEmpty, "it must be new or empty");
        return Err(cause).during("copy into", &dir.root);
    }
    // The dot follows a link, which is the caller's own choice here.
    dir.fs.give_dir(&dir.root.join(".")).during("copy into", &dir.root)?;
    mark(dir)
}

fn mark(dir: &Dir) -> Result<()> {
    dir.create(dir.unfinished_marker())?;
    // Sync first: a crash must not leave a part of the copy without the marker.
    fault_point!(CopyMarkerSync, dir.sync_folder(&dir.root)?);
    Ok(())
}

/// All that it holds must be durable.
pub(crate) fn finish(dir: &Dir) -> Result<()> {
    dir.remove(&dir.unfinished_marker())?;
    fault_point!(CopyFinalSync, dir.sync_folder(&dir.root), Ok(()))
}

//! A directory that is being filled with a copy of a store. It is no store until it is finished.

use super::dir::Dir;
use crate::types::Result;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use std::io::{self, ErrorKind};

/// The directory must be missing or empty.
pub(crate) fn begin(dir: &Dir) -> Result<()> {
    dir.create_root()?;
    dir.check_finished()?;
    if !dir.is_empty() {
        dir.fs.list(&dir.root).during("copy into", &dir.root)?;
        let cause = io::Error::new(ErrorKind::DirectoryNotEmpty, "it must be new or empty");
        return Err(cause).during("copy into", &dir.root);
    }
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

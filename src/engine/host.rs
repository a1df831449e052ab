//! What a store runs on.

use crate::disk::dir::Dir;
use crate::error::IoContext;
use crate::fs::OsFs;
use crate::time::{Clock, SystemClock};
use crate::{Error, Result};
use std::path::{self, Path};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Host {
    pub dir: Dir,
    pub clock: Arc<dyn Clock>,
    /// A simulation has none, and steps the background work itself.
    pub has_threads: bool,
    /// Whether the opener is the one who is making an unfinished copy here.
    pub is_copying: bool,
}

impl Host {
    pub fn real(root: &Path) -> Result<Self> {
        if root.as_os_str().is_empty() {
            return Err(Error::InvalidArgument("the path of a store cannot be empty"));
        }
        let dir = Dir { fs: Arc::new(OsFs), root: path::absolute(root).during("open", root)? };
        Ok(Self { dir, clock: Arc::new(SystemClock), has_threads: true, is_copying: false })
    }
}

//! A store and its bucket.

use super::store::Store;
use crate::engine::Host;
use crate::fs::remote_file;
use crate::remote::restore::{RestoreOptions, restore};
use crate::remote::status::RemoteStatus;
use crate::types::{Error, Options, Progress, Remote, Result, Timestamp};
use std::path::Path;
use std::time::Duration;

impl Store {
    /// The remote that it was opened with.
    pub fn remote(&self) -> Option<&Remote> {
        self.engine().options().remote.as_ref()
    }

    /// Waits until the [remote](Options::remote) has every commit so far, so that they survive the
    /// loss of this machine. Calls share their requests, of which there are at most five a second.
    ///
    /// # Errors
    ///
    /// [`Error::Bucket`] once `timeout` has passed, or [`Error::Fenced`]. The commits stand here
    /// either way.
    pub fn wait_remote(&self, timeout: Duration) -> Result<()> {
        self.engine().scheduler().wait_remote(timeout)
    }

    /// How far its bucket is behind. This makes no request. `None` if it has never had a remote.
    pub fn remote_status(&self) -> Result<Option<RemoteStatus>> {
        self.engine().remote_status()
    }
}

impl Options {
    /// Opens the store in the [remote](Self::remote), without a directory and for
    /// [reading only](Self::read_only). It follows the writer with two requests a second.
    pub fn open_remote(&self) -> Result<Store> {
        self.open_remote_on(Host::real(Path::new("/"))?)
    }

    pub(crate) fn open_remote_on(&self, host: Host) -> Result<Store> {
        let remote =
            self.remote.as_ref().ok_or(Error::InvalidArgument("open_remote needs a remote"))?;
        Store::open_on(host.in_bucket(remote), self.clone().read_only())
    }
}

impl Remote {
    /// Makes the store in `into` out of the bucket, as it was after one commit, and returns the time
    /// of that state. The bucket is not changed. If this fails or is interrupted, what it has made does
    /// not open.
    ///
    /// # Errors
    ///
    /// [`Error::NoRestorePoint`] for a time that the bucket does not have, [`Error::NotAStore`] if it
    /// has no store, and [`Error::StoreExists`] if `into` has one.
    pub fn restore(
        &self,
        into: impl AsRef<Path>,
        options: RestoreOptions,
        mut progress: impl FnMut(Progress),
    ) -> Result<Timestamp> {
        restore((self, options), &Host::real(into.as_ref())?.dir, &mut progress)
    }

    /// The [location](Self::location) of the remote that the store in `dir` last wrote to, or was
    /// restored from.
    pub fn location_of(dir: impl AsRef<Path>) -> Result<Option<String>> {
        Ok(remote_file::read(&Host::real(dir.as_ref())?.dir)?.map(|records| records.location))
    }
}

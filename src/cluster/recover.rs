//! Turns a node back into a store, for when its cluster has lost its majority for good.

use super::ending::Ending;
use super::local::{Local, remove_all};
use super::log::options_for;
use super::log_store::LogStore;
use super::machine::Applier;
use crate::engine::Host;
use crate::types::{Error, Options, Result};
use openraft::LogIdOptionExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Where the Raft log is, if `dir` is a node's directory. The log is a store of its own, which
/// [`verify`](crate::verify) checks. It may have commits that the node's store lacks so far.
pub fn raft_log(dir: impl AsRef<Path>) -> Option<PathBuf> {
    Some(Host::real(dir.as_ref()).ok()?.dir.raft_log()).filter(|log| log.exists())
}

/// Makes the stopped node in `dir` a store that belongs to no cluster, and so can found a new one.
/// Returns the number of its last commit.
///
/// It keeps all that the node's Raft log has, confirmed or not. Commits that only other nodes had are
/// lost, even if clients were told of them.
///
/// # Errors
///
/// [`Error::Locked`] while the node is running, and [`Error::Corrupt`] if its store or its log is
/// damaged.
pub fn recover(dir: impl AsRef<Path>) -> Result<u64> {
    let dir = Host::real(dir.as_ref())?.dir;
    if !dir.exists(&dir.raft_log())? {
        return Err(Error::InvalidArgument(
            "it has no Raft log, so it is no cluster's node, or has been recovered already",
        ));
    }
    let (log, state) = LogStore::open(Host::real(&dir.raft_log())?, options_for(u64::MAX), |_| {})?;
    // With this, a full disk is an error rather than something to wait out.
    let ending = Ending::default();
    ending.begin(Error::Closed);
    let (local, position) = (
        Arc::new(Local::open(dir.clone(), Options::new(), ending)?),
        state.unwrap_or_default().position,
    );
    let mut entries = log.read(position.applied.next_index()..u64::MAX)?;
    let mut applier = Applier::new(Arc::clone(&local), position)?;
    entries.try_for_each(|entry| applier.apply(entry?))?;
    let (store, seq) = (local.now().store, local.now().seq());
    store.close().and_then(|()| log.store.close())?;
    // In one step, since a part of a log would pass for damage.
    dir.rename(&dir.raft_log(), &dir.raft().join("recovered"))?;
    dir.sync_folder(&dir.raft())?;
    remove_all(&dir.raft()).map(|()| seq.0)
}

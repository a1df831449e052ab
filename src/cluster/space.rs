//! A node's disk: purging the Raft log, and refusing appends while a majority still has room for
//! acknowledgements and trims.

use super::leader::{hand_over, successors, term_as_leader};
use super::machine::Raft;
use super::shared::{Shared, margin};
use crate::types::numbers::Seq;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(50);
const WARNING_PAUSE: Duration = Duration::from_secs(60);
/// How much of the log stays for a node that is down. One that misses more needs a snapshot.
const MOST_KEPT: u64 = 64 << 20;

/// The size of the disk that `dir` is on.
#[cfg(unix)]
pub(super) fn capacity(dir: &Path) -> u64 {
    let disk = dir.ancestors().find_map(|path| rustix::fs::statvfs(path).ok());
    disk.map(|disk| disk.f_blocks.saturating_mul(disk.f_frsize))
        .filter(|&size| size > 0)
        .unwrap_or(u64::MAX)
}

#[cfg(not(unix))]
pub(super) fn capacity(_: &Path) -> u64 {
    u64::MAX
}

/// Tells the store how many appends it may take, and keeps Raft from electing a node that is stalled.
pub(super) async fn share_room(shared: &Shared, raft: &Raft) -> io::Result<()> {
    loop {
        let (own, now) = (shared.room(), shared.local.now());
        let is_stalled = shared.local.is_stalled.load(Relaxed);
        raft.runtime_config().elect(!is_stalled && !shared.ending.has_begun());
        if let Some(room) = now.tenure.as_ref().and_then(|_| shared.room_of_majority()) {
            now.replication().map_err(io::Error::other)?.set_room(room.min(own));
            // Only with much to gain, or nodes that fill up together would pass the lead around.
            if own == 0
                && room > margin(shared.capacity)
                && let Ok(_alone) = shared.changing.try_lock()
                && let Some(&next) = successors(shared, raft).first()
            {
                drop(hand_over(shared, raft, next).await);
            }
        } else if is_stalled
            && term_as_leader(raft).is_some()
            && let Some(&next) = successors(shared, raft).first()
        {
            // It was elected before it stalled, and can never begin a tenure.
            drop(hand_over(shared, raft, next).await);
        }
        sleep(PAUSE).await;
    }
}

/// Purges the log behind the store. For a node that is catching up, it grows as far as there is room.
pub(super) async fn purge(shared: &Shared, raft: &Raft) -> io::Result<()> {
    loop {
        sleep(PAUSE).await;
        let (room, bytes) = (shared.room(), shared.log.bytes());
        let kept = (shared.capacity / 32).min(MOST_KEPT).min(room);
        let Some(last) = shared.log.purge_point(kept).filter(|_| bytes > kept + kept / 2) else {
            continue;
        };
        let metrics = raft.metrics().borrow_watched().clone();
        let is_following = |id| shared.status_of(id).is_some_and(|status| !status.is_stalled);
        let followers = metrics
            .replication
            .iter()
            .flatten()
            .filter(|(id, _)| bytes < room && is_following(**id));
        let end = followers.map(|(_, matched)| matched.next_index()).fold(last + 1, u64::min);
        // Even while a follower holds the log back, since a restart reads all that follows into memory.
        if last >= metrics.snapshot.next_index() && metrics.last_applied > metrics.snapshot {
            raft.trigger().snapshot().await.map_err(io::Error::other)?;
        }
        if end > metrics.purged.next_index() {
            raft.trigger().purge_log(end - 1).await.map_err(io::Error::other)?;
        }
    }
}

/// While the node is short of space, gives back what trims have freed without waiting for the usual time.
pub(super) async fn reclaim(shared: &Arc<Shared>) -> io::Result<()> {
    let (mut reclaimed, mut warned_at) = (None::<(Seq, u64)>, None::<Instant>);
    loop {
        let (node, now, is_short) =
            (Arc::clone(shared), shared.local.now(), shared.room() < margin(shared.capacity) / 4);
        if is_short && warned_at.is_none_or(|at| at.elapsed() > WARNING_PAUSE) {
            warned_at = Some(Instant::now());
            tracing::warn!("this node is running short of disk space, so appends may be refused");
        }
        let state = Some((now.seq(), shared.log.bytes()));
        let has_changed = is_short && std::mem::replace(&mut reclaimed, state) != state;
        let work = move || {
            let scheduler = now.store.engine().scheduler();
            if now.tenure.is_some() && node.local.options.evict_oldest {
                scheduler.evict();
            }
            if has_changed {
                node.log.disk().store.engine().scheduler().make_room();
                scheduler.make_room();
            } else if !is_short && let Err(error) = node.log.hold_reserve(margin(node.capacity) / 8)
            {
                tracing::debug!(%error, "cannot hold disk space in reserve for the Raft log");
            }
        };
        spawn_blocking(work).await?;
        sleep(2 * PAUSE).await;
    }
}

//! A node's life, on its own thread: joining, starting Raft and the tasks beside it, and stopping.

use super::machine::{Machine, Raft};
use super::network::Network;
use super::shared::Shared;
use super::{formation, leader, peers, scrub, service, space};
use crate::types::error::IoContext;
use crate::types::{Error, Result};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// A follower stands for election 1,050 to 1,400 ms after it has last heard the leader.
fn config() -> Config {
    Config {
        heartbeat_interval: 100,
        election_timeout_min: 350,
        election_timeout_max: 700,
        // A leader that is heard and hears nothing must fall silent, or nobody would replace it.
        quorum_loss_probe_interval: Some(1500),
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // Damage to a follower's last frame passes for a torn tail, which must not stop its leader.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A large store takes any time. A node that has stopped answering is given up much sooner.
        install_snapshot_timeout: 30 * 24 * 3600 * 1000,
        backoff: Some("50ms 100ms ...200ms".into()),
        ..Config::default()
    }
}

/// Returns only when something has failed.
async fn take_part(shared: &Arc<Shared>) -> io::Result<()> {
    let is_founder = formation::join(shared).await?;
    let machine =
        Machine::new(Arc::clone(&shared.local), shared.log.clone(), shared.ending.clone());
    let (machine, network) = (shared.ending.if_failed(machine)?, Network(Arc::downgrade(shared)));
    let raft =
        Raft::new(shared.id(), config().into(), network, shared.log.clone(), machine.clone());
    let raft = &raft.await.map_err(io::Error::other)?;
    drop(shared.raft.set(raft.clone()));
    if is_founder {
        raft.trigger().elect(false).await.map_err(io::Error::other)?;
    }
    let stopped = async {
        let mut metrics = raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        raft.metrics().borrow_watched().running_state.clone().map_err(io::Error::other)
    };
    let mut work = pin!(async {
        tokio::select! {
            ended = leader::run(shared, raft, &machine) => ended,
            ended = space::share_room(shared, raft) => ended,
            ended = space::purge(shared, raft) => ended,
            ended = space::reclaim(shared) => ended,
            ended = stopped => ended,
        }
    });
    let leave = async {
        shared.ending.reason().await;
        let successor = leader::successors(shared, raft).first().copied();
        if let Some(next) = successor.filter(|_| shared.local.now().tenure.is_some())
            && let Err(error) = leader::hand_over(shared, raft, next).await
        {
            tracing::warn!(%error, "cannot hand the lead over");
        }
        Ok(())
    };
    let ended = tokio::select! {
        ended = &mut work => ended,
        left = leave => left,
    };
    shared
        .ending
        .begin(ended.during("replicate", &shared.local.dir.root).err().unwrap_or(Error::Closed));
    let followed = machine.follow().await;
    drop(raft.shutdown().await);
    followed
}

/// Returns once the node has stopped taking part, and tells why unless it was asked to.
pub(super) async fn run(shared: Arc<Shared>, listener: std::net::TcpListener) -> Result<()> {
    let (root, mut tasks) = (&shared.local.dir.root, JoinSet::new());
    let listener = TcpListener::from_std(listener).during("listen for the nodes of", root)?;
    tasks.spawn(service::run(Arc::clone(&shared), listener));
    tasks.spawn(peers::run(Arc::clone(&shared)));
    let checked = Arc::clone(&shared);
    tasks
        .spawn(async move { drop(tokio::try_join!(scrub::run(&checked), scrub::watch(&checked))) });
    let before_joining = async {
        shared.ending.reason().await;
        if shared.raft.initialized() { std::future::pending().await } else { Ok(()) }
    };
    let ended = tokio::select! {
        ended = take_part(&shared) => ended,
        ended = before_joining => ended,
    };
    shared.ending.begin(ended.during("replicate", root).err().unwrap_or(Error::Closed));
    tasks.shutdown().await;
    let reason = shared.ending.reason().await;
    if let Error::Corrupt { .. } = reason {
        // Opening reads no segment, so a restart would not find it at once.
        drop(shared.log.update(|state| state.damage = Some(reason.to_string())).await);
    }
    if matches!(reason, Error::Closed) { Ok(()) } else { Err(reason) }
}

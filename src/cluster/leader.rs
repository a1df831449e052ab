//! A node's time as the leader: beginning it, proposing its commits, and ending it.

use super::local::Serving;
use super::machine::{Machine, Raft};
use super::shared::Shared;
use super::types::{NodeId, Part, Term};
use crate::journal::Commits;
use crate::types::numbers::WriterId;
use bytes::Bytes;
use futures_util::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, LogIdOptionExt, ServerState};
use std::future::poll_fn;
use std::io;
use std::time::Duration;
use tokio::time::{self, sleep, timeout};

/// A larger proposal is split, so that no entry holds up a follower for long.
const PART_BYTES: usize = 1 << 20;
/// A leader that has not heard from a majority for this long gives its clients an error.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(2);
/// Likewise if a majority answers and takes no entry, as when it needs a snapshot or has a full disk.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(4);
const CHECK_PAUSE: Duration = Duration::from_millis(20);
/// For the commits that are under way when it hands over, and then for the next leader.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const HANDOVER_TIME: Duration = Duration::from_secs(3);

/// The term in which Raft has it lead, with a majority that answers.
pub(super) fn term_as_leader(raft: &Raft) -> Option<Term> {
    let metrics = raft.metrics();
    let metrics = metrics.borrow_watched();
    let is_heard = metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT)
        || metrics.membership_config.voter_ids().eq([metrics.id]);
    (metrics.state == ServerState::Leader && is_heard).then_some(Term(metrics.current_term))
}

async fn until(is_true: impl Fn() -> bool) {
    while !is_true() {
        sleep(CHECK_PAUSE).await;
    }
}

/// Returns once commits have waited for long, with no part of them confirmed.
async fn until_stuck(raft: &Raft, serving: &Serving) {
    let applied = || raft.data_metrics().borrow_watched().last_applied;
    let is_waiting = || serving.replication().is_ok_and(|own| own.confirmed() < serving.seq());
    let (mut seen, mut since) = (applied(), time::Instant::now());
    while since.elapsed() < PROGRESS_TIMEOUT {
        sleep(PROGRESS_TIMEOUT / 20).await;
        if std::mem::replace(&mut seen, applied()) != seen || !is_waiting() {
            since = time::Instant::now();
        }
    }
}

/// Returns only when the node fails.
pub(super) async fn run(shared: &Shared, raft: &Raft, machine: &Machine) -> io::Result<()> {
    let cluster = shared.log.state().cluster.map_or(0, |cluster| cluster.0);
    let mut count = 0;
    loop {
        sleep(CHECK_PAUSE).await;
        let Some(term) = term_as_leader(raft).filter(|_| !*shared.is_yielding.borrow()) else {
            continue;
        };
        let lost = || until(|| term_as_leader(raft) != Some(term));
        // Once this is applied, so is all that any leader has confirmed or this one has proposed.
        let blank = tokio::select! {
            Ok(written) = raft.write_blank() => written.log_id,
            () = sleep(QUORUM_TIMEOUT) => continue,
        };
        count += 1;
        let room = shared.room_of_majority().unwrap_or(u64::MAX).min(shared.room());
        machine
            .lead(blank, WriterId::of_leader(cluster, blank.leader_id.term, count), room)
            .await?;
        let serving = shared.local.now();
        if serving.tenure.is_none() {
            continue;
        }
        shared.find_leader();
        tracing::info!(term = term.0, "this node leads the cluster");
        tokio::select! {
            proposed = keep_proposing(raft, &serving, Term(blank.leader_id.term)) => proposed?,
            drained = drain_when_yielding(shared, &serving) => drained?,
            () = lost() => tracing::warn!(term = term.0, "this node has lost the lead"),
            () = until_stuck(raft, &serving) => tracing::warn!("no writes are taken until a majority has caught up"),
        }
        machine.follow().await?;
        shared.find_leader();
    }
}

/// One proposal is under way at a time, and the commits that are made meanwhile share the next.
async fn keep_proposing(raft: &Raft, serving: &Serving, term: Term) -> io::Result<()> {
    let replication = serving.replication().map_err(io::Error::other)?;
    loop {
        let Some(Commits { after, last, bytes }) =
            serving.store.engine().journal().take_unproposed()
        else {
            poll_fn(|context| replication.poll_wanted(context.waker())).await;
            continue;
        };
        let bytes = Bytes::from(bytes);
        let part = |start: usize| {
            let end = bytes.len().min(start + PART_BYTES);
            Part {
                term,
                after,
                offset: start as u64,
                is_last: end == bytes.len(),
                bytes: bytes.slice(start..end),
            }
        };
        // Raft refuses it while the majority is late. Proposing it twice does no harm.
        loop {
            let parts = Vec::from_iter((0..bytes.len()).step_by(PART_BYTES).map(part));
            raft.client_write_many(parts, Default::default())
                .await
                .map_err(io::Error::other)?
                .count()
                .await;
            if replication.confirmed() >= last {
                break;
            }
            sleep(CHECK_PAUSE).await;
        }
    }
}

async fn drain_when_yielding(shared: &Shared, serving: &Serving) -> io::Result<()> {
    drop(shared.is_yielding.subscribe().wait_for(|&is_yielding| is_yielding).await);
    let (store, replication) =
        (serving.store.clone(), serving.replication().map_err(io::Error::other)?);
    // A transaction may hold the state lock.
    tokio::task::spawn_blocking(move || store.engine().commits().set_leading(false)).await?;
    drop(
        timeout(DRAIN_TIME, poll_fn(|context| replication.poll(serving.seq(), context.waker())))
            .await,
    );
    Ok(())
}

/// The voters that could lead now, with the one that is furthest along first.
pub(super) fn successors(shared: &Shared, raft: &Raft) -> Vec<NodeId> {
    let matched = raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
    let rank = |id: NodeId| {
        let status =
            shared.status_of(id).filter(|status| id != shared.id() && !status.is_stalled)?;
        Some((status.room > 0, matched.get(&id)?.as_ref().map(|last| last.index)?, id))
    };
    let mut ranked = Vec::from_iter(shared.members().voter_ids().filter_map(rank));
    ranked.sort_unstable();
    ranked.into_iter().rev().map(|(.., id)| id).collect()
}

/// Whether `node` has all that the log had at `index`.
pub(super) fn has_matched(raft: &Raft, node: NodeId, index: u64) -> bool {
    let metrics = raft.data_metrics();
    let metrics = metrics.borrow_watched();
    metrics
        .replication
        .as_ref()
        .and_then(|all| all.get(&node))
        .is_some_and(|last| last.next_index() > index)
}

/// Stops taking writes, lets those under way finish, and has `to` elected. The node leads again if
/// that fails, unless it is stopping.
pub(super) async fn hand_over(shared: &Shared, raft: &Raft, to: NodeId) -> io::Result<()> {
    tracing::info!(to = to.0, "handing the lead over");
    shared.is_yielding.send_replace(true);
    let handed = timeout(DRAIN_TIME + HANDOVER_TIME, async {
        drop(shared.local.serving.subscribe().wait_for(|serving| serving.tenure.is_none()).await);
        raft.trigger().transfer_leader(to).await.map_err(io::Error::other)?;
        let mut leader = shared.leader.subscribe();
        let next = leader
            .wait_for(|leader| leader.as_ref().is_some_and(|leader| leader.id != shared.id()));
        Ok(next.await.map_err(io::Error::other)?.as_ref().is_some_and(|leader| leader.id == to))
    });
    let handed = handed.await.unwrap_or(Ok(false));
    shared.is_yielding.send_replace(shared.ending.has_begun());
    handed.and_then(|is_done| {
        is_done.then_some(()).ok_or(io::Error::other(format!("node {to} has not taken the lead")))
    })
}

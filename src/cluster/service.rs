//! Answers the other nodes.

use super::connection::Connection;
use super::machine::Raft;
use super::message::{Hello, Request, Response, VERSION};
use super::shared::Shared;
use super::snapshot;
use super::types::Types;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Strangers can take only so many descriptors, for so long.
const MOST_HANDSHAKES: usize = 64;
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// A node that has been cut off leaves connections behind.
const IDLE_TIME: Duration = Duration::from_secs(600);
/// openraft reads all entries that wait to be applied into memory.
const MOST_UNAPPLIED: u64 = 64;
const LOG_PAUSE: Duration = Duration::from_secs(30);

struct Service {
    shared: Arc<Shared>,
    handshakes: Semaphore,
    snapshots: snapshot::Receiver,
    logged_at: Mutex<Option<Instant>>,
}

pub(super) async fn run(shared: Arc<Shared>, listener: TcpListener) {
    let (handshakes, (snapshots, logged_at)) =
        (Semaphore::new(MOST_HANDSHAKES), Default::default());
    let service = Arc::new(Service { shared, handshakes, snapshots, logged_at });
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((socket, _)) => drop(connections.spawn(Arc::clone(&service).serve(socket))),
            // It is usually out of descriptors, which trying at once would not mend.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

impl Service {
    async fn serve(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let (address, turn) =
            (socket.peer_addr()?, self.handshakes.try_acquire().map_err(io::Error::other)?);
        let service = Arc::clone(&self);
        let accept =
            self.shared.credentials.accept(socket, async move |hello| service.admit(hello).await);
        let (mut connection, hello) =
            timeout(HANDSHAKE_TIME, accept).await?.inspect_err(|error| {
                // Health checks connect, and leave at once.
                let mut logged_at = self.logged_at.lock();
                let is_refusal = matches!(
                    error.kind(),
                    io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData
                );
                if is_refusal && logged_at.is_none_or(|at| at.elapsed() > LOG_PAUSE) {
                    *logged_at = Some(Instant::now());
                    tracing::error!(%address, %error, "refused a node");
                }
            })?;
        drop(turn);
        loop {
            let response = match timeout(IDLE_TIME, connection.receive()).await?? {
                Request::Status => Ok(Response::Status(self.shared.status())),
                _ if hello.cluster.is_none() || hello.disk.is_none() => {
                    Err(io::Error::other("only a member may ask that"))
                }
                request => {
                    self.answer(self.shared.raft.wait().await, request, &mut connection).await
                }
            };
            let response = response.unwrap_or_else(|error| Response::Refused(error.to_string()));
            connection.send(&response).await?;
        }
    }

    /// A node that belongs to no cluster joins the first that names its disk as a member's.
    async fn admit(&self, hello: &Hello) -> Result<(), String> {
        let Shared { options, log, local, .. } = &*self.shared;
        let (state, node) = (log.state(), options.node);
        if hello.version != VERSION {
            Err(format!(
                "node {node} speaks version {VERSION} of the protocol, not {}",
                hello.version
            ))
        } else if hello.to != node {
            Err(format!("node {node} is at that address, not node {}", hello.to))
        } else if hello.name != options.name {
            Err(format!(
                "node {node} has the cluster name {:?}, not {:?}",
                options.name, hello.name
            ))
        } else if hello.cluster.zip(state.cluster).is_some_and(|(its, own)| its != own) {
            Err(format!("nodes {} and {node} belong to different clusters", hello.from))
        } else if hello.disk.is_some_and(|disk| disk != state.disk) {
            Err(format!("node {node} has lost its Raft log; remove it, and add it under a new ID"))
        } else if state.cluster.is_some() || hello.cluster.is_none() || hello.disk.is_none() {
            Ok(())
        } else if local.now().seq().0 > 0 {
            Err(format!("node {node} has a store of its own, which joining would replace"))
        } else {
            log.update(|state| state.cluster = hello.cluster)
                .await
                .map_err(|error| error.to_string())
        }
    }

    async fn answer(
        &self,
        raft: &Raft,
        request: Request,
        connection: &mut Connection,
    ) -> io::Result<Response> {
        match request {
            Request::Status => Ok(Response::Status(self.shared.status())),
            Request::Append(request) => self.append(raft, request).await,
            Request::Vote(request) => {
                raft.vote(request).await.map(Response::Vote).map_err(io::Error::other)
            }
            Request::PreVote(request) => {
                raft.pre_vote(request).await.map(Response::Vote).map_err(io::Error::other)
            }
            Request::Transfer(vote, to, last) => {
                let taken = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, to, last));
                taken
                    .await
                    .map_err(io::Error::other)?
                    .map(|()| Response::Done)
                    .map_err(io::Error::other)
            }
            Request::Snapshot(vote, position) => {
                self.check_not_stalled()?;
                self.snapshots.receive((&self.shared, raft), connection, (vote, position)).await
            }
        }
    }

    fn check_not_stalled(&self) -> io::Result<()> {
        match self.shared.local.is_stalled.load(Relaxed) {
            true => Err(io::Error::other("its disk is full")),
            false => Ok(()),
        }
    }

    async fn append(
        &self,
        raft: &Raft,
        request: AppendEntriesRequest<Types>,
    ) -> io::Result<Response> {
        let unapplied = || {
            let metrics = raft.data_metrics();
            let metrics = metrics.borrow_watched();
            metrics.local_committed.next_index().saturating_sub(metrics.last_applied.next_index())
        };
        while !request.entries.is_empty()
            && self.check_not_stalled().map(|()| unapplied())? > MOST_UNAPPLIED
        {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(match raft.append_entries(request).await.map_err(io::Error::other)? {
            Ok(last) => Response::Appended(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Response::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Response::Voted(vote),
        })
    }
}

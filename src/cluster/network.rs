//! Requests to another node.

use super::connection::Connection;
use super::machine::SnapshotData;
use super::message::{Request, Response, Status};
use super::shared::{Shared, Target};
use super::snapshot;
use super::types::{Member, NodeId, Types, Vote};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// For a request that has no entries, with connecting.
const TIMEOUT: Duration = Duration::from_secs(1);
/// For one that has. It is given up sooner if the node stops answering others.
const APPEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Network(pub Weak<Shared>);

/// It connects when it has to.
pub(super) struct Client {
    shared: Weak<Shared>,
    pub target: Target,
    connection: Option<Connection>,
}

pub(super) fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its answer does not fit the request")
}

/// Fails once the node has not answered for its status, for a while.
async fn while_reachable<T>(
    shared: &Shared,
    node: NodeId,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let gone = async {
        tokio::time::sleep(TIMEOUT).await;
        while shared.status_of(node).is_some() {
            tokio::time::sleep(TIMEOUT / 4).await;
        }
    };
    tokio::select! {
        done = work => done,
        () = gone => Err(io::ErrorKind::TimedOut.into()),
    }
}

impl Client {
    pub fn new(shared: &Arc<Shared>, target: Target) -> Self {
        Self { shared: Arc::downgrade(shared), target, connection: None }
    }

    fn shared(&self) -> io::Result<Arc<Shared>> {
        self.shared.upgrade().ok_or_else(|| io::Error::other("the node has stopped"))
    }

    async fn call(&mut self, request: Request, timeout: Duration) -> io::Result<Response> {
        let call = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.shared()?.connect(&self.target).await?,
            };
            connection.send(&request).await?;
            connection.response().await.inspect(|_| self.connection = Some(connection))
        };
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
        tokio::time::timeout(timeout, call).await.map_err(late)?
    }

    pub async fn status(&mut self) -> io::Result<Status> {
        match self.call(Request::Status, TIMEOUT).await? {
            Response::Status(status) => Ok(status),
            _ => Err(unexpected()),
        }
    }

    async fn ask_for_vote(
        &mut self,
        request: Request,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request, TIMEOUT).await.map_err(unreachable)? {
            Response::Vote(response) => Ok(response),
            _ => Err(unreachable(unexpected()).into()),
        }
    }
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Client {
        let recorded = Target { id, address: member.address.clone(), disk: Some(member.disk) };
        let listed =
            self.0.upgrade().map(|shared| shared.target(id, &member.address, recorded.disk));
        Client { shared: self.0.clone(), target: listed.unwrap_or(recorded), connection: None }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (shared, node) = (self.shared().map_err(unreachable)?, self.target.id);
        let timeout = if request.entries.is_empty() { TIMEOUT } else { APPEND_TIMEOUT };
        let call = self.call(Request::Append(request), timeout);
        match while_reachable(&shared, node, call).await.map_err(unreachable)? {
            Response::Appended(last) => Ok(Ok(last)),
            Response::Conflict(log_id, hint) => {
                Ok(Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) }))
            }
            Response::Voted(vote) => Ok(Err(AppendError::HigherVote(vote))),
            _ => Err(unreachable(unexpected()).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::Vote(request)).await
    }

    /// The default would grant every one.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, to, last) =
            (*request.from_leader(), *request.to_node_id(), request.last_log_id());
        self.call(Request::Transfer(vote, to, last.copied()), TIMEOUT)
            .await
            .map_err(unreachable)?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (shared, to) = (self.shared().map_err(unreachable)?, &self.target);
        let send = snapshot::send(&shared, to, (vote, snapshot.snapshot.position));
        tokio::select! {
            sent = while_reachable(&shared, to.id, send) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
            closed = cancelled => Err(closed.into()),
        }
    }
}

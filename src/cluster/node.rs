//! The handle of a running node.

use super::connection::Credentials;
use super::ending::Ending;
use super::local::Local;
use super::log::{self, Log};
use super::members::Change;
use super::options::{ClusterOptions, invalid, split_address};
use super::round::Round;
use super::shared::{Leader, Shared};
use super::status::ClusterStatus;
use super::types::NodeId;
use super::{space, supervisor};
use crate::api::store::Store;
use crate::engine::Host;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::types::{Durability, Error, Options};
use parking_lot::Mutex;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, io};
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

/// One node of a cluster, which runs on threads of its own. Clones share it. It stops when the last of
/// them is dropped, or on [`close`](Self::close).
#[derive(Clone)]
pub struct Node(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    runtime: Handle,
    /// Its sender is dropped once the node has stopped taking part.
    is_running: watch::Receiver<()>,
    thread: Mutex<Option<JoinHandle<io::Result<()>>>>,
}

fn check(options: &Options) -> io::Result<()> {
    options.validate().map_err(io::Error::other)?;
    Err(invalid(if options.read_only {
        "a cluster's node cannot be read-only"
    } else if options.durability != Durability::Always || options.map_journal {
        "a cluster always syncs a commit before its reply, so its durability cannot be set"
    } else if options.remote.as_ref().is_some_and(|remote| remote.local_bytes.is_some()) {
        "a cluster's nodes keep all segments, so their local bytes cannot be bounded"
    } else {
        return Ok(());
    }))
}

/// Whether it is a plain store with cold segments. Later leaders would sweep those from the bucket.
fn is_partly_cold(dir: &Dir) -> Result<bool, Error> {
    Ok(dir.exists(&dir.remote_file())?
        && !dir.exists(&dir.raft_log())?
        && Options::new().read_only().open(&dir.root)?.stats()?.cold_bytes > 0)
}

fn open(
    path: &Path,
    options: Options,
    cluster: ClusterOptions,
    credentials: Credentials,
) -> io::Result<Shared> {
    let (dir, ending) = (Host::real(path).map_err(io::Error::other)?.dir, Ending::default());
    let capacity = space::capacity(&dir.root).min(options.max_disk_bytes.unwrap_or(u64::MAX));
    if is_partly_cold(&dir).map_err(io::Error::other)? {
        return Err(invalid(
            "some of this store's segments are only in its bucket, and a cluster's nodes keep them all: \
             found the cluster from a backup, or from `restore --full`",
        ));
    }
    let open_log = || {
        if options.existing_only && !dir.exists(&dir.raft_log())? {
            dir.check_is_store()?;
        }
        // A store that is in use, or is a part of a copy, must not become a node's.
        dir.create_root()?;
        let _lock = dir.lock(Mode::Create)?;
        dir.check_finished()?;
        Log::open(&dir, cluster.node, log::options_for(capacity), ending.clone())
    };
    let log = open_log().map_err(io::Error::other)?;
    let (state, shown) = (log.state(), dir.root.display().to_string());
    if let Some(damage) = state.damage {
        return Err(io::Error::other(format!(
            "this node has met damage, and must be replaced: {damage}"
        )));
    } else if state.node != cluster.node {
        return Err(invalid(format!("{shown} is the directory of node {}", state.node)));
    }
    Ok(Shared {
        local: Arc::new(Local::open(dir, options, ending.clone()).map_err(io::Error::other)?),
        options: cluster,
        credentials,
        log,
        ending,
        capacity,
        raft: Default::default(),
        client: Default::default(),
        peers: Default::default(),
        leader: Default::default(),
        is_yielding: Default::default(),
        changing: Default::default(),
    })
}

impl Node {
    /// Opens or creates the node in `dir`, and starts it. A store that is there becomes that of a new
    /// cluster. Until the node has found its leader, its server gives clients an error.
    pub fn start(
        dir: impl AsRef<Path>,
        options: Options,
        cluster: ClusterOptions,
    ) -> io::Result<Self> {
        Self::start_in(dir.as_ref(), options, cluster)
    }

    /// Not generic, or each program that starts a node would compile all of openraft's tasks again.
    #[inline(never)]
    fn start_in(dir: &Path, options: Options, cluster: ClusterOptions) -> io::Result<Self> {
        cluster.check().and_then(|()| check(&options))?;
        let credentials = Credentials::load(&cluster)?;
        let own = cluster.address_of(cluster.node).unwrap_or_default();
        let address = cluster.bind.map_or(own.into(), |bind| bind.to_string());
        let listener = TcpListener::bind(&address).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot listen on {address} for the other nodes: {error}"),
            )
        })?;
        listener.set_nonblocking(true)?;
        let shared = Arc::new(open(dir, options, cluster, credentials)?);
        let runtime =
            Builder::new_current_thread().enable_all().thread_name("streamlog-apply").build()?;
        let (handle, node, (running, is_running)) =
            (runtime.handle().clone(), Arc::clone(&shared), watch::channel(()));
        let thread = thread::Builder::new().name("streamlog-raft".into()).spawn(move || {
            let ended = runtime.block_on(supervisor::run(Arc::clone(&node), listener));
            drop((running, runtime));
            let closed = [&node.local.now().store, &node.log.disk().store].map(Store::close);
            closed.into_iter().fold(ended, Result::and).map_err(io::Error::other)
        })?;
        Ok(Self(Arc::new(Running {
            shared,
            runtime: handle,
            is_running,
            thread: Mutex::new(Some(thread)),
        })))
    }

    /// Its store as it is now, for looking at. Only the leader's takes writes, and reads are not
    /// linearizable as they are through its server. The node may close and replace it at any time.
    pub fn store(&self) -> Store {
        self.0.shared.local.now().store
    }

    /// What it knows of the cluster. This asks no other node.
    pub fn status(&self) -> ClusterStatus {
        ClusterStatus::of(&self.0.shared)
    }

    /// On the node's own runtime, so that a caller who leaves does not stop it half way.
    async fn change<F>(&self, change: impl FnOnce(Arc<Shared>) -> F) -> io::Result<()>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let done = self.0.runtime.spawn(change(Arc::clone(&self.0.shared))).await;
        done.map_err(|_| io::Error::other("the outcome is unknown, since the node has stopped"))?
    }

    /// Makes the node at `address` a member, and returns once it has caught up and has a vote. It must
    /// be running, on an empty directory.
    ///
    /// # Errors
    ///
    /// Like the other changes, this fails with [`Error::ReadOnly`] inside unless this node leads.
    pub async fn add(&self, node_id: u64, address: impl Into<String>) -> io::Result<()> {
        let address = address.into();
        self.change(async move |node| {
            Change::begin(&node).await?.add(NodeId(node_id), address).await
        })
        .await
    }

    /// Takes a node out of the cluster, whether it is up or not. A leader that is asked to remove itself
    /// hands over, and fails so that the next one is asked.
    pub async fn remove(&self, node_id: u64) -> io::Result<()> {
        self.change(async move |node| Change::begin(&node).await?.remove(NodeId(node_id)).await)
            .await
    }

    /// Hands the lead to that node, or with `None` to the one that is furthest along.
    pub async fn transfer(&self, node_id: Option<u64>) -> io::Result<()> {
        self.change(async move |node| {
            Change::begin(&node).await?.transfer(node_id.map(NodeId)).await
        })
        .await
    }

    /// Stops the node, after a leader has handed over, and closes its store. If it has stopped by
    /// itself, as for damage, this tells why.
    pub fn close(&self) -> io::Result<()> {
        self.0.close()
    }
}

/// For its server.
impl Node {
    pub(crate) fn begin_round(&self) -> Round {
        Round::begin(Arc::clone(&self.0.shared))
    }

    /// Tells it where its server listens.
    pub(crate) fn serve_at(&self, address: SocketAddr) {
        let Shared { options, client, .. } = &*self.0.shared;
        let own = options.address_of(options.node).and_then(|own| own.rsplit_once(':'));
        let on_own_host = own
            .filter(|_| address.ip().is_unspecified())
            .map(|(host, _)| format!("{host}:{}", address.port()));
        client.get_or_init(|| {
            options.advertised.clone().or(on_own_host).unwrap_or(address.to_string())
        });
        self.0.shared.find_leader();
    }

    pub(crate) fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.0.shared.leader.subscribe()
    }

    pub(crate) fn split_address(address: &str) -> (&str, u16) {
        split_address(address).unwrap_or((address, 0))
    }

    pub(crate) fn begin_stopping(&self) {
        self.0.shared.ending.begin(Error::Closed);
    }

    pub(crate) async fn stopped(&self) {
        _ = self.0.is_running.clone().changed().await;
    }
}

impl Running {
    fn close(&self) -> io::Result<()> {
        self.shared.ending.begin(Error::Closed);
        let mut thread = self.thread.lock();
        let panicked = |_| Err(io::Error::other(Error::Internal("the node's thread panicked")));
        thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the node has failed");
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.0.shared.options).finish()
    }
}

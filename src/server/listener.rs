//! Listening, and a task for each connection.

use super::acl::Users;
use super::clients::Addresses;
use super::connection::{Connection, hang_up};
use super::handle::ServerHandle;
use super::options::ServerOptions;
use super::session::Session;
use super::shared::{Backend, Shared};
use super::tls::Tls;
use super::transport::Socket;
use super::{commands, roster};
use crate::Store;
use socket2::{SockRef, TcpKeepalive};
use std::fmt;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};

/// Finds clients whose machines have gone, as Redis does by default.
const KEEPALIVE: Duration = Duration::from_secs(300);
const BACKLOG: u32 = 1024;
/// Connections beyond the limit that may be open while they are told so.
const MAX_LINGERING: usize = 32;

/// A Redis-compatible server whose sockets are bound, and which is ready to [`run`](Self::run).
pub struct Server {
    shared: Arc<Shared>,
    /// Each with whether it is for TLS.
    tcp: Vec<(TcpListener, bool)>,
    unix: Option<unix::Listener>,
}

fn failed_to_listen(on: impl fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot listen on {on}: {error}"))
}

fn listen(address: SocketAddr, is_alone: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    if address.is_ipv6() && !is_alone {
        // Or `::` would take the port from `0.0.0.0`.
        SockRef::from(&socket).set_only_v6(true)?;
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn prepare_backup_dir(dir: &Path, store: &Store) -> io::Result<()> {
    let checked = store.check_backup_dir(dir).map_err(io::Error::other);
    let why = |error: io::Error| format!("cannot keep backups in {}: {error}", dir.display());
    checked
        .and_then(|()| std::fs::create_dir_all(dir))
        .map_err(|error| io::Error::new(error.kind(), why(error)))
}

impl Server {
    /// Checks the options, and the files of users and certificates that they name, as
    /// [`bind`](Self::bind) will.
    pub fn check(options: &ServerOptions) -> io::Result<()> {
        options.check()?;
        roster::load(options, &commands::labels())?;
        options.tls.iter().try_for_each(Tls::check)
    }

    /// Checks the options and binds the sockets. Clients that connect wait for [`run`](Self::run).
    pub async fn bind(store: Store, options: ServerOptions) -> io::Result<Self> {
        Self::bind_to(Backend::Store(store), options).await
    }

    /// Like [`bind`](Self::bind), for a cluster's node. When this server is shut down it stops the
    /// node, and it ends when the node stops.
    #[cfg(feature = "cluster")]
    pub async fn bind_node(node: crate::cluster::Node, options: ServerOptions) -> io::Result<Self> {
        if !options.has_plain_tcp && options.tls.is_none() {
            return Err(io::Error::other(
                "clients find a cluster's leader by TCP, so it needs a port",
            ));
        }
        let server = Self::bind_to(Backend::Node(node.clone()), options).await?;
        // Clients take one way to all nodes, so those that can use plain TCP get its port.
        node.serve_at(
            server
                .tls_addr()
                .filter(|_| server.local_addr().port() == 0)
                .unwrap_or(server.local_addr()),
        );
        Ok(server)
    }

    async fn bind_to(backend: Backend, mut options: ServerOptions) -> io::Result<Self> {
        options.check()?;
        let labels = commands::labels();
        let users = roster::load(&options, &labels)?;
        options.backup_dir.iter().try_for_each(|dir| prepare_backup_dir(dir, &backend.store()))?;
        let (tls, mut tcp) = (options.tls.as_ref().map(Tls::load).transpose()?, Vec::new());
        options.port = if options.has_plain_tcp { options.port } else { 0 };
        let plain = options.has_plain_tcp.then_some((&mut options.port, false));
        for (port, is_tls) in
            plain.into_iter().chain(options.tls.as_mut().map(|tls| (&mut tls.port, true)))
        {
            for &address in &options.addresses {
                let address = SocketAddr::new(address, *port);
                let listener = listen(address, options.addresses.len() == 1)
                    .map_err(failed_to_listen(address))?;
                *port = listener.local_addr()?.port();
                tcp.push((listener, is_tls));
            }
        }
        let unix = match &options.unix_socket {
            Some(path) => {
                Some(unix::Listener::bind(path).await.map_err(failed_to_listen(path.display()))?)
            }
            None => None,
        };
        Ok(Self {
            shared: Arc::new(Shared { tls, ..Shared::new(backend, options, labels, users) }),
            tcp,
            unix,
        })
    }

    /// The first address at which it takes plain TCP. If it takes none, the port is 0.
    pub fn local_addr(&self) -> SocketAddr {
        SocketAddr::new(self.shared.options.addresses[0], self.shared.options.port)
    }

    /// The first address at which it takes TLS.
    pub fn tls_addr(&self) -> Option<SocketAddr> {
        self.shared
            .options
            .tls
            .as_ref()
            .map(|tls| SocketAddr::new(self.local_addr().ip(), tls.port))
    }

    /// For what is done to it while it runs.
    pub fn handle(&self) -> ServerHandle {
        ServerHandle(Arc::clone(&self.shared))
    }

    /// Serves clients until `shutdown` completes, and then drops them. The store stays open.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let (stop, stopped) = oneshot::channel();
        let mut serving = self.boxed(stopped);
        tokio::select! {
            () = &mut serving => return,
            () = shutdown => drop(stop),
        }
        serving.await;
    }

    /// Not generic, so that the server is compiled once, and not again in each program that runs it.
    #[inline(never)]
    fn boxed(self, stopped: oneshot::Receiver<()>) -> Task {
        Box::pin(self.serve_until(async { drop(stopped.await) }))
    }

    async fn serve_until(self, shutdown: impl Future<Output = ()>) {
        #[cfg(feature = "cluster")]
        let shutdown = async {
            match self.shared.backend.node() {
                Some(node) => super::failover::run(&self.shared, node, shutdown).await,
                None => shutdown.await,
            }
        };
        let (mut connections, mut shutdown) = (JoinSet::new(), pin!(shutdown));
        let most = self.shared.options.max_connections.saturating_add(MAX_LINGERING);
        loop {
            let accepted = tokio::select! {
                () = &mut shutdown => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.accept(), if connections.len() < most => accepted,
            };
            match accepted {
                Ok((socket, addresses)) => {
                    serve(&self.shared, (socket, addresses), |task| connections.spawn(task))
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    // It is usually out of descriptors, which trying at once would not mend.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
        connections.shutdown().await;
    }

    async fn accept(&self) -> io::Result<(Opening, Addresses)> {
        let tcp = poll_fn(|context| {
            let mut all = self.tcp.iter().map(|(listener, is_tls)| {
                listener.poll_accept(context).map_ok(|accepted| (accepted, *is_tls))
            });
            all.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        let ((stream, remote), is_tls) = match &self.unix {
            Some(unix) => tokio::select! {
                accepted = tcp => accepted?,
                accepted = unix.accept() => return accepted.map(|(socket, addresses)| (open(socket), addresses)),
            },
            None => tcp.await?,
        };
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let addresses =
            Addresses { remote: remote.to_string(), local: stream.local_addr()?.to_string() };
        match self.shared.tls.as_ref().filter(|_| is_tls) {
            Some(tls) => Ok((Box::pin(tls.accept(stream)), addresses)),
            None => Ok((open(Socket::new(stream)), addresses)),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("options", &self.shared.options).finish_non_exhaustive()
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A socket, once any handshake is over.
type Opening = Pin<Box<dyn Future<Output = io::Result<Socket>> + Send>>;

fn open(socket: Socket) -> Opening {
    Box::pin(std::future::ready(Ok(socket)))
}

fn serve(
    shared: &Arc<Shared>,
    (opening, addresses): (Opening, Addresses),
    spawn: impl FnOnce(Task) -> AbortHandle,
) {
    let (address, session) = (addresses.remote.clone(), Session::new(shared, addresses));
    let client = session.as_ref().map(|session| Arc::clone(&session.client));
    let task = spawn(Box::pin(async move {
        match (opening.await, session) {
            (Ok(socket), Some(session)) => Connection::new(socket, session).serve().await,
            (Ok(socket), None) => hang_up(&socket, b"-ERR max number of clients reached\r\n").await,
            // Health checks connect, and leave at once.
            (Err(error), _) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            (Err(error), _) => tracing::warn!(%address, %error, "a TLS handshake failed"),
        }
    }));
    if let Some(client) = client {
        client.adopt(task);
    }
}

/// A connection to `store` within this process, without any socket. Write requests to it and read
/// replies from it, as with a server.
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn connect(store: Store) -> impl AsyncRead + AsyncWrite + Unpin + Send {
    let labels = commands::labels();
    let users = Users::single(None, &labels);
    let shared =
        Arc::new(Shared::new(Backend::Store(store), ServerOptions::new().port(0), labels, users));
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let addresses = Addresses { remote: "local:0".into(), local: "local:0".into() };
    serve(&shared, (open(Socket::new(ours)), addresses), |task| tokio::spawn(task).abort_handle());
    theirs
}

#[cfg(unix)]
mod unix {
    use crate::server::clients::Addresses;
    use crate::server::transport::Socket;
    use std::fs;
    use std::io;
    use std::os::unix::fs::FileTypeExt;
    use std::path::{Path, PathBuf};
    use tokio::net::{UnixListener, UnixStream};

    pub struct Listener(UnixListener, PathBuf);

    impl Listener {
        /// Replaces the socket of a server that was killed, but not a live one or any other file.
        pub async fn bind(path: &Path) -> io::Result<Self> {
            let is_socket =
                fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
            let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            if is_socket && UnixStream::connect(path).await.is_err_and(is_refused) {
                fs::remove_file(path)?;
            }
            Ok(Self(UnixListener::bind(path)?, path.into()))
        }

        pub async fn accept(&self) -> io::Result<(Socket, Addresses)> {
            let (stream, _) = self.0.accept().await?;
            let address = format!("{}:0", self.1.display());
            Ok((Socket::new(stream), Addresses { remote: address.clone(), local: address }))
        }
    }

    impl Drop for Listener {
        fn drop(&mut self) {
            // If it stays, the next server replaces it.
            drop(fs::remove_file(&self.1));
        }
    }
}

#[cfg(not(unix))]
mod unix {
    use crate::server::clients::Addresses;
    use crate::server::transport::Socket;
    use std::io;

    pub enum Listener {}

    impl Listener {
        pub async fn bind(_: &std::path::Path) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub async fn accept(&self) -> io::Result<(Socket, Addresses)> {
            match *self {}
        }
    }
}

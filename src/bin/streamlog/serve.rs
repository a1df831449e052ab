//! `streamlog serve`.

use crate::access::Access;
use crate::bucket::RemoteFlags;
use crate::metrics::{Metrics, Served};
use crate::node::NodeFlags;
use crate::opening::{Result, allow_holding_segments, allow_open_files};
use crate::retention::RetentionFlags;
use crate::sizes::{self, Sizes};
use crate::supervision::{self, Request, Signals};
use clap::{Args, ValueEnum};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{io, thread};
use streamlog::cluster::Node;
use streamlog::server::{Server, ServerOptions};
use streamlog::{Compression, Durability};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

/// Serve a store to Redis clients, until SIGTERM or Ctrl-C
#[derive(Args)]
#[command(
    after_help = "Example:\n  streamlog serve --dir data\n  redis-cli XADD orders '*' sku 42"
)]
pub struct Serve {
    /// The store's directory, which is created if need be. With --read-only and --remote there need be none:
    /// the store is then served from its bucket
    #[arg(long, required_unless_present = "remote")]
    dir: Option<PathBuf>,
    /// A TOML file whose keys are the names of these flags, such as `port = 6380`. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Fail if there is no store in that directory, as when a volume is not mounted
    #[arg(long)]
    no_create: bool,
    /// Serve the store for looking only, without changing a byte. Another process may be writing it
    #[arg(long)]
    read_only: bool,
    /// When a change is synced to the disk
    #[arg(long, value_enum, default_value_t = Mode::Always)]
    durability: Mode,
    /// With `--durability interval`, what a power cut can lose, such as 200ms or 5s
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = humantime::parse_duration)]
    sync_interval: Duration,
    /// With `--durability interval`, write the journal through a memory map. That is faster, but a
    /// failing disk can then kill the server
    #[arg(long)]
    map_journal: bool,
    /// Read segments without memory maps. That is slower, but a bad sector then gives an error
    /// rather than killing the server
    #[arg(long, conflicts_with = "map_journal")]
    no_mmap: bool,
    /// How new entries are stored on the disk
    #[arg(long, value_enum, default_value_t = Codec::None)]
    compression: Codec,
    /// At --max-disk, trim the oldest entries across streams rather than refuse appends. Dead
    /// letters stay, and so does what an ACKED retention rule holds
    #[arg(long, requires = "max_disk")]
    evict_oldest: bool,
    /// Allow STREAMLOG BACKUP name, which copies the store to that name in this directory
    #[arg(long, value_name = "DIR")]
    backup_dir: Option<PathBuf>,
    /// Hard-link finished segments into backups instead of copying them. That takes no space, but
    /// damaging or overwriting such a file then harms the store and every linked backup
    #[arg(long, requires = "backup_dir")]
    backup_hard_links: bool,
    /// Serve /metrics for Prometheus, /healthz and /readyz there, without a password. A bare port
    /// is on 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = parse_socket_address)]
    metrics: Option<SocketAddr>,
    /// The most series for streams and groups in /metrics. The largest streams stay, and the groups
    /// that are furthest behind
    #[arg(long, default_value_t = 10_000, value_name = "COUNT")]
    metrics_max_series: usize,
    /// The most clients at once
    #[arg(long, default_value_t = 10_000, value_name = "COUNT")]
    max_connections: usize,
    /// The most bytes in a request or a transaction
    #[arg(long, default_value = "128MiB", value_name = "SIZE", value_parser = sizes::parse::<usize>)]
    max_request_size: usize,
    /// Threads that serve clients, beside the store's own [default: half the cores, at most 4]
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZero<u8>>,
    #[command(flatten)]
    access: Access,
    #[command(flatten, next_help_heading = "The retention rule of new streams")]
    retention: RetentionFlags,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    remote: RemoteFlags,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Before its reply is sent
    Always,
    /// In the background. A killed server still loses nothing
    Interval,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    /// As they are
    None,
    /// Smaller, and slower to read
    Lz4,
}

fn parse_socket_address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let local = port.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    local
        .or_else(|_| text.parse())
        .map_err(|_| "give an IP address and a port, such as 127.0.0.1:9121")
}

impl Serve {
    pub fn run(self) -> Result<ExitCode> {
        let options = self.server_options()?;
        // Before a store is created for a server that cannot start.
        Server::check(&options)?;
        let durability = match self.durability {
            Mode::Always => Durability::Always,
            Mode::Interval => Durability::Interval(self.sync_interval),
        };
        let compression = match self.compression {
            Codec::None => Compression::None,
            Codec::Lz4 => Compression::Lz4,
        };
        let runtime = self.runtime()?;
        // Before recovery, so that a signal is never met unprepared.
        let signals = runtime.block_on(async { Signals::catch() })?;
        let mut settings = self.sizes.options().remote(self.remote.remote(self.dir.as_deref())?);
        if self.no_create {
            settings = settings.existing_only();
        }
        if self.read_only {
            allow_holding_segments();
            settings = settings.read_only();
        }
        let settings = settings
            .durability(durability)
            .map_journal(self.map_journal)
            .map_segments(!self.no_mmap)
            .compression(compression)
            .evict_oldest(self.evict_oldest)
            .hard_link_backups(self.backup_hard_links)
            .default_retention(self.retention.rule());
        if let Some(cluster) = self.node.options()? {
            let node = Node::start(
                self.dir.as_ref().ok_or("a cluster's node needs a --dir")?,
                settings,
                cluster,
            )?;
            let served = runtime.block_on(self.serve(Served::Node(node.clone()), options, signals));
            node.close().map_err(|error| format!("the node has stopped: {error}"))?;
            served?;
            tracing::info!("closed the store");
            return Ok(ExitCode::SUCCESS);
        }
        let store = match &self.dir {
            Some(dir) => settings.open(dir)?,
            None if self.read_only => settings.open_remote()?,
            None => {
                return Err(
                    "give the store's --dir, or --read-only to serve it from its bucket".into()
                );
            }
        };
        let served = runtime.block_on(self.serve(Served::Store(store.clone()), options, signals));
        store.close()?;
        served?;
        tracing::info!("closed the store");
        Ok(ExitCode::SUCCESS)
    }

    /// Checks each number by itself, whatever the other flags are.
    pub fn check_ranges(&self) -> Result<()> {
        self.sizes.options().validate()?;
        Ok(ServerOptions::new()
            .max_connections(self.max_connections)
            .max_request_size(self.max_request_size)
            .check()?)
    }

    fn runtime(&self) -> io::Result<Runtime> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        match self.threads.map_or((cores / 2).min(4), |threads| threads.get().into()) {
            ..=1 => Builder::new_current_thread().enable_all().build(),
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
        }
    }

    fn server_options(&self) -> Result<ServerOptions> {
        let mut options = ServerOptions::new().dedicated_runtime();
        options = options.max_connections(connection_limit(self.max_connections));
        options = options.max_request_size(self.max_request_size);
        self.access.apply(self.backup_dir.iter().fold(options, ServerOptions::backup_dir))
    }

    async fn serve(
        &self,
        served: Served,
        options: ServerOptions,
        mut signals: Signals,
    ) -> io::Result<()> {
        let server = match served.clone() {
            Served::Store(store) => Server::bind(store, options).await?,
            Served::Node(node) => Server::bind_node(node, options).await?,
        };
        let handle = server.handle();
        if let Some(address) = self.metrics {
            let named = |error| {
                io::Error::other(format!("cannot listen on {address} for metrics: {error}"))
            };
            let listener = TcpListener::bind(address).await.map_err(named)?;
            tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            let metrics = Metrics {
                served: served.clone(),
                server: handle.clone(),
                max_series: self.metrics_max_series,
            };
            tokio::spawn(crate::http::serve(listener, metrics.into()));
        }
        let mut endpoints = self.access.endpoints(&server);
        let first = endpoints.pop().unwrap_or_default();
        endpoints.iter().for_each(|endpoint| tracing::info!("also listening at {endpoint}"));
        tracing::info!("serving {} on {first}", served.store().path().display());
        supervision::tell_ready();
        let until_stopped = async {
            while signals.next().await == Request::Reload {
                self.access.reload(&handle);
            }
            supervision::tell_stopping();
        };
        server.run(until_stopped).await;
        Ok(())
    }
}

/// As many of `wanted` connections as leave the store the file descriptors that it needs.
fn connection_limit(wanted: usize) -> usize {
    const FOR_THE_STORE: u64 = 256;
    let needed = (wanted as u64).saturating_add(FOR_THE_STORE);
    let descriptors = allow_open_files(needed);
    if descriptors >= needed {
        return wanted;
    }
    let allowed =
        (descriptors.saturating_sub(FOR_THE_STORE).max(descriptors / 4) as usize).min(wanted);
    tracing::warn!("the limit of {descriptors} open files allows only {allowed} connections");
    allowed
}

//! `streamlog serve`.

use crate::opening::{Result, allow_holding_segments, allow_open_files};
use crate::sizes::{self, Sizes};
use clap::{ArgGroup, Args, ValueEnum};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, io, thread};
use streamlog::server::{Server, ServerOptions};
use streamlog::{Compression, Durability, Retention, Store};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

const PASSWORD_VARIABLE: &str = "STREAMLOG_PASSWORD";

/// Serve a store to Redis clients, until SIGTERM or Ctrl-C
#[derive(Args)]
#[command(
    after_help = "Example:\n  streamlog serve --dir data\n  redis-cli XADD orders '*' sku 42"
)]
pub struct Serve {
    /// The store's directory, which is created if need be
    #[arg(long)]
    dir: PathBuf,
    /// The IP address to listen on. Any but loopback needs a password
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS", value_parser = parse_address)]
    bind: IpAddr,
    /// The TCP port. With 0 the system picks a free one, which is logged
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// Also listen on this Unix socket
    #[arg(long, value_name = "PATH")]
    unixsocket: Option<PathBuf>,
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
    #[command(flatten)]
    retention: DefaultRetention,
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
    /// Serve Prometheus metrics at /metrics there, without a password. A bare port is on 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = parse_socket_address)]
    metrics: Option<SocketAddr>,
    /// A file that holds the password. Otherwise it is taken from STREAMLOG_PASSWORD, if set
    #[arg(long, value_name = "PATH")]
    password_file: Option<PathBuf>,
    /// Listen on any address without a password. Whoever reaches it can read and delete everything
    #[arg(long)]
    allow_unauthenticated: bool,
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
    sizes: Sizes,
}

#[derive(Args)]
#[command(group = ArgGroup::new("limit").multiple(true))]
struct DefaultRetention {
    /// New streams drop entries older than this, such as 90s or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, group = "limit")]
    retention_max_age: Option<Duration>,
    /// New streams keep this many bytes of field names and values
    #[arg(long, value_name = "SIZE", value_parser = sizes::parse::<u64>, group = "limit")]
    retention_max_bytes: Option<u64>,
    /// New streams keep this many entries
    #[arg(long, value_name = "COUNT", group = "limit")]
    retention_max_len: Option<u64>,
    /// In spite of those limits, they keep what a group has not read or not acknowledged
    #[arg(long, requires = "limit")]
    retention_acked: bool,
}

impl DefaultRetention {
    fn rule(&self) -> Option<Retention> {
        let mut rule =
            self.retention_max_age.into_iter().fold(Retention::new(), Retention::max_age);
        (rule.max_bytes, rule.max_len) = (self.retention_max_bytes, self.retention_max_len);
        rule.acked = self.retention_acked;
        (rule != Retention::new()).then_some(rule)
    }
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

fn parse_address(text: &str) -> std::result::Result<IpAddr, std::net::AddrParseError> {
    if text == "localhost" { "127.0.0.1" } else { text }.parse()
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
        let durability = match self.durability {
            Mode::Always => Durability::Always,
            Mode::Interval => Durability::Interval(self.sync_interval),
        };
        let compression = match self.compression {
            Codec::None => Compression::None,
            Codec::Lz4 => Compression::Lz4,
        };
        let runtime = self.runtime()?;
        let mut settings = self.sizes.options();
        if self.read_only {
            allow_holding_segments();
            settings = settings.read_only();
        }
        let store = settings
            .durability(durability)
            .map_journal(self.map_journal)
            .map_segments(!self.no_mmap)
            .compression(compression)
            .evict_oldest(self.evict_oldest)
            .hard_link_backups(self.backup_hard_links)
            .default_retention(self.retention.rule())
            .open(&self.dir)?;
        let served = runtime.block_on(serve(store.clone(), options, self.metrics));
        store.close()?;
        served?;
        tracing::info!("closed the store");
        Ok(ExitCode::SUCCESS)
    }

    fn runtime(&self) -> io::Result<Runtime> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        match self.threads.map_or((cores / 2).min(4), |threads| threads.get().into()) {
            ..=1 => Builder::new_current_thread().enable_all().build(),
            threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
        }
    }

    fn server_options(&self) -> Result<ServerOptions> {
        let mut options =
            ServerOptions::new().address(self.bind).port(self.port).dedicated_runtime();
        options = options.max_connections(connection_limit(self.max_connections));
        options = options.max_request_size(self.max_request_size);
        options = self.unixsocket.iter().fold(options, ServerOptions::unix_socket);
        options = self.backup_dir.iter().fold(options, ServerOptions::backup_dir);
        options = self.password()?.into_iter().fold(options, ServerOptions::password);
        let unguarded = options.clone().allow_unauthenticated();
        unguarded.check()?;
        if self.allow_unauthenticated {
            return Ok(unguarded);
        }
        let advice = format!(
            "give --password-file, set {PASSWORD_VARIABLE}, or pass --allow-unauthenticated"
        );
        options.check().map_err(|error| format!("{error}: {advice}"))?;
        Ok(options)
    }

    fn password(&self) -> Result<Option<Vec<u8>>> {
        let Some(path) = &self.password_file else {
            return Ok(env::var_os(PASSWORD_VARIABLE).map(|password| password.into_encoded_bytes()));
        };
        let named =
            |error: io::Error| format!("cannot read the password from {}: {error}", path.display());
        let mut lines = crate::script::Lines::new(fs::File::open(path).map_err(named)?);
        let password = lines.next().transpose().map_err(named)?.unwrap_or_default();
        // Each of these would otherwise show only as clients that cannot log in.
        let doubt = if lines.any(|line| line.map_or(true, |line| !line.trim_ascii().is_empty())) {
            "must hold the password on one line, the first"
        } else if password.contains(&0) {
            "has a zero byte; save it as UTF-8"
        } else if password.trim_ascii() != password {
            "holds a password that starts or ends with white space"
        } else {
            return Ok(Some(password));
        };
        Err(format!("{} {doubt}", path.display()).into())
    }
}

async fn serve(
    store: Store,
    options: ServerOptions,
    metrics: Option<SocketAddr>,
) -> io::Result<()> {
    // Before the first client, so that a signal is never met unprepared.
    let shutdown = shutdown_signal()?;
    let dir = store.path().display().to_string();
    let server = Server::bind(store.clone(), options).await?;
    if let Some(address) = metrics {
        let named =
            |error| io::Error::other(format!("cannot listen on {address} for metrics: {error}"));
        let listener = TcpListener::bind(address).await.map_err(named)?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(crate::metrics::serve(listener, store));
    }
    tracing::info!("serving {dir} on {}", server.local_addr());
    server.run(shutdown).await;
    Ok(())
}

#[cfg(unix)]
fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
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

//! Measures the machine's physical limits and streamlog's peers. Linux only.
//!
//! To add an embedded contender, see `contenders/mod.rs`. `--server` takes streamlog's binary, and
//! any RESP server that has Redis's command-line options.

mod cluster;
mod codecs;
mod contenders;
mod crowds;
mod embedded;
mod entry;
mod growth;
mod isolation;
mod jobs;
mod launch;
mod library;
mod limits;
mod migration;
#[path = "../../../tests/bucket/minio.rs"]
mod minio;
mod nats;
mod queue;
mod remote;
mod report;
mod resp;
mod scale;
mod servers;
mod soak;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, process};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
usage: peers --dir SCRATCH [options]
  --only A,B          workloads by name prefix: limit/, codec/, append/, large/, history/,
                      library/, jobs/, queue/, remote/, cluster/, server/, soak/, sustained/
  --with A,B          contenders (or variants of a limit) by name prefix, or whole with a final $
  --rounds N          interleaved repetitions (3)
  --seconds S         length of one timed loop (1)
  --entries N         entries in history/; server/big holds twice as many (5000000)
  --sync-delay MS     adds this to every sync, as on a cloud disk
  --server NAME=PATH  a server binary for server/; may be repeated. For streamlog, a NAME that
                      ends in lz4 turns compression on
  --benchmark PATH    redis-benchmark (default: found on PATH)
  --minio PATH        a MinIO binary for remote/, which appends --remote-bytes N (5000000000)
  --nats PATH         a nats-server binary for cluster/, which takes the six ports after --port
  --port N            port on 127.0.0.1 for the servers (7420)
Samples go to stderr as they come; a table of medians and ranges goes to stdout.";

pub struct Options {
    dir: PathBuf,
    only: Vec<String>,
    with: Vec<String>,
    pub rounds: usize,
    pub time: Duration,
    pub entries: usize,
    pub servers: Vec<(String, PathBuf)>,
    pub benchmark: PathBuf,
    pub minio: Option<PathBuf>,
    pub nats: Option<PathBuf>,
    pub remote_bytes: u64,
    pub port: u16,
    sync_delay: Option<Duration>,
}

impl Options {
    fn parse() -> Result<Self> {
        let mut options = Self {
            dir: PathBuf::new(),
            only: Vec::new(),
            with: Vec::new(),
            rounds: 3,
            time: Duration::from_secs(1),
            entries: 5_000_000,
            servers: Vec::new(),
            benchmark: "redis-benchmark".into(),
            minio: None,
            nats: None,
            remote_bytes: 5_000_000_000,
            port: 7420,
            sync_delay: None,
        };
        let mut args = env::args().skip(1);
        while let Some(flag) = args.next() {
            let value = args.next().ok_or(USAGE)?;
            match flag.as_str() {
                "--dir" => options.dir = Path::new(&value).join(format!("peers-{}", process::id())),
                "--only" => options.only = value.split(',').map(String::from).collect(),
                "--with" => options.with = value.split(',').map(String::from).collect(),
                "--rounds" => options.rounds = value.parse()?,
                "--seconds" => options.time = Duration::try_from_secs_f64(value.parse()?)?,
                "--entries" => options.entries = value.parse()?,
                "--benchmark" => options.benchmark = value.into(),
                "--sync-delay" => options.sync_delay = Some(Duration::from_millis(value.parse()?)),
                "--minio" => options.minio = Some(value.into()),
                "--nats" => options.nats = Some(value.into()),
                "--remote-bytes" => options.remote_bytes = value.parse()?,
                "--port" => options.port = value.parse()?,
                "--server" => {
                    let (name, path) = value.split_once('=').ok_or(USAGE)?;
                    options.servers.push((name.into(), path.into()));
                }
                _ => return Err(USAGE.into()),
            }
        }
        if options.dir.as_os_str().is_empty() {
            return Err(USAGE.into());
        }
        if options.entries < 100_000 {
            return Err("--entries must be at least 100000".into());
        }
        Ok(options)
    }

    /// Whether the command-line filters select this pair.
    pub fn wants(&self, workload: &str, contender: &str) -> bool {
        let matches = |prefixes: &[String], name: &str| {
            prefixes.is_empty()
                || prefixes.iter().any(|prefix| {
                    prefix.strip_suffix('$').map_or(name.starts_with(prefix), |whole| name == whole)
                })
        };
        matches(&self.only, workload) && matches(&self.with, contender)
    }

    /// For a workload that runs only when it is asked for.
    pub fn is_named(&self, workload: &str) -> bool {
        self.only.iter().any(|named| named == workload)
    }

    /// A new, empty folder that is removed when dropped.
    pub fn scratch(&self, name: &str) -> Result<Scratch> {
        let path = self.dir.join(name);
        fs::create_dir(&path)?;
        // Otherwise a contender pays for writing back and discarding the files of the one before.
        process::Command::new("sync").arg("-f").arg(&path).status()?;
        std::thread::sleep(Duration::from_millis(200));
        Ok(Scratch(path))
    }
}

pub struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Calls `step(0)`, `step(1)`, ... until `time` is up or `most` calls are made, and
/// returns calls per second. The clock is read once every `stride` calls.
pub fn rate(
    time: Duration,
    most: usize,
    stride: usize,
    mut step: impl FnMut(usize) -> Result<()>,
) -> Result<f64> {
    let start = Instant::now();
    let mut done = 0;
    while done < most && start.elapsed() < time {
        let end = most.min(done + stride);
        (done..end).try_for_each(&mut step)?;
        done = end;
    }
    Ok(done as f64 / start.elapsed().as_secs_f64())
}

/// Bytes that the file system has allocated under `path`; holes don't count.
pub fn disk_usage(path: &Path) -> Result<u64> {
    use std::os::unix::fs::MetadataExt;
    let metadata = fs::metadata(path)?;
    let mut bytes = metadata.blocks() * 512;
    if metadata.is_dir() {
        for child in fs::read_dir(path)? {
            bytes += disk_usage(&child?.path())?;
        }
    }
    Ok(bytes)
}

fn run() -> Result<()> {
    let options = Options::parse()?;
    fs::create_dir_all(&options.dir)?;
    let _root = Scratch(options.dir.clone());
    if let Some(delay) = options.sync_delay.filter(|_| env::var_os("SYNC_DELAY_US").is_none()) {
        let mut again =
            launch::with_slow_syncs(&env::current_exe()?, &options.dir.join("slow"), delay)?;
        let status = again.args(env::args_os().skip(1)).status()?;
        return status.success().then_some(()).ok_or("the run failed".into());
    }
    let mut report = report::Report::default();
    let outcome = [
        limits::run,
        codecs::run,
        embedded::run,
        library::run,
        jobs::run,
        queue::run,
        remote::run,
        cluster::run,
        servers::run,
        soak::run,
    ]
    .iter()
    .try_for_each(|topic| topic(&options, &mut report));
    report.print();
    outcome
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        process::exit(1);
    }
}

//! A store with a remote, against a MinIO on loopback.

use crate::entry::{self, Corpus, Random};
use crate::minio::{BUCKET, KEY, Minio, SECRET};
use crate::report::{Report, Samples};
use crate::{Options, Result, disk_usage, rate};
use std::fs;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};
use streamlog::object_store::aws::AmazonS3Builder;
use streamlog::{Durability, NewId, Remote, RestoreOptions, Store, StreamId};

const MIB: f64 = (1 << 20) as f64;
const MS: u64 = 1_700_000_000_000;
const PATIENCE: Duration = Duration::from_secs(600);

/// Stands between a store and MinIO. It counts requests, and delays each.
#[derive(Default)]
struct Proxy {
    delay_ms: AtomicU64,
    reads: AtomicU64,
    writes: AtomicU64,
}

impl Proxy {
    fn start(minio: SocketAddr) -> io::Result<(Arc<Self>, SocketAddr)> {
        let (proxy, listener) =
            (Arc::<Self>::default(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        let result = (Arc::clone(&proxy), listener.local_addr()?);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxy = Arc::clone(&proxy);
                thread::spawn(move || proxy.relay(client, TcpStream::connect(minio)?));
            }
        });
        Ok(result)
    }

    fn relay(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let (mut from, mut to, mut buffer) =
            (server.try_clone()?, client.try_clone()?, vec![0; 256 << 10]);
        thread::spawn(move || {
            io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both))
        });
        while let len @ 1.. = client.read(&mut buffer)? {
            // A client sends the next request only once it has a reply, so each begins a read.
            let is = |method: &str| buffer.starts_with(format!("{method} /{BUCKET}").as_bytes());
            if let Some(count) = if is("GET") {
                Some(&self.reads)
            } else {
                (is("PUT") || is("POST")).then_some(&self.writes)
            } {
                count.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(self.delay_ms.load(Relaxed)));
            }
            server.write_all(&buffer[..len])?;
        }
        server.shutdown(Shutdown::Both)
    }

    /// The reads and the writes since the last call.
    fn take_counts(&self) -> [f64; 2] {
        [&self.reads, &self.writes].map(|count| count.swap(0, Relaxed) as f64)
    }
}

fn remote(address: SocketAddr, prefix: &str) -> Result<Remote> {
    #[allow(deprecated, reason = "no request here uses TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let s3 =
        AmazonS3Builder::new().with_endpoint(format!("http://{address}")).with_allow_http(true);
    let s3 = s3.with_bucket_name(BUCKET).with_access_key_id(KEY).with_secret_access_key(SECRET);
    Ok(Remote::new(Arc::new(s3.build()?), prefix)?)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let Some(binary) = &options.minio else { return Ok(()) };
    let corpus = Corpus::new(20_000);
    for round in 0..options.rounds {
        let scratch = options.scratch("remote")?;
        let minio = Minio::start(binary, &scratch.0.join("minio"))?;
        let (proxy, address) = Proxy::start(minio.address)?;
        if options.wants("remote/tiered", "streamlog") {
            report.add_all(
                "remote/tiered",
                "streamlog",
                tiered(options, (&proxy, address), &scratch.0, &corpus)?,
            );
        }
        if options.wants("remote/append", "streamlog") {
            let mut rates = [0.0; 2];
            for with in [round % 2, 1 - round % 2] {
                let to = (with == 1).then(|| remote(address, "append")).transpose()?;
                let store = streamlog::Options::new()
                    .remote(to)
                    .open(scratch.0.join(format!("append-{with}")))?;
                let (stream, _) = (store.stream("s"), proxy.take_counts());
                rates[with] = rate(options.time, usize::MAX, 64, |i| {
                    Ok(stream.append(entry::fields(corpus.get(i))).map(drop)?)
                })?;
                (with == 1).then(|| {
                    report.add(
                        "remote/append",
                        "streamlog",
                        "requests/s",
                        proxy.take_counts().iter().sum::<f64>() / options.time.as_secs_f64(),
                    )
                });
            }
            report.add_all(
                "remote/append",
                "streamlog",
                vec![
                    ("appends/s without", rates[0]),
                    ("of that with a remote", rates[1] / rates[0]),
                ],
            );
        }
    }
    Ok(())
}

/// Runs `work`, and tells the most heap and disk that were seen meanwhile.
fn with_peaks<T>(dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
    // SAFETY: it takes no pointer. Without it, what an earlier store has freed would count.
    unsafe { libc::malloc_trim(0) };
    let is_done = AtomicBool::new(false);
    let look = || {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kib = status
            .split_whitespace()
            .skip_while(|word| *word != "RssAnon:")
            .nth(1)
            .and_then(|kib| kib.parse().ok());
        thread::sleep(Duration::from_millis(20));
        [kib.unwrap_or(f64::NAN) / 1024.0, disk_usage(dir).unwrap_or(0) as f64 / MIB]
    };
    thread::scope(|scope| {
        let looks = scope.spawn(|| {
            std::iter::repeat_with(look)
                .take_while(|_| !is_done.load(Relaxed))
                .fold([0.0_f64; 2], |most, now| [most[0].max(now[0]), most[1].max(now[1])])
        });
        let result = work();
        is_done.store(true, Relaxed);
        Ok((result?, looks.join().map_err(|_| "the sampler panicked")?))
    })
}

/// Returns how many entries make `bytes`.
fn fill(store: &Store, corpus: &Corpus, bytes: u64) -> Result<u64> {
    let count = bytes / (corpus.bytes().len() as u64 / 20) * 1000;
    for first in (0..count as usize).step_by(1000) {
        let batch = || {
            (first..first + 1000).map(|i| (NewId::InMillisecond(MS), entry::fields(corpus.get(i))))
        };
        // No commit waits for the bucket, so it is the cap that holds a faster writer back.
        while let Err(error) = store.stream("s").append_many_with_ids(batch()) {
            error.is_disk_full().then(|| thread::sleep(Duration::from_millis(50))).ok_or(error)?;
        }
    }
    store.wait_remote(PATIENCE)?;
    Ok(count)
}

/// Writes a large stream through a small disk, loses that, restores it, and reads it from a slow bucket.
fn tiered(
    options: &Options,
    (proxy, address): (&Proxy, SocketAddr),
    scratch: &Path,
    corpus: &Corpus,
) -> Result<Samples> {
    let (dir, gb) = (scratch.join("tiered"), options.remote_bytes as f64 / 1e9);
    let open = || -> Result<Store> {
        let settings = streamlog::Options::new()
            .max_disk_bytes(256 << 20)
            .durability(Durability::Interval(Duration::from_secs(1)));
        Ok(settings.remote(remote(address, "tiered")?.local_bytes(64 << 20)).open(&dir)?)
    };
    let (start, store) = (Instant::now(), open()?);
    let (count, [heap, disk]) = with_peaks(&dir, || fill(&store, corpus, options.remote_bytes))?;
    let (filled, [reads, writes]) = (start.elapsed(), proxy.take_counts());
    store.close()?;
    fs::remove_dir_all(&dir)?;
    let mut samples = vec![
        ("MB/s appended", gb * 1e3 / filled.as_secs_f64()),
        ("MiB of heap at most", heap),
        ("MiB of disk at most", disk),
    ];
    samples.extend([
        ("PUTs for a GB", writes / gb),
        ("GETs for a GB", reads / gb),
        ("GB in the bucket for a GB", disk_usage(&scratch.join("minio"))? as f64 / 1e9 / gb),
    ]);

    proxy.delay_ms.store(30, Relaxed);
    let start = Instant::now();
    remote(address, "tiered")?.restore(&dir, RestoreOptions::new(), |_| {})?;
    let stream = open()?.stream("s");
    stream.append([("back", "again")])?;
    samples.push(("s from a restore to an append", start.elapsed().as_secs_f64()));
    thread::sleep(Duration::from_secs(3));

    let (mut random, mut most, start) = (Random::default(), 0.0_f64, Instant::now());
    for _ in 0..100 {
        let (first, _) =
            (StreamId::new(MS, random.below(count as usize - 10) as u64), proxy.take_counts());
        stream.range(first..)?.take(10).try_for_each(|entry| entry.map(drop))?;
        most = most.max(proxy.take_counts()[0]);
    }
    samples.extend([
        ("requests for a seek at most", most),
        ("ms for a seek", start.elapsed().as_secs_f64() * 10.0),
    ]);

    let (start, mut range, mut seen) =
        (Instant::now(), stream.range(..StreamId::new(MS, count))?, 0);
    let ((), [heap, _]) = with_peaks(&dir, || {
        while let Some(entry) = range.next_ref()? {
            black_box(entry.fields().last());
            seen += 1;
        }
        Ok(())
    })?;
    (seen == count).then_some(()).ok_or("the scan has missed entries")?;
    samples.extend([
        ("MB/s scanned", gb * 1e3 / start.elapsed().as_secs_f64()),
        ("MiB of heap in the scan", heap),
        ("GETs for a GB scanned", proxy.take_counts()[0] / gb),
    ]);
    proxy.delay_ms.store(0, Relaxed);
    Ok(samples)
}

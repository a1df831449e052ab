//! The library's main paths, on the real disk, with default options and 100-byte entries.
//!
//! Stores are made under `target/tmp`, since the system's temporary folder may be in memory.

#![allow(missing_docs, reason = "criterion's macros define public functions")]

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use std::cell::LazyCell;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};
use streamlog::server::connect;
use streamlog::{Append, Durability, Entry, Options, Read, Start, Store, Stream, StreamId, Trim};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const MILLION: u64 = 1_000_000;
const BATCH: u64 = 1000;
const FIELDS: [(&str, &str); 4] = [
    ("order_id", "1234567"),
    ("user", "user1234"),
    ("event", "shipped"),
    ("payload", "5f0c9a7be3d14286a09b7c3e51f8d24607ab93ce5d18f462"),
];
const MODES: [(&str, Durability); 2] =
    [("always", Durability::Always), ("interval", Durability::Interval(Duration::from_secs(1)))];

/// The store is declared first, so that it closes before its directory goes.
struct Scratch {
    stream: Stream,
    store: Store,
    dir: TempDir,
}

impl Scratch {
    fn new(durability: Durability) -> Self {
        Self::with(Options::new().durability(durability))
    }

    fn with(options: Options) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let store = options.open(&dir).unwrap();
        Self { stream: store.stream("s"), store, dir }
    }

    fn filled(entries: u64) -> Self {
        let scratch = Self::new(Durability::Always);
        scratch.fill(0, entries);
        scratch.store.checkpoint().unwrap();
        scratch
    }

    fn fill(&self, from: u64, entries: u64) {
        for first in (from..from + entries).step_by(BATCH as usize) {
            self.stream
                .append_many_with_ids((first..first + BATCH).map(|n| (nth(n), FIELDS)))
                .unwrap();
        }
    }
}

fn nth(n: u64) -> StreamId {
    StreamId::new(1_700_000_000_000 + n / 100, n % 100)
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn visit(entry: streamlog::Result<Entry>) {
    black_box(entry.unwrap().fields().last());
}

fn append(c: &mut Criterion) {
    let mut group = c.benchmark_group("append");
    group.sampling_mode(SamplingMode::Flat);
    for (mode, durability) in MODES {
        for (name, threads, batch) in [("single", 1, 1), ("16-threads", 16, 1), ("batch", 1, BATCH)]
        {
            let scratch = LazyCell::new(|| Scratch::new(durability));
            group.throughput(Throughput::Elements(threads * batch));
            group.bench_function(BenchmarkId::new(name, mode), |b| {
                let stream = &scratch.stream;
                let append = || match batch {
                    1 => stream.append(FIELDS).map(drop).unwrap(),
                    _ => stream.append_many((0..batch).map(|_| FIELDS)).map(drop).unwrap(),
                };
                b.iter_custom(|rounds| {
                    let writer = || (0..rounds).for_each(|_| append());
                    let time = timed(|| {
                        thread::scope(|s| (0..threads).for_each(|_| drop(s.spawn(writer))))
                    });
                    // Keeps the disk use bounded.
                    stream.trim(Trim::max_len(2 * MILLION)).unwrap();
                    time
                });
            });
        }
    }
}

/// The journal is mapped, so that no system call hides what the engine itself costs.
fn append_mapped(c: &mut Criterion) {
    let mut group = c.benchmark_group("append-mapped");
    let capped = Append::new().trim(Trim::max_len(MILLION).approximate());
    let large = [("payload", vec![b'x'; 4096])];
    let mut bench = |name: &str, append: &dyn Fn(&Stream)| {
        let scratch = LazyCell::new(|| {
            Scratch::with(Options::new().durability(MODES[1].1).map_journal(true))
        });
        group.bench_function(name, |b| {
            b.iter(|| append(&scratch.stream));
            scratch.stream.trim(Trim::max_len(0)).unwrap();
        });
    };
    bench("in-place", &|stream| _ = stream.append(FIELDS).unwrap());
    bench("as-a-command", &|stream| _ = stream.append_with(FIELDS, capped.clone()).unwrap());
    bench("4-kb", &|stream| {
        _ = stream.append(large.iter().map(|(name, value)| (name, value))).unwrap()
    });
}

/// Requests through a connection in memory: all that the server does, but for the socket.
fn server(c: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let fields = FIELDS.map(|(name, value)| format!("{name} {value}")).join(" ");
    for (name, request, depth) in [
        ("xadd-pipeline-16", format!("XADD t * {fields}"), 16),
        ("xrange-100", "XRANGE s - + COUNT 100".into(), 1),
    ] {
        let words = Vec::from_iter(request.split(' '));
        let mut requests = redis::cmd(words[0]).arg(&words[1..]).get_packed_command().repeat(depth);
        requests.extend(b"PING\r\n");
        let scratch = LazyCell::new(|| Scratch::new(MODES[1].1));
        c.bench_function(&format!("server/{name}"), |b| {
            scratch.store.delete_all().unwrap();
            scratch.fill(0, 10 * BATCH);
            let (mut connection, mut replies) = (connect(scratch.store.clone()), Vec::new());
            b.iter(|| {
                replies.clear();
                runtime.block_on(async {
                    connection.write_all(&requests).await.unwrap();
                    while !replies.ends_with(b"+PONG\r\n") {
                        assert!(
                            connection.read_buf(&mut replies).await.unwrap() > 0
                                && replies[0] != b'-'
                        );
                    }
                });
            });
        });
    }
}

fn scan(c: &mut Criterion) {
    let scratch = LazyCell::new(|| Scratch::filled(MILLION));
    let mut group = c.benchmark_group("scan");
    group.throughput(Throughput::Elements(MILLION));
    group.bench_function("forward", |b| {
        let stream = &scratch.stream;
        b.iter(|| stream.range(..).unwrap().for_each(visit));
    });
    group.bench_function("lent", |b| {
        let stream = &scratch.stream;
        b.iter(|| {
            let mut range = stream.range(..).unwrap();
            while let Some(entry) = range.next_ref().unwrap() {
                black_box(entry.fields().last());
            }
        });
    });
    group.bench_function("backward", |b| {
        let stream = &scratch.stream;
        b.iter(|| stream.range(..).unwrap().rev().for_each(visit));
    });
}

/// Finds a random ID, and reads ten entries from there.
fn seek(c: &mut Criterion) {
    let mut group = c.benchmark_group("seek");
    group.throughput(Throughput::Elements(1));
    for (name, entries) in [("1M", MILLION), ("10M", 10 * MILLION)] {
        let scratch = LazyCell::new(|| Scratch::filled(entries));
        let mut rng = fastrand::Rng::with_seed(1);
        group.bench_function(name, |b| {
            let stream = &scratch.stream;
            b.iter(|| {
                let range = stream.range(nth(rng.u64(..entries - 10))..).unwrap();
                assert_eq!(range.take(10).map(visit).count(), 10);
            });
        });
    }
}

/// Reads 100 entries as a group, then acknowledges them: two commits.
fn read_and_ack(c: &mut Criterion) {
    let mut group = c.benchmark_group("read-and-ack");
    group.throughput(Throughput::Elements(100));
    for (mode, durability) in MODES {
        let workers = LazyCell::new(|| {
            let scratch = Scratch::new(durability);
            scratch.fill(0, MILLION);
            (scratch.stream.create_group("g", Start::Beginning).unwrap(), scratch)
        });
        group.bench_function(mode, |b| {
            let (workers, worker) = (&workers.0, workers.0.consumer("c"));
            b.iter(|| {
                let entries = worker.read(Read::new().count(100)).unwrap();
                assert_eq!(workers.ack(entries.iter().map(Entry::id)).unwrap(), 100);
                if entries[99].id() == nth(MILLION - 1) {
                    workers.set_cursor(Start::Beginning).unwrap();
                }
            });
        });
    }
}

/// One durable MINID trim of 10,000 entries, from a stream of a million.
fn trim(c: &mut Criterion) {
    const STEP: u64 = 10_000;
    let (scratch, mut head) = (LazyCell::new(|| Scratch::filled(MILLION)), 0);
    c.bench_function("trim/10k-by-min-id", |b| {
        b.iter_custom(|rounds| {
            let round = |_| {
                scratch.fill(head + MILLION, STEP);
                head += STEP;
                timed(|| assert_eq!(scratch.stream.trim(Trim::min_id(nth(head))).unwrap(), STEP))
            };
            (0..rounds).map(round).sum()
        });
    });
}

/// Opens a cleanly closed store, and reads its newest entry.
fn reopen(c: &mut Criterion) {
    let mut group = c.benchmark_group("reopen");
    for (name, entries) in [("1M", MILLION), ("10M", 10 * MILLION)] {
        let scratch = LazyCell::new(|| Scratch::filled(entries));
        group.bench_function(name, |b| {
            scratch.store.close().unwrap();
            let open = |()| {
                let store = Store::open(&scratch.dir).unwrap();
                assert!(store.stream("s").get(nth(entries - 1)).unwrap().is_some());
                store
            };
            b.iter_batched(|| (), open, criterion::BatchSize::PerIteration);
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(3));
    targets = append, append_mapped, server, scan, seek, read_and_ack, trim, reopen
}
criterion_main!(benches);

//! Workloads that only streamlog's library can run.

use crate::contenders::Durability::{self, Synced, Written};
use crate::contenders::streamlog::open;
use crate::entry::{Corpus, fields};
use crate::report::{Report, Samples};
use crate::{Options, Result, rate};
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};
use streamlog::{Append, AutoClaim, Read, Refs, Retention, Start, Store, Stream, Trim};

struct Bench<'a> {
    options: &'a Options,
    store: Store,
    stream: Stream,
    corpus: &'a Corpus,
}

type Workload = fn(&Bench) -> Result<Samples>;

const WORKLOADS: &[(&str, Durability, Workload)] = &[
    ("library/cycle-always", Synced, |b| b.cycle()),
    ("library/cycle-interval", Written, |b| b.cycle()),
    ("library/latency-undisturbed", Synced, |b| b.latency(|_| Ok(()))),
    ("library/latency-always", Synced, |b| b.latency(Store::checkpoint)),
    ("library/latency-interval", Written, |b| b.latency(Store::checkpoint)),
    ("library/latency-10m-pending", Synced, |b| {
        b.pend(10_000_000).and_then(|()| b.latency(Store::checkpoint))
    }),
    ("library/length-1m", Written, |b| b.costs(1_000_000)),
    ("library/length-10m", Written, |b| b.costs(10_000_000)),
    ("sustained/interval", Written, |b| b.sustained()),
    ("sustained/always", Synced, |b| b.sustained()),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let corpus = Corpus::new(100_000);
    for _ in 0..options.rounds {
        for (name, durability, measure) in
            WORKLOADS.iter().filter(|w| options.wants(w.0, "streamlog"))
        {
            let dir = options.scratch("library")?;
            let store = open(&dir.0, *durability)?;
            let bench = Bench { options, stream: store.stream("s"), store, corpus: &corpus };
            report.add_all(name, "streamlog", measure(&bench)?);
        }
    }
    Ok(())
}

impl Bench<'_> {
    fn append(&self, entries: std::ops::Range<usize>) -> Result<()> {
        Ok(self.stream.append_many(entries.map(|n| fields(self.corpus.get(n)))).map(drop)?)
    }

    fn fill(&self, count: usize) -> Result<()> {
        (0..count).step_by(10_000).try_for_each(|first| self.append(first..first + 10_000))
    }

    /// Appends 100 entries, reads them as a group and acknowledges them: three commits.
    fn cycle(&self) -> Result<Samples> {
        let group = self.stream.create_group("g", Start::End)?;
        let cycles = rate(self.options.time, 100_000, 1, |i| {
            self.append(i * 100..(i + 1) * 100)?;
            match group.ack(&group.consumer("c").read(Read::new().count(100))?)? {
                100 => Ok(()),
                acked => Err(format!("{acked} of 100 were acknowledged").into()),
            }
        })?;
        Ok(vec![("entries/s", cycles * 100.0)])
    }

    /// Batches of 1,000 under a retention rule, for as long as `--seconds` says, in ten equal parts.
    fn sustained(&self) -> Result<Samples> {
        self.append(0..1)?;
        self.stream.set_retention(Retention::new().max_bytes(1 << 30))?;
        let (mut rates, mut disk) = (Vec::new(), 0);
        for _ in 0..10 {
            let append = |i| self.append(i * 1000..(i + 1) * 1000);
            rates.push(rate(self.options.time / 10, usize::MAX, 1, append)? * 1000.0);
            disk = disk.max(self.store.stats()?.disk_bytes);
        }
        Ok(vec![
            ("entries/s, first tenth", rates[0]),
            ("entries/s, last tenth", rates[9]),
            ("entries/s, slowest tenth", rates.into_iter().fold(f64::MAX, f64::min)),
            ("disk MiB, at most", (disk >> 20) as f64),
        ])
    }

    /// Makes that many entries pending, 100 at a time.
    fn pend(&self, count: usize) -> Result<()> {
        self.fill(count)?;
        let consumer = self.stream.create_group("g", Start::Beginning)?.consumer("c");
        let read =
            || (0..count / 100).try_for_each(|_| consumer.read(Read::new().count(100)).map(drop));
        self.store.pipeline(read).wait()?;
        Ok(self.store.checkpoint()?)
    }

    /// Times single appends while another thread calls `disturb` ten times.
    fn latency(&self, disturb: fn(&Store) -> streamlog::Result<()>) -> Result<Samples> {
        let mut times = Vec::new();
        thread::scope(|scope| -> Result<()> {
            let checkpoints = scope.spawn(|| {
                (0..10).try_for_each(|_| {
                    thread::sleep(self.options.time / 5);
                    disturb(&self.store)
                })
            });
            while !checkpoints.is_finished() {
                let start = Instant::now();
                self.stream.append(fields(self.corpus.get(times.len())))?;
                times.push(start.elapsed());
            }
            Ok(checkpoints.join().map_err(|_| "a checkpoint panicked")??)
        })?;
        times.sort_unstable();
        let at =
            |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e6;
        Ok(vec![
            ("µs p50", at(0.5)),
            ("µs p99", at(0.99)),
            ("µs p99.9", at(0.999)),
            ("µs max", at(1.0)),
        ])
    }

    /// The calls whose cost must not depend on the stream's length.
    fn costs(&self, len: usize) -> Result<Samples> {
        let (stream, time) = (&self.stream, self.options.time / 4);
        self.fill(len)?;
        let group = stream.create_group("g", Start::Beginning)?;
        let consumer = group.consumer("c");
        // The first entry is never acknowledged.
        group.ack(&consumer.read(Read::new().count(1000))?[1..])?;
        self.store.checkpoint()?;
        let cost = |step: &dyn Fn(usize) -> streamlog::Result<()>| {
            rate(time, 100_000, 16, |i| Ok(step(i)?)).map(|rate| 1e6 / rate)
        };
        let info =
            cost(&|_| stream.info().map(black_box).and(stream.groups().map(black_box)).map(drop))?;
        let acked = cost(&|_| {
            consumer.read(Read::new().count(1).no_ack())?;
            stream.trim(Trim::max_len(0).refs(Refs::Acked)).map(drop)
        })?;
        consumer.read(Read::new().count(1000))?;
        let claim =
            cost(&|_| consumer.auto_claim(AutoClaim::new(Duration::ZERO).count(10)).map(drop))?;
        let capped = Append::new().trim(Trim::max_len(stream.len()?));
        let append =
            cost(&|i| stream.append_with(fields(self.corpus.get(i)), capped.clone()).map(drop))?;
        Ok(vec![
            ("µs XINFO STREAM and GROUPS", info),
            ("µs read one and XTRIM ACKED", acked),
            ("µs XAUTOCLAIM of 10", claim),
            ("µs XADD MAXLEN", append),
        ])
    }
}

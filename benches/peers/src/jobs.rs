//! What schedules, delivery rules and feeds cost, through the library.

use crate::contenders::Durability::{self, Synced, Written};
use crate::contenders::streamlog::open;
use crate::entry::{Corpus, fields};
use crate::report::{Report, Samples};
use crate::{Options, Result, rate};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use streamlog::{DeliveryRule, Nack, Pattern, Read, Start, Store, Stream};

const WAITING: usize = 1_000_000;
const KEYS: usize = 10_000;
/// These come due over five seconds, beside the million that do not.
const TIMED: u64 = 2000;
const DAY: Duration = Duration::from_secs(24 * 3600);

type Workload = fn(&Bench) -> Result<Samples>;

const WORKLOADS: &[(&str, Durability, Workload)] = &[
    ("jobs/scheduled", Synced, |b| b.waiting(Bench::schedule)),
    ("jobs/backoff", Synced, |b| b.waiting(Bench::back_off)),
    ("jobs/ordered-always", Synced, |b| b.ordered()),
    ("jobs/ordered-interval", Written, |b| b.ordered()),
    ("jobs/feed-always", Synced, |b| b.feed(1)),
    ("jobs/feed-interval", Written, |b| b.feed(1)),
    ("jobs/feed-batch-interval", Written, |b| b.feed(1000)),
];

struct Bench<'a> {
    time: Duration,
    dir: &'a Path,
    store: Store,
    corpus: &'a Corpus,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let corpus = Corpus::new(100_000);
    for _ in 0..options.rounds {
        for (name, durability, measure) in
            WORKLOADS.iter().filter(|w| options.wants(w.0, "streamlog"))
        {
            let scratch = options.scratch("jobs")?;
            let dir = &scratch.0.join("store");
            let bench =
                Bench { time: options.time, dir, store: open(dir, *durability)?, corpus: &corpus };
            report.add_all(name, "streamlog", measure(&bench)?);
        }
    }
    Ok(())
}

/// What the allocator has handed out.
fn heap() -> f64 {
    // SAFETY: it takes no argument, and returns plain numbers.
    let info = unsafe { libc::mallinfo2() };
    (info.uordblks + info.hblkhd) as f64
}

fn now() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

/// A different one for each number, so that the due times come in no order.
fn scattered(n: usize, within: u64) -> Duration {
    Duration::from_millis(n as u64 * 2_654_435_761 % within)
}

impl Bench<'_> {
    /// Has an entry delivered at each of `times`, which it has as its field `due`.
    fn schedule(&self, stream: &Stream, times: &[Duration]) -> streamlog::Result<()> {
        times.iter().enumerate().try_for_each(|(n, due)| {
            let text = due.as_millis().to_string();
            stream
                .schedule_at(
                    UNIX_EPOCH + *due,
                    fields(self.corpus.get(n)).chain([(&b"due"[..], text.as_bytes())]),
                )
                .map(drop)
        })
    }

    /// Likewise, after a failure. Each has a key, which takes the most memory.
    fn back_off(&self, stream: &Stream, times: &[Duration]) -> streamlog::Result<()> {
        let group = stream.group("g");
        group.set_delivery(DeliveryRule::new().order_by("due"))?;
        stream.append_many(times.iter().map(|due| [("due", due.as_millis().to_string())]))?;
        group.consumer("c").read(Read::new())?.iter().zip(times).try_for_each(|(entry, due)| {
            let delay = due.saturating_sub(Duration::from_millis(self.store.now().as_millis()));
            group.nack([entry], Nack::retry_after(delay)).map(drop)
        })
    }

    fn waiting(
        &self,
        add: fn(&Self, &Stream, &[Duration]) -> streamlog::Result<()>,
    ) -> Result<Samples> {
        let stream = self.store.stream("s");
        let consumer = stream.create_group("g", Start::End)?.consumer("c");
        let tomorrow = now()? + DAY;
        let times =
            Vec::from_iter((0..WAITING).map(|n| tomorrow + scattered(n, DAY.as_millis() as u64)));
        let before = heap();
        for times in times.chunks(1000) {
            self.store.pipeline(|| add(self, &stream, times)).wait()?;
        }

        // The files of an open store are what a kill leaves.
        let killed = self.dir.with_file_name("killed");
        std::thread::sleep(Duration::from_secs(3));
        Command::new("cp").arg("-r").args([self.dir, &killed]).status()?;
        Command::new("sync").arg("-f").arg(&killed).status()?;
        let each = (heap() - before) / WAITING as f64;
        let start = Instant::now();
        let reopened = Store::open(&killed)?;
        let (restart, info) = (start.elapsed(), reopened.stream("s").group("g").info()?);
        if info.scheduled + info.waiting != WAITING as u64 {
            return Err(format!("the restart found {info:?}").into());
        }
        reopened.close()?;

        let soon = Duration::from_millis(now()?.as_millis() as u64 + 1000);
        let times = Vec::from_iter((0..TIMED as usize).map(|n| soon + scattered(n, 5000)));
        self.store.pipeline(|| add(self, &stream, &times)).wait()?;
        let mut delays = Vec::new();
        while delays.len() < times.len() {
            let (entries, at) =
                (consumer.read(Read::new().block(Duration::from_secs(10)))?, now()?);
            entries.first().ok_or("an entry never came")?;
            for entry in &entries {
                delays.push(at.saturating_sub(Duration::from_millis(
                    entry.get_str("due").ok_or("no due time")?.parse()?,
                )));
            }
            consumer.group().ack(&entries)?;
        }
        delays.sort_unstable();
        let late = |share: usize| delays[delays.len() * share / 100].as_secs_f64() * 1e3;
        Ok(vec![
            ("heap B each", each),
            ("s to restart", restart.as_secs_f64()),
            ("ms late, p50", late(50)),
            ("ms late, p99", late(99)),
        ])
    }

    /// `step`'s rate on the second stream, as a share of that on the first, taking turns.
    fn compare(
        &self,
        entries: usize,
        step: impl Fn(&Stream, usize) -> Result<()>,
    ) -> Result<Samples> {
        let mut rates = [0.0; 2];
        for turn in 0..20 {
            let stream = self.store.stream(["plain", "special"][turn % 2]);
            rates[turn % 2] +=
                rate(self.time / 10, usize::MAX, 1, |i| step(&stream, i))? * entries as f64 / 10.0;
        }
        Ok(vec![
            ("entries/s without", rates[0]),
            ("entries/s with", rates[1]),
            ("ratio", rates[1] / rates[0]),
        ])
    }

    /// Appends, reads as a group and acknowledges, 100 at a time. Keys come at random, so some wait.
    fn ordered(&self) -> Result<Samples> {
        self.store.stream("plain").create_group("g", Start::End)?;
        self.store
            .stream("special")
            .create_group("g", Start::End)?
            .set_delivery(DeliveryRule::new().order_by("key"))?;
        let hasher = std::hash::RandomState::new();
        let keys =
            Vec::from_iter((0..100 * KEYS).map(|n| {
                (std::hash::BuildHasher::hash_one(&hasher, n) as usize % KEYS).to_string()
            }));
        self.compare(100, |stream, i| {
            let entry = |n: usize| {
                fields(self.corpus.get(n)).chain([(&b"key"[..], keys[n % keys.len()].as_bytes())])
            };
            stream.append_many((i * 100..(i + 1) * 100).map(entry))?;
            let group = stream.group("g");
            match group.ack(&group.consumer("c").read(Read::new().count(110))?)? {
                90.. => Ok(()),
                acked => Err(format!("only {acked} were acknowledged").into()),
            }
        })
    }

    fn feed(&self, batch: usize) -> Result<Samples> {
        self.store.stream("feed").set_feed(Pattern::new("spec*"))?;
        self.compare(batch, |stream, i| match batch {
            1 => Ok(stream.append(fields(self.corpus.get(i))).map(drop)?),
            _ => Ok(stream
                .append_many((i * batch..(i + 1) * batch).map(|n| fields(self.corpus.get(n))))
                .map(drop)?),
        })
    }
}

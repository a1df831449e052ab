//! Workloads for the embedded contenders.

use crate::contenders::{ALL, Contender, Durability, Need, STREAMS, Store};
use crate::entry::{Corpus, Random};
use crate::report::{Report, Samples};
use crate::{Options, Result, disk_usage, rate};
use Durability::{Synced, Written};
use std::fs;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

struct Append {
    name: &'static str,
    durability: Durability,
    threads: usize,
    streams: usize,
    batch: usize,
    is_large: bool,
}

#[rustfmt::skip]
const APPENDS: &[Append] = &[
    Append { name: "append/durable-1-thread", durability: Synced, threads: 1, streams: 1, batch: 1, is_large: false },
    Append { name: "append/durable-16-threads", durability: Synced, threads: 16, streams: 1, batch: 1, is_large: false },
    Append { name: "append/durable-1000-streams", durability: Synced, threads: 16, streams: STREAMS, batch: 1, is_large: false },
    Append { name: "append/durable-batch", durability: Synced, threads: 1, streams: 1, batch: 1000, is_large: false },
    Append { name: "append/unsynced-single", durability: Written, threads: 1, streams: 1, batch: 1, is_large: false },
    Append { name: "append/unsynced-batch", durability: Written, threads: 1, streams: 1, batch: 1000, is_large: false },
    Append { name: "large/durable-1-thread", durability: Synced, threads: 1, streams: 1, batch: 1, is_large: true },
    Append { name: "large/durable-16-threads", durability: Synced, threads: 16, streams: 1, batch: 1, is_large: true },
    Append { name: "large/unsynced-single", durability: Written, threads: 1, streams: 1, batch: 1, is_large: true },
];

const HISTORY: [&str; 5] =
    ["history/cold", "history/disk", "history/reopen", "history/scan", "history/seek"];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let corpus = LazyLock::new(|| Corpus::new(options.entries));
    let large = LazyLock::new(|| Corpus::large(10_000));
    for _ in 0..options.rounds {
        for workload in APPENDS {
            for contender in ALL.iter().filter(|c| options.wants(workload.name, c.name)) {
                if let Some(why) = contender.lacks(Need::Append(workload.durability)) {
                    report.cannot(workload.name, contender.name, why);
                    continue;
                }
                let dir = options.scratch(contender.name)?;
                let store = (contender.open)(&dir.0, workload.durability)?;
                let corpus = if workload.is_large { &*large } else { &*corpus };
                report.add_all(
                    workload.name,
                    contender.name,
                    append(options, workload, &*store, corpus)?,
                );
            }
        }
    }
    for _ in 0..options.rounds {
        for contender in ALL.iter().filter(|c| HISTORY.iter().any(|w| options.wants(w, c.name))) {
            match contender.lacks(Need::History) {
                Some(why) => report.cannot("history/", contender.name, why),
                None => history(options, report, contender, &corpus)?,
            }
        }
    }
    Ok(())
}

fn append(
    options: &Options,
    workload: &Append,
    store: &dyn Store,
    corpus: &Corpus,
) -> Result<Samples> {
    let &Append { threads, streams, batch, durability, is_large, .. } = workload;
    // Creating the streams isn't part of the measurement.
    (0..streams).try_for_each(|stream| store.append(stream, &[corpus.get(0)]))?;
    let stride = if durability == Written && batch == 1 { 256 } else { 1 };
    let most = options.entries / threads / batch / if is_large { 40 } else { 1 };
    let writer = |id: usize| -> Result<(usize, Vec<Duration>)> {
        let (mut entries, mut appended, mut times) = (Vec::with_capacity(batch), 0, Vec::new());
        rate(options.time, most, stride, |i| {
            let turn = i * threads + id;
            entries.clear();
            entries.extend((turn * batch..(turn + 1) * batch).map(|n| corpus.get(n)));
            appended += batch;
            // Reading the clock would be a good part of an append without a sync.
            let start = (durability == Synced).then(Instant::now);
            store.append(turn % streams, &entries)?;
            times.extend(start.map(|start| start.elapsed()));
            Ok(())
        })?;
        Ok((appended, times))
    };
    let start = Instant::now();
    let (appended, times): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let writers: Vec<_> = (0..threads).map(|id| scope.spawn(move || writer(id))).collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect::<Result<_>>()
    })?;
    let mut samples =
        vec![("entries/s", appended.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64())];
    let mut times = times.concat();
    times.sort_unstable();
    for (unit, share) in [("µs p50", 0.5), ("µs p99.9", 0.999)] {
        let time = times.get((times.len() as f64 * share) as usize);
        samples.extend(time.map(|time| (unit, time.as_secs_f64() * 1e6)));
    }
    Ok(samples)
}

/// Loads one long stream, closes it cleanly, and measures it with a warm page cache and a cold one.
fn history(
    options: &Options,
    report: &mut Report,
    contender: &Contender,
    corpus: &Corpus,
) -> Result<()> {
    let (name, total) = (contender.name, options.entries);
    let durability = if contender.lacks(Need::Append(Synced)).is_some() { Written } else { Synced };
    let dir = options.scratch(name)?;
    let store = (contender.open)(&dir.0, durability)?;
    for first in (0..total).step_by(1000) {
        let entries: Vec<_> = (first..total.min(first + 1000)).map(|n| corpus.get(n)).collect();
        store.append(0, &entries)?;
    }
    drop(store);
    report.add("history/disk", name, "B/entry", disk_usage(&dir.0)? as f64 / total as f64);

    let start = Instant::now();
    let store = (contender.open)(&dir.0, durability)?;
    read(&*store, total - 1, 1)?;
    report.add("history/reopen", name, "ms", start.elapsed().as_secs_f64() * 1e3);

    // This untimed pass warms the caches and proves that the data came back intact.
    let mut intact = 0;
    store.read(0, 0, total, &mut |entry| intact += usize::from(entry == corpus.get(intact)))?;
    if intact != total {
        return Err(format!("{name}: only {intact} of {total} entries came back intact").into());
    }
    if options.wants("history/scan", name) {
        let scans = rate(options.time, 100, 1, |_| read(&*store, 0, total))?;
        report.add("history/scan", name, "entries/s", scans * total as f64);
    }
    if options.wants("history/seek", name) {
        let mut random = Random::default();
        let seeks =
            rate(options.time, 10_000_000, 64, |_| read(&*store, random.below(total - 10), 10))?;
        report.add("history/seek", name, "seeks/s", seeks);
    }
    drop(store);
    if options.wants("history/cold", name) {
        // Opening is left out, although some read much of their data then.
        let cold = || evict(&dir.0).and_then(|()| (contender.open)(&dir.0, durability));
        let store = cold()?;
        let scans = rate(options.time, 1, 1, |_| read(&*store, 0, total))?;
        report.add("history/cold-scan", name, "entries/s", scans * total as f64);
        drop(store);
        let (store, mut random) = (cold()?, Random::default());
        let seeks = rate(options.time, 500, 1, |_| read(&*store, random.below(total - 10), 10))?;
        report.add("history/cold-seek", name, "seeks/s", seeks);
    }
    Ok(())
}

/// Drops the files under `path` from the page cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|child| evict(&child?.path()));
    }
    let file = fs::File::open(path)?;
    file.sync_all()?;
    // SAFETY: the descriptor is open, and no memory is passed.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        code => Err(std::io::Error::from_raw_os_error(code).into()),
    }
}

fn read(store: &dyn Store, from: usize, count: usize) -> Result<()> {
    let seen = store.skim(0, from as u64, count)?;
    if seen == count { Ok(()) } else { Err(format!("read {seen} of {count} at {from}").into()) }
}

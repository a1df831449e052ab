//! What the kernel and the disk allow, with no store in the way.

use crate::entry::{Corpus, Random};
use crate::report::Report;
use crate::{Options, Result, rate};
use memmap2::MmapMut;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

const RECORD: usize = 128;
const PAGE: usize = 4096;
const MIB: usize = 1 << 20;
const FILES: usize = 1000;

/// The state of a file before the clock starts.
#[derive(Clone, Copy)]
enum Prepared {
    Growing,
    Fallocated,
    /// Zero-filled by writes of this size, then synced. The size matters on kernels that
    /// cache a large write in one large folio.
    Zeroed(usize),
}
use Prepared::{Fallocated, Growing, Zeroed};

struct Bench<'a> {
    dir: &'a Path,
    time: Duration,
    data: &'a [u8],
}

type Probe = fn(&Bench) -> Result<f64>;

#[rustfmt::skip]
const PROBES: &[(&str, &str, &str, Probe)] = &[
    ("limit/sync-128b", "growing", "syncs/s", |b| b.synced(Growing, RECORD, 16)),
    ("limit/sync-128b", "fallocated", "syncs/s", |b| b.synced(Fallocated, RECORD, 16)),
    ("limit/sync-128b", "zeroed-by-4k", "syncs/s", |b| b.synced(Zeroed(PAGE), RECORD, 16)),
    ("limit/sync-128b", "zeroed-by-1m", "syncs/s", |b| b.synced(Zeroed(MIB), RECORD, 16)),
    ("limit/sync-128b", "mmap-zeroed-by-4k", "syncs/s", |b| b.mapped_synced(Zeroed(PAGE))),
    ("limit/sync-128b", "mmap-zeroed-by-1m", "syncs/s", |b| b.mapped_synced(Zeroed(MIB))),
    ("limit/sync-4k", "direct-growing", "syncs/s", |b| b.direct(Growing)),
    ("limit/sync-4k", "direct-fallocated", "syncs/s", |b| b.direct(Fallocated)),
    ("limit/sync-4k", "direct-zeroed", "syncs/s", |b| b.direct(Zeroed(MIB))),
    ("limit/sync-4k", "zeroed-by-4k", "syncs/s", |b| b.synced(Zeroed(PAGE), PAGE, 64)),
    ("limit/sync-128k", "growing", "syncs/s", |b| b.synced(Growing, 128 << 10, 256)),
    ("limit/sync-128k", "zeroed-by-1m", "syncs/s", |b| b.synced(Zeroed(MIB), 128 << 10, 256)),
    ("limit/batch-80k", "written-once", "batches/s", |b| b.batches(false)),
    ("limit/batch-80k", "written-twice", "batches/s", |b| b.batches(true)),
    ("limit/block-4k", "in-order", "blocks/s", |b| b.blocks(|i, _| i)),
    ("limit/block-4k", "at-random", "blocks/s", |b| b.blocks(|_, random| random.below(usize::MAX))),
    ("limit/write-128b", "pwrite-growing", "writes/s", |b| b.unsynced(Growing)),
    ("limit/write-128b", "pwrite-zeroed-by-4k", "writes/s", |b| b.unsynced(Zeroed(PAGE))),
    ("limit/write-128b", "pwrite-zeroed-by-1m", "writes/s", |b| b.unsynced(Zeroed(MIB))),
    ("limit/write-128b", "mmap-fresh", "writes/s", |b| b.mapped(0, false)),
    ("limit/write-128b", "mmap-recycled-dirty", "writes/s", |b| b.mapped(1, false)),
    ("limit/write-128b", "mmap-recycled-synced", "writes/s", |b| b.mapped(1, true)),
    ("limit/sequential", "sync-every-1m", "MB/s", |b| b.sequential(1)),
    ("limit/sequential", "sync-every-64m", "MB/s", |b| b.sequential(64)),
    ("limit/1000-files", "fdatasync-each", "ms", |b| b.many_files(sync_each)),
    ("limit/1000-files", "fdatasync-16-threads", "ms", |b| b.many_files(sync_in_parallel)),
    ("limit/1000-files", "syncfs", "ms", |b| b.many_files(|files| syncfs(&files[0]))),
    ("limit/create", "dir-fsync", "files/s", |b| b.create(false)),
    ("limit/create", "file-and-dir-fsync", "files/s", |b| b.create(true)),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let corpus = Corpus::new(20_000);
    for _ in 0..options.rounds {
        for (workload, variant, unit, probe) in PROBES {
            if options.wants(workload, variant) {
                let dir = options.scratch("limit")?;
                let bench = Bench { dir: &dir.0, time: options.time, data: corpus.bytes() };
                report.add(workload, variant, unit, probe(&bench)?);
            }
        }
    }
    Ok(())
}

impl Bench<'_> {
    fn file(&self, prepared: Prepared, size: usize) -> Result<File> {
        let file = File::create_new(self.dir.join("file"))?;
        match prepared {
            Growing => {}
            // SAFETY: the descriptor is open, and no memory is passed.
            Fallocated => check(unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, size as _) })?,
            Zeroed(step) => {
                let zeros = vec![0; step];
                (0..size).step_by(step).try_for_each(|at| file.write_all_at(&zeros, at as u64))?;
            }
        }
        file.sync_all()?;
        Ok(file)
    }

    fn map(&self, prepared: Prepared, size: usize) -> Result<(File, MmapMut)> {
        let file = self.file(prepared, size)?;
        // SAFETY: the file is private to this probe and keeps its length while mapped.
        let map = unsafe { MmapMut::map_mut(&file)? };
        Ok((file, map))
    }

    fn synced(&self, prepared: Prepared, write: usize, file_mib: usize) -> Result<f64> {
        let file = self.file(prepared, file_mib * MIB)?;
        rate(self.time, file_mib * MIB / write, 1, |i| {
            file.write_all_at(&self.data[..write], (i * write) as u64)?;
            Ok(file.sync_data()?)
        })
    }

    fn mapped_synced(&self, prepared: Prepared) -> Result<f64> {
        let (file, mut map) = self.map(prepared, 16 * MIB)?;
        rate(self.time, map.len() / RECORD, 1, |i| {
            map[i * RECORD..][..RECORD].copy_from_slice(&self.data[..RECORD]);
            Ok(file.sync_data()?)
        })
    }

    fn direct(&self, prepared: Prepared) -> Result<f64> {
        const SIZE: usize = 64 * MIB;
        let cached = self.file(prepared, SIZE)?;
        // Direct writes would otherwise pay for evicting the cached zeros.
        // SAFETY: the descriptor is open, and no memory is passed.
        unsafe { libc::posix_fadvise(cached.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        let flags = libc::O_DIRECT | libc::O_DSYNC;
        let file = File::options().write(true).custom_flags(flags).open(self.dir.join("file"))?;
        let mut aligned = MmapMut::map_anon(PAGE)?;
        aligned.copy_from_slice(&self.data[..PAGE]);
        rate(self.time, SIZE / PAGE, 1, |i| Ok(file.write_all_at(&aligned, (i * PAGE) as u64)?))
    }

    /// Direct, synced writes over a journal of 32 MiB. `twice` has another thread write as much to a
    /// second file, and sync that for each lap.
    fn batches(&self, twice: bool) -> Result<f64> {
        const BATCH: usize = 80 << 10;
        const LAP: usize = 32 * MIB / BATCH;
        drop(self.file(Zeroed(MIB), 32 * MIB)?);
        let journal =
            File::options().write(true).custom_flags(libc::O_DIRECT).open(self.dir.join("file"))?;
        let (segment, mut aligned) =
            (File::create_new(self.dir.join("segment"))?, MmapMut::map_anon(BATCH)?);
        aligned.copy_from_slice(&self.data[..BATCH]);
        let (sender, batches) = mpsc::sync_channel::<usize>(LAP);
        thread::scope(|scope| {
            let copier = scope.spawn(move || {
                batches.into_iter().filter(|_| twice).try_for_each(|i| {
                    segment.write_all_at(&self.data[..BATCH], (i * BATCH) as u64)?;
                    if (i + 1) % LAP == 0 { segment.sync_data() } else { Ok(()) }
                })
            });
            let rate = rate(self.time, usize::MAX, 1, move |i| {
                journal.write_all_at(&aligned, (i % LAP * BATCH) as u64)?;
                journal.sync_data()?;
                Ok(sender.send(i)?)
            });
            copier.join().unwrap()?;
            rate
        })
    }

    /// Copies blocks out of a map of 160 MiB, and takes their checksums.
    fn blocks(&self, pick: fn(usize, &mut Random) -> usize) -> Result<f64> {
        let (_file, map) = self.map(Zeroed(MIB), 160 * MIB)?;
        black_box(crc32fast::hash(&map));
        let (mut block, mut random) = ([0; PAGE], Random::default());
        rate(self.time, usize::MAX, 1024, |i| {
            block.copy_from_slice(
                &map[pick(i, &mut random) % (map.len() / PAGE - 1) * (PAGE - 1)..][..PAGE],
            );
            black_box(crc32fast::hash(&block));
            Ok(())
        })
    }

    fn unsynced(&self, prepared: Prepared) -> Result<f64> {
        let file = self.file(prepared, 128 * MIB)?;
        rate(self.time, 128 * MIB / RECORD, 1024, |i| {
            Ok(file.write_all_at(&self.data[..RECORD], (i * RECORD) as u64)?)
        })
    }

    /// Times one lap of copies into a mapping that has already seen `earlier_laps`.
    fn mapped(&self, earlier_laps: usize, sync_between: bool) -> Result<f64> {
        let (file, mut map) = self.map(Fallocated, 128 * MIB)?;
        let mut lap = |time| {
            rate(time, map.len() / RECORD, 1024, |i| {
                map[i * RECORD..][..RECORD].copy_from_slice(&self.data[i % PAGE..][..RECORD]);
                Ok(())
            })
        };
        for _ in 0..earlier_laps {
            lap(Duration::from_secs(60))?;
            if sync_between {
                file.sync_data()?;
            }
        }
        lap(self.time)
    }

    fn sequential(&self, mib_per_sync: usize) -> Result<f64> {
        let file = self.file(Growing, 0)?;
        let syncs = rate(self.time, 1024 / mib_per_sync, 1, |i| {
            for mib in i * mib_per_sync..(i + 1) * mib_per_sync {
                file.write_all_at(&self.data[..MIB], (mib * MIB) as u64)?;
            }
            Ok(file.sync_data()?)
        })?;
        Ok(syncs * (mib_per_sync * MIB) as f64 / 1e6)
    }

    /// Milliseconds that `sync` takes after one small append to each of many files.
    fn many_files(&self, sync: fn(&[File]) -> io::Result<()>) -> Result<f64> {
        let files = (0..FILES)
            .map(|i| File::create_new(self.dir.join(i.to_string())))
            .collect::<io::Result<Vec<_>>>()?;
        let append = |at| files.iter().try_for_each(|f| f.write_all_at(&self.data[..RECORD], at));
        append(0)?;
        syncfs(&files[0])?;
        append(RECORD as u64)?;
        let start = Instant::now();
        sync(&files)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }

    fn create(&self, with_data: bool) -> Result<f64> {
        let dir = File::open(self.dir)?;
        rate(self.time, 20_000, 1, |i| {
            let file = File::create_new(self.dir.join(i.to_string()))?;
            if with_data {
                file.write_all_at(&self.data[..RECORD], 0)?;
                file.sync_data()?;
            }
            Ok(dir.sync_all()?)
        })
    }
}

fn sync_each(files: &[File]) -> io::Result<()> {
    files.iter().try_for_each(File::sync_data)
}

fn sync_in_parallel(files: &[File]) -> io::Result<()> {
    thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(16));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| sync_each(share))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn syncfs(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and no memory is passed.
    check(unsafe { libc::syncfs(file.as_raw_fd()) })
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

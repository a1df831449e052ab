//! Segments that are only in the bucket.

use crate::common::{all, fill, id, ms, shown, tiny};
use crate::remote::{DAY, names, reading, restored_len, settle, start, unreliable};
use crate::{assert_refused, files};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use streamlog::sim::{BackgroundTask, Bucket, Fate, Machine, step};
use streamlog::*;

fn segment_bytes(machine: &Machine) -> u64 {
    files(machine, "segments").iter().map(|(_, len)| len).sum()
}

/// 2,000 entries, nearly all of them cold.
fn tiered(remote: Remote) -> (Machine, Store) {
    let (machine, store) = start(tiny().block_cache(0), remote.local_bytes(0).cache(0));
    fill(&store.stream("s"), 1..=2000);
    settle(&machine, &store, ms(1));
    assert!(segment_bytes(&machine) < 600);
    (machine, store)
}

#[test]
fn sealed_segments_stay_within_their_bound_and_the_newest_stay_here() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote().local_bytes(3000));
    for round in 0..10 {
        fill(&store.stream("s"), round * 500 + 1..=round * 500 + 500);
        settle(&machine, &store, ms(1));
        assert!((2000..3600).contains(&segment_bytes(&machine)));
    }
    let (requests, after_cut) = (bucket.requests(), machine.after_power_cut());
    assert_eq!(
        (store.stream("s").range(id("4900-0")..)?.count(), bucket.requests()),
        (101, requests)
    );
    assert_eq!(all(&after_cut.open(&reading(&bucket))?.stream("s"))?.len(), 5000);
    Ok(())
}

#[test]
fn a_cold_seek_takes_two_requests_and_a_scan_few_more() -> Result<()> {
    let (bucket, value) = (Bucket::new(), [b'x'; 1000]);
    let (machine, store) =
        start(Options::new().segment_size(4 << 20), bucket.remote().local_bytes(0));
    let ids = store.stream("s").append_many((0..24_000).map(|_| [("v", value)]))?;
    settle(&machine, &store, ms(1));
    let requests_of = |read: &dyn Fn(Stream) -> usize| {
        let (stream, before) =
            (machine.after_kill().open(&reading(&bucket)).unwrap().stream("s"), bucket.requests());
        (read(stream), bucket.requests() - before)
    };
    for &first in ids[..19_000].iter().step_by(1900).skip(1) {
        let (count, requests) =
            requests_of(&|stream| stream.range(first..).unwrap().take(10).flatten().count());
        assert!(count == 10 && requests <= 2, "{requests}");
    }
    let forward = requests_of(&|stream| stream.range(..).unwrap().flatten().count());
    let backward = requests_of(&|stream| stream.range(..).unwrap().rev().flatten().count());
    assert!(
        [forward, backward].iter().all(|&(count, requests)| count == 24_000 && requests < 60),
        "{forward:?} {backward:?}"
    );
    Ok(())
}

#[test]
fn reads_at_random_are_right_whichever_pages_the_cache_has_kept() -> Result<()> {
    let (bucket, value) = (Bucket::new(), |n: usize| format!("{n:05}").repeat(1 + n % 7 * 900));
    let (machine, store) =
        start(Options::new().segment_size(4 << 20), bucket.remote().local_bytes(0));
    let ids = store.stream("s").append_many((0..900).map(|n| [("v", value(n))]))?;
    settle(&machine, &store, DAY);
    for (seed, cache) in [200 << 10, 500 << 10, 2 << 20].into_iter().enumerate() {
        let stream =
            machine.open_remote(&Options::new().remote(bucket.remote().cache(cache)))?.stream("s");
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        for first in std::iter::repeat_with(|| rng.usize(..880)).take(400) {
            for (entry, n) in stream.range(ids[first]..)?.take(1 + first % 20).zip(first..) {
                assert!(entry?.get_str("v") == Some(&value(n)));
            }
        }
    }
    Ok(())
}

#[test]
fn while_the_bucket_is_down_only_cold_reads_fail() -> Result<()> {
    let bucket = Bucket::new();
    let (remote, is_down) = unreliable(&bucket);
    let (machine, store) = tiered(remote);
    let stream = store.stream("s");
    stream.create_group("behind", id("1500-0"))?;
    let tail = stream.create_group("tail", Start::End)?;
    is_down.store(true, Relaxed);
    for _ in 0..300 {
        stream.append_with([("n", "new")], Append::new().trim(Trim::max_len(2000)))?;
        tail.ack(tail.consumer("c").read(Read::new())?.iter().map(Entry::id))?;
    }
    store.checkpoint()?;
    assert_refused!(all(&stream), Error::Bucket { .. });
    assert_refused!(stream.group("behind").consumer("c").read(Read::new()), Error::Bucket { .. });
    assert_eq!((store.damaged_streams()?.len(), store.stats()?.unreachable.len()), (0, 1));
    is_down.store(false, Relaxed);
    settle(&machine, &store, ms(1));
    assert_eq!((all(&stream)?.len(), restored_len(&bucket, None)?), (2000, 2000));
    Ok(())
}

#[test]
fn an_append_leaves_its_approximate_trim_for_later_while_the_cut_cannot_be_fetched() -> Result<()> {
    let (remote, is_down) = unreliable(&Bucket::new());
    let (_machine, store) = tiered(remote);
    let append =
        |trim| Ok(store.stream("s").append_with([("n", "new")], Append::new().trim(trim))?.trimmed);
    is_down.store(true, Relaxed);
    assert_refused!(append(Trim::min_id(id("1050-0"))), Error::Bucket { .. });
    assert_eq!(append(Trim::min_id(id("1050-0")).approximate())?, 0);
    is_down.store(false, Relaxed);
    assert_eq!(
        (append(Trim::min_id(id("1050-0")).approximate())?, store.stream("s").len()?),
        (1000, 1002)
    );
    Ok(())
}

#[test]
fn what_is_fetched_is_checked_and_fetched_again() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = tiered(bucket.remote());
    let (expected, flip) = (shown(&all(&store.stream("s"))?), || {
        bucket.edit(|objects| {
            objects
                .iter_mut()
                .filter(|(name, _)| name.starts_with("data"))
                .for_each(|(_, bytes)| bytes[100] ^= 1)
        })
    });
    let stream = machine.after_kill().open(&reading(&bucket))?.stream("s");
    flip();
    assert_refused!(all(&stream), Error::Corrupt { path, damage: Damage::Checksum, .. } if path.starts_with("sim://bucket/data"));
    flip();
    assert_eq!(shown(&all(&stream)?), expected);
    Ok(())
}

#[test]
fn a_cold_segment_that_the_bucket_has_lost_is_reported_and_the_rest_can_be_restored() -> Result<()>
{
    let bucket = Bucket::new();
    let (machine, store) = tiered(bucket.remote());
    settle(&machine, &store, DAY);
    store.close()?;
    let lost = names(&bucket, "data").remove(0);
    bucket.edit(|objects| objects.remove(&lost));
    let store = machine.open(&tiny().remote(bucket.remote()))?;
    assert!(
        matches!(store.remote_status()?.unwrap().error, Some(Error::Corrupt { path, .. }) if path.ends_with(&lost))
    );
    assert_refused!(restored_len(&bucket, None), Error::Corrupt { damage: Damage::Missing, .. });
    let other = Machine::new(9);
    other.restore(&bucket.remote(), RestoreOptions::new().allow_missing(true))?;
    for store in [&other.open(&reading(&bucket))?, &store] {
        let skipped = store.stream("s").skip_damaged(..)?;
        assert!(
            (1..100).contains(&skipped) && all(&store.stream("s"))?.len() as u64 == 2000 - skipped
        );
    }
    settle(&machine, &store, DAY);
    assert!(store.remote_status()?.unwrap().error.is_none() && restored_len(&bucket, None)? > 1900);
    Ok(())
}

#[test]
fn without_its_remote_a_store_opens_and_verifies_and_gives_nothing_up() -> Result<()> {
    let (machine, store) = tiered(Bucket::new().remote());
    store.close()?;
    let report = machine.verify()?;
    assert!(
        report.is_intact()
            && report.losses.is_empty()
            && report.entries == 2000
            && report.cold_entries > 1800
    );
    assert_eq!(
        machine.open(&tiny().read_only())?.stats()?.streams[0].bounds,
        Some((id("1-0"), id("2000-0")))
    );
    assert_refused!(machine.repair(&machine.at("/repaired")), Error::Bucket { .. });
    for options in [tiny().read_only(), tiny()] {
        let store = machine.open(&options)?;
        assert_refused!(all(&store.stream("s")), Error::Bucket { cause, .. } if cause.to_string().contains("without its remote"));
        assert!(store.stream("s").skip_damaged(..).is_err() && store.stream("s").len()? == 2000);
    }
    Ok(())
}

#[test]
fn a_reader_of_the_directory_follows_segments_into_the_bucket() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote().local_bytes(0));
    fill(&store.stream("s"), 1..=1000);
    store.checkpoint()?;
    let reader = machine.open(&reading(&bucket).read_only())?;
    let range = reader.stream("s").range(..)?;
    settle(&machine, &store, ms(1));
    assert_eq!(range.collect::<Result<Vec<_>>>()?.len(), 1000);
    reader.backup("/backup")?;
    assert_eq!(all(&machine.at("/backup").open(&tiny())?.stream("s"))?.len(), 1000);
    Ok(())
}

#[test]
fn a_trim_frees_the_bucket_once_the_window_has_passed() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = tiered(bucket.remote().restore_window(DAY));
    let before = names(&bucket, "data").len();
    store.stream("s").trim(Trim::max_len(100))?;
    settle(&machine, &store, DAY / 2);
    assert!(names(&bucket, "data").len() >= before);
    settle(&machine, &store, DAY);
    assert!(names(&bucket, "data").len() < 5 && restored_len(&bucket, None)? == 100);
    Ok(())
}

#[test]
fn a_full_disk_refuses_appends_during_an_outage_and_takes_them_after_it() -> Result<()> {
    for has_cap in [false, true] {
        let bucket = Bucket::new();
        let (remote, is_down) = unreliable(&bucket);
        let options = if has_cap {
            Options::new().max_disk_bytes(16 << 20)
        } else {
            Options::new().segment_size(1 << 20).journal_size(1 << 19)
        };
        let (machine, store) = start(options, remote.local_bytes(1 << 20).max_backlog(1 << 20));
        machine.set_capacity(if has_cap { u64::MAX } else { 16 << 20 });
        let (stream, append) =
            (store.stream("s"), |stream: &Stream| stream.append([("v", [b'x'; 20_000])]));
        is_down.store(true, Relaxed);
        assert!(
            std::iter::repeat_with(|| append(&stream))
                .find_map(Result::err)
                .unwrap()
                .is_disk_full()
        );
        is_down.store(false, Relaxed);
        let len = stream.len()?;
        for _ in 0..20 {
            drop([BackgroundTask::Ship, BackgroundTask::Upload].map(|job| step(&store, job)));
            (0..100).try_for_each(|_| append(&stream).map(drop))?;
        }
        store.wait_remote(ms(0))?;
        assert_eq!(restored_len(&bucket, None)? as u64, len + 2000);
    }
    Ok(())
}

#[test]
fn an_upload_that_stalls_does_not_keep_the_space_that_a_trim_frees() -> Result<()> {
    let (bucket, shared) = (Bucket::new(), Arc::new(Mutex::new(None::<Stream>)));
    let append = |stream: &Stream| stream.append([("v", [b'x'; 20_000])]).map(drop);
    let during_the_upload = Arc::clone(&shared);
    let trim_and_append = move |request: &str| {
        if let Some(stream) =
            during_the_upload.lock().unwrap().take_if(|_| request.starts_with("PUT data"))
        {
            stream.trim(Trim::max_len(0)).unwrap();
            (0..400).for_each(|_| append(&stream).unwrap());
        }
        Fate::Answered
    };
    let (machine, store) =
        start(Options::new().max_disk_bytes(16 << 20), bucket.remote_with(trim_and_append));
    while append(&store.stream("s")).is_ok() {}
    *shared.lock().unwrap() = Some(store.stream("s"));
    machine.set_time(machine.now().saturating_add(DAY));
    assert_refused!(step(&store, BackgroundTask::Upload), Error::Bucket { .. });
    settle(&machine, &store, ms(1));
    assert_eq!(restored_len(&bucket, None)?, 400);
    Ok(())
}

#[test]
fn evicting_the_oldest_entries_does_not_go_with_tiering() {
    let options = Options::new().max_disk_bytes(16 << 20).evict_oldest(true);
    assert_refused!(
        options.remote(Bucket::new().remote().local_bytes(0)).validate(),
        Error::InvalidArgument(_)
    );
}

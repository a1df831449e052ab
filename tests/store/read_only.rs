//! Openings that change nothing, beside a writer or without one.

use crate::common::{all, fill, ids_of, ms, tiny};
use crate::{assert_refused, contents, files, flip, open};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use streamlog::sim::{self, BackgroundTask, Machine};
use streamlog::{
    Damage, Error, Nack, Options, Read, Result, Retention, Start, Store, StreamId, Trim,
};

fn look(machine: &Machine) -> Result<Store> {
    machine.open(&Options::new().read_only())
}

fn numbers(store: &Store, stream: &str) -> Result<Vec<u64>> {
    Ok(ids_of(&all(&store.stream(stream))?).iter().map(|id| id.ms()).collect())
}

#[test]
fn nothing_is_changed_even_after_a_crash_and_with_expiry_and_retention_due() -> Result<()> {
    let (machine, store) = open(&tiny());
    let s = store.stream("s");
    fill(&s, 1..300);
    s.expire_in(ms(10))?;
    s.set_retention(Retention::new().max_len(1))?;
    let crashed = machine.after_kill();
    crashed.set_time(crashed.now().saturating_add(ms(1000)));
    let (before, syncs) = (contents(&crashed), crashed.syncs());
    let reader = look(&crashed)?;
    BackgroundTask::ALL.iter().try_for_each(|&task| sim::step(&reader, task))?;
    assert_eq!(numbers(&reader, "s")?, Vec::from_iter(1..300));
    assert_eq!(reader.stats()?.streams.len(), 1);
    reader.close()?;
    assert_eq!((contents(&crashed), crashed.syncs()), (before, syncs));
    Ok(())
}

#[test]
fn every_write_is_refused_whether_or_not_it_would_change_anything() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..9);
    store.stream("s").create_group("g", Start::End)?;
    let reader = look(&machine)?;
    let (s, g) = (reader.stream("s"), reader.stream("s").group("g"));
    let writes = [
        s.append([("n", "9")]).map(drop),
        s.trim(Trim::max_len(100)).map(drop),
        s.delete_entries([StreamId::MAX]).map(drop),
        s.persist().map(drop),
        s.create().map(drop),
        s.rename("t").map(drop),
        reader.stream("none").delete_stream().map(drop),
        g.ack([StreamId::MAX]).map(drop),
        g.nack([StreamId::MAX], Nack::fail()).map(drop),
        g.consumer("c").read(Read::new().block_forever()).map(drop),
        reader.batch().trim(&s, Trim::max_len(0)).commit().map(drop),
        reader.transaction(|| s.append([("n", "9")])).map(drop),
        reader.checkpoint(),
    ];
    for result in writes {
        assert_refused!(result, Error::ReadOnly);
    }
    assert_eq!(reader.transaction(|| Ok((s.len()?, g.info()?.pending)))?, (8, 0));
    Ok(())
}

#[test]
fn it_creates_no_store_and_refuses_what_recovery_would() -> Result<()> {
    let machine = Machine::new(1);
    assert_refused!(look(&machine), Error::NotAStore { .. });
    assert_eq!(machine.files(), []);
    let store = machine.open(&Options::new())?;
    for text in ["first", "second", "third"] {
        store.stream("s").append([("n", text)])?;
    }
    flip(&machine, &files(&machine, "journal")[0].0, "first");
    assert_refused!(look(&machine), Error::Corrupt { damage: Damage::Checksum, .. });
    Ok(())
}

#[test]
fn a_waiting_read_and_a_watch_see_the_writers_commits() -> Result<()> {
    let (machine, store) = open(&tiny());
    let reader = look(&machine)?;
    for entries in [1..2, 2..300] {
        let waiting = reader.begin_read([("s", Start::End)], Read::new().block_forever());
        let (watch, quiet) = (reader.stream("s").watch()?, reader.stream("t").watch()?);
        fill(&store.stream("s"), entries.clone());
        sim::step(&reader, BackgroundTask::Sync)?;
        assert_eq!(waiting.wait()?.remove(0).1.count(), entries.count());
        assert!(watch.has_changed()? && !quiet.has_changed()?);
    }
    Ok(())
}

#[test]
fn a_long_read_goes_on_where_the_writer_has_moved_its_entries() -> Result<()> {
    for is_shared in [false, true] {
        let options = tiny().segment_size(if is_shared { 1 << 20 } else { 2048 });
        let (machine, store) = open(&options.share_segments_above(usize::from(!is_shared)));
        let s = store.stream("s");
        fill(&s, 1..=1000);
        store.checkpoint()?;
        let reader = look(&machine)?;
        let [mut forward, mut backward] = [(); 2].map(|()| reader.stream("s").range(..).unwrap());
        let counted = forward.clone();
        forward.next().transpose()?;
        let is_kept = |n: &u64| n % 100 == 1;
        s.delete_entries((1..=1000).filter(|n| !is_kept(n)).map(|n| StreamId::new(n, 0)))?;
        fill(&s, 1001..1100);
        store.checkpoint()?;
        assert!(store.activity().compactions > 0);
        reader.sync()?;

        let first = backward.next_back().transpose()?.into_iter().map(Ok);
        for range in [
            forward.collect::<Result<Vec<_>>>()?,
            first.chain(backward.rev()).collect::<Result<_>>()?,
        ] {
            let mut seen =
                Vec::from_iter(range.iter().map(|entry| entry.id().ms()).filter(|&n| n > 1));
            seen.sort_unstable();
            assert!(seen.is_sorted_by(|a, b| a < b) && seen.last() <= Some(&1000));
            assert_eq!(seen.into_iter().filter(is_kept).count(), 9);
        }
        assert!(counted.remaining()? >= 10);
    }
    Ok(())
}

#[test]
fn a_transaction_starts_from_the_newest_state() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=300);
    let reader = look(&machine)?;
    store.stream("s").trim(Trim::max_len(1)).and_then(|_| store.checkpoint())?;
    assert_eq!(reader.transaction(|| numbers(&reader, "s"))?, [300]);
    Ok(())
}

#[test]
fn it_equals_a_writer_that_checkpoints_compacts_trims_and_crashes() -> Result<()> {
    for seed in 0..8 {
        let (mut rng, machine) = (fastrand::Rng::with_seed(seed), Machine::new(seed));
        let options = tiny().share_segments_above(seed as usize % 4);
        let (mut store, mut next) = (machine.open(&options)?, 1);
        let reader = look(&machine)?;
        for _ in 0..300 {
            let name = ["a", "b", "c"][rng.usize(..3)];
            let (stream, count) = (store.stream(name), rng.u64(1..40));
            match rng.u8(..12) {
                0 => drop(stream.trim(Trim::max_len(count))?),
                1 => drop(stream.delete_entries(
                    (1..next).filter(|_| rng.u8(..8) > 0).map(|n| StreamId::new(n, 0)),
                )?),
                2 => store.checkpoint()?,
                3 => {
                    // The writer stops in the middle of whatever it does.
                    machine.fail_calls(machine.calls() + rng.u64(..20)..u64::MAX);
                    drop((
                        stream.append_many([[("n", "x")]; 0]),
                        store.checkpoint(),
                        store.close(),
                    ));
                    machine.fail_calls(0..0);
                    store = machine.open(&options)?;
                }
                // Before it has caught up, it still shows all that is live of what it knows.
                4..7 => {
                    let (seen, live) = (numbers(&reader, name)?, numbers(&store, name)?);
                    assert!(
                        live.iter().filter(|n| Some(*n) <= seen.last()).all(|n| seen.contains(n))
                    );
                }
                7 => {
                    reader.sync()?;
                    assert_eq!(numbers(&reader, name)?, numbers(&store, name)?);
                }
                _ => {
                    fill(&stream, next..next + count);
                    next += count;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn it_sees_whole_commits_of_a_busy_writer_on_a_real_disk() -> Result<()> {
    let (dir, is_done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let store = tiny().journal_size(8192).open(&dir)?;
    let (a, b) = (store.stream("a"), store.stream("b"));
    let write = || {
        while !is_done.load(Relaxed) {
            let mut batch = store.batch();
            batch.append(&a, [("n", "x".repeat(200))]).append(&b, [("n", "y")]);
            batch.trim(&a, Trim::max_len(50)).trim(&b, Trim::max_len(50)).commit()?;
        }
        Ok(())
    };
    let read = || {
        let follower = Options::new().read_only().open(&dir)?;
        for _ in 0..3 {
            assert!(
                follower
                    .stream("a")
                    .read(Start::End, Read::new().block(ms(60_000)))?
                    .remaining()
                    .is_ok()
            );
        }
        for _ in 0..100 {
            let acknowledged = a.info()?.entries_added;
            let fresh = Options::new().read_only().open(&dir)?;
            assert!(fresh.stream("a").info()?.entries_added >= acknowledged);
            assert_eq!(streamlog::verify_live(&dir, |_| {})?.findings, []);
            for reader in [&fresh, &follower] {
                let added = Vec::from_iter(reader.stats()?.streams.iter().map(|s| s.len));
                assert_eq!(added[0], added[1]);
                assert!(ids_of(&all(&reader.stream("a"))?).is_sorted_by(|a, b| a < b));
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let writer = scope.spawn(write);
        let read: thread::Result<Result<()>> = scope.spawn(read).join();
        is_done.store(true, Relaxed);
        read.unwrap().and(writer.join().unwrap())
    })
}

#[test]
fn verifying_is_not_misled_by_segments_that_the_writer_unlinks_meanwhile() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=1000);
    store.checkpoint()?;
    let report = machine.verify_live(|_| {
        store.stream("s").trim(Trim::max_len(0)).and_then(|_| store.checkpoint()).unwrap();
    })?;
    assert_eq!(
        (report.findings, report.entries, files(&machine, "segments")),
        (vec![], 1000, vec![])
    );
    Ok(())
}

#[test]
fn a_backup_is_whole_although_the_writer_unlinks_its_segments_meanwhile() -> Result<()> {
    let (machine, store) = open(&tiny().durability(streamlog::Durability::Interval(ms(60_000))));
    fill(&store.stream("s"), 1..=1000);
    look(&machine)?.backup("/first")?;
    // The backup is never ahead of its store.
    assert_eq!(numbers(&machine.after_power_cut().open(&tiny())?, "s")?.len(), 1000);
    look(&machine)?.backup_with_progress("/second", |_| {
        store.stream("s").trim(Trim::max_len(0)).and_then(|_| store.checkpoint()).unwrap();
    })?;
    assert_eq!(files(&machine, "segments"), []);
    for backup in ["/first", "/second"] {
        assert_eq!(
            numbers(&machine.after_power_cut().at(backup).open(&tiny())?, "s")?,
            Vec::from_iter(1..=1000)
        );
    }
    Ok(())
}

#[test]
fn a_waker_may_catch_up_too() -> Result<()> {
    struct CatchUp(Store);
    impl std::task::Wake for CatchUp {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.sync().unwrap();
        }
    }
    let (machine, store) = open(&tiny());
    let reader = look(&machine)?;
    let mut waiting = reader.begin_read([("s", Start::End)], Read::new().block_forever());
    let waker = std::sync::Arc::new(CatchUp(reader.clone())).into();
    let context = &mut std::task::Context::from_waker(&waker);
    assert!(std::pin::Pin::new(&mut waiting).poll(context).is_pending());
    fill(&store.stream("s"), [1]);
    reader.sync()?;
    assert_eq!(waiting.wait()?.len(), 1);
    Ok(())
}

#[test]
fn a_woken_read_gets_past_a_file_that_the_writer_has_removed() -> Result<()> {
    let (machine, store) = open(&tiny());
    let s = store.stream("s");
    fill(&s, [1]);
    let reader = look(&machine)?;
    let waiting = reader.begin_read([("s", StreamId::new(2, 0))], Read::new().block_forever());
    fill(&s, 2..300);
    store.checkpoint()?;
    // The reader has not seen the removal, as when that comes just after a refresh.
    assert!(machine.remove_file(&files(&machine, "segments")[0].0));
    reader.sync()?;
    let mut woken = waiting.wait()?;
    s.trim(Trim::max_len(1))?;
    assert_eq!(woken.remove(0).1.map(|entry| entry.unwrap().id().ms()).last(), Some(299));
    Ok(())
}

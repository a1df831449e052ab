//! Continuous backup, and restoring from it.

use crate::assert_refused;
use crate::common::{all, fill, ms, shown, tiny};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Bucket, Fate, Machine, step};
use streamlog::*;

pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// A store whose first base is in the bucket.
pub fn start(options: Options, remote: Remote) -> (Machine, Store) {
    let (machine, store) = crate::open(&options.remote(remote));
    store.wait_remote(ms(0)).unwrap();
    (machine, store)
}

/// Lets `time` pass, and has the store do all that is due.
pub fn settle(machine: &Machine, store: &Store, time: Duration) {
    use BackgroundTask::{Flush, Ship, Sync, Upload};
    machine.set_time(machine.now().saturating_add(time));
    [Sync, Flush, Ship, Upload].into_iter().for_each(|job| step(store, job).unwrap());
}

pub fn restored(bucket: &Bucket, at: impl Into<Option<Timestamp>>) -> Result<Machine> {
    // Two machines with one seed would draw the same writer's ID.
    let machine = Machine::new(bucket.requests());
    machine.restore(&bucket.remote(), RestoreOptions::new().at(at)).map(|_| machine)
}

pub fn reading(bucket: &Bucket) -> Options {
    Options::new().remote(bucket.remote().uploads(false))
}

pub fn restored_len(bucket: &Bucket, at: impl Into<Option<Timestamp>>) -> Result<usize> {
    Ok(all(&restored(bucket, at)?.open(&reading(bucket))?.stream("s"))?.len())
}

/// A remote that fails while the flag is set.
pub fn unreliable(bucket: &Bucket) -> (Remote, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_down);
    (
        bucket.remote_with(move |_| if flag.load(Relaxed) { Fate::Failed } else { Fate::Answered }),
        is_down,
    )
}

pub fn names(bucket: &Bucket, folder: &str) -> Vec<String> {
    bucket.edit(|objects| objects.keys().filter(|name| name.starts_with(folder)).cloned().collect())
}

#[test]
fn a_restore_has_groups_pending_entries_rules_and_schedules() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    let (stream, rule) = (store.stream("s"), DeliveryRule::new().ack_wait(DAY).order_by("n"));
    fill(&stream, 1..=100);
    settle(&machine, &store, DAY);
    let group = stream.create_group("g", Start::Beginning)?;
    group.set_delivery(rule.clone())?;
    group.consumer("c").read(Read::new().count(7))?;
    stream.set_retention(Retention::new().max_len(1000))?;
    stream.schedule_at(machine.now().saturating_add(DAY), [("n", "later")])?;
    store.wait_remote(ms(0))?;

    let other = restored(&bucket, None)?;
    other.set_time(machine.now());
    let copy = other.open(&reading(&bucket))?;
    assert_eq!((copy.id(), shown(&all(&copy.stream("s"))?)), (store.id(), shown(&all(&stream)?)));
    let stats = copy.stream("s").stats()?;
    assert_eq!((stats.scheduled, stats.groups[0].pending, stats.groups[0].backlog), (1, 7, 93));
    assert_eq!(copy.stream("s").group("g").delivery()?, Some(rule));
    assert_eq!(copy.stream("s").retention()?, stream.retention()?);
    assert!(copy.stats()?.cold_bytes > 0);
    assert_refused!(
        other.restore(&bucket.remote(), RestoreOptions::new()),
        Error::StoreExists { .. }
    );
    assert_refused!(restored(&Bucket::new(), None), Error::NotAStore { .. });
    Ok(())
}

#[test]
fn an_idle_store_makes_no_requests_and_a_busy_one_no_more_for_many_streams() -> Result<()> {
    let requests = |streams: usize| -> Result<[u64; 3]> {
        let bucket = Bucket::new();
        let (machine, store) =
            start(Options::new().tail_budget(0).share_segments_above(usize::MAX), bucket.remote());
        let during = |time| {
            let before = bucket.requests();
            settle(&machine, &store, time);
            bucket.requests() - before
        };
        (0..streams).for_each(|n| fill(&store.stream(n.to_string()), [1]));
        Ok([during(ms(1000)), during(DAY), during(DAY)])
    };
    assert_eq!([requests(1)?, requests(300)?], [[1, 5, 0]; 2]);
    Ok(())
}

#[test]
fn only_durable_commits_are_uploaded() -> Result<()> {
    let bucket = Bucket::new();
    let (_, store) = start(tiny().durability(Durability::Interval(DAY)), bucket.remote());
    fill(&store.stream("s"), 1..=2);
    store.sync()?;
    fill(&store.stream("s"), 3..=4);
    step(&store, BackgroundTask::Ship)?;
    assert_eq!(
        (restored_len(&bucket, None)?, store.remote_status()?.unwrap().commits_behind),
        (2, 2)
    );
    Ok(())
}

#[test]
fn a_restore_to_a_time_undoes_a_flush_until_the_window_has_passed() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote().local_bytes(0));
    fill(&store.stream("s"), 1..=500);
    settle(&machine, &store, DAY);
    fill(&store.stream("s"), 501..=510);
    let before = machine.now();
    machine.set_time(before.saturating_add(ms(1)));
    store.delete_all()?;
    (0..6).for_each(|_| settle(&machine, &store, DAY));
    assert_eq!([restored_len(&bucket, before)?, restored_len(&bucket, None)?], [510, 0]);
    assert_refused!(
        restored(&bucket, Timestamp::from_millis(5)),
        Error::NoRestorePoint { earlier: None, later: Some(_), .. }
    );

    (0..3).for_each(|_| settle(&machine, &store, DAY));
    assert_refused!(restored(&bucket, before), Error::NoRestorePoint { .. });
    assert_eq!((names(&bucket, "data").len(), names(&bucket, "manifests").len()), (0, 1));
    let requests = bucket.requests();
    settle(&machine, &store, 100 * DAY);
    assert_eq!(bucket.requests(), requests);
    Ok(())
}

#[test]
fn past_its_bound_the_backlog_gives_way_to_a_base_and_leaves_a_gap() -> Result<()> {
    let bucket = Bucket::new();
    let (remote, is_down) = unreliable(&bucket);
    let (machine, store) = start(tiny(), remote.max_backlog(500));
    let append = |numbers| {
        machine.set_time(machine.now().saturating_add(ms(1000)));
        fill(&store.stream("s"), numbers);
        machine.now()
    };
    let before = append(1..=5);
    store.wait_remote(ms(0))?;
    is_down.store(true, Relaxed);
    let within = append(6..=100);
    append(101..=101);
    assert_refused!(store.wait_remote(ms(0)), Error::Bucket { .. });
    let status = store.remote_status()?.unwrap();
    assert_eq!(
        (status.commits_behind, status.lag.as_secs(), status.error.is_some()),
        (96, 1, true)
    );

    is_down.store(false, Relaxed);
    step(&store, BackgroundTask::Ship)?;
    assert_eq!(
        (store.remote_status()?.unwrap().commits_behind, restored_len(&bucket, None)?),
        (96, 5)
    );
    assert!(!bucket.remote().verify(|_| {})?.is_intact());
    store.wait_remote(ms(0))?;
    assert_eq!([restored_len(&bucket, before)?, restored_len(&bucket, machine.now())?], [5, 101]);
    let (after, until) = (Timestamp::from_millis(within.as_millis() - 1), Some(machine.now()));
    assert_refused!(restored(&bucket, within), Error::NoRestorePoint { earlier, later, .. } if (earlier, later) == (Some(after), until));
    let report = bucket.remote().verify(|_| {})?;
    assert_eq!(
        (report.is_intact(), report.gaps[0].after, report.gaps[0].before),
        (true, after, until)
    );
    Ok(())
}

#[test]
fn a_gap_that_opens_during_a_base_is_not_confirmed_by_it() -> Result<()> {
    let (bucket, shared) = (Bucket::new(), Arc::new(Mutex::new(None)));
    let during_the_base = Arc::clone(&shared);
    let overflow = move |request: &str| {
        let stream =
            during_the_base.lock().unwrap().take_if(|_| request.starts_with("PUT manifests"));
        stream.iter().for_each(|stream| fill(stream, 6..=100));
        Fate::Answered
    };
    let (machine, store) = start(tiny(), bucket.remote_with(overflow).max_backlog(500));
    fill(&store.stream("s"), 1..=5);
    *shared.lock().unwrap() = Some(store.stream("s"));
    settle(&machine, &store, DAY);
    assert_eq!(
        (store.remote_status()?.unwrap().commits_behind, restored_len(&bucket, None)?),
        (95, 5)
    );
    settle(&machine, &store, ms(1));
    assert_eq!(restored_len(&bucket, None)?, 100);
    Ok(())
}

#[test]
fn a_store_opens_and_commits_while_its_bucket_is_down() -> Result<()> {
    let bucket = Bucket::new();
    let (remote, is_down) = unreliable(&bucket);
    is_down.store(true, Relaxed);
    let (machine, store) = crate::open(&tiny().remote(remote.local_bytes(0)));
    fill(&store.stream("s"), 1..=300);
    assert_refused!(store.wait_remote(ms(0)), Error::Bucket { .. });
    is_down.store(false, Relaxed);
    settle(&machine, &store, ms(1));
    assert_eq!(restored_len(&bucket, None)?, 300);
    Ok(())
}

#[test]
fn closing_sends_the_rest_and_the_next_opening_goes_on_without_a_gap() -> Result<()> {
    let (bucket, machine) = (Bucket::new(), Machine::new(1));
    for round in 1..=40 {
        machine.set_time(machine.now().saturating_add(ms(10)));
        let store = machine.open(&tiny().remote(bucket.remote()))?;
        fill(&store.stream("s"), [round]);
    }
    assert_eq!((restored_len(&bucket, None)?, names(&bucket, "manifests").len()), (40, 1));
    assert_eq!(bucket.remote().verify(|_| {})?.gaps, []);
    let store = machine.open(&tiny())?;
    fill(&store.stream("s"), [41]);
    let status = store.remote_status()?.unwrap();
    assert_eq!((status.is_uploading, status.commits_behind), (false, 1));
    Ok(())
}

#[test]
fn verify_finds_any_damaged_or_missing_object_and_no_restore_is_wrong_for_it() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    for round in 0..6 {
        fill(&store.stream("s"), round * 30 + 1..=round * 30 + 30);
        settle(&machine, &store, if round % 2 == 0 { DAY } else { ms(1) });
    }
    let (expected, last) = (shown(&all(&store.stream("s"))?), names(&bucket, "log").pop());
    let is_needed = |name: &String| {
        !name.starts_with("fences") && !name.starts_with("bases") && name != "log/0000000000000000"
    };
    for (name, harm) in names(&bucket, "")
        .into_iter()
        .filter(is_needed)
        .flat_map(|name| [0, 1, 2].map(|harm| (name.clone(), harm)))
    {
        let sound = bucket.edit(|objects| objects.remove(&name).unwrap());
        let mut harmed = sound[..sound.len() - harm % 2].to_vec();
        harmed[sound.len() / 2] ^= u8::from(harm == 0);
        bucket.edit(|objects| (harm < 2).then(|| objects.insert(name.clone(), harmed)));
        // Without its last object, the log only seems to end earlier.
        if harm < 2 || Some(&name) != last.as_ref() {
            let findings = bucket.remote().verify(|_| {})?.findings;
            assert!(
                findings.iter().any(|finding| finding.path.ends_with(&name)),
                "{name}, {harm}: {findings:?}"
            );
            match restored(&bucket, None)
                .and_then(|machine| all(&machine.open(&reading(&bucket))?.stream("s")))
            {
                Err(Error::Corrupt { .. }) => {}
                entries => assert_eq!(shown(&entries?), expected, "{name}"),
            }
        }
        bucket.edit(|objects| objects.insert(name, sound));
    }
    let listing = names(&bucket, "bases").remove(1);
    bucket.edit(|objects| objects.remove(&listing));
    assert!(bucket.remote().verify(|_| {})?.findings[0].path.ends_with(listing));
    Ok(())
}

#[test]
fn a_segment_that_is_damaged_here_is_not_uploaded_and_the_bucket_heals_it() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny().map_segments(false), bucket.remote().local_bytes(0));
    store.stream("s").append_with([("n", "precious")], Append::new().id(StreamId::new(1, 0)))?;
    fill(&store.stream("s"), 2..=300);
    store.checkpoint()?;
    let (first, _) = crate::files(&machine, "segments").remove(0);
    crate::flip(&machine, &first, "precious");
    step(&store, BackgroundTask::Ship)?;
    assert_refused!(step(&store, BackgroundTask::Upload), Error::Corrupt { path, .. } if path.ends_with(&first));
    assert!(store.stats()?.cold_bytes > 0 && store.remote_status()?.unwrap().error.is_some());
    assert_eq!(restored_len(&bucket, None)?, 300);
    Ok(())
}

#[test]
fn a_damaged_active_segment_does_not_have_the_others_uploaded_again_and_again() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(Options::new().tail_budget(0), bucket.remote());
    for name in 0..30 {
        store.stream(name.to_string()).append([("v", vec![b'a' + name % 26; 400_000])])?;
    }
    store.checkpoint()?;
    crate::flip(&machine, crate::files(&machine, "segments").pop().unwrap().0, "dddd");
    machine.set_time(machine.now().saturating_add(DAY));
    for n in 1..5 {
        fill(&store.stream("0"), [u64::MAX - 9 + n]);
        step(&store, BackgroundTask::Ship)?;
        assert_refused!(step(&store, BackgroundTask::Upload), Error::Corrupt { .. });
    }
    assert_eq!(names(&bucket, "data").len(), 1);
    Ok(())
}

#[test]
fn a_clock_that_steps_spoils_neither_earlier_times_nor_sweeps() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=10);
    settle(&machine, &store, DAY);
    let before = machine.now();
    for (n, time) in [
        (11, before.saturating_add(DAY)),
        (12, Timestamp::from_millis(5)),
        (13, before.saturating_add(2 * DAY)),
    ] {
        machine.set_time(time);
        fill(&store.stream("s"), [n]);
        settle(&machine, &store, ms(0));
    }
    assert_eq!((names(&bucket, "bases").len(), restored_len(&bucket, before)?), (5, 10));
    fill(&store.stream("s"), [14]);
    settle(&machine, &store, 1000 * DAY);
    machine.set_time(before.saturating_add(3 * DAY));
    fill(&store.stream("s"), [15]);
    (0..9).for_each(|_| settle(&machine, &store, DAY));
    assert_eq!((names(&bucket, "bases").len(), restored_len(&bucket, None)?), (1, 15));
    Ok(())
}

#[test]
fn a_sweep_that_is_denied_is_reported_and_adds_nothing_to_the_log() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(
        tiny(),
        bucket.remote_with(|request| {
            if request.starts_with("DELETE") { Fate::Failed } else { Fate::Answered }
        }),
    );
    fill(&store.stream("s"), [1]);
    settle(&machine, &store, DAY);
    let mut logs = (0..5).map(|_| {
        machine.set_time(machine.now().saturating_add(8 * DAY));
        assert_refused!(step(&store, BackgroundTask::Upload), Error::Bucket { .. });
        step(&store, BackgroundTask::Upload).unwrap();
        assert!(store.remote_status().unwrap().unwrap().error.is_some());
        names(&bucket, "log")
    });
    assert_eq!(logs.next(), logs.next_back());
    Ok(())
}

#[test]
fn a_damaged_end_of_the_log_still_lets_an_earlier_time_be_restored() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    let times = [1, 2, 3].map(|n| {
        machine.set_time(machine.now().saturating_add(ms(10)));
        fill(&store.stream("s"), [n]);
        store.wait_remote(ms(0)).map(|()| machine.now()).unwrap()
    });
    let last = names(&bucket, "log").pop().unwrap();
    bucket.edit(|objects| objects.get_mut(&last).unwrap().pop());
    assert_eq!(restored_len(&bucket, times[0])?, 1);
    for at in [None, Some(times[2])] {
        assert_refused!(restored(&bucket, at), Error::Corrupt { path, .. } if path.ends_with(&last));
    }
    Ok(())
}

#[test]
fn a_bucket_that_has_been_emptied_is_filled_again() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=300);
    settle(&machine, &store, DAY);
    bucket.edit(|objects| objects.clear());
    fill(&store.stream("s"), [301]);
    settle(&machine, &store, ms(30_000));
    assert_eq!(restored_len(&bucket, None)?, 301);
    Ok(())
}

#[test]
fn a_reader_follows_the_bucket_alone_through_new_bases() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    let elsewhere = Machine::new(2);
    let reader = elsewhere.open_remote(&Options::new().remote(bucket.remote()))?;
    for round in 0..8 {
        fill(&store.stream("s"), round * 40 + 1..=round * 40 + 40);
        settle(&machine, &store, if round % 3 == 0 { DAY } else { ms(1) });
        reader.sync()?;
        assert_eq!(shown(&all(&reader.stream("s"))?), shown(&all(&store.stream("s"))?));
    }
    let copy = Machine::new(3);
    copy.open_remote(&reading(&bucket))?.backup("/copy")?;
    copy.at("/copy").open(&tiny().remote(bucket.remote()))?.wait_remote(ms(0))?;
    assert_refused!(reader.stream("s").append([("n", "1")]), Error::ReadOnly);
    assert_eq!((elsewhere.files(), reader.stats()?.disk_bytes), (vec![], 0));
    Ok(())
}

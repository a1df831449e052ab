//! One writer for each prefix.

use crate::assert_refused;
use crate::common::{all, fill, ms, tiny};
use crate::remote::{DAY, names, reading, restored, restored_len, settle, start, unreliable};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use streamlog::sim::{BackgroundTask, Bucket, Fate, Machine, step};
use streamlog::*;

fn writing(bucket: &Bucket) -> Options {
    tiny().remote(bucket.remote())
}

#[test]
fn a_prefix_that_holds_a_different_store_is_refused_even_by_force() {
    let bucket = Bucket::new();
    let _first = start(tiny(), bucket.remote());
    let before = names(&bucket, "");
    let (machine, options) = (Machine::new(5), tiny().remote(bucket.remote().take_over(true)));
    assert_refused!(machine.open(&options), Error::RemoteRefused { why: Refusal::OtherStore, .. });
    assert_eq!(machine.files(), []);
    drop(machine.open(&tiny()).unwrap());
    assert_refused!(machine.open(&options), Error::RemoteRefused { why: Refusal::OtherStore, .. });
    assert_eq!(names(&bucket, ""), before);
}

#[test]
fn a_stale_copy_takes_over_only_by_force_even_once_it_has_more_commits() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=10);
    store.backup("/backup")?;
    let (backup, image) = (machine.after_power_cut().at("/backup"), machine.after_power_cut());
    fill(&store.stream("s"), 11..=20);
    settle(&machine, &store, ms(5));
    let then = machine.now();
    for copy in [&backup, &image] {
        assert_refused!(
            copy.after_kill().open(&writing(&bucket)),
            Error::RemoteRefused { why: Refusal::Stale, .. }
        );
        let offline = copy.open(&tiny())?;
        fill(&offline.stream("s"), 101..=150);
        assert_refused!(
            copy.after_power_cut().open(&writing(&bucket)),
            Error::RemoteRefused { why: Refusal::Stale, .. }
        );
    }
    backup.set_time(then.saturating_add(ms(5)));
    backup.open(&tiny().remote(bucket.remote().take_over(true)))?.wait_remote(ms(0))?;
    assert_eq!([restored_len(&bucket, None)?, restored_len(&bucket, then)?], [60, 20]);
    Ok(())
}

#[test]
fn a_stale_copy_stays_stale_wherever_its_first_opening_is_killed() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=10);
    let image = machine.after_power_cut();
    fill(&store.stream("s"), 11..=15);
    settle(&machine, &store, ms(5));
    for call in 0.. {
        let first = image.after_kill();
        first.halt_at(first.calls() + call);
        let (opened, second) = (first.open(&tiny()), first.after_kill());
        let offline = second.open(&tiny())?;
        fill(&offline.stream("s"), 101..=120);
        for _ in 0..8 {
            assert_refused!(
                second.after_power_cut().open(&writing(&bucket)),
                Error::RemoteRefused { why: Refusal::Stale, .. }
            );
        }
        if opened.is_ok() {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_backup_that_has_the_newest_commit_takes_over() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=10);
    store.backup("/backup")?;
    store.close()?;
    drop(machine.open(&writing(&bucket))?);
    let successor = machine.at("/backup").open(&writing(&bucket))?;
    fill(&successor.stream("s"), [11]);
    successor.wait_remote(ms(0))?;
    assert_eq!(restored_len(&bucket, None)?, 11);
    Ok(())
}

#[test]
fn a_replaced_store_is_fenced_through_restarts_and_the_window_until_it_is_forced() -> Result<()> {
    let bucket = Bucket::new();
    let (old_machine, old) = start(tiny(), bucket.remote().local_bytes(0));
    fill(&old.stream("s"), 1..=10);
    old.wait_remote(ms(0))?;
    let (asleep, machine) = (old_machine.after_power_cut(), restored(&bucket, None)?);
    let new = machine.open(&writing(&bucket))?;
    for round in 0..20 {
        fill(&new.stream("s"), [11 + round]);
        settle(&machine, &new, DAY);
    }
    let before = names(&bucket, "");
    fill(&old.stream("s"), 100..=300);
    old_machine.set_time(machine.now());
    assert_refused!(old.wait_remote(ms(0)), Error::Fenced { .. });
    drop(step(&old, BackgroundTask::Upload));
    let restarted = old_machine.after_power_cut();
    for store in [old, restarted.after_kill().open(&tiny())?, asleep.open(&writing(&bucket))?] {
        assert_refused!(store.stream("s").append([("n", "1")]), Error::Fenced { .. });
        assert_refused!(store.delete_all(), Error::Fenced { .. });
        assert!(store.remote_status()?.unwrap().is_fenced && all(&store.stream("s"))?.len() >= 10);
    }
    assert_eq!(names(&bucket, ""), before);

    let forced = restarted.open(&tiny().remote(bucket.remote().take_over(true)))?;
    fill(&forced.stream("s"), [301]);
    forced.wait_remote(ms(0))?;
    assert_eq!(restored_len(&bucket, None)?, 212);
    Ok(())
}

#[test]
fn a_restore_to_a_time_starts_one_branch_whose_segments_outlive_the_window() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    fill(&store.stream("s"), 1..=300);
    settle(&machine, &store, DAY);
    let before = machine.now();
    settle(&machine, &store, ms(1));
    store.delete_all()?;
    settle(&machine, &store, DAY);
    let (first, second) = (restored(&bucket, before)?, restored(&bucket, before)?);
    first.set_time(machine.now().saturating_add(DAY));
    let branch = first.open(&writing(&bucket))?;
    (0..12).for_each(|_| settle(&first, &branch, DAY));
    assert_eq!((all(&branch.stream("s"))?.len(), restored_len(&bucket, None)?), (300, 300));
    assert_refused!(
        second.open(&writing(&bucket)),
        Error::RemoteRefused { why: Refusal::Stale, .. }
    );
    Ok(())
}

#[test]
fn a_restore_whose_segments_are_being_swept_cannot_take_over() -> Result<()> {
    let bucket = Bucket::new();
    let slow_deletes =
        |request: &str| if request.starts_with("DELETE") { Fate::Stalled } else { Fate::Answered };
    let (machine, store) = start(tiny(), bucket.remote_with(slow_deletes));
    fill(&store.stream("s"), 1..=300);
    settle(&machine, &store, DAY);
    let late = restored(&bucket, machine.now())?;
    store.delete_all()?;
    settle(&machine, &store, DAY);
    machine.set_time(machine.now().saturating_add(8 * DAY));
    assert_refused!(step(&store, BackgroundTask::Upload), Error::Bucket { .. });
    assert_eq!(all(&late.after_kill().open(&reading(&bucket))?.stream("s"))?.len(), 300);
    assert_refused!(
        late.open(&writing(&bucket)),
        Error::RemoteRefused { why: Refusal::MissingSegments, .. }
    );
    Ok(())
}

#[test]
fn a_store_with_cold_segments_cannot_move_to_an_empty_prefix_but_its_backup_can() -> Result<()> {
    let (bucket, other) = (Bucket::new(), Bucket::new());
    let (machine, store) = start(tiny(), bucket.remote().local_bytes(0));
    fill(&store.stream("s"), 1..=300);
    settle(&machine, &store, ms(1));
    store.backup("/backup")?;
    store.close()?;
    assert_refused!(
        machine.open(&writing(&other)),
        Error::RemoteRefused { why: Refusal::MissingSegments, .. }
    );
    machine.at("/backup").open(&writing(&other))?.wait_remote(ms(0))?;
    assert_eq!(restored_len(&other, None)?, 300);
    Ok(())
}

#[test]
fn a_stale_store_that_opened_during_an_outage_keeps_its_commits_and_leaves_the_bucket_alone()
-> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote());
    store.backup("/backup")?;
    fill(&store.stream("s"), 1..=10);
    store.close()?;
    let ((remote, is_down), before) = (unreliable(&bucket), names(&bucket, ""));
    is_down.store(true, Relaxed);
    let stale = machine.at("/backup").open(&tiny().remote(remote))?;
    is_down.store(false, Relaxed);
    fill(&stale.stream("s"), 1..=20);
    assert_refused!(stale.wait_remote(ms(0)), Error::Bucket { .. });
    assert!(matches!(stale.remote_status()?.unwrap().error, Some(Error::RemoteRefused { .. })));
    assert_eq!(names(&bucket, ""), before);
    Ok(())
}

#[test]
fn a_base_that_is_uploaded_during_a_takeover_does_not_mix_the_two_histories() -> Result<()> {
    let (bucket, successor) = (Bucket::new(), Arc::new(Mutex::new(None)));
    let (inner, slot) = (bucket.clone(), Arc::clone(&successor));
    let take_over_at_a_pack = move |request: &str| {
        if request.starts_with("PUT data") {
            slot.lock().unwrap().get_or_insert_with(|| {
                restored(&inner, None).unwrap().open(&writing(&inner)).unwrap()
            });
        }
        Fate::Answered
    };
    let (machine, old) = start(tiny(), bucket.remote_with(take_over_at_a_pack));
    fill(&old.stream("s"), 1..=100);
    machine.set_time(machine.now().saturating_add(DAY));
    old.checkpoint()?;
    assert_refused!(step(&old, BackgroundTask::Upload), Error::Fenced { .. });
    let new = successor.lock().unwrap().take().unwrap();
    fill(&new.stream("s"), [1]);
    new.wait_remote(ms(0))?;
    assert_eq!(restored_len(&bucket, machine.now())?, 1);
    Ok(())
}

#[test]
fn a_takeover_that_is_slower_than_the_window_still_fences_the_writer() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, old) = start(tiny(), bucket.remote());
    let (copy, running) = (restored(&bucket, None)?, Mutex::new(Some((machine, old.clone()))));
    let go_on_first = move |request: &str| {
        if let Some((machine, old)) =
            running.lock().unwrap().take_if(|_| request.starts_with("PUT fences"))
        {
            for n in 1..20 {
                fill(&old.stream("s"), [n]);
                settle(&machine, &old, DAY);
            }
        }
        Fate::Answered
    };
    let new = copy.open(&tiny().remote(bucket.remote_with(go_on_first).take_over(true)))?;
    fill(&new.stream("s"), [1]);
    new.wait_remote(ms(0))?;
    assert_eq!(restored_len(&bucket, None)?, 1);
    fill(&old.stream("s"), [20]);
    assert_refused!(old.wait_remote(ms(0)), Error::Fenced { .. });
    Ok(())
}

#[test]
fn an_old_backup_is_refused_before_the_first_base_too() -> Result<()> {
    let (bucket, (machine, store)) = (Bucket::new(), crate::open(&tiny()));
    store.backup("/backup")?;
    store.close()?;
    let store = machine.open(&writing(&bucket))?;
    fill(&store.stream("s"), [1]);
    step(&store, BackgroundTask::Ship)?;
    assert_refused!(
        machine.at("/backup").open(&writing(&bucket)),
        Error::RemoteRefused { why: Refusal::Stale, .. }
    );
    Ok(())
}

#[test]
fn a_damaged_old_manifest_does_not_stop_the_backup() -> Result<()> {
    let bucket = Bucket::new();
    let (machine, store) = start(tiny(), bucket.remote().local_bytes(0));
    for round in 0..12 {
        fill(&store.stream("s"), round * 100 + 1..=round * 100 + 100);
        settle(&machine, &store, DAY);
    }
    store.close()?;
    let oldest = names(&bucket, "manifests").remove(0);
    bucket.edit(|objects| objects.remove(&oldest));
    let store = restored(&bucket, None)?.open(&writing(&bucket))?;
    fill(&store.stream("s"), [1201]);
    store.wait_remote(ms(0))?;
    assert_eq!(restored_len(&bucket, None)?, 1201);
    Ok(())
}

#[test]
fn a_server_that_ignores_conditional_puts_is_refused() {
    let bucket = Bucket::new();
    let inner = bucket.clone();
    let overwrite = move |request: &str| {
        inner.edit(|objects| request.strip_prefix("PUT ").map(|name| objects.remove(name)));
        Fate::Answered
    };
    let opened = Machine::new(1).open(&tiny().remote(bucket.remote_with(overwrite)));
    assert_refused!(opened, Error::RemoteRefused { why: Refusal::NoConditionalPuts, .. });
}

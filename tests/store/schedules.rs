//! Scheduled entries. The queue's model has them with all else, through crashes.

use crate::common::*;
use crate::{assert_refused, files, flip, open};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

fn pass(machine: &Machine, store: &Store, time: u64) -> Result<()> {
    machine.set_time(machine.now().saturating_add(ms(time)));
    step(store, BackgroundTask::Schedule)
}

fn values(stream: &Stream) -> Result<Vec<String>> {
    Ok(all(stream)?.iter().map(|entry| entry.get_str("n").unwrap().into()).collect())
}

#[test]
fn an_entry_is_appended_exactly_once_wherever_the_disk_stops() -> Result<()> {
    for calls in 0..6 {
        let (machine, store) = open(&tiny());
        for (delay, n) in [(20, "c"), (10, "a"), (10, "b"), (21, "late")] {
            store.stream("s").schedule_in(ms(delay), [("n", n)])?;
        }
        machine.halt_at(machine.calls() + calls);
        drop(pass(&machine, &store, 20));
        for machine in [machine.after_kill(), machine.after_power_cut()] {
            let store = machine.open(&tiny())?;
            pass(&machine, &store, 0)?;
            assert_eq!(values(&store.stream("s"))?, ["a", "b", "c"]);
            assert_eq!(store.stream("s").info()?.scheduled, 1);
        }
    }
    Ok(())
}

#[test]
fn entries_are_hidden_from_rules_and_lists_and_go_where_their_stream_goes() -> Result<()> {
    let (machine, store) = open(&tiny().default_retention(Retention::new().max_len(0)));
    for name in ["renamed", "deleted", "expired", "replaced"] {
        store.stream(name).schedule_in(ms(10), [("n", name)])?;
    }
    step(&store, BackgroundTask::Retention)?;
    store.stream("renamed").rename("replaced")?;
    store.stream("deleted").delete_stream()?;
    store.stream("expired").expire_in(ms(5))?;
    store.checkpoint()?;
    pass(&machine, &store, 10)?;
    assert_eq!((store.stream_names()?, store.stream_count()?), (vec![Name::new("replaced")], 1));
    assert_eq!(
        (values(&store.stream("replaced"))?, store.stats()?.streams.len()),
        (vec!["renamed".into()], 1)
    );
    assert_eq!(store.delete_all()?, 1);
    store.close()?;
    assert_eq!(machine.verify()?.entries, 0);
    Ok(())
}

#[test]
fn scheduling_is_undone_with_its_transaction() -> Result<()> {
    let (_, store) = open(&tiny());
    let (stream, fail) = (store.stream("s"), Err::<(), _>(Error::Closed));
    let kept = stream.schedule_in(ms(1), [("n", "kept")])?;
    let undone = store.transaction(|| {
        stream.schedule_in(ms(0), [("n", "undone")]).and(stream.unschedule(kept)).and(fail)
    });
    assert_refused!(undone, Error::Closed);
    assert_eq!(Vec::from_iter(stream.scheduled(9)?.iter().map(|entry| entry.token)), [kept]);
    assert_refused!(stream.schedule_in(ms(1), [("", ""); 0]), Error::NoFields);
    Ok(())
}

#[test]
fn an_entry_that_cannot_be_appended_is_put_off_and_holds_up_no_other() -> Result<()> {
    let (machine, store) = open(&tiny());
    add(&store.stream("full"), StreamId::MAX, "n last")?;
    store.stream("full").schedule_in(ms(1), [("n", "kept")])?;
    let damaged = store.stream("s").schedule_in(ms(2), [("n", "spoilt".repeat(40))])?;
    store.stream("s").schedule_in(ms(3), [("n", "sound".repeat(40))])?;
    store.close()?;
    flip(&machine, &files(&machine, "segments")[0].0, "spoilt");
    let store = machine.open(&tiny())?;
    pass(&machine, &store, 3)?;
    assert_eq!((store.stream("s").len()?, store.stream("full").scheduled(9)?.len()), (1, 1));
    assert!(store.stream("s").unschedule(damaged)?);
    Ok(())
}

#[test]
fn a_cap_that_is_full_of_scheduled_entries_is_worked_off() -> Result<()> {
    let (machine, store) = open(&Options::new().max_disk_bytes(16 << 20).evict_oldest(true));
    let queues = crate::draining::queues(&store, 1)?;
    let count =
        (0..).take_while(|_| queues[0].schedule_in(ms(1), [("n", [b'x'; 4000])]).is_ok()).count();
    let mut done = 0;
    for _ in 0..200 {
        drop(pass(&machine, &store, 1));
        done += crate::draining::work_off(&queues, "c", 100)?;
    }
    assert!(done == count && count > 2000, "{done} of {count}");
    Ok(())
}

#[test]
fn the_stores_own_thread_appends_what_is_due_and_so_does_an_opening() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let stream = Options::new().enforce_retention(false).open(&dir)?.stream("s");
    stream.schedule_in(ms(0), [("n", "1")])?;
    drop(stream);
    let stream = Store::open(&dir)?.stream("s");
    let first = stream.last_id()?;
    assert_eq!(stream.len()?, 1);
    stream.schedule_in(ms(3_600_000), [("n", "3")])?;
    stream.schedule_in(ms(20), [("n", "2")])?;
    assert_eq!(stream.read(first, Read::new().block(ms(60_000)))?.count(), 1);
    Ok(())
}

#[test]
fn a_repair_survives_an_expired_stream_with_scheduled_entries() -> Result<()> {
    let (machine, store) = open(&tiny());
    store.stream("kept").append([("n", "1")])?;
    store.stream("s").schedule_in(ms(1000), [("n", "1")])?;
    store.stream("s").expire_in(ms(5000))?;
    store.close()?;
    machine.set_time(machine.now().saturating_add(ms(10_000)));
    let copy = machine.at("/var/copy");
    machine.repair(&copy)?;
    assert_eq!(copy.open(&tiny())?.stream("kept").len()?, 1);
    Ok(())
}

#[test]
fn eviction_makes_room_for_entries_that_are_due() -> Result<()> {
    let (machine, store) = open(&Options::new().max_disk_bytes(16 << 20).evict_oldest(true));
    let (old, jobs, value) = (store.stream("old"), store.stream("jobs"), [b'x'; 4000]);
    for n in 0..1200 {
        jobs.schedule_in(ms(if n % 10 == 0 { 9_000_000 } else { 10 }), [("n", value)])?;
    }
    (0..100).try_for_each(|_| old.append_many([[("n", value)]; 50]).map(drop))?;
    machine.set_time(machine.now().saturating_add(ms(10)));
    step(&store, BackgroundTask::Schedule)?;
    assert_eq!(jobs.info()?.scheduled, 120);
    Ok(())
}

#[test]
fn a_token_cancels_no_entry_of_another_stream() -> Result<()> {
    let (_, store) = open(&tiny());
    let token = store.stream("s").schedule_in(ms(10), [("n", "old")])?;
    store.stream("s").delete_stream()?;
    store.stream("s").schedule_in(ms(10), [("n", "new")])?;
    assert!(!store.stream("s").unschedule(token)?);
    Ok(())
}

#[test]
fn entries_that_cannot_be_appended_are_put_off_many_at_a_time() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = store.stream("s");
    add(&stream, StreamId::MAX, "n last")?;
    store.transaction(|| {
        (0..1000).try_for_each(|_| stream.schedule_in(ms(1), [("n", "1")]).map(drop))
    })?;
    let before = store.activity().commits;
    pass(&machine, &store, 1)?;
    assert_eq!((stream.info()?.scheduled, store.activity().commits - before), (1000, 4));
    Ok(())
}

#[test]
fn a_schedule_from_a_checkpoint_follows_the_journal_and_comes_due_in_order() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = store.stream("s");
    let schedule = |time: u64| stream.schedule_in(ms(time), [("n", time.to_string())]);
    let (first, _) = (schedule(10)?, schedule(40)?);
    store.checkpoint()?;
    schedule(30).and(schedule(20))?;
    assert!(stream.unschedule(first)?);
    let killed = machine.after_kill();
    let store = killed.open(&Options::new())?;
    pass(&killed, &store, 30)?;
    assert_eq!(values(&store.stream("s"))?, ["20", "30"]);
    Ok(())
}

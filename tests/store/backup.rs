//! Backups.

use crate::common::*;
use crate::{assert_refused, open};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use streamlog::sim::{Chore, Machine, step};
use streamlog::*;

const COPY: &str = "/backups/monday";

fn in_use(seed: u64) -> Result<(Machine, Store)> {
    let machine = Machine::new(seed);
    let store = machine.open(&tiny().durability(Durability::Interval(ms(1 << 30))))?;
    fill(&store.stream("s"), 1..=150);
    step(&store, Chore::Flush)?;
    store
        .stream("s")
        .create_group("g", Start::Beginning)?
        .consumer("c")
        .read(Read::new().count(3))?;
    Ok((machine, store))
}

fn assert_whole(machine: &Machine) -> Result<()> {
    assert!(machine.verify()?.is_intact());
    let stream = machine.open(&tiny())?.stream("s");
    assert_eq!((all(&stream)?.len(), stream.group("g").info()?.pending), (150, 3));
    Ok(())
}

#[test]
fn a_backup_is_whole_or_does_not_open_wherever_the_disk_stops() -> Result<()> {
    for calls in 0.. {
        let (machine, store) = in_use(calls)?;
        machine.halt_at(machine.calls() + calls);
        let is_done = store.backup(COPY).is_ok();
        let cuts = if is_done { 50 } else { 3 };
        for after in (0..cuts).map(|_| machine.after_power_cut()).chain([machine.after_kill()]) {
            match after.at(COPY).open(&tiny().existing_only()).map(drop) {
                Err(Error::Unfinished { .. } | Error::NotAStore { .. }) if !is_done => {}
                opened => opened
                    .and_then(|()| assert_whole(&after.at(COPY)))
                    .and_then(|()| assert_whole(&after))?,
            }
        }
        if is_done {
            assert!(calls > 30);
            break;
        }
    }
    Ok(())
}

#[test]
fn a_backup_never_holds_what_the_store_can_still_lose() -> Result<()> {
    for calls in 0..30 {
        let (machine, store) = in_use(calls)?;
        machine.fail_calls(machine.calls() + calls..machine.calls() + calls + 1);
        if store.backup(COPY).is_ok() {
            (0..10).try_for_each(|_| assert_whole(&machine.after_power_cut()))?;
        }
    }
    Ok(())
}

#[test]
fn backups_beside_writers_and_trims_are_each_one_state_and_share_sealed_segments() -> Result<()> {
    let (scratch, done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let store = tiny().journal_size(1 << 16).open(scratch.path().join("data"))?;
    let [a, b, cold] = ["a", "b", "cold"].map(|name| store.stream(name));
    cold.append_many(std::iter::repeat_n([("f", "v")], 500))?;
    store.checkpoint()?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                let (capped, fields) = (Append::new().trim(Trim::max_len(50)), [("f", [7; 40])]);
                store.batch().append_with(&a, fields, capped).append(&b, fields).commit().unwrap();
            }
        });
        let made = (0..5).try_for_each(|n| store.backup(scratch.path().join(n.to_string())));
        done.store(true, Relaxed);
        made
    })?;
    let shared = scratch.path().join("0/segments/00/0000000000000001.seg");
    assert_eq!(fs::metadata(shared).unwrap().nlink(), 6);
    for dir in (0..5).map(|n| scratch.path().join(n.to_string())) {
        let copy = Store::open(&dir)?;
        let added = copy.stream("a").info().map_or(0, |info| info.entries_added);
        assert_eq!(
            [added, added.min(50)],
            ["b", "a"].map(|name| all(&copy.stream(name)).unwrap().len() as u64)
        );
        // Using a copy must harm neither the store nor the other copies.
        copy.stream("cold").append_many(std::iter::repeat_n([("other", "w")], 5000))?;
        copy.stream("cold").trim(Trim::max_len(5400))?;
        copy.close()?;
        assert!(verify(&dir)?.is_intact());
    }
    store.close()?;
    assert!(verify(store.path())?.is_intact());
    Ok(())
}

#[test]
fn a_backup_goes_only_into_an_empty_place_outside_the_store() -> Result<()> {
    let (machine, store) = open(&tiny());
    assert_refused!(store.backup(store.path().join("inside")), Error::InvalidArgument(_));
    assert_refused!(store.transaction(|| store.backup(COPY)), Error::InTransaction);
    store.backup(COPY)?;
    let before = crate::contents(&machine.at(COPY));
    assert_refused!(store.backup(COPY), Error::Io { .. });
    assert!(crate::contents(&machine.at(COPY)) == before);
    Ok(())
}

//! Backups.

use crate::common::*;
use crate::{assert_refused, open};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

const COPY: &str = "/backups/monday";

fn in_use(seed: u64) -> Result<(Machine, Store)> {
    let machine = Machine::new(seed);
    let store = machine.open(&tiny().durability(Durability::Interval(ms(1 << 30))))?;
    fill(&store.stream("s"), 1..=150);
    step(&store, BackgroundTask::Flush)?;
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
    [false, true].into_iter().try_for_each(stop_a_backup_at_each_call)
}

fn stop_a_backup_at_each_call(has_directory: bool) -> Result<()> {
    let has_files = |copy: Machine| copy.files().iter().any(|(path, _)| !path.starts_with(".old"));
    for calls in 0.. {
        let (machine, store) = in_use(calls)?;
        if has_directory {
            store.backup(format!("{COPY}/.old"))?;
        }
        machine.halt_at(machine.calls() + calls);
        let is_done = store.backup(COPY).is_ok();
        let cuts = if is_done { 50 } else { 3 };
        for after in (0..cuts).map(|_| machine.after_power_cut()).chain([machine.after_kill()]) {
            match after.at(COPY).open(&tiny().existing_only()).map(drop) {
                Err(Error::Unfinished { .. }) if !is_done => {}
                // No part of it may be there without the marker.
                Err(Error::NotAStore { .. }) if !is_done && !has_files(after.at(COPY)) => {}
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
fn backups_beside_writers_and_trims_are_each_one_state() -> Result<()> {
    back_up_beside_writers(tiny(), 1)
}

#[test]
fn hard_linked_backups_share_sealed_segments() -> Result<()> {
    back_up_beside_writers(tiny().hard_link_backups(true), 6)
}

/// `names` is how many the first segment has after five backups.
fn back_up_beside_writers(options: Options, names: u64) -> Result<()> {
    let (scratch, done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let store = options.journal_size(1 << 16).open(scratch.path().join("data"))?;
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
    assert_eq!(fs::metadata(shared).unwrap().nlink(), names);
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

const FIRST: &str = "segments/00/0000000000000001.seg";

#[test]
fn overwriting_a_stores_segment_harms_no_backup() -> Result<()> {
    let scratch = tempfile::tempdir().unwrap();
    let [data, monday] = ["data", "monday"].map(|name| scratch.path().join(name));
    let store = tiny().open(&data)?;
    fill(&store.stream("s"), 1..=150);
    store.checkpoint().and_then(|()| store.backup(&monday)).and_then(|()| store.close())?;
    fs::write(data.join(FIRST), "an older version").unwrap();
    assert!(verify(&monday)?.is_intact());
    Ok(())
}

#[test]
fn a_backup_depends_neither_on_symbolic_links_nor_on_an_earlier_ones_permissions() -> Result<()> {
    for hard_links in [false, true] {
        let scratch = tempfile::tempdir().unwrap();
        let [data, moved, copy] = ["data", "moved", "a/b"].map(|name| scratch.path().join(name));
        let store = tiny().hard_link_backups(hard_links).open(&data)?;
        fill(&store.stream("s"), 1..=150);
        store.checkpoint()?;
        fs::rename(data.join(FIRST), &moved).unwrap();
        symlink("../../../moved", data.join(FIRST)).unwrap();
        // As making a linked backup read-only would.
        fs::set_permissions(&moved, fs::Permissions::from_mode(0o400)).unwrap();
        store.backup(&copy)?;
        let segment = fs::symlink_metadata(copy.join(FIRST)).unwrap();
        assert!(segment.is_file() && segment.permissions().readonly() == hard_links);
        fs::remove_file(&moved).unwrap();
        assert_eq!(verify(&copy)?.entries, 150);
    }
    Ok(())
}

#[test]
fn a_store_whose_sync_has_failed_makes_no_backup() -> Result<()> {
    // The sync that fails is the journal's, or that of a segment which the backup would copy.
    let mut failed_syncs = 0;
    for calls in 0..30 {
        let (machine, store) = in_use(calls)?;
        store.sync()?;
        machine.fail_calls(machine.calls() + calls..machine.calls() + calls + 1);
        if let Err(Error::OutcomeUnknown(_)) = store.checkpoint() {
            machine.fail_calls(0..0);
            assert_refused!(store.backup(COPY), Error::OutcomeUnknown(_));
            let opened = machine.after_kill().at(COPY).open(&tiny().existing_only());
            assert_refused!(opened, Error::Unfinished { .. } | Error::NotAStore { .. });
            failed_syncs += 1;
        }
    }
    assert!(failed_syncs > 3);
    Ok(())
}

#[test]
fn a_backup_fails_on_any_flipped_byte_and_names_the_original() -> Result<()> {
    for most_unshared in [0, 64] {
        let (machine, store) =
            open(&tiny().segment_size(16 << 10).share_segments_above(most_unshared));
        fill(&store.stream("s"), 1..if most_unshared == 0 { 60 } else { 130 });
        store.close()?;
        let segments = crate::files(&machine, "segments");
        assert!(!segments.is_empty());
        for (path, at) in
            segments.iter().flat_map(|(path, len)| (0..*len).map(move |at| (path, at)))
        {
            let machine = machine.after_kill();
            machine.edit_file(path, |bytes| bytes[at as usize] ^= 1);
            let made = machine.open(&tiny().read_only())?.backup("/backup");
            assert_refused!(made, Error::Corrupt { path, .. } if path.starts_with("/var/store"));
            assert_refused!(machine.at("/backup").open(&tiny()), Error::Unfinished { .. });
        }
    }
    Ok(())
}

#[test]
fn a_backup_that_is_killed_never_leaves_a_directory_that_opens_empty() -> Result<()> {
    let data = Machine::new(1);
    fill(&data.open(&tiny())?.stream("s"), 1..100);
    for calls in 0.. {
        let machine = data.after_kill();
        let store = machine.open(&tiny().read_only())?;
        machine.halt_at(machine.calls() + calls);
        let made = store.backup("/backups/monday");
        for found in [machine.after_kill(), machine.after_power_cut()] {
            match found.at("/backups/monday").open(&tiny().existing_only()) {
                Ok(copy) => assert_eq!(copy.stream("s").len()?, 99),
                Err(Error::Unfinished { .. } | Error::NotAStore { is_empty: false, .. }) => {}
                Err(error) => panic!("{error:?}"),
            }
        }
        if made.is_ok() {
            break;
        }
    }
    Ok(())
}

#[test]
fn an_opened_backup_whose_only_frame_is_damaged_is_not_taken_for_a_mix_of_copies() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=40);
    store.backup(COPY)?;
    let (copy, before) = (machine.at(COPY), machine.at(COPY).files().len());
    let opened = copy.open(&tiny())?;
    streamlog::sim::step(&opened, streamlog::sim::BackgroundTask::Flush)?;
    let killed = copy.after_kill();
    assert!(
        killed.files().iter().any(|(path, _)| path.starts_with("segments"))
            && killed.files().len() > before
    );
    killed
        .edit_file(std::path::Path::new("journal/0000000000000001.jnl"), |bytes| bytes[69] ^= 1)
        .unwrap();
    assert_eq!(killed.open(&tiny())?.stream("s").len()?, 40);
    Ok(())
}

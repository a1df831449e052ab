//! Damaged and missing files: reported, never served, and never cut away.

use crate::common::*;
use crate::{assert_refused, files, open};
use std::path::{Path, PathBuf};
use streamlog::sim::{Job, Machine, step};
use streamlog::*;

fn contents(machine: &Machine) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |(path, _)| {
        (PathBuf::clone(&path), machine.edit_file(path, |bytes| bytes.clone()).unwrap())
    };
    machine.files().into_iter().map(read).collect()
}

/// Asserts that opening names `file` as damaged, and changes nothing.
fn assert_unopenable(machine: &Machine, file: &Path) -> Damage {
    let before = contents(machine);
    match machine.open(&tiny()) {
        Err(Error::Corrupt { path, damage, .. }) if path.ends_with(file) => {
            assert!(contents(machine) == before, "opening changed the store");
            damage
        }
        other => panic!("{file:?}: {other:?}"),
    }
}

/// A closed store with sealed segments, an active one, a tail and a group.
fn closed_store() -> Machine {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=70);
    let group = store.stream("s").create_group("g", Start::Beginning).unwrap();
    group.consumer("c").read(Read::new().count(3)).unwrap();
    store.close().unwrap();
    assert!(files(&machine, "segments").len() > 1);
    machine
}

/// A crashed store whose five entries are in the journal only, and that journal's path.
fn crashed_store(marked: bool) -> (Machine, PathBuf) {
    let (machine, store) = open(&tiny());
    for n in 1..=5 {
        add(&store.stream("s"), StreamId::new(n, 0), &format!("f entry-{n}")).unwrap();
    }
    if marked {
        step(&store, Job::Sync).unwrap();
    }
    (machine.after_kill(), files(&machine, "journal").remove(0).0)
}

fn position(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

#[test]
fn any_flipped_bit_gives_the_same_answers_or_an_error_naming_its_file() {
    let machine = closed_store();
    let answers = |machine: &Machine| -> Result<_> {
        let stream = machine.open(&tiny())?.stream("s");
        Ok((
            all(&stream)?,
            stream.info()?,
            stream.groups()?,
            stream.group("g").pending(PendingFilter::new())?,
        ))
    };
    let expected = answers(&machine.after_kill()).unwrap();
    for (file, len) in machine.files() {
        for at in 0..len as usize {
            let damaged = machine.after_kill();
            damaged.edit_file(&file, |bytes| bytes[at] ^= 1 << (at % 8));
            match answers(&damaged) {
                Ok(found) => assert_eq!(found, expected, "{file:?} at {at}"),
                Err(Error::Corrupt { path, offset, .. }) => {
                    assert!(path.ends_with(&file) && offset <= at as u64)
                }
                Err(other) => panic!("{file:?} at {at}: {other}"),
            }
        }
    }
}

#[test]
fn a_missing_or_shortened_file_stops_the_opening() {
    let machine = closed_store();
    for (file, _) in machine.files().into_iter().filter(|(path, _)| !path.ends_with("LOCK")) {
        let damaged = machine.after_kill();
        damaged.edit_file(&file, |bytes| bytes.truncate(60));
        assert_eq!(assert_unopenable(&damaged, &file), Damage::Truncated);
        assert!(damaged.remove_file(&file));
        assert_eq!(assert_unopenable(&damaged, &file), Damage::Missing);
    }
}

#[test]
fn a_damaged_block_fails_only_the_reads_that_touch_it() -> Result<()> {
    let machine = closed_store();
    let first_segment = files(&machine, "segments").remove(0).0;
    machine.edit_file(&first_segment, |bytes| bytes[70] ^= 1);
    let stream = machine.open(&tiny())?.stream("s");
    let mut range = stream.range(..)?;
    assert_refused!(
        range.next().unwrap(),
        Error::Corrupt { offset: 48, damage: Damage::Checksum, .. }
    );
    assert!(range.next().is_none());
    assert_eq!(stream.range(id("20")..)?.collect::<Result<Vec<_>>>()?.len(), 51);
    assert_eq!(stream.trim(Trim::max_len(51))?, 19);
    assert_eq!(all(&stream)?.len(), 51);
    Ok(())
}

#[test]
fn a_damaged_index_is_rebuilt_from_the_blocks() -> Result<()> {
    let machine = closed_store();
    let first_segment = files(&machine, "segments").remove(0).0;
    machine.edit_file(&first_segment, |bytes| {
        bytes.iter_mut().rev().take(20).for_each(|byte| *byte = 0)
    });
    assert_eq!(all(&machine.open(&tiny())?.stream("s"))?.len(), 70);
    Ok(())
}

#[test]
fn a_bad_frame_under_a_watermark_is_damage() {
    for (marked, entry) in [(false, "entry-4"), (true, "entry-5")] {
        let (machine, journal) = crashed_store(marked);
        machine.edit_file(&journal, |bytes| {
            let at = position(bytes, entry);
            bytes[at] ^= 1;
        });
        assert_eq!(assert_unopenable(&machine, &journal), Damage::Checksum);
    }
}

#[test]
fn a_journal_cut_anywhere_within_its_frames_is_damage() {
    let (machine, journal) = crashed_store(false);
    let end = machine.edit_file(&journal, |bytes| position(bytes, "entry-5") + 7).unwrap();
    for len in 0..end {
        let damaged = machine.after_kill();
        damaged.edit_file(&journal, |bytes| bytes.truncate(len));
        assert_eq!(assert_unopenable(&damaged, &journal), Damage::Truncated);
    }
}

#[test]
fn commits_behind_a_tear_never_come_back() -> Result<()> {
    let options = tiny().durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    // Large enough that the next opening's own frame and one commit end exactly where it did.
    add(&store.stream("s"), id("1"), &format!("f torn-{}", "x".repeat(40)))?;
    add(&store.stream("s"), id("2"), "f leftover")?;
    let (machine, journal) = (machine.after_kill(), files(&machine, "journal").remove(0).0);
    let leftover_at = machine.edit_file(&journal, |bytes| {
        let at = position(bytes, "torn-");
        bytes[at] ^= 1;
        position(bytes, "leftover")
    });

    let store = machine.open(&options)?;
    assert!(!store.stream("s").exists()?);
    add(&store.stream("s"), id("1"), "f fresh")?;
    assert_eq!(machine.edit_file(&journal, |bytes| position(bytes, "leftover")), leftover_at);
    assert_eq!(shown(&all(&machine.after_kill().open(&options)?.stream("s"))?), ["1-0 f fresh"]);
    Ok(())
}

#[test]
fn a_crash_at_any_point_of_creating_a_store_leaves_one_that_opens() -> Result<()> {
    let total = open(&tiny()).0.calls();
    for (calls, seed) in (0..total).flat_map(|calls| (0..8).map(move |seed| (calls, seed))) {
        let machine = Machine::new(seed);
        machine.halt_at(calls);
        assert!(machine.open(&tiny()).is_err());
        let machine = if seed == 0 { machine.after_kill() } else { machine.after_power_cut() };
        let store = machine.open(&tiny())?;
        fill(&store.stream("s"), [1]);
        assert_eq!(machine.after_power_cut().open(&tiny())?.stream("s").len()?, 1);
    }
    Ok(())
}

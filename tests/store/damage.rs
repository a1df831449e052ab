//! Damaged and missing files: reported, never served, and never cut away.

use crate::common::*;
use crate::{assert_refused, contents, files, flip, open, position};
use std::path::{Path, PathBuf};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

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
        step(&store, BackgroundTask::Sync).unwrap();
    }
    (machine.after_kill(), files(&machine, "journal").remove(0).0)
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
    for (file, _) in machine
        .files()
        .into_iter()
        .filter(|(path, _)| !path.ends_with("LOCK") && !path.ends_with("reserve"))
    {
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
        Error::Corrupt { offset: 54, damage: Damage::Checksum, .. }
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
        flip(&machine, &journal, entry);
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
    // With one of these, the next opening's own frame and one commit end exactly where it did.
    for padding in 32..64 {
        let (machine, store) = open(&options);
        add(&store.stream("s"), id("1"), &format!("f torn-{}", "x".repeat(padding)))?;
        add(&store.stream("s"), id("2"), "f leftover")?;
        let (machine, journal) = (machine.after_kill(), files(&machine, "journal").remove(0).0);
        flip(&machine, &journal, "torn-");

        let store = machine.open(&options)?;
        assert!(!store.stream("s").exists()?);
        add(&store.stream("s"), id("1"), "f fresh")?;
        assert_eq!(
            shown(&all(&machine.after_kill().open(&options)?.stream("s"))?),
            ["1-0 f fresh"]
        );
    }
    Ok(())
}

#[test]
fn once_a_store_has_been_opened_or_closed_even_its_last_commit_is_vouched_for() -> Result<()> {
    let (reopened, journal) = crashed_store(false);
    let _open = reopened.open(&tiny())?;
    let (closed, store) = open(&tiny());
    add(&store.stream("s"), id("5"), "f entry-5")?;
    // No checkpoint can be made, so the commit stays in the journal.
    closed.limit_open_files(0);
    store.close()?;
    for machine in [&reopened, &closed].repeat(10).into_iter().map(Machine::after_power_cut) {
        flip(&machine, &journal, "entry-5");
        assert_eq!(assert_unopenable(&machine, &journal), Damage::Checksum);
    }
    Ok(())
}

#[test]
fn a_journal_that_has_just_grown_is_not_taken_for_a_shortened_one() -> Result<()> {
    let (machine, store) =
        open(&tiny().journal_size(1 << 17).durability(Durability::Interval(ms(1000))));
    store.stream("s").append([("f", [1; 20_000])])?;
    (0..40).try_for_each(|_| machine.after_power_cut().open(&tiny()).map(drop))
}

#[test]
fn a_kill_at_any_call_and_then_a_power_cut_at_any_call_of_the_opening_leave_a_sound_store()
-> Result<()> {
    let options = tiny().durability(Durability::Interval(ms(1000)));
    let work = |machine: &Machine, halt_after: u64| {
        let store = machine.open(&options).unwrap();
        fill(&store.stream("s"), 1..=40);
        let start = machine.calls();
        machine.halt_at(start.saturating_add(halt_after));
        drop(store.checkpoint().and_then(|()| store.stream("s").trim(Trim::max_len(1))));
        (machine.after_kill(), machine.calls() - start)
    };
    for killed in (0..=work(&Machine::new(0), u64::MAX).1).map(|n| work(&Machine::new(n), n).0) {
        for calls in 0.. {
            let machine = killed.after_kill();
            machine.halt_at(calls);
            let opened = machine.open(&options);
            for _ in 0..6 {
                let entries = all(&machine.after_power_cut().open(&options)?.stream("s"))?;
                assert!(entries.windows(2).all(|pair| pair[0].id().ms() + 1 == pair[1].id().ms()));
            }
            if opened.is_ok() {
                break;
            }
        }
    }
    Ok(())
}

#[test]
fn a_crash_at_any_point_of_creating_a_store_leaves_one_that_opens() -> Result<()> {
    let total = open(&tiny()).0.calls();
    for (calls, seed) in (0..total).flat_map(|calls| (0..40).map(move |seed| (calls, seed))) {
        let machine = Machine::new(seed);
        machine.halt_at(calls);
        // The last calls only hold space in reserve, which an opening can do without.
        assert!(machine.open(&tiny()).is_err() || calls + 3 >= total);
        let machine = if seed == 0 { machine.after_kill() } else { machine.after_power_cut() };
        let store = machine.open(&tiny())?;
        fill(&store.stream("s"), [1]);
        assert_eq!(machine.after_power_cut().open(&tiny())?.stream("s").len()?, 1);
    }
    Ok(())
}

#[test]
fn damage_to_both_a_block_and_its_index_spares_the_other_blocks() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=500);
    store.close()?;
    let (segment, len) =
        files(&machine, "segments").into_iter().max_by_key(|(_, len)| *len).unwrap();
    for at in 0..len as usize {
        let damaged = machine.after_kill();
        damaged.edit_file(&segment, |bytes| [at, bytes.len() - 1].map(|at| bytes[at] ^= 1));
        let stream = damaged.open(&tiny())?.stream("s");
        let is_lost = |&n: &u64| match stream.get(StreamId::new(n, 0)) {
            Ok(entry) => {
                assert_eq!(show(&entry.unwrap()), format!("{n}-0 n {n}"), "at {at}");
                false
            }
            Err(Error::Corrupt { .. }) => true,
            Err(error) => panic!("{n} at {at}: {error}"),
        };
        assert!((1..=500).step_by(5).filter(is_lost).count() <= 3, "at {at}");
    }
    Ok(())
}

#[test]
fn a_sound_file_in_anothers_place_is_never_served() -> Result<()> {
    let (machine, twin) = (closed_store(), Machine::new(2));
    let store = twin.open(&tiny())?;
    fill(&store.stream("s"), 1..=70);
    store.close()?;
    let strangers = [contents(&machine), contents(&twin)].concat();
    for (file, own) in contents(&machine).iter().filter(|(path, _)| path.extension().is_some()) {
        for (_, other) in strangers.iter().filter(|(_, other)| other != own) {
            let damaged = machine.after_kill();
            damaged.edit_file(file, |bytes| bytes.clone_from(other));
            let read = damaged.open(&tiny()).and_then(|store| all(&store.stream("s")));
            assert_refused!(read, Error::Corrupt { path, .. } if path.ends_with(file));
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_from_before_the_journal_is_refused() -> Result<()> {
    let (machine, store) = open(&tiny());
    let journal = files(&machine, "journal").remove(0).0;
    let old = machine.edit_file("checkpoint", |bytes| bytes.clone()).unwrap();
    fill(&store.stream("s"), 1..=200);
    store.close()?;
    machine.edit_file("checkpoint", |bytes| *bytes = old);
    assert_eq!(assert_unopenable(&machine, &journal), Damage::Missing);
    Ok(())
}

#[test]
fn a_bad_sector_fails_the_reads_that_touch_it() -> Result<()> {
    let machine = closed_store();
    assert!(machine.spoil_sector(&files(&machine, "segments")[0].0, 100));
    let stream = machine.open(&tiny())?.stream("s");
    assert_refused!(stream.get(id("1")), Error::Io { .. });
    assert_eq!(stream.range(id("20")..)?.collect::<Result<Vec<_>>>()?.len(), 51);
    Ok(())
}

#[test]
fn a_damaged_block_under_a_damaged_index_neither_invents_an_id_nor_hides_one() -> Result<()> {
    // Two blocks make a segment.
    let options = tiny().segment_size(16 << 10).tail_budget(0);
    let (machine, store) = crate::open(&options);
    let stream = store.stream("s");
    for n in [7, 9] {
        add(&stream, StreamId::new(n, 0), &format!("f {n}{}", "b".repeat(300)))?;
    }
    store.close()?;
    let (path, _) = crate::files(&machine, "segments").pop().unwrap();
    crate::flip(&machine, &path, "9bbb");
    machine.edit_file(&path, |bytes| *bytes.last_mut().unwrap() ^= 1);

    let stream = machine.open(&options)?.stream("s");
    for id in ids("7-1 9-0") {
        crate::assert_refused!(stream.delete_entries([id]), Error::Corrupt { .. });
    }
    assert_eq!((stream.len()?, stream.get(id("7"))?.is_some()), (2, true));
    Ok(())
}

/// Such a writer would otherwise send each entry to the disk twice.
#[test]
fn neither_growing_nor_a_checkpoint_syncs_the_frames_of_an_interval_journal() -> Result<()> {
    let options = Options::new().journal_size(1 << 17).durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    let is_always_kept = |path: &str, marker: u8| {
        let has_marker = |bytes: &mut Vec<u8>| bytes.windows(900).any(|part| part == [marker; 900]);
        (0..40).all(|_| machine.after_power_cut().edit_file(path, has_marker) != Some(false))
    };
    // The second checkpoint reuses the first journal.
    for (marker, journal) in
        [(1, "journal/0000000000000001.jnl"), (2, "journal/0000000000000002.jnl")]
    {
        for _ in 0..140 {
            store.stream("s").append([("f", [marker; 1000])])?;
        }
        assert!(!is_always_kept(journal, marker));
        step(&store, BackgroundTask::Checkpoint)?;
        assert!(!is_always_kept(journal, marker));
        for _ in 0..10 {
            assert_eq!(
                machine.after_power_cut().open(&options)?.stream("s").len()?,
                140 * u64::from(marker)
            );
        }
    }
    Ok(())
}

#[test]
fn a_reused_journal_whose_last_space_was_never_used_is_not_taken_for_a_shortened_one() -> Result<()>
{
    let options = Options::new().journal_size(1 << 17).durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    let len = || machine.files().into_iter().find(|(path, _)| path.starts_with("journal"));
    let append =
        |count| (0..count).try_for_each(|_| store.stream("s").append([("f", [1; 100])]).map(drop));
    append(900)?;
    // The commit that makes it grow still fits into the space before.
    let before = len();
    while len() == before {
        append(1)?;
    }
    let grown = len().unwrap().1;
    step(&store, BackgroundTask::Checkpoint)?;
    append(900)?;
    step(&store, BackgroundTask::Checkpoint)?;
    store.stream("s").append([("f", vec![1; grown as usize - 4096])])?;
    (0..40).try_for_each(|_| machine.after_power_cut().open(&options).map(drop))
}

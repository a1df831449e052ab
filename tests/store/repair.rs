//! Verifying and repairing. The model test does both after random damage too.

use crate::common::*;
use crate::{assert_refused, contents, files, flip, open};
use std::fs;
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

/// A closed store whose first journal is long gone. Each stream has entries 1 to 200, but for 7.
fn aged_store() -> Machine {
    // With room for both tails, which then stay in the checkpoint.
    let (machine, store) = open(&tiny().tail_budget(400));
    for name in ["first", "second"] {
        let stream = store.stream(name);
        fill(&stream, 1..=200);
        stream.delete_entries(ids("7")).unwrap();
        let group = stream.create_group(format!("{name}-group"), Start::Beginning).unwrap();
        group.consumer("c").read(Read::new().count(3)).unwrap();
    }
    store.close().unwrap();
    machine
}

fn repaired(machine: &Machine) -> Result<(Report, Store)> {
    let (before, new) = (contents(machine), Machine::new(2));
    let report = machine.repair(&new)?;
    assert_eq!(machine.verify()?, report);
    assert!(contents(machine) == before, "the original was changed");
    assert!(new.verify()?.is_intact());
    Ok((report, new.after_power_cut().open(&tiny())?))
}

fn texts(report: &Report) -> Vec<String> {
    report.losses.iter().map(Loss::to_string).collect()
}

#[test]
fn every_flipped_bit_that_matters_is_found() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..=70);
    store.close()?;
    assert_eq!(machine.verify()?.entries, 70);
    for (file, len) in [files(&machine, "segments"), files(&machine, "checkpoint")].concat() {
        for at in 0..len {
            let damaged = machine.after_kill();
            damaged.edit_file(&file, |bytes| bytes[at as usize] ^= 1 << (at % 8));
            let findings = damaged.verify()?.findings;
            let is_it = |finding: &Finding| finding.path.ends_with(&file) && finding.offset <= at;
            assert!(matches!(&findings[..], [only] if is_it(only)), "{file:?} {at}: {findings:?}");
        }
    }
    Ok(())
}

#[test]
fn a_damaged_block_costs_its_own_entries_and_no_others() -> Result<()> {
    let machine = aged_store();
    let segment = files(&machine, "segments").remove(0).0;
    machine.edit_file(&segment, |bytes| bytes[90] ^= 1);
    let (report, store) = repaired(&machine)?;
    let [Finding { path, stream: Some(name), ids: Some(ids), .. }] = &report.findings[..] else {
        panic!("{report:?}");
    };
    assert!(path.ends_with(segment) && name == "first" && *ids.start() == id("1"));
    let lost = ids.end().ms();
    let text = format!("stream \"first\": {} entries among IDs 1-0 to {}", lost - 1, ids.end());
    assert_eq!(texts(&report), [text]);
    let (first, second) = (store.stream("first"), store.stream("second"));
    assert_eq!((first.len()?, second.len()?, report.entries), (200 - lost, 199, 399 - lost));
    assert_eq!(first.group("first-group").info()?.pending, 3);
    Ok(())
}

#[test]
fn a_bad_sector_is_damage_too() -> Result<()> {
    let machine = aged_store();
    machine.spoil_sector(&files(&machine, "segments")[0].0, 100);
    let (report, store) = repaired(&machine)?;
    assert_eq!(report.findings[0].damage, Damage::Unreadable);
    assert!((100..199).contains(&store.stream("first").len()?));
    Ok(())
}

#[test]
fn a_stream_whose_record_is_damaged_keeps_its_name_its_deletes_and_its_last_id() -> Result<()> {
    let machine = aged_store();
    flip(&machine, "checkpoint", "first-group");
    let (report, store) = repaired(&machine)?;
    assert_eq!(report.findings[0].stream, Some(Name::new("first")));
    let [Loss::Entries { count, .. }, Loss::Groups { .. }] = report.losses[..] else {
        panic!("{report:?}")
    };
    let first = store.stream("first");
    assert!(count < 20 && first.len()? == 199 - count && first.get(id("7"))?.is_none());
    assert_eq!(first.info()?.last_id, id("200"));
    assert_eq!((store.stream("second").len()?, store.stream("second").groups()?.len()), (199, 1));
    Ok(())
}

#[test]
fn without_a_checkpoint_streams_are_pieced_together_from_their_segments() -> Result<()> {
    let machine = aged_store();
    machine.remove_file("checkpoint");
    let (report, store) = repaired(&machine)?;
    assert_eq!(store.stream_names()?, ["first", "second"]);
    assert_eq!(report.losses[0], Loss::Streams);
    for stream in ["first", "second"].map(|name| store.stream(name)) {
        assert!(stream.len()? > 180 && stream.info()?.last_id > id("200"));
        assert!(
            all(&stream)?
                .iter()
                .all(|entry| show(entry) == format!("{} n {}", entry.id(), entry.id().ms()))
        );
    }
    Ok(())
}

#[test]
fn a_young_store_is_saved_whole_from_its_journal() -> Result<()> {
    let (machine, store) = open(&Options::new().block_size(128));
    fill(&store.stream("s"), 1..=100);
    store.close()?;
    for (file, _) in [files(&machine, "segments"), files(&machine, "checkpoint")].concat() {
        machine.remove_file(&file);
        let (report, store) = repaired(&machine)?;
        // Only the checkpoint can vouch for the journal's end.
        assert!(!report.is_intact() && report.losses.is_empty() != file.ends_with("checkpoint"));
        assert_eq!(store.stream("s").len()?, 100);
    }
    Ok(())
}

#[test]
fn commits_behind_a_damaged_one_are_saved_and_no_id_is_given_out_again() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let (stream, future) = (store.stream("s"), StreamId::new(1 << 60, 5));
    for n in 1..=5 {
        add(&stream, StreamId::new(n, 0), &format!("f entry-{n}"))?;
    }
    stream.delete_entries(ids("4"))?;
    add(&stream, future, "f entry-last")?;
    step(&store, BackgroundTask::Sync)?;
    let (machine, journal) = (machine.after_kill(), files(&machine, "journal").remove(0).0);

    flip(&machine, &journal, "entry-2");
    let (report, store) = repaired(&machine)?;
    assert_eq!(ids_of(&all(&store.stream("s"))?), [id("1"), id("3"), id("5"), future]);
    assert_eq!(store.stream("s").info()?.entries_added, 6);
    assert!(matches!(
        report.losses[..],
        [Loss::Commits { count: Some(1), .. }, Loss::Entries { count: 1, .. }]
    ));

    flip(&machine, &journal, "entry-last");
    let (report, store) = repaired(&machine)?;
    assert!(matches!(report.losses.last(), Some(Loss::LastId { .. })));
    assert!(store.stream("s").append([("f", "v")])? > future);
    Ok(())
}

#[test]
fn an_interrupted_repair_never_passes_for_a_store() -> Result<()> {
    let (machine, whole) = (aged_store(), Machine::new(0));
    machine.repair(&whole)?;
    // The calls between fill the journal and the reserve with zeros.
    for calls in (0..whole.calls()).filter(|calls| !(36..280).contains(calls) || calls % 64 == 0) {
        let new = Machine::new(calls);
        new.halt_at(calls);
        assert!(machine.repair(&new).is_err());
        for after in (0..40).map(|_| new.after_power_cut()).chain([new.after_kill()]) {
            match after.verify() {
                Ok(report) => assert_eq!(report.entries, 398),
                Err(Error::Unfinished { .. }) => {
                    assert_refused!(after.open(&tiny()), Error::Unfinished { .. })
                }
                other => assert_refused!(other, Error::NotAStore { .. }),
            }
        }
    }
    Ok(())
}

#[test]
fn a_wrong_directory_is_refused_and_left_as_it_is() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let [store, new, missing] = ["store", "new", "missing"].map(|name| dir.path().join(name));
    let open = Store::open(&store)?;
    assert_refused!(verify(&store), Error::Locked { .. });
    open.close()?;
    for wrong in [&missing, &store.join("journal"), &store.join("LOCK")] {
        assert_refused!(verify(wrong), Error::NotAStore { .. });
        assert_refused!(repair(wrong, &new), Error::NotAStore { .. });
    }
    for into in [store.clone(), store.join("inside"), missing.join("../store/inside")] {
        assert_refused!(repair(&store, into), Error::InvalidArgument(_));
    }
    assert_refused!(repair(&store, &dir), Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::DirectoryNotEmpty);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    fs::remove_file(store.join("LOCK")).unwrap();
    assert!(repair(&store, &new)?.is_intact() && !store.join("LOCK").exists());
    Ok(())
}

#[test]
fn a_segment_that_a_lost_commit_removed_is_not_called_damaged() -> Result<()> {
    let machine = aged_store();
    let store = machine.open(&tiny())?;
    store.transaction(|| {
        store.stream("first").delete_stream().and(store.stream("marker").create())
    })?;
    step(&store, BackgroundTask::Flush)?;
    step(&store, BackgroundTask::Sync)?;
    let (machine, journal) = (machine.after_kill(), files(&machine, "journal").pop().unwrap().0);
    flip(&machine, &journal, "marker");
    let (report, _) = repaired(&machine)?;
    assert!(matches!(&report.findings[..], [only] if only.path.ends_with(&journal)), "{report:?}");
    Ok(())
}

#[test]
fn entries_that_a_power_cut_took_are_not_mistaken_for_later_ones() -> Result<()> {
    let options = tiny().segment_size(1 << 20).durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    fill(&store.stream("s"), 1..=100);
    store.stream("s").create_group("the-group", Start::End)?;
    store.checkpoint()?;
    store.stream("s").append_many([[("f", "early")]; 30])?;
    step(&store, BackgroundTask::Flush)?;
    for machine in (0..60).map(|_| machine.after_power_cut()) {
        let store = machine.open(&options.clone().block_size(4096).tail_budget(1 << 24))?;
        store.stream("s").append([("f", "late")])?;
        let committed = all(&store.stream("s"))?;
        store.close()?;
        flip(&machine, "checkpoint", "the-group");
        assert!(
            all(&repaired(&machine)?.1.stream("s"))?.iter().all(|entry| committed.contains(entry))
        );
    }
    Ok(())
}

#[test]
fn entries_behind_a_lost_rewind_are_saved() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = store.stream("s");
    fill(&stream, [100]);
    store.transaction(|| {
        stream.trim(Trim::max_len(0))?;
        stream.set_counters(Counters::new(id("10")))?;
        store.stream("marker").create()
    })?;
    fill(&stream, 11..=12);
    let (machine, journal) = (machine.after_kill(), files(&machine, "journal").remove(0).0);
    flip(&machine, &journal, "marker");
    assert_eq!(ids_of(&all(&repaired(&machine)?.1.stream("s"))?), ids("11 12"));
    Ok(())
}

#[test]
fn a_backup_and_a_store_restored_from_it_lose_only_what_is_damaged() -> Result<()> {
    // The store's later life: none, commits to a new stream only, or a checkpoint of those too.
    for (streams, is_closed) in [(0, false), (1, false), (1, true)] {
        let original = aged_store();
        original.open(&tiny())?.backup("/backup")?;
        let mut machine = original.at("/backup");
        if streams > 0 {
            let store = machine.open(&Options::new().journal_size(1 << 20))?;
            fill(&store.stream("third"), 1..=5);
            is_closed.then(|| store.close()).transpose()?;
            machine = machine.after_kill();
        }
        let segment = files(&machine, "segments").remove(0).0;
        machine.edit_file(&segment, |bytes| bytes[90] ^= 1);
        let (report, store) = repaired(&machine)?;
        let [Loss::Entries { count: lost @ 1..20, .. }] = report.losses[..] else {
            panic!("{report:?}")
        };
        let lengths = ["first", "second", "third"].map(|name| store.stream(name).len().unwrap());
        assert_eq!(lengths, [199 - lost, 199, 5 * streams]);

        machine.remove_file("checkpoint");
        let (report, store) = repaired(&machine)?;
        assert!(report.losses.contains(&Loss::Streams) && store.stream("second").len()? > 180);
    }
    Ok(())
}

#[test]
fn another_stores_first_journal_is_not_taken_for_this_ones_history() -> Result<()> {
    let (other, store) = open(&Options::new());
    (0..1000).try_for_each(|_| store.stream("stranger").append([("f", "v")]).map(drop))?;
    let (journal, machine) = ("journal/0000000000000001.jnl", aged_store());
    let bytes = other.edit_file(journal, |bytes| bytes.clone()).unwrap();
    machine.open(&tiny())?.backup("/backup")?;
    let machine = machine.at("/backup");
    machine.edit_file(journal, |own| *own = bytes);
    let (report, store) = repaired(&machine)?;
    assert!(!report.losses.is_empty());
    assert_eq!(store.stream_names()?, ["first", "second"]);
    assert_eq!(report.entries, 398);
    Ok(())
}

#[test]
fn a_journal_that_has_lost_its_end_is_found_out_by_the_segments() -> Result<()> {
    for name in ["first", "new"] {
        let machine = aged_store();
        let store = machine.open(&tiny().journal_size(1 << 20).segment_size(1 << 20))?;
        let journal = files(&machine, "journal").pop().unwrap().0;
        let before = machine.edit_file(&journal, |bytes| bytes.clone()).unwrap();
        fill(&store.stream(name), 201..=300);
        step(&store, BackgroundTask::Flush)?;
        let machine = machine.after_kill();
        machine.edit_file(&journal, |bytes| *bytes = before);
        let (report, store) = repaired(&machine)?;
        assert!(report.findings[0].path.ends_with(&journal), "{report:?}");
        assert!(matches!(report.losses[0], Loss::Commits { count: None, .. }));
        assert!(store.stream(name).range(id("201")..)?.count() > 80);
    }
    Ok(())
}

#[test]
fn commits_in_a_journal_that_the_checkpoint_does_not_lead_to_are_not_dropped_in_silence()
-> Result<()> {
    let (machine, options) = (aged_store(), tiny().tail_budget(1 << 20));
    let old = contents(&machine);
    let store = machine.open(&options)?;
    for _ in 0..3 {
        store.stream("scratch").append([("f", [0; 2000])])?;
        store.stream("scratch").delete_stream()?;
        store.checkpoint()?;
    }
    fill(&store.stream("late"), [1]);
    // As when a backup is copied over its store.
    let machine = machine.after_kill();
    old.into_iter().for_each(|(path, bytes)| machine.write_file(path, &bytes));
    let (report, store) = repaired(&machine)?;
    assert!(matches!(report.losses[..2], [Loss::OtherFiles, Loss::Commits { .. }]), "{report:?}");
    assert_eq!(store.stream("late").len()?, 1);
    Ok(())
}

#[test]
fn blocks_that_were_written_ahead_of_the_journal_are_no_sign_of_damage() -> Result<()> {
    for (streams, syncs) in [(1, 0), (4, 1)] {
        let options = tiny().segment_size(1 << 20).journal_size(1 << 21).share_segments_above(2);
        let (machine, store) = open(&options.durability(Durability::Interval(ms(1000))));
        fill(&store.stream("s"), 1..=200);
        store.checkpoint()?;
        step(&store, BackgroundTask::Flush)?;
        let (before, len) = (machine.syncs(), files(&machine, "segments"));
        store.transaction(|| {
            (0..streams).try_for_each(|n| {
                store.stream(format!("{n}")).append_many([[("f", "early")]; 30]).map(drop)
            })
        })?;
        step(&store, BackgroundTask::Flush)?;
        assert_ne!(files(&machine, "segments"), len);
        for machine in (0..60).map(|_| machine.after_power_cut()) {
            assert!(machine.verify()?.is_intact());
        }
        assert_eq!(machine.syncs() - before, syncs);
    }
    Ok(())
}

#[test]
fn a_stamp_shows_that_the_journal_has_lost_a_durable_commit() -> Result<()> {
    let options = tiny()
        .segment_size(1 << 20)
        .journal_size(1 << 18)
        .durability(Durability::Interval(ms(1000)));
    let (machine, store) = open(&options);
    fill(&store.stream("s"), [1]);
    store.checkpoint()?;
    let (path, _) = files(&machine, "journal").remove(0);
    let earlier = machine.edit_file(&path, |bytes| bytes.clone()).unwrap();
    fill(&store.stream("s"), [2]);
    store.sync()?;
    store.stream("s").append_many([[("f", "early")]; 30])?;
    step(&store, BackgroundTask::Flush)?;
    let machine = machine.after_kill();
    machine.write_file(&path, &earlier);
    assert!(!machine.verify()?.is_intact());
    Ok(())
}

#[test]
fn entries_that_a_power_cut_took_stay_gone_after_a_second() -> Result<()> {
    let options = tiny()
        .segment_size(1 << 20)
        .journal_size(1 << 21)
        .durability(Durability::Interval(ms(1000)));
    let (first, store) = open(&options);
    store.stream("s").create_group("the-group", Start::End)?;
    store.checkpoint()?;
    // The cut keeps a new segment, and nothing else.
    let machine = first.after_power_cut();
    store.stream("s").append_many([[("f", "early")]; 60])?;
    step(&store, BackgroundTask::Flush)?;
    let (path, bytes) =
        contents(&first).into_iter().find(|(path, _)| path.starts_with("segments")).unwrap();
    machine.write_file(path, &bytes);

    let store = machine.open(&options.journal_size(2048).block_size(4096).tail_budget(1 << 24))?;
    store.stream("s").append([("f", "late")])?;
    store.close()?;
    for machine in (0..20).map(|_| machine.after_power_cut()) {
        flip(&machine, "checkpoint", "the-group");
        assert!(
            all(&repaired(&machine)?.1.stream("s"))?
                .iter()
                .all(|entry| entry.get_str("f") == Some("late"))
        );
    }
    Ok(())
}

#[test]
fn a_repair_from_the_journal_keeps_the_seen_times_that_only_the_checkpoint_has() -> Result<()> {
    let (machine, store) = open(&tiny().journal_size(1 << 21));
    store.stream("s").append_many([[("f", "needle")]; 60])?;
    let consumer = store.stream("s").create_group("g", Start::End)?.consumer("c");
    consumer.create()?;
    machine.set_time(machine.now().saturating_add(ms(5)));
    consumer.read(Read::new())?;
    store.close()?;
    flip(&machine, files(&machine, "segments").remove(0).0, "needle");
    let (report, store) = repaired(&machine)?;
    assert!(report.losses.is_empty());
    assert_eq!(store.stream("s").group("g").consumers()?[0].seen_at, machine.now());
    Ok(())
}

#[test]
fn a_journal_that_a_checkpoint_goes_on_in_can_stand_in_for_that_checkpoint() -> Result<()> {
    let (machine, store) = open(&Options::new().durability(Durability::Interval(ms(1000))));
    fill(&store.stream("s"), 1..=20);
    step(&store, BackgroundTask::Checkpoint)?;
    for machine in (0..10).map(|_| machine.after_power_cut()) {
        machine.remove_file("checkpoint");
        assert_eq!(repaired(&machine)?.1.stream("s").len()?, 20);
    }
    Ok(())
}

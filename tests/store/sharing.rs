//! Shared segments: what many small streams cost, and that they are as safe as one large one.

use crate::common::*;
use crate::{assert_refused, files, flip, open};
use std::io::ErrorKind;
use std::ops::Range;
use streamlog::sim::{BackgroundTask, Machine, step, step_interleaved};
use streamlog::*;

/// A stream is small below 4 KiB, and a shared segment ends at 16 KiB.
fn crowded() -> Options {
    let options = Options::new().block_size(512).segment_size(128 << 10).journal_size(128 << 10);
    options.tail_budget(16 << 10).share_segments_above(4)
}

fn value(stream: u64, n: u64) -> String {
    format!("entry {n} of stream {stream} {}", ".".repeat(60))
}

fn stream(store: &Store, no: u64) -> Stream {
    store.stream(format!("s{no}"))
}

/// Appends the entries `n-0` to each of `streams` in turn.
fn spread(store: &Store, streams: Range<u64>, entries: Range<u64>, how: &Append) -> Result<()> {
    for n in entries {
        store.transaction(|| {
            streams.clone().try_for_each(|no| {
                let how = how.clone().id(StreamId::new(n, 0));
                stream(store, no).append_with([("f", value(no, n))], how).map(drop)
            })
        })?;
    }
    Ok(())
}

#[track_caller]
fn assert_holds(store: &Store, streams: Range<u64>, entries: Range<u64>) {
    for no in streams {
        let expected = entries.clone().map(|n| format!("{n}-0 f {}", value(no, n)));
        assert_eq!(shown(&all(&stream(store, no)).unwrap()), Vec::from_iter(expected));
    }
}

fn bytes(machine: &Machine, folder: &str) -> u64 {
    files(machine, folder).iter().map(|(_, len)| len).sum()
}

#[test]
fn neither_files_nor_syncs_grow_with_the_number_of_streams() -> Result<()> {
    let options = Options::new().segment_size(4 << 20).journal_size(4 << 20).tail_budget(1 << 20);
    let mut costs = Vec::new();
    for streams in [400, 4000] {
        let (machine, store) = open(&options.clone().durability(Durability::Interval(ms(1000))));
        let entries = 1..1 + 40_000 / streams;
        spread(&store, 0..streams, entries.clone(), &Append::new())?;
        store.checkpoint()?;
        let written = machine.syncs();
        store.backup("/backup")?;
        costs.push([files(&machine, "segments").len() as u64, written, machine.syncs() - written]);
        assert_holds(&machine.after_power_cut().open(&options)?, 0..streams, entries.clone());
        assert_holds(&machine.at("/backup").open(&options)?, 0..streams, entries);
    }
    assert!(costs.iter().flatten().all(|&cost| cost < 80), "{costs:?}");
    Ok(())
}

#[test]
fn merging_keeps_a_stream_in_few_files() -> Result<()> {
    let (machine, store) = open(&crowded());
    spread(&store, 0..200, 1..31, &Append::new())?;
    store.close()?;
    let store = machine.open(&crowded().map_segments(false))?;
    store.checkpoint()?;
    let machine = machine.after_kill();
    let store = machine.open(&crowded().map_segments(false))?;
    let calls = machine.calls();
    assert_holds(&store, 100..101, 1..31);
    // To open a file and read its header, a directory and a block. Unmerged, it would lie in 30.
    assert!(machine.calls() - calls <= 4 * 15, "{} calls", machine.calls() - calls);
    assert_holds(&store, 0..200, 1..31);
    Ok(())
}

#[test]
fn small_capped_streams_keep_little_that_is_dead() -> Result<()> {
    let (machine, store) = open(&crowded());
    spread(&store, 0..100, 1..201, &Append::new().trim(Trim::max_len(20)))?;
    store.checkpoint()?;
    let live = 100 * 20 * value(10, 100).len() as u64;
    assert!((live / 2..2 * live).contains(&bytes(&machine, "segments")), "{:?}", machine.files());
    assert_holds(&store, 0..100, 181..201);

    store.delete_all()?;
    store.checkpoint()?;
    assert_eq!(files(&machine, "segments"), []);
    Ok(())
}

#[test]
fn a_stream_that_grows_moves_to_segments_that_a_trim_drops_whole() -> Result<()> {
    let (machine, store) = open(&crowded());
    spread(&store, 0..50, 1..11, &Append::new())?;
    let earlier = stream(&store, 0).range(..)?;
    spread(&store, 0..1, 11..3001, &Append::new())?;
    store.checkpoint()?;
    assert_holds(&store, 0..1, 1..3001);
    assert_eq!(earlier.map(Result::unwrap).count(), 10);

    let (before, rewritten) = (bytes(&machine, "segments"), store.activity().compactions);
    stream(&store, 0).trim(Trim::min_id(id("2901")))?;
    step(&store, BackgroundTask::Flush)?;
    assert!(bytes(&machine, "segments") < before / 2 && store.activity().compactions == rewritten);
    let store = machine.after_power_cut().open(&crowded())?;
    assert_holds(&store, 0..1, 2901..3001);
    assert_holds(&store, 1..50, 1..11);
    Ok(())
}

#[test]
fn a_trim_makes_room_on_a_full_disk_although_no_shared_segment_is_all_dead() -> Result<()> {
    let (machine, store) = open(&crowded());
    spread(&store, 0..200, 1..31, &Append::new())?;
    store.checkpoint()?;
    machine.set_capacity(bytes(&machine, ""));
    let grow = |store: &Store, entries| {
        (0..entries).try_for_each(|_| {
            drop(step(store, BackgroundTask::Flush));
            store.stream("new").append([("f", [0; 100])]).map(drop)
        })
    };
    assert!(grow(&store, 10_000).is_err_and(|error| error.is_disk_full()));

    for _ in 0..3 {
        let store = machine.after_power_cut().open(&crowded())?;
        (0..200)
            .step_by(2)
            .try_for_each(|no| stream(&store, no).trim(Trim::max_len(1)).map(drop))?;
        grow(&store, 1500)?;
        for no in 0..200 {
            assert_holds(&store, no..no + 1, if no % 2 == 0 { 30..31 } else { 1..31 });
        }
    }
    Ok(())
}

#[test]
fn a_merge_that_found_no_room_turns_to_what_has_died_since() -> Result<()> {
    let (machine, store) = open(&crowded().tail_budget(0));
    for streams in [0..6, 6..12] {
        store.transaction(|| spread(&store, streams, 1..31, &Append::new()))?;
        store.checkpoint()?;
    }
    let before = bytes(&machine, "segments");
    // Even with the reserve, that is room for a checkpoint but not for a merge.
    machine.set_capacity(bytes(&machine, "") - bytes(&machine, "reserve") + 4096);
    (0..6).try_for_each(|no| stream(&store, no).trim(Trim::max_len(18)).map(drop))?;
    store.checkpoint()?;
    assert_eq!(bytes(&machine, "segments"), before);

    (6..12).try_for_each(|no| stream(&store, no).delete_stream().map(drop))?;
    store.checkpoint()?;
    assert!(bytes(&machine, "segments") <= before / 2, "{:?}", machine.files());
    assert_holds(&store, 0..6, 13..31);
    Ok(())
}

#[test]
fn a_crash_at_any_call_of_sharing_merging_or_moving_loses_nothing() -> Result<()> {
    let options = crowded().tail_budget(0);
    let (prepared, store) = open(&options);
    spread(&store, 0..6, 1..10, &Append::new())?;
    store.close()?;
    let prepared = prepared.after_kill();
    for (call, kind) in (0..).flat_map(|call| [(call, None), (call, Some(ErrorKind::StorageFull))])
    {
        let machine = prepared.after_kill();
        let store = machine.open(&options.clone().tail_budget(1 << 14))?;
        spread(&store, 0..1, 10..60, &Append::new())?;
        stream(&store, 1).delete_stream()?;
        let call = machine.calls() + call;
        match kind {
            None => machine.halt_at(call),
            Some(kind) => machine.fail_calls_with(call..call + 1, kind),
        }
        drop(store.checkpoint());
        let is_done = machine.calls() < call;
        for after in [machine.after_kill(), machine.after_power_cut()] {
            assert!(after.verify()?.is_intact());
            let store = after.open(&options)?;
            assert_holds(&store, 0..1, 1..60);
            assert_holds(&store, 2..6, 1..10);
        }
        if is_done {
            assert!(store.activity().compactions > 0);
            break;
        }
    }
    Ok(())
}

#[test]
fn ids_that_are_used_again_are_found_among_the_dead_ones() -> Result<()> {
    let (_, store) = open(&crowded().tail_budget(0).share_segments_above(0));
    let stream = store.stream("s");
    fill(&stream, [1, 50, 60]);
    stream.delete_entries(ids("50 60"))?;
    stream.set_counters(Counters::new(id("60")).max_deleted_id(id("1")))?;
    stream.set_counters(Counters::new(id("1")))?;
    fill(&stream, [2, 55, 70]);
    for _ in 0..2 {
        step(&store, BackgroundTask::Flush)?;
        for (n, is_there) in
            [(1, true), (2, true), (50, false), (55, true), (60, false), (70, true)]
        {
            assert_eq!(stream.get(StreamId::new(n, 0))?.is_some(), is_there, "{n}");
        }
        store.checkpoint()?;
    }
    Ok(())
}

/// A store whose only stream has the entries 101 to 130, in one shared segment.
fn alone() -> Result<(Options, Machine, Store)> {
    let options = crowded().tail_budget(0).share_segments_above(0);
    let (machine, store) = open(&options);
    store.transaction(|| spread(&store, 0..1, 101..131, &Append::new()))?;
    store.checkpoint()?;
    assert!(bytes(&machine, "segments") > 2000);
    Ok((options, machine, store))
}

#[test]
fn what_an_append_with_a_lower_id_drops_is_given_back() -> Result<()> {
    let (_, machine, store) = alone()?;
    // In one commit, so that no flush finds the dead entries first.
    store.transaction(|| {
        stream(&store, 0).trim(Trim::max_len(0))?;
        stream(&store, 0).set_counters(Counters::new(id("1")))?;
        spread(&store, 0..1, 2..3, &Append::new())
    })?;
    store.checkpoint()?;
    assert!(bytes(&machine, "segments") < 500, "{:?}", machine.files());
    assert_holds(&store, 0..1, 2..3);
    Ok(())
}

#[test]
fn what_dies_during_a_checkpoint_is_given_back_after_a_restart() -> Result<()> {
    for moment in 1.. {
        let ((options, machine, store), mut steps) = (alone()?, 0);
        stream(&store, 0).create_group("g", Start::End)?;
        step_interleaved(&store, BackgroundTask::Checkpoint, || {
            steps += 1;
            if steps == moment {
                stream(&store, 0).trim(Trim::max_len(1)).unwrap();
            }
        })?;
        if steps < moment {
            assert!(moment > 1);
            break;
        }
        let machine = machine.after_kill();
        let store = machine.open(&options)?;
        store.checkpoint()?;
        assert!(bytes(&machine, "segments") < 500, "at step {moment}: {:?}", machine.files());
        assert_holds(&store, 0..1, 130..131);
    }
    Ok(())
}

/// A closed store whose journal no longer has its entries, and the file with entry 5 of stream 7.
fn closed() -> Result<(Machine, std::path::PathBuf)> {
    let options = crowded().tail_budget(0).journal_size(4096);
    let (machine, store) = open(&options);
    spread(&store, 0..10, 1..7, &Append::new())?;
    store.close()?;
    let has_it = |bytes: &mut Vec<u8>| bytes.windows(19).any(|text| text == b"entry 5 of stream 7");
    let mut paths = files(&machine, "segments").into_iter().map(|(path, _)| path);
    let path = paths.find(|path| machine.edit_file(path, has_it) == Some(true)).unwrap();
    Ok((machine, path))
}

#[test]
fn damage_costs_only_its_block_even_if_the_directory_is_lost_too() -> Result<()> {
    for is_directory_lost in [false, true] {
        let (machine, path) = closed()?;
        flip(&machine, &path, "entry 5 of stream 7");
        machine.edit_file(&path, |bytes| *bytes.last_mut().unwrap() ^= u8::from(is_directory_lost));
        let new = Machine::new(2);
        let report = machine.repair(&new)?;
        assert!(
            matches!(&report.losses[..], [Loss::Entries { stream, count: 1, .. }] if stream == "s7")
        );
        assert_eq!(report.entries, 59);
        assert_holds(&new.open(&crowded())?, 0..7, 1..7);

        // Neither a merge nor a move may take the damage for dead entries, or be stopped by it.
        let store = machine.open(&crowded().tail_budget(0))?;
        spread(&store, 0..10, 7..70, &Append::new())?;
        store.checkpoint()?;
        assert_refused!(stream(&store, 7).get(id("5")), Error::Corrupt { path: named, .. } if named.ends_with(&path));
        assert!(stream(&store, 7).get(id("3"))?.is_some());
        assert_eq!(stream(&store, 7).range(id("6")..)?.map(Result::unwrap).count(), 64);
        assert_holds(&store, 0..7, 1..70);
        assert_holds(&store, 8..10, 1..70);
    }
    Ok(())
}

#[test]
fn a_merge_ends_its_files_even_within_a_stream_that_damage_keeps_from_moving() -> Result<()> {
    let (machine, path) = closed()?;
    flip(&machine, &path, "entry 5 of stream 7");
    let store = machine.open(&crowded().tail_budget(0))?;
    for first in (7..807).step_by(50) {
        store.transaction(|| spread(&store, 7..8, first..first + 50, &Append::new()))?;
        store.checkpoint()?;
    }
    assert!(store.activity().compactions > 0);
    let segments = files(&machine, "segments");
    assert!(segments.iter().all(|(_, len)| *len < 20 << 10), "{segments:?}");
    assert_eq!(stream(&store, 7).range(id("6")..)?.map(Result::unwrap).count(), 801);
    Ok(())
}

#[test]
fn a_lost_block_is_reported_although_dead_ids_before_it_reach_above_its_own() -> Result<()> {
    let options = crowded().tail_budget(0).share_segments_above(0);
    let (machine, store) = open(&options);
    let stream = store.stream("s");
    // So few of these die that no merge drops them.
    store.transaction(|| {
        fill(&stream, (1..21).chain([50, 60]));
        Ok(())
    })?;
    store.checkpoint()?;
    stream.delete_entries(ids("50 60"))?;
    stream.set_counters(Counters::new(id("60")).max_deleted_id(id("1")))?;
    stream.set_counters(Counters::new(id("20")))?;
    add(&stream, id("55"), "f needle")?;
    store.checkpoint()?;
    fill(&stream, [70]);
    store.close()?;

    let (path, _) = files(&machine, "segments").remove(1);
    flip(&machine, &path, "needle");
    // Without its directory, nothing says which IDs the block had.
    machine.edit_file(&path, |bytes| *bytes.last_mut().unwrap() ^= 1);
    let stream = machine.open(&options)?.stream("s");
    assert_refused!(stream.get(id("55")), Error::Corrupt { path: named, .. } if named.ends_with(&path));
    // A read goes on to the next live entry, but a delete trusts the search alone.
    assert_refused!(stream.delete_entries(ids("55")), Error::Corrupt { .. });
    assert!(stream.get(id("70"))?.is_some());
    Ok(())
}

#[test]
fn without_the_checkpoint_a_repair_finds_streams_and_their_names_in_shared_segments() -> Result<()>
{
    let ((machine, _), new) = (closed()?, Machine::new(2));
    assert!(machine.remove_file("checkpoint"));
    assert_eq!(machine.repair(&new)?.entries, 60);
    assert_holds(&new.open(&crowded())?, 0..10, 1..7);
    Ok(())
}

#[test]
fn a_program_that_closes_at_once_gets_the_space_of_deleted_streams_back() -> Result<()> {
    let (machine, store) = open(&crowded());
    spread(&store, 0..100, 1..11, &Append::new())?;
    store.close()?;
    assert!(bytes(&machine, "segments") > 50_000);
    let store = machine.open(&crowded())?;
    store.delete_all()?;
    store.close()?;
    assert_eq!(files(&machine, "segments"), []);
    Ok(())
}

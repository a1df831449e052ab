//! Disk space and memory: what is kept, and when it comes back.

use crate::common::*;
use crate::{files, open};
use streamlog::sim::{Job, Machine, step};
use streamlog::*;

fn bytes(machine: &Machine, folder: &str) -> u64 {
    files(machine, folder).iter().map(|(_, len)| len).sum()
}

fn many(stream: &Stream, count: usize) -> Result<Vec<StreamId>> {
    stream.append_many(std::iter::repeat_n([("field", [0; 40])], count))
}

#[test]
fn dead_segments_go_without_a_checkpoint_wherever_they_sit() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    let ids = many(&stream, 500)?;
    store.checkpoint()?;
    let full = bytes(&machine, "segments");
    let checkpoint = machine.edit_file("checkpoint", |bytes| bytes.clone());

    stream.trim(Trim::min_id(ids[250]))?;
    step(&store, Job::Flush)?;
    assert!(bytes(&machine, "segments") < full * 55 / 100);
    stream.delete_entries(&ids[251..499])?;
    step(&store, Job::Flush)?;
    assert!(files(&machine, "segments").len() <= 2);

    assert_eq!(machine.edit_file("checkpoint", |bytes| bytes.clone()), checkpoint);
    let reopened = machine.after_power_cut().open(&tiny())?;
    assert_eq!(ids_of(&all(&reopened.stream("s"))?), [ids[250], ids[499]]);
    Ok(())
}

#[test]
fn a_range_keeps_its_entries_and_their_space_until_it_is_dropped() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    let ids = many(&stream, 200)?;
    store.checkpoint()?;
    let range = stream.range(..)?;
    stream.delete_stream()?;
    many(&stream, 1)?;
    store.checkpoint()?;
    assert_eq!(ids_of(&range.collect::<Result<Vec<_>>>()?), ids);
    step(&store, Job::Flush)?;
    assert_eq!(files(&machine, "segments"), []);
    Ok(())
}

#[test]
fn small_streams_have_no_files_until_their_tails_pass_the_budget() -> Result<()> {
    let (machine, store) = open(&Options::new().tail_budget(50_000));
    (0..200).try_for_each(|n| many(&store.stream([n]), 1).map(drop))?;
    store.checkpoint()?;
    assert_eq!(files(&machine, "segments"), []);
    (0..10).try_for_each(|n| many(&store.stream([n]), 200).map(drop))?;
    store.checkpoint()?;
    assert!(bytes(&machine, "checkpoint") < 50_000 + 200 * 100);
    assert!((4..10).contains(&files(&machine, "segments").len()));
    Ok(())
}

#[test]
fn a_capped_stream_and_its_journal_stay_small_even_if_the_background_never_runs() -> Result<()> {
    let (machine, store) = open(&tiny());
    for _ in 0..3000 {
        store
            .stream("s")
            .append_with([("field", [0; 40])], Append::new().trim(Trim::max_len(50)))?;
        assert!(bytes(&machine, "") < 64 * 1024);
    }
    Ok(())
}

#[test]
fn an_idle_store_comes_to_rest() -> Result<()> {
    let (machine, store) = open(&tiny());
    many(&store.stream("s"), 100)?;
    let all_jobs = || Job::ALL.into_iter().try_for_each(|job| step(&store, job));
    (0..2).try_for_each(|_| all_jobs())?;
    let calls = machine.calls();
    all_jobs()?;
    assert_eq!(machine.calls(), calls);
    Ok(())
}

#[test]
fn a_full_disk_refuses_appends_until_a_trim_frees_room() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    many(&stream, 1000)?;
    store.checkpoint()?;
    machine.set_capacity(bytes(&machine, ""));
    let refusal = std::iter::repeat_with(|| many(&stream, 1)).take(10_000).find_map(Result::err);
    assert!(refusal.is_some_and(|error| error.is_disk_full()));
    let len = stream.len()?;
    assert_eq!(all(&stream)?.len() as u64, len);

    let machine = machine.after_power_cut();
    let stream = machine.open(&tiny())?.stream("s");
    assert_eq!(stream.trim(Trim::max_len(10))?, len - 10);
    (0..200).try_for_each(|_| many(&stream, 1).map(drop))
}

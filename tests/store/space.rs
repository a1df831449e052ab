//! Disk space and memory: what is kept, and when it comes back.

use crate::common::*;
use crate::{assert_refused, files, open};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

fn bytes(machine: &Machine, folder: &str) -> u64 {
    files(machine, folder).iter().map(|(_, len)| len).sum()
}

fn many(stream: &Stream, count: usize) -> Result<Vec<StreamId>> {
    stream.append_many(std::iter::repeat_n([("field", [0; 40])], count))
}

/// Appends until the disk is full, and tells how many entries that took.
fn fill_the_disk(stream: &Stream) -> u64 {
    let attempts = std::iter::repeat_with(|| many(stream, 1)).take(10_000);
    let (count, refusal) = (0..).zip(attempts).find_map(|(n, r)| Some((n, r.err()?))).unwrap();
    assert!(refusal.is_disk_full(), "{refusal}");
    count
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
    step(&store, BackgroundTask::Flush)?;
    assert!(bytes(&machine, "segments") < full * 55 / 100);
    stream.delete_entries(&ids[251..499])?;
    step(&store, BackgroundTask::Flush)?;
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
    step(&store, BackgroundTask::Flush)?;
    assert_eq!(files(&machine, "segments"), []);
    Ok(())
}

#[test]
fn small_streams_have_no_files_until_their_tails_pass_the_budget_and_then_share_them() -> Result<()>
{
    let (machine, store) = open(&Options::new().block_size(16 << 10).tail_budget(50_000));
    (0..200).try_for_each(|n| many(&store.stream([n]), 1).map(drop))?;
    store.checkpoint()?;
    assert_eq!(files(&machine, "segments"), []);
    (0..10).try_for_each(|n| many(&store.stream([n]), 200).map(drop))?;
    store.checkpoint()?;
    assert!(bytes(&machine, "checkpoint") < 50_000 + 200 * 100);
    assert!((1..4).contains(&files(&machine, "segments").len()));
    Ok(())
}

#[test]
fn a_stream_gets_no_file_for_its_first_few_blocks() -> Result<()> {
    let (machine, store) = open(&Options::new());
    for expected in [0, 1] {
        many(&store.stream("s"), 300)?;
        store.checkpoint()?;
        assert_eq!(files(&machine, "segments").len(), expected);
    }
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
    let all_jobs = || BackgroundTask::ALL.iter().copied().try_for_each(|job| step(&store, job));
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
    fill_the_disk(&stream);
    let len = stream.len()?;
    assert_eq!(all(&stream)?.len() as u64, len);

    let machine = machine.after_power_cut();
    let stream = machine.open(&tiny())?.stream("s");
    assert_eq!(stream.trim(Trim::max_len(10))?, len - 10);
    (0..200).try_for_each(|_| many(&stream, 1).map(drop))
}

#[test]
fn a_full_disk_that_holds_only_journal_is_freed_by_a_delete() -> Result<()> {
    // Blocks this large never fill, so there is no segment to give back.
    let options = tiny().block_size(1 << 20).tail_budget(1 << 20).journal_size(1 << 17);
    let (machine, store) = open(&options);
    machine.set_capacity(bytes(&machine, "") + 30_000);
    let stream = store.stream("s");
    for _ in 0..5 {
        let appended = fill_the_disk(&stream);
        assert!(appended > 200 && files(&machine, "segments").is_empty());
        assert_eq!(stream.len()?, appended);
        assert!(stream.delete_stream()?);
    }
    store.transaction(|| many(&stream, 100)).map(drop)
}

#[test]
fn a_capped_stream_goes_on_for_ever_on_a_disk_with_no_free_space() -> Result<()> {
    let (machine, store) = open(&tiny().journal_size(1 << 17));
    machine.set_capacity(bytes(&machine, "") + 2000);
    let capped = Append::new().trim(Trim::max_len(5));
    (0..3000)
        .try_for_each(|_| store.stream("s").append_with([("f", "v")], capped.clone()).map(drop))
}

#[test]
fn small_deletes_cannot_use_up_the_room_that_a_trim_needs() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    let ids = stream.append_many(std::iter::repeat_n([("f", "four")], 3000))?;
    store.stream("large").create_group([0; 20_000], Start::End)?;
    step(&store, BackgroundTask::Flush)?;
    // The reserve is lost, so no checkpoint can come to the rescue.
    machine.remove_file("reserve");
    machine.set_capacity(bytes(&machine, ""));
    fill_the_disk(&stream);
    let refusal = ids.iter().step_by(2).find_map(|id| stream.delete_entries([id]).err());
    assert!(refusal.is_some_and(|error| error.is_disk_full()));
    assert!(stream.trim(Trim::max_len(0))? > 1500);
    many(&stream, 100).map(drop)
}

#[test]
fn an_expiry_that_cannot_be_committed_fails_only_the_calls_that_meet_it() -> Result<()> {
    let (machine, store) = open(&tiny());
    let [brief, other] = ["brief", "other"].map(|name| store.stream(name));
    fill(&brief, [1]);
    fill(&other, [1]);
    brief.expire_in(ms(10))?;
    machine.fail_calls(machine.calls()..u64::MAX);
    assert_refused!(store.stream("third").create(), Error::OutcomeUnknown(_));
    machine.set_time(machine.now().saturating_add(ms(11)));
    assert_eq!(other.len()?, 1);
    assert_refused!(brief.len(), Error::OutcomeUnknown(_));
    Ok(())
}

/// Sizes at which compaction has something to gain.
fn roomy() -> Options {
    tiny().block_size(1024).segment_size(64 << 10).journal_size(64 << 10)
}

#[test]
fn dead_space_comes_back_around_scattered_survivors_and_only_once() -> Result<()> {
    let (machine, store) = open(&roomy());
    let stream = store.stream("s");
    let mut kept = Vec::new();
    for _ in 0..40 {
        let ids = stream.append_many(std::iter::repeat_n([("field", [7; 200])], 100))?;
        step(&store, BackgroundTask::Flush)?;
        stream.delete_entries(&ids[1..])?;
        kept.extend(stream.get(ids[0])?);
    }
    store.checkpoint()?;
    assert!(bytes(&machine, "segments") < 40 * 400, "{:?}", machine.files());
    assert_eq!(all(&stream)?, kept);

    let (before, machine) = (files(&machine, "segments"), machine.after_power_cut());
    let store = machine.open(&roomy())?;
    store.checkpoint()?;
    assert_eq!(files(&machine, "segments"), before);
    assert_eq!(all(&store.stream("s"))?, kept);
    Ok(())
}

#[test]
fn dead_space_comes_back_when_the_dead_are_few_but_large() -> Result<()> {
    let (machine, store) = open(&roomy().segment_size(1 << 20));
    let stream = store.stream("s");
    for _ in 0..20 {
        let large = stream.append([("blob", [0; 20_000])])?;
        many(&stream, 3)?;
        step(&store, BackgroundTask::Flush)?;
        stream.delete_entries([large])?;
    }
    store.checkpoint()?;
    assert!(bytes(&machine, "segments") < 25_000, "{:?}", machine.files());
    assert_eq!(all(&stream)?.len(), 60);
    Ok(())
}

#[test]
fn very_many_deletes_keep_the_checkpoint_small() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let ids = store.stream("s").append_many(std::iter::repeat_n([("f", "v")], 100_000))?;
    store.stream("s").delete_entries(ids.iter().step_by(2))?;
    store.close()?;
    // A bit for each entry, twice, and the unfinished block.
    assert!(bytes(&machine, "checkpoint") < 2 * 100_000 / 8 + 30_000);
    Ok(())
}

#[test]
fn compression_saves_space_and_can_differ_between_openings() -> Result<()> {
    let (machine, mut sizes) = (Machine::new(1), Vec::new());
    for compression in [Compression::Lz4, Compression::None, Compression::Lz4] {
        let (store, before) =
            (machine.open(&roomy().compression(compression))?, bytes(&machine, "segments"));
        many(&store.stream("s"), 2000)?;
        store.close()?;
        sizes.push(bytes(&machine, "segments") - before);
    }
    assert!(sizes[0].max(sizes[2]) * 4 < sizes[1], "{sizes:?}");
    let entries = all(&machine.open(&roomy())?.stream("s"))?;
    assert!(
        entries.len() == 6000 && entries.iter().all(|entry| entry.get("field") == Some(&[0; 40]))
    );
    Ok(())
}

#[test]
fn an_approximate_trim_does_not_depend_on_which_dead_entries_are_still_stored() -> Result<()> {
    for is_tidy in [false, true] {
        let (_, store) = open(&tiny());
        let stream = store.stream("s");
        fill(&stream, 1..=150);
        stream.delete_entries((20..=120).map(|n| StreamId::new(n, 0)))?;
        if is_tidy {
            store.checkpoint()?;
        }
        assert_eq!(stream.trim(Trim::min_id(id("21")).approximate())?, 19);
    }
    Ok(())
}

#[test]
fn a_disk_that_fills_with_small_streams_before_any_checkpoint_can_be_emptied() -> Result<()> {
    let (machine, store) = open(&Options::new().journal_size(1 << 20));
    machine.set_capacity(bytes(&machine, "") + (1 << 20));
    let mut count = 0;
    while store.stream(count.to_string()).append([("f", [0; 50])]).is_ok() {
        drop(step(&store, BackgroundTask::Flush));
        count += 1;
    }
    assert!(count > 1500);
    (0..count).try_for_each(|n| store.stream(n.to_string()).delete_stream().map(drop))?;
    many(&store.stream("s"), 100).map(drop)
}

#[test]
fn the_journal_leaves_the_last_of_the_disk_to_segments() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let before = bytes(&machine, "journal");
    machine.set_capacity(bytes(&machine, "") + 900_000);
    many(&store.stream("s"), 12_000)?;
    assert!(step(&store, BackgroundTask::Flush).is_err_and(|error| error.is_disk_full()));
    assert!(bytes(&machine, "journal") == before && bytes(&machine, "segments") > 500_000);
    Ok(())
}

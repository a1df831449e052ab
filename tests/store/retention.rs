//! Retention rules. The model test has their arithmetic, through crashes.

use crate::common::*;
use crate::{assert_refused, files, flip, open};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

fn enforced(store: &Store, stream: &Stream) -> Result<Vec<StreamId>> {
    step(store, BackgroundTask::Retention)?;
    Ok(ids_of(&all(stream)?))
}

#[test]
fn an_idle_stream_loses_its_entries_as_they_age_also_after_a_power_cut() -> Result<()> {
    let (machine, store) = open(&tiny());
    machine.set_time(Timestamp::from_millis(11));
    fill(&store.stream("s"), 1..=3);
    store.stream("s").set_retention(Retention::new().max_age(ms(10)))?;
    assert_eq!(enforced(&store, &store.stream("s"))?, ids("1 2 3"));
    machine.set_time(Timestamp::from_millis(12));
    assert_eq!(enforced(&store, &store.stream("s"))?, ids("2 3"));

    let machine = machine.after_power_cut();
    let stream = machine.open_with_threads(&tiny())?.stream("s");
    for (now, left) in [(13, 1), (14, 0)] {
        machine.set_time(Timestamp::from_millis(now));
        eventually(|| stream.len().unwrap() == left);
    }
    assert_eq!(stream.info()?.last_id, id("3"));
    Ok(())
}

#[test]
fn bytes_are_those_of_the_live_entries_whatever_the_compression() -> Result<()> {
    for compression in [Compression::None, Compression::Lz4] {
        let (_, store) = open(&tiny().block_size(1024).segment_size(8192).compression(compression));
        let stream = store.stream("s");
        let ids = stream.append_many(std::iter::repeat_n([("name", [0; 96])], 1000))?;
        stream.delete_entries(ids[500..].iter().step_by(2))?;
        store.checkpoint()?;
        stream.set_retention(Retention::new().max_bytes(30_099))?;
        let kept = enforced(&store, &stream)?;
        assert_eq!((kept.len(), kept[0]), (300, ids[450]));
        stream.append([("name", [0; 996])])?;
        assert_eq!(enforced(&store, &stream)?[0], ids[460]);
    }
    Ok(())
}

#[test]
fn with_acked_the_head_stops_at_the_first_entry_that_a_group_needs() -> Result<()> {
    let (_, store) = open(&tiny());
    let stream = store.stream("s");
    fill(&stream, 1..=6);
    let [fast, slow] = ["fast", "slow"].map(|g| stream.create_group(g, Start::Beginning).unwrap());
    stream.set_retention(Retention::new().max_len(1).acked())?;
    fast.consumer("c").read(Read::new())?;
    fast.ack(ids("1 2 4 5 6"))?;
    assert_eq!(enforced(&store, &stream)?.len(), 6);
    slow.consumer("c").read(Read::new().count(4).no_ack())?;
    assert_eq!(enforced(&store, &stream)?, ids("3 4 5 6"));
    // An ID that is pending without its entry holds nothing back.
    stream.delete_entries(ids("3"))?;
    assert_eq!(enforced(&store, &stream)?, ids("5 6"));
    slow.delete()?;
    assert_eq!(enforced(&store, &stream)?, ids("6"));
    Ok(())
}

#[test]
fn a_default_rule_goes_to_new_streams_only_and_is_stored() -> Result<()> {
    let (machine, store) = open(&tiny());
    store.stream("old").create()?;
    let (machine, rule) = (machine.after_power_cut(), Retention::new().max_len(2));
    let store = machine.open(&tiny().default_retention(rule))?;
    fill(&store.stream("new"), 1..=5);
    store.stream("new").rename("renamed")?;
    let store = machine.after_power_cut().open(&tiny())?;
    assert_eq!(store.stream("old").retention()?, None);
    assert_eq!(enforced(&store, &store.stream("renamed"))?, ids("4 5"));
    store.stream("renamed").set_retention(None)?;
    fill(&store.stream("renamed"), [6]);
    assert_eq!(enforced(&store, &store.stream("renamed"))?, ids("4 5 6"));
    Ok(())
}

#[test]
fn an_opening_can_leave_the_rules_unenforced() -> Result<()> {
    let (machine, store) =
        open(&tiny().default_retention(Retention::new().max_len(1)).enforce_retention(false));
    fill(&store.stream("s"), 1..=2);
    assert_eq!(enforced(&store, &store.stream("s"))?, ids("1 2"));
    let store = machine.after_kill().open(&tiny())?;
    assert_eq!(enforced(&store, &store.stream("s"))?, ids("2"));
    Ok(())
}

#[test]
fn a_rule_needs_a_limit_and_a_stream() {
    let (_, store) = open(&tiny());
    let (stream, empty) = (store.stream("s"), Retention::new().acked());
    assert_refused!(stream.set_retention(empty.max_len(1)), Error::NoSuchStream { .. });
    assert_refused!(stream.set_retention(empty), Error::InvalidArgument(_));
    assert_refused!(
        Machine::new(1).open(&tiny().default_retention(empty)),
        Error::InvalidArgument(_)
    );
}

#[test]
fn a_stream_within_its_rule_costs_no_call_to_the_disk() -> Result<()> {
    let (machine, store) = open(&tiny().default_retention(Retention::new().max_bytes(1 << 20)));
    fill(&store.stream("s"), 1..=500);
    store.checkpoint()?;
    let before = machine.calls();
    step(&store, BackgroundTask::Retention)?;
    assert_eq!(machine.calls(), before);
    Ok(())
}

#[test]
fn a_damaged_block_stops_neither_the_other_limits_nor_the_other_streams() -> Result<()> {
    let (machine, store) = open(&tiny());
    add(&store.stream("damaged"), id("1"), "n spoilt")?;
    fill(&store.stream("damaged"), 2..=200);
    fill(&store.stream("sound"), 1..=200);
    store.close()?;
    flip(&machine, &files(&machine, "segments")[0].0, "spoilt");
    let store = machine.open(&tiny())?;
    let rule = Retention::new().max_bytes(685);
    store.stream("damaged").set_retention(rule.max_len(100))?;
    store.stream("sound").set_retention(rule)?;
    assert_eq!(enforced(&store, &store.stream("damaged"))?.len(), 100);
    assert_eq!(store.stream("sound").len()?, 196);
    Ok(())
}

#[test]
fn with_acked_no_race_removes_an_entry_that_is_pending() -> Result<()> {
    let rule = Retention::new().max_len(0).acked();
    let store = Machine::new(1).open_with_threads(&Options::new().default_retention(rule))?;
    let (stream, done) = (store.stream("s"), std::sync::atomic::AtomicBool::new(false));
    let group = stream.create_group("g", Start::End)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                step(&store, BackgroundTask::Retention).unwrap();
            }
        });
        let round = |_| {
            let id = stream.append([("f", "v")])?;
            group.consumer("c").read(Read::new().no_ack())?;
            // Either the entry has gone, or it is pending from here on and must stay.
            let is_pending = group.nack([id], Nack::fail().force())? == 1;
            std::thread::yield_now();
            let is_lost = is_pending && stream.get(id)?.is_none();
            group.ack([id]).map(|_| u64::from(is_lost))
        };
        let lost: Result<u64> = (0..3000).map(round).sum();
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        assert_eq!(lost?, 0);
        Ok(())
    })
}

#[test]
fn a_read_error_holds_up_only_its_own_streams_rule_and_only_until_it_passes() -> Result<()> {
    let (machine, store) = open(&tiny());
    let [unlucky, other] = ["unlucky", "other"].map(|name| store.stream(name));
    for stream in [&unlucky, &other] {
        fill(stream, 1..=100);
    }
    store.checkpoint()?;
    for stream in [&unlucky, &other] {
        stream.set_retention(Retention::new().max_bytes(240))?;
    }
    machine.fail_calls(machine.calls()..machine.calls() + 1);
    assert_refused!(step(&store, BackgroundTask::Retention), Error::Io { action: "read", .. });
    assert_eq!((unlucky.len()?, other.len()?), (100, 79));
    // Nothing has changed the stream since, so only the failure can bring it up again.
    assert_eq!(enforced(&store, &unlucky)?, ids_of(&all(&other)?));
    Ok(())
}

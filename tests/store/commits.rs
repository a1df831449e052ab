//! When a change counts as made, and what it is made together with.

use crate::common::*;
use crate::{assert_refused, open};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use streamlog::sim::{Job, Machine, step};
use streamlog::*;

/// The lengths of stream "s" that power cuts at this moment leave.
fn lengths_after_power_cuts(machine: &Machine) -> Vec<u64> {
    let length = |_| machine.after_power_cut().open(&tiny()).unwrap().stream("s").len().unwrap();
    let mut lengths: Vec<_> = (0..40).map(length).collect();
    lengths.sort_unstable();
    lengths.dedup();
    lengths
}

#[test]
fn interval_mode_loses_nothing_to_a_kill_and_only_the_unsynced_to_a_power_cut() -> Result<()> {
    let (machine, store) = open(&tiny().durability(Durability::Interval(Duration::from_secs(1))));
    fill(&store.stream("s"), 1..=2);
    step(&store, Job::Sync)?;
    let syncs = machine.syncs();
    fill(&store.stream("s"), 3..=5);
    assert_eq!(machine.syncs(), syncs);
    assert_eq!(machine.after_kill().open(&tiny())?.stream("s").len()?, 5);
    let lengths = lengths_after_power_cuts(&machine);
    assert_eq!((lengths.first(), lengths.last()), (Some(&2), Some(&5)));
    store.sync()?;
    assert_eq!(lengths_after_power_cuts(&machine), [5]);
    Ok(())
}

#[test]
fn a_pipeline_shares_one_sync() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let syncs = machine.syncs();
    let ticket =
        store.pipeline(|| (0..100).map(|n| store.stream([n]).append([("f", "v")])).collect());
    let ids: Vec<_> = ticket.wait()?;
    assert_eq!((ids.len(), machine.syncs() - syncs), (100, 1));
    assert_eq!(machine.after_power_cut().open(&tiny())?.stream_count()?, 100);
    Ok(())
}

#[test]
fn nothing_is_reported_that_a_power_cut_could_take_back() -> Result<()> {
    let observers: [fn(&Stream) -> bool; 4] = [
        |stream| stream.len().unwrap() == 1,
        |stream| stream.range(..).unwrap().count() == 1,
        |stream| matches!(add(stream, id("1"), "f v"), Err(Error::IdTooSmall { .. })),
        |stream| stream.read(id("1"), Read::new()).unwrap().count() == 0,
    ];
    for observe in observers {
        let (machine, store) = open(&tiny());
        let stream = store.stream("s");
        drop(store.pipeline(|| add(&stream, id("1"), "f v")));
        assert_eq!(lengths_after_power_cuts(&machine), [0]);
        assert!(observe(&stream));
        assert_eq!(lengths_after_power_cuts(&machine), [1]);

        drop(store.pipeline(|| stream.delete_stream()));
        assert!(!stream.exists()?);
        assert_eq!(lengths_after_power_cuts(&machine), [0]);
    }
    Ok(())
}

#[test]
fn a_batch_with_a_refused_step_changes_nothing() -> Result<()> {
    let (_, store) = open(&tiny());
    let (input, output) = (store.stream("in"), store.stream("out"));
    fill(&input, [1]);
    let group = input.create_group("g", Start::Beginning)?;
    group.consumer("c").read(Read::new())?;
    let mut batch = store.batch();
    batch.append(&output, [("f", "v")]).ack(&group, ids("1")).delete_entries(&input, ids("1"));
    batch.append_with(&input, [("f", "v")], Append::new().id(id("1")));
    assert_refused!(batch.commit(), Error::IdTooSmall { .. });
    assert_eq!((output.exists()?, input.len()?, group.info()?.pending), (false, 1, 1));

    let (_, other) = open(&tiny());
    assert_refused!(
        other.batch().append(&output, [("f", "v")]).commit(),
        Error::InvalidArgument(_)
    );
    Ok(())
}

#[test]
fn a_panic_in_a_transaction_undoes_it_and_leaves_the_store_usable() -> Result<()> {
    let (_, store) = open(&tiny());
    let stream = store.stream("s");
    let calls = || -> Result<()> {
        fill(&stream, [1]);
        panic!("the caller's own");
    };
    assert!(catch_unwind(AssertUnwindSafe(|| store.transaction(calls))).is_err());
    assert!(!stream.exists()?);
    fill(&stream, [1]);
    assert_eq!(stream.len()?, 1);
    Ok(())
}

#[test]
fn calls_that_would_deadlock_a_transaction_are_refused() -> Result<()> {
    let (_, store) = open(&tiny());
    let waiting = store.begin_read([("s", Start::End)], Read::new().block_forever());
    store.transaction(|| {
        assert_refused!(store.close(), Error::InTransaction);
        assert_refused!(store.checkpoint(), Error::InTransaction);
        assert_refused!(store.sync(), Error::InTransaction);
        assert_refused!(waiting.wait(), Error::InTransaction);
        Ok(())
    })
}

#[test]
fn a_failed_sync_stops_writes_until_the_store_is_reopened() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), [1]);
    fill(&store.stream("other"), [1]);
    // The frame's write, then its sync.
    machine.fail_calls(machine.calls() + 1..machine.calls() + 2);
    assert_refused!(add(&store.stream("s"), id("2"), "f v"), Error::OutcomeUnknown(_));
    assert_refused!(add(&store.stream("other"), id("2"), "f v"), Error::OutcomeUnknown(_));
    assert_refused!(store.stream("s").len(), Error::OutcomeUnknown(_));
    assert_eq!(store.stream("other").len()?, 1);
    assert_refused!(store.close(), Error::OutcomeUnknown(_));

    // The frame can still be read, so reopening must make it durable before it shows it.
    assert_eq!(machine.open(&tiny())?.stream("s").len()?, 2);
    assert_eq!(lengths_after_power_cuts(&machine), [2]);
    Ok(())
}

#[test]
fn an_expired_stream_stays_gone_when_the_clock_steps_back() -> Result<()> {
    let (machine, store) = open(&tiny());
    let (stream, start) = (store.stream("s"), machine.now());
    let first = stream.append([("f", "v")])?;
    machine.set_time(Timestamp::from_millis(5));
    assert_eq!(stream.append([("f", "v")])?, first.successor().unwrap());
    stream.expire_at(start)?;
    machine.set_time(start);
    assert_eq!(stream.expires_at()?, Some(start));
    machine.set_time(start.saturating_add(ms(1)));
    assert!(!stream.exists()?);
    machine.set_time(start);
    assert_eq!(lengths_after_power_cuts(&machine), [0]);
    Ok(())
}

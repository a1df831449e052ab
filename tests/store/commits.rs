//! When a change counts as made, and what it is made together with.

use crate::common::*;
use crate::{assert_refused, open};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Machine, step};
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
    step(&store, BackgroundTask::Sync)?;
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

#[test]
fn a_ticket_cannot_carry_a_result_out_of_its_transaction() -> Result<()> {
    let (_, store) = open(&tiny());
    let begin = || store.pipeline(|| store.stream("s").append([("f", "v")]));
    let escaped = store.transaction(|| {
        let ticket = begin();
        let elsewhere = std::thread::spawn(|| ticket.wait()).join().unwrap();
        assert_refused!(elsewhere, Error::InvalidArgument(_));
        let mut undone = None;
        let inner = store.transaction(|| {
            undone = Some(begin());
            Err::<(), _>(Error::Closed)
        });
        assert_refused!(inner, Error::Closed);
        assert_refused!(undone.unwrap().wait(), Error::InvalidArgument(_));
        begin().wait()?;
        Ok(begin())
    })?;
    assert_refused!(escaped.wait(), Error::InvalidArgument(_));
    Ok(())
}

#[test]
fn every_kind_of_change_survives_a_power_cut_as_it_returns() -> Result<()> {
    let changes: [fn(&Stream, &Group) -> bool; 12] = [
        |s, _| s.append_with([("f", "v")], Append::new().idempotent("p", "k")).is_ok(),
        |_, g| g.consumer("c").read(Read::new()).is_ok(),
        |_, g| g.ack(ids("1")).is_ok(),
        |_, g| g.nack(ids("2"), Nack::fail()).is_ok(),
        |_, g| g.consumer("d").claim(ids("2"), Claim::new(ms(0))).is_ok(),
        |_, g| g.set_cursor(id("2")).is_ok(),
        |_, g| g.consumer("c").delete().is_ok(),
        |s, _| s.delete_entries(ids("3")).is_ok(),
        |s, _| s.trim(Trim::max_len(1)).is_ok(),
        |s, _| s.set_counters(Counters::new(StreamId::MAX)).is_ok(),
        |s, _| s.expire_in(ms(9)).is_ok(),
        |_, g| g.delete().is_ok(),
    ];
    let state =
        |store: &Store| Ok::<_, Error>((store.stream("s").info()?, store.stream("s").groups()?));
    let (machine, store) = open(&Options::new().journal_size(1 << 18));
    fill(&store.stream("s"), 1..=3);
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    for change in changes {
        let before = state(&store)?;
        assert!(change(group.stream(), &group));
        // Before anything reads, since a read would wait for the sync itself.
        let cuts = [(); 10].map(|()| machine.after_power_cut());
        assert_ne!(state(&store)?, before);
        for cut in cuts {
            assert_eq!(state(&cut.open(&tiny())?)?, state(&store)?);
        }
    }
    Ok(())
}

#[test]
fn a_torn_commit_is_whole_or_absent_whichever_sectors_survive() -> Result<()> {
    let (machine, store) =
        open(&Options::new().journal_size(1 << 20).durability(Durability::Interval(ms(1000))));
    // Entries of zeros and of ones, so that neither can pass for the end or for a frame.
    for byte in [0, 0xff] {
        store.stream("s").append_many([[("f", [byte; 300])]; 5])?;
    }
    assert_eq!(lengths_after_power_cuts(&machine), [0, 5, 10]);
    Ok(())
}

#[test]
fn nothing_is_acknowledged_behind_a_short_write() -> Result<()> {
    for seed in 0..20 {
        let machine = Machine::new(seed);
        let stream = machine.open(&tiny())?.stream("s");
        fill(&stream, [1]);
        machine.fail_calls(machine.calls()..machine.calls() + 1);
        assert_refused!(add(&stream, id("2"), "f v"), Error::OutcomeUnknown(_));
        assert_refused!(add(&stream, id("3"), "f v"), Error::OutcomeUnknown(_));

        let machine = machine.after_kill();
        let stream = machine.open(&tiny())?.stream("s");
        fill(&stream, [3]);
        assert_eq!(lengths_after_power_cuts(&machine), [stream.len()?]);
        assert!(stream.get(id("1"))?.is_some());
    }
    Ok(())
}

#[test]
fn ids_rise_and_idle_times_do_not_wrap_when_the_clock_steps_across_a_restart() -> Result<()> {
    let (machine, store) = open(&tiny());
    let first = store.stream("s").append([("f", "v")])?;
    store.stream("s").create_group("g", Start::Beginning)?.consumer("c").read(Read::new())?;
    let machine = machine.after_power_cut();
    machine.set_time(Timestamp::from_millis(5));
    let group = machine.open(&tiny())?.stream("s").group("g");
    assert_eq!(group.stream().append([("f", "v")])?, first.successor().unwrap());
    assert_eq!(group.pending(PendingFilter::new())?[0].idle, ms(0));
    assert_eq!(group.consumer("d").auto_claim(AutoClaim::new(ms(1)))?.claimed, []);
    // This clock stands still, so the wait ends only if it goes by another.
    assert_eq!(group.stream().read(Start::End, Read::new().block(ms(1)))?.count(), 0);
    Ok(())
}

#[test]
fn an_emptied_stream_keeps_its_counters_and_groups_through_any_reopening() -> Result<()> {
    let (mut machine, mut store) = open(&tiny());
    let stream = store.stream("s");
    fill(&stream, 1..=100);
    stream.create_group("g", Start::Beginning)?.consumer("c").read(Read::new().count(7))?;
    stream.delete_entries(ids("50"))?;
    stream.trim(Trim::max_len(0))?;
    let state = |stream: Stream| {
        Ok::<_, Error>((
            stream.info()?,
            stream.groups()?,
            stream.group("g").pending(PendingFilter::new())?,
        ))
    };
    let expected = state(stream)?;
    let (info, _, pending) = &expected;
    assert_eq!((info.last_id, info.entries_added, pending.len()), (id("100"), 100, 7));
    for round in 0..6 {
        if round % 3 == 2 {
            store.close()?;
        }
        machine = machine.after_power_cut();
        store = machine.open(&tiny())?;
        assert_eq!(state(store.stream("s"))?, expected);
    }
    assert_eq!(crate::files(&machine, "segments"), []);
    Ok(())
}

#[test]
fn a_commit_that_nobody_waited_for_is_not_replayed_on_top_of_a_checkpoint() -> Result<()> {
    let (machine, store) = open(&tiny());
    drop(store.pipeline(|| add(&store.stream("s"), id("1"), "f v")));
    store.checkpoint()?;
    fill(&store.stream("s"), [2]);
    assert_eq!(lengths_after_power_cuts(&machine), [2]);
    Ok(())
}

const PAGE: usize = 4096;

#[test]
fn a_commit_over_three_pages_is_whole_or_absent_however_it_is_torn() -> Result<()> {
    let options = Options::new().journal_size(1 << 21);
    let (machine, store) = open(&options);
    fill(&store.stream("s"), [1]);
    let journal = crate::files(&machine, "journal").remove(0).0;
    let before = machine.edit_file(&journal, |bytes| bytes.clone()).unwrap();
    add(&store.stream("s"), id("2"), &format!("f {}", "x".repeat(2 * PAGE)))?;
    for kept in 0..8 {
        let torn = machine.after_kill();
        torn.edit_file(&journal, |bytes| {
            assert!(bytes[2 * PAGE] == b'x' && bytes[3 * PAGE..] == before[3 * PAGE..]);
            for at in (0..3).filter(|page| kept >> page & 1 == 0).map(|page| page * PAGE) {
                bytes[at..at + PAGE].copy_from_slice(&before[at..at + PAGE]);
            }
        });
        let store = torn.open(&options)?;
        fill(&store.stream("s"), [3]);
        let store = torn.after_power_cut().open(&options)?;
        let expected = ids(if kept == 7 { "1 2 3" } else { "1 3" });
        assert_eq!(ids_of(&all(&store.stream("s"))?), expected, "pages {kept:03b}");
    }
    Ok(())
}

#[test]
fn a_commit_over_the_remains_of_a_lost_one_of_its_size_is_never_mixed_with_it() -> Result<()> {
    let options = Options::new().journal_size(1 << 18).durability(Durability::Interval(ms(1000)));
    let entry = |byte: &str| format!("f {}", byte.repeat(2000));
    let (machine, store) = open(&options);
    fill(&store.stream("s"), [1]);
    store.sync()?;
    // It takes the place of the next opening's own frame, so the two commits start at one offset.
    step(&store, BackgroundTask::Sync)?;
    add(&store.stream("s"), id("2"), &entry("o"))?;
    let (machine, journal) = (machine.after_kill(), crate::files(&machine, "journal").remove(0).0);
    let end_of = |text: &str| {
        machine.edit_file(&journal, |bytes| crate::position(bytes, text) + text.len()).unwrap()
    };
    let (lost_end, mark) =
        (end_of(&"o".repeat(2000)), end_of("\x01n\x03\x02\x011").next_multiple_of(8));
    machine.edit_file(&journal, |bytes| bytes[mark] ^= 1);

    let store = machine.open(&options)?;
    assert_eq!(store.stream("s").len()?, 1);
    add(&store.stream("s"), id("2"), &entry("n"))?;
    let cuts = Vec::from_iter((0..200).map(|_| machine.after_power_cut()));
    assert_eq!(end_of(&"n".repeat(2000)), lost_end);
    let mut found = BTreeSet::new();
    for cut in cuts {
        found.insert(cut.open(&options)?.stream("s").get(id("2"))?.as_ref().map(show));
    }
    assert_eq!(found, [None, Some(format!("2-0 {}", entry("n")))].into());
    Ok(())
}

#[test]
fn an_append_after_reopening_from_a_failed_sync_survives_a_power_cut() -> Result<()> {
    for seed in 0..20 {
        let (machine, options) = (Machine::new(seed), Options::new().journal_size(1 << 20));
        let store = machine.open(&options)?;
        fill(&store.stream("s"), [1]);
        // The frame's write, then its sync, which drops some of its sectors for good.
        machine.fail_calls(machine.calls() + 1..machine.calls() + 2);
        // More than the one page that the next frame writes again anyway.
        let long = format!("f {}", "x".repeat(10_000));
        assert_refused!(add(&store.stream("s"), id("2"), &long), Error::OutcomeUnknown(_));
        drop(store);

        let store = machine.open(&options)?;
        fill(&store.stream("s"), [3]);
        let store = machine.after_power_cut().open(&options)?;
        assert_eq!(ids_of(&all(&store.stream("s"))?), ids("1 2 3"), "seed {seed}");
    }
    Ok(())
}

#[test]
fn commits_survive_a_checkpoint_that_fails_after_it_has_changed_journals() -> Result<()> {
    let options = Options::new().journal_size(1 << 17);
    for calls in 0..30 {
        let (machine, store) = open(&options);
        fill(&store.stream("s"), 1..=40);
        machine.fail_calls(machine.calls() + calls..machine.calls() + calls + 1);
        drop(store.checkpoint());
        if add(&store.stream("s"), id("41"), "f v").is_ok() {
            machine.fail_calls(0..0);
            assert_eq!(lengths_after_power_cuts(&machine), [41], "call {calls}");
        }
    }
    Ok(())
}

#[test]
fn an_explicit_transaction_takes_only_the_calls_of_its_own_handles() -> Result<()> {
    let (machine, store) = crate::tasks::threaded(&tiny());
    let (outside, watch) = (store.stream("s"), store.stream("s").watch()?);
    let (earlier, mut submitted) = (store.pipeline(|| store.stream("t").create()), None);
    let undone = store.with_transaction(|transaction| {
        assert!(!watch.has_changed()?);
        fill(&transaction.stream("s"), [1]);
        assert_refused!(outside.append([("f", "v")]), Error::InTransaction);
        assert_refused!(outside.read(Start::Beginning, Read::new()), Error::InTransaction);
        assert_refused!(store.transaction(|| Ok(())), Error::InTransaction);
        drop(store.pipeline(|| add(&transaction.stream("s"), id("2"), "f v")));
        assert_eq!(transaction.stream("s").len()?, 1);
        assert_refused!(earlier.wait(), Error::InTransaction);
        submitted = Some(outside.submit(|stream| add(stream, id("7"), "f v")));
        let elsewhere = std::thread::scope(|s| s.spawn(|| transaction.stream_count()).join());
        assert_refused!(elsewhere.unwrap(), Error::InvalidArgument(_));
        Err::<(), _>(Error::NoFields)
    });
    assert_refused!(undone, Error::NoFields);
    submitted.unwrap().wait()?;
    assert_eq!(ids_of(&all(&outside)?), ids("7"));

    let group = store.with_transaction(|transaction| {
        transaction.batch().append(&outside, [("f", "v")]).commit()?;
        transaction.stream("s").create_group("g", Start::Beginning)
    })?;
    assert_eq!(lengths_after_power_cuts(&machine), [2]);
    assert_eq!(group.consumer("c").read(Read::new())?.len(), 2);
    Ok(())
}

//! What a call costs must follow from its result. Each cost here is counted, not timed.

use crate::common::*;
use crate::open;
use streamlog::sim::{BackgroundTask, step};
use streamlog::*;

#[test]
fn a_group_read_that_finds_nothing_writes_nothing_and_is_still_seen() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let consumer = store.stream("s").create_group("g", Start::End)?.consumer("c");
    consumer.create()?;
    store.checkpoint()?;
    let (calls, later) = (machine.calls(), machine.now().saturating_add(ms(5)));
    machine.set_time(later);
    assert!(consumer.read(Read::new())?.is_empty());
    assert!(consumer.auto_claim(AutoClaim::new(ms(0)))?.claimed.is_empty());
    assert_eq!((machine.calls(), consumer.group().consumers()?[0].seen_at), (calls, later));

    store.close()?;
    let group = machine.after_power_cut().open(&Options::new())?.stream("s").group("g");
    assert_eq!(group.consumers()?[0].seen_at, later);
    Ok(())
}

#[test]
fn an_append_does_nothing_for_the_waiting_readers_that_get_nothing() -> Result<()> {
    for options in [Read::new(), Read::new().claim(ms(60_000))] {
        let (machine, store) = open(&Options::new());
        let streams = ["a", "b", "c"].map(|name| (name, Fetch::New));
        streams
            .iter()
            .try_for_each(|(name, _)| store.stream(name).create_group("g", Start::End).map(drop))?;
        let wait = |n: u32| {
            store.begin_read_group(
                "g",
                format!("{n:03}"),
                streams,
                options.count(1).block_forever(),
            )
        };
        let mut readers = Vec::from_iter((0..500).map(wait));
        let (commits, later) = (store.activity().commits, machine.now().saturating_add(ms(5)));
        machine.set_time(later);
        store.stream("b").append_many([[("f", "v")]; 2])?;

        // One for the append, and one for each delivery. As in Redis, all count as seen.
        assert_eq!(store.activity().commits - commits, 3);
        drop(readers.pop());
        let consumers = store.stream("a").group("g").consumers()?;
        assert!(consumers.iter().all(|consumer| consumer.seen_at == later));
        assert!(readers.split_off(2).iter().all(|reader| !reader.is_ready()));
        assert!(readers.into_iter().all(|reader| reader.wait().unwrap()[0].1.len() == 1));
    }
    Ok(())
}

#[test]
fn the_watch_for_idle_entries_passes_to_the_next_reader_when_the_first_leaves() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir)?;
    store.stream("s").create_group("g", Start::End)?;
    let wait = |name: &str, options: Read| {
        store.begin_read_group("g", name, [("s", Fetch::New)], options.block(ms(60_000)))
    };
    let [_taker, first, second] = [
        ("taker", Read::new()),
        ("first", Read::new().claim(ms(200))),
        ("second", Read::new().claim(ms(200))),
    ]
    .map(|(name, options)| wait(name, options));
    store.stream("s").append([("f", "v")])?;
    drop(first);
    assert_eq!(second.wait()?[0].1[0].via, Via::Claim);
    Ok(())
}

#[test]
fn large_entries_are_not_read_for_their_ids() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = store.stream("s");
    (0..50).try_for_each(|_| stream.append([("f", [0; 100_000])]).map(drop))?;
    stream.create_group("g", Start::Beginning)?.consumer("c").read(Read::new().count(40))?;
    store.close()?;

    let stream = machine.open(&Options::new())?.stream("s");
    let before = machine.bytes_read();
    assert!(
        stream.group("g").consumer("d").auto_claim(AutoClaim::new(ms(1000)))?.claimed.is_empty()
    );
    assert_eq!(stream.trim(Trim::max_len(0).refs(Refs::Acked))?, 0);
    assert_eq!(stream.groups()?[0].backlog, 10);
    assert!(machine.bytes_read() - before < 10_000, "{}", machine.bytes_read() - before);
    Ok(())
}

#[test]
fn a_trim_of_acknowledged_entries_passes_each_pending_one_only_once() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = store.stream("s");
    // More than the cache of blocks holds, so that every pass would read the disk.
    let ids = stream.append_many(std::iter::repeat_n([("f", [0; 1000])], 8000))?;
    let group = stream.create_group("g", Start::Beginning)?;
    group.consumer("c").read(Read::new())?;
    store.checkpoint()?;
    let capped = Append::new().trim(Trim::max_len(10).approximate().refs(Refs::Acked));
    group.ack([ids[7999]])?;
    for expected in [0, 0, 0, 0, 0, 0, 0, 1] {
        let before = machine.bytes_read();
        assert_eq!(stream.append_with([("f", "v")], capped.clone())?.trimmed, expected);
        assert!(machine.bytes_read() - before < 1_100_000, "{}", machine.bytes_read() - before);
        // Neither has anything pending, so the trims need not start again.
        stream.create_group("other", Start::End)?.delete()?;
        group.consumer("d").create()?;
        group.consumer("d").delete()?;
    }

    let before = machine.bytes_read();
    for id in ids.iter().step_by(800) {
        group.ack([id])?;
        assert_eq!(stream.append_with([("f", "v")], capped.clone())?.trimmed, 1);
    }
    assert!(machine.bytes_read() - before < 100_000, "{}", machine.bytes_read() - before);
    group.consumer("c").delete()?;
    assert_eq!(stream.trim(Trim::max_len(0).refs(Refs::Acked))?, 7989);
    Ok(())
}

#[test]
fn the_timer_does_not_rewrite_many_quiet_streams_for_one_append_unless_it_is_told_to() -> Result<()>
{
    for (options, expected) in
        [(Options::new(), 0), (Options::new().checkpoint_interval(ms(60_000)), 1)]
    {
        let (_, store) = open(&options);
        let append_to_all = || {
            store.transaction(|| {
                (0..5000).try_for_each(|n| {
                    store.stream(format!("{n}")).append([("f", [0; 50])]).map(drop)
                })
            })
        };
        append_to_all()?;
        store.checkpoint()?;
        let before = store.activity().checkpoints;
        store.stream("0").append([("f", "v")])?;
        step(&store, BackgroundTask::Checkpoint)?;
        assert_eq!(store.activity().checkpoints - before, expected);
        append_to_all()?;
        step(&store, BackgroundTask::Checkpoint)?;
        assert_eq!(store.activity().checkpoints - before, expected + 1);
    }
    Ok(())
}

#[test]
fn when_many_streams_expire_at_once_a_call_pays_only_for_those_that_it_meets() -> Result<()> {
    let (machine, store) = open(&Options::new());
    let stream = |n: u32| store.stream(format!("{n}"));
    store.transaction(|| {
        (0..4000).try_for_each(|n| {
            stream(n).append_with([("f", "v")], Append::new().idempotent("producer", "key"))?;
            if n < 3999 { stream(n).expire_in(ms(10)).map(drop) } else { Ok(()) }
        })
    })?;
    let watch = stream(3000).watch()?;
    let commits = store.activity().commits;
    machine.set_time(machine.now().saturating_add(ms(200_000)));

    assert!(!stream(3998).exists()? && watch.has_changed()?);
    store.transaction(|| stream(3997).append_with([("f", "v")], Append::new().id(id("1"))))?;
    assert!(
        !stream(3999)
            .append_with([("f", "v")], Append::new().idempotent("producer", "key"))?
            .duplicate
    );
    assert!(store.activity().commits - commits < 12);
    assert_eq!(store.stream_names()?, ["3997", "3999"]);

    machine.set_time(Timestamp::from_millis(0));
    assert_eq!(machine.after_power_cut().open(&Options::new())?.stream_count()?, 2);
    Ok(())
}

#[test]
fn a_nonblocking_pipeline_refuses_only_the_calls_that_would_take_long() -> Result<()> {
    let (machine, store) = open(&Options::new().journal_size(1 << 20));
    let (bulk, other) = (store.stream("bulk"), store.stream("other"));
    let reader = bulk.create_group("g", Start::Beginning)?.consumer("c");
    let append = || bulk.append([("f", [0; 100_000])]);
    let syncs = machine.syncs();
    let ticket = store.nonblocking_pipeline(|| {
        let count = (0..).take_while(|_| append().is_ok()).count();
        assert!(matches!(append(), Err(Error::WouldBlock)));
        assert!(matches!(store.transaction(append), Err(Error::WouldBlock)));
        assert_eq!(store.transaction(|| other.len())?, 0);
        assert_eq!(reader.read(Read::new().count(1))?.len(), 1);
        Ok(count)
    });
    assert_eq!(machine.syncs(), syncs);
    assert_eq!(ticket.wait()? as u64, bulk.len()?);

    (0..100).try_for_each(|_| append().map(drop))?;
    store.checkpoint()?;
    let read = |count| store.nonblocking_pipeline(|| reader.read(Read::new().count(count))).wait();
    assert!(matches!(read(60), Err(Error::WouldBlock)));
    assert_eq!((read(30)?.len(), reader.group().pending_summary()?.count), (30, 31));
    Ok(())
}

#[test]
fn a_seek_reads_a_part_of_an_index_and_survives_damage_to_any_part() -> Result<()> {
    let options = Options::new().block_size(64).segment_size(8 << 20).index_cache(0);
    let (machine, store) = open(&options);
    // A gap, so that a guess from the IDs is wrong.
    let ids = Vec::from_iter((1..=6000).map(|n| StreamId::new(n + n / 5000 * 1_000_000, 0)));
    store.transaction(|| {
        ids.iter().try_for_each(|&id| {
            store.stream("s").append_with([("f", [7; 40])], Append::new().id(id)).map(drop)
        })
    })?;
    store.close()?;
    let (path, len) = crate::files(&machine, "segments").remove(0);

    let stream = machine.after_kill().open(&options)?.stream("s");
    assert_eq!(ids_of(&all(&stream)?), ids);
    let copy = machine.after_kill();
    let stream = copy.open(&options)?.stream("s");
    for &id in ids.iter().step_by(63) {
        let before = copy.bytes_read();
        assert_eq!(stream.range(id..)?.next().unwrap()?.id(), id);
        // The whole index has about 100,000 bytes.
        assert!(copy.bytes_read() - before < 8000, "{}", copy.bytes_read() - before);
    }

    // In the summary, and in a page.
    for from_end in [10, 20_000] {
        let copy = machine.after_kill();
        copy.edit_file(&path, |bytes| bytes[len as usize - from_end] ^= 1);
        assert_eq!(copy.verify()?.findings.len(), 1);
        assert_eq!(
            ids_of(&all(&copy.open(&options.clone().index_cache(1 << 20))?.stream("s"))?),
            ids
        );
    }
    Ok(())
}

#[test]
fn a_group_read_across_a_page_of_the_index_delivers_each_entry_once() -> Result<()> {
    let options = Options::new().block_size(64).segment_size(32 << 10);
    let (machine, store) = open(&options);
    for n in 1..=600 {
        add(&store.stream("s"), StreamId::new(n, 0), &format!("n {n:070}"))?;
    }
    store.close()?;
    for last in 60..70 {
        let store = machine.after_power_cut().open(&options)?;
        let reader = |group| store.stream("s").create_group(group, Start::Beginning);
        // The first group leaves the blocks in the cache, but not the index's next page.
        let (first, second) = (reader("a")?.consumer("c"), reader("b")?.consumer("c"));
        (0..last).try_for_each(|_| first.read(Read::new().count(1)).map(drop))?;
        let delivered = second.read(Read::new().count(last))?;
        let expected = (1..=last as u64).map(|n| StreamId::new(n, 0));
        assert!(delivered.iter().map(|delivery| delivery.id()).eq(expected));
    }
    Ok(())
}

//! The real file system, and real threads.

use crate::assert_refused;
use crate::common::*;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, thread};
use streamlog::sim::Machine;
use streamlog::*;

#[test]
fn a_store_has_one_owner_and_is_free_as_soon_as_it_closes() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("made/on/demand");
    let store = tiny().open(&path)?;
    let stream = store.stream("s");
    fill(&stream, 1..=200);
    store.checkpoint()?;
    let (entry, mut range) = (stream.get(id("1"))?.unwrap(), stream.range(..)?);
    assert_refused!(Store::open(&path), Error::Locked { .. });

    store.close()?;
    assert_refused!(stream.len(), Error::Closed);
    assert_refused!(range.next().unwrap(), Error::Closed);
    assert_eq!(show(&entry), "1-0 n 1");
    for maps in [true, false] {
        assert_eq!(all(&tiny().map_segments(maps).open(&path)?.stream("s"))?.len(), 200);
    }
    Ok(())
}

#[test]
fn other_files_in_the_directory_are_left_alone() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("notes"), "mine").unwrap();
    assert_refused!(Store::open(dir.path().join("notes")), Error::Io { .. });
    Store::open(&dir)?.close()?;
    let strangers = ["notes", "journal/notes", "segments/0000000000000001.seg"]
        .map(|name| dir.path().join(name));
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    Store::open(&dir)?.close()?;
    assert!(strangers.iter().all(|path| fs::read(path).unwrap() == b"mine"));
    Ok(())
}

#[test]
fn concurrent_writers_and_blocked_consumers_pass_each_entry_on_exactly_once() -> Result<()> {
    const WRITERS: u64 = 4;
    const EACH: u64 = 400;
    let dir = tempfile::tempdir().unwrap();
    let store = tiny().open(&dir)?;
    let (input, output) = (store.stream("in"), store.stream("out"));
    let group = input.create_group("g", Start::End)?;
    let write = |writer: u64| {
        let trim = Append::new().trim(Trim::max_len(0).refs(Refs::Acked));
        (0..EACH).try_for_each(|n| {
            input.append_with([("n", format!("{writer}.{n}"))], trim.clone()).map(drop)
        })
    };
    let consume = |name: u64| -> Result<()> {
        loop {
            for entry in
                group.consumer(name.to_string()).read(Read::new().count(3).block_forever())?
            {
                store.batch().append(&output, entry.fields()).ack(&group, [entry.id()]).commit()?;
            }
        }
    };
    let mut passed = Vec::new();
    thread::scope(|scope| {
        let consumers: Vec<_> = (0..3).map(|n| scope.spawn(move || consume(n))).collect();
        let writers: Vec<_> = (0..WRITERS).map(|n| scope.spawn(move || write(n))).collect();
        while (passed.len() as u64) < WRITERS * EACH {
            let after = passed.last().map_or(StreamId::MIN, Entry::id);
            passed.extend(output.read(after, Read::new().block_forever())?.map(Result::unwrap));
        }
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())?;
        store.close()?;
        consumers
            .into_iter()
            .for_each(|consumer| assert_refused!(consumer.join().unwrap(), Error::Closed));
        Ok::<_, Error>(())
    })?;
    let distinct: BTreeSet<_> = passed.iter().map(|entry| entry.get("n")).collect();
    assert_eq!(distinct.len() as u64, WRITERS * EACH);
    assert_eq!(all(&tiny().open(&dir)?.stream("out"))?, passed);
    Ok(())
}

#[test]
fn no_thread_is_told_of_an_entry_that_a_power_cut_then_takes_away() -> Result<()> {
    const TOTAL: u64 = 3000;
    let machine = Machine::new(1);
    let stream = machine.open_with_threads(&tiny())?.stream("s");
    // The most entries that any thread has been told exist.
    let told = AtomicU64::new(0);
    let write = || {
        let capped = Append::new().id(NewId::InMillisecond(0)).trim(Trim::max_len(100));
        for _ in 0..TOTAL / 3 {
            told.fetch_max(
                stream.append_with([("f", "v")], capped.clone()).unwrap().id.seq(),
                Ordering::SeqCst,
            );
        }
    };
    let read = || {
        while let seq @ ..TOTAL = told.load(Ordering::SeqCst) {
            let newest = stream
                .read(StreamId::new(0, seq), Read::new().block_forever())
                .unwrap()
                .next_back();
            told.fetch_max(newest.unwrap().unwrap().id().seq(), Ordering::SeqCst);
        }
    };
    thread::scope(|scope| {
        let _threads =
            [scope.spawn(write), scope.spawn(write), scope.spawn(write), scope.spawn(read)];
        while let seq @ ..TOTAL = told.load(Ordering::SeqCst) {
            let survivors = all(&machine.after_power_cut().open(&tiny())?.stream("s"))?;
            let newest = survivors.last().map_or(0, |entry| entry.id().seq());
            assert!(newest >= seq && survivors.len() as u64 == newest.min(100));
        }
        Ok(())
    })
}

#[test]
fn a_segment_that_is_shortened_under_plain_reads_gives_an_error() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let store = tiny().map_segments(false).open(&dir)?;
    fill(&store.stream("s"), 1..=200);
    store.checkpoint()?;
    assert_eq!(all(&store.stream("s"))?.len(), 200);
    fs::write(dir.path().join("segments/00/0000000000000001.seg"), "").unwrap();
    assert_refused!(all(&store.stream("s")), Error::Corrupt { damage: Damage::Truncated, .. });
    Ok(())
}

#[test]
fn writers_readers_trims_and_checkpoints_at_once_report_only_what_is_durable() -> Result<()> {
    const TOTAL: u64 = 1500;
    let machine = Machine::new(2);
    let store = machine.open_with_threads(&tiny())?;
    let group = store.stream("s").create_group("g", Start::End)?;
    // How many deliveries and acknowledgements any thread has been told of.
    let (delivered, acked) = (AtomicU64::new(0), AtomicU64::new(0));
    let is_done = || acked.load(Ordering::SeqCst) == TOTAL;
    let write =
        || (0..TOTAL / 3).try_for_each(|_| group.stream().append([("f", [0; 30])]).map(drop));
    let consume = || -> Result<()> {
        loop {
            let entries = group.consumer("c").read(Read::new().count(4).block_forever())?;
            delivered.fetch_add(entries.len() as u64, Ordering::SeqCst);
            // Every tenth stays, so that segments are compacted too.
            let (stay, go): (Vec<_>, Vec<_>) = entries.iter().partition(|e| e.id().seq() % 10 == 0);
            let done =
                store.batch().ack(&group, stay).ack_and_delete(&group, go, Refs::Keep).commit()?;
            acked.fetch_add(done.acked, Ordering::SeqCst);
        }
    };
    let maintain = || {
        while !is_done() {
            group.stream().trim(Trim::max_len(60).refs(Refs::Acked))?;
            assert!(ids_of(&all(group.stream())?).is_sorted());
            store.checkpoint()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let consumers = [scope.spawn(consume), scope.spawn(consume)];
        let others =
            [scope.spawn(write), scope.spawn(write), scope.spawn(write), scope.spawn(maintain)];
        while !is_done() {
            let told = [&delivered, &acked].map(|count| count.load(Ordering::SeqCst));
            let survivor = machine.after_power_cut().open(&tiny())?.stream("s");
            let (stream, group) = (survivor.info()?, survivor.group("g").info()?);
            let read = stream.entries_added - group.backlog;
            assert!(read >= told[0] && read - group.pending >= told[1]);
            assert_eq!(all(&survivor)?.len() as u64, stream.len);
        }
        others.into_iter().try_for_each(|other| other.join().unwrap())?;
        store.close()?;
        consumers.into_iter().for_each(|c| assert_refused!(c.join().unwrap(), Error::Closed));
        Ok(())
    })
}

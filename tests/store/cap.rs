//! A cap on the size of the store's directory.

use crate::draining::{fill_up, queues, work_off};
use crate::{assert_refused, open};
use streamlog::sim::Machine;
use streamlog::{Error, Options, Result, Retention, Store, Stream, StreamId, Trim};

const CAP: u64 = 16 << 20;
const ENTRY: usize = 2000;

fn capped() -> Options {
    Options::new().max_disk_bytes(CAP)
}

/// A write past the cap fails as on a full disk, which is another error than the cap's.
fn open_capped(options: &Options) -> (Machine, Store) {
    let (machine, store) = open(options);
    machine.set_capacity(CAP);
    (machine, store)
}

fn append(stream: &Stream, count: usize) -> Result<Vec<StreamId>> {
    stream.append_many(vec![[("v", [b'x'; ENTRY])]; count])
}

/// Appends `count` at a time until the cap refuses that, and tells the bytes of all live entries.
fn fill_to_cap(streams: &[Stream], count: usize) -> u64 {
    let refusal = streams.iter().cycle().find_map(|stream| append(stream, count).err());
    assert!(matches!(refusal, Some(Error::CapReached { cap: CAP, .. })), "{refusal:?}");
    streams.iter().map(|stream| stream.len().unwrap() * ENTRY as u64).sum()
}

fn streams(store: &Store, count: usize) -> Vec<Stream> {
    (0..count).map(|no| store.stream(no.to_string())).collect()
}

#[test]
fn at_least_half_holds_entries_and_a_trim_makes_room_again() -> Result<()> {
    for (count, batch) in [(1, 500), (1, 10), (60, 10), (2000, 1)] {
        let (_, store) = open_capped(&capped());
        let streams = streams(&store, count);
        for _ in 0..2 {
            let held = fill_to_cap(&streams, batch);
            assert!(held > CAP / 2, "{count} streams, {batch} at a time: {held}");
            for stream in &streams {
                stream.trim(Trim::max_len(stream.len()? / 3))?;
            }
        }
    }
    Ok(())
}

#[test]
fn scattered_deletes_make_room_too() -> Result<()> {
    let (_, store) = open_capped(&capped());
    let streams = streams(&store, 1);
    fill_to_cap(&streams, 10);
    let ids = crate::common::ids_of(&crate::common::all(&streams[0])?);
    streams[0].delete_entries(ids.into_iter().step_by(2))?;
    assert!(fill_to_cap(&streams, 10) > CAP / 8 * 5);
    Ok(())
}

#[test]
fn a_burst_is_not_refused_while_retention_rules_can_make_room() -> Result<()> {
    let (_, store) = open_capped(&capped().default_retention(Retention::new().max_bytes(1 << 20)));
    streams(&store, 4).iter().cycle().take(400).try_for_each(|stream| append(stream, 50).map(drop))
}

#[test]
fn a_queue_that_has_filled_its_cap_is_worked_off() -> Result<()> {
    let (_, store) = open_capped(&capped().enforce_retention(false));
    let queues = queues(&store, 2)?;
    let jobs = fill_up(&queues, 1000);
    assert_eq!(work_off(&queues[..1], "c", 1)? + work_off(&queues[1..], "c", usize::MAX)?, jobs);
    Ok(())
}

#[test]
fn a_store_that_is_found_over_its_cap_takes_appends_once_it_is_trimmed() -> Result<()> {
    let (machine, store) = open(&Options::new());
    (0..20).try_for_each(|_| append(&store.stream("s"), 500).map(drop))?;
    store.close()?;
    assert_refused!(
        machine.open(&Options::new().max_disk_bytes(CAP - 1)),
        Error::InvalidArgument(_)
    );
    let s = machine.open(&capped())?.stream("s");
    assert_refused!(append(&s, 1), Error::CapReached { .. });
    s.trim(Trim::max_len(1000))?;
    append(&s, 1)?;
    machine.set_capacity(CAP);
    assert!(fill_to_cap(&[s], 10) > CAP / 2);
    Ok(())
}

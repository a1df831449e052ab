//! A cap on the size of the store's directory.

use crate::draining::{fill_up, queues, work_off};
use crate::{assert_refused, open};
use streamlog::sim::Machine;
use streamlog::{
    DeadLetter, Error, Options, Result, Retention, Start, Store, Stream, StreamId, Trim,
};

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

#[test]
fn evicting_takes_the_oldest_across_streams_and_never_refuses() -> Result<()> {
    for (count, batch, in_transaction) in [(3, 400, false), (3, 100, true), (500, 4, false)] {
        let (machine, store) = open_capped(&capped().evict_oldest(true));
        let (streams, mut all) = (streams(&store, count), Vec::new());
        for stream in streams.iter().cycle().take(2 * CAP as usize / ENTRY / batch) {
            machine.set_time(machine.now().saturating_add(crate::common::ms(1)));
            let add = || append(stream, batch);
            all.extend(if in_transaction { store.transaction(add) } else { add() }?);
        }
        let kept = streams
            .iter()
            .flat_map(|stream| stream.range(..).unwrap().map(|entry| entry.unwrap().id()));
        let kept = std::collections::BTreeSet::from_iter(kept);
        assert!(kept.len() * ENTRY > CAP as usize / 2, "{count} streams: {}", kept.len());
        assert!(kept.iter().eq(&all[store.activity().evicted as usize..]));
    }
    Ok(())
}

#[test]
fn evicting_spares_dead_letters_and_what_an_acked_rule_holds() -> Result<()> {
    let (_, store) = open_capped(&capped().evict_oldest(true));
    let [jobs, dead, log] = ["jobs", "dead", "log"].map(|name| store.stream(name));
    jobs.create_group("g", Start::Beginning)?.set_dead_letter(DeadLetter::new(3, "dead"))?;
    jobs.set_retention(Retention::new().max_len(1 << 30).acked())?;
    let (ids, _) = (append(&jobs, 100)?, append(&dead, 100)?);
    jobs.group("g").consumer("c").read(streamlog::Read::new().count(50))?;
    jobs.group("g").ack(ids[..20].iter().copied())?;
    (0..50).try_for_each(|_| append(&log, 200).map(drop))?;
    assert_eq!((jobs.len()?, dead.len()?), (80, 100));
    // Once nothing else is left, the cap refuses.
    let jobs = [jobs];
    assert!(fill_to_cap(&jobs, 200) > CAP / 2);
    fill_to_cap(&jobs, 1);
    assert_eq!((log.len()?, dead.len()?), (0, 100));
    Ok(())
}

#[test]
fn evicting_does_not_empty_the_store_for_a_slow_reader() -> Result<()> {
    let (_, store) = open_capped(&capped().evict_oldest(true));
    let s = store.stream("s");
    (0..50).try_for_each(|_| append(&s, 200).map(drop))?;
    let slow = s.range(..)?;
    assert!(fill_to_cap(std::slice::from_ref(&s), 200) > CAP / 3);
    drop(slow);
    append(&s, 200).map(drop)
}

#[test]
fn evicting_counts_names_that_differ() -> Result<()> {
    let (_, store) = open_capped(&capped().evict_oldest(true));
    let (s, mut names) = (store.stream("s"), (0..).map(|n| [(format!("{n:0200}"), "1")]));
    while store.activity().evicted == 0 {
        s.append_many(names.by_ref().take(200))?;
    }
    assert!(s.len()? * 200 > CAP / 2);
    Ok(())
}

#[test]
fn nothing_is_evicted_for_an_append_that_cannot_fit() -> Result<()> {
    let (_, store) = open_capped(&capped().evict_oldest(true));
    let (jobs, log) = (&queues(&store, 1)?[0], store.stream("log"));
    (0..35).try_for_each(|_| append(jobs, 100).map(drop))?;
    (0..25).try_for_each(|_| append(&log, 100).map(drop))?;
    assert_refused!(append(&log, 2000), Error::CapReached { .. });
    assert_eq!(log.len()?, 2500);
    append(&log, 1000).map(drop)
}

#[test]
fn evicting_from_many_small_streams_keeps_half_of_the_cap() -> Result<()> {
    let (machine, store) = open_capped(&capped().evict_oldest(true));
    let (streams, mut added) = (streams(&store, 300), 0);
    for stream in streams.iter().cycle().take(2 * CAP as usize / 1000) {
        machine.set_time(machine.now().saturating_add(crate::common::ms(1)));
        added += stream.append_many([[("v", [b'x'; 100])]; 10])?.len() as u64;
        let evicted = store.activity().evicted;
        assert!(evicted == 0 || (added - evicted) * 101 > CAP / 2, "{evicted} of {added}");
    }
    Ok(())
}

#[test]
fn what_is_pending_can_be_claimed_when_no_more_can_be_delivered() -> Result<()> {
    let (machine, store) = open_capped(&capped());
    let queue = &queues(&store, 1)?[0];
    while queue.append_many([[("j", [b'x'; 50])]; 100]).is_ok() {}
    let [first, second] = ["first", "second"].map(|name| queue.group("g").consumer(name.repeat(9)));
    while !first.read(streamlog::Read::new().count(1)).is_err_and(|error| error.is_disk_full()) {
        machine.set_time(machine.now().saturating_add(crate::common::ms(1)));
    }
    let claimed = second.auto_claim(streamlog::AutoClaim::new(crate::common::ms(0)))?.claimed;
    assert_eq!(second.group().ack(&claimed)?, 100);
    Ok(())
}

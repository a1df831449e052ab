//! Delivery rules: who is woken, and what they cost. The queue's model has what is delivered.

use crate::common::*;
use crate::draining::{queues, small, work_off};
use crate::{assert_refused, open};
use std::time::Duration;
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

type Waiting = Ticket<Vec<(Name, Vec<Delivery>)>>;

fn ruled(options: &Options, rule: DeliveryRule) -> Result<(Machine, Store, Group)> {
    let (machine, store) = open(options);
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    group.set_delivery(rule).map(|()| (machine, store, group))
}

fn wait(store: &Store, consumer: &str) -> Waiting {
    let ticket = store.begin_read_group(
        "g",
        consumer,
        [("s", Fetch::New)],
        Read::new().count(1).block_forever(),
    );
    assert!(ticket.is_blocked());
    ticket
}

/// The entry that the consumer's read has been given.
fn served(group: &Group, consumer: &str) -> Option<u64> {
    let pending = group.pending(PendingFilter::new().consumer(consumer)).unwrap();
    pending.first().map(|entry| entry.id.ms())
}

#[test]
fn a_waiting_reader_is_woken_by_whatever_frees_a_key_or_ends_a_pause() -> Result<()> {
    let frees: [fn(&Group) -> Result<()>; 6] = [
        |group| group.ack(ids("1")).map(drop),
        |group| group.consumer("first").delete().map(drop),
        |group| group.consumer("first").reject(id("1"), "").map(drop),
        |group| group.set_delivery(None),
        |group| group.nack(ids("1"), Nack::fatal()).map(drop),
        |group| group.pause().and(group.ack(ids("1"))).and(group.resume()),
    ];
    for free in frees {
        let (_, store, group) =
            ruled(&tiny(), DeliveryRule::new().order_by("k").backoff(ms(99_000), ms(99_000)))?;
        group.set_dead_letter(DeadLetter::new(5, "dead"))?;
        (1..=2).try_for_each(|n| add(&store.stream("s"), StreamId::new(n, 0), "k a").map(drop))?;
        group.consumer("first").read(Read::new().count(1))?;
        let ticket = wait(&store, "second");
        free(&group)?;
        assert_eq!(served(&group, "second"), Some(2));
        assert_eq!(ticket.wait()?[0].1[0].id, id("2"));
    }
    Ok(())
}

#[test]
fn a_timeout_wakes_the_next_reader_though_the_one_that_watched_for_it_has_left() -> Result<()> {
    let (machine, store, group) =
        ruled(&tiny(), DeliveryRule::new().ack_wait(ms(5)).backoff(ms(3), ms(3)))?;
    let [_taker, leaver, stayer] = ["taker", "leaver", "stayer"].map(|name| wait(&store, name));
    fill(&store.stream("s"), [1]);
    assert_eq!(served(&group, "taker"), Some(1));
    drop(leaver);
    machine.set_time(machine.now().saturating_add(ms(7)));
    eventually(|| step(&store, BackgroundTask::Timer).and(group.info()).unwrap().waiting == 1);
    assert_eq!(served(&group, "stayer"), None);
    machine.set_time(machine.now().saturating_add(ms(1)));
    eventually(|| {
        step(&store, BackgroundTask::Timer).is_ok() && served(&group, "stayer").is_some()
    });
    assert_eq!(stayer.wait()?[0].1[0].via, Via::Retry);
    Ok(())
}

#[test]
fn a_paused_group_gives_nothing_to_any_read_or_claim() -> Result<()> {
    let (_, store, group) = ruled(&tiny(), DeliveryRule::new().ack_wait(ms(1)))?;
    let consumer = group.consumer("c");
    fill(&store.stream("s"), 1..=2);
    consumer.read(Read::new().count(1))?;
    group.pause()?;
    let (_ticket, found) = (wait(&store, "other"), consumer.auto_claim(AutoClaim::new(ms(0)))?);
    assert!(
        found.claimed.is_empty()
            && found.next.is_none()
            && consumer.claim(ids("1"), Claim::new(ms(0)))?.is_empty()
    );
    assert!(consumer.fetch(Fetch::History(StreamId::MIN), Read::new())?.is_empty());
    fill(&store.stream("s"), [3]);
    assert!(served(&group, "other").is_none() && group.ack(ids("1"))? == 1);
    group.resume()?;
    assert_eq!(served(&group, "other"), Some(2));
    Ok(())
}

#[test]
fn a_busy_key_holds_up_no_other_until_the_bound_and_then_loses_nothing() -> Result<()> {
    let (_, store, group) = ruled(
        &Options::new().max_commit_size(64 << 10).max_entry_size(100),
        DeliveryRule::new().order_by("k"),
    )?;
    let (stream, consumer, read) = (store.stream("s"), group.consumer("c"), Read::new().count(10));
    let first = stream.append([("k", "busy")])?;
    for _ in 0..DeliveryRule::MAX_WAITING / 1000 {
        stream.append_many([[("k", "busy")]; 1000])?;
    }
    let late = stream.append_many(["other", "busy", "third"].map(|key| [("k", key)]))?;
    assert_eq!(ids_of(&consumer.read(read)?), [first, late[0]]);
    assert_eq!((group.info()?.waiting, group.info()?.backlog), (DeliveryRule::MAX_WAITING, 2));
    group.ack([first])?;
    assert_eq!(ids_of(&consumer.read(read)?), [first.successor().unwrap(), late[2]]);
    assert_eq!(group.info()?.waiting, DeliveryRule::MAX_WAITING);
    Ok(())
}

#[test]
fn a_read_passes_any_number_of_filtered_entries_once_and_with_one_sync() -> Result<()> {
    let (machine, store, group) =
        ruled(&Options::new(), DeliveryRule::new().filter("t", ["rare"]))?;
    let (stream, mut rare) = (store.stream("s"), Vec::new());
    for _ in 0..3 {
        stream.append_many(vec![[("t", "common".repeat(16))]; 100_000])?;
        rare.push(stream.append([("t", "rare")])?);
    }
    store.checkpoint()?;
    let read = || group.consumer("c").read(Read::new().count(3));
    assert_refused!(store.nonblocking_pipeline(read).wait(), Error::WouldBlock);
    let (syncs, bytes) = (machine.syncs(), machine.bytes_read());
    assert_eq!(ids_of(&read()?), rare);
    assert_eq!((machine.syncs() - syncs, group.info()?.pending, group.info()?.lag), (1, 3, 0));
    assert!(machine.bytes_read() - bytes < stream.stored_bytes()?.unwrap() * 5 / 4);
    Ok(())
}

#[test]
fn waiting_entries_hold_back_every_mode_of_acked() -> Result<()> {
    let (_, store, group) = ruled(&tiny(), DeliveryRule::new().backoff(ms(99), ms(99)))?;
    let (stream, other) =
        (store.stream("s"), store.stream("s").create_group("other", Start::Beginning)?);
    fill(&stream, 1..=3);
    for group in [&group, &other] {
        group.consumer("c").read(Read::new())?;
        group.ack(ids("1 3"))?;
    }
    group.nack(ids("2"), Nack::fail())?;
    assert_eq!(other.ack_and_delete(ids("2"), Refs::Acked)?, [Deletion::StillReferenced]);
    stream.set_retention(Retention::new().max_len(0).acked())?;
    step(&store, BackgroundTask::Retention)?;
    assert_eq!(ids_of(&all(&stream)?), ids("2 3"));
    assert_eq!(stream.trim(Trim::max_len(0).refs(Refs::Acked))?, 1);
    assert_eq!(group.ack_and_delete(ids("2"), Refs::Acked)?, [Deletion::Deleted]);
    assert_eq!((group.info()?.waiting, group.info()?.missed), (0, 0));
    Ok(())
}

#[test]
fn a_trim_costs_no_more_for_the_groups_that_it_has_overtaken() -> Result<()> {
    let (machine, store) = open(&Options::new().max_commit_size(8192).max_entry_size(100));
    let stream = store.stream("s");
    (0..1000).try_for_each(|n| stream.create_group(n.to_string(), Start::End).map(drop))?;
    stream.set_retention(Retention::new().max_len(5))?;
    fill(&stream, 1..=10);
    step(&store, BackgroundTask::Retention)?;
    let journal = || {
        crate::contents(&machine)
            .iter()
            .flat_map(|(_, bytes)| bytes)
            .filter(|&&byte| byte != 0)
            .count()
    };
    let before = journal();
    stream.append_with([("n", "11")], Append::new().trim(Trim::max_len(5)))?;
    assert!(journal() - before < 200);
    assert!(stream.groups()?.iter().all(|group| group.missed == 6));
    Ok(())
}

#[test]
fn the_longest_times_survive_a_replay_and_a_checkpoint() -> Result<()> {
    let (machine, store) = open(&tiny());
    let (stream, max) = (store.stream("s"), Duration::MAX);
    let group = stream.create_group("g", Start::Beginning)?;
    group.set_delivery(DeliveryRule::new().ack_wait(max).backoff(max, max))?;
    fill(&stream, 1..=3);
    stream.schedule_in(max, [("n", "1")])?;
    group.consumer("c").read(Read::new())?;
    group.nack(ids("1"), Nack::fail())?;
    group.nack(ids("2"), Nack::retry_after(max))?;
    assert!(group.consumer("c").read(Read::new().block(ms(10)))?.is_empty());
    let before = (group.info()?, group.delivery()?, stream.scheduled(9)?);
    let killed = machine.after_kill();
    store.checkpoint()?;
    for machine in [killed, machine.after_kill()] {
        let stream = machine.open(&tiny())?.stream("s");
        let group = stream.group("g");
        assert_eq!((group.info()?, group.delivery()?, stream.scheduled(9)?), before);
    }
    Ok(())
}

#[test]
fn a_rewind_keeps_a_key_in_order() -> Result<()> {
    let (_, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    group.set_delivery(DeliveryRule::new().order_by("k"))?;
    (1..=4).try_for_each(|n| add(&store.stream("s"), StreamId::new(n, 0), "k a").map(drop))?;
    for _ in 0..2 {
        group.ack(&group.consumer("c").read(Read::new())?)?;
    }
    group.set_cursor(Start::Beginning)?;
    let mut order = Vec::new();
    while let [entry] = &group.consumer("c").read(Read::new().count(1))?[..] {
        order.push(entry.id().ms());
        group.ack([entry.id()])?;
    }
    assert_eq!(order, [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_repair_and_a_backup_keep_all_of_a_queue() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    let group = stream.create_group("g", Start::Beginning)?;
    group.set_delivery(DeliveryRule::new().order_by("k").backoff(ms(500), ms(900)))?;
    (1..=9)
        .try_for_each(|n| add(&stream, StreamId::new(n, 0), &format!("k {}", n % 3)).map(drop))?;
    stream.schedule_in(ms(1000), [("k", "1")])?;
    stream.expire_in(ms(5000))?;
    group.consumer("c").read(Read::new())?;
    group.nack(ids("1"), Nack::fail())?;
    stream.trim(Trim::max_len(8))?;
    let (backup, copy) = (machine.at("/var/backup"), machine.at("/var/copy"));
    store.backup("/var/backup")?;
    let state = |stream: Stream| {
        let (group, scheduled) = (stream.group("g"), stream.scheduled(9)?);
        Ok::<_, Error>((group.info()?, scheduled, ids_of(&group.consumer("c").read(Read::new())?)))
    };
    let killed = machine.after_kill();
    let before = state(killed.open(&tiny())?.stream("s"))?;
    store.close()?;
    machine.repair(&copy)?;
    for machine in [machine, backup, copy] {
        assert_eq!(state(machine.open(&tiny())?.stream("s"))?, before);
    }
    Ok(())
}

#[test]
fn a_read_that_parks_many_makes_several_commits_and_still_meets_its_count() -> Result<()> {
    let (_, store, group) = ruled(&Options::new(), DeliveryRule::new().order_by("k"))?;
    let key = |n: usize| [("k", if n % 9000 == 1 { n.to_string() } else { "busy".into() })];
    let ids = store.stream("s").append_many((0..20_000).map(key))?;
    let before = store.activity().commits;
    let read = group.consumer("c").read(Read::new().count(4))?;
    assert_eq!(Vec::from_iter(read.iter().map(Entry::id)), [0, 1, 9001, 18_001].map(|n| ids[n]));
    assert_eq!((store.activity().commits - before, group.info()?.waiting), (9, 17_998));
    assert!(group.pending(PendingFilter::new())?.iter().all(|entry| entry.deliveries == 1));
    Ok(())
}

#[test]
fn a_full_disk_is_worked_off_in_order_by_key() -> Result<()> {
    let (machine, store) = open(&small());
    machine.set_capacity(1 << 20);
    let queues = queues(&store, 1)?;
    queues[0].group("g").set_delivery(DeliveryRule::new().order_by("k"))?;
    let (job, mut jobs) = (|n: usize| [("k", (n % 5).to_string()), ("v", "x".repeat(100))], 0);
    for batch in [100, 1] {
        while queues[0].append_many((jobs..jobs + batch).map(job)).is_ok() {
            jobs += batch;
        }
    }
    assert_eq!(work_off(&queues, "c", 10)?, jobs);
    Ok(())
}

#[test]
fn a_waiting_reader_gets_a_key_once_its_dead_letter_has_room() -> Result<()> {
    let (machine, store, group) = ruled(&small(), DeliveryRule::new().order_by("k"))?;
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    add(group.stream(), id("1"), &format!("k a v {}", "x".repeat(2 << 20)))?;
    add(group.stream(), id("2"), "k a")?;
    group.nack(&group.consumer("c").read(Read::new())?, Nack::fail())?;
    store.checkpoint()?;
    machine.set_capacity(machine.files().iter().map(|(_, len)| len).sum());
    let _waiting = wait(&store, "c");
    machine.set_capacity(1 << 30);
    add(group.stream(), id("3"), "k a")?;
    assert_eq!((served(&group, "c"), store.stream("dead").len()?), (Some(2), 1));
    Ok(())
}

//! A queue that has filled its disk can be worked off.

use crate::common::ms;
use crate::open;
use std::collections::BTreeSet;
use std::thread;
use streamlog::sim::{BackgroundTask, Machine};
use streamlog::*;

pub fn small() -> Options {
    Options::new().journal_size(256 << 10).segment_size(256 << 10).tail_budget(128 << 10)
}

pub fn queues(store: &Store, count: usize) -> Result<Vec<Stream>> {
    let queue = |no: usize| {
        let stream = store.stream(no.to_string());
        stream.create_group("g", Start::Beginning)?;
        stream.set_retention(Retention::new().max_len(0).acked()).map(|()| stream)
    };
    (0..count).map(queue).collect()
}

/// Appends to each in turn until that is refused, and tells how many jobs there are.
pub fn fill_up(queues: &[Stream], len: usize) -> usize {
    let job = [("job", "x".repeat(len))];
    let refusal =
        |(count, queue): (usize, &Stream)| Some((count, queue.append(job.clone()).err()?));
    let (count, error) = queues.iter().cycle().enumerate().find_map(refusal).unwrap();
    assert!(error.is_disk_full(), "{error}");
    count
}

/// Reads and acknowledges until nothing is left, and tells how many jobs that were.
pub fn work_off(queues: &[Stream], consumer: &str, count: usize) -> Result<usize> {
    let mut done = 0;
    for group in queues.iter().map(|queue| queue.group("g")) {
        while let jobs @ [_, ..] = &group.consumer(consumer).read(Read::new().count(count))?[..] {
            done += group.ack(jobs.iter().map(Entry::id))? as usize;
        }
    }
    Ok(done)
}

#[test]
fn a_full_disk_is_worked_off_even_if_nothing_is_trimmed_meanwhile() -> Result<()> {
    for (streams, count, is_reopened) in
        [(1, 1, false), (1, 200, true), (100, 1, true), (100, 50, false)]
    {
        let options = small().enforce_retention(false);
        let (mut machine, mut store) = open(&options);
        machine.set_capacity(1 << 20);
        let jobs = fill_up(&queues(&store, streams)?, 100);
        if is_reopened {
            machine = machine.after_kill();
            store = machine.open(&options)?;
        }
        let queues = Vec::from_iter((0..streams).map(|no| store.stream(no.to_string())));
        assert!(jobs > 3000, "{jobs}");
        assert_eq!(work_off(&queues, "c", count)?, jobs);

        store.close()?;
        let store = machine.open(&small())?;
        sim::step(&store, BackgroundTask::Retention)?;
        assert!(fill_up(&[store.stream("0")], 100) > jobs / 2);
    }
    Ok(())
}

#[test]
fn a_disk_that_another_program_fills_is_worked_off() -> Result<()> {
    let (machine, store) = open(&small().enforce_retention(false));
    let queues = queues(&store, 1)?;
    for _ in 0..30 {
        queues[0].append_many([[("job", [b'x'; 100])]; 200])?;
    }
    machine.set_capacity(machine.files().iter().map(|(_, len)| len).sum());
    assert_eq!(work_off(&queues, "c", 1)?, 6000);
    Ok(())
}

#[test]
fn reads_that_are_not_acknowledged_never_take_the_room_to_acknowledge_them() -> Result<()> {
    let (machine, store) = open(&small().enforce_retention(false));
    machine.set_capacity(256 << 10);
    let queues = queues(&store, 1)?;
    let (jobs, group, mut held) = (fill_up(&queues, 1), queues[0].group("g"), Vec::new());
    let error = loop {
        machine.set_time(machine.now().saturating_add(ms(1)));
        match group.consumer("a-worker-with-a-long-name").read(Read::new().count(1)) {
            Ok(read) => held.push(read[0].id()),
            Err(error) => break error,
        }
    };
    assert!(error.is_disk_full());
    for id in &held {
        group.ack([*id])?;
    }
    assert_eq!(held.len() + work_off(&queues, "c", 100)?, jobs);
    Ok(())
}

#[test]
fn many_workers_work_off_a_full_disk_at_once() -> Result<()> {
    let machine = Machine::new(1);
    machine.set_capacity(1 << 20);
    let store = machine.open_with_threads(&small().enforce_retention(false))?;
    let queues = &queues(&store, 1)?;
    let jobs = fill_up(queues, 100);
    let done = thread::scope(|scope| {
        let workers =
            ["a", "b", "c", "d"].map(|name| scope.spawn(move || work_off(queues, name, 1)));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum::<Result<usize>>()
    });
    assert_eq!(done?, jobs);
    Ok(())
}

#[test]
fn an_opening_that_finds_no_room_to_write_uses_the_reserve() -> Result<()> {
    let (machine, store) = open(&small());
    store.stream("s").append([("n", "1")])?;
    for call in 0..60 {
        let machine = machine.after_kill();
        machine.fail_calls_with(call..call + 1, std::io::ErrorKind::StorageFull);
        // The lock comes first, and needs no space.
        if let Ok(store) = machine.open(&small()).inspect_err(|error| assert!(call < 4, "{error}"))
        {
            machine.fail_calls(0..0);
            store.stream("s").append([("n", "2")])?;
            assert_eq!(store.stream("s").len()?, 2);
        }
    }
    Ok(())
}

#[test]
fn dead_letters_that_find_no_room_get_it_from_the_jobs_that_are_done() -> Result<()> {
    let (machine, store) = open(&small());
    machine.set_capacity(1 << 20);
    let (queues, all) = (queues(&store, 1)?, AutoClaim::new(ms(0)).count(20));
    let (group, worker) = (queues[0].group("g"), queues[0].group("g").consumer("failing"));
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    let jobs = fill_up(&queues, 100);
    while worker.read(Read::new().count(20)).and_then(|_| worker.auto_claim(all)).is_ok() {}
    let done = work_off(&queues, "c", 20)?;
    worker.auto_claim(all)?;
    assert_eq!((group.info()?.pending, done + store.stream("dead").len()? as usize), (0, jobs));
    Ok(())
}

#[test]
fn a_read_goes_on_past_dead_letters_that_find_no_room() -> Result<()> {
    let (machine, store) = open(&small());
    machine.set_capacity(1 << 20);
    let (queues, claiming) = (queues(&store, 1)?, Read::new().claim(ms(0)));
    let (group, worker) = (queues[0].group("g"), queues[0].group("g").consumer("c"));
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    fill_up(&queues, 100);
    worker.read(Read::new().count(1000))?;
    let done = group.ack(&worker.read(claiming.count(20))?)?;
    assert_eq!((done, group.info()?.pending, store.stream("dead").len()?), (20, 1000, 0));
    Ok(())
}

#[test]
fn a_worker_works_off_a_full_disk_whose_dead_letters_find_no_room() -> Result<()> {
    const JOBS: usize = 100;
    let options = Options::new();
    for case in 0..4 {
        let (mut machine, rejects, has_rule) = (Machine::new(case), case % 2 == 0, case % 4 != 0);
        machine.set_capacity((9 << 20) + case * 370_123);
        let mut store = machine.open(&options)?;
        let group = store.stream("jobs").create_group("g", Start::Beginning)?;
        group.set_dead_letter(DeadLetter::new(if rejects { 5 } else { 1 }, "dead"))?;
        group.set_delivery(has_rule.then(|| DeliveryRule::new().backoff(ms(0), ms(0))))?;
        assert!(fill_up(&[store.stream("jobs")], 20_000) > JOBS);
        if case % 3 > 0 {
            store.close()?;
            machine = machine.after_kill();
            store = machine.open(&options)?;
        }

        let (consumer, mut seen) = (store.stream("jobs").group("g").consumer("c"), BTreeSet::new());
        let worker = consumer.worker();
        let stopper = worker.stopper();
        let ended = worker.run_with(|job| {
            assert!(seen.insert(job.entry.id()));
            (seen.len() == JOBS).then(|| stopper.stop());
            if rejects { Ok(Verdict::Dead("bad".into())) } else { Err("failed") }
        });
        ended.unwrap_or_else(|error| panic!("case {case}: {error}"));
        assert!(store.stream("dead").len()? < JOBS as u64 - 1, "case {case}: all had room");
        assert!(rejects || store.activity().checkpoints < JOBS as u64 / 3, "case {case}");

        machine.set_capacity(u64::MAX);
        machine.set_time(machine.now().saturating_add(ms(1000)));
        consumer.read(Read::new().claim(ms(0)).count(1))?;
        assert_eq!(store.stream("dead").len()?, JOBS as u64, "case {case}");
    }
    Ok(())
}

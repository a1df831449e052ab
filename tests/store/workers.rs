//! The worker loop, and retiring a consumer.

use crate::assert_refused;
use crate::common::*;
use crate::tasks::{drain, poll_once, threaded};
use streamlog::sim::Machine;
use streamlog::*;

fn with_jobs(count: u64) -> Result<(Machine, Store, Group)> {
    let (machine, store) = threaded(&tiny());
    fill(&store.stream("s"), 1..=count);
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    Ok((machine, store, group))
}

fn pending(group: &Group) -> Result<Vec<String>> {
    let text = |p: PendingEntry| format!("{} {:?} {}", p.id, p.consumer, p.deliveries);
    Ok(group.pending(PendingFilter::new())?.into_iter().map(text).collect())
}

#[test]
fn a_worker_takes_its_own_then_the_idle_then_the_new_and_clears_what_has_gone() -> Result<()> {
    let (machine, store, group) = with_jobs(7)?;
    group.consumer("dead").read(Read::new().count(2))?;
    machine.set_time(machine.now().saturating_add(ms(100)));
    group.consumer("busy").read(Read::new().count(1))?;
    group.consumer("me").read(Read::new().count(2))?;
    store.stream("s").delete_entries(ids("1 4"))?;
    let (worker, mut seen) = (group.consumer("me").worker().claim_after(ms(100)), Vec::new());
    let stopper = worker.stopper();
    worker.run(|job| {
        seen.push((job.entry.id().ms(), job.via, job.prior_deliveries));
        (job.entry.id() == id("7")).then(|| stopper.stop());
        Ok::<(), Error>(())
    })?;
    assert_eq!(
        seen,
        [(5, Via::History, 1), (2, Via::Claim, 1), (6, Via::New, 0), (7, Via::New, 0)]
    );
    assert_eq!(pending(&group)?, [r#"3-0 Some("busy") 1"#]);
    Ok(())
}

#[tokio::test]
async fn a_job_that_keeps_failing_is_tried_again_and_then_set_aside() -> Result<()> {
    let (_, store, group) = with_jobs(2)?;
    group.set_dead_letter(DeadLetter::new(3, "dead"))?;
    let (worker, mut tries) = (group.consumer("me").worker().claim_after(ms(0)), Vec::new());
    let stopper = worker.stopper();
    let handle = async |job: Job| {
        tries.push(job.entry.id().ms());
        if job.entry.id() == id("1") { Err("poison") } else { Ok(()) }.inspect(|()| stopper.stop())
    };
    worker.run_async(handle).await?;
    assert_eq!((tries, store.stream("dead").len()?), (vec![1, 1, 1, 2], 1));
    assert!(pending(&group)?.is_empty());
    Ok(())
}

#[test]
fn a_job_that_kills_its_worker_uses_up_only_its_own_deliveries() -> Result<()> {
    let (_, store, group) = with_jobs(3)?;
    group.set_dead_letter(DeadLetter::new(3, "dead"))?;
    let first_job = || group.consumer("me").worker().prefetch(10).next_blocking().unwrap();
    assert_eq!([(); 4].map(|()| first_job().unwrap().entry.id().ms()), [1, 1, 1, 2]);
    assert_eq!(pending(&group)?, [r#"2-0 Some("me") 1"#, r#"3-0 Some("me") 0"#]);
    assert_eq!(store.stream("dead").len()?, 1);
    Ok(())
}

#[test]
fn stopping_hands_back_what_was_taken_ahead_and_is_still_its_own() -> Result<()> {
    let (_, _store, group) = with_jobs(3)?;
    let mut worker = group.consumer("me").worker().prefetch(10);
    worker.next_blocking().unwrap()?;
    group.consumer("other").claim(ids("3"), Claim::new(ms(0)))?;
    worker.stopper().stop();
    assert!(worker.next_blocking().is_none() && worker.next_blocking().is_none());
    assert_eq!(pending(&group)?, [r#"1-0 Some("me") 1"#, "2-0 None 0", r#"3-0 Some("other") 1"#]);
    Ok(())
}

#[test]
fn a_waiting_worker_can_be_stopped_from_another_thread() -> Result<()> {
    let (_, store, group) = with_jobs(1)?;
    let worker = group.consumer("me").worker();
    let stopper = worker.stopper();
    let thread = std::thread::spawn(|| worker.run(|_| Ok::<(), Error>(())));
    eventually(|| group.info().is_ok_and(|info| info.backlog + info.pending == 0));
    drain(&store);
    stopper.stop();
    thread.join().unwrap()
}

#[tokio::test]
async fn a_job_that_arrives_after_next_was_cancelled_comes_with_the_next_call() -> Result<()> {
    let (_, store, group) = with_jobs(0)?;
    let mut worker = group.consumer("me").worker();
    for _ in 0..20 {
        assert!(poll_once(worker.next()).is_pending());
        store.sync()?;
        drain(&store);
    }
    fill(&store.stream("s"), [1]);
    let job = worker.next().await.unwrap()?;
    assert_eq!((job.entry.id(), job.prior_deliveries), (id("1"), 0));
    group.delete()?;
    assert_refused!(worker.next().await.unwrap(), Error::NoSuchGroup { .. });
    assert!(worker.next().await.is_none());
    Ok(())
}

#[test]
fn a_worker_refuses_to_wait_inside_a_transaction() -> Result<()> {
    let (_, store, group) = with_jobs(0)?;
    let run = || group.consumer("me").worker().run(|_| Ok::<(), Error>(()));
    assert_refused!(store.transaction(run), Error::InTransaction);
    Ok(())
}

#[test]
fn a_retired_consumers_entries_go_to_a_waiting_worker_at_once() -> Result<()> {
    let (machine, _store, group) = with_jobs(2)?;
    group.consumer("old").read(Read::new())?;
    let mut worker = group.consumer("new").worker();
    let thread = std::thread::spawn(move || worker.next_blocking().unwrap());
    assert_eq!(group.consumer("old").retire()?, 2);
    assert_eq!(thread.join().unwrap()?.prior_deliveries, 1);
    let group = machine.after_power_cut().open(&tiny())?.stream("s").group("g");
    assert_eq!(pending(&group)?, [r#"1-0 Some("new") 2"#, "2-0 None 1"]);
    assert_eq!(group.consumers()?.len(), 1);
    Ok(())
}

#[test]
fn a_prefetched_job_that_another_worker_has_taken_over_is_not_run_again() -> Result<()> {
    let (machine, _store, group) = with_jobs(10)?;
    let mut workers =
        ["a", "b"].map(|name| group.consumer(name).worker().prefetch(10).claim_after(ms(500)));
    let mut done = Vec::new();
    // The second joins once what the first has taken ahead has grown idle.
    for turn in [0, 0, 0, 0, 0, 1, 0, 1, 1, 0] {
        let job = workers[turn].next_blocking().unwrap()?;
        machine.set_time(machine.now().saturating_add(ms(100)));
        done.push((job.entry.id().ms(), job.prior_deliveries));
        group.ack([&job])?;
    }
    assert_eq!(done, Vec::from_iter((1..=10).map(|n| (n, 0))));
    Ok(())
}

#[test]
fn the_start_of_a_prefetched_job_shares_the_sync_of_the_acknowledgement_before() -> Result<()> {
    let (_, store) = threaded(&Options::new());
    fill(&store.stream("s"), 1..=50);
    let worker =
        store.stream("s").create_group("g", Start::Beginning)?.consumer("me").worker().prefetch(50);
    let (stopper, before) = (worker.stopper(), store.activity().syncs);
    worker.run(|job| {
        if job.entry.id() == id("50") {
            stopper.stop();
        }
        Ok::<_, Error>(())
    })?;
    assert!(store.activity().syncs - before <= 55, "{}", store.activity().syncs - before);
    Ok(())
}

#[test]
fn a_rewind_wakes_an_idle_worker() -> Result<()> {
    let (_, store, group) = with_jobs(1)?;
    group.set_cursor(Start::End)?;
    let mut worker = group.consumer("me").worker();
    for _ in 0..20 {
        assert!(poll_once(worker.next()).is_pending());
        store.sync()?;
        drain(&store);
    }
    group.set_cursor(Start::Beginning)?;
    assert_eq!(pending(&group)?, [r#"1-0 Some("me") 1"#]);
    Ok(())
}

#[test]
fn a_handler_decides_what_becomes_of_its_job_and_a_panic_only_fails_that() -> Result<()> {
    let (machine, store, group) = with_jobs(5)?;
    group.set_dead_letter(DeadLetter::new(9, "dead"))?;
    let worker = group
        .consumer("me")
        .worker()
        .prefetch(3)
        .backoff(ms(1000), ms(9000))
        .jitter()
        .catch_panics();
    let stopper = worker.stopper();
    worker.run_with(|job| match job.entry.id().ms() {
        1 => Ok(Verdict::RetryAfter(ms(50))),
        2 => Ok(Verdict::Dead("malformed".into())),
        3 => Err("down"),
        4 => panic!("a bug"),
        _ => Ok(Verdict::Done).inspect(|_| stopper.stop()),
    })?;
    assert_eq!(all(&store.stream("dead"))?[0].get_str("streamlog:reason"), Some("malformed"));
    let (start, mut come_back) = (machine.now(), Vec::new());
    for time in [49, 50, 499, 1000] {
        machine.set_time(start.saturating_add(ms(time)));
        come_back.push(group.consumer("other").read(Read::new())?.len());
    }
    assert_eq!(come_back, [0, 1, 0, 2]);
    Ok(())
}

#[test]
fn heartbeats_keep_a_long_job_from_being_taken_over() -> Result<()> {
    let (machine, _store, group) = with_jobs(1)?;
    group.set_delivery(DeliveryRule::new().ack_wait(ms(100)))?;
    let worker = group.consumer("me").worker().heartbeat(ms(1));
    let stopper = worker.stopper();
    worker.run(|_| {
        for _ in 0..3 {
            machine.set_time(machine.now().saturating_add(ms(60)));
            eventually(|| group.pending(PendingFilter::new()).unwrap()[0].idle == ms(0));
            assert!(group.consumer("other").read(Read::new())?.is_empty());
        }
        stopper.stop();
        Ok::<_, Error>(())
    })?;
    assert!(pending(&group)?.is_empty());
    Ok(())
}

#[tokio::test]
async fn concurrent_jobs_overlap_up_to_their_limit_and_are_finished_on_stopping() -> Result<()> {
    use std::sync::{Arc, atomic::AtomicU64, atomic::Ordering::SeqCst};
    let (_, _store, group) = with_jobs(12)?;
    let worker = group.consumer("me").worker().prefetch(5).heartbeat(ms(5)).catch_panics();
    let (stopper, counts) = (worker.stopper(), Arc::new([AtomicU64::new(0), AtomicU64::new(0)]));
    let shared = Arc::clone(&counts);
    let run = worker.run_concurrently(4, move |job| {
        let (counts, stopper) = (Arc::clone(&shared), stopper.clone());
        async move {
            let ([begun, ended], n) = (&*counts, job.entry.id().ms());
            assert!(begun.fetch_add(1, SeqCst) - ended.load(SeqCst) < 4);
            (n == 12).then(|| stopper.stop());
            // None of four can end before all of them have begun.
            while begun.load(SeqCst) < n.next_multiple_of(4) {
                tokio::time::sleep(ms(1)).await;
            }
            ended.fetch_add(1, SeqCst);
            Ok::<_, Error>(Verdict::Done)
        }
    });
    tokio::spawn(run).await.unwrap()?;
    assert_eq!((counts[1].load(SeqCst), pending(&group)?.len()), (12, 0));
    Ok(())
}

/// Polls it for long enough to have taken any job that it would.
fn assert_idle(worker: &mut Worker) {
    for _ in 0..50 {
        assert!(poll_once(&mut std::pin::pin!(worker.next())).is_pending());
        std::thread::sleep(ms(1));
    }
}

#[test]
fn a_pause_holds_back_a_workers_own_and_prefetched_jobs() -> Result<()> {
    let (_, _store, group) = with_jobs(4)?;
    group.consumer("c").read(Read::new().count(1))?;
    let mut worker = group.consumer("c").worker().prefetch(10);
    for expected in 1..=4 {
        group.pause()?;
        assert_idle(&mut worker);
        group.resume()?;
        let job = worker.next_blocking().unwrap()?;
        assert_eq!(
            (job.entry.id().ms(), job.prior_deliveries),
            (expected, u64::from(expected == 1))
        );
    }
    Ok(())
}

#[test]
fn under_a_rule_without_an_ack_wait_a_worker_takes_over_only_if_it_is_told_to() -> Result<()> {
    let (machine, _store, group) = with_jobs(1)?;
    group.set_delivery(DeliveryRule::new().order_by("n"))?;
    group.consumer("slow").read(Read::new())?;
    machine.set_time(machine.now().saturating_add(ms(100_000)));
    assert_idle(&mut group.consumer("a").worker());
    let job = group.consumer("b").worker().claim_after(ms(50)).next_blocking().unwrap()?;
    assert_eq!(job.via, Via::Retry);
    Ok(())
}

#[test]
fn a_job_that_its_handler_has_lost_stays_with_its_new_owner() -> Result<()> {
    let (_, store, group) = with_jobs(1)?;
    let (slow, other) = (group.consumer("slow"), group.consumer("other"));
    let worker = slow.worker();
    let stopper = worker.stopper();
    worker.run_with(|job| {
        other.fetch(Fetch::New, Read::new().claim(ms(0)))?;
        let mut batch = store.batch();
        batch.require_owned(&slow, [&job]).ack(&group, [&job]);
        assert!(matches!(batch.commit(), Err(Error::NotOwned { .. })));
        stopper.stop();
        Ok::<_, Error>(Verdict::Settled)
    })?;
    assert_eq!(other.touch(ids("1"))?, ids("1"));
    Ok(())
}

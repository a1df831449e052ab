//! Awaiting the store. Futures are polled by hand, or on a runtime of one thread.

use crate::assert_refused;
use crate::common::*;
use std::pin::{Pin, pin};
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use streamlog::sim::Machine;
use streamlog::*;

pub fn threaded(options: &Options) -> (Machine, Store) {
    let machine = Machine::new(1);
    let store = machine.open_with_threads(options).unwrap();
    (machine, store)
}

pub fn poll_once<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Returns once all that was submitted before has been run.
pub fn drain(store: &Store) {
    store.submit(|_| Ok(())).wait().unwrap();
}

#[tokio::test]
async fn what_a_task_has_awaited_survives() -> Result<()> {
    for durability in [Durability::Always, Durability::Interval(ms(1 << 30))] {
        let (machine, store) = threaded(&tiny().durability(durability));
        let stream = store.stream("s");
        stream.submit(|stream| stream.append([("f", "v")])).await?;
        store.batch().append(&stream, [("f", "v")]).submit().await?;
        let after = if durability == Durability::Always {
            machine.after_power_cut()
        } else {
            machine.after_kill()
        };
        assert_eq!(after.open(&tiny())?.stream("s").len()?, 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_stalled_disk_and_a_full_journal_hold_up_no_task() -> Result<()> {
    for durability in [Durability::Always, Durability::Interval(ms(1))] {
        let (machine, store) = threaded(&tiny().durability(durability));
        let stream = store.stream("s");
        let consumer = stream.create_group("g", Start::End)?.consumer("c");
        // The disk takes no call while a file is being edited, so any wait here would never end.
        let tickets = machine.edit_file("checkpoint", |_| {
            let append =
                |n: u32| store.batch().append(&stream, [(n.to_string(), [0; 500])]).submit();
            let mut tickets: Vec<_> = (0..100).map(append).collect();
            assert!(tickets.iter_mut().all(|ticket| poll_once(ticket).is_pending()));
            assert!(poll_once(stream.submit_read(Start::Beginning, Read::new())).is_pending());
            assert!(poll_once(stream.follow(Start::End).next()).is_pending());
            assert!(poll_once(consumer.worker().next()).is_pending());
            tickets
        });
        let mut ids = Vec::new();
        for ticket in tickets.unwrap() {
            ids.extend(ticket.await?.ids);
        }
        assert!(ids.is_sorted() && ids == ids_of(&all(&stream)?));
    }
    Ok(())
}

#[test]
fn dropping_a_read_waits_for_no_lock_and_it_takes_nothing() -> Result<()> {
    let (_, store) = threaded(&tiny());
    let group = store.stream("s").create_group("g", Start::End)?;
    let mut read = Box::pin(group.consumer("gone").submit_read(Read::new().block_forever()));
    drain(&store);
    assert!(poll_once(&mut read).is_pending());
    store.transaction(|| {
        std::thread::spawn(move || drop(read)).join().unwrap();
        store.stream("s").append([("f", "v")])
    })?;
    assert_eq!(group.consumer("c").read(Read::new())?.len(), 1);
    Ok(())
}

#[test]
fn a_read_that_is_dropped_once_served_leaves_its_entries_pending() -> Result<()> {
    let (_, store) = threaded(&tiny());
    let consumer = store.stream("s").create_group("g", Start::End)?.consumer("c");
    let read = consumer.submit_read(Read::new().block_forever());
    drain(&store);
    fill(&store.stream("s"), [1]);
    drop(read);
    assert_eq!(consumer.fetch(Fetch::History(StreamId::MIN), Read::new())?[0].id, id("1"));
    Ok(())
}

#[tokio::test]
async fn thousands_of_reads_wait_on_one_thread_and_time_out() -> Result<()> {
    let (_, store) = threaded(&tiny());
    let stream = store.stream("s");
    let wait = |_| tokio::spawn(stream.submit_read(Start::End, Read::new().block_forever()));
    let waiting: Vec<_> = (0..5000).map(wait).collect();
    assert_eq!(stream.submit_read(Start::End, Read::new().block(ms(5))).await?.count(), 0);
    stream.submit(|stream| stream.append([("f", "v")])).await?;
    for read in waiting {
        assert_eq!(read.await.unwrap()?.count(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_follower_misses_and_repeats_nothing_however_it_is_cancelled() -> Result<()> {
    let (_, store) = threaded(&Options::new());
    let stream = store.stream("s");
    fill(&stream, [1]);
    let mut follower = stream.follow(Start::End);
    fill(&stream, 2..=1500);
    let writer = std::thread::spawn({
        let stream = stream.clone();
        move || fill(&stream, 1501..=2000)
    });
    let mut seen = Vec::new();
    while seen.len() < 1999 {
        let next = match poll_once(follower.next()) {
            Poll::Ready(next) => next,
            Poll::Pending => follower.next().await,
        };
        seen.push(next.unwrap()?.id().ms());
    }
    assert!(seen.into_iter().eq(2..=2000));
    writer.join().unwrap();
    store.close()?;
    let mut next = || {
        futures_core::Stream::poll_next(
            Pin::new(&mut follower),
            &mut Context::from_waker(Waker::noop()),
        )
    };
    assert!(matches!(next(), Poll::Ready(Some(Err(Error::Closed)))));
    assert!(matches!(next(), Poll::Ready(None)));
    Ok(())
}

#[test]
fn closing_finishes_what_was_submitted_and_refuses_the_rest() -> Result<()> {
    let (machine, store) = threaded(&tiny());
    let resume = stall(&store);
    (0..50).for_each(|_| drop(store.stream("s").submit(|stream| stream.append([("f", "v")]))));
    drop(resume);
    store.close()?;
    assert_refused!(store.submit(Store::stream_count).wait(), Error::Closed);
    assert_eq!(machine.open(&tiny())?.stream("s").len()?, 50);
    Ok(())
}

#[test]
fn a_submitted_closure_can_panic_submit_more_or_close_the_store() -> Result<()> {
    let (_, store) = threaded(&tiny());
    assert_refused!(store.submit::<()>(|_| panic!("on purpose")).wait(), Error::InvalidArgument(_));
    assert_eq!(store.submit(|store| store.submit(Store::stream_count).wait()).wait()?, 0);
    let wait =
        |store: &Store| store.begin_read([("s", Start::End)], Read::new().block_forever()).wait();
    assert_refused!(store.submit(wait).wait(), Error::InTransaction);
    store.submit(Store::close).wait()
}

/// Keeps the store's thread busy until what it returns is dropped.
fn stall(store: &Store) -> mpsc::Sender<()> {
    let (resume, resumed) = mpsc::channel();
    drop(store.submit(move |_| Ok(resumed.recv())));
    resume
}

#[test]
fn closings_that_meet_do_not_wait_for_each_other() {
    for _ in 0..20 {
        let (machine, store) = threaded(&tiny());
        let stalled = stall(&store);
        let closings = [store.submit(Store::close), store.submit(Store::close)];
        drop(stalled);
        store.close().unwrap();
        assert!(
            closings.map(Ticket::wait).iter().all(|r| matches!(r, Ok(()) | Err(Error::Closed)))
        );
        machine.open(&tiny()).unwrap();
    }
}

#[test]
fn dropping_the_last_handle_finishes_what_was_submitted_and_closes() -> Result<()> {
    let (machine, store) = threaded(&tiny());
    let (running, is_running) = mpsc::channel();
    drop(store.submit(move |store| {
        let _handle = store.stream("its own");
        running.send(()).unwrap();
        std::thread::sleep(ms(20));
        Ok(())
    }));
    is_running.recv().unwrap();
    (0..50).for_each(|_| drop(store.batch().append(&store.stream("s"), [("f", "v")]).submit()));
    drop(store);
    assert_eq!(machine.open(&tiny())?.stream("s").len()?, 50);
    Ok(())
}

#[tokio::test]
async fn a_read_that_is_still_queued_misses_no_append_and_takes_nothing_once_dropped() -> Result<()>
{
    let (_, store) = threaded(&tiny());
    let (stream, stalled) = (store.stream("s"), stall(&store));
    let group = stream.create_group("g", Start::End)?;
    let read = stream.submit_read(Start::End, Read::new());
    drop(group.consumer("gone").submit_read(Read::new().no_ack()));
    fill(&stream, [1]);
    drop(stalled);
    assert_eq!(read.await?.count(), 1);
    drain(&store);
    assert_eq!(group.info()?.backlog, 1);
    Ok(())
}

#[test]
fn a_follower_refuses_to_wait_inside_a_transaction() {
    let (_, store) = threaded(&tiny());
    let polled = store.transaction(|| Ok(poll_once(store.stream("s").follow(Start::End).next())));
    assert!(matches!(polled, Ok(Poll::Ready(Some(Err(Error::InTransaction))))));
}

#[test]
fn a_bounded_submit_queue_refuses_what_does_not_fit_and_makes_the_rest() -> Result<()> {
    let (_, store) = crate::open(&Options::new().max_submitted(2));
    sim::queue_submitted_calls(&store);
    let submit = || store.stream("s").submit(|stream| stream.append([("f", "v")]));
    let queued = [submit(), submit()];
    crate::assert_refused!(submit().wait(), Error::QueueFull);
    sim::step(&store, sim::BackgroundTask::Errands)?;
    let later = submit();
    sim::step(&store, sim::BackgroundTask::Errands)?;
    queued.into_iter().chain([later]).try_for_each(|ticket| ticket.wait().map(drop))?;
    assert_eq!(store.stream("s").len()?, 3);
    Ok(())
}

//! Reads that wait. `begin_read` registers before it returns, so no test depends on timing.

use crate::common::*;
use crate::{assert_refused, open};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

type GroupTicket = Ticket<Vec<(Name, Vec<Delivery>)>>;

fn wait_as(store: &Store, consumer: &str, options: Read) -> GroupTicket {
    store.begin_read_group("g", consumer, [("s", Fetch::New)], options.block_forever())
}

/// What the read has been given so far.
fn given(ticket: GroupTicket) -> Result<Vec<StreamId>> {
    ticket.stop_waiting();
    Ok(ticket.wait()?.iter().flat_map(|(_, rows)| rows).map(|row| row.id).collect())
}

fn seen(ticket: Ticket<Vec<(Name, Range)>>) -> Result<Vec<String>> {
    ticket.stop_waiting();
    let entries = |(name, range): (Name, Range)| {
        range.map(move |entry| Ok(format!("{name} {}", entry?.id())))
    };
    ticket.wait()?.into_iter().flat_map(entries).collect()
}

fn with_group() -> (Machine, Store, Group) {
    let (machine, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::End).unwrap();
    (machine, store, group)
}

#[test]
fn every_plain_reader_gets_an_entry_from_any_of_its_streams() -> Result<()> {
    let (_, store) = open(&tiny());
    fill(&store.stream("a"), [1]);
    let wait =
        || store.begin_read([("a", Start::End), ("b", Start::End)], Read::new().block_forever());
    let (first, second) = (wait(), wait());
    fill(&store.stream("b"), [5, 6]);
    assert_eq!(seen(first)?, ["b 5-0"]);
    assert_eq!(seen(second)?, ["b 5-0"]);
    Ok(())
}

#[test]
fn a_woken_reader_sees_a_transaction_only_as_a_whole() -> Result<()> {
    let (_, store) = open(&tiny());
    let stream = store.stream("s");
    let options = Read::new().block_forever();
    let from_end = store.begin_read([("s", Start::End)], options);
    let newest = store.begin_read([("s", ReadFrom::Newest)], options);
    store.transaction(|| stream.delete_entries([add(&stream, id("1-0"), "n 1")?]))?;
    store.transaction(|| {
        stream.append_many_with_ids([2, 3].map(|n| (StreamId::new(n, 0), [("n", "")])))
    })?;
    assert_eq!(seen(from_end)?, ["s 2-0", "s 3-0"]);
    assert_eq!(seen(newest)?, ["s 3-0"]);
    Ok(())
}

#[test]
fn a_plain_reader_keeps_its_position_when_its_stream_is_replaced() -> Result<()> {
    let (_, store) = open(&tiny());
    fill(&store.stream("s"), [5]);
    let reader = store.begin_read([("s", Start::End)], Read::new().block_forever());
    store.stream("s").delete_stream()?;
    fill(&store.stream("s"), [3]);
    fill(&store.stream("other"), [4, 6]);
    store.stream("other").rename("s")?;
    assert_eq!(seen(reader)?, ["s 6-0"]);
    Ok(())
}

#[test]
fn the_longest_waiter_in_a_group_is_served_first() -> Result<()> {
    let (_, store, group) = with_group();
    let [a, b, c, d] =
        [2, 5, 1, 1].map(|count| wait_as(&store, &count.to_string(), Read::new().count(count)));
    group.stream().append_many_with_ids([1, 2, 3].map(|n| (StreamId::new(n, 0), [("n", "")])))?;
    fill(group.stream(), [4]);
    assert_eq!([given(a)?, given(b)?, given(c)?, given(d)?], ["1 2", "3", "4", ""].map(ids));
    Ok(())
}

#[test]
fn a_read_that_was_dropped_takes_no_entry() -> Result<()> {
    let (_, store, group) = with_group();
    drop(wait_as(&store, "gone", Read::new()));
    fill(group.stream(), [1]);
    assert_eq!((group.info()?.pending, group.info()?.backlog), (0, 1));
    Ok(())
}

#[test]
fn a_group_reader_is_told_when_its_group_goes() -> Result<()> {
    let (machine, store, group) = with_group();
    let reader = wait_as(&store, "c", Read::new());
    group.delete()?;
    assert_refused!(given(reader), Error::NoSuchGroup { .. });

    group.stream().create_group("g", Start::End)?;
    let reader = wait_as(&store, "c", Read::new());
    store.transaction(|| {
        group.stream().delete_stream().and(group.stream().create_group("g", Start::End))
    })?;
    group.stream().expire_in(ms(10))?;
    assert_eq!(group.consumers()?.len(), 1, "a reader that is woken in vain is seen");
    machine.set_time(machine.now().saturating_add(ms(11)));
    step(&store, BackgroundTask::Timer)?;
    assert_refused!(given(reader), Error::NoSuchStream { .. });
    Ok(())
}

#[test]
fn moving_the_cursor_back_wakes_nobody_until_the_next_append() -> Result<()> {
    let (_, store, group) = with_group();
    fill(group.stream(), [1]);
    group.set_cursor(Start::End)?;
    let reader = wait_as(&store, "c", Read::new());
    group.set_cursor(Start::Beginning)?;
    assert_eq!(group.info()?.pending, 0);
    fill(group.stream(), [2]);
    assert_eq!(given(reader)?, ids("1 2"));

    // A release wakes it too, as in Redis, though it claims nothing.
    let reader = wait_as(&store, "c", Read::new());
    group.set_cursor(id("1"))?;
    group.nack(ids("1"), Nack::fail())?;
    assert_eq!(given(reader)?, ids("2"));
    Ok(())
}

#[test]
fn only_a_claiming_reader_wakes_for_released_and_backdated_entries() -> Result<()> {
    let (_, store, group) = with_group();
    fill(group.stream(), [1, 2]);
    group.consumer("first").read(Read::new())?;
    let plain = wait_as(&store, "plain", Read::new());
    let [one, two] = [(); 2].map(|()| wait_as(&store, "claimer", Read::new().claim(ms(60_000))));
    group.nack(ids("2"), Nack::fail())?;
    group.consumer("first").claim(ids("1"), Claim::new(ms(0)).idle(ms(60_000)))?;
    assert_eq!([given(plain)?, given(one)?, given(two)?], ["", "2", "1"].map(ids));
    Ok(())
}

#[test]
fn a_claiming_reader_wakes_when_a_later_delivery_has_been_idle_long_enough() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir)?;
    let group = store.stream("s").create_group("g", Start::End)?;
    let (first, claimer) =
        (wait_as(&store, "a", Read::new()), wait_as(&store, "b", Read::new().claim(ms(30))));
    fill(group.stream(), [1]);
    assert_eq!(given(first)?, ids("1"));
    let row = &claimer.wait()?[0].1[0];
    assert_eq!((row.id, row.prior_deliveries), (id("1"), 1));
    assert!(row.idle >= ms(30));
    Ok(())
}

#[test]
fn a_wait_ends_empty_at_its_timeout_and_never_begins_in_a_transaction() -> Result<()> {
    let (_, store, group) = with_group();
    assert_eq!(group.stream().read(Start::End, Read::new().block(ms(5)))?.count(), 0);
    let read = || group.consumer("c").read(Read::new().block_forever());
    assert_eq!(store.transaction(read)?, []);
    assert_eq!(store.pipeline(read).wait()?, []);
    Ok(())
}

#[test]
fn closing_ends_every_wait() -> Result<()> {
    let (_, store, _) = with_group();
    let reader = wait_as(&store, "c", Read::new());
    let waiting = thread::spawn(|| reader.wait());
    store.close()?;
    assert_refused!(waiting.join().unwrap(), Error::Closed);
    Ok(())
}

fn block_on<T>(mut ticket: Ticket<T>) -> Result<T> {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn an_awaited_ticket_is_durable_and_can_time_out() -> Result<()> {
    let machine = Machine::new(1);
    let store = machine.open_with_threads(&tiny())?;
    for n in 1..=20 {
        block_on(store.pipeline(|| store.stream("s").append([("n", "")])))?;
        assert_eq!(machine.after_power_cut().open(&tiny())?.stream("s").len()?, n);
    }
    assert!(block_on(store.begin_read([("s", Start::End)], Read::new().block(ms(5))))?.is_empty());
    Ok(())
}

#[test]
fn a_failure_on_a_callers_thread_ends_every_wait() -> Result<()> {
    let machine = Machine::new(1);
    let store = machine.open_with_threads(&tiny().durability(Durability::Interval(ms(1 << 40))))?;
    store.stream("s").create_group("g", Start::End)?;
    let reader = wait_as(&store, "c", Read::new());
    machine.fail_calls(machine.calls()..u64::MAX);
    assert_refused!(store.checkpoint(), Error::OutcomeUnknown(_));
    assert_refused!(reader.wait(), Error::OutcomeUnknown(_));
    Ok(())
}

#[test]
fn a_store_closes_even_if_a_waker_drops_its_last_handle() -> Result<()> {
    struct Holder(#[expect(dead_code)] Store);
    impl Wake for Holder {
        fn wake(self: Arc<Self>) {}
    }
    let machine = Machine::new(1);
    let store = machine.open_with_threads(&tiny())?;
    let mut ticket = store.pipeline(|| store.stream("s").create());
    let waker = Waker::from(Arc::new(Holder(store)));
    let _ = Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker));
    drop((ticket, waker));
    while matches!(machine.open(&tiny()), Err(Error::Locked { .. })) {
        thread::yield_now();
    }
    assert!(machine.open(&tiny())?.stream("s").exists()?);
    Ok(())
}

#[test]
fn a_store_is_free_once_a_reader_that_timed_out_has_dropped_it() -> Result<()> {
    /// Keeps the thread that ends the wait inside the store, until the reader has moved on.
    struct Linger(thread::Thread);
    impl Wake for Linger {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
            thread::sleep(ms(50));
        }
    }
    let machine = Machine::new(1);
    let mut ticket = machine
        .open_with_threads(&tiny())?
        .begin_read([("s", Start::End)], Read::new().block(ms(20)));
    let waker = Waker::from(Arc::new(Linger(thread::current())));
    while Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker)).is_pending() {
        thread::park();
    }
    drop(ticket);
    machine.open(&tiny()).map(drop)
}

#[test]
fn another_groups_delivery_does_not_wake_a_claiming_reader_whose_cursor_went_back() -> Result<()> {
    let (_, store, group) = with_group();
    fill(group.stream(), [1]);
    group.set_cursor(Start::End)?;
    let reader = wait_as(&store, "c", Read::new().claim(ms(60_000)));
    group.set_cursor(Start::Beginning)?;
    group.stream().create_group("other", Start::Beginning)?.consumer("c").read(Read::new())?;
    assert_eq!(given(reader)?, []);
    Ok(())
}

#[test]
fn a_woken_read_fetches_old_entries_on_another_thread() -> Result<()> {
    let machine = streamlog::sim::Machine::new(1);
    let store = machine.open_with_threads(&tiny())?;
    let stream = store.stream("s");
    fill(&stream, 1..=300);
    let group = stream.create_group("g", Start::End)?;
    store.checkpoint()?;
    let reader =
        store.begin_read_group("g", "c", [("s", Fetch::New)], Read::new().block(ms(10_000)));
    let (before, asked) = (machine.bytes_read(), std::sync::Arc::new(std::sync::OnceLock::new()));
    let (disk, seen) = (machine.clone(), asked.clone());
    reader.stop_waiting_if(move || {
        seen.set((disk.bytes_read(), std::thread::current().id())).is_err()
    });
    group.set_cursor(Start::Beginning)?;
    fill(&stream, 301..=301);
    assert_eq!(reader.wait()?[0].1.len(), 301);
    // It is asked once, and all has been read by then.
    let (read, thread) = asked.get().unwrap();
    assert!(
        *read == machine.bytes_read() && *read > before && *thread != std::thread::current().id()
    );
    Ok(())
}

//! The caller's wakers and predicates: they run with the store unlocked, and cannot break it.

use crate::common::*;
use crate::tasks::threaded;
use crate::{assert_refused, open};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use streamlog::*;

type GroupTicket = Ticket<Vec<(Name, Vec<Delivery>)>>;

fn wait_as(store: &Store, consumer: &str) -> GroupTicket {
    store.begin_read_group("g", consumer, [("s", Fetch::New)], Read::new().count(1).block_forever())
}

fn given(ticket: GroupTicket) -> Result<Vec<StreamId>> {
    Ok(ticket.wait()?.iter().flat_map(|(_, rows)| rows).map(|row| row.id).collect())
}

fn on_wake<T>(ticket: &mut Ticket<T>, callback: impl Fn() + Send + Sync + 'static) -> bool {
    struct Call<F>(F);
    impl<F: Fn() + Send + Sync + 'static> Wake for Call<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    let waker = Waker::from(Arc::new(Call(callback)));
    Pin::new(ticket).poll(&mut Context::from_waker(&waker)).is_pending()
}

fn fill_in_one_commit(store: &Store, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
    store.transaction(|| {
        fill(&store.stream("s"), numbers);
        Ok(())
    })
}

/// Never returns if the calling thread has the store locked.
fn append_from_another_thread(store: &Store) {
    thread::scope(|scope| {
        drop(scope.spawn(|| store.stream("other").append([("f", "v")]).unwrap()))
    });
}

#[test]
fn a_waker_or_a_predicate_that_panics_harms_only_its_own_read() -> Result<()> {
    let (_, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::End)?;
    let plain = store.begin_read([("s", Start::End)], Read::new().block_forever());
    let [asked, mut woken, last] = ["a", "b", "c"].map(|name| wait_as(&store, name));
    plain.stop_waiting_if(|| panic!("on purpose"));
    asked.stop_waiting_if(|| panic!("on purpose"));
    assert!(on_wake(&mut woken, || panic!("on purpose")));
    fill_in_one_commit(&store, 1..=2)?;
    assert_refused!(plain.wait(), Error::InvalidArgument(_));
    assert_refused!(given(asked), Error::InvalidArgument(_));
    assert_eq!([given(woken)?, given(last)?], [ids("1"), ids("2")]);
    assert_eq!(group.info()?.pending, 2);
    store.close()
}

#[test]
fn a_waker_that_panics_after_a_sync_harms_nobody() -> Result<()> {
    let (machine, store) = threaded(&tiny());
    let (stream, woken) = (store.stream("s"), Arc::new(AtomicUsize::new(0)));
    let mut ticket = store.pipeline(|| stream.append([("f", "v")]));
    let count = Arc::clone(&woken);
    // The disk takes no call while a file is being edited, so the sync comes after the poll.
    let panic = move || panic!("on purpose, {}", count.fetch_add(1, SeqCst));
    assert!(machine.edit_file("checkpoint", |_| on_wake(&mut ticket, panic)).unwrap());
    eventually(|| woken.load(SeqCst) == 1);
    stream.append([("f", "v")])?;
    store.close()
}

#[test]
fn wakers_and_predicates_find_the_store_unlocked() -> Result<()> {
    let (_, store) = open(&tiny());
    store.stream("s").create_group("g", Start::End)?;
    let (mut ticket, [first, second]) = (wait_as(&store, "c"), [store.clone(), store.clone()]);
    assert!(on_wake(&mut ticket, move || append_from_another_thread(&first)));
    ticket.stop_waiting_if(move || {
        append_from_another_thread(&second);
        second.stream("s").len().unwrap() == 0
    });
    fill_in_one_commit(&store, [1])?;
    assert_eq!((given(ticket)?, store.stream("other").len()?), (ids("1"), 2));
    Ok(())
}

#[test]
fn reads_with_predicates_are_served_in_turn_and_asked_only_when_it_comes() -> Result<()> {
    let (_, store) = open(&tiny());
    store.stream("s").create_group("g", Start::End)?;
    let (asked, questions) = mpsc::channel();
    let tickets = ["gone", "a", "b", "c"].map(|name| {
        let (ticket, asked) = (wait_as(&store, name), asked.clone());
        ticket.stop_waiting_if(move || asked.send(name).is_ok() && name == "gone");
        ticket
    });
    fill_in_one_commit(&store, 1..=2)?;
    assert_eq!(Vec::from_iter(questions.try_iter()), ["gone", "a", "b"]);
    tickets[3].stop_waiting();
    assert_eq!(tickets.map(|ticket| given(ticket).unwrap()), ["", "1", "2", ""].map(ids));
    Ok(())
}

#[test]
fn predicates_that_use_the_store_keep_their_order_and_its_durability() -> Result<()> {
    let (machine, store) = open(&tiny());
    store.stream("s").create_group("g", Start::End)?;
    let tickets = ["a", "b", "c"].map(|name| {
        let (ticket, log, machine) = (wait_as(&store, name), store.stream("log"), machine.clone());
        ticket.stop_waiting_if(move || {
            let id = log.append([("asked", name)]).unwrap();
            let after_cut = machine.after_power_cut().open(&tiny()).unwrap();
            after_cut.stream("log").get(id).unwrap().is_none()
        });
        ticket
    });
    fill_in_one_commit(&store, [1])?;
    tickets.iter().for_each(Ticket::stop_waiting);
    assert_eq!(tickets.map(|ticket| given(ticket).unwrap()), ["1", "", ""].map(ids));
    assert_eq!(store.stream("log").len()?, 1);
    Ok(())
}

#[test]
fn a_predicate_that_hangs_does_not_strand_the_reads_behind_it() -> Result<()> {
    let (_, store) = threaded(&tiny());
    store.stream("s").create_group("g", Start::End)?;
    let ([slow, next], (resume, resumed)) =
        (["a", "b"].map(|name| wait_as(&store, name)), mpsc::channel::<()>());
    slow.stop_waiting_if(move || resumed.recv().is_ok());
    thread::scope(|scope| {
        scope.spawn(|| fill_in_one_commit(&store, 1..=2).unwrap());
        assert_eq!(given(next).unwrap(), ids("1"));
        drop(resume);
    });
    assert_eq!(given(slow)?, ids("2"));
    Ok(())
}

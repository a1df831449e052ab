//! Memory, counted by the allocator. The stores have no threads, so all of it is this thread's.

use allocation_counter::measure;
use streamlog::sim::Machine;
use streamlog::*;

fn open() -> Store {
    Machine::new(1).open(&Options::new()).unwrap()
}

/// All the bytes that a transaction of `count` calls allocates.
fn allocated(count: u64, call: impl Fn(&Stream) -> Result<()>) -> u64 {
    let store = open();
    let stream = store.stream("s");
    let calls = || store.transaction(|| (0..count).try_for_each(|_| call(&stream)));
    // The ticket is dropped, so the simulated disk keeps no copy.
    measure(|| drop(store.pipeline(|| calls().inspect_err(|error| panic!("{error}"))))).bytes_total
}

#[test]
fn a_transaction_of_appends_and_ranges_is_linear() {
    let ranges = std::cell::RefCell::new(Vec::new());
    let call = |stream: &Stream| {
        stream.append([("f", [0; 4096])])?;
        ranges.borrow_mut().push(stream.range(..)?);
        Ok(())
    };
    assert!(allocated(4000, call) < 15 * allocated(400, call));
}

#[test]
fn a_transaction_of_appends_that_trim_is_linear() {
    let trim = Append::new().trim(Trim::min_id(StreamId::new(1, 0)));
    let call = |stream: &Stream| stream.append_with([("f", [0; 1000])], trim.clone()).map(drop);
    assert!(allocated(20_000, call) < 15 * allocated(2000, call));
}

/// What deleting all streams gives back, for each of `count`.
fn held(store: Store, count: i64) -> i64 {
    store.checkpoint().unwrap();
    -measure(|| drop(store.delete_all())).bytes_current / count
}

#[test]
fn a_stream_of_one_entry_takes_little() {
    let store = open();
    let append = |n| store.stream(format!("device-{n}")).append([("f", [0; 100])]).map(drop);
    store.transaction(|| (0..20_000).try_for_each(append)).unwrap();
    let bytes = held(store, 20_000);
    assert!((200..450).contains(&bytes), "{bytes}");
}

#[test]
fn an_entry_that_is_delivered_alone_takes_little() {
    let store = open();
    store.stream("s").append_many([[("f", "v")]; 20_000]).unwrap();
    let group = store.stream("s").create_group("g", Start::Beginning).unwrap();
    let read = |n| group.consumer(format!("{}", n % 50)).read(Read::new().count(1)).map(drop);
    store.pipeline(|| (0..20_000).try_for_each(read)).wait().unwrap();
    let bytes = held(store, 20_000);
    assert!((16..80).contains(&bytes), "{bytes}");
}

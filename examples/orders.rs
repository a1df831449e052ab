//! A million orders, two consumer groups, a killed worker, and a trim.
//!
//! Run it with `cargo run --release --example orders`. Everything is synced as it is committed.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};
use streamlog::{AutoClaim, Entry, Group, Read, Start, Store, StreamId, Trim};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ORDERS: u64 = 1_000_000;
const BATCH: usize = 1000;
const KILL_AFTER: u64 = 400_000;
const KEEP: u64 = 10_000;

fn price(order: u64) -> u64 {
    500 + order * 7919 % 20_000
}

fn main() -> Result<()> {
    if let Some(dir) = env::args_os().nth(1) {
        return doomed_worker(dir.as_ref());
    }
    let dir = tempfile::tempdir()?;
    let dir = dir.path();
    let expected: u64 = (0..ORDERS).map(price).sum();

    let keep_from = place_orders(dir)?;
    kill_a_worker(dir)?;

    let start = Instant::now();
    let store = Store::open(dir)?;
    let orders = store.stream("orders");
    let billing = orders.group("billing");
    let left = billing.info()?;
    println!(
        "reopened in {:.0?}: billing has {} orders pending and {} unread",
        start.elapsed(),
        left.pending,
        left.backlog
    );
    let reclaimed = reclaim(&store, &billing)?;
    println!("reclaimed and billed the {reclaimed} orders that the dead worker held");
    assert!(reclaimed > 0 && reclaimed == left.pending);

    let audited = thread::scope(|scope| {
        let audit = scope.spawn(|| audit(&store));
        finish_billing(&store, &billing)?;
        audit.join().expect("the audit panicked")
    })?;
    let invoices = store.stream("invoices").range(..)?.collect::<streamlog::Result<Vec<_>>>()?;
    let billed = (sum(&invoices, "orders")?, sum(&invoices, "cents")?);
    assert_eq!(billed, (ORDERS, expected), "every order is billed exactly once");
    assert_eq!(audited, billed);
    assert!(orders.groups()?.iter().all(|group| group.pending == 0 && group.backlog == 0));
    println!("billing and audit agree: {ORDERS} orders, {expected} cents, each billed once");

    store.checkpoint()?;
    let before = disk_use(dir)?;
    let trimmed = orders.trim(Trim::min_id(keep_from))?;
    // The background would do this in a moment.
    store.checkpoint()?;
    let after = disk_use(dir)?;
    println!(
        "trimmed {trimmed} orders by MINID: {} MB on disk, from {} MB",
        after / 1_000_000,
        before / 1_000_000
    );
    assert_eq!((trimmed, orders.len()?), (ORDERS - KEEP, KEEP));
    assert!(after < before / 3);
    Ok(store.close()?)
}

/// Returns the ID of the first order that the trim is to keep.
fn place_orders(dir: &Path) -> Result<StreamId> {
    let store = Store::open(dir)?;
    let orders = store.stream("orders");
    orders.create_group("billing", Start::Beginning)?;
    let order = |n: u64| {
        let customer = format!("customer-{:05}", n * 31 % 50_000);
        [("order_id", n.to_string()), ("customer", customer), ("cents", price(n).to_string())]
    };
    let (start, mut keep_from) = (Instant::now(), StreamId::MIN);
    for first in (0..ORDERS).step_by(BATCH) {
        let ids = orders.append_many((first..).take(BATCH).map(order))?;
        if first == ORDERS - KEEP {
            keep_from = ids[0];
        }
    }
    report("appended", ORDERS, start);
    // One process has a store open at a time.
    store.close()?;
    Ok(keep_from)
}

fn kill_a_worker(dir: &Path) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    let mut worker = command.arg(dir).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let start = Instant::now();
    let mut progress = BufReader::new(worker.stdout.take().ok_or("no pipe")?).lines();
    let mut billed = 0;
    while billed < KILL_AFTER {
        billed = progress.next().ok_or("the worker ended by itself")??.parse()?;
    }
    worker.kill()?;
    worker.wait()?;
    report("a worker process billed", billed, start);
    println!("killed it in mid-work");
    Ok(())
}

/// The child process. It reads a batch ahead, so it always holds orders that it has not billed.
fn doomed_worker(dir: &Path) -> Result<()> {
    let store = Store::open(dir)?;
    let billing = store.stream("orders").group("billing");
    let worker = billing.consumer("worker-1");
    let (mut current, mut billed) = (worker.read(Read::new().count(BATCH))?, 0);
    loop {
        let next = worker.read(Read::new().count(BATCH))?;
        if next.is_empty() {
            // It outran the parent, so it waits for the kill with its last batch.
            std::io::stdin().read_line(&mut String::new())?;
            return Ok(());
        }
        billed += bill(&store, &billing, &current)?;
        println!("{billed}");
        current = next;
    }
}

/// Writes the invoice and acknowledges its orders in one commit, so a crash can neither lose an
/// order nor bill it twice.
fn bill(store: &Store, billing: &Group, orders: &[Entry]) -> Result<u64> {
    let invoice =
        [("orders", orders.len().to_string()), ("cents", sum(orders, "cents")?.to_string())];
    let mut batch = store.batch();
    batch.append(&store.stream("invoices"), invoice).ack(billing, orders.iter().map(Entry::id));
    Ok(batch.commit()?.acked)
}

fn reclaim(store: &Store, billing: &Group) -> Result<u64> {
    let rescuer = billing.consumer("worker-2");
    let (mut next, mut reclaimed) = (Some(StreamId::MIN), 0);
    while let Some(start) = next {
        // The old worker is known to be dead, so there is no idle time to wait out.
        let found = rescuer.auto_claim(AutoClaim::new(Duration::ZERO).start(start).count(BATCH))?;
        reclaimed += bill(store, billing, &found.claimed)?;
        next = found.next;
    }
    Ok(reclaimed)
}

fn finish_billing(store: &Store, billing: &Group) -> Result<()> {
    let (start, mut billed) = (Instant::now(), 0);
    let worker = billing.consumer("worker-2");
    while let orders @ [_, ..] = &worker.read(Read::new().count(BATCH))?[..] {
        billed += bill(store, billing, orders)?;
    }
    report("billing worked through", billed, start);
    Ok(())
}

/// Replays the whole stream as a group of its own. Returns the orders and the cents that it saw.
fn audit(store: &Store) -> Result<(u64, u64)> {
    let audit = store.stream("orders").create_group("audit", Start::Beginning)?;
    let auditor = audit.consumer("auditor");
    let (start, mut count, mut cents) = (Instant::now(), 0, 0);
    while let orders @ [_, ..] = &auditor.read(Read::new().count(BATCH))?[..] {
        cents += sum(orders, "cents")?;
        count += audit.ack(orders.iter().map(Entry::id))?;
    }
    report("meanwhile audit replayed", count, start);
    Ok((count, cents))
}

fn sum(entries: &[Entry], field: &str) -> Result<u64> {
    entries
        .iter()
        .map(|entry| Ok(entry.get_str(field).ok_or("no such field")?.parse::<u64>()?))
        .sum()
}

fn report(what: &str, orders: u64, start: Instant) {
    let seconds = start.elapsed().as_secs_f64();
    println!("{what} {orders} orders in {seconds:.2} s ({:.0} a second)", orders as f64 / seconds);
}

fn disk_use(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| disk_use(&entry?.path())).sum()
}

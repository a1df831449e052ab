//! The behaviour that streamlog exists for. Every expected value is Redis 8.8's reply.

mod common;

use common::{add, all, id, ids, ms, show, shown, tiny};
use streamlog::CounterConflict::{BelowGivenMaxDeleted, BelowNewestEntry, FewerThanLength};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

/// A store whose power can be cut.
struct Site {
    machine: Machine,
    options: Options,
    store: Store,
    checkpoints: bool,
}

impl Site {
    fn crash(&mut self) -> Result<()> {
        if self.checkpoints {
            step(&self.store, BackgroundTask::Checkpoint)?;
        }
        self.machine = self.machine.after_power_cut();
        self.store = self.machine.open(&self.options)?;
        Ok(())
    }

    fn stream(&self, name: &str) -> Stream {
        self.store.stream(name)
    }
}

/// Runs a scenario so that it recovers from the journal, from a checkpoint, and from segments.
fn run(scenario: fn(&mut Site) -> Result<()>) {
    for seed in 0..24 {
        let machine = Machine::new(seed);
        let options =
            if seed % 3 == 0 { Options::new() } else { tiny().block_size(64).tail_budget(0) };
        let store = machine.open(&options).unwrap();
        scenario(&mut Site { machine, options, store, checkpoints: seed % 2 == 0 }).unwrap();
    }
}

/// Length, last-generated-id, max-deleted-id, entries-added, groups, first entry and last entry.
fn stream_info(stream: &Stream) -> Result<String> {
    let info = stream.info()?;
    let IdempotencyInfo { duration, max_keys, producers, keys, keys_added, duplicates, .. } =
        info.idempotency;
    assert_eq!((duration.as_secs(), max_keys), (100, 100));
    assert_eq!([producers, keys, keys_added, duplicates], [0; 4]);
    let [first, last] = [info.first_entry, info.last_entry].map(|entry| show(&entry.unwrap()));
    let StreamInfo { len, last_id, max_deleted_id, entries_added, groups, .. } = info;
    Ok(format!("{len} {last_id} {max_deleted_id} {entries_added} {groups} [{first}] [{last}]"))
}

/// Name, consumers, pending, last-delivered-id, entries-read and lag.
fn groups(stream: &Stream) -> Result<Vec<String>> {
    let show = |GroupInfo { name, consumers, pending, cursor, entries_read, lag, .. }| {
        format!("{name} {consumers} {pending} {cursor} {entries_read:?} {lag}")
    };
    Ok(stream.groups()?.into_iter().map(show).collect())
}

fn pending(group: &Group) -> Result<String> {
    let PendingSummary { count, bounds, consumers, .. } = group.pending_summary()?;
    Ok(format!("{count} {:?} {consumers:?}", bounds.unwrap()))
}

fn read(group: &Group, consumer: &str, options: Read) -> Result<Vec<String>> {
    Ok(shown(&group.consumer(consumer).read(options)?))
}

fn history(group: &Group, consumer: &str, options: Read) -> Result<Vec<String>> {
    let rows = group.consumer(consumer).fetch(Fetch::History(StreamId::MIN), options)?;
    Ok(rows.iter().map(|row| row.entry.as_ref().map_or(format!("{} nil", row.id), show)).collect())
}

fn first(count: usize, stream: &Stream) -> Result<Vec<String>> {
    stream.range(..)?.take(count).map(|entry| Ok(show(&entry?))).collect()
}

#[test]
fn setting_the_counters_never_moves_an_entry() {
    run(|site| {
        let orders = site.stream("orders");
        assert_eq!(add(&orders, id("1710000000000-1"), "order_id 1000")?, id("1710000000000-1"));
        assert_eq!(add(&orders, id("1710000000000-3"), "order_id 1001")?, id("1710000000000-3"));
        let below = Counters::new(id("1710000000000-2"));
        assert_refused!(orders.set_counters(below), Error::Counters(BelowNewestEntry));
        let ahead = Counters::new(id("1710000000500-0"));
        assert_refused!(
            orders.set_counters(ahead.entries_added(1)),
            Error::Counters(FewerThanLength)
        );
        let deleted_later = ahead.max_deleted_id(id("1710000000600-0"));
        assert_refused!(orders.set_counters(deleted_later), Error::Counters(BelowGivenMaxDeleted));
        orders.set_counters(ahead.entries_added(7).max_deleted_id(id("1710000000000-2")))?;

        site.crash()?;
        let orders = site.stream("orders");
        let [oldest, newest] = ["1710000000000-1 order_id 1000", "1710000000000-3 order_id 1001"];
        assert_eq!(first(10, &orders)?, [oldest, newest]);
        let expected = format!("2 1710000000500-0 1710000000000-2 7 0 [{oldest}] [{newest}]");
        assert_eq!(stream_info(&orders)?, expected);
        assert_refused!(
            add(&orders, id("1710000000400-0"), "order_id 1002"),
            Error::IdTooSmall { .. }
        );
        let correction = id("1710000001000-0");
        let fields = "order_id 1001 correction true replaces 1710000000000-3";
        assert_eq!(add(&orders, correction, fields)?, correction);
        assert_eq!(orders.delete_entries([correction])?, 1);

        // A deleted ID cannot be used again, even when it was the newest.
        site.crash()?;
        let orders = site.stream("orders");
        assert_refused!(add(&orders, correction, "order_id 1001"), Error::IdTooSmall { .. });
        let expected = format!("2 1710000001000-0 1710000001000-0 8 0 [{oldest}] [{newest}]");
        assert_eq!(stream_info(&orders)?, expected);

        // With the top ID ahead of the clock, automatic IDs keep its time and count up.
        assert_eq!(add(&orders, id("99999999999999-5"), "order_id 1003")?, id("99999999999999-5"));
        assert_eq!(orders.append([("order_id", "1004")])?, id("99999999999999-6"));
        assert_eq!(orders.trim(Trim::max_len(0))?, 4);

        site.crash()?;
        assert_eq!(site.stream("orders").append([("order_id", "1005")])?, id("99999999999999-7"));
        Ok(())
    });
}

#[test]
fn moving_a_cursor_leaves_the_pending_entries_alone() {
    run(|site| {
        let jobs = site.stream("jobs");
        for n in 1..=4 {
            assert_eq!(add(&jobs, StreamId::new(n, 0), &format!("n {n}"))?, StreamId::new(n, 0));
        }
        let workers = jobs.create_group_existing_only("workers", id("0-0"))?;
        assert_eq!(read(&workers, "old", Read::new().count(2))?, ["1-0 n 1", "2-0 n 2"]);
        workers.set_cursor(Start::After(id("3-0")).entries_read(3))?;

        site.crash()?;
        let workers = site.stream("jobs").group("workers");
        assert_eq!(groups(workers.stream())?, ["workers 1 2 3-0 Some(3) 1"]);
        assert_eq!(read(&workers, "new", Read::new().count(20))?, ["4-0 n 4"]);
        assert_eq!(pending(&workers)?, r#"3 (1-0, 4-0) [("new", 1), ("old", 2)]"#);
        assert_eq!(history(&workers, "old", Read::new())?, ["1-0 n 1", "2-0 n 2"]);
        assert_eq!(workers.ack(ids("1-0"))?, 1);
        assert_eq!(workers.consumer("new").claim_ids(ids("2-0"), Claim::new(ms(0)))?, ids("2-0"));

        site.crash()?;
        let jobs = site.stream("jobs");
        let workers = jobs.group("workers");
        let one = AutoClaim::new(ms(0)).start(id("0-0")).count(1);
        let rescued = workers.consumer("rescuer").auto_claim(one)?;
        assert_eq!((rescued.next, &rescued.removed), (Some(id("4-0")), &vec![]));
        assert_eq!(shown(&rescued.claimed), ["2-0 n 2"]);
        let consumers =
            workers.consumers()?.into_iter().map(|c| format!("{} {}", c.name, c.pending));
        assert_eq!(consumers.collect::<Vec<_>>(), ["new 1", "old 0", "rescuer 1"]);

        // The end is the tail at that moment; later entries are still delivered.
        workers.set_cursor(Start::End)?;
        assert_eq!(add(&jobs, id("5-0"), "n 5")?, id("5-0"));
        assert_eq!(read(&workers, "new", Read::new())?, ["5-0 n 5"]);
        assert_refused!(jobs.group("nobody").set_cursor(id("0-0")), Error::NoSuchGroup { .. });
        let nowhere = site.stream("nothing").group("workers");
        assert_refused!(nowhere.set_cursor(id("0-0")), Error::NoSuchStream { .. });
        Ok(())
    });
}

#[test]
fn min_id_keeps_its_threshold_and_everything_after_it() {
    run(|site| {
        let window = site.stream("window");
        let mut entries = Vec::new();
        for (n, id) in (1..).zip(ids("100-0 100-1 100-2 200-0 300-0 400-0 500-0")) {
            assert_eq!(add(&window, id, &format!("n {n}"))?, id);
            entries.push(format!("{id} n {n}"));
        }
        let fast = window.create_group_existing_only("fast", id("0-0"))?;
        let slow = window.create_group_existing_only("slow", id("0-0"))?;
        assert_eq!(read(&fast, "f", Read::new().count(6).no_ack())?, entries[..6]);
        assert_eq!(read(&slow, "s", Read::new().count(5))?, entries[..5]);
        assert_eq!(window.trim(Trim::min_id(id("100-1")))?, 1);
        // Redis's syntax error for an exact trim with a limit has no counterpart: the types offer
        // a limit only on an approximate trim, which may remove fewer entries, never more.
        assert_eq!(window.trim(Trim::min_id(id("100-1")).approximate_up_to(1000))?, 0);

        site.crash()?;
        let window = site.stream("window");
        let slow = window.group("slow");
        assert_eq!(first(3, &window)?, entries[1..4]);
        assert_eq!(history(&slow, "s", Read::new().count(2))?, ["100-0 nil", "100-1 n 2"]);
        assert_eq!(window.trim(Trim::min_id(id("100-2")).refs(Refs::Delete))?, 1);
        assert_eq!(pending(&slow)?, r#"4 (100-0, 300-0) [("s", 4)]"#);
        assert_eq!(slow.ack(ids("100-2 300-0"))?, 2);
        assert_eq!(window.trim(Trim::min_id(id("600-0")).refs(Refs::Acked))?, 2);

        site.crash()?;
        let window = site.stream("window");
        assert_eq!(shown(&all(&window)?), ["200-0 n 4", "400-0 n 6", "500-0 n 7"]);
        assert_eq!(stream_info(&window)?, "3 500-0 0-0 7 2 [200-0 n 4] [500-0 n 7]");
        Ok(())
    });
}

#[test]
fn groups_replay_the_same_events_independently() {
    run(|site| {
        let events = site.stream("app:events");
        let [created, paid] = ["1-0 type created", "2-0 type paid"];
        let billing = events.create_group("billing", Start::End)?;
        assert_eq!(add(&events, id("1-0"), "type created")?, id("1-0"));
        assert_eq!(add(&events, id("2-0"), "type paid")?, id("2-0"));
        let late = events.create_group("late", Start::End)?;
        let audit = events.create_group("audit", id("0-0"))?;
        assert_refused!(
            events.create_group_existing_only("audit", id("0-0")),
            Error::GroupExists { .. }
        );
        assert_eq!(read(&billing, "worker-1", Read::new().count(1))?, [created]);
        assert_eq!(read(&billing, "worker-2", Read::new().count(1))?, [paid]);
        assert_eq!(read(&late, "worker-1", Read::new())?, [""; 0]);
        assert_eq!(read(&audit, "replay", Read::new().count(100))?, [created, paid]);
        assert_eq!(audit.ack(ids("1-0"))?, 1);
        audit.set_cursor(id("0-0"))?;

        site.crash()?;
        let events = site.stream("app:events");
        let audit = events.group("audit");
        let [billing_info, late_info] = ["billing 2 2 2-0 Some(2) 0", "late 1 0 2-0 None 0"];
        assert_eq!(groups(&events)?, ["audit 1 1 0-0 None 2", billing_info, late_info]);
        assert_eq!(read(&audit, "second", Read::new().count(100))?, [created, paid]);
        assert_eq!(pending(&audit)?, r#"2 (1-0, 2-0) [("second", 2)]"#);
        let both = r#"2 (1-0, 2-0) [("worker-1", 1), ("worker-2", 1)]"#;
        assert_eq!(pending(&events.group("billing"))?, both);

        // No group can replay what was trimmed.
        assert_eq!(events.trim(Trim::min_id(id("2-0")))?, 1);
        let second_audit = events.create_group_existing_only("audit-2", id("0-0"))?;
        assert_eq!(read(&second_audit, "replay", Read::new())?, [paid]);
        assert!(audit.delete()?);

        site.crash()?;
        let expected = ["audit-2 1 1 2-0 Some(2) 0", billing_info, late_info];
        assert_eq!(groups(&site.stream("app:events"))?, expected);
        Ok(())
    });
}

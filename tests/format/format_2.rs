//! The stored directories of format 2: a store, its bucket, and a cluster's node.

use crate::common::*;
use crate::fixture::{NOW, exercise};
use crate::{copy, here, write};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use streamlog::sim::{BackgroundTask, Bucket, Machine, step};
use streamlog::*;

/// All that the store holds, with what format 1 could not.
fn describe(store: &Store) -> Result<String> {
    let mut text = crate::describe(store)?;
    let mut line = |line: &dyn std::fmt::Debug| writeln!(text, "{line:?}").unwrap();
    for stream in store.stream_names()?.iter().map(|name| store.stream(name)) {
        line(&("feed", stream.name(), stream.feed()?.map(|own| Name::new(own.as_bytes()))));
        for own in stream.scheduled(1000)? {
            line(&("scheduled", own.token.to_string(), own.due.as_millis(), own.fields));
        }
        for info in stream.groups()? {
            let group = stream.group(&info.name);
            line(&("counts", info.name, info.dead, info.missed, info.is_paused));
            if let Some(rule) = group.delivery()? {
                let backoff = rule.backoff.map(|own| (own.first, own.max));
                let filter = rule.filter.map(|own| (own.field, own.values));
                line(&("delivery", rule.ack_wait, backoff, rule.order_by, filter));
            }
            for own in group.waiting(1000)? {
                line(&("waiting", own.id, own.due.map(Timestamp::as_millis), own.deliveries));
            }
        }
    }
    Ok(text)
}

fn stored(name: &str) -> PathBuf {
    here("format-2").join(name)
}

fn expected(name: &str) -> String {
    fs::read_to_string(stored(name).with_extension("txt")).unwrap()
}

/// Each file below `folder`, by its path from there.
fn files_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        match fs::read(&path) {
            Ok(bytes) => drop(files.insert(name.into(), bytes)),
            Err(_) => files.extend(
                files_in(&path).into_iter().map(|(rest, bytes)| (format!("{name}/{rest}"), bytes)),
            ),
        }
    }
    files
}

fn machine(seed: u64) -> Machine {
    let machine = Machine::new(seed);
    machine.set_time(Timestamp::from_millis(NOW + 10_000));
    machine
}

fn bucket() -> Bucket {
    let bucket = Bucket::new();
    bucket.edit(|objects| *objects = files_in(&stored("bucket")));
    bucket
}

#[test]
fn a_store_of_format_2_opens_whole_and_goes_on() -> Result<()> {
    let (machine, bucket) = (machine(2), bucket());
    files_in(&stored("store")).iter().for_each(|(path, bytes)| machine.write_file(path, bytes));
    let report = machine.verify()?;
    assert!(report.is_intact() && report.cold_entries > 0);
    for _ in 0..2 {
        let store = machine.open(&Options::new().remote(bucket.remote()))?;
        assert_eq!(describe(&store)?, expected("store"));
    }
    let store = machine.open(&Options::new().remote(bucket.remote()))?;
    // Entry 4 has the key of entry 1, which is pending.
    for group in ["old jobs", "new jobs"].map(|name| store.stream(name).group("ordered")) {
        group.resume()?;
        assert_eq!(ids_of(&group.consumer("c").read(Read::new())?), []);
        group.ack(ids("1"))?;
        assert_eq!(ids_of(&group.consumer("c").read(Read::new())?), ids("4"));
    }
    store.wait_remote(ms(0))?;
    store.close()?;
    assert!(machine.verify()?.is_intact() && bucket.remote().verify(|_| {})?.is_intact());
    Ok(())
}

#[test]
fn a_bucket_of_format_2_restores_whole_and_to_a_time() -> Result<()> {
    let bucket = bucket();
    assert!(bucket.remote().verify(|_| {})?.is_intact());
    for (at, name) in [(None, "store"), (Some(Timestamp::from_millis(NOW + 1)), "earlier")] {
        let machine = machine(3);
        machine.restore(&bucket.remote(), RestoreOptions::new().at(at).full_copy(true))?;
        assert_eq!(describe(&machine.open(&Options::new().read_only())?)?, expected(name));
    }
    Ok(())
}

#[cfg(feature = "cluster")]
#[test]
fn a_node_of_format_2_has_the_commits_that_are_only_in_its_raft_log() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    copy(&stored("node"), dir.path());
    assert_eq!(Options::new().read_only().open(&dir)?.stream_names()?, [Name::new("founded")]);
    cluster::recover(&dir)?;
    assert_eq!(describe(&Store::open(&dir)?)?, expected("node"));
    Ok(())
}

/// Leaves a stream called `name`, through every effect that format 1 lacks.
fn exercise_queue(store: &Store, name: &str) -> Result<()> {
    let (jobs, day) = (store.stream(name), ms(24 * 3600 * 1000));
    store.stream(format!("feed of {name}")).set_feed(Pattern::new(name))?;
    for (n, fields) in (1..).zip(["key a", "key b", "key c", "key a", "key other"]) {
        add(&jobs, StreamId::new(n, 0), fields)?;
    }
    let group = jobs.create_group("ordered", Start::Beginning)?;
    let rule = DeliveryRule::new().ack_wait(day).backoff(day, 2 * day).order_by("key");
    group.set_delivery(rule.filter("key", ["a", "b", "c"]))?;
    group.set_dead_letter(DeadLetter::new(3, "dead"))?;
    let consumer = group.consumer("c");
    consumer.read(Read::new())?;
    consumer.nack(ids("2"), Nack::fail())?;
    consumer.reject(id("3"), "a reason")?;
    group.pause()?;
    jobs.unschedule(jobs.schedule_in(day, [("never", "due")])?)?;
    jobs.schedule_in(day, [("due", "tomorrow")])?;

    let overtaken = store.stream(format!("overtaken {name}"));
    overtaken.create_group("behind", Start::Beginning)?;
    overtaken.append_many([[("a", "run")]; 9])?;
    overtaken.trim(Trim::max_len(4)).map(drop)
}

fn make_store_and_bucket() -> Result<()> {
    use BackgroundTask::{Checkpoint, Flush, Ship, Upload};
    let (machine, bucket) = (Machine::new(1), Bucket::new());
    machine.set_time(Timestamp::from_millis(NOW));
    let options = Options::new().block_size(128).segment_size(32 << 10).journal_size(64 << 10);
    let options = options.tail_budget(1 << 10).share_segments_above(4);
    let options = options.remote(bucket.remote().local_bytes(40 << 10));
    let store = machine.open(&options)?;
    exercise(&machine, &store, "old")?;
    exercise_queue(&store, "old jobs")?;
    // Segments with paged indexes, of which the oldest become cold, and shared ones.
    fill(&store.stream("large"), 1..=9000);
    (0..12).for_each(|n| fill(&store.stream(format!("small {n}")), 1..=20));
    store.checkpoint()?;
    [Ship, Upload].into_iter().try_for_each(|job| step(&store, job))?;
    store.wait_remote(ms(0))?;
    store.close()?;

    // A second writer, with blocks that are compressed and stamped. Its commits are in the journal and the log only.
    machine.set_time(Timestamp::from_millis(NOW + 9000));
    let store = machine
        .open(&options.compression(Compression::Lz4).durability(Durability::Interval(ms(1000))))?;
    write(&stored("earlier.txt"), describe(&store)?.as_bytes());
    store.stream("large").append_many([[("compressed", [b'c'; 100])]; 20])?;
    [Flush, Checkpoint, Upload].into_iter().try_for_each(|job| step(&store, job))?;
    exercise_queue(&store, "new jobs")?;
    store.wait_remote(ms(0))?;
    write(&stored("store.txt"), describe(&store)?.as_bytes());
    for (path, _) in machine.files().into_iter().filter(|(path, _)| !path.ends_with("reserve")) {
        write(
            &stored("store").join(&path),
            &machine.edit_file(path, |bytes| bytes.clone()).unwrap(),
        );
    }
    bucket.edit(|objects| {
        objects.iter().for_each(|(name, bytes)| write(&stored("bucket").join(name), bytes))
    });
    Ok(())
}

/// A node whose store is as it was at the founding, and whose log has each kind of entry since.
#[cfg(feature = "cluster")]
#[tokio::main(flavor = "current_thread")]
async fn make_node() -> std::result::Result<(), Box<dyn std::error::Error>> {
    use cluster::{ClusterOptions, Node};
    let scratch = tempfile::tempdir()?;
    let [dir, founding, other] = ["1", "founding", "2"].map(|name| scratch.path().join(name));
    let options = Options::new().journal_size(4096);
    fill(&options.open(&dir)?.stream("founded"), 1..=3);
    copy(&dir, &founding);
    let (nodes, secret) =
        ([(1, "127.0.0.1:7001"), (2, "127.0.0.1:7002")], "a secret that is made up");
    let node = Node::start(&dir, options.clone(), ClusterOptions::new(1, [nodes[0]], secret))?;
    let _other = Node::start(&other, options, ClusterOptions::new(2, nodes, secret))?;
    eventually(|| node.store().stream("replicated").create().is_ok());
    node.add(2, nodes[1].1).await?;
    fill(&node.store().stream("replicated"), 1..=3);
    // A proposal of two parts.
    node.store().stream("doomed").append([("zeros", vec![0; 1 << 20])])?;
    node.store().stream("doomed").delete_stream()?;
    node.remove(2).await?;
    write(&stored("node.txt"), describe(&node.store())?.as_bytes());
    node.close()?;
    copy(&founding, &stored("node"));
    Options::new().read_only().open(dir.join("raft/log"))?.backup(stored("node/raft/log"))?;
    Ok(fs::remove_file(stored("node/reserve"))?)
}

#[test]
#[ignore = "makes the fixture, which a released format must never have again"]
fn make() {
    assert!(!here("format-2").exists());
    make_store_and_bucket().unwrap();
    #[cfg(feature = "cluster")]
    make_node().unwrap();
}

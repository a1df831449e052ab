//! What a store tells of itself.

use crate::common::*;
use crate::{files, flip, open};
use streamlog::*;

#[test]
fn stats_give_each_streams_bounds_and_each_groups_lag() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    machine.set_time(Timestamp::from_millis(500));
    fill(&stream, 1..=100);
    let group = stream.create_group("g", Start::Beginning)?;
    group.consumer("c").read(Read::new().count(4))?;
    store.batch().ack(&group, ids("1")).delete_entries(&stream, ids("1 100")).commit()?;
    group.nack(ids("2"), Nack::fail())?;
    store.checkpoint()?;
    machine.set_time(Timestamp::from_millis(530));
    let stats = store.stats()?;
    assert_eq!(stats.streams, [stream.stats()?]);
    let (stream, group) = (&stats.streams[0], &stats.streams[0].groups[0]);
    assert_eq!(
        (stream.len, stream.entries_added, stream.bounds),
        (98, 100, Some((id("2"), id("99"))))
    );
    assert_eq!((group.backlog, group.pending), (95, 3));
    assert_eq!((group.oldest_pending_age, group.longest_idle), (Some(ms(528)), Some(ms(30))));
    assert_eq!(stats.disk_bytes, files(&machine, "").iter().map(|(_, len)| len).sum::<u64>());
    Ok(())
}

#[test]
fn the_engine_counts_its_work_and_tells_when_it_has_failed() -> Result<()> {
    let (machine, store) = open(&Options::new().segment_size(64 << 10));
    let (stream, before) = (store.stream("s"), store.activity());
    store.pipeline(|| (0..3).try_for_each(|_| stream.append([("f", "v")]).map(drop))).wait()?;
    assert_eq!((store.activity().commits, store.activity().syncs - before.syncs), (3, 1));
    let ids = stream.append_many(std::iter::repeat_n([("f", [0; 100])], 1000))?;
    store.checkpoint()?;
    stream.delete_entries(&ids[1..])?;
    store.checkpoint()?;
    let done = store.activity();
    assert_eq!((done.checkpoints, done.compactions, done.has_failed), (2, 1, false));
    machine.halt_at(0);
    assert!(stream.append([("f", "v")]).is_err() && store.activity().has_failed);
    Ok(())
}

#[test]
fn a_damaged_stream_is_named_and_the_others_are_still_counted() -> Result<()> {
    let (machine, store) = open(&tiny());
    add(&store.stream("bad"), id("1"), "n spoilt")?;
    fill(&store.stream("bad"), 2..=100);
    fill(&store.stream("good"), [1]);
    store.close()?;
    flip(&machine, &files(&machine, "segments")[0].0, "spoilt");
    let stats = machine.open(&tiny())?.stats()?;
    assert!(stats.damaged[0].0 == "bad" && stats.streams[0].name == "good");
    Ok(())
}

#[test]
fn the_handles_can_be_shared_between_threads() {
    fn shared<T: Send + Sync + Clone + std::fmt::Debug + 'static>(value: T) -> T {
        std::thread::spawn(move || value).join().unwrap()
    }
    let (_, store) = open(&tiny());
    let consumer = shared(shared(shared(shared(store).stream("s")).group("g")).consumer("c"));
    assert!(matches!(shared(consumer.create().unwrap_err()), Error::NoSuchStream { .. }));
}

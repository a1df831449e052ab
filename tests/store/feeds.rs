//! Feeds, and following them.

use crate::common::*;
use crate::tasks::threaded;
use crate::{assert_refused, open};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

fn text(item: &FeedItem) -> String {
    match &item.event {
        FeedEvent::Entry { stream, number, entry, .. } => {
            format!("{stream}#{number} {}", entry.get_str("n").unwrap())
        }
        FeedEvent::Trimmed { stream, count, .. } => format!("{stream} lost {count}"),
        other => format!("{other:?}"),
    }
}

/// It also checks that going on from each item's position, as text, gives just the rest.
fn told(feed: &Stream, from: FeedPosition) -> Result<Vec<String>> {
    let items = feed.read_feed(from, usize::MAX)?;
    for (at, item) in items.iter().enumerate() {
        assert_eq!(
            feed.read_feed(item.position.to_string().parse()?, 1)?.first(),
            items.get(at + 1)
        );
    }
    Ok(items.iter().map(text).collect())
}

#[test]
fn every_way_of_appending_to_a_matching_stream_leaves_a_pointer_in_the_same_commit() -> Result<()> {
    let (machine, store) = open(&tiny().default_retention(Retention::new().max_len(0).acked()));
    let [feed, other_feed, a] = ["s-feed", "s-other", "s-a"].map(|name| store.stream(name));
    feed.set_feed(Pattern::new("s-*"))?;
    other_feed.set_feed(Pattern::new("*"))?;
    fill(&a, 1..=2);
    assert_eq!(
        show(&all(&feed)?[1]),
        "1720000000000-1 stream s-a first 2-0 last 2-0 number 3 count 1"
    );
    store
        .batch()
        .append(&store.stream("s-b"), [("n", "3")])
        .append(&store.stream("x"), [("n", "0")])
        .append(&a, [("n", "4")])
        .commit()?;
    a.schedule_in(ms(0), [("n", "5")])?;
    step(&store, BackgroundTask::Schedule)?;
    let group = a.create_group("g", Start::Beginning)?;
    group.set_dead_letter(DeadLetter::new(1, "s-dead"))?;
    group.consumer("c").reject(&group.consumer("c").read(Read::new())?[0], "")?;
    assert_refused!(
        store.transaction(|| add(&a, NewId::Auto, "n 0").and(add(&a, id("1"), "n 0"))),
        Error::IdTooSmall { .. }
    );
    feed.set_feed(None)?;
    a.append([("n", "6")])?;

    let store = machine.after_power_cut().open(&tiny())?;
    let expected = ["s-a#3 1", "s-a#3 2", "s-b#4 3", "s-a#3 4", "s-a#3 5", "s-dead#7 1"];
    assert_eq!(told(&store.stream("s-feed"), FeedPosition::START)?, expected);
    assert_eq!((store.stream("s-other").len()?, store.stream("s-feed").retention()?), (8, None));
    Ok(())
}

#[test]
fn a_follower_survives_renames_and_a_repair_and_hears_of_all_that_has_gone() -> Result<()> {
    let (machine, store) = open(&tiny());
    let [feed, a, b] = ["feed", "a", "b"].map(|name| store.stream(name));
    feed.set_feed(Pattern::new("*"))?;
    for stream in [&b, &b, &a] {
        stream.append_many(["1", "2", "3"].map(|n| [("n", n)]))?;
    }
    let within_first = feed.read_feed(FeedPosition::START, 1)?[0].position;
    a.rename("renamed")?.trim(Trim::max_len(2))?;
    b.delete_stream()?;
    fill(&b, [9]);
    b.delete_stream()?;
    feed.trim(Trim::max_len(3))?;
    store.close()?;

    let repaired = Machine::new(2);
    machine.repair(&repaired)?;
    let store = repaired.open(&tiny())?;
    fill(&store.stream("b"), [9]);
    let expected =
        ["PointersTrimmed(1)", "b lost 3", "a lost 1", "a#3 2", "a#3 3", "b lost 1", "b#5 9"];
    assert_eq!(told(&store.stream("feed"), FeedPosition::START)?, expected);
    assert_eq!(told(&store.stream("feed"), within_first)?, expected);
    Ok(())
}

#[test]
fn a_follower_waits_past_entries_that_are_no_pointers() -> Result<()> {
    let (_, store) = threaded(&tiny());
    let feed = store.stream("feed");
    feed.set_feed(Pattern::new("*"))?;
    fill(&store.stream("early"), [1]);
    let mut follower = feed.follow_feed(feed.feed_end()?);
    let thread = std::thread::spawn(move || {
        Vec::from_iter((0..600).map(|_| text(&follower.next_blocking().unwrap().unwrap())))
    });
    feed.append([("note", "by hand")])?;
    store.stream("s").append_many((0..600).map(|n| [("n", n.to_string())]))?;
    assert_eq!(thread.join().unwrap(), Vec::from_iter((0..600).map(|n| format!("s#3 {n}"))));
    assert_refused!("1-0/2".parse::<FeedPosition>(), Error::InvalidArgument(_));
    Ok(())
}

#[test]
fn a_repair_survives_an_expired_feed_with_any_number_of_effects() -> Result<()> {
    for consumers in 995..1000 {
        let (machine, store) = open(&Options::new());
        let group = store.stream("f").create_group("g", Start::Beginning)?;
        store.stream("f").set_feed(Pattern::new("*"))?;
        (0..consumers).try_for_each(|n| group.consumer(n.to_string()).create().map(drop))?;
        store.stream("f").expire_in(ms(5000))?;
        store.close()?;
        machine.set_time(machine.now().saturating_add(ms(10_000)));
        let repaired = machine.repair(&machine.at("/var/copy"));
        assert!(repaired.is_ok(), "{consumers}: {repaired:?}");
    }
    Ok(())
}

#[test]
fn a_feed_without_ids_fails_no_read() -> Result<()> {
    let (_, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::Beginning)?;
    group.set_delivery(DeliveryRule::new().ack_wait(ms(1000)))?;
    group.set_dead_letter(DeadLetter::new(1, "dead"))?;
    fill(&store.stream("s"), 1..=2);
    store.stream("f").set_feed(Pattern::new("dead"))?;
    store.stream("f").set_counters(Counters::new(StreamId::MAX))?;
    group.consumer("c").read(Read::new().count(1))?;
    group.nack(ids("1"), Nack::fail())?;
    assert_eq!(group.consumer("c").read(Read::new())?.len(), 1);
    Ok(())
}

#[test]
fn pointers_count_against_a_transaction_as_against_a_batch() -> Result<()> {
    let (_, store) = open(&Options::new().max_commit_size(16 << 10));
    let stream = store.stream("s");
    let in_one =
        || store.transaction(|| (0..300).try_for_each(|_| stream.append([("n", "1")]).map(drop)));
    in_one()?;
    store.stream("f").set_feed(Pattern::new("*"))?;
    let mut batch = store.batch();
    (0..300).for_each(|_| _ = batch.append(&stream, [("n", "1")]));
    batch.commit()?;
    in_one()
}

#[test]
fn single_appends_and_their_pointers_are_one_commit_wherever_a_tail_fills_up() -> Result<()> {
    let (machine, store) = open(&Options::new().block_size(1000));
    store.stream("f").set_feed(Pattern::new("s*"))?;
    let before = store.activity().commits;
    let append =
        |n: usize| store.stream(["s1", "s2", "other"][n % 3]).append([("n", "x".repeat(n % 70))]);
    let ids = (0..600).map(append).collect::<Result<Vec<_>>>()?;
    assert_eq!(store.activity().commits - before, 600);
    let expected = Vec::from_iter(
        ids.into_iter().enumerate().filter(|(n, _)| n % 3 < 2).map(|(n, id)| (n % 3 == 0, id)),
    );
    for store in [machine.after_power_cut().open(&Options::new())?, store] {
        let found =
            store.stream("f").read_feed(FeedPosition::START, 1000)?.into_iter().map(|item| {
                match item.event {
                    FeedEvent::Entry { stream, entry, .. } => (*stream == *b"s1", entry.id()),
                    other => panic!("{other:?}"),
                }
            });
        assert_eq!(Vec::from_iter(found), expected);
    }
    Ok(())
}

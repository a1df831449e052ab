//! Limits, and input at the edges.

use crate::common::*;
use crate::{assert_refused, open};
use std::time::Duration;
use streamlog::*;

#[test]
fn an_entry_may_reach_its_limit_and_not_pass_it() -> Result<()> {
    const LIMIT: usize = 64 << 20;
    let dir = tempfile::tempdir().unwrap();
    let value = vec![7; LIMIT];
    let store = Store::open(&dir)?;
    let refused = store.stream("s").append([("f", &value)]);
    assert_refused!(refused, Error::TooLarge { what: Limit::Entry, max: LIMIT, .. });
    assert!(!store.stream("s").exists()?);
    let id = store.stream("s").append([("", &value)])?;
    store.close()?;
    let entry = Options::new().max_entry_size(1).open(&dir)?.stream("s").get(id)?;
    assert!(entry.unwrap().get("") == Some(&value[..]));
    Ok(())
}

#[test]
fn a_commit_past_its_limit_is_refused_whole() -> Result<()> {
    let (_, store) = open(&tiny().max_commit_size(1024));
    let (stream, fields) = (store.stream("s"), [("f", [0; 400])]);
    let refusals = [
        stream.append_many([fields; 3]).map(drop),
        store
            .batch()
            .append(&stream, fields)
            .append(&stream, fields)
            .append(&stream, fields)
            .commit()
            .map(drop),
        store.transaction(|| (0..3).try_for_each(|_| stream.append(fields).map(drop))),
        stream.append(std::iter::repeat(("", ""))).map(drop),
        stream.append_many(std::iter::repeat([("", "")])).map(drop),
    ];
    for refusal in refusals {
        assert_refused!(refusal, Error::TooLarge { what: Limit::Commit, max: 1024, .. });
    }
    assert!(!stream.exists()?);
    assert_eq!(stream.append_many([fields; 2])?.len(), 2);
    Ok(())
}

#[test]
fn names_are_any_bytes_up_to_their_limit() -> Result<()> {
    let (machine, store) = open(&tiny());
    let names = [b"".to_vec(), b"../\0\xff\r\n".to_vec(), vec![b'x'; Name::MAX_LEN]];
    for name in &names {
        store.stream(name).append([(name, name)])?;
        store.stream(name).create_group(name, Start::Beginning)?.consumer(name).read(Read::new())?;
    }
    let (long, stream) = (vec![b'x'; Name::MAX_LEN + 1], store.stream(""));
    let refusals = [
        store.stream(&long).append([("f", "v")]).map(drop),
        stream.rename(&long).map(drop),
        stream.create_group(&long, Start::End).map(drop),
        stream.group("").consumer(&long).read(Read::new()).map(drop),
        stream.append_with([("f", "v")], Append::new().idempotent("p", &long)).map(drop),
    ];
    for refusal in refusals {
        assert_refused!(refusal, Error::TooLarge { what: Limit::Name, .. });
    }

    store.checkpoint()?;
    let store = machine.after_power_cut().open(&tiny())?;
    assert_eq!(store.stream_names()?, names.each_ref().map(Name::new));
    for name in &names {
        assert_eq!(all(&store.stream(name))?[0].get(name), Some(&name[..]));
        assert_eq!(
            store.stream(name).group(name).pending_summary()?.consumers,
            [(Name::new(name), 1)]
        );
    }
    Ok(())
}

#[test]
fn extreme_arguments_get_answers() -> Result<()> {
    let forever = Duration::MAX;
    let options = tiny().durability(Durability::Interval(forever)).checkpoint_interval(forever);
    let (machine, store) = open(&options);
    let stream = store.stream("s");
    fill(&stream, [1]);
    add(&stream, StreamId::MAX, "f v")?;
    assert_refused!(stream.append([("f", "v")]), Error::IdsExhausted);
    assert_eq!(stream.range(StreamId::MAX..StreamId::MIN)?.count(), 0);
    assert_eq!(stream.range(..)?.rev().count(), 2);
    assert_eq!(stream.read(StreamId::MAX, Read::new())?.count(), 0);
    stream.set_counters(Counters::new(StreamId::MAX).entries_added(u64::MAX))?;
    stream.record_idempotency_key("p", "k", StreamId::MAX)?;
    assert!(stream.expire_in(forever)?);

    let group = stream.create_group("g", Start::Beginning.entries_read(u64::MAX))?;
    let consumer = group.consumer("c");
    assert_eq!(
        consumer.read(Read::new().count(usize::MAX).claim(forever).block(forever))?.len(),
        2
    );
    assert_eq!(consumer.fetch(Fetch::History(StreamId::MAX), Read::new())?, []);
    assert_eq!(consumer.auto_claim(AutoClaim::new(forever).count(usize::MAX))?.claimed, []);
    assert_eq!(
        consumer
            .claim([StreamId::MAX], Claim::new(ms(0)).idle(forever).deliveries(u64::MAX))?
            .len(),
        1
    );
    assert_eq!(stream.trim(Trim::max_len(u64::MAX).approximate_up_to(u64::MAX))?, 0);
    machine.set_time(Timestamp::from_millis(u64::MAX - 1));
    assert_eq!(stream.trim(Trim::min_id(StreamId::MAX).refs(Refs::Delete))?, 1);
    assert_eq!(group.pending(PendingFilter::new())?[0].deliveries, i64::MAX as u64);
    Ok(())
}

#[test]
fn senseless_arguments_are_refused() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    let consumer = stream.create_group("g", Start::End)?.consumer("c");
    assert_refused!(stream.append([("", ""); 0]), Error::NoFields);
    let refusals = [
        stream.append_with([("f", "v")], Append::new().idempotent("", "k")).map(drop),
        stream.append_with([("f", "v")], Append::new().idempotent("p", "")).map(drop),
        stream.set_idempotency(Idempotency::new().duration(ms(1500))),
        stream.set_idempotency(Idempotency::new().max_keys(10_001)),
        stream.read(Start::End, Read::new().no_ack()).map(drop),
        consumer.read(Read::new().count(0)).map(drop),
        consumer.auto_claim(AutoClaim::new(ms(0)).count(0)).map(drop),
        machine.after_kill().open(&tiny().block_size(0)).map(drop),
        machine.after_kill().open(&tiny().segment_size(usize::MAX)).map(drop),
    ];
    for refusal in refusals {
        assert_refused!(refusal, Error::InvalidArgument(_));
    }
    Ok(())
}

#[test]
fn handles_and_entries_can_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Store, Stream, Group, Consumer, Batch, Range, Entry, Error, Ticket<Vec<Entry>>)>();
    let (_, store) = open(&tiny());
    let stream = store.stream("s");
    let entry =
        std::thread::spawn(move || stream.get(add(&stream, id("1"), "f v")?)).join().unwrap();
    store.close().unwrap();
    assert_eq!(show(&entry.unwrap().unwrap()), "1-0 f v");
}

#[test]
fn fields_and_ids_can_be_given_as_they_are_usually_held() -> Result<()> {
    let (_, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::End)?;
    let owned = vec![("a".to_owned(), vec![1, 2])];
    let map = std::collections::BTreeMap::from([("a", "b")]);
    group.stream().append(&owned)?;
    group.stream().append(&map)?;
    group.stream().append_many([&owned, &owned])?;
    assert_eq!(group.ack(&group.consumer("c").read(Read::new())?)?, 4);
    assert_eq!(group.stream().get("1-1".parse()?)?, None);
    Ok(())
}

#[test]
fn a_group_read_stops_at_its_size_and_leaves_the_rest_for_the_next() -> Result<()> {
    let (_, store) = open(&tiny());
    let group = store.stream("s").create_group("g", Start::End)?;
    let appended = group.stream().append_many([[("f", [0; 1000])]; 10])?;
    let (consumer, read) = (group.consumer("c"), Read::new().max_bytes(2500));
    assert_eq!(ids_of(&consumer.read(read)?), appended[..3]);
    assert_eq!(ids_of(&consumer.read(Read::new().max_bytes(0))?), appended[3..4]);
    assert_eq!(consumer.fetch(Fetch::History(StreamId::MIN), read)?.len(), 3);
    assert_eq!(consumer.read(read.claim(ms(0)))?.len(), 3);
    assert_eq!((group.info()?.pending, group.info()?.backlog), (4, 6));
    Ok(())
}

#[test]
fn a_total_budget_spans_the_streams_of_a_group_read_and_hides_no_history() -> Result<()> {
    let (machine, store) = open(&Options::new());
    for name in ["a", "b", "c"] {
        store.stream(name).append_many([[("f", [0; 10_000])]; 10])?;
        store.stream(name).create_group("g", Start::Beginning)?;
    }
    store.checkpoint()?;
    let read = |fetch, options| {
        let found =
            store.read_group("g", "c", ["a", "b", "c"].map(|name| (name, fetch)), options)?;
        Ok::<_, Error>(Vec::from_iter(found.iter().map(|(_, rows)| rows.len())))
    };
    let before = machine.bytes_read();
    assert_eq!(read(Fetch::New, Read::new().max_total_bytes(150_000))?, [10, 5]);
    assert!(machine.bytes_read() - before < 170_000);
    assert_eq!(read(Fetch::New, Read::new().max_bytes(25_000))?, [3, 3]);
    assert_eq!(read(Fetch::History(StreamId::MIN), Read::new().max_total_bytes(0))?, [1, 1, 1]);
    Ok(())
}

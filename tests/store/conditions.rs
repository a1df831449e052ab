//! Appends and batches that require something of a stream.

use crate::common::*;
use crate::{assert_refused, contents, open};
use streamlog::sim::Machine;
use streamlog::*;

#[test]
fn a_refused_condition_gives_the_actual_id_and_writes_nothing() -> Result<()> {
    let (machine, store) = open(&tiny());
    let (stream, other, fields) = (store.stream("s"), store.stream("other"), [("f", "v")]);
    fill(&stream, 1..=2);
    stream.delete_entries(ids("2"))?;
    let before = contents(&machine);
    for options in [Append::new().if_new(), Append::new().if_last_id(id("1"))] {
        assert_refused!(stream.append_with(fields, options), Error::Conflict { last_id: last, .. } if last == id("2"));
    }
    let refused = other.append_with(fields, Append::new().if_last_id(id("1")));
    assert_refused!(refused, Error::Conflict { last_id: StreamId::MIN, .. });
    let refused = store.batch().append(&other, fields).require_new(&stream).commit();
    assert_refused!(refused, Error::Conflict { stream, .. } if stream == "s");
    assert!(contents(&machine) == before && !other.exists()?);

    let mut batch = store.batch();
    batch.require_last_id(&stream, id("2")).append_with(&other, fields, Append::new().if_new());
    assert_eq!(batch.commit()?.ids, ids_of(&all(&other)?));
    Ok(())
}

#[test]
fn an_idempotent_retry_is_no_conflict() -> Result<()> {
    let (_, store) = open(&tiny());
    let options = Append::new().if_new().idempotent("p", "k");
    let first = store.stream("s").append_with([("f", "v")], options.clone())?;
    assert_eq!(store.stream("s").append_with([("f", "v")], options)?.id, first.id);
    Ok(())
}

#[test]
fn of_racing_writers_one_wins_each_round() -> Result<()> {
    let stream = Machine::new(1).open_with_threads(&Options::new())?.stream("s");
    let write = || {
        let mut seen = StreamId::MIN;
        for _ in 0..200 {
            let options = Append::new().if_last_id(seen);
            seen = match stream.append_with([("after", seen.to_string())], options) {
                Err(Error::Conflict { last_id: last, .. }) => last,
                appended => appended.unwrap().id,
            };
        }
    };
    std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(write))));
    let entries = all(&stream)?;
    assert!(entries.len() >= 100);
    assert!(entries.windows(2).all(|pair| id(pair[1].get_str("after").unwrap()) == pair[0].id()));
    Ok(())
}

#[test]
fn only_one_of_two_workers_can_finish_an_entry() -> Result<()> {
    let (_, store) = open(&tiny());
    fill(&store.stream("in"), [1]);
    let (group, out) =
        (store.stream("in").create_group("g", Start::Beginning)?, store.stream("out"));
    let jobs = group.consumer("slow").read(Read::new())?;
    let finish = || {
        store
            .batch()
            .require_pending(&group, &jobs)
            .ack(&group, &jobs)
            .append(&out, [("f", "v")])
            .commit()
    };
    finish()?;
    assert_refused!(finish(), Error::NotPending { .. });
    assert_eq!(out.len()?, 1);
    Ok(())
}

#[test]
fn the_last_id_outlives_its_entry_and_is_what_a_condition_expects() -> Result<()> {
    let stream = open(&tiny()).1.stream("s");
    assert_eq!(stream.last_id()?, StreamId::MIN);
    fill(&stream, [7]);
    stream.trim(Trim::max_len(0))?;
    assert_eq!(stream.last_id()?, id("7"));
    stream.append_with([("n", "8")], Append::new().if_last_id(stream.last_id()?)).map(drop)
}

#[cfg(feature = "serde")]
#[test]
fn an_id_is_serialised_as_its_text() {
    let json = serde_json::to_string(&StreamId::MAX).unwrap();
    assert_eq!(json, format!("\"{}\"", StreamId::MAX));
    assert_eq!(serde_json::from_str::<StreamId>(&json).unwrap(), StreamId::MAX);
    assert!(serde_json::from_str::<StreamId>("\"1-x\"").is_err());
}

#[test]
fn a_worker_that_has_lost_its_job_can_neither_keep_nor_release_nor_commit_it() -> Result<()> {
    let (_, store) = open(&tiny());
    let (jobs, out) = (store.stream("jobs"), store.stream("out"));
    fill(&jobs, 1..=2);
    let group = jobs.create_group("g", Start::Beginning)?;
    let (slow, other) = (group.consumer("slow"), group.consumer("other"));
    slow.read(Read::new())?;
    other.claim(ids("1"), Claim::new(ms(0)))?;
    assert_eq!((slow.touch(ids("1 2 2 3"))?, slow.nack(ids("1"), Nack::fail())?), (ids("2"), 0));
    let finish = |by| {
        store
            .batch()
            .require_owned(by, ids("1"))
            .append(&out, [("n", "1")])
            .ack(&group, ids("1"))
            .commit()
    };
    assert_refused!(finish(&slow), Error::NotOwned { .. });
    assert_eq!(finish(&other)?.acked, 1);
    assert_refused!(finish(&other), Error::NotOwned { .. });
    assert_eq!(out.len()?, 1);
    Ok(())
}

#[test]
fn an_idempotent_batch_is_made_once_through_a_power_cut_until_its_key_expires() -> Result<()> {
    let transfer = |store: &Store| {
        let (from, to) = (store.stream("from"), store.stream("to"));
        store
            .batch()
            .append(&from, [("n", "-1")])
            .idempotent(&to, "p", "k")
            .require_new(&to)
            .commit()
    };
    let (machine, store) = open(&tiny());
    assert!(!transfer(&store)?.duplicate);
    let machine = machine.after_power_cut();
    let store = machine.open(&tiny())?;
    assert!(transfer(&store)?.duplicate && store.stream("from").len()? == 1);
    assert!(
        !store
            .stream("to")
            .append_with([("n", "1")], Append::new().idempotent("p", "k"))?
            .duplicate
    );
    machine.set_time(machine.now().saturating_add(ms(102_000)));
    assert_refused!(transfer(&store), Error::Conflict { .. });
    Ok(())
}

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

//! How the stored directory was made. Its clock stood in the year 2200, so nothing in it expires.

use crate::common::*;
use crate::{describe, here, write};
use streamlog::sim::{BackgroundTask, Machine, step};
use streamlog::*;

pub const NOW: u64 = 7_258_118_400_000;

/// Leaves a stream called `name`, through every kind of effect.
pub fn exercise(machine: &Machine, store: &Store, name: &str) -> Result<()> {
    store.stream("doomed").create()?;
    store.stream("doomed").delete_stream()?;
    let stream = store.stream("first name");
    fill(&stream, 1..=60);
    for (seq, fields) in (1..).zip(["odd 1", "even 2"].repeat(4)) {
        add(&stream, StreamId::new(65, seq), fields)?;
    }
    stream.append_many_with_ids([(NewId::InMillisecond(70), [("same", "again and again")]); 60])?;
    stream.append([(&b"\xff\0"[..], &[7; 300][..]), (b"", b""), (b"", b"repeated")])?;
    let stream = stream.rename(name)?;
    stream.trim(Trim::min_id(id("3")))?;
    stream.set_retention(
        Retention::new().max_age(ms(u64::MAX)).max_bytes(1 << 40).max_len(1000).acked(),
    )?;
    stream.expire_at(Timestamp::from_millis(2 * NOW))?;

    stream.create_group("doomed", Start::End)?.delete()?;
    let group = stream.create_group("group", Start::Beginning)?;
    group.set_dead_letter(DeadLetter::new(2, "dead"))?;
    for consumer in ["ann", "bob", "doomed"] {
        group.consumer(consumer).read(Read::new().count(3))?;
    }
    group.consumer("doomed").delete()?;
    group.consumer("idle").create()?;
    group.ack(ids("3"))?;
    group.nack(ids("4"), Nack::fail())?;
    (0..2).try_for_each(|_| group.consumer("ann").claim(ids("6"), Claim::new(ms(0))).map(drop))?;
    stream.delete_entries(ids("7 30"))?;

    stream.set_idempotency(Idempotency::new().duration(ms(5000)).max_keys(9))?;
    stream.append_with([("f", "v")], Append::new().idempotent("producer", "expired"))?;
    machine.set_time(machine.now().saturating_add(ms(7000)));
    stream.append_with([("f", "v")], Append::new().idempotent_by_content("producer"))?;
    for _ in 0..2 {
        stream.append_with([("f", "v")], Append::new().idempotent("producer", "key"))?;
    }
    // Lets the keys that are left outlive the next stream's making.
    machine.set_time(Timestamp::from_millis(NOW));
    Ok(())
}

#[test]
#[ignore = "makes the fixture, which a released format must never have again"]
fn make() -> Result<()> {
    assert!(!here("format-1").exists());
    let options =
        tiny().block_size(256).segment_size(8192).journal_size(1 << 20).tail_budget(1 << 16);
    let machine = Machine::new(1);
    machine.set_time(Timestamp::from_millis(NOW));
    let store = machine.open(&options)?;
    exercise(&machine, &store, "old")?;
    store.close()?;

    // Compressed blocks, and so many gaps that the live ordinals take a bitmap.
    let store = machine.open(&options.compression(Compression::Lz4))?;
    let sparse = store.stream("sparse");
    let ids = sparse.append_many_with_ids([(NewId::InMillisecond(1), [("f", "v")]); 8400])?;
    sparse.delete_entries(ids.iter().step_by(2))?;
    store.checkpoint()?;
    // From here on it is in the journal only, which a checkpoint that fails carries into a second file.
    exercise(&machine, &store, "new")?;
    store.stream("padding").append([("f", [0; 8192])])?;
    store.stream("padding").delete_stream()?;
    fill(&store.stream("tail"), [1]);
    let journals = |machine: &Machine| {
        machine.files().iter().filter(|(path, _)| path.starts_with("journal")).count()
    };
    let crashed = machine.after_kill();
    let mut attempts = (0..).map(|calls| {
        let machine = crashed.after_kill();
        let store = machine.open(&tiny().journal_size(1 << 20).tail_budget(1 << 16)).unwrap();
        machine.fail_calls(machine.calls() + calls..machine.calls() + calls + 1);
        let has_failed = matches!(step(&store, BackgroundTask::Checkpoint), Err(Error::Io { .. }));
        let is_usable =
            store.stream("tail").append_with([("f", "v")], Append::new().id(id("2"))).is_ok();
        // Opening removes a journal that nothing leads to.
        let reopened = machine.after_kill();
        let _open = reopened.open(&tiny()).unwrap();
        (has_failed && is_usable && journals(&reopened) == 2).then(|| (machine.after_kill(), store))
    });
    let (machine, store) = attempts.by_ref().take(200).flatten().next().unwrap();
    write(&here("format-1.txt"), describe(&store)?.as_bytes());
    for (path, _) in machine.files().into_iter().filter(|(path, _)| !path.ends_with("reserve")) {
        write(
            &here("format-1").join(&path),
            &machine.edit_file(path, |bytes| bytes.clone()).unwrap(),
        );
    }
    Ok(())
}

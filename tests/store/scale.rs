//! What must not change with the size of a store: open files, the work of opening it, and results.

use crate::common::*;
use crate::{assert_refused, files, open};
use streamlog::*;

#[test]
fn more_segments_than_descriptors_can_be_written_and_read() -> Result<()> {
    let options = tiny().map_segments(false).journal_size(1 << 20);
    let (machine, store) = open(&options);
    machine.limit_open_files(140);
    for _ in 0..3 {
        for n in 0..200 {
            store.stream([n]).append_many([[("field", [n; 100])]; 2])?;
        }
        store.checkpoint()?;
    }
    assert!(files(&machine, "segments").len() >= 600);
    for n in 0..200 {
        assert_eq!(all(&store.stream([n]))?.len(), 6);
    }
    Ok(())
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() -> Result<()> {
    let (machine, store) = open(&tiny());
    let stream = store.stream("s");
    fill(&stream, 1..=100);
    store.checkpoint()?;
    fill(&stream, 101..=110);
    machine.limit_open_files(0);
    assert_refused!(all(&stream), Error::Io { .. });
    assert_refused!(store.checkpoint(), Error::Io { .. });
    let other = machine.after_kill();
    other.limit_open_files(0);
    assert_refused!(other.open(&tiny()), Error::Io { .. });
    assert_refused!(other.verify(), Error::Io { .. });

    machine.limit_open_files(100);
    store.checkpoint()?;
    assert_eq!(all(&stream)?.len(), 110);
    Ok(())
}

#[test]
fn opening_reads_no_segment_however_often_the_store_has_crashed() -> Result<()> {
    let options = Options::new().journal_size(16 << 10).block_size(4096);
    let (mut machine, mut store) = open(&options);
    for _ in 0..30 {
        for _ in 0..25 {
            store.stream("s").append([("field", [1; 4000])])?;
        }
        machine = machine.after_kill();
        store = machine.open(&options)?;
        // The checkpoint, and a journal with the space that is allocated ahead of it.
        assert!(machine.bytes_read() < 300_000, "{} bytes", machine.bytes_read());
    }
    assert!(files(&machine, "segments").iter().map(|(_, len)| len).sum::<u64>() > 2_900_000);
    Ok(())
}

#[test]
fn deletes_and_trims_treat_many_groups_as_they_treat_few() -> Result<()> {
    for seed in 0..20 {
        let (mut machine, mut store) = open(&Options::new());
        let mut rng = fastrand::Rng::with_seed(seed);
        for name in ["few", "many"] {
            let entries = (1..=300).map(|ms| (StreamId::new(ms, 0), [("f", "v")]));
            store.stream(name).append_many_with_ids(entries)?;
        }
        // These refer to nothing.
        (0..40).try_for_each(|n| {
            store.stream("many").create_group(format!("{n}"), Start::End).map(drop)
        })?;
        for step in 0..150 {
            if step == 75 {
                store.close()?;
                machine = machine.after_power_cut();
                store = machine.open(&Options::new())?;
            }
            let (kind, group) = (rng.u8(..20), ["a", "b", "c"][rng.usize(..3)]);
            let ids = Vec::from_iter((0..5).map(|_| StreamId::new(rng.u64(1..=step + 5), 0)));
            let refs = [Refs::Acked, Refs::Acked, Refs::Delete, Refs::Keep][rng.usize(..4)];
            let [few, many] = ["few", "many"].map(|name| {
                let stream = store.stream(name);
                let group = stream.ensure_group(group, Start::Beginning).unwrap();
                let result = match kind {
                    0 => format!("{:?}", group.delete()),
                    1..8 => format!("{:?}", group.consumer("c").read(Read::new().count(9))),
                    8..13 => format!("{:?}", group.ack(&ids)),
                    13..15 => format!("{:?}", group.ack_and_delete(&ids, refs)),
                    15..17 => format!("{:?}", stream.delete_entries_with(&ids, refs)),
                    _ => format!("{:?}", stream.trim(Trim::min_id(ids[0]).refs(refs))),
                };
                let pending = ["a", "b", "c"]
                    .map(|name| stream.group(name).info().ok().map(|info| info.pending));
                (
                    result,
                    pending,
                    Vec::from_iter(stream.range(..).unwrap().map(|entry| entry.unwrap().id())),
                )
            });
            assert_eq!(few, many, "seed {seed}, step {step}");
        }
    }
    Ok(())
}

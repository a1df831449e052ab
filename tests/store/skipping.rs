//! Damage shows, and can be skipped while the store stays open.

use crate::common::{add, all, ids_of, tiny};
use crate::{files, flip, open};
use streamlog::sim::Machine;
use streamlog::{Error, Options, Read, Result, Start, Store, StreamId};

fn id(n: u64) -> StreamId {
    StreamId::new(n, 0)
}

/// Stream "s" has entries 1 to 200 and a group "g". `harm` gets the file with entry 100.
fn damaged(
    options: &Options,
    harm: impl Fn(&Machine, &std::path::Path),
) -> Result<(Machine, Store)> {
    let (machine, store) = open(options);
    for n in 1..=200 {
        add(&store.stream("s"), id(n), &format!("n entry-{n:03}"))?;
    }
    store.stream("s").create_group("g", Start::Beginning)?;
    store.close()?;
    let has_it = |bytes: &mut Vec<u8>| bytes.windows(9).any(|text| text == b"entry-100");
    let file = files(&machine, "segments")
        .into_iter()
        .find(|(path, _)| machine.edit_file(path, has_it).unwrap());
    let store = machine.open(options)?;
    harm(&machine, &file.unwrap().0);
    Ok((machine, store))
}

#[test]
fn a_stuck_group_shows_and_goes_on_once_the_named_ids_are_skipped() -> Result<()> {
    let shared = tiny().segment_size(1 << 20).share_segments_above(0);
    for (options, loses_file) in
        [(tiny(), false), (tiny(), true), (shared.clone(), false), (shared, true)]
    {
        let (machine, store) = damaged(&options, |machine, path| match loses_file {
            true => assert!(machine.remove_file(path)),
            false => flip(machine, path, "entry-100"),
        })?;
        let (s, mut delivered) = (store.stream("s"), Vec::new());
        let mut work_off = || -> Result<()> {
            while let [entry] = &s.group("g").consumer("c").read(Read::new().count(1))?[..] {
                delivered.push(entry.id());
            }
            Ok(())
        };
        assert!(store.damaged_streams()?.is_empty());
        let error = work_off().unwrap_err();
        let ids = error.damaged_entries().unwrap().ids.clone();
        assert!(ids.contains(&id(100)) && (loses_file || ids.end().ms() - ids.start().ms() < 20));
        assert!(error.to_string().ends_with(&format!(
            "(stream \"s\", IDs {} to {})",
            ids.start(),
            ids.end()
        )));
        assert!(
            matches!(&store.damaged_streams()?[..], [(name, Error::Corrupt { .. })] if *name == "s")
        );

        let kept = Vec::from_iter((1..=200).map(id).filter(|id| !ids.contains(id)));
        assert_eq!(s.skip_damaged(ids)?, 200 - kept.len() as u64);
        work_off()?;
        assert_eq!((&delivered, store.damaged_streams()?.len()), (&kept, 0));
        if !loses_file {
            store.backup("/backup")?;
            assert_eq!(ids_of(&all(&machine.after_power_cut().open(&options)?.stream("s"))?), kept);
        }
    }
    Ok(())
}

#[test]
fn skipping_leaves_what_can_be_read_and_what_was_not_named() -> Result<()> {
    let (machine, store) = damaged(&tiny(), |machine, path| flip(machine, path, "entry-100"))?;
    let s = store.stream("s");
    assert_eq!((s.skip_damaged(..id(80))?, s.skip_damaged(id(120)..)?, s.len()?), (0, 0, 200));
    let skipped = s.skip_damaged(..)?;
    assert!((1..20).contains(&skipped));
    assert_eq!((all(&s)?.len() as u64, s.skip_damaged(..)?), (200 - skipped, 0));
    assert!(s.info()?.max_deleted_id >= id(100));
    store.checkpoint()?;
    assert_eq!(machine.verify_live(|_| {})?.findings, []);
    Ok(())
}

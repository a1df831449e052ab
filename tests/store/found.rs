//! Stores as they are really found: copied by other tools, mixed up, or on an odd system.

use crate::common::{all, fill, tiny};
use crate::{assert_refused, contents, open};
use std::fs;
use std::io::ErrorKind;
use streamlog::sim::Machine;
use streamlog::{Damage, Error, Result};

#[test]
fn a_copy_that_has_lost_its_empty_folders_takes_appends() -> Result<()> {
    let scratch = tempfile::tempdir().unwrap();
    let [data, copy] = ["data", "copy"].map(|name| scratch.path().join(name));
    tiny().open(data)?.backup(&copy)?;
    fs::remove_dir(copy.join("segments")).unwrap();
    let store = tiny().open(&copy)?;
    fill(&store.stream("s"), 1..300);
    store.checkpoint()?;
    store.close()?;
    assert_eq!(all(&tiny().open(&copy)?.stream("s"))?.len(), 299);
    Ok(())
}

#[test]
fn foreign_names_are_left_alone_in_every_folder() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..300);
    store.close()?;
    let folders = ["", "journal/", "segments/", "segments/00/"];
    let foreign = folders.map(|folder| format!("{folder}lost+found/0000000000000001.seg"));
    foreign.iter().for_each(|path| machine.write_file(path, b"other"));
    assert!(machine.verify()?.is_intact());
    assert_eq!(all(&machine.open(&tiny())?.stream("s"))?.len(), 299);
    assert!(foreign.iter().all(|path| machine.edit_file(path, |_| ()).is_some()));
    Ok(())
}

#[test]
fn a_directory_with_only_what_systems_leave_is_empty() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..9);
    let [volume, used] = ["/volume", "/used"].map(|dir| machine.at(dir));
    for name in ["lost+found/#12", ".snapshot/hourly", ".DS_Store"] {
        volume.write_file(name, b"");
    }
    used.write_file("notes.txt", b"");
    assert_refused!(volume.verify(), Error::NotAStore { is_empty: true, .. });
    assert_refused!(used.verify(), Error::NotAStore { is_empty: false, .. });
    assert_refused!(store.backup("/used"), Error::Io { .. });
    store.backup("/volume")?;
    assert_eq!(volume.verify()?.entries, 8);
    Ok(())
}

#[test]
fn a_file_system_that_cannot_sync_a_directory_is_named_as_the_cause() {
    let fail_at = |call| {
        let machine = Machine::new(1);
        machine.fail_calls_with(call..call + 1, ErrorKind::InvalidInput);
        machine.open(&tiny()).err().map(|error| error.to_string())
    };
    let is_named = |said: String| said.contains("its file system cannot sync a directory");
    assert!((0..40).filter_map(fail_at).any(is_named));
}

#[test]
fn caches_fit_a_low_limit_on_descriptors() -> Result<()> {
    let (machine, options) = (Machine::new(1), tiny().journal_size(1 << 20).map_segments(false));
    machine.limit_open_files(16);
    let store = machine.open(&options)?;
    let streams = Vec::from_iter((0..40).map(|no| store.stream(no.to_string())));
    streams.iter().for_each(|stream| fill(stream, 1..200));
    store.checkpoint()?;
    for stream in &streams {
        assert_eq!(all(stream)?.len(), 199);
    }
    Ok(())
}

#[test]
fn a_map_that_cannot_be_made_falls_back_to_reading() -> Result<()> {
    let (machine, store) = open(&tiny());
    fill(&store.stream("s"), 1..300);
    store.checkpoint()?;
    // The first call measures the file.
    machine.fail_calls_with(machine.calls() + 1..machine.calls() + 2, ErrorKind::OutOfMemory);
    assert_eq!(all(&store.stream("s"))?.len(), 299);
    Ok(())
}

#[cfg(unix)]
#[test]
fn what_root_writes_belongs_to_the_stores_owner() -> Result<()> {
    use std::os::unix::fs::{MetadataExt, chown};
    fn owners(path: &std::path::Path) -> Vec<u32> {
        let below =
            fs::read_dir(path).into_iter().flatten().flat_map(|file| owners(&file.unwrap().path()));
        below.chain([path.metadata().unwrap().uid()]).collect()
    }
    let (data, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    // Anybody else stays the owner, of a store that is all theirs.
    drop(chown(&data, Some(4242), Some(4242)));
    let owner = data.path().metadata().unwrap().uid();
    for entries in [1..300, 300..600] {
        fill(&tiny().open(&data)?.stream("s"), entries);
    }
    let [backup, repaired] = ["backup", "repaired"].map(|name| scratch.path().join(name));
    tiny().open(&data)?.backup(&backup)?;
    fs::create_dir(&repaired).unwrap();
    streamlog::repair(&data, &repaired)?;
    for dir in [data.path(), &backup, &repaired] {
        assert!(owners(dir).iter().all(|&user| user == owner), "{dir:?}");
    }
    Ok(())
}

fn closed_store(seed: u64, entries: u64) -> Result<Machine> {
    let machine = Machine::new(seed);
    fill(&machine.open(&tiny())?.stream("s"), 1..=entries);
    Ok(machine)
}

fn copy_over(from: &Machine, to: &Machine, prefix: &str) {
    for (path, bytes) in contents(from).iter().filter(|(path, _)| path.starts_with(prefix)) {
        to.write_file(path, bytes);
    }
}

/// Reading fails with `expected`, and changes nothing.
#[track_caller]
fn assert_mixed(machine: &Machine, expected: Damage) {
    let segments = |machine| crate::files(machine, "segments");
    let before = segments(machine);
    let report = machine.verify().unwrap();
    assert_eq!(
        (report.findings[0].damage, &report.losses[0]),
        (expected, &streamlog::Loss::OtherFiles)
    );
    let read = machine.open(&tiny()).and_then(|store| all(&store.stream("s")));
    assert_refused!(read, Error::Corrupt { damage, .. } if damage == expected);
    assert_eq!(segments(machine), before);
}

#[test]
fn a_store_keeps_its_id_and_gives_it_to_its_backups() -> Result<()> {
    let (machine, store) = open(&tiny());
    store.backup("/backup")?;
    assert_eq!(machine.after_power_cut().open(&tiny())?.id(), store.id());
    assert_eq!(machine.at("/backup").open(&tiny())?.id(), store.id());
    assert_ne!(machine.at("/other").open(&tiny())?.id(), store.id());
    Ok(())
}

#[test]
fn a_mix_of_two_stores_is_reported_as_that() -> Result<()> {
    for (ours, theirs) in [(300, 300), (900, 300), (300, 900)] {
        for part in
            ["checkpoint", "journal", "segments"].into_iter().chain((ours > theirs).then_some(""))
        {
            let machine = closed_store(1, ours)?;
            copy_over(&closed_store(2, theirs)?, &machine, part);
            assert_mixed(&machine, Damage::OtherStore);
        }
    }
    Ok(())
}

#[test]
fn a_backup_that_is_copied_over_its_store_is_reported_as_that() -> Result<()> {
    for (later, is_plain_copy) in [(100, false), (200, false), (900, false), (900, true)] {
        let machine = closed_store(1, 100)?;
        let backup = machine.at("/backup");
        match is_plain_copy {
            true => copy_over(&machine, &backup, ""),
            false => machine.open(&tiny())?.backup("/backup")?,
        }
        fill(&machine.open(&tiny())?.stream("s"), 101..101 + later);
        copy_over(&backup, &machine, "");
        assert_mixed(&machine, Damage::OtherCopy);
    }
    Ok(())
}

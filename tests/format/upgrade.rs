//! Opening a store of format 1 upgrades it, wholly or not at all.

use crate::{describe, here};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use streamlog::sim::Machine;
use streamlog::*;

fn load(machine: &Machine, path: &Path) {
    match fs::read_dir(path) {
        Ok(names) => names.flatten().for_each(|name| load(machine, &name.path())),
        Err(_) => machine
            .write_file(path.strip_prefix(here("format-1")).unwrap(), &fs::read(path).unwrap()),
    }
}

fn stored() -> (Machine, String) {
    let machine = Machine::new(1);
    load(&machine, &here("format-1"));
    (machine, fs::read_to_string(here("format-1.txt")).unwrap())
}

/// The first release reads the checkpoint first, and asks for a newer streamlog unless this is 1.
fn version(machine: &Machine) -> u8 {
    machine.edit_file("checkpoint", |bytes| bytes[8]).unwrap()
}

#[test]
fn opening_upgrades_a_store_and_rewrites_no_segment() -> Result<()> {
    let (machine, expected) = stored();
    let before = machine.after_kill();
    assert!(machine.verify()?.is_intact());
    assert_eq!(version(&machine), 1);
    let _open = machine.open(&Options::new())?;
    let after = machine.after_power_cut();
    assert_eq!(version(&after), 2);

    let content = |machine: &Machine, path| machine.edit_file(path, |bytes| bytes.clone());
    let segments = before.files().into_iter().filter(|(path, _)| path.starts_with("segments"));
    let pairs =
        segments.filter_map(|(path, _)| content(&before, path.clone()).zip(content(&after, path)));
    assert!(pairs.inspect(|(old, new)| assert!(new.starts_with(old))).count() >= 3);
    assert_eq!(describe(&after.open(&Options::new())?)?, expected);
    Ok(())
}

#[test]
fn a_crash_or_a_full_disk_at_any_call_of_the_upgrade_loses_nothing() -> Result<()> {
    let (stored, expected) = stored();
    let options = Options::new().journal_size(1 << 16);
    for (call, is_full) in (0..).flat_map(|call| [(call, false), (call, true)]) {
        let machine = stored.after_kill();
        match is_full {
            true => machine.fail_calls_with(call..call + 1, ErrorKind::StorageFull),
            false => machine.halt_at(call),
        }
        let _open = machine.open(&options);
        for after in [machine.after_kill(), machine.after_power_cut()] {
            assert_eq!(describe(&after.open(&options)?)?, expected, "call {call}");
            assert_eq!(version(&after), 2);
        }
        if machine.calls() < call {
            break;
        }
    }
    Ok(())
}

#[test]
fn a_store_on_a_full_disk_opens_reads_and_trims_and_is_upgraded_once_there_is_room() -> Result<()> {
    let (machine, expected) = stored();
    machine.set_capacity(machine.files().iter().map(|(_, len)| len).sum());
    let store = machine.open(&Options::new().journal_size(1 << 16))?;
    assert_eq!((describe(&store)?, version(&machine)), (expected, 1));
    assert_eq!(store.stream("sparse").trim(Trim::max_len(0))?, 4200);
    machine.set_capacity(u64::MAX);
    store.close()?;
    assert_eq!(version(&machine), 2);
    Ok(())
}

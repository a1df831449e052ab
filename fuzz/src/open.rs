//! Opens, reads, verifies and repairs a store with one file changed.
//!
//! The first byte picks the store, the second the file, and the third whether its checksums are
//! made right again. Each three after that give an offset, and the bits to flip there.

use super::harness::simulation::{Faults, Simulation};
use super::harness::{damage, driver};
use super::reseal::Seals;
use std::sync::LazyLock;
use streamlog::sim::Machine;
use streamlog::{Error, Options, Result, Trim};

/// Every other one is closed, and the rest have a journal to replay.
static STORES: LazyLock<[Machine; 8]> = LazyLock::new(|| {
    std::array::from_fn(|at| {
        let mut simulation = Simulation::new(at as u64, Faults::Planned);
        simulation.run(120);
        assert!(at % 2 == 1 || simulation.close());
        simulation.machine.after_kill()
    })
});

pub fn run(input: &[u8]) {
    let [store, file, mode, edits @ ..] = input else { return };
    let (sound, is_closed) = (&STORES[usize::from(*store) % STORES.len()], store % 2 == 0);
    let mut files = sound.files();
    files.retain(|(path, _)| path.extension().is_some() || path.ends_with("checkpoint"));
    let (path, _) = &files[usize::from(*file) % files.len()];
    let (damaged, reseals) = (sound.after_kill(), mode & 3 > 0);
    damaged.edit_file(path, |bytes| {
        let (seals, len) = (Seals::of(bytes), bytes.len());
        for &[low, high, bits] in edits.as_chunks().0 {
            bytes[usize::from(u16::from_le_bytes([low, high])) % len] ^= bits;
        }
        if reseals {
            seals.renew(bytes);
        }
        if mode & 0x1c == 0x1c {
            bytes.truncate(len * usize::from(mode >> 5) / 8);
        }
    });
    if is_closed && !reseals {
        return damage::check(sound, &damaged, path, "the input");
    }
    // Anything may be stored now, so only failing in the right way is left to check.
    let new = Machine::new(0);
    match damaged.repair(&new) {
        Ok(_) => assert!(new.verify().unwrap().is_intact()),
        Err(error) => assert!(matches!(error, Error::Unsupported { .. }), "{error}"),
    }
    if let Err(error) = exercise(&damaged) {
        assert!(matches!(error, Error::Corrupt { .. } | Error::Unsupported { .. }), "{error}");
    }
}

fn exercise(machine: &Machine) -> Result<()> {
    let store =
        machine.open(&Options::new().journal_size(4096).block_size(64).segment_size(256))?;
    driver::describe(&store)?;
    for name in store.stream_names()? {
        let stream = store.stream(name);
        stream.range(..)?.rev().try_for_each(|entry| entry.map(drop))?;
        match stream.append([("f", "v")]) {
            Err(Error::IdsExhausted) => {}
            appended => drop(appended?),
        }
        stream.trim(Trim::max_len(2))?;
    }
    store.checkpoint()
}

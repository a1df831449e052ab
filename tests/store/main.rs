//! The library's promises, each tested through the public API.

#[path = "../common/mod.rs"]
mod common;

mod backup;
mod blocking;
mod callbacks;
mod cap;
mod commits;
mod conditions;
mod costs;
mod damage;
mod dead_letters;
mod delivery;
mod draining;
mod feeds;
mod found;
mod limits;
mod races;
mod read_only;
mod real_disk;
mod remote;
mod repair;
mod retention;
mod scale;
mod schedules;
mod sharing;
mod skipping;
mod space;
mod stats;
mod takeovers;
mod tasks;
mod tiering;
mod workers;

use std::path::PathBuf;
use streamlog::sim::Machine;
use streamlog::{Options, Store};

fn open(options: &Options) -> (Machine, Store) {
    let machine = Machine::new(1);
    let store = machine.open(options).unwrap();
    (machine, store)
}

/// The store's files under `folder`, with their sizes.
fn files(machine: &Machine, folder: &str) -> Vec<(PathBuf, u64)> {
    machine.files().into_iter().filter(|(path, _)| path.starts_with(folder)).collect()
}

fn contents(machine: &Machine) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |(path, _)| {
        (PathBuf::clone(&path), machine.edit_file(path, |bytes| bytes.clone()).unwrap())
    };
    machine.files().into_iter().map(read).collect()
}

fn position(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

/// Flips a bit of the first `text` in a file.
fn flip(machine: &Machine, file: impl AsRef<std::path::Path>, text: &str) {
    machine.edit_file(file, |bytes| {
        let at = position(bytes, text);
        bytes[at] ^= 1;
    });
}

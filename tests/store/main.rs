//! The library's promises, each tested through the public API.

#[path = "../common/mod.rs"]
mod common;

mod blocking;
mod commits;
mod damage;
mod limits;
mod real_disk;
mod space;

use streamlog::sim::Machine;
use streamlog::{Options, Store};

fn open(options: &Options) -> (Machine, Store) {
    let machine = Machine::new(1);
    let store = machine.open(options).unwrap();
    (machine, store)
}

/// The store's files under `folder`, with their sizes.
fn files(machine: &Machine, folder: &str) -> Vec<(std::path::PathBuf, u64)> {
    machine.files().into_iter().filter(|(path, _)| path.starts_with(folder)).collect()
}

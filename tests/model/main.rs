//! Random operations against a plain in-memory model, on a simulated disk, with sizes so small
//! that blocks, segments and journals roll all the time.
//!
//! `SEEDS=100..200 cargo test --test model` runs other seeds. A failure names its own.

mod driver;
mod generate;
mod group;
mod model;
mod op;
mod simulation;
mod stream;

use simulation::{Faults, Simulation};

fn simulate(faults: Faults) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..150".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    let mut crashes = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut simulation = Simulation::new(seed, faults);
        simulation.run(600);
        crashes += simulation.crashes;
    }
    println!("{crashes} crashes");
}

#[test]
fn the_store_follows_the_model_through_reopenings_and_power_cuts() {
    simulate(Faults::None);
}

#[test]
fn the_store_follows_the_model_through_failing_calls_and_crashes_within_them() {
    simulate(Faults::All);
}

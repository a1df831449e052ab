//! Random operations against a plain in-memory model, on a simulated disk, with sizes so small
//! that blocks, segments and journals roll all the time.
//!
//! `SEEDS=100..200 cargo test --test model` runs other seeds. A failure names its own.

mod parts;

use parts::queue::QueueSimulation;
use parts::remote::{Mishap, RemoteSimulation};
use parts::simulation::{Fault, Faults, Simulation};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("SEEDS").map_or(default, |seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

/// Spreads the seeds over the cores. `run` returns its number of crashes.
fn count_crashes(seeds: Range<u64>, run: impl Fn(u64) -> u64 + Sync) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let run = |seed| {
        panic::catch_unwind(AssertUnwindSafe(|| run(seed)))
            .unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let crashes: u64 = thread::scope(|scope| {
        let share = |core| seeds.clone().skip(core).step_by(cores).map(run);
        let threads: Vec<_> =
            (0..cores).map(share).map(|s| scope.spawn(|| s.sum::<u64>())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    println!("{crashes} crashes");
}

fn simulate(faults: Faults, seeds: Range<u64>) {
    count_crashes(seeds, |seed| {
        let mut simulation = Simulation::new(seed, faults);
        simulation.run(600);
        simulation.crash();
        simulation.crashes
    });
}

#[test]
fn the_store_follows_the_model_through_reopenings_and_power_cuts() {
    simulate(Faults::None, seeds(0..50));
}

#[test]
fn the_store_follows_the_model_through_failing_calls_and_crashes_within_them() {
    simulate(Faults::All, seeds(0..120));
}

#[test]
fn the_store_follows_the_model_through_a_trim_that_makes_room() {
    simulate(Faults::All, 745..746);
    simulate(Faults::All, 1561..1562);
}

/// A workload that is short enough to run once for each call that it makes to the disk.
fn short_run(seed: u64, plan: impl FnOnce(&Simulation)) -> Simulation {
    let mut simulation = Simulation::new(seed, Faults::Planned);
    plan(&simulation);
    simulation.run(80);
    simulation
}

#[test]
fn every_single_call_of_a_workload_can_fail_or_be_the_last() {
    let mut runs = 0;
    for seed in seeds(0..3) {
        let mut first = 0;
        let mut unharmed = short_run(seed, |simulation| first = simulation.machine.calls());
        assert!(unharmed.close());
        for (call, fault) in
            (first..unharmed.machine.calls()).flat_map(|c| Fault::ALL.map(|f| (c, f)))
        {
            let mut simulation =
                short_run(seed, |simulation| fault.plan(&simulation.machine, call));
            simulation.close();
            simulation.crash();
            runs += 1;
        }
    }
    println!("{runs} runs");
}

#[test]
fn every_single_call_of_a_recovery_can_fail_or_be_the_last() {
    let mut runs = 0;
    for (seed, fault) in seeds(0..4).flat_map(|seed| Fault::ALL.map(|fault| (seed, fault))) {
        runs += (0..).take_while(|&call| short_run(seed, |_| {}).crash_twice(fault, call)).count();
    }
    println!("{runs} runs");
}

#[test]
fn a_queue_with_rules_a_schedule_and_a_feed_follows_its_model_through_crashes_and_repairs() {
    count_crashes(seeds(0..60), |seed| QueueSimulation::run(seed, 600, 2).unwrap());
}

#[test]
fn the_store_follows_the_model_through_one_crash_after_another() {
    count_crashes(seeds(0..10), |seed| {
        let mut simulation = Simulation::new(seed, Faults::All);
        (0..80).for_each(|_| simulation.run_into_a_crash());
        simulation.crashes
    });
}

#[test]
fn a_queue_follows_its_model_through_one_crash_after_another() {
    count_crashes(seeds(0..10), |seed| QueueSimulation::run(seed, 200, 60).unwrap());
}

#[test]
fn a_restore_follows_the_model_through_crashes_takeovers_and_a_bucket_that_fails() {
    let tally = seeds(0..40)
        .map(|seed| RemoteSimulation::run(seed, 500))
        .fold([0; 4], |sum, more| [0, 1, 2, 3].map(|at| sum[at] + more[at]));
    println!("restores, restores to a time, takeovers and crashes: {tally:?}");
    assert!(tally.iter().all(|&count| count > 0));
}

#[test]
fn every_single_request_of_an_upload_can_fail_stall_or_be_the_last() {
    let mut runs = 0;
    for (seed, mishap) in seeds(0..2).flat_map(|seed| Mishap::ALL.map(|mishap| (seed, mishap))) {
        runs +=
            (0..).take_while(|&request| RemoteSimulation::run_into(seed, mishap, request)).count();
    }
    println!("{runs} runs");
}

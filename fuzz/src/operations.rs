//! Operations, faults and crashes against the model. Each two bytes choose one step.

use super::harness::simulation::{Faults, Simulation};

pub fn run(input: &[u8]) {
    let [seed, steps @ ..] = input else { return };
    let mut simulation = Simulation::new((*seed).into(), Faults::All);
    for step in steps.as_chunks().0.iter().take(500) {
        simulation.steer(u16::from_le_bytes(*step).into());
        simulation.run(1);
    }
    simulation.crash();
}

//! What each fuzz target does with its input. The main package's `corpus` test runs them too.

pub mod decoders;
#[path = "../../tests/model/parts/mod.rs"]
mod harness;
pub mod open;
pub mod operations;
mod reseal;
pub mod resp;

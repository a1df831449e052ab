//! Opens a store, and wires its components together.

mod host;
mod metrics;
mod recover;
mod wiring;

pub(crate) use host::{Host, destination};
pub use metrics::Activity;
pub(crate) use wiring::Engine;

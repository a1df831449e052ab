//! Background threads, and backpressure on writers.

pub(crate) mod maintenance;
pub(crate) mod retention;
pub(crate) mod submit;
pub(crate) mod threads;
pub(crate) mod trigger;

//! The model, and what runs it beside a store. The fuzz targets use them too.
#![allow(dead_code, reason = "each program uses a part")]

pub mod damage;
pub mod driver;
mod generate;
mod group;
mod model;
mod op;
pub mod queue;
pub mod remote;
pub mod simulation;
mod stream;

//! The server and the command line, as their clients see them.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

mod access;
mod blocking;
mod durability;
mod exec;
mod fixture;
mod info;
mod lifecycle;
mod limits;
mod protocol;
mod queue;
mod read_only;
mod repair;
mod rules;
mod scenarios;
mod streaming;
mod transactions;
mod worker;

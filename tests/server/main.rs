//! The server and the command line, as their clients see them.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

mod access;
mod blocking;
mod config;
mod control;
mod durability;
mod exec;
mod fixture;
mod info;
mod lifecycle;
mod limits;
mod monitoring;
mod protocol;
mod pubsub;
mod queue;
mod read_only;
mod repair;
mod reply_limits;
mod rules;
mod scenarios;
mod streaming;
mod tls;
mod transactions;
mod users;
mod worker;

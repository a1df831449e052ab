//! A client of Redis, for the commands that copy streams from it and to it.

mod cluster;
pub mod connection;
pub mod deployment;
pub mod outline;
pub mod reply;
mod sentinel;
pub mod server;
pub mod slots;
mod tls;
mod trust;

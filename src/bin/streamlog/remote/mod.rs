//! A client of Redis, for the commands that copy streams from it and to it, and those on a cluster.

mod cluster;
pub mod connection;
pub mod deployment;
pub mod outline;
pub mod reply;
mod sentinel;
pub mod server;
pub mod slots;
pub mod tls;
mod trust;

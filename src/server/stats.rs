//! What a server has done, for a program to export.

use crate::Histogram;
use std::time::SystemTime;

/// A server's counts since its start, or since `CONFIG RESETSTAT`.
#[derive(Debug)]
#[non_exhaustive]
pub struct ServerStats<'a> {
    /// The clients that are connected now.
    pub clients: u64,
    /// Those of them that wait in a read.
    pub blocked_clients: u64,
    /// The most that may be connected.
    pub max_clients: u64,
    /// All the connections that it has accepted.
    pub connections: u64,
    /// Those that it has refused, since it had all that it may.
    pub rejected_connections: u64,
    /// The commands that have been run.
    pub commands: Vec<CommandStats<'a>>,
    /// How many error replies have had each code, such as `NOPERM`.
    pub errors: Vec<(String, u64)>,
    /// When the newest whole backup in its [directory](super::ServerOptions::backup_dir) was made,
    /// by it or by anybody. One of its own counts even if it has been moved away.
    pub last_backup: Option<SystemTime>,
}

/// The runs of one command or subcommand.
#[derive(Debug)]
#[non_exhaustive]
pub struct CommandStats<'a> {
    /// In lower case, such as `xadd` or `xgroup|create`.
    pub name: &'static str,
    /// How often it has been run.
    pub calls: u64,
    /// How long that took, without waiting for entries or for a sync.
    pub latency: &'a Histogram,
}

//! What all of a server's connections share.

use super::acl::{CommandLabel, Users};
use super::clients::{ClientId, Clients};
use super::failure::Failure;
use super::node::Node;
use super::options::ServerOptions;
use super::pause::Pause;
use super::roster::{self, Roster};
use super::slowlog::Slowlog;
use super::subscribers::Subscribers;
use super::syncs::Syncs;
use super::tls::Tls;
use crate::{Histogram, Store};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    pub fn decrement(&self) {
        self.0.update(Ordering::Relaxed, Ordering::Relaxed, |count| count.saturating_sub(1));
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, count: u64) {
        self.0.store(count, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(super) struct CommandCounters {
    pub calls: Counter,
    pub latency: Histogram,
    /// Refused before it ran.
    pub rejected: Counter,
    pub failed: Counter,
}

/// What is served.
pub(super) enum Backend {
    Store(Store),
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Node(Node),
}

impl Backend {
    /// A node replaces its store now and then.
    pub fn store(&self) -> Store {
        match self {
            Self::Store(store) => store.clone(),
            Self::Node(node) => node.store(),
        }
    }

    pub fn node(&self) -> Option<&Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

pub(super) struct Shared {
    pub backend: Backend,
    pub options: ServerOptions,
    pub started_at: Instant,
    pub run_id: String,
    pub clients: Mutex<Clients>,
    pub subscribers: Mutex<Subscribers>,
    pub roster: Roster,
    pub tls: Option<Tls>,
    /// Both in the order of the command table.
    pub labels: Vec<CommandLabel>,
    pub commands: Box<[CommandCounters]>,
    /// By their codes.
    pub errors: Mutex<BTreeMap<String, u64>>,
    pub connections: Counter,
    pub rejected_connections: Counter,
    pub bytes_in: Counter,
    pub bytes_out: Counter,
    pub syncs: Syncs,
    /// Appends that wait for background work take turns, so that they need only one thread.
    pub slow_appends: tokio::sync::Mutex<()>,
    /// Each cold read and each wait for an upload takes a thread, and other slow requests need some too.
    pub cold_reads: tokio::sync::Semaphore,
    pub remote_waits: tokio::sync::Semaphore,
    /// Held while a backup is made.
    pub backups: Mutex<()>,
    pub last_backup: Mutex<Option<SystemTime>>,
    /// Kept only for CONFIG GET to return.
    pub node_max_entries: AtomicI64,
    pub pause: Pause,
    pub slowlog: Slowlog,
}

impl Shared {
    pub fn new(
        backend: Backend,
        options: ServerOptions,
        labels: Vec<CommandLabel>,
        users: Users,
    ) -> Self {
        let random = |part: u8| RandomState::new().hash_one(part);
        let options = if backend.store().is_read_only() { options.read_only() } else { options };
        Self {
            backend,
            syncs: Syncs::new(options.has_own_runtime),
            slow_appends: tokio::sync::Mutex::default(),
            cold_reads: tokio::sync::Semaphore::new(128),
            remote_waits: tokio::sync::Semaphore::new(128),
            options,
            started_at: Instant::now(),
            run_id: format!("{:016x}{:016x}{:08x}", random(0), random(1), random(2) as u32),
            clients: Mutex::default(),
            subscribers: Mutex::default(),
            backups: Mutex::default(),
            last_backup: Mutex::default(),
            commands: labels.iter().map(|_| CommandCounters::default()).collect(),
            labels,
            tls: None,
            roster: Roster::new(users),
            errors: Mutex::default(),
            connections: Counter::default(),
            rejected_connections: Counter::default(),
            bytes_in: Counter::default(),
            bytes_out: Counter::default(),
            node_max_entries: 100.into(),
            pause: Pause::default(),
            slowlog: Slowlog::default(),
        }
    }

    /// The client that has asked for it is not dropped before it has its reply.
    pub fn reload_users(&self, asker: Option<ClientId>) -> io::Result<()> {
        self.roster.replace(roster::load(&self.options, &self.labels)?);
        let (users, clients) = (self.roster.users(), self.clients.lock().all());
        for client in clients.iter().filter(|client| Some(client.id) != asker) {
            let user = client.details.lock().user.clone();
            match user.is_none_or(|name| users.enabled(&name).is_some()) {
                // It checks its own subscriptions, and the read that it is blocked in.
                true => client.has_news.notify_one(),
                false => self.clients.lock().kill(client.id),
            }
        }
        Ok(())
    }

    pub fn count_error(&self, failure: &Failure) {
        *self.errors.lock().entry(String::from_utf8_lossy(failure.code()).into()).or_default() += 1;
    }

    pub fn uncount_error(&self, failure: &Failure) {
        if let Some(count) = self.errors.lock().get_mut(&*String::from_utf8_lossy(failure.code())) {
            *count = count.saturating_sub(1);
        }
    }

    pub fn reset_stats(&self) {
        let commands = self.commands.iter().flat_map(|c| [&c.calls, &c.rejected, &c.failed]);
        let totals =
            [&self.connections, &self.rejected_connections, &self.bytes_in, &self.bytes_out];
        commands.chain(totals).for_each(|counter| counter.set(0));
        self.commands.iter().for_each(|stats| stats.latency.clear());
        self.errors.lock().clear();
    }
}

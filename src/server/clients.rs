//! The connected clients, as CLIENT and INFO see them.

use super::acl::Denial;
use super::inbox::Inbox;
use super::output::Protocol;
use crate::Name;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Blocking {
    #[default]
    No,
    Waiting,
    /// CLIENT UNBLOCK has ended the wait, as a timeout would.
    TimedOut,
    /// CLIENT UNBLOCK has ended the wait with an error.
    Refused,
    /// Its user has lost the right to the read.
    Denied(Denial),
}

#[derive(Default)]
pub(super) struct Details {
    pub name: String,
    /// `None` until it has logged in.
    pub user: Option<Name>,
    pub library: String,
    pub library_version: String,
    pub protocol: Protocol,
    pub blocking: Blocking,
    /// The latest command, and when it began.
    pub latest: Option<(&'static str, Instant)>,
    pub commands: u64,
    /// How many commands an open transaction has.
    pub queued: Option<usize>,
    pub watches: usize,
    /// How many it has of each kind.
    pub subscriptions: [usize; 3],
    pub inbox: Inbox,
    pub is_killed: bool,
    task: Option<AbortHandle>,
}

impl Details {
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

/// The two ends of a connection.
pub(super) struct Addresses {
    pub remote: String,
    pub local: String,
}

pub(super) struct Client {
    pub id: ClientId,
    pub addresses: Addresses,
    pub connected_at: Instant,
    pub details: Mutex<Details>,
    /// It has been unblocked, or has messages.
    pub has_news: Notify,
}

impl Client {
    pub fn is_blocked(&self) -> bool {
        self.details.lock().blocking == Blocking::Waiting
    }

    /// Tells it the task that serves it.
    pub fn adopt(&self, task: AbortHandle) {
        let mut details = self.details.lock();
        if details.is_killed {
            task.abort();
        }
        details.task = Some(task);
    }

    /// Its line in CLIENT LIST.
    pub fn describe(&self) -> String {
        let (details, Addresses { remote, local }) = (self.details.lock(), &self.addresses);
        let Details { name, library, library_version, commands, watches, .. } = &*details;
        let (command, active_at) = details.latest.unwrap_or(("NULL", self.connected_at));
        let (age, idle) = (self.connected_at.elapsed().as_secs(), active_at.elapsed().as_secs());
        let (flags, multi) = match details.queued {
            Some(count) => ("x", count as i64),
            None if details.is_subscribed() => ("P", -1),
            None => (if details.blocking == Blocking::Waiting { "b" } else { "N" }, -1),
        };
        let user = details.user.as_ref().map_or_else(|| "default".into(), Name::to_string);
        let [sub, psub, ssub] = details.subscriptions;
        format!(
            "id={} addr={remote} laddr={local} name={name} age={age} idle={idle} flags={flags} \
             db=0 sub={sub} psub={psub} ssub={ssub} multi={multi} watch={watches} cmd={command} user={user} \
             redir=-1 resp={} lib-name={library} lib-ver={library_version} tot-cmds={commands}\n",
            self.id.0, details.protocol as u8,
        )
    }
}

#[derive(Default)]
pub(super) struct Clients {
    latest: ClientId,
    all: BTreeMap<ClientId, Arc<Client>>,
}

impl Clients {
    pub fn add(&mut self, addresses: Addresses) -> Arc<Client> {
        self.latest.0 += 1;
        let (id, connected_at) = (self.latest, Instant::now());
        let client = Client {
            id,
            addresses,
            connected_at,
            details: Mutex::default(),
            has_news: Notify::new(),
        };
        Arc::clone(self.all.entry(id).or_insert(Arc::new(client)))
    }

    pub fn remove(&mut self, id: ClientId) {
        self.all.remove(&id);
    }

    /// Drops its connection, whatever that is waiting for.
    pub fn kill(&mut self, id: ClientId) {
        if let Some(client) = self.all.remove(&id) {
            let mut details = client.details.lock();
            details.is_killed = true;
            details.task.iter().for_each(AbortHandle::abort);
        }
    }

    pub fn get(&self, id: i64) -> Option<Arc<Client>> {
        self.all.get(&ClientId(id.try_into().ok()?)).cloned()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.all.values().cloned().collect()
    }
}

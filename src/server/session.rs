//! One client's state between its requests.

use super::acl::User;
use super::args::Words;
use super::audit::{Audit, Event};
use super::clients::{Addresses, Client};
use super::failure::{Answer, Failure};
use super::inbox::Kind;
use super::node::NodeSession;
use super::output::{Output, Protocol};
use super::request::Limits;
use super::roster::Generation;
use super::shared::Shared;
use super::subscriptions::Subscriptions;
use crate::{ColdRead, Delivery, Name, Range, Store, Stream, Ticket, Watch};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::task::JoinHandle;

/// The commands since MULTI.
#[derive(Default)]
pub(super) struct Queue {
    pub requests: Vec<Vec<Vec<u8>>>,
    pub bytes: usize,
    /// Whether one was refused, which dooms them all.
    pub is_spoilt: bool,
    pub has_writes: bool,
}

/// A command whose reply is still to come.
pub(super) enum Blocked {
    Plain {
        ticket: Ticket<Vec<(Name, Range)>>,
        max_size: Option<usize>,
    },
    Group {
        ticket: Ticket<Vec<(Name, Vec<Delivery>)>>,
        group: Name,
        claims: bool,
    },
    /// Long work on a thread of its own, which goes on if the client leaves.
    Work(JoinHandle<Answer>),
    /// WAIT. It is asked for the count of replicas until it has one.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Replicas(Box<dyn FnMut() -> Option<usize> + Send + Sync>),
}

/// A request that would hold up other clients, and is still to be run on a thread of its own.
pub(super) struct Slow {
    pub words: Vec<Vec<u8>>,
    pub may_append: bool,
    /// All that its runs so far have asked of the bucket. This keeps it in memory.
    pub cold: Vec<ColdRead>,
}

pub(super) struct Session {
    pub shared: Arc<Shared>,
    store: Store,
    pub node: Option<NodeSession>,
    pub client: Arc<Client>,
    pub out: Output,
    /// It is `default` until another has logged in.
    pub user: Arc<User>,
    generation: Generation,
    audit: Audit,
    pub is_authenticated: bool,
    pub queue: Option<Queue>,
    pub watches: BTreeMap<Name, Watch>,
    /// Roughly the memory that they take.
    pub watch_bytes: usize,
    pub subscriptions: Subscriptions,
    pub blocked: Option<Blocked>,
    /// The request of a blocked read, if rights can change meanwhile.
    pub blocked_request: Option<Arc<[Vec<u8>]>>,
    /// A request that waits for the end of a CLIENT PAUSE.
    pub paused: Option<Vec<Vec<u8>>>,
    pub slow: Option<Slow>,
    /// Whether that request is being run now.
    pub may_block: bool,
    /// Whether EXEC is running its commands, none of which may block.
    pub is_in_exec: bool,
    /// Whether to hang up once the output is sent.
    pub is_closing: bool,
}

impl Session {
    /// `None` if the server has all the clients that it may.
    pub fn new(shared: &Arc<Shared>, addresses: Addresses) -> Option<Self> {
        let mut clients = shared.clients.lock();
        if clients.len() >= shared.options.max_connections {
            shared.rejected_connections.add(1);
            return None;
        }
        shared.connections.add(1);
        let client = clients.add(addresses);
        let (generation, user) =
            (shared.roster.generation(), Arc::clone(shared.roster.users().default_user()));
        client.details.lock().user = user.is_open().then(|| user.name.clone());
        Some(Self {
            shared: Arc::clone(shared),
            store: shared.backend.store(),
            node: shared.backend.node().map(NodeSession::new),
            audit: Audit::new(&client),
            subscriptions: Subscriptions::new(shared, &client),
            client,
            out: Output::default(),
            is_authenticated: user.is_open(),
            user,
            generation,
            queue: None,
            watches: BTreeMap::new(),
            watch_bytes: 0,
            blocked: None,
            blocked_request: None,
            paused: None,
            slow: None,
            may_block: false,
            is_in_exec: false,
            is_closing: false,
        })
    }

    /// Makes it `user`, or with `None` what a new connection is.
    pub fn become_user(&mut self, user: Option<&Arc<User>>) {
        self.user =
            user.cloned().unwrap_or_else(|| Arc::clone(self.shared.roster.users().default_user()));
        self.is_authenticated = user.is_some() || self.user.is_open();
        self.client.details.lock().user = self.is_authenticated.then(|| self.user.name.clone());
        let user = &self.user;
        let may_keep = |kind| {
            self.subscriptions
                .names(kind)
                .iter()
                .all(|name| user.may_use_channel(name, kind == Kind::Pattern))
        };
        if !Kind::ALL.into_iter().all(may_keep) {
            self.subscriptions.clear();
            self.is_closing = true;
        }
    }

    /// Takes on its user's new rights, if the users have been loaded again.
    #[inline]
    pub fn follow_roster(&mut self) {
        let generation = self.shared.roster.generation();
        if std::mem::replace(&mut self.generation, generation) != generation
            && self.is_authenticated
        {
            let users = self.shared.roster.users();
            match users.enabled(&self.user.name) {
                user @ Some(_) => self.become_user(user),
                None => {
                    self.subscriptions.clear();
                    (self.is_authenticated, self.is_closing) = (false, true);
                }
            }
        }
    }

    pub fn log(&mut self, event: Event, command: &'static str, words: Words<'_>) {
        self.audit.log(&self.user.name, (event, command), words);
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// For requests that have arrived. Returns the store to run them on.
    pub fn begin_round(&mut self) -> Store {
        if let Some(node) = &mut self.node {
            self.store = node.begin_round();
        }
        self.store.clone()
    }

    pub fn stream(&self, name: &[u8]) -> Stream {
        self.store().stream(name)
    }

    pub fn limits(&self) -> Limits {
        match self.is_authenticated {
            true => Limits::new(self.shared.options.max_request_size),
            false => Limits::BEFORE_AUTH,
        }
    }

    /// In RESP2, a subscriber could not tell other replies from messages.
    #[inline]
    pub fn can_only_subscribe(&self) -> bool {
        !self.subscriptions.is_empty() && self.out.protocol == Protocol::Resp2
    }

    /// Whether its latest request is still to be answered, which the next must wait for.
    pub fn owes_a_reply(&self) -> bool {
        self.blocked.is_some() || self.slow.is_some() || self.paused.is_some()
    }

    /// Replies with a number, or with 1 or 0 for a `bool`.
    pub fn reply_integer(&mut self, number: impl TryInto<i64>) -> Answer {
        self.out.integer(number);
        Ok(())
    }

    pub fn fail(&mut self, failure: &Failure) {
        self.shared.count_error(failure);
        self.out.error(failure);
    }

    pub fn unwatch(&mut self) {
        self.watches.clear();
        self.watch_bytes = 0;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // First, so that a client that is no longer listed can no longer be served.
        self.blocked = None;
        self.shared.clients.lock().remove(self.client.id);
    }
}

//! One client's side of pub/sub.

use super::clients::Client;
use super::inbox::{Kind, MAX_INBOX, Message};
use super::output::Output;
use super::shared::Shared;
use crate::Name;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Roughly what a subscription takes beside its name.
const OVERHEAD: usize = 512;

pub(super) struct Publication {
    pub kind: Kind,
    pub channel: Name,
    pub payload: Arc<[u8]>,
}

pub(super) struct Subscriptions {
    shared: Arc<Shared>,
    client: Arc<Client>,
    names: [BTreeSet<Name>; 3],
    /// Roughly the memory that they take.
    pub bytes: usize,
    /// What it has published. That leaves once all that it did before is durable.
    pub outbox: Vec<Publication>,
}

impl Subscriptions {
    pub fn new(shared: &Arc<Shared>, client: &Arc<Client>) -> Self {
        Self {
            shared: Arc::clone(shared),
            client: Arc::clone(client),
            names: Default::default(),
            bytes: 0,
            outbox: Vec::new(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn names(&self, kind: Kind) -> &BTreeSet<Name> {
        &self.names[kind as usize]
    }

    pub fn add(&mut self, kind: Kind, name: &[u8]) {
        let name = Name::new(name);
        if self.names[kind as usize].insert(name.clone()) {
            self.bytes += name.len() + OVERHEAD;
            self.client.details.lock().subscriptions[kind as usize] += 1;
            self.shared.subscribers.lock().add(kind, &name, &self.client);
        }
    }

    pub fn remove(&mut self, kind: Kind, name: &[u8]) {
        if self.names[kind as usize].remove(name) {
            self.bytes -= name.len() + OVERHEAD;
            self.client.details.lock().subscriptions[kind as usize] -= 1;
            self.shared.subscribers.lock().remove(kind, name, self.client.id);
        }
    }

    pub fn clear(&mut self) {
        for kind in Kind::ALL {
            self.names(kind).clone().iter().for_each(|name| self.remove(kind, name));
        }
    }

    pub fn send_outbox(&mut self) {
        std::mem::take(&mut self.outbox)
            .into_iter()
            .for_each(|publication| publish(&self.shared, publication));
    }

    /// Encodes the messages that have come for it, as far as it still wants them.
    pub fn put_inbox(&self, out: &mut Output) {
        let inbox = std::mem::take(&mut self.client.details.lock().inbox);
        for Message { kind, subscription, channel, payload } in inbox.messages {
            if self.names(kind).contains(&subscription) {
                let pattern = (kind == Kind::Pattern).then_some(&subscription);
                out.push(3 + pattern.iter().count()).bulk(format!("{}message", kind.prefix()));
                pattern.into_iter().fold(&mut *out, Output::bulk).bulk(channel).bulk(payload);
            }
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Hands a message to the subscribers, and drops those who have fallen too far behind.
pub(super) fn publish(shared: &Shared, Publication { kind, channel, payload }: Publication) {
    let mut too_slow = Vec::new();
    for (kind, name, clients) in shared.subscribers.lock().concerned(kind, &channel) {
        for client in clients.values() {
            let message = Message {
                kind,
                subscription: name.clone(),
                channel: channel.clone(),
                payload: Arc::clone(&payload),
            };
            too_slow.extend(
                client.details.lock().inbox.overflows_with(message).then(|| Arc::clone(client)),
            );
            client.has_news.notify_one();
        }
    }
    for client in too_slow {
        tracing::warn!(address = %client.addresses.remote, "dropped a subscriber that is {} MiB behind", MAX_INBOX >> 20);
        shared.clients.lock().kill(client.id);
    }
}

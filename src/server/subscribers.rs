//! Who is subscribed to what.

use super::clients::{Client, ClientId};
use super::inbox::{Kind, Message};
use crate::{Name, Pattern};
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each [`Kind`], by name.
#[derive(Default)]
pub(super) struct Subscribers([BTreeMap<Name, BTreeMap<ClientId, Arc<Client>>>; 3]);

impl Subscribers {
    pub fn add(&mut self, kind: Kind, name: &Name, client: &Arc<Client>) {
        self.0[kind as usize]
            .entry(name.clone())
            .or_default()
            .insert(client.id, Arc::clone(client));
    }

    pub fn remove(&mut self, kind: Kind, name: &[u8], id: ClientId) {
        let of_kind = &mut self.0[kind as usize];
        if of_kind
            .get_mut(name)
            .is_some_and(|clients| clients.remove(&id).is_some() && clients.is_empty())
        {
            of_kind.remove(name);
        }
    }

    /// Those that have a subscriber.
    pub fn names(&self, kind: Kind) -> impl ExactSizeIterator<Item = &Name> {
        self.0[kind as usize].keys()
    }

    pub fn count(&self, kind: Kind, name: &[u8]) -> usize {
        self.0[kind as usize].get(name).map_or(0, BTreeMap::len)
    }

    /// A message for each subscription that `channel` concerns.
    pub fn address(
        &self,
        kind: Kind,
        channel: &[u8],
        payload: &[u8],
    ) -> Vec<(Arc<Client>, Message)> {
        let exact = self.0[kind as usize].get_key_value(channel).map(|found| (kind, found));
        let patterns = self.0[Kind::Pattern as usize]
            .iter()
            .filter(|(name, _)| kind == Kind::Channel && Pattern::new(name).matches(channel));
        let (channel, payload, mut all) =
            (Name::new(channel), Arc::<[u8]>::from(payload), Vec::new());
        for (kind, (name, clients)) in
            exact.into_iter().chain(patterns.map(|found| (Kind::Pattern, found)))
        {
            let message = || Message {
                kind,
                subscription: name.clone(),
                channel: channel.clone(),
                payload: Arc::clone(&payload),
            };
            all.extend(clients.values().map(|client| (Arc::clone(client), message())));
        }
        all
    }
}

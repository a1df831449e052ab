//! Who is subscribed to what.

use super::clients::{Client, ClientId};
use super::inbox::Kind;
use crate::{Name, Pattern};
use std::collections::BTreeMap;
use std::sync::Arc;

type Listeners = BTreeMap<ClientId, Arc<Client>>;

/// For each [`Kind`], by name.
#[derive(Default)]
pub(super) struct Subscribers([BTreeMap<Name, Listeners>; 3]);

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

    /// Each subscription that `channel` concerns, with its clients.
    pub fn concerned<'a>(
        &'a self,
        kind: Kind,
        channel: &'a [u8],
    ) -> impl Iterator<Item = (Kind, &'a Name, &'a Listeners)> {
        let exact = self.0[kind as usize]
            .get_key_value(channel)
            .map(|(name, clients)| (kind, name, clients));
        let patterns = self.0[Kind::Pattern as usize]
            .iter()
            .filter(move |(name, _)| kind == Kind::Channel && Pattern::new(name).matches(channel));
        exact.into_iter().chain(patterns.map(|(name, clients)| (Kind::Pattern, name, clients)))
    }
}

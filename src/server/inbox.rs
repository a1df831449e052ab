//! The messages that have been published to one client, and that it has not been sent yet.

use crate::Name;
use std::sync::Arc;

/// As Redis's hard limit for subscribers.
pub(super) const MAX_INBOX: usize = 32 << 20;
/// Roughly what a message takes beside its bytes.
const OVERHEAD: usize = 96;

/// What a subscription is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Channel,
    Pattern,
    /// In a single server, these are just channels with names of their own.
    Shard,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// What stands before "subscribe" and "message".
    pub fn prefix(self) -> &'static str {
        ["", "p", "s"][self as usize]
    }
}

pub(super) struct Message {
    /// The subscription that it has come by.
    pub kind: Kind,
    pub subscription: Name,
    pub channel: Name,
    pub payload: Arc<[u8]>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub messages: Vec<Message>,
    bytes: usize,
}

impl Inbox {
    /// Tells whether it had room.
    pub fn push(&mut self, message: Message) -> bool {
        self.bytes +=
            message.subscription.len() + message.channel.len() + message.payload.len() + OVERHEAD;
        (self.bytes <= MAX_INBOX).then(|| self.messages.push(message)).is_some()
    }
}

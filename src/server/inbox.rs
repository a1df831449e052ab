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
    /// Tells whether this message is the first for which it has no room. It then takes no more.
    pub fn overflows_with(&mut self, message: Message) -> bool {
        let had_room = self.bytes <= MAX_INBOX;
        self.bytes = self.bytes.saturating_add(
            message.subscription.len() + message.channel.len() + message.payload.len() + OVERHEAD,
        );
        match self.bytes <= MAX_INBOX {
            true => self.messages.push(message),
            false => self.messages = Vec::new(),
        }
        had_room && self.bytes > MAX_INBOX
    }
}

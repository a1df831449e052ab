//! Logs who has done what an operator may later ask about.

use super::args::Words;
use super::clients::Client;
use super::slowlog::excerpt;
use crate::Name;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How often one connection is logged for what is routine to some programs.
const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);

/// What is logged of a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Destructive,
    /// Destructive too, but a queue may do it for each entry.
    Routine,
    Administrative,
    Denied,
}

impl Event {
    /// For a command that has been run in a form that changes something.
    pub fn of(command: &str) -> Option<Self> {
        match command {
            "flushall"
            | "flushdb"
            | "del"
            | "unlink"
            | "rename"
            | "xsetid"
            | "xgroup|destroy"
            | "xgroup|setid"
            | "xgroup|delconsumer"
            | "streamlog|retention"
            | "streamlog|skip" => Some(Self::Destructive),
            "xtrim" | "xdel" | "xdelex" | "expire" | "pexpire" | "expireat" | "pexpireat" => {
                Some(Self::Routine)
            }
            "acl|load" | "client|kill" | "client|pause" | "config|set" => {
                Some(Self::Administrative)
            }
            _ => None,
        }
    }
}

/// When one connection was last logged for each event and command that may repeat.
#[derive(Default)]
pub(super) struct Audit(BTreeMap<(Event, &'static str), Instant>);

impl Audit {
    pub fn log(
        &mut self,
        (client, user): (&Client, &Name),
        (event, command): (Event, &'static str),
        words: Words<'_>,
    ) {
        if matches!(event, Event::Routine | Event::Denied) {
            if self.0.get(&(event, command)).is_some_and(|at| at.elapsed() < ROUTINE_INTERVAL) {
                return;
            }
            self.0.insert((event, command), Instant::now());
        }
        // What is denied may have users' data behind its key.
        let shown = if event == Event::Denied {
            &words[..words.len().min(2 + usize::from(command.contains('|')))]
        } else {
            words
        };
        let (address, request) = (&client.addresses.remote, Name::new(excerpt(shown).join(&b' ')));
        match event {
            Event::Denied => tracing::warn!(?user, %address, ?request, "a command was denied"),
            Event::Administrative => {
                tracing::info!(?user, %address, ?request, "ran an administrative command")
            }
            Event::Destructive | Event::Routine => {
                tracing::info!(?user, %address, ?request, "ran a destructive command")
            }
        }
    }
}

pub(super) fn failed_login(client: &Client, user: &[u8]) {
    let user = Name::new(excerpt(&[user]).concat());
    tracing::warn!(?user, address = %client.addresses.remote, "a login failed");
}

//! Logs who has done what an operator may later ask about.

use super::args::Words;
use super::clients::Client;
use super::slowlog::excerpt;
use crate::Name;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// One connection gets this many lines in that time for a command that is routine to some programs.
const ROUTINE_LINES: u64 = 20;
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
            "streamlog|addnode"
            | "streamlog|removenode"
            | "streamlog|transfer"
            | "acl|load"
            | "client|kill"
            | "client|pause"
            | "config|set"
            | "streamlog|backup"
            | "streamlog|pause"
            | "streamlog|resume"
            | "streamlog|delivery"
            | "streamlog|deadletter"
            | "streamlog|feed" => Some(Self::Administrative),
            _ => None,
        }
    }
}

/// The requests of one kind since a time.
struct Tally {
    since: Instant,
    count: u64,
    user: Name,
}

/// What one connection has been logged for.
pub(super) struct Audit {
    address: String,
    repeated: BTreeMap<(Event, &'static str), Tally>,
}

impl Audit {
    pub fn new(client: &Client) -> Self {
        Self { address: client.addresses.remote.clone(), repeated: BTreeMap::new() }
    }

    pub fn log(&mut self, user: &Name, (event, command): (Event, &'static str), words: Words<'_>) {
        if matches!(event, Event::Routine | Event::Denied) {
            let new = || Tally { since: Instant::now(), count: 0, user: user.clone() };
            let tally = self.repeated.entry((event, command)).or_insert_with(new);
            if tally.since.elapsed() >= ROUTINE_INTERVAL || tally.user != *user {
                std::mem::replace(tally, new()).log_rest(&self.address, command);
            }
            tally.count += 1;
            if tally.count > ROUTINE_LINES {
                return;
            }
        }
        // What is denied may have users' data behind its key.
        let shown = if event == Event::Denied {
            &words[..words.len().min(2 + usize::from(command.contains('|')))]
        } else {
            words
        };
        let (address, request) = (&self.address, Name::new(excerpt(shown).join(&b' ')));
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

impl Tally {
    fn log_rest(&self, address: &str, command: &str) {
        if let count @ 1.. = self.count.saturating_sub(ROUTINE_LINES) {
            tracing::info!(user = ?self.user, %address, %command, count, "more such requests were not logged");
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.repeated
            .iter()
            .for_each(|((_, command), tally)| tally.log_rest(&self.address, command));
    }
}

pub(super) fn failed_login(client: &Client, user: &[u8]) {
    let user = Name::new(excerpt(&[user]).concat());
    tracing::warn!(?user, address = %client.addresses.remote, "a login failed");
}

//! Which thread syncs for a connection.
//!
//! Handing a sync to the store's thread keeps the runtime free, but costs two wake-ups, which on a
//! fast disk is as much as the sync itself.

use super::clients::ClientId;
use crate::{Durability, Result, Ticket};
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// While syncs take longer than this, they do not hold up other clients.
const QUICK: Duration = Duration::from_millis(2);

pub(super) struct Syncs {
    has_own_runtime: bool,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    /// The client that has run requests last, and for how many rounds in a row.
    client: ClientId,
    rounds: u32,
    /// A moving average of the time that a round waited for the disk.
    wait: Duration,
    /// Whether one of the runtime's threads is waiting now.
    is_taken: bool,
}

impl Recent {
    /// Counts a round of requests. Tells whether no other client has had one for a while.
    fn is_alone(&mut self, client: ClientId) -> bool {
        let is_same = std::mem::replace(&mut self.client, client) == client;
        self.rounds = if is_same { self.rounds.saturating_add(1) } else { 0 };
        self.rounds >= 8
    }

    fn take_turn(&mut self, is_alone: bool, has_own_runtime: bool) -> bool {
        (is_alone || has_own_runtime)
            && self.wait < QUICK
            && !std::mem::replace(&mut self.is_taken, true)
    }
}

impl Syncs {
    pub fn new(has_own_runtime: bool) -> Self {
        // The disk is taken to be slow until it has shown otherwise.
        Self {
            has_own_runtime,
            recent: Mutex::new(Recent { wait: 2 * QUICK, ..Recent::default() }),
        }
    }

    /// Waits until the round of requests behind `ticket` is as durable as it must be.
    pub async fn wait(&self, ticket: Ticket<()>, client: ClientId, mode: Durability) -> Result<()> {
        if ticket.is_ready() {
            return ticket.wait();
        } else if mode != Durability::Always {
            return ticket.await;
        }
        let is_alone = self.recent.lock().is_alone(client);
        if !is_alone {
            // Lets the other clients that are ready get into the same sync.
            tokio::task::yield_now().await;
            if ticket.is_ready() {
                return ticket.wait();
            }
        }
        let (start, has_turn) =
            (Instant::now(), self.recent.lock().take_turn(is_alone, self.has_own_runtime));
        let result = if has_turn { ticket.wait() } else { ticket.await };
        let mut recent = self.recent.lock();
        recent.is_taken &= !has_turn;
        recent.wait = (recent.wait * 7 + start.elapsed().min(16 * QUICK)) / 8;
        result
    }
}

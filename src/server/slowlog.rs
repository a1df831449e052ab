//! The latest commands that took long to run.

use super::args::{Words, is};
use super::clients::Client;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const MAX_WORDS: usize = 32;
const MAX_WORD_LEN: usize = 128;

#[derive(Clone)]
pub(super) struct SlowCommand {
    pub id: u64,
    pub since_epoch: Duration,
    pub took: Duration,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: String,
}

pub(super) struct Slowlog {
    /// In microseconds. If it is negative, nothing is kept.
    pub threshold: AtomicI64,
    pub max_len: AtomicI64,
    /// The next ID, and the commands, newest first.
    kept: Mutex<(u64, VecDeque<SlowCommand>)>,
}

impl Default for Slowlog {
    fn default() -> Self {
        Self { threshold: 10_000.into(), max_len: 128.into(), kept: Mutex::default() }
    }
}

impl Slowlog {
    #[inline]
    pub fn is_slow(&self, took: Duration) -> bool {
        u64::try_from(self.threshold.load(Relaxed))
            .is_ok_and(|least| took >= Duration::from_micros(least))
    }

    pub fn add(&self, client: &Client, words: Words<'_>, took: Duration) {
        let (words, client_name) = (excerpt(words), client.details.lock().name.clone());
        let (since_epoch, address) = (
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            client.addresses.remote.clone(),
        );
        let (next, commands) = &mut *self.kept.lock();
        commands.push_front(SlowCommand {
            id: *next,
            since_epoch,
            took,
            words,
            address,
            client_name,
        });
        commands.truncate(self.max_len.load(Relaxed).try_into().unwrap_or(usize::MAX));
        *next += 1;
    }

    pub fn newest(&self, count: usize) -> Vec<SlowCommand> {
        self.kept.lock().1.iter().take(count).cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.kept.lock().1.len()
    }

    pub fn clear(&self) {
        self.kept.lock().1.clear();
    }
}

/// The start of a request, without any password.
pub(super) fn excerpt(words: Words<'_>) -> Vec<Vec<u8>> {
    let is_secret = |at: usize| {
        at > 0 && is(words[0], "AUTH")
            || is(words[0], "HELLO")
                && words[at.saturating_sub(2)..at].iter().any(|word| is(word, "AUTH"))
    };
    let shown = |at: usize| match words[at].split_at_checked(MAX_WORD_LEN) {
        _ if at == MAX_WORDS - 1 && words.len() > MAX_WORDS => {
            format!("... ({} more arguments)", words.len() - at).into()
        }
        _ if is_secret(at) => b"(redacted)".into(),
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => words[at].into(),
    };
    (0..words.len().min(MAX_WORDS)).map(shown).collect()
}

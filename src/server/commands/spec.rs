//! What is known of each command, and finding and running one.

use crate::server::args::Words;
use crate::server::audit::Event;
use crate::server::failure::{Answer, Cause, Failure};
use crate::server::session::Session;
use crate::server::words::before_zero;
use foldhash::HashMap;
use std::ops::Deref;
use std::time::Instant;

/// How much of a request an error repeats.
const QUOTED: usize = 128;

pub(super) struct Spec {
    /// A subcommand's is `command|subcommand`.
    pub name: &'static str,
    /// The number of words, names included. If negative, the least number.
    pub arity: i8,
    /// Redis's flags, and `unqueued` for what runs at once inside MULTI.
    pub flags: &'static str,
    /// The positions of the first and last key. 0 for none, and -1 for the last word.
    pub keys: (i8, i8),
    pub group: &'static str,
    pub run: Handler,
    /// The arguments, in the notation that `usage` reads.
    pub usage: &'static str,
    pub summary: &'static str,
}

pub(super) enum Handler {
    Plain(fn(&mut Session, Words<'_>) -> Answer),
    /// For a command that describes or runs others.
    WithTable(fn(&'static Table, &mut Session, Words<'_>) -> Answer),
}

/// A command's subcommands are the rows right after it.
pub(super) struct Table {
    rows: &'static [Spec],
    by_name: HashMap<&'static [u8], usize>,
    events: Vec<Option<Event>>,
}

impl Table {
    pub fn new(rows: &'static [Spec]) -> Self {
        Self {
            rows,
            events: rows.iter().map(|row| Event::of(row.name)).collect(),
            by_name: rows.iter().map(|row| row.name.as_bytes()).zip(0..).collect(),
        }
    }

    pub fn all(&'static self) -> impl Iterator<Item = Command> {
        (0..self.rows.len()).map(move |index| Command { table: self, index })
    }

    pub fn named(&'static self, name: &[u8]) -> Option<Command> {
        let mut buffer = [0; 32];
        let lowered = buffer.get_mut(..name.len())?;
        lowered.copy_from_slice(name);
        lowered.make_ascii_lowercase();
        self.by_name.get(&*lowered).map(|&index| Command { table: self, index })
    }

    /// The command or subcommand that a request names.
    pub fn find(&'static self, words: Words<'_>) -> Answer<Command> {
        let clipped = |word: &[u8], len: usize| before_zero(&word[..len.min(word.len())]).to_vec();
        let Some(command) = self.named(words[0]).filter(|command| !command.name.contains('|'))
        else {
            let mut arguments = Vec::new();
            for word in &words[1..] {
                let Some(room @ 1..) = QUOTED.checked_sub(arguments.len()) else { break };
                arguments.extend([b"'", &clipped(word, room)[..], b"' "].concat());
            }
            let template = match words.len() {
                1 => "ERR unknown command '{}'",
                _ => "ERR unknown command '{}', with args beginning with: {}",
            };
            return Err(Failure::naming(template, &[&clipped(words[0], QUOTED), &arguments]));
        };
        match words.get(1).filter(|_| command.has_subcommands()) {
            None => Ok(command),
            Some(word) => command.subcommand(word).ok_or_else(|| {
                let names = [&clipped(word, QUOTED)[..], &words[0].to_ascii_uppercase()];
                Failure::naming("ERR unknown subcommand '{}'. Try {} HELP.", &names)
            }),
        }
    }
}

/// A row of the table.
#[derive(Clone, Copy)]
pub(super) struct Command {
    table: &'static Table,
    pub index: usize,
}

impl Deref for Command {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.table.rows[self.index]
    }
}

impl Command {
    pub fn subcommands(self) -> impl Iterator<Item = Self> {
        let is_below = move |other: &Self| {
            other.name.strip_prefix(self.name).is_some_and(|rest| rest.starts_with('|'))
        };
        (self.index + 1..self.table.rows.len())
            .map(move |index| Self { index, ..self })
            .take_while(is_below)
    }

    pub fn has_subcommands(self) -> bool {
        self.subcommands().next().is_some()
    }

    pub fn subcommand(self, word: &[u8]) -> Option<Self> {
        self.subcommands()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(word))
    }

    pub fn has_flag(self, flag: &str) -> bool {
        self.flags.split(' ').any(|own| own == flag)
    }

    /// Whether a request of so many words could change the store.
    pub fn writes(self, words: usize) -> bool {
        // In their shortest form, these only show a rule.
        let shows = matches!(
            self.name,
            "streamlog|retention" | "streamlog|deadletter" | "streamlog|delivery"
        ) && !self.takes(words - 1);
        self.has_flag("write") && !shows
    }

    /// Those that Redis has it in, in Redis's order.
    pub fn categories(self) -> Vec<&'static str> {
        // A command that only holds subcommands is in none of its family's.
        let family = if self.has_subcommands() && self.arity < -1 { "" } else { self.group };
        let is_on_all_keys = matches!(self.name, "dbsize" | "flushdb" | "flushall");
        let all = [
            ("keyspace", family == "generic" || is_on_all_keys),
            ("read", self.has_flag("readonly")),
            ("write", self.has_flag("write")),
            ("stream", family == "stream" && !self.has_flag("admin")),
            ("pubsub", self.has_flag("pubsub")),
            ("admin", self.has_flag("admin")),
            ("fast", self.has_flag("fast")),
            ("slow", !self.has_flag("fast")),
            ("blocking", self.has_flag("blocking")),
            (
                "dangerous",
                self.has_flag("admin")
                    || matches!(
                        self.name,
                        "keys" | "flushdb" | "flushall" | "info" | "streamlog|skip"
                    ),
            ),
            // Every client of a cluster needs SENTINEL and ROLE.
            (
                "connection",
                family == "connection"
                    || ["command", "sentinel|", "role"]
                        .iter()
                        .any(|name| self.name.starts_with(name)),
            ),
            ("transaction", family == "transactions"),
            ("scripting", family == "scripting"),
        ];
        all.into_iter().filter(|(_, is_in)| *is_in).map(|(name, _)| name).collect()
    }

    /// What is to be logged once a request of so many words has been run.
    #[inline]
    pub fn event(self, words: usize) -> Option<Event> {
        self.table.events[self.index].filter(|_| !self.has_flag("write") || self.writes(words))
    }

    pub fn takes(self, words: usize) -> bool {
        let least = usize::from(self.arity.unsigned_abs());
        words == least || self.arity < 0 && words > least
    }

    /// Replies with the command's failure too, before returning it. One that would block leaves no
    /// trace.
    pub fn execute(self, session: &mut Session, words: Words<'_>) -> Answer {
        let (start, mark) = (Instant::now(), session.out.mark());
        let mut details = session.client.details.lock();
        (details.latest, details.commands) = (Some((self.name, start)), details.commands + 1);
        drop(details);
        let answer = match self.run {
            Handler::Plain(run) => run(session, words),
            Handler::WithTable(run) => run(self.table, session, words),
        };
        if answer.as_ref().is_err_and(|failure| failure.cause == Cause::WouldBlock) {
            session.client.details.lock().commands -= 1;
            session.out.truncate(mark);
            return answer;
        }
        let (stats, took) = (&session.shared.commands[self.index], start.elapsed());
        stats.calls.add(1);
        stats.latency.record(took);
        if session.shared.slowlog.is_slow(took) && !self.has_flag("skip_slowlog") {
            session.shared.slowlog.add(&session.client, words, took);
        }
        if let Err(failure) = &answer {
            stats.failed.add(1);
            session.out.truncate(mark);
            session.fail(failure);
        }
        answer
    }

    /// Takes a run out of the counts, because it is to be made again.
    pub fn uncount(self, session: &Session, answer: &Answer) {
        let stats = &session.shared.commands[self.index];
        session.client.details.lock().commands -= 1;
        stats.calls.decrement();
        if let Err(failure) = answer {
            stats.failed.decrement();
            session.shared.uncount_error(failure);
        }
    }
}

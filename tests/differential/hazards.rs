//! The commands that are not sent: those whose outcome depends on timing, and those that meet a
//! defect in Redis. Commands may be garbled, so each rule errs on the side of refusing.

use crate::servers::now;
use crate::state::Streams;
use crate::vocabulary::{FUTURE, KEYS, MAX};
use crate::words::{Command, parse_id};

/// Longer, in ms, than any run. A shorter span could end on one server before the other.
const LONG: i64 = 10_000_000;

fn is_short(ms: i64) -> bool {
    (1..LONG).contains(&ms)
}

pub struct Situation<'a> {
    pub streams: &'a Streams,
    /// The commands that run first, and that `streams` does not reflect.
    pub earlier: Vec<Command>,
    pub may_block: bool,
    /// Whether a reader is blocked with CLAIM.
    pub has_waiting_claim: bool,
    pub has_waiting_consumer: bool,
}

impl Situation<'_> {
    pub fn allows(&self, command: &Command) -> bool {
        !self.depends_on_timing(command) && !self.meets_defect(command) && !self.is_unlike(command)
    }

    fn depends_on_timing(&self, command: &Command) -> bool {
        let has_short_min_idle = command.number(4).is_some_and(is_short);
        // With nothing else going on, a brief wait can only time out.
        let would_hang = !self.may_block
            && command.has_number("BLOCK", |ms| ms == 0 || (4..i64::MAX).contains(&ms));
        match &*command.name() {
            // An ID made ahead of the clock is last-id + 1.
            "XADD" => command.has("*") && self.last_ms(command).is_none_or(|ms| ms < FUTURE),
            // The key of an entry from the past is swept at any moment.
            "XIDMPRECORD" => parse_id(command.word(4)).is_some_and(|(ms, _)| ms < FUTURE),
            "XCLAIM" => has_short_min_idle || command.has_number("IDLE", is_short),
            "XAUTOCLAIM" => has_short_min_idle,
            "XPENDING" => command.has_number("IDLE", is_short),
            "XREAD" => would_hang,
            // Redis's timer for a waiting claim wakes the stream's other readers too, in vain.
            "XREADGROUP"
                if self.has_waiting_consumer
                    && command.has("BLOCK")
                    && command.has_number("CLAIM", |ms| ms == 0) =>
            {
                true
            }
            "XREADGROUP" => would_hang || command.has_number("CLAIM", is_short),
            "EXPIRE" => self.expiry_is_a_race(command, 1000),
            "PEXPIRE" => self.expiry_is_a_race(command, 1),
            _ => false,
        }
    }

    fn expiry_is_a_race(&self, command: &Command, unit: i64) -> bool {
        let Some(ms) = command.number(2).and_then(|n| n.checked_mul(unit)) else { return false };
        let old = self.streams.get(command.word(1)).map_or(0, |stream| stream.expires_at);
        let may_tie =
            !self.is_known(command) || ms.saturating_add(now()).abs_diff(old) < LONG as u64;
        is_short(ms) || (command.has("GT") || command.has("LT")) && may_tie
    }

    fn meets_defect(&self, command: &Command) -> bool {
        let logs_in = command.name() == "AUTH" || command.has("AUTH");
        match &*command.name() {
            "XADD" | "XTRIM" if self.trims_past_old_ids(command) => true,
            // An append that is refused for lack of IDs still counts its producer.
            "XADD" => {
                (command.has("IDMP") || command.has("IDMPAUTO"))
                    && self.last_ms(command) == Some(u64::MAX)
            }
            // MAX-MAX is taken for `>`, and a min-idle above the Unix time misses released entries.
            "XREADGROUP" => {
                command.0.iter().any(|word| parse_id(word) == Some((u64::MAX, u64::MAX)))
                    || command.has_number("CLAIM", |ms| ms > now())
                    || claims_after_history(command)
            }
            // A failed login gets no reply at all if other replies are still to be sent.
            "HELLO" | "AUTH" if logs_in && (self.may_block || !self.earlier.is_empty()) => true,
            // The check of a client's name stops at a zero, and lets in whatever follows.
            "HELLO" | "CLIENT" => ["SETNAME", "LIB-NAME", "LIB-VER"]
                .into_iter()
                .flat_map(|it| command.places(it))
                .any(|at| command.word(at + 1).contains(&0)),
            // Backdating does not wake a blocked reader.
            "XCLAIM" => self.has_waiting_claim && (command.has("IDLE") || command.has("TIME")),
            // Whether `COUNT\0` is taken for the subcommand depends on a random hash seed.
            "COMMAND" => command.word(1).contains(&0),
            // The next append makes entries-added negative.
            "XSETID" => command.has_number("ENTRIESADDED", |added| added > i64::MAX / 2),
            // As in IDs, some negative numbers wrap around.
            "SCAN" => command.word(1).starts_with(b"-0"),
            // It allocates for COUNT up front.
            "XAUTOCLAIM" => command.has_number("COUNT", |n| (LONG..=i64::MAX / 16).contains(&n)),
            _ => false,
        }
    }

    /// Once IDs have gone backwards, Redis's MINID stops at a dead entry that has a higher one.
    pub fn trims_past_old_ids(&self, command: &Command) -> bool {
        let may_be_rewound = match self.streams.get(command.word(1)) {
            Some(stream) if self.is_known(command) => stream.was_rewound,
            _ => !self.earlier.is_empty(),
        };
        command.has("MINID") && may_be_rewound
    }

    /// Whether `streams` has the key's expiry time, and the era of its last ID.
    fn is_known(&self, command: &Command) -> bool {
        let upsets = |earlier: &Command| {
            let name = earlier.name();
            let names_max = earlier.0.iter().any(|word| word.starts_with(MAX.as_bytes()));
            !name.starts_with('X') && name != "MULTI" || name == "XSETID" || names_max
        };
        KEYS.contains(&command.word(1)) && !self.earlier.iter().any(upsets)
    }

    fn last_ms(&self, command: &Command) -> Option<u64> {
        let stream = self.streams.get(command.word(1)).filter(|_| self.is_known(command))?;
        Some(stream.last_id.0)
    }

    /// Whether the servers may rightly do different things.
    fn is_unlike(&self, command: &Command) -> bool {
        match (&*command.name(), &*command.upper(1)) {
            // `inexact` has the approximate trims that remove something.
            ("XADD" | "XTRIM", _) => command.places("~").any(|at| {
                match (&*command.upper(at - 1), parse_id(command.word(at + 1))) {
                    ("MAXLEN", Some((len, _))) => len < LONG as u64,
                    ("MINID", Some(id)) => id != (0, 0),
                    _ => false,
                }
            }),
            // Redis has more commands.
            ("COMMAND", "INFO") => command.0.len() == 2 || command.has("SYNC"),
            // Each server numbers its own clients.
            ("CLIENT", "UNBLOCK") => command.number(2).is_some_and(is_short),
            // Redis has more settings, and acts on this one.
            ("CONFIG", "GET") => command.0.len() > 3 || command.word(2).contains(&b'*'),
            ("CONFIG", "SET") => command.number(3).is_some_and(|entries| entries > 0),
            _ => false,
        }
    }
}

/// Redis drops CLAIM for every stream that follows a history read.
fn claims_after_history(command: &Command) -> bool {
    let follows_id = |at: usize| parse_id(command.word(at - 1)).is_some();
    command.has("CLAIM") && command.places(">").any(follows_id)
}

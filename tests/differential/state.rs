//! Compares the streams themselves, and remembers enough of them to aim the next commands.

use crate::compare::is_usable_lag;
use crate::resp::Value;
use crate::run::Run;
use crate::vocabulary::KEYS;
use crate::words::{Command, Id, Word, parse_id};
use std::collections::BTreeMap;

pub type Streams = BTreeMap<Word, Stream>;

#[derive(Default)]
pub struct Stream {
    pub ids: Vec<Id>,
    pub last_id: Id,
    pub added: i64,
    pub expires_at: i64,
    pub groups: Vec<Group>,
    /// Whether its last ID may ever have been lowered.
    pub was_rewound: bool,
}

pub struct Group {
    pub name: Word,
    pub cursor: Id,
    pub pending: Vec<Id>,
}

fn field<'a>(map: &'a Value, name: &str) -> &'a Value {
    let is_named = |pair: &&[Value]| bytes(&pair[0]) == name.as_bytes();
    &map.items().chunks(2).find(is_named).unwrap()[1]
}

pub fn bytes(value: &Value) -> &[u8] {
    let Value::Bulk(bytes) = value else { panic!("not a bulk string: {value:?}") };
    bytes
}

pub fn id(value: &Value) -> Id {
    parse_id(bytes(value)).unwrap()
}

/// The IDs that a list's rows start with.
pub fn ids(rows: &Value) -> Vec<Id> {
    rows.items().iter().map(|row| id(&row.items()[0])).collect()
}

impl Stream {
    fn parse(info: &Value, expires_at: i64) -> Self {
        let group = |info| Group {
            name: bytes(field(info, "name")).to_vec(),
            cursor: id(field(info, "last-delivered-id")),
            pending: ids(field(info, "pending")),
        };
        Self {
            ids: ids(field(info, "entries")),
            last_id: id(field(info, "last-generated-id")),
            added: field(info, "entries-added").integer(),
            expires_at,
            groups: field(info, "groups").items().iter().map(group).collect(),
            was_rewound: false,
        }
    }

    /// Where Redis has no lag to give, streamlog's is the number of entries above the cursor.
    fn check_lags(&self, infos: [&Value; 2]) {
        let [ours, redis] = infos.map(|info| field(info, "groups").items());
        for ((ours, redis), group) in ours.iter().zip(redis).zip(&self.groups) {
            if !is_usable_lag(field(redis, "lag")) {
                let above = self.ids.iter().filter(|&&id| id > group.cursor).count();
                assert_eq!(field(ours, "lag").integer(), above as i64, "the lag in {ours:?}");
            }
        }
    }
}

fn may_change(command: &Command, key: &[u8]) -> bool {
    match &*command.name() {
        "XRANGE" | "XREVRANGE" | "XREAD" | "XLEN" | "XINFO" | "XPENDING" => false,
        "FLUSHDB" | "FLUSHALL" => true,
        "XREADGROUP" => {
            let streams = command.places("STREAMS").next().unwrap_or_default();
            command.0[streams..].iter().any(|word| word == key)
        }
        "XGROUP" => command.word(2) == key,
        name if name.starts_with('X') => command.word(1) == key,
        _ => command.0.iter().any(|word| word == key),
    }
}

impl Run {
    pub fn check_stream(&mut self, key: &[u8]) {
        let questions =
            ["XINFO STREAM {} FULL COUNT 0", "PEXPIRETIME {}"].map(|it| Command::new(it, &[key]));
        self.observer.send(&questions.each_ref().map(Command::encode).concat());
        let [[ours, info], [_, expires_at]] = questions.map(|question| {
            let replies = self.observer.receive();
            self.check(&question, &[], &replies);
            replies
        });
        self.count("streams compared in full");
        if let Value::Error(_) = info {
            self.streams.remove(key);
            return;
        }
        let mut stream = Stream::parse(&info, expires_at.integer());
        let is_rewind = |old: &Stream| old.was_rewound || stream.last_id < old.last_id;
        stream.was_rewound = self.streams.get(key).is_some_and(is_rewind);
        stream.check_lags([&ours, &info]);
        self.streams.insert(key.to_vec(), stream);
    }

    /// Checks the streams that `commands` may have changed.
    pub fn check_named(&mut self, commands: &[Command]) {
        // Comparing last IDs misses a rewind that was renamed, or that other commands followed.
        let has = |name: &str| commands.iter().any(|command| command.name().starts_with(name));
        let hides_rewind = has("XSETID") && commands.len() > 1
            || has("RENAME") && self.streams.values().any(|stream| stream.was_rewound);
        for &key in KEYS {
            if commands.iter().any(|command| may_change(command, key)) {
                self.check_stream(key);
                self.streams.entry(key.to_vec()).and_modify(|it| it.was_rewound |= hides_rewind);
            }
        }
    }

    /// Also deletes the streams that garbled commands have made.
    pub fn check_all(&mut self) {
        KEYS.iter().for_each(|key| self.check_stream(key));
        let found = self.observe("KEYS *", &[]);
        for key in found.items().iter().map(bytes).filter(|key| !KEYS.contains(key)) {
            self.check_stream(key);
            self.observe("DEL {}", &[key]);
            self.streams.remove(key);
        }
    }
}

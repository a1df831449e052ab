//! One user's passwords and rights.

use crate::{Name, Pattern};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// What a command does with a key. With neither, any right to the key will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::server) struct Access {
    pub reads: bool,
    pub writes: bool,
}

impl Access {
    pub const ANY: Self = Self { reads: false, writes: false };
    pub const READ: Self = Self { reads: true, writes: false };
    pub const WRITE: Self = Self { reads: false, writes: true };
    pub const BOTH: Self = Self { reads: true, writes: true };

    fn covers(self, needed: Self) -> bool {
        self.reads >= needed.reads && self.writes >= needed.writes
    }
}

/// What a user lacks the right to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::server) enum Denial {
    /// By its name.
    Command(&'static str),
    Key,
    Channel,
}

/// A password's SHA-256, in lower-case hexadecimal.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PasswordHash(pub Vec<u8>);

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        Self(
            Sha256::digest(password)
                .iter()
                .flat_map(|byte| format!("{byte:02x}").into_bytes())
                .collect(),
        )
    }
}

#[derive(Clone)]
pub(in crate::server) struct User {
    pub name: Name,
    pub(super) is_on: bool,
    pub(super) takes_any_password: bool,
    pub(super) passwords: Vec<PasswordHash>,
    /// It concerns RESTORE, which there is not. It is kept to be listed.
    pub(super) skips_sanitizing: bool,
    pub(super) keys: Vec<(Pattern, Access)>,
    pub(super) channels: Vec<Pattern>,
    /// In the order of the command table.
    pub(super) commands: Box<[bool]>,
    /// The rules that have led to `commands`.
    pub(super) command_rules: Vec<String>,
}

fn is_everything(pattern: &Pattern) -> bool {
    pattern.as_bytes() == b"*"
}

/// What stands before the first special character, and the rest.
fn split_literal(pattern: &Pattern) -> (&[u8], &[u8]) {
    let text = pattern.as_bytes();
    text.split_at(text.iter().take_while(|byte| !b"*?[\\".contains(byte)).count())
}

impl User {
    /// It is off, and may do nothing.
    pub(super) fn new(name: Name, commands: usize) -> Self {
        Self {
            name,
            is_on: false,
            takes_any_password: false,
            passwords: Vec::new(),
            skips_sanitizing: false,
            keys: Vec::new(),
            channels: Vec::new(),
            commands: vec![false; commands].into(),
            command_rules: vec!["-@all".into()],
        }
    }

    pub fn needs_no_password(&self) -> bool {
        self.takes_any_password
    }

    /// Whether a new connection is this user without logging in.
    pub fn is_open(&self) -> bool {
        self.is_on && self.takes_any_password
    }

    /// Takes the same time whatever `password` has in common with its own.
    pub(super) fn accepts(&self, PasswordHash(given): &PasswordHash) -> bool {
        let is_known =
            self.passwords.iter().fold(false, |found, own| found | bool::from(own.0.ct_eq(given)));
        self.is_on && (self.takes_any_password || is_known)
    }

    pub fn may_run(&self, command: usize) -> bool {
        self.commands[command]
    }

    pub fn has_all_keys(&self) -> bool {
        self.keys.iter().any(|(pattern, access)| is_everything(pattern) && *access == Access::BOTH)
    }

    pub fn has_all_channels(&self) -> bool {
        self.channels.iter().any(is_everything)
    }

    pub fn may_access(&self, key: &[u8], needed: Access) -> bool {
        self.keys.iter().any(|(pattern, access)| access.covers(needed) && pattern.matches(key))
    }

    /// Whether it may read every key that `wanted` can match. Where that is not plain to see, it
    /// may not.
    pub fn may_read_all(&self, wanted: &Pattern) -> bool {
        let (start, rest) = split_literal(wanted);
        self.keys.iter().filter(|(_, access)| access.reads).any(|(own, _)| {
            own == wanted
                || rest.is_empty() && own.matches(start)
                || matches!(split_literal(own), (prefix, b"*") if start.starts_with(prefix))
        })
    }

    /// As in Redis, a pattern is allowed only if it is one of its own to the letter.
    pub fn may_use_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        self.has_all_channels()
            || self
                .channels
                .iter()
                .any(|own| if is_pattern { own.as_bytes() == name } else { own.matches(name) })
    }

    /// Its line in ACL LIST, which is a line of a file too.
    pub fn describe(&self) -> Vec<u8> {
        let mut words = vec![
            b"user".to_vec(),
            self.name.to_vec(),
            if self.is_on { "on" } else { "off" }.into(),
        ];
        words.extend(self.takes_any_password.then(|| "nopass".into()));
        words.push(
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" }.into(),
        );
        words.extend(self.passwords.iter().map(|hash| [b"#", &hash.0[..]].concat()));
        for (pattern, access) in &self.keys {
            let sign = match *access {
                Access::READ => "%R~",
                Access::WRITE => "%W~",
                _ => "~",
            };
            words.push([sign.as_bytes(), pattern.as_bytes()].concat());
        }
        words.extend((!self.has_all_channels()).then(|| "resetchannels".into()));
        words.extend(self.channels.iter().map(|pattern| [b"&", pattern.as_bytes()].concat()));
        words.extend(self.command_rules.iter().map(|rule| rule.clone().into_bytes()));
        words.join(&b' ')
    }
}

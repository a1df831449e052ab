//! Redis's ACL file: a line for each user, with rules that are applied in order.

use super::user::{Access, PasswordHash, User};
use crate::{Name, Pattern};
use std::collections::BTreeMap;
use std::sync::Arc;

const DEFAULT: &[u8] = b"default";

/// All of Redis's. Those of other data types have no commands here.
pub(in crate::server) const CATEGORIES: [&str; 22] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "array",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
];

/// What rules can call a command by.
pub(in crate::server) struct CommandLabel {
    pub name: &'static str,
    pub categories: Vec<&'static str>,
}

pub(in crate::server) struct Users(BTreeMap<Name, Arc<User>>);

impl Users {
    /// Only `default`, who may do everything.
    pub fn single(password: Option<&[u8]>, commands: &[CommandLabel]) -> Self {
        let user = User {
            is_on: true,
            takes_any_password: password.is_none(),
            passwords: password.map(PasswordHash::of).into_iter().collect(),
            keys: vec![(Pattern::new("*"), Access::BOTH)],
            channels: vec![Pattern::new("*")],
            commands: vec![true; commands.len()].into(),
            command_rules: vec!["+@all".into()],
            ..User::new(Name::new(DEFAULT), 0)
        };
        Self([(user.name.clone(), Arc::new(user))].into())
    }

    /// A failure has the number of its line, and never a password.
    pub fn parse(text: &[u8], commands: &[CommandLabel]) -> Result<Self, (usize, String)> {
        let mut users = BTreeMap::new();
        for (line, number) in text.split(|&byte| byte == b'\n').zip(1..) {
            // A lone CR ends a line too.
            for line in line.split(|&byte| byte == b'\r') {
                let Some(user) = parse_line(line, commands).map_err(|why| (number, why))? else {
                    continue;
                };
                if let Some(earlier) = users.insert(user.name.clone(), Arc::new(user)) {
                    return Err((
                        number,
                        format!("the user {:?} has a line already", earlier.name),
                    ));
                }
            }
        }
        if users.is_empty() {
            return Err((1, "the file has no users".into()));
        }
        users
            .entry(Name::new(DEFAULT))
            .or_insert_with_key(|name| Arc::new(User::new(name.clone(), commands.len())));
        Ok(Self(users))
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.0.get(name)
    }

    /// `None` if the clients that are logged in with this name may not stay.
    pub fn enabled(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.get(name).filter(|user| user.is_on)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.0[DEFAULT]
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.values()
    }

    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        let hash = PasswordHash::of(password);
        self.get(name).filter(|user| user.accepts(&hash))
    }
}

fn parse_line(line: &[u8], commands: &[CommandLabel]) -> Result<Option<User>, String> {
    match Vec::from_iter(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()))[..] {
        [] | [[b'#', ..], ..] => Ok(None),
        _ if line.contains(&0) => Err("it has a zero byte; save the file as UTF-8".into()),
        [b"user", name, ref rules @ ..] => {
            let mut user = User::new(Name::new(name), commands.len());
            for (rule, place) in rules.iter().zip(3..) {
                apply(&mut user, rule, commands).map_err(|why| format!("word {place} {why}"))?;
            }
            Ok(Some(user))
        }
        _ => Err("a line must start with `user` and a name".into()),
    }
}

fn apply(user: &mut User, rule: &[u8], commands: &[CommandLabel]) -> Result<(), String> {
    match (&rule.to_ascii_lowercase()[..], &rule[1..]) {
        (b"on", _) => user.is_on = true,
        (b"off", _) => user.is_on = false,
        (b"nopass", _) => (user.takes_any_password, user.passwords) = (true, Vec::new()),
        (b"resetpass", _) => (user.takes_any_password, user.passwords) = (false, Vec::new()),
        (b"sanitize-payload", _) => user.skips_sanitizing = false,
        (b"skip-sanitize-payload", _) => user.skips_sanitizing = true,
        (b"reset", _) => *user = User::new(user.name.clone(), commands.len()),
        (b"resetkeys", _) => user.keys.clear(),
        (b"allkeys" | b"~*", _) => user.keys = vec![(Pattern::new("*"), Access::BOTH)],
        (b"resetchannels", _) => user.channels.clear(),
        (b"allchannels" | b"&*", _) => user.channels = vec![Pattern::new("*")],
        (b"allcommands", _) => set_commands(user, "+@all", commands)?,
        (b"nocommands", _) => set_commands(user, "-@all", commands)?,
        ([b'>', ..], password) => add_password(user, PasswordHash::of(password)),
        ([b'#', ..], hash) => add_password(user, parse_hash(hash)?),
        ([b'<', ..], password) => remove_password(user, &PasswordHash::of(password))?,
        ([b'!', ..], hash) => remove_password(user, &parse_hash(hash)?)?,
        ([b'~', ..], pattern) => add_keys(user, pattern, Access::BOTH)?,
        ([b'%', b'r', b'~', ..], rest) => add_keys(user, &rest[2..], Access::READ)?,
        ([b'%', b'w', b'~', ..], rest) => add_keys(user, &rest[2..], Access::WRITE)?,
        ([b'%', b'r', b'w', b'~', ..] | [b'%', b'w', b'r', b'~', ..], rest) => {
            add_keys(user, &rest[3..], Access::BOTH)?
        }
        ([b'&', ..], _) if user.has_all_channels() => {
            return Err("would have no effect after `&*`; put `resetchannels` first".into());
        }
        ([b'&', ..], pattern) if user.channels.contains(&Pattern::new(pattern)) => {}
        ([b'&', ..], pattern) => user.channels.push(Pattern::new(pattern)),
        (lowered @ [b'+' | b'-', ..], _) => {
            set_commands(user, &String::from_utf8_lossy(lowered), commands)?
        }
        ([b'(', ..] | b"clearselectors", _) => {
            return Err("is for selectors, which are not supported".into());
        }
        // It may be a password that lacks its sign, so it is not repeated.
        _ => return Err(
            "is not a rule. A password starts with `>`, and a key pattern with `~`, `%R~` or `%W~`"
                .into(),
        ),
    }
    Ok(())
}

fn parse_hash(text: &[u8]) -> Result<PasswordHash, &'static str> {
    match text.len() == 64 && text.iter().all(u8::is_ascii_hexdigit) {
        true => Ok(PasswordHash(text.to_ascii_lowercase())),
        false => {
            Err("is not a SHA-256 hash of 64 hexadecimal digits. A comment needs a line of its own")
        }
    }
}

fn add_password(user: &mut User, hash: PasswordHash) {
    user.takes_any_password = false;
    if !user.passwords.contains(&hash) {
        user.passwords.push(hash);
    }
}

fn remove_password(user: &mut User, hash: &PasswordHash) -> Result<(), &'static str> {
    let at = user.passwords.iter().position(|own| own == hash);
    at.map(|at| drop(user.passwords.remove(at)))
        .ok_or("removes a password that the user does not have")
}

fn add_keys(user: &mut User, pattern: &[u8], access: Access) -> Result<(), &'static str> {
    if user.has_all_keys() {
        return Err("would have no effect after `~*`; put `resetkeys` first");
    }
    match user.keys.iter_mut().find(|(own, _)| own.as_bytes() == pattern) {
        Some((_, own)) if *own != access => *own = Access::BOTH,
        Some(_) => {}
        None => user.keys.push((Pattern::new(pattern), access)),
    }
    Ok(())
}

/// `rule` is in lower case, and starts with its sign.
fn set_commands(user: &mut User, rule: &str, commands: &[CommandLabel]) -> Result<(), String> {
    let (sign, name) = rule.split_at(1);
    let is_within = |other: &str| {
        other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
    };
    let category = name.strip_prefix('@');
    if !category.map_or_else(
        || commands.iter().any(|command| command.name == name),
        |name| name == "all" || CATEGORIES.contains(&name),
    ) {
        return Err(format!(
            "is {rule:?}, but this server has no such command, subcommand or category"
        ));
    }
    for (is_allowed, command) in user.commands.iter_mut().zip(commands) {
        if category.map_or_else(
            || is_within(command.name),
            |name| name == "all" || command.categories.contains(&name),
        ) {
            *is_allowed = sign == "+";
        }
    }
    user.command_rules.retain(|earlier| name != "@all" && !is_within(&earlier[1..]));
    user.command_rules.push(rule.into());
    Ok(())
}

//! Which rights a request needs.

use super::spec::Command;
use super::{pubsub, read};
use crate::Pattern;
use crate::server::acl::{Access, Denial, User};
use crate::server::args::{Words, is};
use crate::server::inbox::Kind;

#[inline]
pub(super) fn check(user: &User, command: Command, words: Words<'_>) -> Result<(), Denial> {
    if !user.may_run(command.index) && !command.has_flag("no_auth") {
        Err(Denial::Command(command.name))
    } else if !user.has_all_keys() && !has_keys(user, command, words) {
        Err(Denial::Key)
    } else if command.group == "pubsub" && !has_channels(user, command, words) {
        Err(Denial::Channel)
    } else {
        Ok(())
    }
}

/// What it does with its keys, as Redis has it. So a group read only needs the right to read.
fn access(command: Command, words: usize) -> Access {
    match command.name {
        "xlen" | "exists" | "type" | "memory|usage" | "watch" => Access::ANY,
        "xreadgroup" => Access::READ,
        _ if command.writes(words) => Access::WRITE,
        _ => Access::READ,
    }
}

fn has_keys(user: &User, command: Command, words: Words<'_>) -> bool {
    let keys = match command.keys {
        _ if command.has_flag("movablekeys") => read::keys(words),
        (0, _) => &[],
        (first, ..0) => &words[first as usize..],
        (first, last) => &words[first as usize..=last as usize],
    };
    let may = |key, access| user.may_access(key, access);
    keys.iter().all(|key| may(key, access(command, words.len())))
        && match (command.name, words) {
            ("rename" | "renamenx", [_, from, _]) => may(from, Access::BOTH),
            // It copies the stream's entries.
            ("streamlog|deadletter", [_, _, key, _, _, target]) => {
                may(key, Access::BOTH) && may(target, Access::WRITE)
            }
            ("streamlog|feed", [_, _, _]) => user.may_read_all(&Pattern::new("*")),
            ("streamlog|feed", [_, _, _, word, pattern]) if is(word, "MATCH") => {
                user.may_read_all(&Pattern::new(pattern))
            }
            _ => true,
        }
}

fn has_channels(user: &User, command: Command, words: Words<'_>) -> bool {
    let channels = match command.name {
        "publish" | "spublish" => &words[1..2],
        "subscribe" | "psubscribe" | "ssubscribe" => &words[1..],
        _ => &[],
    };
    channels
        .iter()
        .all(|name| user.may_use_channel(name, pubsub::kind_of(words[0]) == Kind::Pattern))
}

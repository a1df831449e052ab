//! Error replies. Clients compare their texts, so they are Redis's to the byte.

use super::acl::Denial;
use super::words::before_zero;
use crate::{ColdRead, CounterConflict, Error, Limit};

/// An error reply: its code, a space, and its message.
#[derive(Debug)]
pub(super) struct Failure {
    pub text: Vec<u8>,
    pub cause: Cause,
    /// What must come from the bucket before it is run again.
    pub cold: Vec<ColdRead>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The command itself.
    Request,
    /// The store could not take the command at all, which aborts a transaction.
    Fault,
    /// It would hold up the thread. It is run again on another, and the client never sees this.
    WouldBlock,
}

pub(super) type Answer<T = ()> = Result<T, Failure>;

pub(super) const SYNTAX: &str = "ERR syntax error";
pub(super) const NO_SUCH_KEY: &str = "ERR no such key";

impl Failure {
    /// Puts `names` in the place of each `{}` in `template`. As in Redis, a name ends at a zero.
    pub fn naming(template: &str, names: &[&[u8]]) -> Self {
        let mut text = Vec::new();
        for (at, literal) in template.split("{}").enumerate() {
            text.extend_from_slice(literal.as_bytes());
            text.extend_from_slice(before_zero(names.get(at).copied().unwrap_or_default()));
        }
        // Line breaks at the very end are dropped, where others become spaces.
        while text.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        Self { text, cause: Cause::Request, cold: Vec::new() }
    }

    fn caused(cause: Cause, text: String) -> Self {
        Self { text: text.into(), cause, cold: Vec::new() }
    }

    pub fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    /// For a subcommand whose arguments make no sense.
    pub fn subcommand_syntax(words: &[&[u8]]) -> Self {
        let template = "ERR unknown subcommand or wrong number of arguments for '{}'. Try {} HELP.";
        Self::naming(template, &[words[1], &words[0].to_ascii_uppercase()])
    }

    /// The text of most commands for a missing stream or group.
    pub fn no_group(stream: &[u8], group: &[u8]) -> Self {
        Self::naming("NOGROUP No such key '{}' or consumer group '{}'", &[stream, group])
    }

    pub fn denied(user: &[u8], denial: Denial) -> Self {
        match denial {
            Denial::Command(name) => Self::naming(
                "NOPERM User {} has no permissions to run the '{}' command",
                &[user, name.as_bytes()],
            ),
            Denial::Key => "NOPERM No permissions to access a key".into(),
            Denial::Channel => "NOPERM No permissions to access a channel".into(),
        }
    }

    /// The first word.
    pub fn code(&self) -> &[u8] {
        self.text.split(|&byte| byte == b' ').next().unwrap_or_default()
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self::caused(Cause::Request, text)
    }
}

impl From<&str> for Failure {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<CounterConflict> for Failure {
    fn from(conflict: CounterConflict) -> Self {
        let (what, limit) = match conflict {
            CounterConflict::BelowGivenMaxDeleted => ("ID", "the provided max_deleted_entry_id"),
            CounterConflict::BelowMaxDeleted => ("ID", "current max_deleted_entry_id"),
            CounterConflict::BelowNewestEntry => ("ID", "the target stream top item"),
            CounterConflict::FewerThanLength => ("entries_added", "the target stream length"),
        };
        format!("ERR The {what} specified in XSETID is smaller than {limit}").into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(match error {
            Error::NoSuchStream { .. } => NO_SUCH_KEY,
            Error::NoSuchGroup { stream, group } => {
                let template = "NOGROUP No such consumer group '{}' for key name '{}'";
                return Self::naming(template, &[&group, &stream]);
            }
            Error::GroupExists { .. } => "BUSYGROUP Consumer Group name already exists",
            Error::NoSuchEntry { .. } => "ERR No such message in stream",
            Error::ZeroId => "ERR The ID specified in XADD must be greater than 0-0",
            Error::IdTooSmall { .. } => {
                "ERR The ID specified in XADD is equal or smaller than the target stream top item"
            }
            Error::IdsExhausted => {
                "ERR The stream has exhausted the last possible ID, unable to add more items"
            }
            Error::KeyInUse { .. } => {
                "ERR IID already exists for this producer with a different stream ID"
            }
            // A leader can begin to hand over between admitting a transaction and running it.
            Error::ReadOnly => {
                let text = "READONLY You can't write against a read only replica.";
                return Self::caused(Cause::Fault, text.into());
            }
            Error::OutcomeUnknown(cause) if matches!(*cause, Error::ReadOnly) => {
                "ERR the outcome is unknown: this node lost the lead before a majority confirmed it"
            }
            full if full.is_disk_full() => {
                let text = format!("ERR {full}; trim or delete more to make room");
                return Self::caused(Cause::Fault, text);
            }
            fenced @ Error::Fenced { .. } => {
                return Self::caused(Cause::Fault, format!("READONLY {fenced}"));
            }
            Error::NotLocal(cold) => return Self { cold: vec![cold], ..Error::WouldBlock.into() },
            Error::Counters(conflict) => return conflict.into(),
            other => {
                let cause = match other {
                    Error::InvalidArgument(_)
                    | Error::TooLarge { what: Limit::Entry | Limit::Name, .. } => Cause::Request,
                    Error::WouldBlock => Cause::WouldBlock,
                    _ => Cause::Fault,
                };
                return Self::caused(cause, format!("ERR {other}"));
            }
        })
    }
}

//! The users that are in force, and loading them.

use super::acl::{CommandLabel, Users};
use super::options::ServerOptions;
use crate::text_file;
use parking_lot::Mutex;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells one set of users from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Generation(u64);

pub(super) struct Roster {
    users: Mutex<Arc<Users>>,
    generation: AtomicU64,
}

impl Roster {
    pub fn new(users: Users) -> Self {
        Self { users: Mutex::new(Arc::new(users)), generation: 0.into() }
    }

    /// Take it before the [`users`](Self::users), which are then at least as new.
    #[inline]
    pub fn generation(&self) -> Generation {
        Generation(self.generation.load(Ordering::Acquire))
    }

    pub fn users(&self) -> Arc<Users> {
        Arc::clone(&self.users.lock())
    }

    pub fn replace(&self, users: Users) {
        *self.users.lock() = Arc::new(users);
        self.generation.fetch_add(1, Ordering::Release);
    }
}

/// The users that `options` call for.
pub(super) fn load(options: &ServerOptions, commands: &[CommandLabel]) -> io::Result<Users> {
    let Some(path) = &options.acl_file else {
        return Ok(Users::single(
            options.password.as_ref().map(|password| &password.0[..]),
            commands,
        ));
    };
    let invalid =
        |why: String| io::Error::new(ErrorKind::InvalidData, format!("{}{why}", path.display()));
    let users = Users::parse(&text_file::read(path)?, commands)
        .map_err(|(line, why)| invalid(format!(", line {line}: {why}")))?;
    match options.exposed_address().filter(|_| users.default_user().is_open()) {
        Some(address) => Err(invalid(format!(
            ": {address} is not a loopback address, so the user `default` needs a password, or must be off"
        ))),
        None => Ok(users),
    }
}

//! A transaction that is open. It holds the state lock, and ends when it is dropped.

use super::executor::Savepoint;
use super::lock::Held;
use super::scope::Scopes;
use crate::types::numbers::Seq;
use crate::types::{Error, Result};

pub(super) struct OpenTransaction<'a> {
    held: Held<'a>,
    scopes: &'a Scopes,
    /// What it goes back to, unless it has been told to commit.
    savepoint: Option<Savepoint>,
}

impl<'a> OpenTransaction<'a> {
    /// This thread must be in a scope, which is left the wait for the commit.
    pub fn begin(held: Held<'a>, scopes: &'a Scopes, overload: Option<Error>) -> Result<Self> {
        let savepoint = held.with(|guarded| {
            let now = guarded.advance_time()?;
            Ok(guarded.executor.begin(now, overload))
        })?;
        Ok(Self { held, scopes, savepoint: Some(savepoint) })
    }

    pub fn commit(mut self) {
        self.savepoint = None;
    }
}

impl Drop for OpenTransaction<'_> {
    fn drop(&mut self) {
        let ended = self.held.with(|guarded| {
            if let Some(savepoint) = self.savepoint.take() {
                guarded.executor.roll_back(savepoint);
            }
            Ok(guarded.end_transaction().unwrap_or_default())
        });
        // After an error the journal has failed too, which a wait for a commit that never comes
        // reports.
        self.scopes.defer_wait(ended.unwrap_or(Seq(u64::MAX)));
    }
}

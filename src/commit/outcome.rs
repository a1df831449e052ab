//! A result, and the commit that it rests on.

use crate::types::Error;
use crate::types::numbers::Seq;

/// A result that must not be handed out before commit `seq` is durable.
pub(crate) struct Outcome<T, E = Error> {
    pub result: Result<T, E>,
    pub seq: Seq,
}

impl<T> Outcome<T> {
    /// For a failure that tells nothing of the state.
    pub fn refusal(error: Error) -> Self {
        Self { result: Err(error), seq: Seq(0) }
    }
}

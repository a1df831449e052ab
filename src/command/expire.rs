//! What time does: streams and idempotency keys expire.
//!
//! Expiry is committed before any command can see it, so a clock that steps back revives nothing.

use super::txn::Txn;
use crate::format::effect::{Effect, KeyEffect};
use crate::types::numbers::StreamNo;
use crate::types::{Name, Timestamp};

/// Returns whether the stream exists.
pub(crate) fn expire_at(txn: &Txn<'_>, name: &Name, at: Timestamp) -> bool {
    let Some(stream) = txn.stream(name) else { return false };
    if at <= txn.now {
        txn.delete(stream)
    } else {
        txn.emit(stream.no, &Effect::SetExpiry { at: Some(at) })
    }
    true
}

/// Returns whether the stream had an expiry time.
pub(crate) fn persist(txn: &Txn<'_>, name: &Name) -> bool {
    let stream = txn.stream(name).filter(|stream| stream.expires_at().is_some());
    stream.inspect(|stream| txn.emit(stream.no, &Effect::SetExpiry { at: None })).is_some()
}

/// Does what time should have done to `streams`, all of which must be due.
pub(crate) fn expire_due(txn: &Txn<'_>, streams: &[StreamNo]) {
    let now = txn.now;
    for stream in streams.iter().filter_map(|&no| txn.numbered(no)) {
        if stream.has_expired(now) {
            txn.delete(stream)
        } else {
            txn.emit(stream.no, &Effect::Keys(KeyEffect::Expire { now }))
        }
    }
}

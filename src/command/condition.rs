//! What an append or a batch can require before it changes anything.

use super::group::ConsumerKey;
use super::txn::Txn;
use crate::state::stream::Stream;
use crate::types::{Error, Name, Result, StreamId};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    LastId(StreamId),
    New,
}

impl Condition {
    pub fn check(self, name: &Name, stream: Option<&Stream>) -> Result<()> {
        match (self, stream.map(|stream| stream.counters.last_id)) {
            (Self::New, None) => Ok(()),
            (Self::LastId(id), last) if id == last.unwrap_or_default() => Ok(()),
            (_, last) => {
                Err(Error::Conflict { stream: name.clone(), last_id: last.unwrap_or_default() })
            }
        }
    }
}

pub(crate) fn check_pending(
    txn: &Txn<'_>,
    name: &Name,
    group: &Name,
    ids: &[StreamId],
) -> Result<()> {
    let (_, group) = txn.group(name, group)?;
    ids.iter()
        .find(|id| !group.awaits_ack(**id))
        .map_or(Ok(()), |&id| Err(Error::NotPending { stream: name.clone(), id }))
}

pub(crate) fn check_owned(txn: &Txn<'_>, who: ConsumerKey<'_>, ids: &[StreamId]) -> Result<()> {
    let pel = &txn.group(who.stream, who.group)?.1.pel;
    let owner = |id| pel.get(id).and_then(|lease| lease.owner.as_deref());
    let lost = ids.iter().find(|&&id| owner(id) != Some(who.consumer));
    lost.map_or(Ok(()), |&id| Err(Error::NotOwned { stream: who.stream.clone(), id }))
}

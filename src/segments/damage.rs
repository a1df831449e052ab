//! The damage that reads have met since the store was opened.

use crate::state::State;
use crate::state::live::Live;
use crate::state::place::Named;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::{DamagedEntries, Error, Name, StreamId};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

/// By stream, and by the first ordinal that is hit.
#[derive(Default)]
pub(crate) struct DamageLog(Mutex<BTreeMap<(StreamNo, Ordinal), Error>>);

impl DamageLog {
    /// Each block is logged once, however often it is read.
    pub fn note(&self, error: &Error) {
        if let Some(DamagedEntries { no, ordinals, .. }) = error.damaged_entries()
            && self.0.lock().insert((*no, ordinals.start), error.clone()).is_none()
        {
            tracing::error!(%error, "entries cannot be read until they are skipped or trimmed");
        }
    }

    #[cfg(feature = "cluster")]
    pub fn first(&self) -> Option<Error> {
        self.0.lock().values().next().cloned()
    }

    /// Whether damage has been met among these entries, and hits none that is `live` any more.
    pub fn is_all_dead(
        &self,
        stream: StreamNo,
        Range { start, end }: Range<Ordinal>,
        live: &Live,
    ) -> bool {
        let noted = self.0.lock();
        let mut hits = noted
            .range((stream, start)..(stream, end))
            .filter_map(|(_, error)| error.damaged_entries())
            .peekable();
        hits.peek().is_some() && hits.all(|hit| !live.any_in(hit.ordinals.clone()))
    }

    /// Forgets that, for entries that have been written anew.
    pub fn forget(&self, stream: StreamNo, ordinals: Range<Ordinal>) {
        self.0.lock().retain(|(no, first), _| *no != stream || !ordinals.contains(first));
    }

    /// The streams that still have entries which are hit, each with the error of its first.
    pub fn streams(&self, state: &State) -> Vec<(Name, Error)> {
        let still_hit = |error: &Error| {
            let DamagedEntries { no, ordinals, .. } = error.damaged_entries()?;
            let stream = state.get(*no).filter(|stream| stream.live.any_in(ordinals.clone()))?;
            Some((stream.name.clone(), error.clone()))
        };
        let mut streams = Vec::from_iter(self.0.lock().values().filter_map(still_hit));
        streams.dedup_by(|later, first| later.0 == first.0);
        streams.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        streams
    }
}

/// Has an error of damage name the entries that it hits.
#[cold]
pub(super) fn hitting(
    mut error: Error,
    stream: Named<'_>,
    ordinals: Range<Ordinal>,
    ids: RangeInclusive<StreamId>,
) -> Error {
    if let Error::Corrupt { entries, .. } = &mut error {
        *entries = Some(Arc::new(DamagedEntries {
            stream: stream.name.clone(),
            ids,
            no: stream.no,
            ordinals,
        }));
    }
    error
}

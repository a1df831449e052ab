//! How far a store's bucket is behind, and waiting for it to catch up.

use crate::format::lineage::{Confirmed, RemoteRecords};
use crate::types::numbers::Seq;
use crate::types::{Error, Result, Timestamp};
use parking_lot::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// How a store's continuous backup is doing. For a store that is read from its bucket alone, the lag
/// and the error are those of following that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoteStatus {
    /// Where the remote is.
    pub location: String,
    /// Whether this opening uploads to it. If not, the rest is what the one that does, or last did,
    /// has noted in the directory.
    pub is_uploading: bool,
    /// Whether another store has taken its place, so that it refuses writes.
    pub is_fenced: bool,
    /// How many of its commits a restore would lack.
    pub commits_behind: u64,
    /// How old the oldest of them is, at the most.
    pub lag: Duration,
    /// When the bucket last confirmed a commit.
    pub confirmed_at: Option<Timestamp>,
    /// Why uploading or cleaning up fails, or which cold segment the bucket lacks.
    pub error: Option<Error>,
}

impl RemoteStatus {
    /// As the file `remote` tells it, for a store whose latest commit is `seq`.
    pub(crate) fn from_records(records: RemoteRecords, seq: Seq, now: Timestamp) -> Self {
        let RemoteRecords { lineage, confirmed, location } = records;
        let commits_behind =
            seq.saturating_sub(confirmed.map(|confirmed| confirmed.seq).unwrap_or_default());
        let confirmed_at = confirmed.map(|confirmed| confirmed.at);
        let lag =
            confirmed_at.filter(|_| commits_behind > 0).map(|at| now.saturating_duration_since(at));
        Self {
            location,
            is_uploading: false,
            is_fenced: lineage.is_fenced,
            commits_behind,
            lag: lag.unwrap_or_default(),
            confirmed_at,
            error: None,
        }
    }
}

/// What uploading has achieved. It has a lock of its own, which no request holds.
#[derive(Clone, Default)]
pub(super) struct Standing {
    /// `None` while a restore would give no commit of this store's history.
    pub confirmed: Option<Confirmed>,
    /// The time of the oldest commit that has been taken for sending, and is not confirmed.
    pub unconfirmed_since: Option<Timestamp>,
    pub log_error: Option<Error>,
    pub upload_error: Option<Error>,
    pub sweep_error: Option<Error>,
    /// Names a cold segment that the bucket lacks.
    pub missing: Option<Error>,
    /// Why nothing more will be confirmed.
    pub end: Option<Error>,
}

impl Standing {
    pub fn error(&self) -> Option<Error> {
        [&self.end, &self.log_error, &self.upload_error, &self.missing, &self.sweep_error]
            .into_iter()
            .find_map(Clone::clone)
    }

    fn has(&self, seq: Seq) -> bool {
        self.confirmed.is_some_and(|confirmed| confirmed.seq >= seq)
    }
}

#[derive(Default)]
pub(super) struct Confirmations {
    standing: Mutex<Standing>,
    changed: Condvar,
}

impl Confirmations {
    pub fn get(&self) -> Standing {
        self.standing.lock().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut self.standing.lock());
        self.changed.notify_all();
    }

    /// Tells whether commit `seq` was confirmed in time.
    pub fn wait(&self, seq: Seq, timeout: Duration) -> Result<bool> {
        let (mut standing, is_open) =
            (self.standing.lock(), |s: &mut Standing| !s.has(seq) && s.end.is_none());
        match Instant::now().checked_add(timeout) {
            Some(deadline) => drop(self.changed.wait_while_until(&mut standing, is_open, deadline)),
            None => self.changed.wait_while(&mut standing, is_open),
        }
        match &standing.end {
            Some(end @ Error::Fenced { .. }) => Err(end.clone()),
            Some(end) if !standing.has(seq) => Err(end.clone()),
            _ => Ok(standing.has(seq)),
        }
    }
}

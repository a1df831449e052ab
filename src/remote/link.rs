//! One opening's link to the bucket that it writes.

use super::client::Client;
use super::shipper::Shipper;
use super::status::RemoteStatus;
use super::uploader::Uploader;
use crate::checkpoint::Checkpointer;
use crate::format::bucket::BASES;
use crate::format::lineage::RemoteRecords;
use crate::fs::dir::Dir;
use crate::journal::Journal;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::types::numbers::Seq;
use crate::types::time::Clock;
use crate::types::{Error, Refusal, Remote, Result, Timestamp};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The longest that opening and closing a store wait for its bucket.
const OPENING_PATIENCE: Duration = Duration::from_secs(3);
const CLOSING_PATIENCE: Duration = Duration::from_secs(10);
/// A cluster may be waiting for the node, and its next leader uploads what is left.
const LEADER_CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// What it needs of the store.
pub(crate) struct Parts {
    pub dir: Dir,
    pub records: RemoteRecords,
    pub journal: Arc<Journal>,
    pub segments: Arc<SegmentFiles>,
    pub checkpointer: Arc<Checkpointer>,
    pub clock: Arc<dyn Clock>,
}

pub(crate) struct Link {
    shipper: Arc<Shipper>,
    uploader: Uploader,
    journal: Arc<Journal>,
    clock: Arc<dyn Clock>,
    /// What the opening before has had confirmed, which counts until the bucket has answered.
    noted: Option<Seq>,
}

impl Link {
    /// For before the store's first commit.
    pub fn new(
        remote: &Remote,
        Parts { dir, records, journal, segments, checkpointer, clock }: Parts,
    ) -> Self {
        let noted = records
            .confirmed
            .filter(|_| records.location == remote.location())
            .map(|confirmed| confirmed.seq);
        let shipper = Arc::new(Shipper::new(
            Client::new(remote),
            (dir.clone(), records),
            journal.clone(),
            clock.clone(),
        ));
        let uploader =
            Uploader::new(Arc::clone(&shipper), dir, (segments, checkpointer), clock.clone());
        Self { shipper, uploader, journal, clock, noted }
    }

    /// For before a store is created, which would then be in the way of a restore.
    pub fn check_unused(remote: &Remote) -> Result<()> {
        let client = Client::new(remote);
        client.set_deadline(Some(Instant::now() + OPENING_PATIENCE / 3));
        match client.list_bases(BASES).is_ok_and(|bases| !bases.is_empty()) {
            true => Err(Error::RemoteRefused {
                location: Arc::clone(&remote.location),
                why: Refusal::OtherStore,
            }),
            false => Ok(()),
        }
    }

    /// Tries to take the prefix over. It fails only if that is refused: all else is tried again later.
    pub fn open(&self, access: &impl Access) -> Result<()> {
        self.shipper.client.set_deadline(Some(Instant::now() + OPENING_PATIENCE));
        let taken = self.ship(access);
        if let Err(error @ (Error::Bucket { .. } | Error::Corrupt { .. })) = &taken {
            tracing::warn!(%error, "the store has no backup until its remote works");
        }
        self.shipper.client.set_deadline(None);
        taken.or_else(|error| {
            if matches!(error, Error::RemoteRefused { .. }) { Err(error) } else { Ok(()) }
        })
    }

    /// Sends the commits that are durable.
    pub fn ship(&self, access: &impl Access) -> Result<()> {
        self.shipper.ship(access, None)
    }

    pub fn has_unsent(&self) -> bool {
        self.shipper.unsent.since().is_some()
    }

    /// Whether so much is unsent that it should not wait for more.
    pub fn is_urgent(&self) -> bool {
        self.shipper.unsent.is_urgent()
    }

    /// Uploads segments and a base, evicts and sweeps, as far as each is due. Returns when more will be.
    pub fn upload(&self, access: &impl Access) -> Result<Option<Timestamp>> {
        let uploaded = self.uploader.run(access);
        self.shipper
            .confirmations
            .update(|standing| standing.upload_error = uploaded.clone().err());
        uploaded
    }

    /// For a full disk.
    pub fn release_dead(&self, contents: &Contents) {
        self.uploader.release_dead(contents);
    }

    pub fn wait_confirmed(&self, seq: Seq, timeout: Duration) -> Result<()> {
        if self.shipper.confirmations.wait(seq, timeout)? {
            return Ok(());
        }
        let cause = self.shipper.confirmations.get().error().map(|error| format!(" ({error})"));
        let why = format!("it has not confirmed the commits in time{}", cause.unwrap_or_default());
        Err(Error::bucket(
            "wait for",
            self.shipper.client.remote.location().into(),
            io::Error::new(ErrorKind::TimedOut, why),
        ))
    }

    pub fn status(&self) -> RemoteStatus {
        let standing = self.shipper.confirmations.get();
        let since = standing.unconfirmed_since.or_else(|| self.shipper.unsent.since());
        RemoteStatus {
            location: self.shipper.client.remote.location().into(),
            is_uploading: true,
            is_fenced: matches!(standing.end, Some(Error::Fenced { .. })),
            commits_behind: self.journal.seq().saturating_sub(
                standing
                    .confirmed
                    .map(|confirmed| confirmed.seq)
                    .or(self.noted.filter(|_| self.shipper.head().is_err()))
                    .unwrap_or_default(),
            ),
            lag: since
                .map(|since| self.clock.now().saturating_duration_since(since))
                .unwrap_or_default(),
            confirmed_at: standing.confirmed.map(|confirmed| confirmed.at),
            error: standing.error(),
        }
    }

    /// Has the background threads give up their requests.
    pub fn interrupt(&self) {
        self.shipper.client.set_deadline(Some(Instant::now()));
    }

    /// Sends what is left, if the bucket takes it soon. Every commit must be durable.
    pub fn close(&self, access: &impl Access) {
        let client = &self.shipper.client;
        let patience = client.remote.writer.map_or(CLOSING_PATIENCE, |_| LEADER_CLOSING_PATIENCE);
        client.set_deadline(Some(Instant::now() + patience));
        let sent = self.ship(access).and_then(|()| self.upload(access));
        if let (Err(error), RemoteStatus { commits_behind: commits @ 1.., .. }) =
            (sent, self.status())
        {
            tracing::warn!(commits, %error, "the store is closing before the bucket has all of it");
        }
        self.shipper.confirmations.update(|standing| _ = standing.end.get_or_insert(Error::Closed));
    }
}

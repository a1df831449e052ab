//! Appends the store's durable commits to the log in the bucket.

use super::client::Client;
use super::status::Confirmations;
use super::takeover::{Taken, Takeover};
use crate::format::bucket::{BaseId, CommitId, Head, LogObject, log_name};
use crate::format::lineage::{Confirmed, RemoteRecords};
use crate::fs::dir::Dir;
use crate::fs::remote_file;
use crate::journal::{Batch, Journal, Unsent};
use crate::segments::access::Access;
use crate::types::fault::fault_point;
use crate::types::numbers::{MAX_NUMBER, Seq, Slot, WriterId};
use crate::types::time::Clock;
use crate::types::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;

/// What fetching one more object costs a restore, as if it were bytes.
const REQUEST_WEIGHT: u64 = 64 << 10;

/// What an object of the log says beside its commits.
#[derive(Clone, Copy)]
pub(super) enum News {
    /// With the weight that the log had when it was taken.
    Base(BaseId, u64),
    Horizon(Slot),
}

struct Log {
    records: RemoteRecords,
    /// The store's latest commit when it was opened, or at the log's latest gap.
    unbroken_since: Seq,
    /// An object whose fate is not known. It is sent again as it is, since it may yet arrive.
    in_doubt: Option<(Head, Arc<Vec<u8>>)>,
}

pub(super) struct Shipper {
    pub client: Client,
    pub unsent: Arc<Unsent>,
    pub confirmations: Confirmations,
    dir: Dir,
    journal: Arc<Journal>,
    clock: Arc<dyn Clock>,
    writer: WriterId,
    /// Held during requests.
    log: Mutex<Log>,
    /// `None` until the store has taken the prefix over.
    head: Mutex<Option<Head>>,
    /// The bases that it found then.
    earlier_bases: Mutex<Vec<BaseId>>,
}

impl Shipper {
    /// For before the store's first commit.
    pub fn new(
        client: Client,
        (dir, mut records): (Dir, RemoteRecords),
        journal: Arc<Journal>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let unsent =
            Arc::new(Unsent::new(journal.seq(), client.remote.max_backlog, Arc::clone(&clock)));
        journal.copy_commits_to(Arc::clone(&unsent));
        let confirmations = Confirmations::default();
        let leader = client.remote.writer;
        records.lineage.leader = leader.map(|writer| CommitId { writer, seq: journal.seq() });
        confirmations.update(|standing| {
            standing.unconfirmed_since = Some(clock.now());
            // A leader asks the bucket, since it may only have been fenced by the next one.
            standing.end =
                (records.lineage.is_fenced && !client.remote.take_over && leader.is_none())
                    .then(|| Error::Fenced { location: records.location.as_str().into() });
        });
        let log = Mutex::new(Log { records, unbroken_since: journal.seq(), in_doubt: None });
        let (writer, head, earlier_bases) = (
            leader.unwrap_or_else(|| WriterId(dir.fs.salt().0)),
            Mutex::new(None),
            Mutex::default(),
        );
        Self {
            client,
            unsent,
            confirmations,
            dir,
            journal,
            clock,
            writer,
            log,
            head,
            earlier_bases,
        }
    }

    /// Fails until the store has taken the prefix over, and after it has been fenced.
    pub fn head(&self) -> Result<Head> {
        let head = *self.head.lock();
        head.ok_or_else(|| {
            self.confirmations.get().end.unwrap_or(Error::Internal("the log has no head"))
        })
    }

    pub fn take_earlier_bases(&self) -> Vec<BaseId> {
        std::mem::take(&mut self.earlier_bases.lock())
    }

    /// Sends all commits that are durable now, and then the `news`.
    pub fn ship(&self, access: &impl Access, news: Option<News>) -> Result<()> {
        let log = &mut *self.log.lock();
        self.confirmations.get().end.map_or(Ok(()), Err)?;
        let shipped = self.take_over(access, log).and_then(|()| self.send_all(log, news));
        if let Err(error @ Error::Fenced { .. }) = &shipped {
            self.be_fenced(log, error);
        }
        self.confirmations.update(|standing| standing.log_error = shipped.clone().err());
        shipped
    }

    fn take_over(&self, access: &impl Access, log: &mut Log) -> Result<()> {
        if self.head().is_ok() {
            return Ok(());
        }
        let Self { client, dir, writer, .. } = self;
        let (records, opened_at, now) = (&mut log.records, log.unbroken_since, self.clock.now());
        let Taken { fence, bases, missing } =
            Takeover { client, dir, records, writer: *writer, opened_at, now }.run(access)?;
        let is_branch = fence.branch == fence.slot && fence.slot > Slot(0);
        tracing::info!(remote = client.remote.location(), is_branch, "backing up to the remote");
        self.journal.set_refusal(None);
        *self.earlier_bases.lock() = bases;
        self.confirmations.update(|standing| standing.missing = missing);
        self.advance(log, fence);
        Ok(())
    }

    fn send_all(&self, log: &mut Log, mut news: Option<News>) -> Result<()> {
        let durable =
            fault_point!(ShipOnlyWhatIsDurable, self.journal.durable(), self.journal.seq());
        loop {
            if let Some((head, content)) = log.in_doubt.clone() {
                // A conflict may be with this very object, if an earlier try has arrived.
                if !self.client.create(&log_name(head.slot), content)?
                    && fault_point!(
                        FencedWriterStops,
                        self.client.head_at(head.slot)?.writer != self.writer,
                        false
                    )
                {
                    return Err(Error::Fenced {
                        location: Arc::clone(&self.client.remote.location),
                    });
                }
                log.in_doubt = None;
                self.advance(log, head);
            }
            let head = self.head()?;
            let empty = || Batch::empty(head.last.seq);
            let batch = self.unsent.take(durable).unwrap_or_else(empty);
            let news = news.take_if(|_| batch.is_empty() || batch.last() >= durable);
            if batch.is_empty() && news.is_none() {
                return Ok(());
            }
            self.confirmations.update(|standing| {
                standing.unconfirmed_since = standing.unconfirmed_since.or(batch.since())
            });
            let head = self.next_head(log, head, (&batch, news));
            log.in_doubt = Some((
                head,
                LogObject::encode(head, (batch.after, batch.gap), batch.into_pieces()).into(),
            ));
        }
    }

    fn next_head(
        &self,
        log: &mut Log,
        before: Head,
        (batch, news): (&Batch, Option<News>),
    ) -> Head {
        let weight = (before.weight + batch.bytes as u64 + REQUEST_WEIGHT).min(MAX_NUMBER);
        let mut head = Head { slot: before.slot + 1, weight, ..before };
        if !batch.is_empty() {
            head.last = CommitId { writer: self.writer, seq: batch.last() };
            head.time = batch.last_time().unwrap_or_else(|| self.clock.now());
        }
        if batch.gap.is_some() {
            log.unbroken_since = batch.after;
            if before.is_whole() {
                tracing::warn!(
                    "the bucket is too far behind, so unsent commits give way to a checkpoint"
                );
            }
        } else if before.is_whole() {
            head.restorable = before.restorable.map(|(base, _)| (base, head.last));
        }
        match news {
            Some(News::Base(base, weight_then)) => {
                let leads_on =
                    fault_point!(GapsAreNotConfirmed, base.seq >= log.unbroken_since, true);
                // Otherwise it lies before a gap, and must take back nothing that was confirmed.
                let later = head.newest().filter(|&newest| {
                    newest.seq >= base.seq && log.records.lineage.contains(newest)
                });
                let newest = if leads_on {
                    head.last
                } else {
                    later.unwrap_or(CommitId { writer: self.writer, seq: base.seq })
                };
                (head.restorable, head.weight) =
                    (Some((base, newest)), weight.saturating_sub(weight_then));
            }
            Some(News::Horizon(horizon)) => head.horizon = horizon,
            None => {}
        }
        head
    }

    /// For when the bucket has `head`.
    fn advance(&self, log: &Log, head: Head) {
        *self.head.lock() = Some(head);
        let newest = head.newest().filter(|&newest| log.records.lineage.contains(newest));
        let confirmed = newest.map(|newest| Confirmed { seq: newest.seq, at: self.clock.now() });
        // It only serves other processes' reports.
        drop(confirmed.map(|confirmed| remote_file::note_confirmed(&self.dir, confirmed)));
        self.confirmations.update(|standing| {
            standing.confirmed = confirmed;
            standing.unconfirmed_since.take_if(|_| head.is_whole());
        });
    }

    fn be_fenced(&self, log: &mut Log, error: &Error) {
        self.journal.set_refusal(Some(error.clone()));
        self.confirmations.update(|standing| standing.end = Some(error.clone()));
        *self.head.lock() = None;
        // A cluster's leader is fenced by each successor, and must be able to lead again.
        log.records.lineage.is_fenced |= self.client.remote.writer.is_none();
        // Otherwise the next opening finds out from the bucket.
        let saved = match log.records.location.is_empty() {
            true => Ok(()),
            false => remote_file::save_lineage(&self.dir, &log.records.lineage),
        };
        if let Err(error) = saved {
            tracing::error!(%error, "cannot record that the store is fenced");
        }
    }
}

//! Becoming a prefix's one writer. A *fence* takes the log's next slot, which the writer before needs.

use super::cleanup;
use super::client::{Client, Survey};
use crate::format::bucket::{
    BaseId, CommitId, DATA, DataId, Head, LogObject, RemoteCopy, fence_name, log_name,
};
use crate::format::lineage::{Lineage, RemoteRecords};
use crate::fs::dir::Dir;
use crate::fs::remote_file;
use crate::segments::access::Access;
use crate::types::fault::fault_point;
use crate::types::numbers::{Seq, Slot, WriterId};
use crate::types::{Error, Refusal, Result, Timestamp};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) struct Takeover<'a> {
    pub client: &'a Client,
    pub dir: &'a Dir,
    pub records: &'a mut RemoteRecords,
    pub writer: WriterId,
    /// The store's latest commit when it was opened.
    pub opened_at: Seq,
    pub now: Timestamp,
}

impl Takeover<'_> {
    /// Returns the fence, and the bases before it.
    pub fn run(mut self, access: &impl Access) -> Result<(Head, Vec<BaseId>)> {
        let (mut survey, mut checked) = (self.client.survey()?, None);
        // The reply to an earlier try may have been lost.
        while survey.head.is_none_or(|head| head.writer != self.writer) {
            survey.head.iter().try_for_each(|head| self.check_history(head))?;
            let horizon = Some(survey.head.map(|head| head.horizon));
            if std::mem::replace(&mut checked, horizon) != horizon {
                fault_point!(TakeoverChecksSegments, self.check_segments(access, &survey)?);
            }
            survey.head = Some(self.put_fence(survey.head)?);
        }
        let fence = survey.head.ok_or(Error::Internal("a fence is missing"))?;
        let name = log_name(fence.slot);
        if self.client.create(&name, self.client.get(&name)?.into())? {
            return Err(self.refusal(Refusal::NoConditionalPuts));
        }
        let lineage = &mut self.records.lineage;
        (lineage.has_written, lineage.is_fenced, lineage.may_replace) = (true, false, None);
        remote_file::save_lineage(self.dir, lineage)?;
        Ok((fence, survey.bases))
    }

    fn refusal(&self, why: Refusal) -> Error {
        Error::RemoteRefused { location: Arc::clone(&self.client.remote.location), why }
    }

    /// Whether this directory has written to this very prefix before.
    fn has_written(&self) -> bool {
        self.records.lineage.has_written && self.records.location == self.client.remote.location()
    }

    fn check_history(&self, head: &Head) -> Result<()> {
        let (lineage, remote) = (&self.records.lineage, &self.client.remote);
        if head.store != self.dir.id {
            Err(self.refusal(Refusal::OtherStore))
        } else if remote.take_over || lineage.may_replace == Some(head.branch) {
            Ok(())
        } else if self.has_written() && !lineage.knows(head.writer) {
            Err(Error::Fenced { location: Arc::clone(&remote.location) })
        } else if lineage.contains(head.last)
            || fault_point!(
                TakeoverNeedsTheNewest,
                head.newest().is_none_or(|newest| lineage.contains(newest)),
                true
            )
        {
            Ok(())
        } else {
            Err(self.refusal(Refusal::Stale))
        }
    }

    /// A copy that the bucket lacks, or may be deleting, is made again if its file is here.
    fn check_segments(&self, access: &impl Access, survey: &Survey) -> Result<()> {
        let lost = forget_lost_copies(access, (self.client, self.dir), survey)?;
        // The writer itself goes on, since the rest of the store must still be backed up.
        let is_writer = self.has_written()
            && survey.head.is_some_and(|head| self.records.lineage.knows(head.writer));
        match lost == 0 || is_writer || self.client.remote.take_over {
            true => Ok(()),
            false => Err(self.refusal(Refusal::MissingSegments)),
        }
    }

    /// Returns what the slot after `head` has then: the fence, or another writer's object.
    fn put_fence(&mut self, head: Option<Head>) -> Result<Head> {
        let (fence, gap) = self.fence_after(head, &self.records.lineage);
        let needed = head.iter().flat_map(|head| {
            [head.writer, head.last.writer]
                .into_iter()
                .chain(head.newest().map(|newest| newest.writer))
        });
        let mut records = self.records.clone();
        records.lineage.begin(self.writer, &Vec::from_iter(needed));
        // First, so that after a crash the store knows the fence for its own.
        if records.location == self.client.remote.location() {
            remote_file::save_lineage(self.dir, &records.lineage)?;
        } else {
            (records.location, records.confirmed) = (self.client.remote.location().into(), None);
            records.lineage.has_written = false;
            remote_file::replace(self.dir, &records)?;
        }
        *self.records = records;
        fault_point!(
            FencesAreKept,
            self.client.create(&fence_name(fence.slot), Arc::default()).map(drop)?
        );
        let content = LogObject::encode(fence, (self.opened_at, gap), Vec::new());
        match self.client.create(&log_name(fence.slot), content.into())? {
            true => Ok(fence),
            false => self.client.head_at(fence.slot),
        }
    }

    /// Also tells since when the log lacks commits, unless it leads up to the store as it was opened.
    fn fence_after(&self, head: Option<Head>, lineage: &Lineage) -> (Head, Option<Timestamp>) {
        let Self { writer, now: time, .. } = *self;
        let (last, [slot, branch, horizon]) =
            (CommitId { writer, seq: self.opened_at }, [Slot(0); 3]);
        let Some(head) = head else {
            let store = self.dir.id;
            return (
                Head {
                    slot,
                    store,
                    writer,
                    branch,
                    horizon,
                    last,
                    time,
                    weight: 0,
                    restorable: None,
                },
                None,
            );
        };
        let fence = Head { slot: head.slot + 1, writer, ..head };
        match lineage.contains(head.last) {
            true if head.last.seq == self.opened_at => (fence, None),
            true => (Head { last, time, ..fence }, Some(head.time)),
            false => (Head { last, time, branch: fence.slot, ..fence }, Some(time)),
        }
    }
}

/// Forgets the copies that the bucket does not keep, of the segments that are here. Returns how many
/// cold ones it does not keep.
pub(super) fn forget_lost_copies(
    access: &impl Access,
    (client, dir): (&Client, &Dir),
    survey: &Survey,
) -> Result<usize> {
    let contents = access.with_contents(|contents| contents.clone())?;
    let copies =
        Vec::from_iter(contents.live_files().filter_map(|file| dir.copies.get(file.id().no)));
    drop(contents);
    if copies.is_empty() {
        return Ok(0);
    }
    let objects = |copy: &RemoteCopy| Vec::from_iter(copy.parts.iter().map(|part| part.object));
    let (needed, listed) = (
        BTreeSet::from_iter(copies.iter().flat_map(objects)),
        client.list((DATA, ""), DataId::parse)?,
    );
    let horizon = survey.head.map(|head| head.horizon).unwrap_or_default();
    let expired = cleanup::expired(client, (horizon, survey.kept_bases()), needed)?;
    let is_lost =
        |object: &DataId| listed.binary_search(object).is_err() || expired.contains(object);
    let mut cold = 0;
    for copy in copies.iter().filter(|copy| objects(copy).iter().any(is_lost)) {
        match dir.exists(&dir.segment(copy.no))? {
            true => dir.copies.forget(copy.no),
            false => cold += 1,
        }
    }
    if cold > 0 {
        tracing::error!(
            remote = client.remote.location(),
            segments = cold,
            "the bucket lacks cold segments"
        );
    }
    Ok(cold)
}

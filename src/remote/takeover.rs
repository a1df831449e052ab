//! Becoming a prefix's one writer. A *fence* takes the log's next slot, which the writer before needs.

use super::cleanup;
use super::client::{Client, Survey};
use crate::format::bucket::{
    BaseId, CommitId, DATA, DataId, FENCES, Head, LogObject, RemoteCopy, fence_name, log_name,
};
use crate::format::lineage::{Lineage, RemoteRecords};
use crate::fs::dir::Dir;
use crate::fs::remote_file;
use crate::segments::access::Access;
use crate::types::fault::fault_point;
use crate::types::numbers::{Seq, Slot, WriterId};
use crate::types::{Damage, Error, Refusal, Result, Timestamp};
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

pub(super) struct Taken {
    pub fence: Head,
    pub bases: Vec<BaseId>,
    /// Names a cold segment that the bucket lacks.
    pub missing: Option<Error>,
}

impl Takeover<'_> {
    pub fn run(mut self, access: &impl Access) -> Result<Taken> {
        let (mut survey, mut checked, mut missing) = (self.client.survey()?, None, None);
        // The reply to an earlier try may have been lost.
        while survey.head.is_none_or(|head| head.writer != self.writer) {
            survey.head.iter().try_for_each(|head| self.check_history(head))?;
            let horizon = Some(survey.head.map(|head| head.horizon));
            if std::mem::replace(&mut checked, horizon) != horizon {
                missing = fault_point!(
                    TakeoverChecksSegments,
                    self.check_segments(access, &survey)?,
                    None
                );
            }
            self.put_fence(survey.head)?;
            // The writer may have gone on so far meanwhile that the slot was free for having been swept.
            survey = self.client.survey()?;
        }
        let fence = survey.head.ok_or(Error::Internal("a fence is missing"))?;
        let name = log_name(fence.slot);
        if self.client.create(&name, self.client.get(&name)?.into())? {
            return Err(self.refusal(Refusal::NoConditionalPuts));
        }
        let lineage = &mut self.records.lineage;
        (lineage.has_written, lineage.is_fenced, lineage.may_replace) = (true, false, None);
        remote_file::save_lineage(self.dir, lineage)?;
        Ok(Taken { fence, bases: survey.bases, missing })
    }

    fn refusal(&self, why: Refusal) -> Error {
        Error::RemoteRefused { location: Arc::clone(&self.client.remote.location), why }
    }

    /// Whether the lineage's flags are about this very prefix.
    fn is_known(&self) -> bool {
        self.records.location == self.client.remote.location()
    }

    fn has_written(&self) -> bool {
        self.is_known() && self.records.lineage.has_written
    }

    /// A node that has never led shares the fate of the leaders before it.
    fn cluster_has_written(&self, head: &Head) -> bool {
        let Some(own) = self.client.remote.writer else { return false };
        head.newest().into_iter().chain([head.last]).any(|commit| commit.writer.has_led_before(own))
    }

    fn check_history(&self, head: &Head) -> Result<()> {
        let (lineage, remote) = (&self.records.lineage, &self.client.remote);
        if head.store != self.dir.id {
            Err(self.refusal(Refusal::OtherStore))
        } else if remote.writer.is_some_and(|own| own.has_led_before(head.writer)) {
            Err(Error::Fenced { location: Arc::clone(&remote.location) })
        } else if remote.take_over || self.is_known() && lineage.may_replace == Some(head.branch) {
            Ok(())
        } else if (self.has_written() || self.cluster_has_written(head))
            && !lineage.knows(head.writer)
        {
            Err(Error::Fenced { location: Arc::clone(&remote.location) })
        } else if lineage.contains(head.last)
            || fault_point!(
                TakeoverNeedsTheNewest,
                head.newest().is_some_and(|newest| lineage.contains(newest)),
                true
            )
        {
            Ok(())
        } else if remote.writer.is_some() {
            // One of the cluster's other nodes may have been the writer.
            Err(Error::Fenced { location: Arc::clone(&remote.location) })
        } else {
            Err(self.refusal(Refusal::Stale))
        }
    }

    /// A copy that the bucket lacks, or may be deleting, is made again if its file is here.
    fn check_segments(&self, access: &impl Access, survey: &Survey) -> Result<Option<Error>> {
        let missing = forget_lost_copies(access, (self.client, self.dir), survey)?;
        // The writer itself goes on, since the rest of the store must still be backed up.
        let is_writer = self.has_written()
            && survey.head.is_some_and(|head| self.records.lineage.knows(head.writer));
        match missing.is_none() || is_writer || self.client.remote.take_over {
            true => Ok(missing),
            false => Err(self.refusal(Refusal::MissingSegments)),
        }
    }

    /// Tries for the slot after `head`.
    fn put_fence(&mut self, head: Option<Head>) -> Result<()> {
        let (fence, gap) = self.fence_after(head, &self.records.lineage);
        let needed = head.iter().flat_map(|head| {
            [head.writer, head.last.writer]
                .into_iter()
                .chain(head.newest().map(|newest| newest.writer))
        });
        let mut records = self.records.clone();
        records.lineage.begin(self.writer, &Vec::from_iter(needed));
        // First, so that after a crash the store knows the fence for its own.
        if self.is_known() {
            remote_file::save_lineage(self.dir, &records.lineage)?;
        } else {
            (records.location, records.confirmed) = (self.client.remote.location().into(), None);
            (records.lineage.has_written, records.lineage.may_replace) = (false, None);
            remote_file::replace(self.dir, &records)?;
        }
        *self.records = records;
        fault_point!(FencesAreKept, self.client.put(&fence_name(fence.slot), Vec::new())?);
        let content = LogObject::encode(fence, (self.opened_at, gap), Vec::new());
        // If the writer has been quicker, its object need not be kept for ever.
        if !self.client.create(&log_name(fence.slot), content.into())?
            && Some(self.client.head_at(fence.slot)?.writer) == head.map(|head| head.writer)
        {
            self.client.delete(FENCES, vec![fence_name(fence.slot)])?;
        }
        Ok(())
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

/// Forgets the copies that the bucket does not keep, of the segments that are here. Returns the
/// error for a cold one that it does not keep.
pub(super) fn forget_lost_copies(
    access: &impl Access,
    (client, dir): (&Client, &Dir),
    survey: &Survey,
) -> Result<Option<Error>> {
    let contents = access.with_contents(|contents| contents.clone())?;
    let copies =
        Vec::from_iter(contents.live_files().filter_map(|file| dir.copies.get(file.id().no)));
    drop(contents);
    if copies.is_empty() {
        return Ok(None);
    }
    let objects = |copy: &RemoteCopy| Vec::from_iter(copy.parts.iter().map(|part| part.object));
    let (needed, listed) = (
        BTreeSet::from_iter(copies.iter().flat_map(objects)),
        client.list((DATA, ""), DataId::parse)?,
    );
    let horizon = survey.head.map(|head| head.horizon).unwrap_or_default();
    let expired = cleanup::expired(client, (horizon, survey.kept_bases()), needed)?.0;
    let is_lost =
        |object: &DataId| listed.binary_search(object).is_err() || expired.contains(object);
    let mut cold = Vec::new();
    for copy in copies.iter().filter(|copy| objects(copy).iter().any(is_lost)) {
        match dir.exists(&dir.segment(copy.no))? {
            true => dir.copies.forget(copy.no),
            false => cold.extend(objects(copy)),
        }
    }
    let missing = cold.first().map(|object| client.damaged(&object.name(), Damage::Missing));
    Ok(missing.inspect(
        |error| tracing::error!(%error, segments = cold.len(), "the bucket lacks cold segments"),
    ))
}

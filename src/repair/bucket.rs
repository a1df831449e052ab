//! Reads all that a bucket keeps, to find damage and gaps before a restore would.

use super::report::Finding;
use crate::format::bucket::{BaseId, DataId, Head, log_name};
use crate::remote::client::Client;
use crate::remote::replay::{END_OF_TIME, Replay, Stop, read_log, restorable};
use crate::types::numbers::{MAX_NUMBER, Slot};
use crate::types::progress::Meter;
use crate::types::{Damage, Error, Options, Progress, Remote, Result, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// The result of [`Remote::verify`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemoteReport {
    /// The earliest time that a restore can go back to.
    pub earliest: Timestamp,
    /// The time of the newest state that a restore gives.
    pub newest: Timestamp,
    /// The size of all that was read.
    pub bytes: u64,
    /// Each object that is missing or damaged.
    pub findings: Vec<Finding>,
    /// The times for which commits never reached the bucket.
    pub gaps: Vec<Gap>,
}

impl RemoteReport {
    /// Whether nothing is damaged, and a restore gives the newest commit that the bucket has heard of.
    pub fn is_intact(&self) -> bool {
        self.findings.is_empty() && self.gaps.iter().all(|gap| gap.before.is_some())
    }
}

/// Times that no restore can go back to. What was committed in them is in the states that follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The last time that can be restored.
    pub after: Timestamp,
    /// The next that can. `None` until the writer has uploaded a checkpoint.
    pub before: Option<Timestamp>,
}

impl Remote {
    /// Downloads and checks every object that a time in the restore window needs, and replays the log.
    /// It changes nothing, and the writer may go on. `progress` counts objects.
    ///
    /// # Errors
    ///
    /// [`Error::NotAStore`] if the prefix has no store, and [`Error::Bucket`] if a request fails. Damage
    /// is no error.
    pub fn verify(&self, mut progress: impl FnMut(Progress)) -> Result<RemoteReport> {
        let client = &Client::new(self);
        let mut check = Check {
            client,
            report: RemoteReport::default(),
            damage: Vec::new(),
            data: BTreeMap::new(),
            announced: BTreeSet::new(),
        };
        let survey = client.survey_past_damage()?;
        check.note(Slot(MAX_NUMBER), survey.damage.clone().map_or(Ok(()), Err))?;
        let Some((head, _)) = check.note(Slot(MAX_NUMBER), restorable(client, &survey))? else {
            return Ok(check.finish(Slot(0)));
        };
        let bases = survey.kept_bases();
        let first =
            bases.first().ok_or_else(|| client.damaged(&log_name(head.slot), Damage::Malformed))?;
        check.report.earliest = first.time;
        let mut meter = Meter::new(head.slot.saturating_sub(first.slot), &mut progress);
        for (at, &base) in bases.iter().enumerate() {
            check.base(base, bases.get(at + 1).copied(), head, &mut meter)?;
        }
        for base in std::mem::take(&mut check.announced) {
            if base.slot >= head.horizon && bases.binary_search(&base).is_err() {
                check.note::<()>(
                    base.slot,
                    Err(client.damaged(&base.listing_name(), Damage::Missing)),
                )?;
            }
        }
        let data = std::mem::take(&mut check.data);
        for (id, content) in client.get_data(data.keys().copied()) {
            check.report.bytes +=
                check.note(data[&id], content)?.map_or(0, |content| content.len() as u64);
            meter.add(1);
        }
        // The writer may have cleaned up meanwhile.
        let horizon =
            if check.damage.is_empty() { None } else { client.survey_past_damage()?.head };
        Ok(check.finish(horizon.map(|head| head.horizon).unwrap_or_default()))
    }
}

struct Check<'a> {
    client: &'a Client,
    report: RemoteReport,
    /// Each with the slot of the latest base that needs the object.
    damage: Vec<(Slot, Finding)>,
    data: BTreeMap<DataId, Slot>,
    /// The bases that the log tells of.
    announced: BTreeSet<BaseId>,
}

impl Check<'_> {
    /// `None` for damage.
    fn note<T>(&mut self, needed_at: Slot, result: Result<T>) -> Result<Option<T>> {
        let Err(Error::Corrupt { path, offset, damage, .. }) = result else {
            return result.map(Some);
        };
        self.damage.push((needed_at, Finding { path, offset, damage, stream: None, ids: None }));
        Ok(None)
    }

    /// Checks a base, and that the log leads from it to the `next`.
    fn base(
        &mut self,
        base: BaseId,
        next: Option<BaseId>,
        head: Head,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let client = self.client;
        let mut replay = self.note(base.slot, Replay::begin(client, base, &Options::new()))?;
        let parts =
            replay.iter().flat_map(|replay| replay.files.values()).flat_map(|copy| &*copy.parts);
        self.data.extend(parts.map(|part| (part.object, base.slot)));
        let (end, last) = (
            next.map_or(head.slot + 1, |next| next.slot),
            next.map(|next| next.seq).unwrap_or_default(),
        );
        // The next base's last commits may have been sent after it was taken.
        let beyond =
            (end.0..=head.slot.0).flat_map(|slot| read_log(client, Slot(slot)..Slot(slot + 1)));
        let mut log = read_log(client, base.slot..end.min(head.slot + 1)).chain(beyond);
        let mut at = base.slot;
        while (at < end
            || replay
                .as_ref()
                .is_some_and(|replay| replay.stop.is_none() && replay.contents.state.seq < last))
            && let Some((slot, content)) = log.next()
        {
            let applied = content.and_then(|content| {
                self.report.bytes += content.len() as u64;
                let object = client.decode(slot, &content)?;
                self.announced.extend(object.head.restorable.map(|(base, _)| base));
                replay.iter_mut().try_for_each(|replay| {
                    replay.apply(client, &object, next.map_or(END_OF_TIME, |next| next.time))
                })
            });
            replay = self.note(base.slot, applied)?.and(replay);
            at = slot + 1;
            meter.add(1);
        }
        if let Some(Replay { time, stop, .. }) = replay {
            self.report.newest = time;
            if let Some(Stop::Gap(after)) = stop {
                self.report.gaps.push(Gap { after, before: next.map(|next| next.time) });
            }
        }
        Ok(())
    }

    fn finish(mut self, horizon: Slot) -> RemoteReport {
        self.report.findings.extend(
            self.damage
                .into_iter()
                .filter(|(slot, _)| *slot >= horizon)
                .map(|(_, finding)| finding),
        );
        self.report.findings.dedup();
        self.report
    }
}

//! Rebuilds a store's contents from a base in the bucket and the log after it.

use super::client::{Client, Survey};
use crate::checkpoint::image::{self, Loaded};
use crate::format::bucket::{BaseId, CommitId, Head, LogObject, Manifest, RemoteCopy, log_name};
use crate::format::lineage::{Confirmed, Lineage, RemoteRecords};
use crate::segments::contents::Contents;
use crate::types::numbers::{FileNo, Slot};
use crate::types::{Damage, Error, Options, Remote, Result, Timestamp};
use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) const END_OF_TIME: Timestamp = Timestamp::from_millis(u64::MAX);

/// Why the rest of the log is not applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The next commit was made after the time that is wanted.
    Time,
    /// The log does not lead on. This is the last time for which it has the store.
    Gap(Timestamp),
}

pub(crate) struct Replay {
    pub base: BaseId,
    pub contents: Contents,
    pub next_segment: FileNo,
    /// One for each of the base's segments.
    pub files: BTreeMap<FileNo, RemoteCopy>,
    /// The time of the base, or of the latest commit after it.
    pub time: Timestamp,
    pub stop: Option<Stop>,
}

impl Replay {
    pub fn begin(client: &Client, base: BaseId, options: &Options) -> Result<Self> {
        let (content, path) = (client.get(&base.name())?, client.remote.path(&base.name()));
        let Manifest { files, checkpoint } = Manifest::decode(&content, base, &path)?;
        let Loaded { summary, contents, .. } = image::decode(checkpoint, &path, options)?;
        let files = BTreeMap::from_iter(files.into_iter().map(|copy| (copy.no, copy)));
        let is_whole = contents
            .live_files()
            .all(|file| files.get(&file.id().no).is_some_and(|copy| copy.len() == file.len()));
        if !is_whole || contents.state.seq != base.seq {
            return Err(client.damaged(&base.name(), Damage::Malformed));
        }
        Ok(Self {
            base,
            contents,
            next_segment: summary.next_segment,
            files,
            time: base.time,
            stop: None,
        })
    }

    /// The store at its newest commit, or as it was `at` a time.
    pub fn of(client: &Client, at: Option<Timestamp>, options: &Options) -> Result<(Self, Head)> {
        let survey = client.survey_past_damage()?;
        let (head, (latest, newest)) = restorable(client, &survey)?;
        let (bases, until) = (survey.kept_bases(), at.unwrap_or(END_OF_TIME));
        let later = bases.iter().map(|base| base.time).find(|&time| time > until);
        let base = if at.is_some() {
            // If the clock has been set back, a later base may seem early enough too.
            bases.iter().take_while(|base| base.time <= until).last().copied()
        } else {
            Some(latest)
        };
        let mut replay = Self::begin(
            client,
            base.ok_or(Error::NoRestorePoint { earlier: None, later })?,
            options,
        )?;
        for (slot, content) in read_log(client, replay.base.slot..head.slot + 1) {
            replay.apply(client, &client.decode(slot, &content?)?, until)?;
            if replay.stop.is_some() {
                break;
            }
        }
        match (at, replay.stop) {
            (None, _) | (_, None) if let Some(damage) = survey.damage => Err(damage),
            (Some(at), Some(Stop::Gap(last))) if at > last => {
                Err(Error::NoRestorePoint { earlier: Some(last), later })
            }
            (None, _) if replay.contents.state.seq < newest.seq => {
                Err(client.damaged(&log_name(head.slot), Damage::Malformed))
            }
            _ => Ok((replay, head)),
        }
    }

    /// What a store with these contents knows of the bucket whose state is `head`.
    pub fn records(&self, remote: &Remote, head: Head) -> RemoteRecords {
        let (base, seq) = (self.base, self.contents.state.seq);
        let newest =
            head.restorable.filter(|&(latest, newest)| latest == base && newest.seq <= seq);
        RemoteRecords {
            lineage: Lineage::of(
                newest
                    .map_or(CommitId { writer: base.writer, seq: base.seq }, |(_, newest)| newest),
            ),
            confirmed: Some(Confirmed { seq, at: self.time }),
            location: remote.location().into(),
        }
    }

    /// Applies those commits of the log's next object that were made `until` a time.
    pub fn apply(
        &mut self,
        client: &Client,
        object: &LogObject<'_>,
        until: Timestamp,
    ) -> Result<()> {
        let malformed = || client.damaged(&log_name(object.head.slot), Damage::Malformed);
        if self.stop.is_some() {
            return Ok(());
        } else if object.head.branch >= self.base.slot || object.after > self.contents.state.seq {
            self.stop = Some(Stop::Gap(object.gap.ok_or_else(malformed)?.max(self.time)));
            return Ok(());
        }
        let known = self.contents.state.seq;
        for (seq, time, effects) in object.commits().filter(|(seq, ..)| *seq > known) {
            if time > until {
                self.stop = Some(Stop::Time);
                break;
            }
            self.contents.replay(effects, seq).ok_or_else(malformed)?;
            self.time = time;
        }
        Ok(())
    }
}

/// Fails if the prefix has nothing to restore.
pub(crate) fn restorable(client: &Client, survey: &Survey) -> Result<(Head, (BaseId, CommitId))> {
    let found = survey.head.and_then(|head| Some((head, head.restorable?)));
    let nothing = || Error::NotAStore { dir: client.remote.location().into(), is_empty: false };
    found.ok_or_else(|| survey.damage.clone().unwrap_or_else(nothing))
}

pub(crate) fn read_log(
    client: &Client,
    slots: Range<Slot>,
) -> impl Iterator<Item = (Slot, Result<Vec<u8>>)> {
    client.get_each((slots.start.0..slots.end.0).map(Slot), |&slot| log_name(slot))
}

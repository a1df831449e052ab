//! The changes to the store that import one stream.
//!
//! A new copy is built under another name, so that under its own it is whole or absent. An earlier
//! copy gets the new entries in place, and then all other changes in one commit.

use super::fingerprint::Fingerprint;
use super::ledger::{Ledger, Provenance};
use super::lineage::OTHER_ENTRIES;
use super::pages::Pager;
use super::rules::Rules;
use crate::opening::Result;
use crate::remote::outline::{Outline, Row};
use crate::terminal::counted;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;
use streamlog::{
    Counters, Idempotency, Name, PendingEntry, Refs, Retention, Start, Store, Stream, StreamId,
    Timestamp, Trim,
};

/// The stream was deleted, or expired.
#[derive(Debug, thiserror::Error)]
#[error("it was deleted while it was copied, and is left out")]
pub struct Gone;

/// Where an import writes, and what it writes there beside the source's state.
pub struct Target<'a> {
    pub store: &'a Store,
    pub ledger: Ledger,
    pub provenance: Provenance,
    /// For streams that have no rule at the source.
    pub retention: Option<Retention>,
}

/// A copy that an earlier run made.
pub struct Earlier {
    pub fingerprint: Fingerprint,
    pub last_id: StreamId,
    /// Whether it is known to be from another process, which may have other entries anywhere.
    pub needs_comparing: bool,
    pub is_changed: bool,
}

#[derive(Default)]
pub struct Imported {
    /// Whether an earlier run's copy needed no change.
    pub was_current: bool,
    pub added: u64,
    pub removed: u64,
    pub was_in_use: bool,
    pub has_retention: bool,
    /// As in [`Rules`].
    pub missing: Vec<String>,
    pub remarks: Vec<String>,
}

pub struct Job {
    pub key: Name,
    /// What it takes in the source's memory.
    pub bytes: Option<u64>,
    /// From before all else is read. So in a stream that is in use, an entry may be delivered
    /// again, but none is passed over.
    pub outline: Outline,
    /// A draft, or the earlier copy.
    pub stream: Stream,
    pub earlier: Option<Earlier>,
    pub added: u64,
    /// The entries that the source has deleted, other than from its start.
    pub deleted: BTreeSet<StreamId>,
    /// For each group of the outline.
    pub pending: Vec<Vec<PendingEntry>>,
    pub rules: Option<Rules>,
}

impl Job {
    pub fn new(
        key: Name,
        bytes: Option<u64>,
        outline: Outline,
        stream: Stream,
        earlier: Option<Earlier>,
    ) -> Self {
        Self {
            key,
            bytes,
            outline,
            stream,
            earlier,
            added: 0,
            deleted: BTreeSet::new(),
            pending: Vec::new(),
            rules: None,
        }
    }

    pub fn pager(&self, ids: RangeInclusive<StreamId>) -> Pager {
        Pager::new(&self.key, ids, self.outline.len, self.bytes)
    }

    /// The IDs that the copy has not been given yet.
    pub fn new_ids(&self) -> Option<RangeInclusive<StreamId>> {
        let first = self
            .earlier
            .as_ref()
            .map_or(Some(StreamId::MIN), |earlier| earlier.last_id.successor());
        Some(first?.max(self.outline.first_entry?.0)..=self.outline.last_id)
    }

    /// The IDs under which both the source and an earlier copy can have entries.
    pub fn shared_ids(&self) -> Option<RangeInclusive<StreamId>> {
        Some(self.outline.first_entry?.0..=self.earlier.as_ref()?.last_id)
            .filter(|ids| !ids.is_empty())
    }

    /// How many more deletions the lengths show, once the new entries are here.
    pub fn unexplained(&self) -> Result<u64> {
        let Some(ids) = self.shared_ids() else { return Ok(0) };
        let own = self.stream.range(*ids.start()..)?.remaining()?;
        Ok(own.saturating_sub(self.outline.len).saturating_sub(self.deleted.len() as u64))
    }

    pub fn append(&mut self, target: &mut Target<'_>, rows: &[Row]) -> Result<()> {
        let append =
            || self.stream.append_many_with_ids(rows.iter().map(|row| (row.id, row.fields())));
        match &mut self.earlier {
            None => _ = append()?,
            Some(earlier) => target.store.try_transaction(|| -> Result<()> {
                append()?;
                earlier.is_changed = true;
                let copy = earlier.fingerprint.after_append(&self.stream)?;
                Ok(target.ledger.record(copy.whole, target.provenance)?)
            })?,
        }
        self.added += rows.len() as u64;
        Ok(())
    }

    /// `after` is the outline once all has been read.
    pub fn finish(mut self, target: &mut Target<'_>, mut after: Outline) -> Result<Imported> {
        if after.last_id < self.outline.last_id || after.entries_added < self.outline.entries_added
        {
            // It has been made anew, so what was read may be of two streams.
            return Err(Gone.into());
        }
        after.steady_expiry(self.outline.expires_at);
        // Such keys expire by themselves.
        after.hidden_keys = self.outline.hidden_keys;
        let is_quiet = after == self.outline;
        if !is_quiet {
            // Entries that came after the outline are not in the copy.
            self.pending
                .iter_mut()
                .for_each(|list| list.retain(|entry| entry.id <= self.outline.last_id));
        }
        target.store.try_transaction(|| {
            for group in self.stream.groups()? {
                self.stream.group(&group.name).delete()?;
            }
            let removed = self.remove_entries()?;
            let has_all_entries = self.stream.len()? == self.outline.len;
            if is_quiet && !has_all_entries && self.earlier.is_some() {
                return Err(OTHER_ENTRIES.into());
            }
            let has_all_pending = self.restore_groups()?;
            let has_retention = self.restore_settings(target.retention)?;
            let copy = if self.earlier.is_some() {
                self.stream.clone()
            } else {
                self.stream.rename(&self.key)?
            };
            self.outline.expires_at.map_or_else(|| copy.persist(), |at| copy.expire_at(at))?;
            if !copy.exists()? {
                return Err(Gone.into());
            }
            let digest = Fingerprint::of(&copy)?.whole;
            target.ledger.record(digest, target.provenance)?;
            let Rules { missing, mut remarks, .. } = self.rules.take().unwrap_or_default();
            remarks.extend(
                (after.hidden_keys > 0).then(|| counted(after.hidden_keys, "idempotency key")),
            );
            Ok(Imported {
                was_current: self.earlier.as_ref().is_some_and(|earlier| {
                    !earlier.is_changed && earlier.fingerprint.whole == digest
                }),
                added: self.added,
                removed,
                was_in_use: !(is_quiet && has_all_entries && has_all_pending),
                has_retention,
                missing,
                remarks,
            })
        })
    }

    /// The stream must have no groups.
    fn remove_entries(&self) -> Result<u64> {
        let stream = &self.stream;
        let trim =
            self.outline.first_entry.map_or(Trim::max_len(0), |(first, _)| Trim::min_id(first));
        let trimmed = stream.trim(trim)?;
        let was_trim =
            self.outline.entries_added.is_some() && self.outline.max_deleted_id == StreamId::MIN;
        let Some(end) = self.deleted.last().and_then(|id| id.successor()).filter(|_| was_trim)
        else {
            return Ok(trimmed + stream.delete_entries(&self.deleted)?);
        };
        // A delete would raise the max-deleted ID for good. So trim as the source has done, past the
        // entries that a group holds.
        let group = stream.create_group("", Start::End)?;
        let mut kept = Vec::new();
        for entry in stream.range(..end)? {
            kept.extend(Some(entry?.id()).filter(|id| !self.deleted.contains(id)));
        }
        group.restore_pending(
            kept.into_iter().map(|id| PendingEntry::new(id, None, Timestamp::default(), 0)),
        )?;
        let deleted = stream.trim(Trim::min_id(end).refs(Refs::Acked))?;
        group.delete()?;
        Ok(trimmed + deleted)
    }

    /// With the counters. Tells whether each group has as many pending entries as its outline.
    fn restore_groups(&mut self) -> Result<bool> {
        let (stream, outline, mut has_all) = (&self.stream, &self.outline, true);

        // Entries-read is capped at entries-added, which Redis can have below it.
        let counters = Counters::new(outline.last_id).max_deleted_id(outline.max_deleted_id);
        stream.set_counters(counters.entries_added(u64::MAX))?;
        for (own, pending) in outline.groups.iter().zip(self.pending.drain(..)) {
            let start = Start::After(own.cursor);
            let group = stream.create_group(
                &own.name,
                own.entries_read.map_or(start.into(), |read| start.entries_read(read)),
            )?;
            for consumer in &own.consumers {
                group.consumer(&consumer.name).restore(consumer.seen_at, consumer.active_at)?;
            }
            has_all &= pending.len() as u64 == own.pending;
            group.restore_pending(pending)?;
        }
        stream.set_counters(
            counters.entries_added(outline.entries_added.unwrap_or(0).max(stream.len()?)),
        )?;
        Ok(has_all)
    }

    /// Tells whether the copy has a retention rule.
    fn restore_settings(&self, asked_for: Option<Retention>) -> Result<bool> {
        if let Some((seconds, keys)) = self.outline.idempotency {
            let settings = Idempotency::new().duration(Duration::from_secs(seconds));
            self.stream.set_idempotency(settings.max_keys(keys.try_into()?))?;
        }
        let retention = match &self.rules {
            Some(rules) => rules.apply(&self.stream).map(|()| rules.retention.or(asked_for))?,
            // Redis has no say in it, so the rule that an earlier run gave stays.
            None => asked_for.or(self.stream.retention()?),
        };
        self.stream.set_retention(retention)?;
        Ok(retention.is_some())
    }
}

//! Copies one stream. It is built under another name, so that under its own it is whole or absent.

use super::ledger::{Digest, Ledger};
use super::outline::{GroupOutline, Outline};
use super::source::{Row, Source};
use crate::opening::Result;
use indicatif::ProgressBar;
use std::ops::Bound;
use std::time::Duration;
use streamlog::{Counters, Idempotency, Name, PendingFilter, Start, Store, Stream, StreamId};

const DRAFT: &str = "streamlog:import-in-progress";
const TAKEN: &str = "the stream of that name here is from another source, or was made or changed \
                     here; --replace would overwrite it";
/// What a page of entries should hold, going by the largest of the page before.
const PAGE_BYTES: usize = 4 << 20;
/// Sizes cannot be known ahead, so this is what bounds a page when large entries follow small ones.
const PAGE_ENTRIES: usize = 128;

pub enum Verdict {
    Copied {
        entries: u64,
        has_changed: bool,
    },
    /// An earlier run's copy still matches.
    Current,
    Gone,
    Refused(&'static str),
}

pub struct Transfer<'a> {
    pub source: &'a mut Source,
    store: &'a Store,
    draft: Stream,
    ledger: Ledger,
    bar: &'a ProgressBar,
    may_replace: bool,
}

impl<'a> Transfer<'a> {
    pub fn new(
        source: &'a mut Source,
        store: &'a Store,
        ledger: Ledger,
        bar: &'a ProgressBar,
        may_replace: bool,
    ) -> Result<Self> {
        let draft = store.stream(DRAFT);
        draft.delete_stream()?;
        Ok(Self { source, store, draft, ledger, bar, may_replace })
    }

    pub fn stream(&mut self, key: &Name) -> Result<Verdict> {
        if key == self.draft.name() || key.len() > Name::MAX_LEN {
            return Ok(Verdict::Refused("its name is reserved, or longer than 64 KiB; rename it"));
        }
        let target = self.store.stream(key);
        let Some(outline) = self.source.outline(key)? else { return Ok(Verdict::Gone) };
        if target.exists()? {
            match self.ledger.source_of(Digest::of_copy(&target)?) {
                Some(source) if source == Digest::of_source(&outline) => {
                    return Ok(Verdict::Current);
                }
                None if !self.may_replace => return Ok(Verdict::Refused(TAKEN)),
                _ => {}
            }
        }
        let verdict = self.copy(&target, &outline);
        let cleared = self.draft.delete_stream();
        verdict.and_then(|verdict| Ok(cleared.map(|_| verdict)?))
    }

    /// Whether an earlier run made this stream, and the source has it no more.
    pub fn is_left_over(&mut self, name: &Name) -> Result<bool> {
        let stream = self.store.stream(name);
        let is_copy =
            stream.exists()? && self.ledger.source_of(Digest::of_copy(&stream)?).is_some();
        Ok(is_copy && self.source.outline(name)?.is_none())
    }

    /// The cursors are from before the entries and the pending lists are read. So in a stream
    /// that is in use, an entry may be delivered again, but none is passed over.
    fn copy(&mut self, target: &Stream, outline: &Outline) -> Result<Verdict> {
        let key = target.name();
        self.bar.reset();
        self.bar.set_length(outline.len);
        self.bar.set_message(format!("of {:.30}", crate::escape::name(key)));
        self.draft.create()?;
        let entries = self.copy_entries(key, outline.last_id)?;
        // Entries-read is capped at entries-added, which Redis can have below it.
        let counters = Counters::new(outline.last_id).max_deleted_id(outline.max_deleted_id);
        self.draft.set_counters(counters.entries_added(u64::MAX))?;
        let mut is_whole = entries == outline.len;
        for group in &outline.groups {
            is_whole &= self.copy_group(key, group)? == group.pending;
        }
        self.draft.set_counters(counters.entries_added(outline.entries_added.max(entries)))?;
        if let Some((seconds, keys)) = outline.idempotency {
            let settings = Idempotency::new().duration(Duration::from_secs(seconds)).max_keys(keys);
            self.draft.set_idempotency(settings)?;
        }
        let Some(after) = self.source.outline(key)? else { return Ok(Verdict::Gone) };
        let has_changed = !is_whole || after != *outline;
        for group in outline.groups.iter().filter(|_| has_changed) {
            // Entries that came after the outline are not in the copy.
            let later =
                PendingFilter::new().range((Bound::Excluded(outline.last_id), Bound::Unbounded));
            let group = self.draft.group(&group.name);
            group.ack(group.pending(later)?.iter().map(|entry| entry.id))?;
        }
        self.store.try_transaction(|| -> Result<()> {
            self.draft.rename(key)?;
            outline.expires_at.map(|at| target.expire_at(at)).transpose()?;
            if target.exists()? {
                self.ledger.record(
                    Digest::of_copy(target)?,
                    (!has_changed).then(|| Digest::of_source(outline)),
                )?;
            }
            Ok(())
        })?;
        Ok(Verdict::Copied { entries, has_changed })
    }

    fn copy_entries(&mut self, key: &Name, last: StreamId) -> Result<u64> {
        let (mut after, mut count, mut copied) = (StreamId::MIN, 4, 0);
        while after < last {
            let rows = self.source.entries(key, (after, last), count)?;
            let Some((end, _)) = rows.last() else { break };
            let size = |(_, words): &Row| words.iter().map(|word| word.len() + 32).sum::<usize>();
            let largest = rows.iter().map(size).max().unwrap_or(0).max(1);
            (after, count) = (*end, (PAGE_BYTES / largest).clamp(1, PAGE_ENTRIES.min(count * 8)));
            for some in rows.chunks(count) {
                let entries = some.iter().map(|(id, words)| {
                    (*id, words.as_chunks().0.iter().map(|[name, value]| (name, value)))
                });
                copied += self.draft.append_many_with_ids(entries)?.len() as u64;
            }
            self.bar.set_position(copied);
        }
        Ok(copied)
    }

    /// Tells how many pending entries it found.
    fn copy_group(&mut self, key: &Name, outline: &GroupOutline) -> Result<u64> {
        let start = Start::After(outline.cursor);
        let cursor = outline.entries_read.map_or(start.into(), |read| start.entries_read(read));
        let group = self.draft.create_group(&outline.name, cursor)?;
        for consumer in &outline.consumers {
            group.consumer(&consumer.name).restore(consumer.seen_at, consumer.active_at)?;
        }
        let mut next = Some(StreamId::MIN).filter(|_| outline.pending > 0);
        while let Some(first) = next {
            let page = self.source.pending(key, &outline.name, first)?;
            next = page.last().and_then(|entry| entry.id.successor()).filter(|&next| next > first);
            group.restore_pending(page)?;
        }
        Ok(group.pending_summary()?.count)
    }
}

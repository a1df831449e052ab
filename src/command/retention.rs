//! A stream's retention rule. What it removes is planned on a snapshot, since that reads the disk.

use super::txn::Txn;
use crate::format::effect::Effect;
use crate::state::finder::Finder;
use crate::state::place::Entries;
use crate::state::stream::Stream;
use crate::types::id::IdSpan;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::time::millis;
use crate::types::{Error, Name, Result, Retention, StreamId, Timestamp};
use std::collections::BTreeSet;

pub(crate) fn set(txn: &Txn<'_>, name: &Name, rule: Option<Retention>) -> Result<()> {
    rule.iter().try_for_each(Retention::check)?;
    txn.emit(txn.existing(name)?.no, &Effect::SetRetention(rule));
    Ok(())
}

pub(crate) struct Plan {
    stream: StreamNo,
    rule: Option<Retention>,
    /// The entries below this go.
    pub cut: Ordinal,
    /// Where the limits alone would cut.
    limit: Ordinal,
    /// With `acked`: the IDs that go, and the pending IDs among them, whose entries had gone already.
    unreferenced: Option<(IdSpan, BTreeSet<StreamId>)>,
    /// When time alone will remove more.
    pub due: Option<Timestamp>,
    /// What kept a limit from being checked. The others hold all the same.
    pub damage: Option<Error>,
}

impl Plan {
    /// `cut_at_size` tells from which ordinal on the live entries fit into so many bytes.
    pub fn new(
        (stream, rule): (&Stream, Retention),
        entries: Entries<'_>,
        cut_at_size: impl FnOnce(u64) -> Result<Ordinal>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut plan = Self::empty(stream);
        let (live, mut finder) = (&stream.live, Finder::new(entries));
        let age = rule.max_age.map(millis);
        let by_len = rule.max_len.map(|len| {
            Ok(live.nth(Ordinal(0), live.len().saturating_sub(len)).unwrap_or(live.end()))
        });
        let by_age =
            age.map(|age| finder.before(StreamId::new(now.as_millis().saturating_sub(age), 0)));
        let by_size = rule.max_bytes.map(cut_at_size);
        for cut in [by_len, by_age, by_size].into_iter().flatten() {
            plan.cut = plan.survive(cut)?.unwrap_or_default().max(plan.cut);
        }
        plan.limit = plan.cut;
        if rule.acked {
            let held = plan.hold_back(stream, &mut finder);
            plan.cut = plan.survive(held)?.unwrap_or_default();
        }
        plan.cut = live.previous(plan.cut).map_or(Ordinal(0), |last| last + 1);
        if let (Some(age), Some(oldest)) = (age, live.next(plan.cut)) {
            let expiry = plan.survive(finder.id_at(oldest))?.map(|id| id.ms().saturating_add(age));
            // One that is too old already waits for a group, which changes the stream.
            let expiry = expiry.filter(|&expiry| expiry >= now.as_millis());
            plan.due = expiry.and_then(|ms| ms.checked_add(1)).map(Timestamp::from_millis);
        }
        Ok(plan)
    }

    /// Removes what is below `cut`, whatever the stream's limits, but for what an `acked` rule holds.
    pub fn evicting(stream: &Stream, entries: Entries<'_>, cut: Ordinal) -> Result<Self> {
        let mut plan = Self { cut, ..Self::empty(stream) };
        if plan.rule.is_some_and(|rule| rule.acked) {
            let held = plan.hold_back(stream, &mut Finder::new(entries));
            plan.cut = plan.survive(held)?.unwrap_or_default();
        }
        Ok(plan)
    }

    fn empty(stream: &Stream) -> Self {
        Self {
            stream: stream.no,
            rule: stream.retention(),
            cut: Ordinal(0),
            limit: Ordinal(0),
            unreferenced: None,
            due: None,
            damage: None,
        }
    }

    fn survive<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(damage @ Error::Corrupt { .. }) => self.damage = Some(damage),
            result => return result.map(Some),
        }
        Ok(None)
    }

    /// Lowers the cut to the first entry that a group still refers to.
    fn hold_back(&mut self, stream: &Stream, finder: &mut Finder<'_>) -> Result<Ordinal> {
        let (live, mut cut) = (&stream.live, self.cut);
        if !live.any_in(Ordinal(0)..cut) {
            return Ok(cut);
        }
        let first = finder.first_id()?;
        let slowest = stream.groups.slowest_cursor().unwrap_or(StreamId::MAX);
        cut = cut.min(finder.after(slowest)?);
        for (_, group) in stream.groups.referring_through(slowest) {
            for id in group.references(IdSpan::of(first..)) {
                let (ordinal, is_live) = finder.locate(id)?;
                if is_live || ordinal >= cut {
                    cut = cut.min(ordinal);
                    break;
                }
            }
        }
        if let Some(last) = live.previous(cut) {
            let span = IdSpan::of(first..=finder.id_at(last)?);
            self.unreferenced = Some((span, pending_in(stream, span)));
        }
        Ok(cut)
    }

    /// Removes what is over the limits and acknowledged, also behind an entry that is still pending.
    pub fn carry_out_past_pending(&self, txn: &Txn<'_>) -> Result<u64> {
        let stream = txn.numbered(self.stream).filter(|stream| stream.retention() == self.rule);
        stream.map_or(Ok(0), |stream| super::trim::trim_unreferenced(txn, stream, self.limit))
    }

    pub fn removes_some(&self) -> bool {
        self.cut > Ordinal(0)
    }

    /// Does nothing if the stream has changed in a way that matters. It is then planned again.
    /// Returns how many entries it removes.
    pub fn carry_out(&self, txn: &Txn<'_>) -> Result<u64> {
        let Some(stream) = txn.numbered(self.stream) else { return Ok(0) };
        let is_unreferenced = self.unreferenced.as_ref().is_none_or(|(span, pending)| {
            stream.groups.slowest_cursor().is_none_or(|cursor| cursor >= span.last)
                && pending_in(stream, *span) == *pending
        });
        match is_unreferenced && stream.retention() == self.rule {
            true if self.unreferenced.is_some() => {
                Ok(super::trim::remove(txn, stream.no, &stream.live, &[Ordinal(0)..self.cut]))
            }
            true => super::trim::remove_below(txn, stream, self.cut),
            false => Ok(0),
        }
    }
}

fn pending_in(stream: &Stream, span: IdSpan) -> BTreeSet<StreamId> {
    let groups = stream.groups.referring_through(span.last);
    groups.flat_map(move |(_, group)| group.references(span)).collect()
}

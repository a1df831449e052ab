//! The one way in which effects change the state, for live commits and for recovery alike.

use super::catalog::State;
use super::group::Group;
use super::held::Held;
use super::live::Live;
use super::rule_index::{Change, RulePart};
use super::stream::Stream;
use crate::format::codec::Reader;
use crate::format::effect::Effect;
use crate::format::entry_list::{EntryList, NewEntries};
use crate::format::group_effect::GroupEffect;
use crate::types::numbers::{Ordinal, Seq, StreamNo};
use crate::types::{Name, Pattern, StreamId};
use std::sync::Arc;

/// What an effect means for those who wait on a stream's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    /// New entries.
    Entries,
    /// The stream was deleted or renamed.
    Replaced,
    /// The stream was created, lost entries, or had its expiry time changed.
    Content,
    /// A group was destroyed.
    Groups,
    /// A consumer was deleted.
    Consumers,
    /// A pending entry lost its owner, or a group was resumed or got another rule.
    Released,
    /// An entry became pending or changed hands, or a cursor moved.
    Pending,
    /// This group has a delivery rule or parked entries, and what it delivers next may have changed.
    Ruled(Name),
}

impl Touch {
    /// What has become of a name's entries, where the effects are not known.
    pub fn between(before: Option<&Stream>, after: Option<&Stream>) -> Option<Self> {
        let key =
            |stream: &Stream| (stream.no, stream.live.end(), stream.len(), stream.expires_at());
        (before.map(key) != after.map(key)).then_some(Self::Replaced)
    }

    fn of(effect: &Effect<'_>) -> Option<Self> {
        match effect {
            Effect::Append { .. } => Some(Self::Entries),
            Effect::Remove { .. } | Effect::SetExpiry { .. } => Some(Self::Content),
            Effect::Group(_, GroupEffect::Destroy) => Some(Self::Groups),
            Effect::Group(_, GroupEffect::DeleteConsumer { .. }) => Some(Self::Consumers),
            Effect::Group(
                _,
                GroupEffect::Assign { owner: None, .. }
                | GroupEffect::SetPaused(false)
                | GroupEffect::SetDelivery(_),
            ) => Some(Self::Released),
            Effect::Group(_, GroupEffect::Assign { .. } | GroupEffect::SetCursor { .. }) => {
                Some(Self::Pending)
            }
            _ => None,
        }
    }

    /// `stream` is as it was before the effect.
    #[inline]
    fn of_ruled(stream: &Stream, effect: &Effect<'_>) -> Option<Self> {
        let Effect::Group(name, effect) = effect else { return None };
        let is_ruled = match effect {
            GroupEffect::Park(_) => true,
            GroupEffect::SetConsumer { .. } => false,
            _ => {
                stream.has_had_rules()
                    && stream.groups.get(*name).is_some_and(|group| group.is_ruled())
            }
        };
        is_ruled.then(|| Self::Ruled(Name::new(name)))
    }
}

/// Keeps up with what [`State::apply`] does. It is what decides where entries lie.
pub(crate) trait Observer {
    /// Stores all of `entries`, which `live` does not have yet.
    fn append(&mut self, stream: StreamNo, live: &Live, entries: &mut NewEntries<'_>);

    /// Some of the stream's entries are no longer live.
    fn removed(&mut self, stream: StreamNo);

    fn deleted(&mut self, stream: StreamNo);

    /// A stream that has or had a retention rule has changed.
    fn needs_retention(&mut self, stream: StreamNo);
}

impl State {
    /// Applies encoded effects as part of commit `seq`, and tells `touched` of each.
    ///
    /// `None` means that an effect is malformed or does not fit, and leaves the state unusable.
    pub fn apply(
        &mut self,
        effects: &[u8],
        seq: Seq,
        observer: &mut dyn Observer,
        touched: &mut dyn FnMut(&Name, Touch),
    ) -> Option<()> {
        debug_assert!(seq >= self.seq, "commits are applied in order");
        let mut reader = Reader(effects);
        while !reader.is_empty() {
            self.seq = seq;
            let (left, (no, effect)) = (reader.0.len(), Effect::decode(&mut reader)?);
            self.metadata_bytes += effect.metadata_bytes((left - reader.0.len()) as u64);
            let part = RulePart::of(&effect);
            part.into_iter().for_each(|part| self.reindex(no, part, Change::Remove));
            self.apply_one(no, effect, observer, touched)?;
            part.into_iter().for_each(|part| self.reindex(no, part, Change::Add));
        }
        Some(())
    }

    fn apply_one(
        &mut self,
        no: StreamNo,
        effect: Effect<'_>,
        observer: &mut dyn Observer,
        touched: &mut dyn FnMut(&Name, Touch),
    ) -> Option<()> {
        let changed_at = self.seq;
        match effect {
            Effect::Create { name } => {
                (no >= self.next_stream).then_some(())?;
                self.next_stream = no + 1;
                let name = Name::new(name);
                touched(&name, Touch::Content);
                self.insert(Stream { changed_at, ..Stream::new(no, name) })
            }
            Effect::CreateSchedule { owner } => {
                (no >= self.next_stream && !self.get(owner)?.is_hidden()).then_some(())?;
                self.next_stream = no + 1;
                self.insert(Stream { changed_at, ..Stream::for_schedule(no, owner) })
            }
            Effect::Delete => {
                let stream = self.remove(no)?;
                touched(&stream.name, Touch::Replaced);
                observer.deleted(no);
                if stream.retention().is_some() {
                    observer.needs_retention(no);
                }
                Some(())
            }
            Effect::Rename { name } => {
                let (stream, name) = (self.remove(no)?, Name::new(name));
                touched(&stream.name, Touch::Replaced);
                touched(&name, Touch::Replaced);
                self.insert(Stream { name, changed_at, ..Arc::unwrap_or_clone(stream) })
            }
            effect => self.edit(no, |stream| {
                stream.changed_at = changed_at;
                if let Some(touch) = Touch::of(&effect) {
                    touched(&stream.name, touch);
                }
                if let Some(touch) = Touch::of_ruled(stream, &effect) {
                    touched(&stream.name, touch);
                }
                if matches!(effect, Effect::Remove { .. }) {
                    observer.removed(no);
                }
                if stream.retention().is_some() || matches!(effect, Effect::SetRetention(_)) {
                    observer.needs_retention(no);
                }
                stream.apply(effect, |live, entries| observer.append(no, live, entries))
            })?,
        }
    }
}

impl Stream {
    /// Hands any new entries to `store`. `None` if the effect does not fit.
    pub fn apply(
        &mut self,
        effect: Effect<'_>,
        store: impl FnOnce(&Live, &mut NewEntries<'_>),
    ) -> Option<()> {
        match effect {
            Effect::Create { .. }
            | Effect::CreateSchedule { .. }
            | Effect::Delete
            | Effect::Rename { .. } => return None,
            Effect::SetDue(rows) => {
                let schedule = Arc::make_mut(self.extras_mut().schedule.as_mut()?);
                rows.iter().for_each(|&(token, due)| schedule.set(token, due));
            }
            Effect::Append { first, .. } if first != self.live.end() => return None,
            Effect::Append { entries, .. } => self.append(&entries, store)?,
            Effect::SetExpiry { at } => self.extras_mut().expires_at = at,
            Effect::Remove { runs } => runs.iter().for_each(|run| self.live.remove(run.clone())),
            Effect::SetCounters(counters) => self.counters = counters,
            Effect::Group(name, effect) => {
                self.follow(name, &effect);
                self.groups.apply(name, effect, self.trims())?;
            }
            Effect::SetFeed(pattern) => {
                self.extras_mut().feed = pattern.map(Pattern::new).map(Arc::new)
            }
            Effect::SetTrimmed(total) => self.extras_mut().trims.total = total,
            Effect::Keys(effect) => self.keys.apply(effect)?,
            Effect::SetRetention(rule) => self.extras_mut().retention = rule.map(Arc::new),
        }
        Some(())
    }

    /// Keeps what is derived from the groups true through a change that is about to be made to one.
    fn follow(&mut self, name: &[u8], effect: &GroupEffect<'_>) {
        if let Some(group) = self.held().and_then(|_| self.groups.get(name)).cloned() {
            Held::follow(&mut self.extras_mut().held, &group, effect);
        }
        match effect {
            GroupEffect::SetDelivery(_) | GroupEffect::Park(_) => {
                self.extras_mut().has_had_rules = true
            }
            GroupEffect::SetMissed { overtaken_at: Some(_), .. } => {
                self.extras_mut().trims.may_be_missed = true
            }
            GroupEffect::SetCursor { cursor, .. } if self.trims().read_below > Ordinal(0) => {
                let goes_on = |group: &Arc<Group>| {
                    group.cursor <= *cursor && group.missed.overtaken_at.is_none()
                };
                if !self.groups.get(name).is_some_and(goes_on) {
                    self.extras_mut().trims.read_below = Ordinal(0);
                }
            }
            _ => {}
        }
    }

    fn append(
        &mut self,
        list: &EntryList<'_>,
        store: impl FnOnce(&Live, &mut NewEntries<'_>),
    ) -> Option<()> {
        let mut entries = NewEntries::new(list, self.counters.last_id);
        store(&self.live, &mut entries);
        let (count, last_id) = entries.given();
        self.count_appended(count, last_id);
        entries.is_finished().then_some(())
    }

    #[inline]
    pub fn count_appended(&mut self, count: u64, last_id: StreamId) {
        self.live.extend(count);
        self.counters.last_id = last_id;
        self.counters.added = self.counters.added.saturating_add(count);
    }
}

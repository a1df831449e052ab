//! The one way in which effects change the state, for live commits and for recovery alike.

use super::State;
use super::stream::Stream;
use crate::format::bodies::BodyReader;
use crate::format::codec::Reader;
use crate::format::effect::{Effect, GroupEffect};
use crate::format::segment::Segment;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Name, StreamId};
use std::sync::Arc;

/// What an effect means for those who wait on a stream's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    /// New entries, or the stream was deleted or renamed.
    Entries,
    /// The stream was created, lost entries, or had its expiry time changed.
    Content,
    /// A group was destroyed, or released an entry.
    Groups,
    /// An entry became pending, or changed hands.
    Pending,
}

impl Touch {
    fn of(effect: &Effect<'_>) -> Option<Self> {
        match effect {
            Effect::Append { .. } => Some(Self::Entries),
            Effect::Remove { .. } | Effect::SetExpiry { .. } => Some(Self::Content),
            Effect::Group(_, GroupEffect::Destroy | GroupEffect::Assign { owner: None, .. }) => {
                Some(Self::Groups)
            }
            Effect::Group(_, GroupEffect::Assign { .. }) => Some(Self::Pending),
            _ => None,
        }
    }
}

impl State {
    /// Applies encoded effects as part of commit `seq`, and tells `touched` of each.
    ///
    /// `None` means that an effect is malformed or does not fit, and leaves the state unusable.
    pub fn apply(
        &mut self,
        effects: &[u8],
        seq: Seq,
        touched: &mut dyn FnMut(&Name, Touch),
    ) -> Option<()> {
        let mut reader = Reader(effects);
        while !reader.is_empty() {
            self.seq = seq;
            let (no, effect) = Effect::decode(&mut reader)?;
            self.apply_one(no, effect, touched)?;
        }
        Some(())
    }

    fn apply_one(
        &mut self,
        no: StreamNo,
        effect: Effect<'_>,
        touched: &mut dyn FnMut(&Name, Touch),
    ) -> Option<()> {
        let (changed_at, block_size) = (self.seq, self.block_size);
        match effect {
            Effect::Create { name } => {
                (no >= self.next_stream).then_some(())?;
                self.next_stream = no + 1;
                let name = Name::new(name);
                touched(&name, Touch::Content);
                self.insert(Stream { changed_at, ..Stream::new(no, name) })
            }
            Effect::Delete => {
                let stream = self.remove(no)?;
                touched(&stream.name, Touch::Entries);
                self.retire(stream.log.segments());
                Some(())
            }
            Effect::Rename { name } => {
                let (stream, name) = (self.remove(no)?, Name::new(name));
                touched(&stream.name, Touch::Entries);
                touched(&name, Touch::Entries);
                self.insert(Stream { name, changed_at, ..Arc::unwrap_or_clone(stream) })
            }
            effect => {
                if matches!(effect, Effect::Remove { .. }) {
                    self.mark_needs_flush(no);
                    if !self.needs_compaction.contains(&no) {
                        self.needs_compaction.insert(no);
                    }
                }
                let is_rule = matches!(effect, Effect::SetRetention(_));
                let (dropped, has_rule) = self.edit(no, |stream| {
                    stream.changed_at = changed_at;
                    if let Some(touch) = Touch::of(&effect) {
                        touched(&stream.name, touch);
                    }
                    Some((stream.apply(effect, block_size)?, stream.retention.is_some()))
                })??;
                if (has_rule || is_rule) && !self.needs_retention.contains(&no) {
                    self.needs_retention.insert(no);
                }
                self.retire(&dropped);
                Some(())
            }
        }
    }
}

impl Stream {
    /// Returns the segments that the effect dropped, or `None` if it does not fit.
    pub fn apply(&mut self, effect: Effect<'_>, block_size: usize) -> Option<Vec<Segment>> {
        match effect {
            Effect::Create { .. } | Effect::Delete | Effect::Rename { .. } => return None,
            Effect::Append { first, .. } if first != self.log.live.end() => return None,
            Effect::Append { ids, bodies, .. } => return self.append(&ids, bodies, block_size),
            Effect::SetExpiry { at } => self.expires_at = at,
            Effect::Remove { runs } => {
                runs.iter().for_each(|run| self.log.live.remove(run.clone()))
            }
            Effect::SetCounters(counters) => self.counters = counters,
            Effect::Group(name, GroupEffect::Destroy) => drop(self.groups.remove(name)?),
            Effect::Group(name, effect) => {
                if matches!(effect, GroupEffect::SetCursor { .. })
                    && !self.groups.contains_key(name)
                {
                    self.groups.insert(Name::new(name), Arc::default());
                }
                Arc::make_mut(self.groups.get_mut(name)?).apply(effect)?;
            }
            Effect::Keys(effect) => self.keys.apply(effect)?,
            Effect::SetRetention(rule) => self.retention = rule.map(Arc::new),
        }
        Some(Vec::new())
    }

    fn append(
        &mut self,
        ids: &[StreamId],
        bodies: &[u8],
        block_size: usize,
    ) -> Option<Vec<Segment>> {
        let (mut bodies, before) = (BodyReader::new(bodies), self.log.live.end());
        let last_id = &mut self.counters.last_id;
        let entries = ids.iter().map_while(|&id| {
            let (body, size) = bodies.read().filter(|_| id > *last_id)?;
            *last_id = id;
            Some((id, body, size))
        });
        let dropped = self.log.extend(entries.fuse(), block_size);
        let added = self.log.live.end() - before;
        self.counters.added = self.counters.added.saturating_add(added);
        (added == ids.len() as u64 && bodies.is_empty()).then_some(dropped)
    }
}

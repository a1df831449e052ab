//! A stream's groups. Those that may refer to an entry are found without looking at all of many.

use super::group::{Consumer, Group};
use super::missed::Trims;
use crate::format::group_effect::GroupEffect;
use crate::types::id::IdSpan;
use crate::types::{Name, StreamId};
use imbl::{OrdMap, OrdSet};
use std::ops::Deref;
use std::sync::Arc;

/// Up to this many groups are looked through faster than an index is kept.
const FEW: usize = 16;

/// What a group is indexed by: its cursor, and the oldest ID that it refers to.
type Position = (StreamId, Option<StreamId>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Groups {
    by_name: OrdMap<Name, Arc<Group>>,
    /// Kept from the moment that there are more than a few.
    index: Option<Arc<GroupIndex>>,
}

#[derive(Clone, Debug, Default)]
struct GroupIndex {
    by_cursor: OrdSet<(StreamId, Name)>,
    by_first_reference: OrdSet<(StreamId, Name)>,
}

impl GroupIndex {
    fn update(&mut self, name: &Name, from: Option<Position>, to: Option<Position>) {
        let ((old_cursor, old_pending), (cursor, pending)) = (from.unzip(), to.unzip());
        for (set, from, to) in [
            (&mut self.by_cursor, old_cursor, cursor),
            (&mut self.by_first_reference, old_pending.flatten(), pending.flatten()),
        ] {
            if from != to {
                from.and_then(|id| set.remove(&(id, name.clone())));
                set.extend(to.map(|id| (id, name.clone())));
            }
        }
    }
}

impl Group {
    fn position(&self) -> Position {
        (self.cursor, self.first_reference())
    }
}

impl Deref for Groups {
    type Target = OrdMap<Name, Arc<Group>>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl Groups {
    /// `None` if the effect does not fit.
    pub(super) fn apply(
        &mut self,
        name: &[u8],
        effect: GroupEffect<'_>,
        trims: Trims,
    ) -> Option<()> {
        let position = |groups: &Self| {
            groups.index.as_ref().and_then(|_| groups.get(name)).map(|group| group.position())
        };
        let before = position(self);
        match effect {
            GroupEffect::Destroy => drop(self.by_name.remove(name)?),
            effect => {
                if matches!(effect, GroupEffect::SetCursor { .. }) && !self.contains_key(name) {
                    self.by_name.insert(Name::new(name), Arc::default());
                }
                Arc::make_mut(self.by_name.get_mut(name)?).apply(effect, trims)?;
            }
        }
        let after = position(self);
        if let Some(index) = self.index.as_mut().filter(|_| before != after) {
            Arc::make_mut(index).update(&Name::new(name), before, after);
        } else if self.index.is_none() && self.len() > FEW {
            let mut index = GroupIndex::default();
            self.iter().for_each(|(name, group)| index.update(name, None, Some(group.position())));
            self.index = Some(Arc::new(index));
        }
        Some(())
    }

    pub fn consumer_mut(&mut self, group: &[u8], name: &[u8]) -> Option<&mut Consumer> {
        Arc::make_mut(self.by_name.get_mut(group)?).consumers.get_mut(name)
    }

    /// The cursor of the group that is furthest behind.
    pub fn slowest_cursor(&self) -> Option<StreamId> {
        match self.index.as_ref() {
            Some(index) => index.by_cursor.get_min().map(|(cursor, _)| *cursor),
            None => self.values().map(|group| group.cursor).min(),
        }
    }

    /// The groups that refer to `last` or a lower ID.
    pub fn referring_through(&self, last: StreamId) -> impl Iterator<Item = (&Name, &Group)> {
        let indexed = self.index.as_ref().map(|index| {
            let reached = index.by_first_reference.iter().take_while(move |(id, _)| *id <= last);
            reached.filter_map(|(_, name)| self.get_key_value(name))
        });
        let few = indexed.is_none().then(|| {
            let is_reached =
                move |group: &Group| group.first_reference().is_some_and(|id| id <= last);
            self.iter().filter(move |(_, group)| is_reached(group))
        });
        let groups = indexed.into_iter().flatten().chain(few.into_iter().flatten());
        groups.map(|(name, group)| (name, &**group))
    }

    pub fn has_references(&self) -> bool {
        self.referring_through(StreamId::MAX).next().is_some()
    }

    /// The groups in which `id` is pending or parked.
    pub fn referring_to(&self, id: StreamId) -> impl Iterator<Item = &Name> {
        let groups = self.referring_through(id);
        groups.filter(move |(_, group)| group.refers_to(id)).map(|(name, _)| name)
    }

    /// The lowest ID from `from` on that is pending or parked, with a group that has it.
    pub fn first_reference_from(&self, from: StreamId) -> Option<(StreamId, &Group)> {
        let firsts = |last| {
            self.referring_through(last).filter_map(|(_, group)| {
                Some((group.references(IdSpan::of(from..)).next()?, group))
            })
        };
        let any = firsts(StreamId::MAX).next()?;
        let lower = any.0.predecessor().filter(|&id| id >= from).into_iter().flat_map(firsts);
        lower.chain([any]).min_by_key(|(id, _)| *id)
    }
}

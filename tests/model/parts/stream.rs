//! The model of a stream's entries: Redis's rules in the plainest code, sharing none with the store.

use super::group::Group;
use super::op::*;
use std::collections::BTreeMap;
use streamlog::{Deletion, NewId, Refs, Retention, StreamId};

#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    pub entries: BTreeMap<StreamId, Fields>,
    pub last: StreamId,
    pub added: u64,
    pub max_deleted: StreamId,
    pub expires_at: Option<u64>,
    pub groups: BTreeMap<Key, Group>,
    /// Each producer's keys, in the order of recording.
    pub keys: BTreeMap<Key, Vec<(String, StreamId)>>,
    pub key_seconds: u64,
    pub max_keys: u32,
    pub keys_added: u64,
    pub duplicates: u64,
    pub retention: Option<Retention>,
    /// Entries ever appended, and where each live one came among them.
    appended: u64,
    positions: BTreeMap<StreamId, u64>,
}

pub fn refuse<T>(why: &str) -> Result<T, String> {
    Err(why.into())
}

impl Stream {
    pub fn new(retention: Option<Retention>) -> Self {
        Self {
            retention,
            entries: BTreeMap::new(),
            last: StreamId::MIN,
            added: 0,
            max_deleted: StreamId::MIN,
            expires_at: None,
            groups: BTreeMap::new(),
            keys: BTreeMap::new(),
            key_seconds: 100,
            max_keys: 100,
            keys_added: 0,
            duplicates: 0,
            appended: 0,
            positions: BTreeMap::new(),
        }
    }

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn first(&self) -> StreamId {
        self.entries.keys().next().copied().unwrap_or_default()
    }

    pub fn show(&self, id: StreamId) -> Option<String> {
        let fields = self.entries.get(&id)?;
        Some(entry_text(id, fields.iter().map(|(name, value)| (&name[..], &value[..]))))
    }

    pub fn ids_after(&self, after: StreamId) -> Vec<StreamId> {
        self.entries.keys().copied().filter(|&id| id > after).collect()
    }

    pub fn add(&mut self, id: NewId, fields: &Fields, now: u64) -> Result<StreamId, String> {
        let last = self.last;
        let id = match id {
            NewId::Exact(StreamId::MIN) => return refuse("ZeroId"),
            _ if last == StreamId::MAX => return refuse("IdsExhausted"),
            NewId::Auto if now > last.ms() => StreamId::new(now, 0),
            NewId::Auto if last.seq() == u64::MAX => StreamId::new(last.ms() + 1, 0),
            NewId::Auto => StreamId::new(last.ms(), last.seq() + 1),
            NewId::InMillisecond(ms) if ms == last.ms() => {
                StreamId::new(ms, last.seq().wrapping_add(1))
            }
            NewId::InMillisecond(ms) => StreamId::new(ms, 0),
            NewId::Exact(id) => id,
            other => unreachable!("{other:?}"),
        };
        if id <= last {
            return refuse("IdTooSmall");
        }
        self.entries.insert(id, fields.clone());
        self.positions.insert(id, self.appended);
        (self.last, self.added, self.appended) = (id, self.added + 1, self.appended + 1);
        Ok(id)
    }

    /// The ID, whether it is a duplicate, and the number trimmed.
    pub fn append(
        &mut self,
        spec: &AppendSpec,
        condition: Result<(), String>,
        now: u64,
    ) -> Result<(StreamId, bool, u64), String> {
        let key = spec.key.map(|(producer, key)| {
            let mut sorted = spec.fields.clone();
            sorted.sort();
            (producer, key.map_or(format!("{sorted:?}"), String::from))
        });
        if let Some(id) = key.as_ref().and_then(|(producer, key)| self.known(producer, key)) {
            self.duplicates += 1;
            return Ok((id, true, 0));
        }
        condition?;
        let id = self.add(spec.id, &spec.fields, now)?;
        if let Some((producer, key)) = key {
            self.remember(producer, key, id);
        }
        Ok((id, false, spec.trim.map_or(0, |trim| self.trim(trim))))
    }

    pub fn known(&self, producer: &str, key: &str) -> Option<StreamId> {
        self.keys.get(producer)?.iter().find(|(other, _)| other == key).map(|(_, id)| *id)
    }

    pub fn remember(&mut self, producer: Key, key: String, id: StreamId) {
        let keys = self.keys.entry(producer).or_default();
        keys.push((key, id));
        if keys.len() > self.max_keys as usize {
            keys.remove(0);
        }
        self.keys_added += 1;
    }

    /// Keys are swept at the first whole second at which one has expired.
    pub fn expire_keys(&mut self, now: u64) {
        let expiry = |id: StreamId| u128::from(id.ms()) + u128::from(self.key_seconds) * 1000;
        if self.keys.values().any(|keys| expiry(keys[0].1) <= u128::from(now / 1000 * 1000)) {
            for keys in self.keys.values_mut() {
                keys.drain(..keys.iter().take_while(|(_, id)| expiry(*id) <= now.into()).count());
            }
            self.keys.retain(|_, keys| !keys.is_empty());
        }
    }

    pub fn is_referenced(&self, id: StreamId) -> bool {
        self.groups.values().any(|group| id > group.cursor || group.get(id).is_some())
    }

    fn drop_references(&mut self, id: StreamId) {
        self.groups.values_mut().for_each(|group| group.pel.retain(|pending| pending.id != id));
    }

    pub fn remove(&mut self, id: StreamId) -> bool {
        self.positions.remove(&id);
        self.entries.remove(&id).is_some()
    }

    pub fn trim(&mut self, spec: TrimSpec) -> u64 {
        let mut doomed: Vec<_> = self.entries.keys().copied().collect();
        doomed.retain(|&id| spec.refs != Refs::Acked || !self.is_referenced(id));
        match spec.threshold {
            Threshold::MaxLen(len) => doomed.truncate(self.len().saturating_sub(len) as usize),
            Threshold::MinId(min) => doomed.retain(|&id| id < min),
        }
        if spec.approximate && spec.refs == Refs::Keep {
            // It spares the entries in the same hundred as the first survivor.
            let survivor = self.positions.values().nth(doomed.len());
            doomed.retain(|id| survivor.is_none_or(|at| self.positions[id] / 100 < at / 100));
        }
        doomed.truncate(spec.limit.map_or(usize::MAX, |limit| limit as usize));
        for &id in &doomed {
            self.remove(id);
            if spec.refs == Refs::Delete {
                self.drop_references(id);
            }
        }
        doomed.len() as u64
    }

    pub fn enforce_retention(&mut self, now: u64) {
        for id in self.over_limits(now) {
            if self.retention.is_some_and(|rule| rule.acked) && self.is_referenced(id) {
                break;
            }
            self.remove(id);
        }
    }

    /// What a store does that has run out of room.
    pub fn trim_past_pending(&mut self, now: u64) {
        let is_held_up = self.groups.values().any(|group| !group.pel.is_empty());
        if is_held_up && self.retention.is_some_and(|rule| rule.acked) {
            for id in self.over_limits(now) {
                if !self.is_referenced(id) {
                    self.remove(id);
                }
            }
        }
    }

    /// The oldest entries, without which its rule's limits would hold.
    fn over_limits(&self, now: u64) -> Vec<StreamId> {
        let Some(rule) = self.retention else { return Vec::new() };
        let size = |fields: &Fields| fields.iter().map(|(n, v)| (n.len() + v.len()) as u64).sum();
        let (mut bytes, mut len): (u64, _) =
            (self.entries.values().map::<u64, _>(size).sum(), self.len());
        let is_over = |(id, fields): &(&StreamId, &Fields)| {
            let age = u128::from(now.saturating_sub(id.ms()));
            let is_over = rule.max_age.is_some_and(|max| age > max.as_millis())
                || rule.max_bytes.is_some_and(|max| bytes > max)
                || rule.max_len.is_some_and(|max| len > max);
            (bytes, len) = (bytes - size(fields), len - 1);
            is_over
        };
        self.entries.iter().take_while(is_over).map(|(id, _)| *id).collect()
    }

    pub fn delete(&mut self, id: StreamId, refs: Refs, acking: Option<Key>) -> Deletion {
        if acking.is_some_and(|name| self.groups.get_mut(name).and_then(|g| g.take(id)).is_none()) {
            return Deletion::NotFound;
        }
        if refs == Refs::Acked && self.is_referenced(id) {
            return Deletion::StillReferenced;
        }
        if refs == Refs::Delete {
            self.drop_references(id);
        }
        if self.remove(id) {
            self.max_deleted = self.max_deleted.max(id);
        } else if acking.is_none() {
            return Deletion::NotFound;
        }
        Deletion::Deleted
    }

    pub fn set_counters(
        &mut self,
        last: StreamId,
        added: Option<u64>,
        max_deleted: StreamId,
    ) -> Reply {
        if last < self.max_deleted {
            return refuse("Counters(BelowMaxDeleted)");
        }
        if !self.ids_after(last).is_empty() {
            return refuse("Counters(BelowNewestEntry)");
        }
        if added.is_some_and(|added| added < self.len()) {
            return refuse("Counters(FewerThanLength)");
        }
        (self.last, self.added) = (last, added.unwrap_or(self.added));
        if max_deleted != StreamId::MIN {
            self.max_deleted = max_deleted;
        }
        text(())
    }
}

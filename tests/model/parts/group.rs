//! The model of a consumer group.

use super::op::*;
use super::stream::Stream;
use std::collections::{BTreeMap, BTreeSet};
use streamlog::{Fetch, StreamId};

const MAX_COUNT: u64 = i64::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pending {
    pub id: StreamId,
    pub owner: Option<Key>,
    pub time: u64,
    pub count: u64,
}

impl Pending {
    pub fn is_idle(&self, now: u64, min_idle: u64) -> bool {
        self.owner.is_none() || now.saturating_sub(self.time) >= min_idle
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub cursor: StreamId,
    pub entries_read: Option<u64>,
    /// Seen time and active time.
    pub consumers: BTreeMap<Key, (u64, Option<u64>)>,
    /// The consumers whose seen time a crash may set back, since that call gave them nothing.
    pub seen_in_vain: BTreeSet<Key>,
    /// In the order in which each was last set.
    pub pel: Vec<Pending>,
    pub dead_letter: Option<(u64, Key)>,
    /// What the current call has set aside, and the store has yet to append.
    pub letters: Vec<Pending>,
    /// How many letters their target has IDs for, during a call. Others stay pending.
    pub room: u64,
}

/// ID, entry, idle time and earlier deliveries.
pub type Row = (StreamId, Option<String>, u64, u64);

impl Group {
    pub fn get(&self, id: StreamId) -> Option<Pending> {
        self.pel.iter().copied().find(|pending| pending.id == id)
    }

    pub fn take(&mut self, id: StreamId) -> Option<Pending> {
        let at = self.pel.iter().position(|pending| pending.id == id)?;
        Some(self.pel.remove(at))
    }

    fn set(&mut self, id: StreamId, owner: Option<Key>, time: u64, count: u64) {
        self.take(id);
        self.pel.push(Pending { id, owner, time, count: count.min(MAX_COUNT) });
    }

    /// Sets an entry aside if it may not be delivered again.
    fn bury(&mut self, id: StreamId) -> bool {
        let (max, pending) = (self.dead_letter.map(|(max, _)| max), self.get(id));
        let is_dead = max.zip(pending).is_some_and(|(max, pending)| pending.count >= max);
        if is_dead && (self.letters.len() as u64) < self.room {
            self.letters.extend(pending);
            self.take(id);
        }
        is_dead
    }

    pub fn by_id(&self) -> Vec<Pending> {
        let mut pel = self.pel.clone();
        pel.sort_by_key(|pending| pending.id);
        pel
    }

    pub fn in_claim_order(&self) -> Vec<Pending> {
        let mut pel = self.pel.clone();
        pel.sort_by_key(|pending| (pending.owner.is_some(), pending.time));
        pel
    }

    pub fn visit(&mut self, consumer: Key, now: u64, gained: bool) {
        let before = self.consumers.get(&consumer).copied();
        let times = (now, if gained { Some(now) } else { before.and_then(|times| times.1) });
        match self.consumers.insert(consumer, times) {
            Some(before) if before == times => {}
            Some(_) if !gained => _ = self.seen_in_vain.insert(consumer),
            _ => _ = self.seen_in_vain.remove(&consumer),
        }
    }

    fn has_hole(&self, s: &Stream) -> bool {
        s.len() > 0 && s.max_deleted != StreamId::MIN && s.max_deleted >= self.cursor
    }

    pub fn lag(&self, s: &Stream) -> Option<u64> {
        match self.entries_read {
            _ if s.added == 0 || s.len() == 0 => Some(0),
            _ if self.cursor < s.first() && s.max_deleted < s.first() => Some(s.len()),
            Some(read) if !self.has_hole(s) => s.added.checked_sub(read),
            _ => s.added.checked_sub(estimate(s, self.cursor)?),
        }
    }

    pub fn read(&mut self, s: &Stream, read: &GroupRead, fetch: Fetch, now: u64) -> Vec<Row> {
        let (me, mut rows) = (Some(read.consumer), Vec::new());
        let before = self.consumers.get(&read.consumer).copied();
        let again = match (fetch, read.claim) {
            (Fetch::History(after), _) => {
                self.by_id().into_iter().filter(|p| p.owner == me && p.id > after).collect()
            }
            (_, Some(min_idle)) => {
                let claimable =
                    |p: &Pending| p.is_idle(now, min_idle) && s.entries.contains_key(&p.id);
                self.in_claim_order().into_iter().filter(claimable).collect()
            }
            _ => Vec::new(),
        };
        for Pending { id, time, count, .. } in again {
            if rows.len() == read.count || s.entries.contains_key(&id) && self.bury(id) {
                continue;
            }
            rows.push((id, s.show(id), now.saturating_sub(time), count));
            if s.entries.contains_key(&id) {
                self.set(id, me, now, count + 1);
            }
        }
        self.visit(read.consumer, now, fetch == Fetch::New && !rows.is_empty());
        let room = if fetch == Fetch::New { read.count - rows.len() } else { 0 };
        for id in s.ids_after(self.cursor).into_iter().take(room) {
            self.entries_read = match self.entries_read {
                Some(read) if self.cursor >= s.first() && !self.has_hole(s) => Some(read + 1),
                _ => estimate(s, id),
            };
            self.cursor = id;
            rows.push((id, s.show(id), 0, 0));
            if !read.no_ack {
                self.set(id, me, now, 1);
                self.visit(read.consumer, now, true);
            }
        }
        if !rows.is_empty() && before != self.consumers.get(&read.consumer).copied() {
            self.seen_in_vain.remove(&read.consumer);
        }
        rows
    }

    pub fn claim(
        &mut self,
        s: &Stream,
        me: Key,
        ids: &[StreamId],
        spec: ClaimSpec,
        now: u64,
    ) -> Vec<String> {
        self.cursor = self.cursor.max(spec.last_id);
        let asked = spec.time.or(spec.idle.and_then(|idle| now.checked_sub(idle)));
        let time = asked.filter(|&time| time <= now).unwrap_or(now);
        let mut claimed = Vec::new();
        for &id in ids {
            let Some(entry) = s.show(id) else {
                self.take(id);
                continue;
            };
            let count = match self.get(id) {
                Some(pending) if pending.is_idle(now, spec.min_idle) => pending.count,
                None if spec.force => 1,
                _ => continue,
            };
            if !spec.just_id && self.bury(id) {
                continue;
            }
            self.set(
                id,
                Some(me),
                time,
                spec.deliveries.unwrap_or(count + u64::from(!spec.just_id)),
            );
            claimed.push(if spec.just_id { id.to_string() } else { entry });
        }
        self.visit(me, now, !claimed.is_empty());
        claimed
    }

    pub fn auto_claim(
        &mut self,
        s: &Stream,
        me: Key,
        start: StreamId,
        count: usize,
        spec: ClaimSpec,
        now: u64,
    ) -> Reply {
        let mut ids = self.by_id().into_iter().map(|p| p.id).filter(|&id| id >= start);
        let (mut claimed, mut removed) = (Vec::new(), Vec::new());
        self.visit(me, now, false);
        for id in ids.by_ref().take(count * 10) {
            claimed.extend(self.claim(s, me, &[id], spec, now));
            removed.extend(Some(id).filter(|id| !s.entries.contains_key(id)));
            if claimed.len() + removed.len() == count {
                break;
            }
        }
        text((ids.next(), claimed, removed))
    }

    pub fn nack(&mut self, s: &Stream, id: StreamId, mode: NackMode, force: bool) -> bool {
        let forced = (force && s.entries.contains_key(&id)).then_some(0);
        let Some(count) = self.get(id).map(|pending| pending.count).or(forced) else {
            return false;
        };
        let count = match mode {
            NackMode::Silent => count.saturating_sub(1),
            NackMode::Fail => count,
            NackMode::Fatal => MAX_COUNT,
            NackMode::Set(count) => count,
        };
        self.set(id, None, 0, count);
        true
    }
}

fn estimate(s: &Stream, id: StreamId) -> Option<u64> {
    match id {
        _ if s.added == 0 => Some(0),
        _ if s.len() == 0 && id <= s.last => Some(s.added),
        _ if id != StreamId::MIN && id < s.max_deleted => None,
        _ if id == s.last => Some(s.added),
        _ if id > s.last => None,
        _ if s.max_deleted < s.first() && id < s.first() => Some(s.added - s.len()),
        _ if s.max_deleted < s.first() && id == s.first() => Some(s.added - s.len() + 1),
        _ => None,
    }
}

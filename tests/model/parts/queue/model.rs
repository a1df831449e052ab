//! One stream with delivery rules and a schedule, in the plainest terms: every question is a search.

use std::collections::BTreeMap;
use streamlog::{DeliveryRule, StreamId};

pub type Fields = Vec<(&'static str, String)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The owner, and since when.
    Held(&'static str, u64),
    Released,
    /// Until when.
    Parked(u64),
}

#[derive(Clone, Debug)]
pub struct Job {
    pub stage: Stage,
    pub deliveries: u64,
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub cursor: StreamId,
    pub rule: Option<DeliveryRule>,
    pub max_deliveries: u64,
    pub is_paused: bool,
    pub jobs: BTreeMap<StreamId, Job>,
    pub missed: u64,
    pub letters: Vec<(StreamId, Fields)>,
}

#[derive(Clone, Default)]
pub struct Queue {
    pub now: u64,
    pub entries: BTreeMap<StreamId, Fields>,
    /// Every ID that it has had.
    pub history: Vec<StreamId>,
    pub max_deleted: StreamId,
    pub groups: [Group; 2],
    /// In the order of scheduling, with due times and tokens.
    pub scheduled: Vec<(u64, String, Fields)>,
}

fn value<'a>(fields: &'a Fields, name: &streamlog::Name) -> Option<&'a String> {
    fields.iter().find(|(field, _)| name == field).map(|(_, value)| value)
}

impl Job {
    pub fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked(_))
    }
}

impl Group {
    fn key_of(&self, fields: &Fields) -> Option<String> {
        value(fields, self.rule.as_ref()?.order_by.as_ref()?).cloned()
    }

    fn wants(&self, fields: &Fields) -> bool {
        let filter = self.rule.as_ref().and_then(|rule| rule.filter.as_ref());
        filter.is_none_or(|filter| {
            value(fields, &filter.field)
                .is_some_and(|value| filter.values.contains(value.as_bytes()))
        })
    }

    /// Parks a pending entry that failed at a time.
    pub fn fail(&mut self, id: StreamId, at: u64, delay: Option<u64>) {
        let job = self.jobs.get_mut(&id).unwrap();
        let backoff =
            self.rule.as_ref().and_then(|rule| rule.backoff).filter(|_| job.deliveries > 0);
        let backoff = backoff.map(|b| {
            (b.first * 2_u32.pow(job.deliveries.min(20) as u32 - 1)).min(b.max).as_millis() as u64
        });
        let delay = delay.or(backoff).filter(|_| job.deliveries < self.max_deliveries);
        job.stage = Stage::Parked(at + delay.unwrap_or(0));
    }

    /// When a parked entry is due, if nothing with its key is pending or parked before it.
    fn turn_of(&self, id: StreamId) -> Option<u64> {
        let Job { stage: Stage::Parked(due), key, .. } = &self.jobs[&id] else { return None };
        let is_before = |(other, job): (&StreamId, &Job)| {
            key.is_some() && job.key == *key && (*other < id || !job.is_parked())
        };
        (!self.jobs.iter().any(is_before)).then_some(*due)
    }

    fn time_out(&mut self, now: u64) {
        let Some(rule) = self.rule.clone() else { return };
        for (id, job) in self.jobs.clone() {
            match (job.stage, rule.ack_wait.map(|wait| wait.as_millis() as u64)) {
                (Stage::Released, _) => self.fail(id, now, Some(0)),
                (Stage::Held(_, since), Some(wait)) if since + wait <= now => {
                    self.fail(id, since + wait, None)
                }
                _ => {}
            }
        }
    }
}

impl Queue {
    pub fn append(&mut self, fields: Fields) -> StreamId {
        let next = self.history.last().unwrap_or(&StreamId::MIN).successor().unwrap();
        let id = next.max(StreamId::new(self.now, 0));
        self.entries.insert(id, fields);
        self.history.push(id);
        id
    }

    pub fn append_due(&mut self) {
        self.scheduled.sort_by_key(|(due, ..)| *due);
        while self.scheduled.first().is_some_and(|(due, ..)| *due <= self.now) {
            let (_, _, fields) = self.scheduled.remove(0);
            self.append(fields);
        }
    }

    pub fn set_rule(&mut self, group: usize, rule: Option<DeliveryRule>) {
        let group = &mut self.groups[group];
        let order =
            |rule: &Option<DeliveryRule>| rule.as_ref().and_then(|rule| rule.order_by.clone());
        if order(&std::mem::replace(&mut group.rule, rule)) != order(&group.rule) {
            for id in Vec::from_iter(group.jobs.keys().copied()) {
                group.jobs.get_mut(&id).unwrap().key =
                    self.entries.get(&id).and_then(|fields| group.key_of(fields));
            }
        }
    }

    /// Each ID, with its earlier deliveries.
    pub fn read(
        &mut self,
        group: usize,
        consumer: &'static str,
        count: usize,
        no_ack: bool,
    ) -> Vec<(StreamId, u64)> {
        let (group, now, mut rows) = (&mut self.groups[group], self.now, Vec::new());
        if group.is_paused {
            return rows;
        }
        group.time_out(now);
        let is_ruled = group.rule.is_some() || group.jobs.values().any(Job::is_parked);
        let at_first = group.jobs.clone();
        let mut turns =
            Vec::from_iter(group.jobs.keys().filter_map(|&id| Some((group.turn_of(id)?, id))));
        turns.sort_by(|a, b| b.cmp(a));
        while rows.len() < count
            && let Some((due, id)) = turns.pop()
        {
            if due > now {
                continue;
            }
            let Job { deliveries, key, .. } = group.jobs.remove(&id).unwrap();
            match self.entries.get(&id) {
                Some(fields) if deliveries >= group.max_deliveries => {
                    group.letters.push((id, fields.clone()))
                }
                Some(_) if no_ack => rows.push((id, deliveries)),
                Some(_) => {
                    group.jobs.insert(
                        id,
                        Job {
                            stage: Stage::Held(consumer, now),
                            deliveries: deliveries + 1,
                            key: key.clone(),
                        },
                    );
                    rows.push((id, deliveries));
                }
                None => group.missed += u64::from(id > self.max_deleted),
            }
            let behind = group.jobs.iter().filter(|(_, job)| key.is_some() && job.key == key);
            turns.extend(behind.filter_map(|(&id, _)| Some((group.turn_of(id)?, id))));
        }
        for (&id, fields) in self.entries.range(group.cursor.successor().unwrap()..) {
            if rows.len() == count {
                break;
            }
            let key = group.key_of(fields);
            let is_under_way =
                is_ruled && at_first.get(&id).is_some_and(|job| job.is_parked() || key.is_some());
            group.cursor = id;
            if !group.wants(fields) || is_under_way {
                continue;
            }
            if key.is_some() && group.jobs.values().any(|job| job.key == key) {
                group.jobs.insert(id, Job { stage: Stage::Parked(0), deliveries: 0, key });
                continue;
            }
            rows.push((id, 0));
            if !no_ack {
                group
                    .jobs
                    .insert(id, Job { stage: Stage::Held(consumer, now), deliveries: 1, key });
            }
        }
        rows
    }

    pub fn remove(&mut self, id: StreamId, is_trim: bool) -> bool {
        let was_there = self.entries.remove(&id).is_some();
        for group in self.groups.iter_mut().filter(|_| was_there) {
            let is_parked = group.jobs.get(&id).is_some_and(Job::is_parked);
            group.jobs.retain(|other, _| !is_parked || *other != id);
            group.missed += u64::from(is_trim && (is_parked || id > group.cursor));
        }
        if was_there && !is_trim {
            self.max_deleted = self.max_deleted.max(id);
        }
        was_there
    }

    /// Tells how many went.
    pub fn trim(&mut self, len: usize, only_acked: bool) -> u64 {
        let is_acked = |id: &StreamId| {
            self.groups.iter().all(|group| *id <= group.cursor && !group.jobs.contains_key(id))
        };
        let ids = self.entries.keys().copied().filter(|id| !only_acked || is_acked(id));
        let ids = Vec::from_iter(ids.take(self.entries.len().saturating_sub(len)));
        let count = ids.iter().map(|&id| u64::from(self.remove(id, true))).sum();
        // With them go the parked IDs that had lost their entries before.
        for group in self.groups.iter_mut().filter(|_| !only_acked) {
            let gone =
                group.jobs.extract_if(.., |id, job| job.is_parked() && Some(id) < ids.last());
            group.missed += gone.filter(|(id, _)| *id > self.max_deleted).count() as u64;
        }
        count
    }

    pub fn redrive(&mut self, at: usize, count: u64, to_all_groups: bool) -> u64 {
        let mut taken = 0;
        for (id, fields) in std::mem::take(&mut self.groups[at].letters) {
            let (group, has_original) = (&mut self.groups[at], self.entries.contains_key(&id));
            if taken == count || !has_original && !to_all_groups {
                group.letters.push((id, fields));
                continue;
            }
            taken += 1;
            if has_original {
                let job = Job {
                    stage: Stage::Parked(self.now),
                    deliveries: 0,
                    key: group.key_of(&fields),
                };
                group.jobs.entry(id).or_insert(job);
            } else {
                self.append(fields);
            }
        }
        taken
    }
}

//! A group's pending entries list.
//!
//! Entries that were delivered together share one run, so each costs little more than its ID,
//! and the indexes by time and by owner have a row per run rather than per entry.

use crate::types::id::IdSpan;
use crate::types::{Name, StreamId, Timestamp};
use imbl::{OrdMap, OrdSet};
use std::sync::Arc;

/// Bounds what acknowledging one entry moves, or copies from under a snapshot.
const MAX_RUN: usize = 256;

/// Who has an entry, since when, and how often it has been delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    /// `None` for a released entry.
    pub owner: Option<Name>,
    pub time: Timestamp,
    pub count: u64,
}

impl Lease {
    /// A released entry is idle enough for anything.
    pub fn is_idle(&self, now: Timestamp, min_idle_ms: u64) -> bool {
        self.owner.is_none() || now.as_millis().saturating_sub(self.time.as_millis()) >= min_idle_ms
    }
}

#[derive(Clone, Debug)]
struct Run {
    /// Ascending, and never empty.
    ids: Vec<StreamId>,
    lease: Lease,
    /// Orders runs of equal time by when they were assigned.
    turn: u64,
}

/// Claim order: released entries, then by time, then by turn. Runs of one turn ascend by ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimKey {
    time: Option<Timestamp>,
    turn: u64,
    run: StreamId,
}

impl Run {
    fn claim_key(&self, run: StreamId) -> ClaimKey {
        ClaimKey { time: self.lease.owner.as_ref().map(|_| self.lease.time), turn: self.turn, run }
    }
}

#[derive(Clone, Debug, Default)]
struct Owned {
    runs: OrdSet<StreamId>,
    len: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pel {
    /// A run's key is at or above its IDs, and below those of the next run.
    runs: OrdMap<StreamId, Arc<Run>>,
    by_time: OrdSet<ClaimKey>,
    /// Has only the consumers that own something.
    by_owner: OrdMap<Name, Owned>,
    len: u64,
    turns: u64,
}

impl Pel {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn len_of(&self, owner: &[u8]) -> u64 {
        self.by_owner.get(owner).map_or(0, |owned| owned.len)
    }

    /// The consumers that own something, by name, with how much.
    pub fn owners(&self) -> impl Iterator<Item = (&Name, u64)> {
        self.by_owner.iter().map(|(name, owned)| (name, owned.len))
    }

    pub fn get(&self, id: StreamId) -> Option<&Lease> {
        let (_, run) = self.runs.get_next(&id)?;
        run.ids.binary_search(&id).is_ok().then_some(&run.lease)
    }

    pub fn last_id(&self) -> Option<StreamId> {
        self.runs.get_max().and_then(|(_, run)| run.ids.last().copied())
    }

    /// The entries in `span`, by ID.
    pub fn range(&self, span: IdSpan) -> impl Iterator<Item = (StreamId, &Lease)> {
        entries_in(self.runs.range(span.first..).map(|(_, run)| run), span)
    }

    /// One consumer's entries in `span`, by ID.
    pub fn range_of<'a>(
        &'a self,
        owner: &[u8],
        span: IdSpan,
    ) -> impl Iterator<Item = (StreamId, &'a Lease)> + use<'a> {
        let owned = self.by_owner.get(owner).into_iter();
        let keys = owned.flat_map(move |owned| owned.runs.range(span.first..));
        entries_in(keys.filter_map(|key| self.runs.get(key)), span)
    }

    /// All entries in claim order, a run at a time.
    pub fn in_claim_order(&self) -> impl Iterator<Item = (&[StreamId], &Lease)> {
        let runs = self.by_time.iter().filter_map(|key| self.runs.get(&key.run));
        runs.map(|run| (&run.ids[..], &run.lease))
    }

    /// Gives `ids` this lease, in turn, whether or not they are pending.
    pub fn assign(&mut self, ids: &[StreamId], lease: &Lease) {
        for mut ascending in ids.chunk_by(|a, b| a < b) {
            self.remove(ascending);
            self.turns += 1;
            while let Some(&first) = ascending.first() {
                let next_run = self.split_at(first);
                let room = ascending.partition_point(|&id| next_run.is_none_or(|next| id < next));
                let (ids, rest) = ascending.split_at(room.clamp(1, MAX_RUN));
                self.insert_run(Run { ids: ids.to_vec(), lease: lease.clone(), turn: self.turns });
                ascending = rest;
            }
        }
    }

    /// Makes sure that no run spans `id`, which is not pending. Returns the next pending ID.
    fn split_at(&mut self, id: StreamId) -> Option<StreamId> {
        let (&key, run) = self.runs.get_next(&id)?;
        let at = run.ids.partition_point(|&other| other < id);
        if at > 0 {
            let mut lower = Arc::unwrap_or_clone(self.remove_run(key)?);
            let upper = lower.ids.split_off(at);
            lower.ids.shrink_to_fit();
            self.insert_run(Run { ids: upper, lease: lower.lease.clone(), turn: lower.turn });
            self.insert_run(lower);
        }
        self.runs.get_next(&id)?.1.ids.first().copied()
    }

    /// Removes those of `ids` that are pending.
    pub fn remove(&mut self, ids: &[StreamId]) {
        for mut ascending in ids.chunk_by(|a, b| a < b) {
            while let Some((&key, _)) = ascending.first().and_then(|id| self.runs.get_next(id)) {
                let (here, rest) = ascending.split_at(ascending.partition_point(|&id| id <= key));
                self.remove_from_run(key, here);
                ascending = rest;
            }
        }
    }

    fn remove_from_run(&mut self, key: StreamId, ids: &[StreamId]) {
        let Some(run) = self.runs.get_mut(&key) else { return };
        let run = Arc::make_mut(run);
        let before = run.ids.len();
        match ids {
            [id] => drop(run.ids.binary_search(id).map(|at| run.ids.remove(at))),
            _ => run.ids.retain(|id| ids.binary_search(id).is_err()),
        }
        let removed = (before - run.ids.len()) as u64;
        self.len -= removed;
        if let Some(owned) = run.lease.owner.as_ref().and_then(|name| self.by_owner.get_mut(name)) {
            owned.len -= removed;
        }
        if run.ids.is_empty() {
            self.remove_run(key);
        } else if run.ids.len() * 4 <= run.ids.capacity() {
            run.ids.shrink_to_fit();
        }
    }

    pub fn remove_owner(&mut self, owner: &[u8]) {
        let keys = self.by_owner.get(owner).map(|owned| owned.runs.clone());
        for key in keys.into_iter().flatten() {
            self.remove_run(key);
        }
    }

    fn insert_run(&mut self, run: Run) {
        let Some(&key) = run.ids.last() else { return };
        debug_assert!(run.ids.is_sorted() && !self.runs.contains_key(&key));
        self.len += run.ids.len() as u64;
        self.by_time.insert(run.claim_key(key));
        if let Some(owner) = &run.lease.owner {
            let owned = self.by_owner.entry(owner.clone()).or_default();
            owned.runs.insert(key);
            owned.len += run.ids.len() as u64;
        }
        self.runs.insert(key, Arc::new(run));
    }

    fn remove_run(&mut self, key: StreamId) -> Option<Arc<Run>> {
        let run = self.runs.remove(&key)?;
        self.len -= run.ids.len() as u64;
        self.by_time.remove(&run.claim_key(key));
        if let Some(owner) = &run.lease.owner {
            let owned = self.by_owner.get_mut(owner)?;
            owned.runs.remove(&key);
            owned.len -= run.ids.len() as u64;
            if owned.runs.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        Some(run)
    }
}

fn entries_in<'a>(
    runs: impl Iterator<Item = &'a Arc<Run>>,
    span: IdSpan,
) -> impl Iterator<Item = (StreamId, &'a Lease)> {
    runs.flat_map(move |run| {
        let from = run.ids.partition_point(|&id| id < span.first);
        run.ids[from..].iter().map(|&id| (id, &run.lease))
    })
    .take_while(move |(id, _)| *id <= span.last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_list() {
        let owners = [None, Some(Name::new("a")), Some(Name::new(""))];
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pel = Pel::default();
            // In order of assignment.
            let mut list: Vec<(StreamId, Lease)> = Vec::new();
            for _ in 0..60 {
                let start = rng.u64(1..900);
                let ids: Vec<_> = match rng.u8(..3) {
                    0 => (0..rng.u8(1..9)).map(|_| start + rng.u64(..9)).collect(),
                    _ => (start..start + rng.u64(1..600)).step_by(rng.usize(1..4)).collect(),
                };
                let ids: Vec<_> = ids.into_iter().map(|ms| StreamId::new(ms, 0)).collect();
                match rng.u8(..10) {
                    0 => {
                        pel.remove_owner(b"a");
                        list.retain(|(_, lease)| lease.owner != owners[1]);
                    }
                    1..4 => {
                        pel.remove(&ids);
                        list.retain(|(id, _)| !ids.contains(id));
                    }
                    _ => {
                        let owner = owners[rng.usize(..3)].clone();
                        let time = Timestamp::from_millis(rng.u64(..3));
                        let lease = Lease { owner, time, count: rng.u64(..9) };
                        pel.assign(&ids, &lease);
                        for id in ids {
                            list.retain(|(other, _)| *other != id);
                            list.push((id, lease.clone()));
                        }
                    }
                }

                let mut expected: Vec<_> = list.iter().map(|(id, lease)| (*id, lease)).collect();
                expected.sort_by_key(|(_, lease)| lease.owner.as_ref().map(|_| lease.time));
                let runs = pel.in_claim_order();
                let claims = runs.flat_map(|(ids, lease)| ids.iter().map(move |id| (*id, lease)));
                assert_eq!(claims.collect::<Vec<_>>(), expected, "seed {seed}");

                expected.sort_by_key(|(id, _)| *id);
                assert_eq!(pel.range(IdSpan::ALL).collect::<Vec<_>>(), expected);
                assert_eq!(pel.len(), expected.len() as u64);
                assert!(expected.iter().all(|(id, lease)| pel.get(*id) == Some(lease)));

                expected.retain(|(_, lease)| lease.owner == owners[1]);
                assert_eq!(pel.len_of(b"a"), expected.len() as u64);
                let span = IdSpan::of(StreamId::new(start, 0)..StreamId::new(start + 300, 0));
                expected.retain(|(id, _)| (span.first..=span.last).contains(id));
                assert_eq!(pel.range_of(b"a", span).collect::<Vec<_>>(), expected);
            }
        }
    }
}

//! Random calls on a queue with delivery rules, a schedule and a feed, against their model.

mod disturb;
mod model;

use super::remote::connection::Connection;
use disturb::options;
use fastrand::Rng;
use model::{Fields, Job, Queue, Stage};
use std::time::Duration;
use streamlog::sim::{Bucket, Machine};
use streamlog::*;

const GROUPS: [&str; 2] = ["g", "h"];
const CONSUMERS: [&str; 3] = ["a", "b", "c"];

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub struct QueueSimulation {
    rng: Rng,
    machine: Machine,
    store: Store,
    /// Whether a call waits for its sync.
    always: bool,
    /// Half of the runs have one, and keep no sealed segment on their own disk.
    bucket: Option<(Bucket, Connection)>,
    model: Queue,
    /// How many entries the feed has told of, and where that was.
    followed: (usize, FeedPosition),
    crashes: u64,
}

impl QueueSimulation {
    /// Of 100 steps, about `crash_odds` end in a crash. Returns the number of crashes.
    pub fn run(seed: u64, steps: usize, crash_odds: u8) -> Result<u64> {
        let (mut rng, machine) = (Rng::with_seed(seed), Machine::new(seed));
        let mut bucket = rng.bool().then(|| (Bucket::new(), Connection::new(seed)));
        let (options, always) = options(&mut rng, &mut bucket);
        let mut this = Self {
            rng,
            store: machine.open(&options)?,
            model: Queue { now: machine.now().as_millis(), ..Queue::default() },
            machine,
            always,
            bucket,
            followed: (0, FeedPosition::START),
            crashes: 0,
        };
        this.store.stream("feed").set_feed(Pattern::new("s"))?;
        for (name, group) in GROUPS.into_iter().zip(&mut this.model.groups) {
            group.max_deliveries = this.rng.u64(1..6);
            let rule = DeadLetter::new(group.max_deliveries, "dead");
            this.store.stream("s").create_group(name, Start::End)?.set_dead_letter(rule)?;
        }
        for _ in 0..steps {
            match this.rng.u8(..10) {
                _ if this.rng.u8(..100) < crash_odds => this.crash_within()?,
                0..8 => this.change()?,
                _ => this.disturb()?,
            }
            this.model.compare(&this.store)?;
        }
        Ok(this.crashes)
    }

    fn change(&mut self) -> Result<()> {
        if self.rng.u8(..3) == 0 { self.change_stream() } else { self.change_group() }
    }

    fn fields(&mut self) -> Fields {
        let mut fields = vec![("n", self.rng.u32(..).to_string())];
        for name in ["k", "t"] {
            fields.extend((self.rng.u8(..5) > 0).then(|| (name, self.rng.u8(..3).to_string())));
        }
        fields
    }

    /// Mostly one that the group is not done with.
    fn some_id(&mut self, group: usize) -> StreamId {
        let unfinished =
            self.rng.choice(self.model.groups[group].jobs.keys()).filter(|_| self.rng.u8(..5) > 0);
        unfinished.or(self.rng.choice(&self.model.history)).copied().unwrap_or_default()
    }

    fn rule(&mut self) -> Option<DeliveryRule> {
        let (rng, mut rule) = (&mut self.rng, DeliveryRule::new());
        rule = if rng.bool() { rule.ack_wait(ms(rng.u64(1..60))) } else { rule };
        rule = if rng.bool() { rule.backoff(ms(rng.u64(..20)), ms(rng.u64(20..90))) } else { rule };
        rule = if rng.u8(..3) > 0 { rule.order_by(["k", "k", "t"][rng.usize(..3)]) } else { rule };
        rule =
            if rng.u8(..3) == 0 { rule.filter("t", &["0", "1"][..rng.usize(1..3)]) } else { rule };
        Some(rule).filter(|rule| *rule != DeliveryRule::new())
    }

    fn change_stream(&mut self) -> Result<()> {
        let (stream, fields, id) = (self.store.stream("s"), self.fields(), self.some_id(0));
        let (rng, model) = (&mut self.rng, &mut self.model);
        match (rng.u8(..20), rng.usize(..25)) {
            (0..10, _) => assert_eq!(stream.append(&fields)?, model.append(fields)),
            (10..12, len) => {
                let appended =
                    stream.append_with(&fields, Append::new().trim(Trim::max_len(len as u64)))?;
                assert_eq!(
                    (appended.id, appended.trimmed),
                    (model.append(fields), model.trim(len, false))
                );
            }
            (12..16, delay) => {
                let token = stream.schedule_in(ms(4 * delay as u64), &fields)?;
                model.scheduled.push((model.now + 4 * delay as u64, token.to_string(), fields));
            }
            (16, at) if at < model.scheduled.len() => {
                let token = model.scheduled.remove(at).1.parse()?;
                assert!(stream.unschedule(token)? && !stream.unschedule(token)?);
            }
            (17, _) => assert_eq!(stream.delete_entries([id])?, u64::from(model.remove(id, false))),
            (18, len) => {
                assert_eq!(stream.trim(Trim::max_len(len as u64))?, model.trim(len, false))
            }
            (_, len) => assert_eq!(
                stream.trim(Trim::max_len(len as u64 / 8).refs(Refs::Acked))?,
                model.trim(len / 8, true)
            ),
        }
        Ok(())
    }

    fn change_group(&mut self) -> Result<()> {
        let (at, name, now) = (self.rng.usize(..2), CONSUMERS[self.rng.usize(..3)], self.model.now);
        let (group, id, rule) =
            (self.store.stream("s").group(GROUPS[at]), self.some_id(at), self.rule());
        let (rng, model, consumer) = (&mut self.rng, &mut self.model, group.consumer(name));
        let job = model.groups[at].jobs.get(&id).cloned();
        let is_own = |job: &Job| matches!(job.stage, Stage::Held(owner, _) if owner == name);
        let (is_pending, state) =
            (job.as_ref().is_some_and(|job| !job.is_parked()), &mut model.groups[at]);
        match (rng.u8(..50), rng.usize(1..6)) {
            (choice @ 0..18, count) => {
                let read = if choice == 0 { Read::new().no_ack() } else { Read::new() };
                let rows = consumer.fetch(Fetch::New, read.count(count))?;
                let rows = Vec::from_iter(rows.iter().map(|row| (row.id, row.prior_deliveries)));
                let before = format!("at {now}: {state:?}");
                assert_eq!(rows, model.read(at, name, count, choice == 0), "{before}");
            }
            (18..28, _) => {
                let finishes = is_pending || job.is_some_and(|job| job.deliveries > 0);
                assert_eq!(group.ack([id])?, u64::from(finishes));
                state.jobs.retain(|other, _| !finishes || *other != id);
            }
            (28..36, kind) => {
                let delay = (kind == 1).then(|| rng.u64(..50));
                let nack = delay
                    .map_or(if kind == 2 { Nack::silent() } else { Nack::fail() }, |delay| {
                        Nack::retry_after(ms(delay))
                    });
                assert_eq!(group.nack([id], nack)?, u64::from(is_pending));
                if is_pending && (kind == 1 || kind > 2 && state.rule.is_some()) {
                    state.fail(id, now, delay);
                } else if let Some(job) = state.jobs.get_mut(&id).filter(|_| is_pending) {
                    (job.stage, job.deliveries) =
                        (Stage::Released, job.deliveries.saturating_sub(u64::from(kind == 2)));
                }
            }
            (36..40, _) => {
                let own = state.jobs.get_mut(&id).filter(|job| is_own(job));
                assert_eq!(
                    consumer.touch([id])?,
                    Vec::from_iter(own.map(|job| job.stage = Stage::Held(name, now)).map(|()| id))
                );
            }
            (40, _) => {
                let fields = job
                    .filter(is_own)
                    .and_then(|_| state.jobs.remove(&id))
                    .and_then(|_| model.entries.get(&id));
                assert_eq!(consumer.reject(id, "bad")?, fields.is_some());
                state.letters.extend(fields.map(|fields| (id, fields.clone())));
            }
            (41..44, _) => group.set_delivery(rule.clone()).map(|()| model.set_rule(at, rule))?,
            (44..46, kind) => {
                state.is_paused = kind == 1;
                if state.is_paused { group.pause()? } else { group.resume()? }
            }
            (46..48, count) => {
                let (how, to_all) = (Redrive::new().count(count as u64), rng.bool());
                assert_eq!(
                    group.redrive(if to_all { how.to_all_groups() } else { how })?,
                    model.redrive(at, count as u64, to_all)
                );
            }
            (48, _) => {
                group.set_cursor(id).map(|()| state.cursor = id)?;
                state.jobs.retain(|at, job| {
                    *at <= id || job.deliveries > 0 || !matches!(job.stage, Stage::Parked(_))
                });
            }
            _ => consumer.delete().map(|_| state.jobs.retain(|_, job| !is_own(job)))?,
        }
        Ok(())
    }

    /// Each entry that there has been is told of once, in order: itself if it is there, or else as
    /// lost.
    fn follow(&mut self) -> Result<()> {
        let (Queue { entries, history, .. }, (told, position)) = (&self.model, &mut self.followed);
        let mut given = Vec::new();
        while let Some(item) = self.store.stream("feed").read_feed(*position, 1)?.pop() {
            *position = item.position;
            match item.event {
                FeedEvent::Entry { entry, .. } => given.push(Some(entry.id())),
                FeedEvent::Trimmed { count, .. } => given.extend(vec![None; count as usize]),
                other => panic!("{other:?}"),
            }
        }
        let new = &history[std::mem::replace(told, history.len())..];
        assert_eq!(given.len(), new.len());
        assert!(given.iter().flatten().eq(new.iter().filter(|id| entries.contains_key(id))));
        Ok(())
    }
}

impl Queue {
    fn compare(&mut self, store: &Store) -> Result<()> {
        let (stream, model) = (store.stream("s"), self);
        let ids: Result<Vec<_>> = stream.range(..)?.map(|entry| Ok(entry?.id())).collect();
        assert_eq!(ids?, Vec::from_iter(model.entries.keys().copied()));
        model.scheduled.sort_by_key(|(due, ..)| *due);
        let scheduled = stream
            .scheduled(usize::MAX)?
            .into_iter()
            .map(|entry| (entry.due.as_millis(), entry.token.to_string()));
        assert!(scheduled.eq(model.scheduled.iter().map(|(due, token, _)| (*due, token.clone()))));
        for (name, state) in GROUPS.into_iter().zip(&model.groups) {
            let (group, mut expected) = (stream.group(name), state.jobs.clone());
            expected.retain(|_, job| !job.is_parked());
            let pending = group
                .pending(PendingFilter::new())?
                .into_iter()
                .map(|entry| (entry.id, entry.deliveries));
            assert_eq!(
                Vec::from_iter(pending),
                Vec::from_iter(expected.iter().map(|(id, job)| (*id, job.deliveries)))
            );
            let (info, waiting) = (group.info()?, state.jobs.len() - expected.len());
            assert_eq!(
                (
                    info.cursor,
                    info.waiting,
                    info.dead,
                    info.missed,
                    info.is_paused,
                    group.delivery()?
                ),
                (
                    state.cursor,
                    waiting as u64,
                    state.letters.len() as u64,
                    state.missed,
                    state.is_paused,
                    state.rule.clone()
                ),
            );
        }
        Ok(())
    }
}

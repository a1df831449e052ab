//! Imports a batch of streams. All of them take each step together, so that they share round trips.

use super::fingerprint::Fingerprint;
use super::job::{Earlier, Gone, Imported, Job, Target};
use super::lineage::{self, Comparison, Diverged};
use super::rules::Rules;
use super::{pages, pending};
use crate::opening::Result;
use crate::remote::outline::Outline;
use crate::remote::server::Server;
use indicatif::ProgressBar;
use std::collections::HashMap;
use std::ops::{ControlFlow, RangeInclusive};
use streamlog::{Error, Name, Store, Stream, StreamId};

/// How the names of drafts start.
const DRAFT: &str = "streamlog:import-in-progress";
const TAKEN: &str = "the stream of that name here is from another source, or was made or changed \
                     here; --replace would overwrite it";

/// A stream's name, and what it takes in the source's memory.
pub type Key = (Name, Option<u64>);

/// Removes what an interrupted run has left.
pub fn remove_drafts(store: &Store) -> Result<()> {
    let drafts = store.stream_names()?.into_iter().filter(|name| is_draft(name));
    drafts.into_iter().try_for_each(|name| Ok(store.stream(name).delete_stream().map(drop)?))
}

fn is_draft(name: &[u8]) -> bool {
    name.strip_prefix(DRAFT.as_bytes()).is_some_and(|number| number.iter().all(u8::is_ascii_digit))
}

/// Whether it would befall every other stream too. Otherwise it costs only the one.
fn ends_the_run(error: &(dyn std::error::Error + 'static)) -> bool {
    use Error::{CapReached, Closed, Internal, Io, OutcomeUnknown};
    error.is::<std::io::Error>()
        || matches!(
            error.downcast_ref(),
            Some(Io { .. } | OutcomeUnknown(_) | CapReached { .. } | Closed | Internal(_))
        )
}

/// The streams of a batch, each under way or with the error that has ended it.
struct Jobs(Vec<Result<Job>>);

impl Jobs {
    fn live(&self) -> impl Iterator<Item = (usize, &Job)> {
        self.0.iter().enumerate().filter_map(|(at, job)| Some((at, job.as_ref().ok()?)))
    }

    /// Runs a step of a job that is still under way.
    fn step<T>(
        &mut self,
        at: usize,
        step: impl FnOnce(&mut Job) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.0[at].as_mut().map(step) {
            Ok(Err(error)) if ends_the_run(&*error) => return Err(error),
            Ok(Err(error)) => self.0[at] = Err(error),
            Ok(Ok(value)) => return Ok(Some(value)),
            Err(_) => {}
        }
        Ok(None)
    }
}

pub struct Transfer<'a, 's> {
    pub server: &'a mut Server,
    pub target: &'a mut Target<'s>,
    pub bar: &'a ProgressBar,
    pub may_replace: bool,
}

impl Transfer<'_, '_> {
    /// An outcome for each key. The outer error ends the run.
    pub fn streams(&mut self, keys: &[Key]) -> Result<Vec<Result<Imported>>> {
        let mut outcomes = self.batch(keys, Self::earlier_copy)?;
        let has_diverged = |outcome: &Result<Imported>| {
            outcome.as_ref().is_err_and(|error| error.is::<Diverged>())
        };
        let (again, slots): (Vec<_>, Vec<_>) = keys
            .iter()
            .cloned()
            .zip(&mut outcomes)
            .filter(|(_, outcome)| self.may_replace && has_diverged(outcome))
            .unzip();
        for (slot, outcome) in slots.into_iter().zip(self.batch(&again, |_, _, _| Ok(None))?) {
            *slot = outcome;
        }
        Ok(outcomes)
    }

    /// `None` if the stream is to be copied from its start.
    fn earlier_copy(&self, stream: &Stream, outline: &mut Outline) -> Result<Option<Earlier>> {
        if !stream.exists()? {
            return Ok(None);
        }
        let (now, fingerprint) = (self.target.provenance, Fingerprint::of(stream));
        let Ok(fingerprint) = fingerprint else {
            return if self.may_replace { Ok(None) } else { fingerprint.map(|_| None) };
        };
        let then = self.target.ledger.provenance(stream, fingerprint.whole)?;
        let Some(then) =
            then.filter(|then| then.origin == now.origin || then.has_server_of(now) == Some(true))
        else {
            return if self.may_replace { Ok(None) } else { Err(TAKEN.into()) };
        };
        lineage::check(stream, outline, then.has_server_of(now))?;
        outline.steady_expiry(stream.expires_at()?);
        let needs_comparing = then.has_server_of(now) == Some(false);
        Ok(Some(Earlier {
            fingerprint,
            last_id: stream.last_id()?,
            needs_comparing,
            is_changed: false,
        }))
    }

    fn batch(
        &mut self,
        keys: &[Key],
        find_earlier: fn(&Self, &Stream, &mut Outline) -> Result<Option<Earlier>>,
    ) -> Result<Vec<Result<Imported>>> {
        let (store, names) = (self.target.store, Vec::from_iter(keys.iter().map(|(key, _)| key)));
        let draft = |at: usize| store.stream(format!("{DRAFT}{at}"));
        let outlines = Outline::ask_all(self.server, &names)?;
        let begin = |(at, ((key, bytes), outline)): (usize, (&Key, Result<Option<Outline>>))| {
            if is_draft(key) || key.len() > Name::MAX_LEN {
                return Err("its name is reserved, or longer than 64 KiB; rename it".into());
            }
            let mut outline = outline?.ok_or(Gone)?;
            let earlier = find_earlier(self, &store.stream(key), &mut outline)?;
            let stream = if earlier.is_some() { store.stream(key) } else { draft(at) };
            Ok(Job::new(key.clone(), *bytes, outline, stream, earlier))
        };
        let jobs = Jobs(keys.iter().zip(outlines).enumerate().map(begin).collect());
        let outcomes = self.run(jobs);
        let cleared = (0..keys.len()).try_for_each(|at| draft(at).delete_stream().map(drop));
        outcomes.and_then(|outcomes| Ok(cleared.map(|()| outcomes)?))
    }

    fn run(&mut self, mut jobs: Jobs) -> Result<Vec<Result<Imported>>> {
        // The newest entry that both have must agree before any is added.
        self.compare(&mut jobs, |job| {
            let needs_all = job.earlier.as_ref().is_some_and(|earlier| earlier.needs_comparing);
            Ok(job.shared_ids().map(|ids| (ids, if needs_all { u64::MAX } else { 0 })))
        })?;
        self.copy_entries(&mut jobs)?;
        self.find_deletions(&mut jobs)?;
        self.read_groups(&mut jobs)?;
        let names = Vec::from_iter(jobs.live().map(|(_, job)| job.key.clone()));
        let mut afterwards = Outline::ask_all(self.server, &names)?.into_iter();
        let mut finish = |job: Result<Job>| {
            job?.finish(self.target, afterwards.next().ok_or(Gone)??.ok_or(Gone)?)
        };
        let outcome = |job| match finish(job) {
            Err(error) if ends_the_run(&*error) => Err(error),
            outcome => Ok(outcome),
        };
        jobs.0.into_iter().map(outcome).collect()
    }

    fn copy_entries(&mut self, jobs: &mut Jobs) -> Result<()> {
        for at in 0..jobs.0.len() {
            jobs.step(at, |job| {
                self.bar.inc_length(job.outline.len.saturating_sub(job.stream.len()?));
                Ok(job.stream.create()?)
            })?;
        }
        let pagers = Vec::from_iter(
            jobs.live().filter_map(|(at, job)| Some((at, job.pager(job.new_ids()?)))),
        );
        pages::read_all(&mut self.server.connection, pagers, |at, rows| {
            self.bar.inc(rows.as_ref().map_or(0, Vec::len) as u64);
            let appended = jobs.step(at, |job| job.append(self.target, &rows?))?;
            Ok(appended.map_or(ControlFlow::Break(()), ControlFlow::Continue))
        })
    }

    /// No command lists deleted IDs, so this reads entries again until the lengths agree. It starts
    /// at the highest that was deleted. Only some trims, and Redis 6.2, remove entries above that.
    fn find_deletions(&mut self, jobs: &mut Jobs) -> Result<()> {
        for has_limit in [true, false] {
            self.compare(jobs, |job| {
                let (limit, wanted) = (job.outline.max_deleted_id, job.unexplained()?);
                let part = |ids: RangeInclusive<StreamId>| match has_limit {
                    true => *ids.start()..=limit.min(*ids.end()),
                    false => limit.max(*ids.start())..=*ids.end(),
                };
                Ok(job.shared_ids().map(part).filter(|ids| wanted > 0 && !ids.is_empty()).map(
                    |ids| {
                        // Those that are known already will be found again.
                        let wanted = wanted + job.deleted.range(ids.clone()).count() as u64;
                        (ids, wanted)
                    },
                ))
            })?;
        }
        Ok(())
    }

    /// `choose` gives the IDs to compare, and after how many deletions to stop.
    fn compare(
        &mut self,
        jobs: &mut Jobs,
        choose: impl Fn(&Job) -> Result<Option<(RangeInclusive<StreamId>, u64)>>,
    ) -> Result<()> {
        let (mut comparisons, mut pagers) = (HashMap::new(), Vec::new());
        for at in 0..jobs.0.len() {
            jobs.step(at, |job| {
                let Some((ids, wanted)) = choose(job)? else { return Ok(()) };
                comparisons.insert(at, Comparison::new(&job.stream, ids.clone(), wanted)?);
                pagers.push((at, job.pager(ids).newest_first()));
                Ok(())
            })?;
        }
        pages::read_all(&mut self.server.connection, pagers, |at, rows| {
            let flow = comparisons
                .get_mut(&at)
                .map(|comparison| jobs.step(at, |_| comparison.take(&rows?)));
            Ok(flow.transpose()?.flatten().unwrap_or(ControlFlow::Break(())))
        })?;
        for (at, comparison) in comparisons {
            jobs.step(at, |job| comparison.into_removed().map(|ids| job.deleted.extend(ids)))?;
        }
        Ok(())
    }

    fn read_groups(&mut self, jobs: &mut Jobs) -> Result<()> {
        let connection = &mut self.server.connection;
        let groups = jobs
            .live()
            .flat_map(|(_, job)| job.outline.groups.iter().map(|group| (&job.key, group)));
        let mut lists = pending::read_all(connection, groups)?.into_iter();
        for at in 0..jobs.0.len() {
            jobs.step(at, |job| {
                let own = Vec::from_iter(lists.by_ref().take(job.outline.groups.len()));
                own.into_iter().collect::<Result<_>>().map(|lists| job.pending = lists)
            })?;
        }
        if self.server.is_streamlog {
            jobs.live().try_for_each(|(_, job)| Rules::send(connection, &job.key, &job.outline))?;
            for job in jobs.0.iter_mut().flatten() {
                job.rules = Some(Rules::receive(connection, &job.outline)?);
            }
        }
        Ok(())
    }
}

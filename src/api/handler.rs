//! A worker's loops: they call a handler for each job, and do as it says.

use super::consumer::Consumer;
use super::heartbeat::Heartbeat;
use super::ticket::block_on;
use super::worker::{Handling, Job, Worker};
use crate::command::read::WORKERS_MIN_IDLE;
use crate::command::release::Nack;
use crate::types::{Error, Result, StreamId};
use std::fmt::Display;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

/// What a handler has made of its job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is acknowledged, even if another worker has taken it over meanwhile.
    Done,
    /// The handler has acknowledged it, or has found that it is another's now. The worker leaves it
    /// alone.
    Settled,
    /// It comes back after this long. The delivery counts.
    RetryAfter(Duration),
    /// It is [rejected](Consumer::reject) for this reason. In a group without a dead-letter rule,
    /// it fails.
    Dead(String),
}

impl Worker {
    /// Calls `handle` for each job until it is stopped, and acknowledges the job on `Ok`.
    ///
    /// After an `Err`, which is logged, the job comes back after its [`backoff`](Self::backoff) or
    /// its group's. With neither, it stays pending and is tried again once it has been idle for
    /// [`claim_after`](Self::claim_after). A [`DeadLetter`](crate::DeadLetter) rule ends that. It
    /// fails only if the store does, or the group has gone.
    pub fn run<E: Display>(self, mut handle: impl FnMut(Job) -> Result<(), E>) -> Result<()> {
        self.run_with(|job| handle(job).map(|()| Verdict::Done))
    }

    /// [`run`](Self::run) for a handler that gives a [`Verdict`].
    pub fn run_with<E: Display>(
        self,
        mut handle: impl FnMut(Job) -> Result<Verdict, E>,
    ) -> Result<()> {
        self.check_may_wait()?;
        block_on(self.run_async_with(async |job| handle(job)))
    }

    /// [`run`](Self::run) for a task. If it is dropped, the job that it was on stays pending.
    pub async fn run_async<E: Display>(
        self,
        handle: impl AsyncFnMut(Job) -> Result<(), E>,
    ) -> Result<()> {
        self.run_singly(handle, |()| Verdict::Done).await
    }

    /// [`run_async`](Self::run_async) for a handler that gives a [`Verdict`].
    pub async fn run_async_with<E: Display>(
        self,
        handle: impl AsyncFnMut(Job) -> Result<Verdict, E>,
    ) -> Result<()> {
        self.run_singly(handle, |verdict| verdict).await
    }

    async fn run_singly<T, E: Display>(
        mut self,
        mut handle: impl AsyncFnMut(Job) -> Result<T, E>,
        judge: fn(T) -> Verdict,
    ) -> Result<()> {
        let heartbeat = Heartbeat::start(&self.consumer, self.handling.heartbeat)?;
        while let Some(job) = self.next().await.transpose()? {
            let attempt = Attempt::of(&job, self.handling);
            heartbeat.running.lock().insert(attempt.id);
            let verdict = attempt.make(async { handle(job).await.map(judge) }).await;
            heartbeat.running.lock().clear();
            self.finish(move |own| attempt.settle(own, verdict)).await?;
        }
        Ok(())
    }

    /// [`run_async_with`](Self::run_async_with), with up to `limit` jobs under way at once. They
    /// all run within this future, so a handler that computes for long should hand that to a
    /// thread. When it is stopped, it finishes them.
    pub async fn run_concurrently<E: Display, F: Future<Output = Result<Verdict, E>>>(
        mut self,
        limit: usize,
        mut handle: impl FnMut(Job) -> F,
    ) -> Result<()> {
        if limit == 0 {
            return Err(Error::InvalidArgument("a worker must be allowed at least one job"));
        }
        let heartbeat = Heartbeat::start(&self.consumer, self.handling.heartbeat)?;
        let (consumer, mut jobs, mut has_ended) = (self.consumer.clone(), Vec::new(), false);
        let (consumer, running) = (&consumer, &*heartbeat.running);
        poll_fn(|context| {
            loop {
                while !has_ended
                    && jobs.len() < limit
                    && let Poll::Ready(job) =
                        futures_core::Stream::poll_next(Pin::new(&mut self), context)
                {
                    has_ended = job.is_none();
                    // It may have taken over a job that it is still on.
                    if let Some(job) =
                        job.transpose()?.filter(|job| running.lock().insert(job.into()))
                    {
                        let attempt = Attempt::of(&job, self.handling);
                        let begun = attempt.catch(|| handle(job));
                        jobs.push(Box::pin(async move {
                            let verdict = match begun {
                                Ok(future) => attempt.make(future).await,
                                Err(panic) => Err(panic),
                            };
                            running.lock().remove(&attempt.id);
                            consumer.submit(move |own| attempt.settle(own, verdict)).await
                        }));
                    }
                }
                let (before, mut result) = (jobs.len(), Ok(()));
                jobs.retain_mut(|job| {
                    job.as_mut()
                        .poll(context)
                        .map(|ended| result = ended.and(result.clone()))
                        .is_pending()
                });
                if result.is_err() || has_ended && jobs.is_empty() {
                    return Poll::Ready(result);
                } else if jobs.len() == before {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}

/// One try of a job. A failure is its text.
#[derive(Clone, Copy)]
struct Attempt {
    id: StreamId,
    deliveries: u64,
    handling: Handling,
}

impl Attempt {
    fn of(job: &Job, handling: Handling) -> Self {
        Self { id: job.into(), deliveries: job.prior_deliveries.saturating_add(1), handling }
    }

    fn catch<T>(self, call: impl FnOnce() -> T) -> Result<T, String> {
        match self.handling.catches_panics {
            true => catch_unwind(AssertUnwindSafe(call)).map_err(|_| "its handler panicked".into()),
            false => Ok(call()),
        }
    }

    async fn make<E: Display>(
        self,
        handler: impl Future<Output = Result<Verdict, E>>,
    ) -> Result<Verdict, String> {
        let mut handler = pin!(handler);
        poll_fn(|context| {
            self.catch(|| handler.as_mut().poll(context))?.map_err(|error| error.to_string())
        })
        .await
    }

    fn settle(self, own: &Consumer, verdict: Result<Verdict, String>) -> Result<()> {
        let (id, group) = (self.id, own.group());
        let error = match verdict {
            Ok(Verdict::Done) => return group.ack([id]).map(drop),
            Ok(Verdict::Settled) => return Ok(()),
            Ok(Verdict::RetryAfter(delay)) => {
                return own.nack([id], Nack::retry_after(delay)).map(drop);
            }
            Ok(Verdict::Dead(reason)) if let Some(rule) = group.dead_letter()? => {
                return match own.reject(id, &reason) {
                    // It becomes a letter once there is room, and the other jobs go on meanwhile.
                    Err(error) if error.is_disk_full() => {
                        tracing::warn!(stream = %group.stream().name(), group = %group.name(), %id, reason, "a dead letter has no room");
                        let used_up = Nack::deliveries(self.deliveries.max(rule.max_deliveries));
                        own.nack([id], used_up).map(drop)
                    }
                    rejected => rejected.map(drop),
                };
            }
            Ok(Verdict::Dead(error)) | Err(error) => error,
        };
        tracing::warn!(stream = %group.stream().name(), group = %group.name(), %id, %error, "a job failed");
        let rule = group.delivery()?;
        let Some(backoff) = self.handling.backoff.or(rule.as_ref().and_then(|rule| rule.backoff))
        else {
            // It stays pending, unless nothing would ever time it out.
            return match rule
                .is_some_and(|rule| rule.ack_wait.or(self.handling.claim_after).is_none())
            {
                true => own.nack([id], Nack::retry_after(WORKERS_MIN_IDLE)).map(drop),
                false => Ok(()),
            };
        };
        let (delay, random) =
            (backoff.delay(self.deliveries), RandomState::new().hash_one(id) as u32 % 1024);
        let saved = if self.handling.has_jitter { delay / 2048 * random } else { Duration::ZERO };
        own.nack([id], Nack::retry_after(delay - saved)).map(drop)
    }
}

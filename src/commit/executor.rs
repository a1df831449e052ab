//! Runs commands on the store's contents, and turns their effects into commits.

use super::blocks::{CommandBlocks, Miss};
use super::outcome::Outcome;
use super::services::Services;
use super::storage::CommandStorage;
use crate::command::append::{NewId, PlainEntry};
use crate::command::feed::Pointer;
use crate::command::{Changes, STREAMS_PER_COMMIT, Txn, expire};
use crate::format::bodies::BodyWriter;
use crate::format::entry_list::Run;
use crate::segments::contents::Contents;
use crate::state::Touch;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::space::SpaceClass;
use crate::types::{Error, Limit, Name, Result, StreamId, Timestamp};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

/// A frame gives its length in 32 bits.
const MOST_WITH_BOOKKEEPING: usize = i32::MAX as usize;

pub(crate) type Command<'a, T> = dyn FnMut(&mut Txn<'_>) -> Result<T> + 'a;

/// What one run of a command is given.
#[derive(Clone, Copy)]
pub(super) struct Invocation<'a> {
    pub blocks: &'a CommandBlocks<'a>,
    pub now: Timestamp,
    /// Why appends must be refused, if background work has failed to catch up.
    pub overload: Option<&'a Error>,
}

pub(super) struct Executor {
    contents: Contents,
    changes: Changes,
    /// Saves an append in place from allocating one.
    spare_pointer: Option<BodyWriter>,
    /// The latest commit that the journal has accepted.
    committed: Seq,
    transaction: Option<Nesting>,
    /// Why what has expired could not be deleted.
    expiry_failure: Option<Error>,
    /// Whether more was due than one commit expires. A command then sees to the streams that it meets.
    is_expiry_behind: bool,
    /// Why the contents can no longer be used.
    unusable: Option<Error>,
}

/// The open transaction, and those inside it.
struct Nesting {
    /// Time stands still in a transaction, so that nothing expires between its steps.
    now: Timestamp,
    overload: Option<Error>,
    depth: usize,
}

/// The start of a transaction, or of one inside another.
pub(super) struct Savepoint {
    contents: Contents,
    effects: usize,
    bookkeeping_bytes: usize,
    touched: usize,
}

impl Executor {
    pub fn new(contents: Contents, committed: Seq) -> Self {
        let changes = Changes::default();
        Self {
            contents,
            changes,
            spare_pointer: None,
            committed,
            transaction: None,
            expiry_failure: None,
            is_expiry_behind: false,
            unusable: None,
        }
    }

    pub fn contents(&mut self) -> &mut Contents {
        &mut self.contents
    }

    /// Takes what another process has committed, and returns what it had.
    pub fn replace(&mut self, contents: Contents) -> Contents {
        self.committed = contents.state.seq;
        std::mem::replace(&mut self.contents, contents)
    }

    /// What the latest run lacked, if anything.
    #[inline]
    pub fn take_missed(
        &self,
        Invocation { blocks, now, .. }: Invocation<'_>,
    ) -> Option<Box<Missed>> {
        blocks
            .take_missed()
            .map(|miss| Box::new(Missed { miss, snapshot: self.contents.clone(), now }))
    }

    pub fn committed(&self) -> Seq {
        self.committed
    }

    /// The time of the open transaction, if there is one.
    pub fn transaction_time(&self) -> Option<Timestamp> {
        self.transaction.as_ref().map(|open| open.now)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// Has the next commit note which streams it touches. Usually nobody wants to know.
    pub fn track_touches(&mut self) {
        self.changes.touched.get_or_insert_default();
    }

    /// What the commits since the last call have touched, if that was tracked.
    pub fn take_touched(&mut self) -> Option<Vec<(Name, Touch)>> {
        self.changes.touched.take_if(|_| self.transaction.is_none())
    }

    pub fn check_usable(&self) -> Result<()> {
        self.unusable.as_ref().map_or(Ok(()), |why| Err(why.clone()))
    }

    /// For contents that may be half changed: nothing more is read from them or written.
    pub fn abandon(&mut self, services: &Services, why: &'static str) {
        self.unusable = Some(services.journal.poison(Error::Internal(why).fatal()));
    }

    /// Fails if the latest [`expire`](Self::expire) did.
    pub fn check_expiry(&self) -> Result<()> {
        self.expiry_failure.clone().map_or(Ok(()), Err)
    }

    #[inline]
    pub fn has_expiry_due(&mut self, now: Timestamp) -> bool {
        (self.expiry_failure, self.is_expiry_behind) = (None, false);
        self.contents.state.next_deadline().is_some_and(|deadline| deadline <= now)
    }

    pub fn is_expiry_behind(&self) -> bool {
        self.is_expiry_behind && self.expiry_failure.is_none()
    }

    /// Commits the expiry of some of what is due. If it cannot, the commands that meet an expired
    /// stream fail, and no others.
    pub fn expire_some(&mut self, services: &Services, now: Timestamp) {
        let due = self.contents.state.due(now).take(STREAMS_PER_COMMIT);
        self.expire(services, &Vec::from_iter(due.map(|stream| stream.no)), now);
        self.is_expiry_behind = self.contents.state.due(now).next().is_some();
    }

    fn expire(&mut self, services: &Services, streams: &[StreamNo], now: Timestamp) {
        let command: &mut Command<'_, ()> = &mut |txn| {
            expire::expire_due(txn, streams);
            Ok(())
        };
        let blocks = &CommandBlocks::new(&services.reader, true);
        let outcome =
            self.try_run(services, command, Invocation { blocks, now, overload: None }, false);
        self.expiry_failure = outcome.ok().and_then(|outcome| outcome.result.err());
    }

    /// Runs a command, whole or not at all. Outside a transaction, that is one commit.
    #[inline]
    pub fn run<T>(
        &mut self,
        services: &Services,
        command: &mut Command<'_, T>,
        invocation: Invocation<'_>,
    ) -> Outcome<T> {
        let mut stops_at_due = self.is_expiry_behind();
        loop {
            let met = match self.try_run(services, command, invocation, stops_at_due) {
                Ok(outcome) => return outcome,
                Err(met) => met,
            };
            invocation.blocks.take_missed();
            // It may have made one due itself, and that has been taken back.
            let is_due = |no: &StreamNo| {
                self.contents.state.get(*no).is_some_and(|s| s.is_due(invocation.now))
            };
            let due = Vec::from_iter(met.into_iter().filter(is_due).take(STREAMS_PER_COMMIT));
            self.expire(services, &due, invocation.now);
            stops_at_due = self.is_expiry_behind() && !due.is_empty();
        }
    }

    /// If it `stops_at_due` and meets streams that time should have changed, it does nothing, and
    /// returns them.
    #[inline]
    fn try_run<T>(
        &mut self,
        services: &Services,
        command: &mut Command<'_, T>,
        Invocation { blocks, now, overload }: Invocation<'_>,
        stops_at_due: bool,
    ) -> Result<Outcome<T>, BTreeSet<StreamNo>> {
        let overload = overload.or(self.transaction.as_ref().and_then(|t| t.overload.as_ref()));
        let seq = self.committed + 1;
        let (state, placement) = self.contents.split(seq);
        let storage = &mut CommandStorage::new(placement, blocks);
        let mut txn = Txn::new(state, storage, &mut self.changes, &services.options, seq, now);
        if stops_at_due {
            txn.watch_for_due();
        }
        let mut result = command(&mut txn);
        if let Some(met) = txn.take_due().filter(|_| !txn.is_broken()) {
            txn.discard();
            return Err(met);
        }
        if let Some(failure) = self.expiry_failure.as_ref().filter(|_| txn.saw_expired()) {
            result = Err(failure.clone());
        }
        if result.is_ok()
            && let Some(len) = txn.commit_len()
            && let Err(error) =
                admit(services, &mut txn, len, (blocks, overload)).and_then(|()| txn.apply())
        {
            result = Err(error);
        }
        if result.is_err() {
            txn.discard();
        }
        txn.apply_notes();
        txn.carry_bookkeeping();
        // What it saw of its own transaction is covered when that commits.
        let observed =
            fault_point!(CommitWaitOfReaders, txn.observed().min(self.committed), Seq(0));
        if txn.is_broken() {
            self.abandon(services, "an effect does not fit the state");
        }
        let committed = if self.transaction.is_none() { self.commit(services) } else { None };
        Ok(Outcome { result, seq: committed.unwrap_or(observed) })
    }

    /// Hands the applied effects to the journal, if there are any.
    fn commit(&mut self, services: &Services) -> Option<Seq> {
        self.changes.bookkeeping_bytes = 0;
        let effects = &mut self.changes.effects;
        if effects.is_empty() {
            return None;
        }
        self.committed += 1;
        debug_assert_eq!(self.contents.state.seq, self.committed, "the effects have been applied");
        let wants_space = services.journal.accept(effects, self.committed);
        effects.clear();
        effects.shrink_to(1 << 20);
        services.listener.committed(&self.contents, wants_space);
        Some(self.committed)
    }

    /// Commits an entry that changes only its stream's tail and counters. That is what running
    /// `append` and applying its effect would do.
    #[inline(always)]
    pub fn append_in_place(
        &mut self,
        services: &Services,
        entry: PlainEntry<'_>,
        now: Timestamp,
    ) -> Option<(StreamId, Seq)> {
        let rules = &self.contents.state.rules;
        let (id, wants_space) = match rules
            .has_feeds()
            .then(|| rules.feeds_of(entry.stream).enumerate().last())
            .flatten()
        {
            None => self.put_in_place(services, (entry, now), 0, |_| {})?,
            Some((0, feed)) => self.put_with_pointer(services, (entry, now), feed)?,
            Some(_) => return None,
        };
        self.committed += 1;
        services.listener.committed(&self.contents, wants_space);
        Some((id, self.committed))
    }

    /// The commit ends with what `more` adds, of at most `more_len` bytes. Also tells whether the
    /// journal wants space.
    #[inline(always)]
    fn put_in_place(
        &mut self,
        Services { journal, options, .. }: &Services,
        (PlainEntry { stream: name, id, body }, now): (PlainEntry<'_>, Timestamp),
        more_len: usize,
        more: impl FnOnce(&mut Vec<u8>),
    ) -> Option<(StreamId, bool)> {
        let (seq, mut wants_space) = (self.committed + 1, false);
        let (names, values) = body.as_run().filter(|_| !self.contents.state.is_format_1)?;
        let most =
            Some(body.len() + Run::MAX_OVERHEAD).filter(|&most| most <= options.limits.commit)?;
        let id = self.contents.append_in_place(name, body, seq, |stream| {
            let id = id
                .resolve(name, stream.counters.last_id, now)
                .ok()
                .filter(|_| !stream.is_due(now))?;
            let run = Run { first_id: id, count: 1, names, values };
            wants_space = journal.accept_append(most + more_len, seq, |out| {
                run.put_effect(out, stream.no, stream.live.end());
                more(out);
            })?;
            Some(id)
        })?;
        Some((id, wants_space))
    }

    /// For a stream that one feed follows, if the pointer too only extends a tail.
    fn put_with_pointer(
        &mut self,
        services: &Services,
        (entry, now): (PlainEntry<'_>, Timestamp),
        feed: StreamNo,
    ) -> Option<(StreamId, bool)> {
        let state = &self.contents.state;
        let stream = state.by_name(entry.stream).filter(|stream| stream.feed().is_none())?;
        let id = entry.id.resolve(entry.stream, stream.counters.last_id, now).ok()?;
        let pointer =
            Pointer { stream: entry.stream, first: id, last: id, number: stream.no, count: 1 }
                .encode(self.spare_pointer.take().map_or_else(BodyWriter::new, BodyWriter::cleared))
                .ok()?;
        let (name, last_id, end) = state
            .get(feed)
            .filter(|feed| !feed.is_due(now))
            .map(|feed| (feed.name.clone(), feed.counters.last_id, feed.live.end()))?;
        let ((names, values), first_id) =
            (pointer.as_run()?, NewId::Auto.resolve(&name, last_id, now).ok()?);
        self.contents.has_room_in_place(feed, &pointer, last_id).then_some(())?;
        let put_pointer = |out: &mut Vec<u8>| {
            Run { first_id, count: 1, names, values }.put_effect(out, feed, end)
        };
        let put = self.put_in_place(
            services,
            (entry, now),
            pointer.len() + Run::MAX_OVERHEAD,
            put_pointer,
        )?;
        if self
            .contents
            .append_in_place(&name, &pointer, self.committed + 1, |_| Some(first_id))
            .is_none()
        {
            self.abandon(services, "a feed's tail has lost its room");
        }
        self.spare_pointer = Some(pointer);
        Some(put)
    }

    /// Makes the next commit out of `effects`, which the cluster's leader has made.
    #[cfg(feature = "cluster")]
    pub fn replay(&mut self, services: &Services, effects: &[u8]) -> Result<()> {
        let (seq, touched) = (self.committed + 1, &mut self.changes.touched);
        let (state, mut placement) = self.contents.split(seq);
        let mut note = |name: &Name, touch: Touch| {
            if let Some(touched) = touched {
                touched.push((name.clone(), touch));
            }
        };
        if effects.is_empty() || state.apply(effects, seq, &mut placement, &mut note).is_none() {
            self.abandon(services, "the leader's commit does not fit this node's state");
            return self.check_usable();
        }
        self.committed = seq;
        services.listener.committed(&self.contents, services.journal.accept(effects, seq));
        Ok(())
    }

    /// Opens a transaction. One inside another keeps that one's time.
    pub fn begin(&mut self, now: Timestamp, overload: Option<Error>) -> Savepoint {
        self.transaction.get_or_insert(Nesting { now, overload, depth: 0 }).depth += 1;
        Savepoint {
            contents: self.contents.clone(),
            effects: self.changes.effects.len(),
            bookkeeping_bytes: self.changes.bookkeeping_bytes,
            touched: self.changes.touched.as_ref().map_or(0, Vec::len),
        }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        (self.contents, self.changes.bookkeeping_bytes) = (to.contents, to.bookkeeping_bytes);
        self.changes.truncate(to.effects, to.touched);
    }

    /// Closes the innermost transaction. The outermost is committed, if it has changed anything.
    pub fn end(&mut self, services: &Services) -> Option<Seq> {
        self.transaction.take_if(|open| {
            open.depth -= 1;
            open.depth == 0
        })?;
        self.commit(services)
    }
}

/// Checks the limits and secures the space, so that nothing is applied that cannot be written.
fn admit(
    services: &Services,
    txn: &mut Txn<'_>,
    len: usize,
    (blocks, overload): (&CommandBlocks<'_>, Option<&Error>),
) -> Result<()> {
    blocks.check_complete()?;
    if services.is_following() {
        return Err(Error::ReadOnly);
    }
    Limit::Commit.check(len.saturating_sub(txn.exempt()), services.options.limits.commit)?;
    Limit::Commit.check(len, MOST_WITH_BOOKKEEPING)?;
    let class = txn.space_class();
    if let Some(error) = overload.filter(|_| class == SpaceClass::Grow) {
        return Err(error.clone());
    }
    if class == SpaceClass::Grow
        && services.journal.replication().is_some_and(|nodes| !nodes.has_room(len))
    {
        let why = "its leader or a majority of its nodes is short of disk space";
        return Err(io::Error::new(io::ErrorKind::StorageFull, why))
            .during("append to", Path::new("the cluster"));
    }
    if services.journal.has_space(len, class)? {
        return Ok(());
    }
    blocks.permit(Miss::Space(len, class))?;
    services.poison_if_fatal(match services.journal.make_space(len, class) {
        Err(error)
            if error.is_disk_full() && class == SpaceClass::Remove && txn.frees_space()? =>
        {
            services.journal.make_space(len, SpaceClass::Free)
        }
        made => made,
    })
}

/// What a command's run under the lock lacked, and the contents that it ran on.
pub(super) struct Missed {
    pub miss: Miss,
    pub snapshot: Contents,
    pub now: Timestamp,
}

impl Missed {
    /// Gets that from the disk, without the lock. Tells whether it has. It fails only for want of
    /// what is in the bucket. Whatever else goes wrong here goes wrong again in a later run.
    pub fn fetch<T>(
        mut self,
        services: &Services,
        command: &mut Command<'_, T>,
        blocks: &CommandBlocks<'_>,
    ) -> Result<bool> {
        if let Miss::Space(len, class) = self.miss {
            drop(self.snapshot);
            return Ok(services.journal.make_space(len, class).is_ok());
        }
        // The command is run only for the blocks that it reads.
        blocks.allow_waiting();
        let (seq, changes) = (self.snapshot.state.seq + 1, &mut Changes::default());
        let (state, placement) = self.snapshot.split(seq);
        let storage = &mut CommandStorage::new(placement, blocks);
        let result =
            command(&mut Txn::new(state, storage, changes, &services.options, seq, self.now));
        result.err().filter(Error::is_cold).map_or(Ok(true), Err)
    }
}

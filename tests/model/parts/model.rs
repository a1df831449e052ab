//! The model of a store: runs an [`Op`], and describes its whole state.

use super::group::{Group, Pending};
use super::op::*;
use super::stream::{Stream, refuse};
use std::collections::{BTreeMap, VecDeque};
use streamlog::{Deletion, Fetch, NewId, ReadFrom, Retention, Start, StreamId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub streams: BTreeMap<Key, Stream>,
    pub default_retention: Option<Retention>,
    /// Whether dead letters find no room, and stay pending.
    pub is_full: bool,
}

fn resolve(start: Start, last: StreamId) -> StreamId {
    match start {
        Start::After(id) => id,
        Start::End => last,
        _ => StreamId::MIN,
    }
}

impl Model {
    pub fn expire(&mut self, now: u64) {
        self.streams.retain(|_, stream| stream.expires_at.is_none_or(|at| now <= at));
        self.streams.values_mut().for_each(|stream| stream.expire_keys(now));
    }

    /// A refused call changes nothing.
    pub fn run(&mut self, op: &Op, now: u64) -> Reply {
        let before = self.clone();
        self.try_run(op, now).inspect_err(|_| *self = before)
    }

    fn try_run(&mut self, op: &Op, now: u64) -> Reply {
        match op {
            Op::Stream(name, op) => self.stream_op(name, op, now),
            Op::Group(name, group, op) => self.group_op(name, group, op, now),
            Op::Read { streams, count } => {
                let read = |&(name, from): &(Key, ReadFrom)| {
                    let stream = self.streams.get(name)?;
                    let ids = match from {
                        ReadFrom::Start(start) => stream.ids_after(resolve(start, stream.last)),
                        _ => stream.entries.keys().last().copied().into_iter().collect(),
                    };
                    let entries: Vec<_> =
                        ids.iter().take(*count).flat_map(|&id| stream.show(id)).collect();
                    (!entries.is_empty()).then_some((name, entries))
                };
                text(streams.iter().filter_map(read).collect::<Vec<_>>())
            }
            Op::ReadGroup(read) => {
                // Before a dead letter can create one of them.
                for (name, _) in &read.streams {
                    self.with_group(name, read.group, now, |_, _| ())?;
                }
                let mut found = Vec::new();
                for &(name, fetch) in &read.streams {
                    let rows =
                        self.with_group(name, read.group, now, |s, g| g.read(s, read, fetch, now))?;
                    found.extend((fetch != Fetch::New || !rows.is_empty()).then_some((name, rows)));
                }
                let last_letter = |(name, _): &(Key, Fetch)| {
                    let (_, target) = self.streams[name].groups[read.group].dead_letter?;
                    Some(self.streams.get(target).map_or(StreamId::MIN, |target| target.last))
                };
                text((found, Vec::from_iter(read.streams.iter().map(last_letter))))
            }
            Op::DeleteAll => text(std::mem::take(&mut self.streams).len()),
            Op::Batch(ops) => self.batch(ops, now),
            Op::Transaction { ops, commit } => {
                let replies: Vec<_> = ops.iter().map(|op| self.run(op, now)).collect();
                if *commit { text(replies) } else { Err(format!("{replies:?}")) }
            }
        }
    }

    fn existing(&mut self, name: Key) -> Result<&mut Stream, String> {
        self.streams.get_mut(name).ok_or("NoSuchStream".into())
    }

    fn created(&mut self, name: Key, existing_only: bool) -> Result<&mut Stream, String> {
        match existing_only {
            true => self.existing(name),
            false => {
                let rule =
                    self.default_retention.filter(|rule| !(rule.acked && self.is_target(name)));
                Ok(self.streams.entry(name).or_insert(Stream::new(rule)))
            }
        }
    }

    fn is_target(&self, name: Key) -> bool {
        let mut groups = self.streams.values().flat_map(|stream| stream.groups.values());
        groups.any(|group| group.dead_letter.is_some_and(|(_, target)| target == name))
    }

    fn with_group<T>(
        &mut self,
        name: Key,
        group: Key,
        now: u64,
        run: impl FnOnce(&Stream, &mut Group) -> T,
    ) -> Result<T, String> {
        let mut state = self.existing(name)?.groups.remove(group).ok_or("NoSuchGroup")?;
        let last = state.dead_letter.and_then(|(_, target)| Some(self.streams.get(target)?.last));
        let used = last.filter(|id| id.ms() == u64::MAX).map_or(0, StreamId::seq);
        state.room = if self.is_full { 0 } else { u64::MAX - used };
        let stream = self.existing(name)?;
        let result = run(stream, &mut state);
        state.room = 0;
        let (letters, rule) = (std::mem::take(&mut state.letters), state.dead_letter);
        stream.groups.insert(group, state);
        for (letter, (_, target)) in letters.into_iter().zip(rule.into_iter().cycle()) {
            let mut fields = self.streams[name].entries[&letter.id].clone();
            fields.retain(|(name, _)| !name.starts_with(b"streamlog:"));
            let origin = [
                ("stream", name.to_string()),
                ("group", group.to_string()),
                ("id", letter.id.to_string()),
                ("deliveries", letter.count.to_string()),
            ];
            fields.extend(origin.map(|(n, v)| (format!("streamlog:{n}").into(), v.into())));
            self.created(target, false)?.add(NewId::Auto, &fields, now)?;
        }
        Ok(result)
    }

    fn check(&self, name: Key, condition: Option<Condition>) -> Result<(), String> {
        let last = self.streams.get(name).map(|stream| stream.last);
        match condition {
            Some(Condition::New) if last.is_some() => {}
            Some(Condition::LastId(id)) if id != last.unwrap_or_default() => {}
            _ => return Ok(()),
        }
        Err(format!("Conflict {}", last.unwrap_or_default()))
    }

    fn append(
        &mut self,
        name: Key,
        spec: &AppendSpec,
        now: u64,
    ) -> Result<(StreamId, bool, u64), String> {
        let condition = self.check(name, spec.condition);
        self.created(name, spec.existing_only)?.append(spec, condition, now)
    }

    fn check_append(spec: &AppendSpec) -> Result<(), String> {
        match spec.id {
            NewId::Exact(StreamId::MIN) => refuse("ZeroId"),
            _ if spec.fields.is_empty() => refuse("NoFields"),
            id if id != NewId::Auto && spec.key.is_some() => refuse("InvalidArgument"),
            _ => Ok(()),
        }
    }

    fn delete(
        &mut self,
        name: Key,
        acking: Option<Key>,
        ids: &[StreamId],
        refs: streamlog::Refs,
    ) -> Vec<Deletion> {
        let mut stream = self.streams.get_mut(name);
        let delete =
            |&id| stream.as_mut().map_or(Deletion::NotFound, |s| s.delete(id, refs, acking));
        ids.iter().map(delete).collect()
    }

    fn stream_op(&mut self, name: Key, op: &StreamOp, now: u64) -> Reply {
        match *op {
            StreamOp::Append(ref spec) => {
                Self::check_append(spec)?;
                text(self.append(name, spec, now)?)
            }
            StreamOp::AppendMany(ref entries)
                if entries.iter().any(|(_, fields)| fields.is_empty()) =>
            {
                refuse("NoFields")
            }
            StreamOp::AppendMany(ref entries) => {
                let add = |(id, fields): &(NewId, Fields)| {
                    self.created(name, false)?.add(*id, fields, now)
                };
                text(entries.iter().map(add).collect::<Result<Vec<_>, _>>()?)
            }
            StreamOp::Trim(spec) => text(self.existing(name).map_or(0, |stream| stream.trim(spec))),
            StreamOp::Delete(ref ids, refs) => text(self.delete(name, None, ids, refs)),
            StreamOp::SetCounters { last, max_deleted, .. } if last < max_deleted => {
                refuse("Counters(BelowGivenMaxDeleted)")
            }
            StreamOp::SetCounters { last, added, max_deleted } => {
                self.existing(name)?.set_counters(last, added, max_deleted)
            }
            StreamOp::ConfigureKeys { seconds, max_keys } => {
                let stream = self.existing(name)?;
                let old = (stream.key_seconds, stream.max_keys);
                (stream.key_seconds, stream.max_keys) =
                    (seconds.unwrap_or(old.0), max_keys.unwrap_or(old.1));
                if old != (stream.key_seconds, stream.max_keys) {
                    stream.keys.clear();
                }
                if seconds == Some(0) || max_keys == Some(0) {
                    refuse("InvalidArgument")
                } else {
                    text(())
                }
            }
            StreamOp::RecordKey(producer, key, id) => {
                let stream = self.existing(name)?;
                stream.entries.get(&id).ok_or("NoSuchEntry")?;
                match stream.known(producer, key) {
                    Some(known) if known != id => refuse("KeyInUse"),
                    Some(_) => text(()),
                    None => {
                        let _: () = stream.remember(producer, key.into(), id);
                        text(())
                    }
                }
            }
            StreamOp::Range { first, last, count, ends } => {
                let stream = self.streams.get(name);
                let ids = stream
                    .iter()
                    .flat_map(|s| s.entries.keys())
                    .filter(|id| (first..=last).contains(id));
                let mut entries: VecDeque<_> = ids.flat_map(|&id| stream?.show(id)).collect();
                let take = |n| {
                    if ends >> (n % 64) & 1 == 1 { entries.pop_back() } else { entries.pop_front() }
                };
                let taken: Vec<_> = (0..count).map_while(take).collect();
                text((taken, entries.len()))
            }
            StreamOp::Get(id) => text(self.streams.get(name).and_then(|stream| stream.show(id))),
            StreamOp::Create => {
                let is_new = !self.streams.contains_key(name);
                self.created(name, false).and(text(is_new))
            }
            StreamOp::Drop => text(self.streams.remove(name).is_some()),
            StreamOp::Rename { to, replace } => {
                let is_taken = self.streams.contains_key(to);
                let stream = self.streams.remove(name).ok_or("NoSuchStream")?;
                let is_own_target =
                    stream.groups.values().any(|g| g.dead_letter.is_some_and(|r| r.1 == to));
                self.streams.insert(to, stream);
                match is_taken && !replace {
                    true => refuse("StreamExists"),
                    false if is_own_target => refuse("InvalidArgument"),
                    false => text(()),
                }
            }
            StreamOp::ExpireAt(at) if at <= now => text(self.streams.remove(name).is_some()),
            StreamOp::ExpireAt(at) => {
                text(self.existing(name).map(|s| s.expires_at = Some(at)).is_ok())
            }
            StreamOp::SetRetention(Some(rule)) if rule.acked() == Retention::new().acked() => {
                refuse("InvalidArgument")
            }
            StreamOp::SetRetention(rule) => {
                self.existing(name).map(|s| s.retention = rule).and(text(()))
            }
            StreamOp::Require(_) => unreachable!("{op:?}"),
            StreamOp::Persist => {
                text(self.existing(name).is_ok_and(|s| s.expires_at.take().is_some()))
            }
        }
    }

    fn group_op(&mut self, name: Key, group: Key, op: &GroupOp, now: u64) -> Reply {
        match *op {
            GroupOp::Create { start, entries_read, existing_only } => {
                if self
                    .created(name, existing_only)?
                    .groups
                    .insert(group, Group::default())
                    .is_some()
                {
                    return refuse("GroupExists");
                }
                self.group_op(name, group, &GroupOp::SetCursor { start, entries_read }, now)
            }
            GroupOp::SetCursor { start, entries_read } => {
                text(self.with_group(name, group, now, |s, g| {
                    g.cursor = resolve(start, s.last);
                    g.entries_read = entries_read.map(|count| count.min(s.added));
                })?)
            }
            GroupOp::Destroy => text(self.existing(name)?.groups.remove(group).is_some()),
            GroupOp::CreateConsumer(me) => text(self.with_group(name, group, now, |_, g| {
                let is_new = !g.consumers.contains_key(me);
                g.consumers.entry(me).or_insert((now, None));
                is_new
            })?),
            GroupOp::DeleteConsumer(me) => text(self.with_group(name, group, now, |_, g| {
                g.consumers.remove(me);
                g.pel.extract_if(.., |pending| pending.owner == Some(me)).count()
            })?),
            GroupOp::Retire(me) => text(self.with_group(name, group, now, |s, g| {
                g.consumers.remove(me);
                let own = g.by_id().into_iter().filter(|pending| pending.owner == Some(me));
                own.filter(|pending| g.nack(s, pending.id, NackMode::Fail, false)).count()
            })?),
            GroupOp::SetDeadLetter(rule) => {
                let default = self.default_retention.filter(|rule| rule.acked);
                let new_target = rule.map(|(_, target)| target).filter(|to| !self.is_target(to));
                if let Some(target) = new_target.and_then(|target| self.streams.get_mut(target)) {
                    target.retention.take_if(|rule| Some(*rule) == default);
                }
                self.with_group(name, group, now, |_, g| g.dead_letter = rule)?;
                let is_bad = rule.is_some_and(|(max, target)| max == 0 || target == name);
                if is_bad { refuse("InvalidArgument") } else { text(()) }
            }
            GroupOp::RequirePending(_) => unreachable!("{op:?}"),
            GroupOp::Ack(ref ids) => text(self.ack(name, group, ids, now).unwrap_or(0)),
            GroupOp::AckDelete(ref ids, refs) => text(self.delete(name, Some(group), ids, refs)),
            GroupOp::Nack { ref ids, mode, force } => {
                text(self.with_group(name, group, now, |s, g| {
                    ids.iter().filter(|&&id| g.nack(s, id, mode, force)).count()
                })?)
            }
            GroupOp::Claim(me, ref ids, spec) => {
                text(self.with_group(name, group, now, |s, g| g.claim(s, me, ids, spec, now))?)
            }
            GroupOp::AutoClaim { consumer, min_idle, start, count, just_id } => {
                let (idle, time, deliveries, last_id) = (None, None, None, StreamId::MIN);
                let spec =
                    ClaimSpec { min_idle, just_id, idle, time, deliveries, force: false, last_id };
                self.with_group(name, group, now, |s, g| {
                    g.auto_claim(s, consumer, start, count, spec, now)
                })?
            }
            GroupOp::Pending { first, last, count, consumer, min_idle } => {
                let mut pel = self.with_group(name, group, now, |_, g| g.by_id())?;
                pel.retain(|p| (first..=last).contains(&p.id) && p.is_idle(now, min_idle));
                pel.retain(|p| consumer.is_none() || p.owner == consumer);
                text(pel.iter().take(count).map(|p| pending_row(p, now)).collect::<Vec<_>>())
            }
        }
    }

    fn ack(&mut self, name: Key, group: Key, ids: &[StreamId], now: u64) -> Result<usize, String> {
        self.with_group(name, group, now, |_, g| ids.iter().filter_map(|&id| g.take(id)).count())
    }

    fn batch(&mut self, ops: &[Op], now: u64) -> Reply {
        for op in ops {
            if let Op::Stream(_, StreamOp::Append(spec)) = op {
                Self::check_append(spec)?;
            }
        }
        let (mut ids, mut acked, mut outcomes, mut trimmed) = (Vec::new(), 0, Vec::new(), 0);
        for op in ops {
            match op {
                Op::Stream(name, StreamOp::Append(spec)) => {
                    let (id, _, count) = self.append(name, spec, now)?;
                    ids.push(id);
                    trimmed += count;
                }
                Op::Stream(name, StreamOp::Trim(spec)) => {
                    trimmed += self.existing(name).map_or(0, |s| s.trim(*spec))
                }
                Op::Stream(name, StreamOp::Delete(ids, refs)) => {
                    outcomes.extend(self.delete(name, None, ids, *refs))
                }
                Op::Group(name, group, GroupOp::Ack(ids)) => {
                    acked += self.ack(name, group, ids, now)?
                }
                Op::Group(name, group, GroupOp::AckDelete(ids, refs)) => {
                    let pending =
                        |model: &mut Self| model.with_group(name, group, now, |_, g| g.pel.len());
                    let before = pending(self)?;
                    outcomes.extend(self.delete(name, Some(group), ids, *refs));
                    acked += before - pending(self)?;
                }
                Op::Stream(name, StreamOp::Require(condition)) => {
                    self.check(name, Some(*condition))?
                }
                Op::Group(name, group, GroupOp::RequirePending(ids)) => {
                    self.with_group(name, group, now, |_, g| g.get(ids[0]))?.ok_or("NotPending")?;
                }
                other => unreachable!("{other:?}"),
            }
        }
        text((ids, acked, outcomes.iter().filter(|&&o| o == Deletion::Deleted).count(), trimmed))
    }

    /// Gives each consumer that was seen in vain the time that `found` has for it.
    pub fn adopt_seen_times(&mut self, found: &streamlog::Store) {
        for (&stream, s) in &mut self.streams {
            for (&group, g) in &mut s.groups {
                let consumers = found.stream(stream).group(group).consumers().unwrap_or_default();
                for consumer in &g.seen_in_vain {
                    if let Some(times) = g.consumers.get_mut(consumer) {
                        let found = consumers.iter().find(|found| found.name == *consumer);
                        times.0 = found.map_or(times.0, |found| found.seen_at.as_millis());
                    }
                }
            }
        }
    }

    /// For when those times have been stored.
    pub fn settle_seen_times(&mut self) {
        self.streams
            .values_mut()
            .flat_map(|s| s.groups.values_mut())
            .for_each(|group| group.seen_in_vain.clear());
    }

    /// Whether it takes a commit to get from this to `next`.
    pub fn is_changed_in(&self, next: &Self) -> bool {
        let without_seen_times = |model: &Self| {
            let mut model = model.clone();
            for group in model.streams.values_mut().flat_map(|s| s.groups.values_mut()) {
                group.seen_in_vain.clear();
                group.consumers.values_mut().for_each(|times| times.0 = 0);
            }
            model
        };
        without_seen_times(self) != without_seen_times(next)
    }

    /// Everything that can be observed, a line at a time. `driver::describe` gives the same.
    pub fn describe(&self, now: u64) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, s) in &self.streams {
            let entries: Vec<_> = s.entries.keys().flat_map(|&id| s.show(id)).collect();
            let head = (
                s.len(),
                s.last,
                s.added,
                s.max_deleted,
                s.expires_at,
                entries.first(),
                entries.last(),
            );
            let tracked: usize = s.keys.values().map(Vec::len).sum();
            let keys =
                (s.key_seconds, s.max_keys, s.keys.len(), tracked, s.keys_added, s.duplicates);
            lines.push(format!("stream {name:?} {head:?} {keys:?} {:?}", s.retention));
            lines.extend(entries);
            let known =
                s.keys.iter().flat_map(|(p, keys)| keys.iter().map(move |(k, id)| (p, k, id)));
            let mut known: Vec<_> = known.filter(|(_, key, _)| !key.starts_with('[')).collect();
            known.sort();
            lines.push(format!("keys {known:?}"));
            for (name, g) in &s.groups {
                let backlog = s.ids_after(g.cursor).len() as u64;
                let owned = |owner| g.pel.iter().filter(|p| p.owner == owner).count();
                let head = (
                    g.cursor,
                    g.entries_read,
                    g.lag(s).unwrap_or(backlog),
                    backlog,
                    g.pel.len(),
                    owned(None),
                );
                lines.push(format!("group {name:?} {head:?} {:?}", g.dead_letter));
                lines.extend(
                    g.consumers
                        .iter()
                        .map(|(&c, times)| format!("{:?}", (c, owned(Some(c)), times))),
                );
                lines.extend(g.by_id().iter().map(|p| format!("{:?}", pending_row(p, now))));
                let order = g
                    .in_claim_order()
                    .into_iter()
                    .map(|p| p.id)
                    .filter(|id| s.entries.contains_key(id));
                lines.push(format!("claim order {:?}", order.collect::<Vec<_>>()));
            }
        }
        lines
    }
}

fn pending_row(pending: &Pending, now: u64) -> (StreamId, Option<Key>, u64, u64, u64) {
    (pending.id, pending.owner, pending.time, now.saturating_sub(pending.time), pending.count)
}

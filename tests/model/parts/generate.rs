//! Random operations, aimed with the model's help at what exists and at its edges.

use super::model::Model;
use super::op::*;
use fastrand::Rng;
use std::time::Duration;
use streamlog::{Fetch, NewId, ReadFrom, Refs, Retention, Start, StreamId};

const STREAMS: [Key; 5] = ["a", "a", "a", "b", ""];
const GROUPS: [Key; 3] = ["g", "g", ""];
const CONSUMERS: [Key; 3] = ["ann", "bob", ""];
pub const PRODUCERS: [Key; 2] = ["p", "q"];
pub const KEYS: [Key; 3] = ["k1", "k2", "k3"];

pub struct Generator<'a> {
    pub rng: &'a mut Rng,
    pub model: &'a Model,
    pub now: u64,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    fn maybe<T>(&mut self, one_in: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(one_in).then(|| make(self))
    }

    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(1..=most)).map(|_| make(self)).collect()
    }

    fn id(&mut self, name: Key) -> StreamId {
        let Some(stream) = self.model.streams.get(name) else {
            return StreamId::new(self.rng.u64(..3), 0);
        };
        let groups = stream.groups.values();
        let known: Vec<_> = match self.rng.u8(..10) {
            0 => vec![StreamId::MIN, stream.last, stream.max_deleted],
            1 => stream.entries.keys().rev().take(2).copied().collect(),
            2..6 => groups.flat_map(|group| group.pel.iter().map(|pending| pending.id)).collect(),
            _ => stream.entries.keys().copied().collect(),
        };
        let id = self.rng.choice(known).unwrap_or(stream.last);
        match self.rng.u8(..16) {
            0 => id.successor().unwrap_or(id),
            1 => id.predecessor().unwrap_or(id),
            _ => id,
        }
    }

    fn ids(&mut self, name: Key) -> Vec<StreamId> {
        let first = self.id(name);
        match self.model.streams.get(name).filter(|_| self.one_in(3)) {
            Some(stream) => stream
                .entries
                .range(first..)
                .take(self.rng.usize(..30))
                .map(|(id, _)| *id)
                .collect(),
            None => self.some(5, |g| g.id(name)),
        }
    }

    fn span(&mut self, name: Key) -> (StreamId, StreamId) {
        let first = if self.one_in(3) { StreamId::MIN } else { self.id(name) };
        (first, if self.one_in(2) { StreamId::MAX } else { self.id(name) })
    }

    fn new_id(&mut self, name: Key) -> NewId {
        let last = self.model.streams.get(name).map_or(StreamId::MIN, |stream| stream.last);
        let ms = last.ms().saturating_add(self.rng.u64(..3));
        match self.rng.u16(..400) {
            0 => NewId::Exact(StreamId::new(u64::MAX, u64::MAX - 3)),
            1..8 => NewId::Exact(StreamId::new(ms, u64::MAX)),
            8..16 => NewId::Exact(self.id(name)),
            16..60 => NewId::Exact(StreamId::new(ms, self.rng.u64(..4))),
            60..120 => NewId::InMillisecond(ms),
            _ => NewId::Auto,
        }
    }

    fn fields(&mut self) -> Fields {
        let field = |g: &mut Self| {
            let name = g.pick(&[&b"f"[..], b"f", b"f", b"other", b"", b"\xff\0"]).to_vec();
            let len = if g.one_in(150) { g.rng.usize(..3000) } else { g.pick(&[0, 1, 1, 8, 30]) };
            (name, (0..len).map(|_| g.pick(b"\0ab\xff")).collect())
        };
        if self.one_in(500) { Vec::new() } else { self.some(2, field) }
    }

    fn refs(&mut self) -> Refs {
        self.pick(&[Refs::Keep, Refs::Delete, Refs::Acked])
    }

    fn count(&mut self) -> usize {
        self.pick(&[1, 1, 2, 5, 20, 1000])
    }

    fn idle(&mut self) -> u64 {
        self.pick(&[0, 0, 1, 5, 1000, u64::MAX])
    }

    fn start(&mut self, name: Key) -> Start {
        let after = Start::After(self.id(name));
        self.pick(&[Start::Beginning, Start::End, after, after])
    }

    fn trim(&mut self, name: Key) -> TrimSpec {
        let len = self.model.streams.get(name).map_or(0, |stream| stream.len());
        let threshold = match self.rng.u8(..8) {
            0 => Threshold::MaxLen(self.rng.u64(..=len)),
            1..3 => Threshold::MinId(self.id(name)),
            _ => Threshold::MaxLen((len + 1).saturating_sub(self.rng.u64(..6))),
        };
        let approximate = self.one_in(3);
        let limit = self.maybe(2, |g| g.rng.u64(..9)).filter(|_| approximate);
        TrimSpec { threshold, approximate, limit, refs: self.refs() }
    }

    fn append(&mut self, name: Key) -> StreamOp {
        let key =
            self.maybe(4, |g| (g.pick(&PRODUCERS), Some(g.pick(&KEYS)).filter(|_| !g.one_in(3))));
        StreamOp::Append(AppendSpec {
            id: self.new_id(name),
            fields: self.fields(),
            trim: self.maybe(6, |g| g.trim(name)),
            key,
            existing_only: self.one_in(10),
            condition: self.maybe(6, |g| g.condition(name)),
        })
    }

    fn condition(&mut self, name: Key) -> Condition {
        match self.rng.u8(..4) {
            0 => Condition::New,
            1 => Condition::LastId(self.id(name)),
            _ => Condition::LastId(self.model.streams.get(name).map_or(StreamId::MIN, |s| s.last)),
        }
    }

    fn retention(&mut self) -> Retention {
        let mut rule = Retention::new();
        rule.max_age = self.maybe(3, |g| Duration::from_millis(g.pick(&[0, 5, 2000, u64::MAX])));
        rule.max_bytes = self.maybe(2, |g| g.rng.u64(..2000));
        rule.max_len = self.maybe(3, |g| g.rng.u64(..150));
        rule.acked = self.one_in(2);
        rule
    }

    fn stream_op(&mut self, name: Key) -> StreamOp {
        match self.rng.u8(..103) {
            100.. => StreamOp::SetRetention(Some(self.retention()).filter(|_| !self.one_in(3))),
            0..30 => self.append(name),
            30..45 => {
                let odd_ids = self.one_in(4);
                StreamOp::AppendMany(self.some(25, |g| {
                    (if odd_ids && g.one_in(3) { g.new_id(name) } else { NewId::Auto }, g.fields())
                }))
            }
            45..53 => StreamOp::Trim(self.trim(name)),
            53..63 => StreamOp::Delete(self.ids(name), self.refs()),
            63..69 => self.set_counters(name),
            69..71 => StreamOp::ConfigureKeys {
                seconds: self.maybe(2, |g| g.pick(&[0, 1, 2, 100])),
                max_keys: self.maybe(2, |g| g.pick(&[0, 1, 2, 100])),
            },
            71..74 => StreamOp::RecordKey(self.pick(&PRODUCERS), self.pick(&KEYS), self.id(name)),
            74..90 => {
                let ((first, last), mixed) = (self.span(name), self.rng.u64(..));
                StreamOp::Range {
                    first,
                    last,
                    count: self.count(),
                    ends: self.pick(&[0, u64::MAX, mixed]),
                }
            }
            90..95 => StreamOp::Get(self.id(name)),
            95 => StreamOp::Create,
            96 => StreamOp::Drop,
            97 => StreamOp::Rename { to: self.pick(&STREAMS), replace: self.one_in(2) },
            98 => StreamOp::ExpireAt(self.now + self.pick(&[0, 3, 2000, 1 << 40])),
            _ => StreamOp::Persist,
        }
    }

    /// Often goes down to the newest entry, so that IDs are used again.
    fn set_counters(&mut self, name: Key) -> StreamOp {
        let newest = self.model.streams.get(name).and_then(|stream| stream.entries.keys().last());
        let last = newest.copied().filter(|_| !self.one_in(3)).unwrap_or_else(|| self.id(name));
        StreamOp::SetCounters {
            last,
            added: self.maybe(3, |g| g.rng.u64(..300)),
            max_deleted: self.maybe(2, |g| g.id(name)).unwrap_or_default(),
        }
    }

    /// Deletes the newest entries and lowers the last ID below them, which takes two steps
    /// because the max-deleted ID must come down first.
    fn rewind(&mut self, name: Key) -> Op {
        let (to, count) = (self.id(name), self.rng.usize(1..40));
        let stream = self.model.streams.get(name);
        let newest: Vec<_> =
            stream.iter().flat_map(|s| s.entries.keys().rev()).take(count + 1).copied().collect();
        let last = newest.get(count).copied().unwrap_or(to);
        let max_deleted = StreamId::new(0, 1);
        let ops = [
            StreamOp::Delete(newest.into_iter().take(count).collect(), Refs::Keep),
            StreamOp::SetCounters { last: StreamId::MAX, added: None, max_deleted },
            StreamOp::SetCounters { last, added: None, max_deleted },
            StreamOp::AppendMany(self.some(9, |g| (NewId::InMillisecond(last.ms()), g.fields()))),
        ];
        Op::Transaction { ops: ops.map(|op| Op::Stream(name, op)).into(), commit: true }
    }

    fn group_op(&mut self, name: Key) -> GroupOp {
        let (consumer, min_idle, just_id) = (self.pick(&CONSUMERS), self.idle(), self.one_in(3));
        let entries_read = self.maybe(3, |g| g.rng.u64(..100));
        match self.rng.u8(..108) {
            100..102 => GroupOp::Retire(consumer),
            102.. => {
                let rule = (self.pick(&[0, 1, 1, 2, 3]), self.pick(&["a", "b", "b", "", "dead"]));
                GroupOp::SetDeadLetter(Some(rule).filter(|_| !self.one_in(5)))
            }
            0..16 => GroupOp::Create {
                start: self.start(name),
                entries_read,
                existing_only: self.one_in(2),
            },
            16..23 => GroupOp::SetCursor { start: self.start(name), entries_read },
            23 => GroupOp::Destroy,
            24..26 => GroupOp::CreateConsumer(consumer),
            26..29 => GroupOp::DeleteConsumer(consumer),
            29..44 => GroupOp::Ack(self.ids(name)),
            44..54 => GroupOp::AckDelete(self.ids(name), self.refs()),
            54..65 => {
                let modes = [NackMode::Silent, NackMode::Fail, NackMode::Fatal, NackMode::Set(7)];
                GroupOp::Nack {
                    ids: self.ids(name),
                    mode: self.pick(&modes),
                    force: self.one_in(3),
                }
            }
            65..80 => {
                let spec = ClaimSpec {
                    min_idle,
                    just_id,
                    idle: self.maybe(4, Self::idle),
                    time: self.maybe(6, |g| g.pick(&[0, g.now - 2, g.now + 2])),
                    deliveries: self.maybe(5, |g| g.pick(&[0, 9, u64::MAX])),
                    force: self.one_in(4),
                    last_id: self.maybe(8, |g| g.id(name)).unwrap_or_default(),
                };
                GroupOp::Claim(consumer, self.ids(name), spec)
            }
            80..92 => GroupOp::AutoClaim {
                consumer,
                min_idle,
                start: self.span(name).0,
                count: self.count(),
                just_id,
            },
            _ => {
                let ((first, last), consumer) = (self.span(name), self.maybe(2, |_| consumer));
                GroupOp::Pending { first, last, count: self.count(), consumer, min_idle }
            }
        }
    }

    fn read_group(&mut self) -> GroupRead {
        let most = self.pick(&[1, 1, 3]);
        let stream = |g: &mut Self| {
            let name = g.pick(&STREAMS);
            (name, g.maybe(4, |g| Fetch::History(g.span(name).0)).unwrap_or(Fetch::New))
        };
        GroupRead {
            group: self.pick(&GROUPS),
            consumer: self.pick(&CONSUMERS),
            streams: self.some(most, stream),
            count: self.count(),
            no_ack: self.one_in(6),
            claim: self.maybe(3, Self::idle),
        }
    }

    fn batch_step(&mut self) -> Op {
        let (name, group) = (self.pick(&STREAMS), self.pick(&GROUPS));
        match self.rng.u8(..12) {
            10 => Op::Stream(name, StreamOp::Require(self.condition(name))),
            11 => Op::Group(name, group, GroupOp::RequirePending(vec![self.id(name)])),
            0 => Op::Stream(name, StreamOp::Trim(self.trim(name))),
            1 => Op::Stream(name, StreamOp::Delete(self.ids(name), self.refs())),
            2 => Op::Group(name, group, GroupOp::Ack(self.ids(name))),
            3 => Op::Group(name, group, GroupOp::AckDelete(self.ids(name), self.refs())),
            _ => Op::Stream(name, self.append(name)),
        }
    }

    pub fn op(&mut self) -> Op {
        let name = self.pick(&STREAMS);
        match self.rng.u16(..1000) {
            0 => Op::DeleteAll,
            1..20 => self.rewind(name),
            20..70 => Op::Batch(self.some(5, Self::batch_step)),
            70..110 => Op::Transaction { ops: self.some(4, Self::op), commit: !self.one_in(3) },
            110..150 => {
                let stream = |g: &mut Self| {
                    let name = g.pick(&STREAMS);
                    (name, if g.one_in(4) { ReadFrom::Newest } else { g.start(name).into() })
                };
                Op::Read { streams: self.some(3, stream), count: self.count() }
            }
            150..300 => Op::ReadGroup(self.read_group()),
            300..580 => Op::Group(name, self.pick(&GROUPS), self.group_op(name)),
            _ => Op::Stream(name, self.stream_op(name)),
        }
    }
}

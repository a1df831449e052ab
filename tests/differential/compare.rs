//! Compares two replies. Whatever is not set aside here must be equal in type and bytes.

use crate::resp::Value;
use crate::servers::Both;
use crate::words::Command;

/// Below this, a time is one that a command gave, and not a reading of the clock.
const GIVEN_TIMES: i64 = 1_000_000_000_000;

pub struct Comparison<'a> {
    /// How far apart, in ms, the two servers can have read the clock for the same purpose.
    pub skew: i64,
    /// When streamlog was last killed, and the time now. A kill may set back a seen time from
    /// before it.
    pub killed_at: i64,
    pub now: i64,
    /// The commands that an EXEC runs.
    pub queue: &'a [Command],
}

impl Comparison<'_> {
    #[track_caller]
    pub fn check(&self, command: &Command, [ours, redis]: &Both<Value>) {
        if ours == redis {
            return;
        }
        let mut excused = ours.clone();
        self.excuse(command, &mut excused, redis);
        assert!(
            excused == *redis,
            "the replies to {command} differ\nstreamlog: {ours:?}\nRedis:     {redis:?}\nfirst at:  {:?}",
            first_difference(&excused, redis),
        );
    }

    /// Makes `ours` equal to `redis` in the places where they differ as they may.
    fn excuse(&self, command: &Command, ours: &mut Value, redis: &Value) {
        match (&*command.name(), &*command.upper(1)) {
            ("EXEC", _) => {
                for (command, (ours, redis)) in self.queue.iter().zip(children(ours, redis)) {
                    self.excuse(command, ours, redis);
                }
            }
            (
                "XINFO" | "XGROUP" | "CLIENT" | "CONFIG" | "COMMAND" | "MEMORY" | "FUNCTION",
                "HELP",
            )
            | ("CLIENT", "ID" | "INFO" | "LIST")
            | ("COMMAND", "" | "COUNT" | "DOCS")
            | ("MEMORY", "USAGE")
            | ("INFO" | "TIME", _) => same_type(ours, redis),
            ("COMMAND", "INFO") => {
                // The name, arity, flags and key positions come first.
                for (ours, redis) in children(ours, redis) {
                    children(ours, redis).skip(6).for_each(|(ours, redis)| same_type(ours, redis));
                }
            }
            ("HELLO", _) => fields(ours, redis, |name, ours, redis| {
                if let b"id" | b"modules" = name {
                    same_type(ours, redis);
                }
            }),
            ("KEYS", _) => any_order(ours, redis),
            ("SCAN", cursor) => scan(cursor, ours, redis),
            ("TTL" | "EXPIRETIME", _) => near(ours, redis, 0, self.skew / 1000 + 1),
            ("PTTL", _) => self.span(ours, redis),
            ("PEXPIRETIME", _) => self.instant(ours, redis),
            ("XINFO", _) => self.xinfo(ours, redis),
            ("XPENDING", _) if command.0.len() > 3 => self.idle_times(ours, redis),
            ("XREADGROUP", _) if matches!(redis, Value::Map(_)) => {
                fields(ours, redis, |_, ours, redis| self.idle_times(ours, redis));
            }
            ("XREADGROUP", _) => children(ours, redis).for_each(|(ours, redis)| {
                fields(ours, redis, |_, ours, redis| self.idle_times(ours, redis));
            }),
            _ => {}
        }
    }

    fn xinfo(&self, ours: &mut Value, redis: &Value) {
        children(ours, redis).for_each(|(ours, redis)| self.xinfo_fields(ours, redis));
        self.xinfo_fields(ours, redis);
    }

    fn xinfo_fields(&self, ours: &mut Value, redis: &Value) {
        fields(ours, redis, |name, ours, redis| match name {
            b"radix-tree-keys" | b"radix-tree-nodes" => same_type(ours, redis),
            // `state` checks the number.
            b"lag" if !is_usable_lag(redis) && is_usable_lag(ours) => *ours = redis.clone(),
            b"idle" if self.is_set_back(ours, redis, |idle| self.now - idle) => {
                *ours = redis.clone()
            }
            b"seen-time" if self.is_set_back(ours, redis, |time| time) => *ours = redis.clone(),
            b"idle" | b"inactive" => self.span(ours, redis),
            b"seen-time" | b"active-time" => self.instant(ours, redis),
            b"groups" | b"consumers" => self.xinfo(ours, redis),
            b"pending" => children(ours, redis).for_each(|(ours, redis)| {
                if let Some((ours, redis)) = children(ours, redis).nth_back(1) {
                    self.instant(ours, redis);
                }
            }),
            _ => {}
        });
    }

    fn is_set_back(&self, ours: &Value, redis: &Value, to_time: impl Fn(i64) -> i64) -> bool {
        let (ours, redis) = (to_time(ours.integer()), to_time(redis.integer()));
        (GIVEN_TIMES..redis).contains(&ours) && redis <= self.killed_at + self.skew
    }

    fn idle_times(&self, ours: &mut Value, redis: &Value) {
        for (ours, redis) in children(ours, redis) {
            if let Some((ours, redis)) = children(ours, redis).nth(2) {
                self.span(ours, redis);
            }
        }
    }

    fn instant(&self, ours: &mut Value, redis: &Value) {
        near(ours, redis, GIVEN_TIMES, self.skew);
    }

    /// The time between two readings of the clock.
    fn span(&self, ours: &mut Value, redis: &Value) {
        near(ours, redis, 0, 2 * self.skew);
    }
}

pub fn is_usable_lag(lag: &Value) -> bool {
    matches!(lag, Value::Integer(0..))
}

/// Numbers below `least` must be equal.
fn near(ours: &mut Value, redis: &Value, least: i64, tolerance: i64) {
    if let (Value::Integer(ours), &Value::Integer(redis)) = (ours, redis)
        && redis.min(*ours) >= least
        && (*ours - redis).abs() <= tolerance
    {
        *ours = redis;
    }
}

fn same_type(ours: &mut Value, redis: &Value) {
    if std::mem::discriminant(ours) == std::mem::discriminant(redis)
        && !matches!(redis, Value::Error(_))
    {
        *ours = redis.clone();
    }
}

fn any_order(ours: &mut Value, redis: &Value) {
    if let (Value::Array(ours), Value::Array(redis)) = (ours, redis) {
        ours.sort_by_key(|item| redis.iter().position(|other| other == item));
    }
}

/// Cursors are each server's own, so only a scan that is whole in one page has one right reply.
fn scan(cursor: &str, ours: &mut Value, redis: &Value) {
    let is_last = |page: &Value| matches!(page, Value::Array(page) if page[0] == Value::bulk("0"));
    let is_whole = cursor == "0" && is_last(ours) && is_last(redis);
    let excuse = if is_whole { any_order } else { same_type };
    children(ours, redis).for_each(|(ours, redis)| excuse(ours, redis));
}

/// The elements of two arrays, side by side.
fn children<'a>(
    ours: &'a mut Value,
    redis: &'a Value,
) -> impl DoubleEndedIterator<Item = (&'a mut Value, &'a Value)> {
    match (ours, redis) {
        (Value::Array(ours), Value::Array(redis)) => ours.iter_mut().zip(redis.iter()),
        _ => [].iter_mut().zip([].iter()),
    }
}

/// Visits the values of two maps, or of two flat arrays of names and values.
fn fields(ours: &mut Value, redis: &Value, mut visit: impl FnMut(&[u8], &mut Value, &Value)) {
    let mut visit = |name: &Value, ours: &mut Value, redis: &Value| {
        if let Value::Bulk(name) = name {
            visit(name, ours, redis);
        }
    };
    match (ours, redis) {
        (Value::Map(ours), Value::Map(redis)) => {
            for ((_, ours), (name, redis)) in ours.iter_mut().zip(redis) {
                visit(name, ours, redis);
            }
        }
        (Value::Array(ours), Value::Array(redis)) => {
            let pairs = ours.as_chunks_mut().0.iter_mut().zip(redis.as_chunks().0);
            pairs.for_each(|([_, ours], [name, redis])| visit(name, ours, redis));
        }
        _ => {}
    }
}

fn first_difference<'a>(ours: &'a Value, redis: &'a Value) -> Both<&'a Value> {
    let inner = match (ours, redis) {
        (Value::Array(ours), Value::Array(redis)) if ours.len() == redis.len() => {
            ours.iter().zip(redis).find(|(ours, redis)| ours != redis)
        }
        _ => None,
    };
    inner.map_or([ours, redis], |(ours, redis)| first_difference(ours, redis))
}

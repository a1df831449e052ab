//! Reads arguments as strictly, and as leniently, as Redis does.

use super::failure::{Answer, Failure, SYNTAX};
use super::words::{before_zero, is_space};
use crate::{NewId, Refs, StreamId, Timestamp};
use std::ops::RangeInclusive;
use std::time::Duration;

pub(super) const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";
const INVALID_ID: &str = "ERR Invalid stream ID specified as stream command argument";

/// A request's words, the command's name first. There are as many as its arity demands.
pub(super) type Words<'a> = &'a [&'a [u8]];

/// Whether `word` is `keyword`, in any case.
#[inline]
pub(super) fn is(word: &[u8], keyword: &str) -> bool {
    let Some((start, rest)) = word.split_at_checked(keyword.len()) else { return false };
    matches!(rest, [] | [0, ..]) && start.eq_ignore_ascii_case(keyword.as_bytes())
}

/// Takes only the one way of writing each number: no `+5`, `05` or `-0`.
pub(super) fn parse_integer(word: &[u8]) -> Option<i64> {
    match word {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(word).ok()?.parse().ok(),
        _ => None,
    }
}

pub(super) fn integer(word: &[u8]) -> Answer<i64> {
    integer_or(word, NOT_AN_INTEGER)
}

pub(super) fn integer_or(word: &[u8], error: &str) -> Answer<i64> {
    parse_integer(word).ok_or_else(|| error.into())
}

/// An integer, with its own error for a negative one.
pub(super) fn non_negative(word: &[u8], error: &str) -> Answer<u64> {
    u64::try_from(integer(word)?).map_err(|_| error.into())
}

/// The value of the option `name`, which may not be negative.
pub(super) fn amount(word: &[u8], name: &str) -> Answer<u64> {
    non_negative(word, &format!("ERR The {name} argument must be >= 0."))
}

/// An integer of at least 1, with one error for anything else.
pub(super) fn positive(word: &[u8], error: &str) -> Answer<usize> {
    parse_integer(word).map(to_count).filter(|&count| count > 0).ok_or_else(|| error.into())
}

/// A negative count is 0.
pub(super) fn to_count(count: i64) -> usize {
    usize::try_from(count.max(0)).unwrap_or(usize::MAX)
}

/// A negative time is 0.
pub(super) fn to_duration(ms: i64) -> Duration {
    Duration::from_millis(ms.max(0).unsigned_abs())
}

/// A number of milliseconds to wait from `now`.
pub(super) fn timeout(word: &[u8], now: Timestamp) -> Answer<Duration> {
    match integer_or(word, "ERR timeout is not an integer or out of range")? {
        ..0 => Err("ERR timeout is negative".into()),
        ms if ms.checked_add_unsigned(now.as_millis()).is_none() => {
            Err("ERR timeout is out of range".into())
        }
        ms => Ok(to_duration(ms)),
    }
}

/// A half of an ID, which may have leading spaces, a `+` and zeros.
pub(super) fn parse_unsigned(word: &[u8]) -> Option<u64> {
    let spaces = word.iter().take_while(|&&byte| is_space(byte)).count();
    str::from_utf8(&word[spaces..]).ok()?.parse().ok()
}

/// The `ms` of an ID, and whatever follows its dash.
fn split_id(word: &[u8]) -> Option<(u64, Option<&[u8]>)> {
    let mut halves = before_zero(word).splitn(2, |&byte| byte == b'-');
    let ms = parse_unsigned(halves.next()?).filter(|_| word.len() <= 127)?;
    Some((ms, halves.next()))
}

fn parse_id(word: &[u8], missing_seq: u64) -> Option<StreamId> {
    let (ms, seq) = split_id(word)?;
    Some(StreamId::new(ms, seq.map_or(Some(missing_seq), parse_unsigned)?))
}

pub(super) fn id(word: &[u8]) -> Answer<StreamId> {
    parse_id(word, 0).ok_or_else(|| INVALID_ID.into())
}

pub(super) fn ids(words: Words<'_>) -> Answer<Vec<StreamId>> {
    words.iter().map(|word| id(word)).collect()
}

/// The ID of an XADD.
pub(super) fn new_id(word: &[u8]) -> Answer<NewId> {
    match (before_zero(word), split_id(word)) {
        (b"*", _) => Ok(NewId::Auto),
        (_, Some((ms, Some(b"*")))) => Ok(NewId::InMillisecond(ms)),
        _ => id(word).map(NewId::Exact),
    }
}

/// An ID, `-` or `+`.
pub(super) fn id_or_extreme(word: &[u8], missing_seq: u64) -> Answer<StreamId> {
    match before_zero(word) {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => parse_id(word, missing_seq).ok_or_else(|| INVALID_ID.into()),
    }
}

/// The first ID of a range.
pub(super) fn range_start(word: &[u8]) -> Answer<StreamId> {
    match word {
        [b'(', rest @ ..] => {
            id(rest)?.successor().ok_or_else(|| "ERR invalid start ID for the interval".into())
        }
        _ => id_or_extreme(word, 0),
    }
}

pub(super) fn range(start: &[u8], end: &[u8]) -> Answer<RangeInclusive<StreamId>> {
    let first = range_start(start)?;
    let last = match end {
        [b'(', rest @ ..] => {
            let excluded = parse_id(rest, u64::MAX).ok_or(INVALID_ID)?;
            excluded.predecessor().ok_or("ERR invalid end ID for the interval")?
        }
        _ => id_or_extreme(end, u64::MAX)?,
    };
    Ok(first..=last)
}

pub(super) fn parse_refs(word: &[u8]) -> Option<Refs> {
    let modes = [("KEEPREF", Refs::Keep), ("DELREF", Refs::Delete), ("ACKED", Refs::Acked)];
    modes.into_iter().find(|(name, _)| is(word, name)).map(|(_, refs)| refs)
}

/// Steps through a command's options.
pub(super) struct Options<'a>(pub Words<'a>);

impl<'a> Options<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().copied()
    }

    /// Takes `keyword`, if it is next.
    pub fn flag(&mut self, keyword: &str) -> bool {
        self.values::<0>(keyword).is_some()
    }

    /// Takes `keyword` and its value, if they are next.
    pub fn value(&mut self, keyword: &str) -> Option<&'a [u8]> {
        self.values(keyword).map(|[value]| value)
    }

    pub fn values<const N: usize>(&mut self, keyword: &str) -> Option<[&'a [u8]; N]> {
        let (_, rest) = self.0.split_first().filter(|(word, _)| is(word, keyword))?;
        let (values, rest) = rest.split_first_chunk()?;
        self.0 = rest;
        Some(*values)
    }

    /// The value of `keyword`, which must be next.
    pub fn expect(&mut self, keyword: &str) -> Answer<&'a [u8]> {
        self.value(keyword).ok_or_else(|| SYNTAX.into())
    }

    /// The error for the next word, which is no option. `template` has a place for it.
    pub fn unknown(&self, template: &str) -> Failure {
        Failure::naming(template, &self.0[..1.min(self.0.len())])
    }
}

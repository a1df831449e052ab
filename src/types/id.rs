//! Entry IDs, and ranges of them.

use super::time::Timestamp;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

/// The ID of an entry: a time in milliseconds and a sequence number, written `ms-seq`.
///
/// ```
/// use streamlog::StreamId;
///
/// let id: StreamId = "1710000000000-3".parse()?;
/// assert_eq!(id, StreamId::new(1_710_000_000_000, 3));
/// # Ok::<(), streamlog::ParseIdError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    ms: u64,
    seq: u64,
}

impl StreamId {
    /// The ID so many further in its millisecond, which must have that many.
    #[inline]
    pub(crate) fn plus_seq(self, count: u64) -> Self {
        Self::new(self.ms(), self.seq() + count)
    }

    /// `0-0`, which is below every entry.
    pub const MIN: Self = Self::new(0, 0);
    /// The highest ID.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// The ID `ms-seq`.
    #[inline]
    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// The first half: for an automatic ID, milliseconds since the Unix epoch.
    #[inline]
    pub const fn ms(self) -> u64 {
        self.ms
    }

    /// The first half as a time, which for an automatic ID is when the entry was appended.
    pub const fn time(self) -> Timestamp {
        Timestamp::from_millis(self.ms)
    }

    /// The second half, which orders the entries of one millisecond.
    #[inline]
    pub const fn seq(self) -> u64 {
        self.seq
    }

    /// The next higher ID, or `None` for [`StreamId::MAX`].
    #[inline]
    pub fn successor(self) -> Option<Self> {
        self.to_bits().checked_add(1).map(Self::from_bits)
    }

    /// The next lower ID, or `None` for [`StreamId::MIN`].
    pub fn predecessor(self) -> Option<Self> {
        self.to_bits().checked_sub(1).map(Self::from_bits)
    }

    #[inline]
    fn to_bits(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    fn from_bits(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return f.pad(&format!("{}-{}", self.ms, self.seq));
        }
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl fmt::Debug for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<&StreamId> for StreamId {
    fn from(id: &StreamId) -> Self {
        *id
    }
}

pub(crate) const ID_SYNTAX: &str =
    "a stream ID is `ms-seq` or `ms`, where each is an unsigned 64-bit number";

/// The text is not a [`StreamId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{ID_SYNTAX}")]
#[non_exhaustive]
pub struct ParseIdError;

impl FromStr for StreamId {
    type Err = ParseIdError;

    /// Reads `ms-seq`, or a bare `ms` as `ms-0`.
    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let (ms, seq) = text.split_once('-').unwrap_or((text, "0"));
        match (ms.parse(), seq.parse()) {
            (Ok(ms), Ok(seq)) if !text.contains('+') => Ok(Self::new(ms, seq)),
            _ => Err(ParseIdError),
        }
    }
}

/// As the string `ms-seq`.
#[cfg(feature = "serde")]
impl serde::Serialize for StreamId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for StreamId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The IDs from `first` to `last`, both included. Empty if `first` is the higher.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdSpan {
    pub first: StreamId,
    pub last: StreamId,
}

impl IdSpan {
    pub const ALL: Self = Self { first: StreamId::MIN, last: StreamId::MAX };
    pub const EMPTY: Self = Self { first: StreamId::MAX, last: StreamId::MIN };

    /// The part of it above `id`.
    pub fn above(self, id: StreamId) -> Self {
        id.successor().map_or(Self::EMPTY, |first| Self { first: first.max(self.first), ..self })
    }

    pub fn of(bounds: impl RangeBounds<StreamId>) -> Self {
        let first = match bounds.start_bound() {
            Bound::Included(id) => Some(*id),
            Bound::Excluded(id) => id.successor(),
            Bound::Unbounded => Some(StreamId::MIN),
        };
        let last = match bounds.end_bound() {
            Bound::Included(id) => Some(*id),
            Bound::Excluded(id) => id.predecessor(),
            Bound::Unbounded => Some(StreamId::MAX),
        };
        first.zip(last).map_or(Self::EMPTY, |(first, last)| Self { first, last })
    }

    pub fn after(id: StreamId) -> Self {
        Self::of((Bound::Excluded(id), Bound::Unbounded))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.first > self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_carry_between_the_halves() {
        assert_eq!(StreamId::new(1, u64::MAX).successor(), Some(StreamId::new(2, 0)));
        assert_eq!(StreamId::new(2, 0).predecessor(), Some(StreamId::new(1, u64::MAX)));
        assert_eq!(StreamId::MAX.successor(), None);
        assert_eq!(StreamId::MIN.predecessor(), None);
    }

    #[test]
    fn only_well_formed_ids_parse() {
        assert_eq!("7".parse(), Ok(StreamId::new(7, 0)));
        assert_eq!(StreamId::MAX.to_string().parse(), Ok(StreamId::MAX));
        for bad in ["", "-", "1-", "-1", "1--1", "1-2-3", "+1-+2", "a", "18446744073709551616-0"] {
            assert_eq!(bad.parse::<StreamId>(), Err(ParseIdError), "{bad:?}");
        }
    }

    #[test]
    fn bounds_beyond_the_ends_are_empty() {
        assert!(IdSpan::after(StreamId::MAX).is_empty());
        assert!(IdSpan::of(..StreamId::MIN).is_empty());
        assert!(!IdSpan::of(StreamId::MAX..).is_empty());
    }
}

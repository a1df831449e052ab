//! The effects that change one consumer group.

use super::codec::{Put, Reader, tagged};
use super::ids::Ids;
use super::rules::{put_delivery, read_delivery};
use crate::types::{DeliveryRule, StreamId, Timestamp};
use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;
use twox_hash::XxHash3_128;

/// A change to one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum GroupEffect<'a> {
    /// Creates the group if need be.
    SetCursor {
        cursor: StreamId,
        entries_read: Option<u64>,
    },
    Destroy,
    /// Creates the consumer if need be.
    SetConsumer {
        name: &'a [u8],
        seen: Timestamp,
        active: Option<Timestamp>,
    },
    /// Also drops the consumer's pending entries.
    DeleteConsumer {
        name: &'a [u8],
    },
    /// Makes the IDs pending, in this order, also those that are parked. With no owner they are
    /// released.
    Assign {
        owner: Option<&'a [u8]>,
        time: Timestamp,
        count: u64,
        ids: Ids<'a>,
    },
    /// Drops the IDs, whether they are pending or parked.
    Ack {
        ids: Ids<'a>,
    },
    /// The most deliveries, and the target.
    SetDeadLetter(Option<(u64, &'a [u8])>),
    /// If the field to order by changes, all entries lose their keys.
    SetDelivery(Option<Arc<DeliveryRule>>),
    /// Parks the IDs, whether they are pending, parked or neither.
    Park(Cow<'a, [(StreamId, Parking)]>),
    /// Gives keys to those of the IDs that are pending.
    SetKeys(Cow<'a, [(StreamId, KeyHash)]>),
    SetPaused(bool),
    /// How many dead letters it has made, less those that it has taken back.
    SetDead(u64),
    SetMissed {
        counted: u64,
        overtaken_at: Option<u64>,
    },
}

/// Stands for the value by which an entry is ordered. Two values with the same hash only wait for
/// each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(NonZeroU64);

impl KeyHash {
    pub const MIN: Self = Self(NonZeroU64::MIN);

    pub fn of(value: &[u8]) -> Self {
        NonZeroU64::new(XxHash3_128::oneshot(value) as u64).map_or(Self::MIN, Self)
    }

    fn put(out: &mut Vec<u8>, key: Self) {
        out.put_u64(key.0);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        NonZeroU64::new(reader.u64()?).map(Self)
    }
}

/// What a parked entry waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Parking {
    /// Zero if it waits only for its key.
    pub due: Timestamp,
    pub deliveries: u64,
    pub key: Option<KeyHash>,
}

impl Parking {
    fn put(out: &mut Vec<u8>, parking: Self) {
        out.put_time(parking.due);
        out.put_varint(parking.deliveries);
        out.put_option(parking.key, KeyHash::put);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            due: reader.time()?,
            deliveries: reader.varint()?,
            key: reader.option(KeyHash::read)?,
        })
    }
}

impl<'a> GroupEffect<'a> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::SetCursor { cursor, entries_read } => {
                tagged(out, 1).put_id(*cursor);
                out.put_option(*entries_read, Vec::put_varint);
            }
            Self::Destroy => out.push(2),
            Self::SetConsumer { name, seen, active } => {
                tagged(out, 3).put_bytes(name);
                out.put_time(*seen);
                out.put_option(*active, Vec::put_time);
            }
            Self::DeleteConsumer { name } => tagged(out, 4).put_bytes(name),
            Self::Assign { owner, time, count, ids } => {
                tagged(out, 5).put_option(*owner, Vec::put_bytes);
                out.put_time(*time);
                out.put_varint(*count);
                out.put_ids(ids);
            }
            Self::Ack { ids } => tagged(out, 6).put_ids(ids),
            Self::SetDeadLetter(rule) => tagged(out, 7).put_option(*rule, |out, (max, target)| {
                out.put_varint(max);
                out.put_bytes(target);
            }),
            Self::SetDelivery(rule) => tagged(out, 8).put_option(rule.as_deref(), put_delivery),
            Self::Park(rows) => tagged(out, 9).put_rows(rows, Parking::put),
            Self::SetKeys(rows) => tagged(out, 10).put_rows(rows, KeyHash::put),
            Self::SetPaused(is_paused) => tagged(out, 11).push((*is_paused).into()),
            Self::SetDead(count) => tagged(out, 12).put_varint(*count),
            Self::SetMissed { counted, overtaken_at } => {
                tagged(out, 13).put_varint(*counted);
                out.put_option(*overtaken_at, Vec::put_varint);
            }
        }
    }

    pub(super) fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.byte()? {
            1 => Self::SetCursor {
                cursor: reader.id()?,
                entries_read: reader.option(Reader::varint)?,
            },
            2 => Self::Destroy,
            3 => Self::SetConsumer {
                name: reader.bytes()?,
                seen: reader.time()?,
                active: reader.option(Reader::time)?,
            },
            4 => Self::DeleteConsumer { name: reader.bytes()? },
            5 => Self::Assign {
                owner: reader.option(Reader::bytes)?,
                time: reader.time()?,
                count: reader.varint()?,
                ids: Ids::read(reader)?,
            },
            6 => Self::Ack { ids: Ids::read(reader)? },
            7 => Self::SetDeadLetter(reader.option(|r| Some((r.varint()?, r.bytes()?)))?),
            8 => Self::SetDelivery(reader.option(read_delivery)?.map(Arc::new)),
            9 => Self::Park(reader.rows(Parking::read)?.into()),
            10 => Self::SetKeys(reader.rows(KeyHash::read)?.into()),
            11 => Self::SetPaused(reader.flag()?),
            12 => Self::SetDead(reader.varint()?),
            13 => Self::SetMissed {
                counted: reader.varint()?,
                overtaken_at: reader.option(Reader::varint)?,
            },
            _ => return None,
        })
    }
}

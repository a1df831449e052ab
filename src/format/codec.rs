//! The primitives that every structure is made of. A decoder returns `None` for bad input.

use crate::types::numbers::MAX_NUMBER;
use crate::types::{StreamId, Timestamp};

/// Appends primitives to a buffer.
pub(crate) trait Put {
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: impl Into<u64>);
    fn put_varint(&mut self, value: impl Into<u64>);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_time(&mut self, time: Timestamp);
    fn put_id(&mut self, id: StreamId);
    /// An ID as its distance from `previous`. Any order works; ascending is the shortest.
    fn put_id_after(&mut self, previous: StreamId, id: StreamId);
    fn put_ids(&mut self, ids: &[StreamId]);
    /// Like [`put_ids`](Self::put_ids), with something after each.
    fn put_rows<T: Copy>(&mut self, rows: &[(StreamId, T)], put: impl Fn(&mut Self, T));
    fn put_option<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T));
    /// Appends the checksum of everything from `start` on.
    fn put_checksum(&mut self, start: usize, context: Option<Context>);
}

impl Put for Vec<u8> {
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_u64(&mut self, value: impl Into<u64>) {
        self.extend_from_slice(&value.into().to_le_bytes());
    }

    #[inline(always)]
    fn put_varint(&mut self, value: impl Into<u64>) {
        let mut rest: u64 = value.into();
        while rest >= 0x80 {
            self.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.push(rest as u8);
    }

    #[inline(always)]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_time(&mut self, time: Timestamp) {
        self.put_varint(time.as_millis());
    }

    #[inline(always)]
    fn put_id(&mut self, id: StreamId) {
        self.put_varint(id.ms());
        self.put_varint(id.seq());
    }

    #[inline]
    fn put_id_after(&mut self, previous: StreamId, id: StreamId) {
        let step = id.ms().wrapping_sub(previous.ms());
        self.put_varint(step);
        self.put_varint(if step == 0 { id.seq().wrapping_sub(previous.seq()) } else { id.seq() });
    }

    fn put_ids(&mut self, ids: &[StreamId]) {
        self.put_varint(ids.len() as u64);
        let mut previous = StreamId::MIN;
        for &id in ids {
            self.put_id_after(previous, id);
            previous = id;
        }
    }

    fn put_rows<T: Copy>(&mut self, rows: &[(StreamId, T)], put: impl Fn(&mut Self, T)) {
        self.put_varint(rows.len() as u64);
        let mut previous = StreamId::MIN;
        for &(id, rest) in rows {
            self.put_id_after(std::mem::replace(&mut previous, id), id);
            put(self, rest);
        }
    }

    fn put_option<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.push(value.is_some().into());
        if let Some(value) = value {
            put(self, value);
        }
    }

    fn put_checksum(&mut self, start: usize, context: Option<Context>) {
        self.put_u32(checksum(context, &self[start..]));
    }
}

#[inline(always)]
pub(super) fn tagged(out: &mut Vec<u8>, tag: u8) -> &mut Vec<u8> {
    out.push(tag);
    out
}

/// Says where bytes belong. It is checksummed with them, but not stored.
pub(crate) type Context = [u64; 4];

pub(crate) const CHECKSUM_LEN: usize = 4;

/// CRC-32 of `context`, then of `bytes`.
#[inline(always)]
pub(crate) fn checksum(context: Option<Context>, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    if let Some(words) = context {
        hasher.update(words.map(u64::to_le_bytes).as_flattened());
    }
    hasher.update(bytes);
    hasher.finalize()
}

/// Checks and strips the checksum that ends `bytes`.
pub(crate) fn verified(context: Option<Context>, bytes: &[u8]) -> Option<&[u8]> {
    let (content, stored) = bytes.split_last_chunk::<CHECKSUM_LEN>()?;
    (checksum(context, content) == u32::from_le_bytes(*stored)).then_some(content)
}

/// Takes primitives off the front of a slice.
#[derive(Clone, Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads a value that must be all there is.
    pub fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        read(&mut self).filter(|_| self.is_empty())
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        let (&byte, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(byte)
    }

    pub fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    /// Always inlined, and without a call: one in a scan's loop costs it its registers.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = u64::from(self.byte()?);
        if value < 0x80 {
            return Some(value);
        }
        std::hint::cold_path();
        let mut shift = 7;
        value &= 0x7f;
        loop {
            // The tenth byte has room for one bit.
            let byte = self.byte().filter(|&byte| shift < 63 || byte <= 1)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
            shift += 7;
        }
    }

    /// One of the engine's own numbers, as a varint.
    pub fn number<T: From<u64>>(&mut self) -> Option<T> {
        in_range(self.varint()?)
    }

    /// One of the engine's own numbers, in eight bytes.
    pub fn fixed_number<T: From<u64>>(&mut self) -> Option<T> {
        in_range(self.u64()?)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.varint()?).ok()?;
        self.take(len)
    }

    pub fn time(&mut self) -> Option<Timestamp> {
        self.varint().map(Timestamp::from_millis)
    }

    pub fn id(&mut self) -> Option<StreamId> {
        Some(StreamId::new(self.varint()?, self.varint()?))
    }

    #[inline]
    pub fn id_after(&mut self, previous: StreamId) -> Option<StreamId> {
        let (step, seq) = (self.varint()?, self.varint()?);
        let base = if step == 0 { previous.seq() } else { 0 };
        Some(StreamId::new(previous.ms().wrapping_add(step), base.wrapping_add(seq)))
    }

    pub fn ids(&mut self) -> Option<Vec<StreamId>> {
        let mut previous = StreamId::MIN;
        self.list(|reader| {
            previous = reader.id_after(previous)?;
            Some(previous)
        })
    }

    pub fn rows<T>(&mut self, rest: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<(StreamId, T)>> {
        let mut previous = StreamId::MIN;
        self.list(|reader| {
            previous = reader.id_after(previous)?;
            Some((previous, rest(reader)?))
        })
    }

    /// A count, then that many items. Memory follows the items that are really there.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.varint()?;
        let mut items = Vec::with_capacity(count.min(1024) as usize);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Some(items)
    }

    pub fn option<T>(&mut self, item: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { item(self).map(Some) } else { Some(None) }
    }
}

pub(super) fn in_range<T: From<u64>>(number: u64) -> Option<T> {
    (number <= MAX_NUMBER).then(|| number.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for value in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            bytes.put_varint(value);
            let mut reader = Reader(&bytes);
            assert_eq!(reader.varint(), Some(value));
            assert!(reader.is_empty());
        }
    }

    #[test]
    fn a_varint_past_64_bits_is_refused() {
        let mut bytes = [0xff; 11];
        assert_eq!(Reader(&bytes).varint(), None);
        bytes[9] = 2;
        assert_eq!(Reader(&bytes).varint(), None);
    }

    #[test]
    fn id_lists_keep_any_order() {
        let ids = [(5, 1), (5, 2), (5, 0), (u64::MAX, u64::MAX), (0, 1), (0, 1)]
            .map(|(ms, seq)| StreamId::new(ms, seq));
        let mut bytes = Vec::new();
        bytes.put_ids(&ids);
        assert_eq!(Reader(&bytes).ids().unwrap(), ids);
    }

    #[test]
    fn a_huge_count_allocates_nothing() {
        let mut bytes = Vec::new();
        bytes.put_varint(u64::MAX);
        assert_eq!(Reader(&bytes).ids(), None);
    }
}

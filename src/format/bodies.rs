//! Entries without their IDs, as the journal carries them.
//!
//! They are encoded before the store is locked. A body's two lists then move into a block as
//! they are.

use super::codec::{Put, Reader};
use crate::types::options::Limits;
use crate::types::{Error, Field, Limit, Result};
use std::cell::Cell;

/// One entry's fields: its names and its values, each a list of length-prefixed strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Body<'a> {
    pub names: &'a [u8],
    pub values: &'a [u8],
}

impl<'a> Body<'a> {
    /// The bytes in its names and values. `None` unless both lists decode, to the same number of
    /// strings, and at least one.
    #[inline]
    pub fn size(self) -> Option<u64> {
        ListSize::of(self.names)?.with(self.values)
    }

    #[inline(always)]
    pub fn fields(self) -> BodyFields<'a> {
        BodyFields { names: Reader(self.names), values: Reader(self.values) }
    }
}

/// How many strings a list has, and how many bytes they have.
#[derive(Clone, Copy, Default)]
struct ListSize(usize, usize);

impl ListSize {
    /// `None` if the list is malformed or empty.
    #[inline]
    fn of(strings: &[u8]) -> Option<Self> {
        let (mut reader, mut size) = (Reader(strings), Self::default());
        loop {
            size = Self(size.0 + 1, size.1 + reader.bytes()?.len());
            if reader.is_empty() {
                return Some(size);
            }
        }
    }

    /// The bytes of these names with `values`, if there are as many of each.
    #[inline]
    fn with(self, values: &[u8]) -> Option<u64> {
        let values = Self::of(values).filter(|values| values.0 == self.0)?;
        Some((self.1 + values.1) as u64)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BodyFields<'a> {
    names: Reader<'a>,
    values: Reader<'a>,
}

impl<'a> Iterator for BodyFields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.names.bytes()?, self.values.bytes()?))
    }
}

thread_local! {
    /// The buffers of this thread's last `BodyWriter`.
    static BUFFERS: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

/// Encodes bodies one after another.
#[derive(Debug)]
pub(crate) struct BodyWriter {
    bytes: Vec<u8>,
    /// The latest list of names.
    names: Vec<u8>,
}

impl BodyWriter {
    #[inline]
    pub fn new() -> Self {
        let [bytes, names] = BUFFERS.try_with(Cell::take).unwrap_or_default();
        Self { bytes, names }
    }

    /// Adds a body, which must be well formed.
    pub fn push(&mut self, body: Body<'_>) {
        let is_same = !self.bytes.is_empty() && self.names == body.names;
        body.names.clone_into(&mut self.names);
        self.bytes.put_bytes(body.values);
        self.bytes.put_bytes(if is_same { &[] } else { body.names });
    }

    /// Adds a body, within the limits. After an error the writer is of no more use.
    #[inline]
    pub fn push_fields(
        &mut self,
        fields: impl IntoIterator<Item: Field>,
        limits: Limits,
    ) -> Result<()> {
        let Self { bytes, names } = self;
        let (start, mut is_same) = (bytes.len(), !bytes.is_empty());
        let (mut size, mut names_len) = (0, 0);
        // For the length of the values.
        bytes.push(0);
        for field in fields {
            let (name, value) = field.name_and_value();
            size += name.len() + value.len();
            Limit::Entry.check(size, limits.entry)?;
            let mut known = Reader(&names[names_len..]);
            if known.bytes() == Some(name) {
                names_len = names.len() - known.0.len();
            } else {
                names.truncate(names_len);
                names.put_bytes(name);
                (names_len, is_same) = (names.len(), false);
            }
            bytes.put_bytes(value);
            Limit::Commit.check(bytes.len() + names_len, limits.commit)?;
        }
        match bytes.len() - start - 1 {
            0 => return Err(Error::NoFields),
            len @ ..0x80 => bytes[start] = len as u8,
            len => put_long_length(bytes, start, len),
        }
        is_same &= names_len == names.len();
        names.truncate(names_len);
        bytes.put_bytes(if is_same { &[] } else { names });
        Ok(())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Puts `len` in the place of the one byte at `at`, which that many bytes follow.
fn put_long_length(bytes: &mut Vec<u8>, at: usize, len: usize) {
    let width = (len.ilog2() / 7 + 1) as usize;
    bytes.resize(at + width + len, 0);
    bytes.copy_within(at + 1..at + 1 + len, at + width);
    for (place, byte) in bytes[at..at + width].iter_mut().enumerate() {
        *byte = (len >> (7 * place)) as u8 | if place + 1 < width { 0x80 } else { 0 };
    }
}

impl Drop for BodyWriter {
    #[inline]
    fn drop(&mut self) {
        if self.bytes.capacity() + self.names.capacity() <= 256 << 10 {
            self.bytes.clear();
            let buffers = [std::mem::take(&mut self.bytes), std::mem::take(&mut self.names)];
            // A thread that is ending has no use for them.
            let _ = BUFFERS.try_with(|kept| kept.set(buffers));
        }
    }
}

pub(crate) struct BodyReader<'a> {
    reader: Reader<'a>,
    names: &'a [u8],
    size: ListSize,
}

impl<'a> BodyReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { reader: Reader(bytes), names: &[], size: ListSize::default() }
    }

    /// The next body and its [size](Body::size). `None` at the end, and for bad input.
    #[inline(always)]
    pub fn read(&mut self) -> Option<(Body<'a>, u64)> {
        let (values, names) = (self.reader.bytes()?, self.reader.bytes()?);
        if !names.is_empty() {
            (self.names, self.size) = (names, ListSize::of(names)?);
        }
        Some((Body { names: self.names, values }, self.size.with(values)?))
    }

    pub fn is_empty(&self) -> bool {
        self.reader.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_come_back_whatever_names_and_lengths_follow_each_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let field = |rng: &mut fastrand::Rng| {
                let len = [0, 1, 126, 127, 128, 16_381, 16_382, 16_383][rng.usize(..8)];
                (["", "a", "ab"][rng.usize(..3)].as_bytes(), vec![rng.u8(..); len])
            };
            let entries: Vec<Vec<_>> =
                (0..5).map(|_| (0..rng.usize(1..3)).map(|_| field(&mut rng)).collect()).collect();
            let mut writer = BodyWriter::new();
            entries.iter().for_each(|fields| writer.push_fields(fields, Limits::NONE).unwrap());
            let mut reader = BodyReader::new(writer.bytes());
            for fields in &entries {
                assert!(
                    reader.read().unwrap().0.fields().eq(fields.iter().map(|(n, v)| (*n, &v[..])))
                );
            }
            assert!(reader.is_empty());
        }
    }
}

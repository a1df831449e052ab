//! Entries without their IDs, as the journal carries them.
//!
//! They are encoded before the store is locked. A body's two lists then move into a block as
//! they are.

use super::codec::{Put, Reader};

/// One entry's fields: its names and its values, each a list of length-prefixed strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Body<'a> {
    pub names: &'a [u8],
    pub values: &'a [u8],
}

impl<'a> Body<'a> {
    /// Whether both lists decode, to the same number of strings, and at least one.
    #[inline]
    pub fn is_well_formed(self) -> bool {
        count(self.names).is_some_and(|names| count(self.values) == Some(names))
    }

    #[inline]
    pub fn fields(self) -> BodyFields<'a> {
        BodyFields { names: Reader(self.names), values: Reader(self.values) }
    }
}

/// How many strings a list has. `None` if it is malformed or empty.
#[inline]
fn count(strings: &[u8]) -> Option<usize> {
    let (mut reader, mut count) = (Reader(strings), 0);
    loop {
        reader.bytes()?;
        count += 1;
        if reader.is_empty() {
            return Some(count);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct BodyFields<'a> {
    names: Reader<'a>,
    values: Reader<'a>,
}

impl<'a> Iterator for BodyFields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.names.bytes()?, self.values.bytes()?))
    }
}

/// Encodes bodies one after another.
#[derive(Debug, Default)]
pub(crate) struct BodyWriter {
    bytes: Vec<u8>,
    /// Where in `bytes` the latest list of names is.
    latest_names: std::ops::Range<usize>,
}

impl BodyWriter {
    /// Adds a body, which must be well formed.
    #[inline]
    pub fn push(&mut self, body: Body<'_>) {
        /// The most that the two lengths can take.
        const LENGTHS: usize = 10;
        self.bytes.reserve(body.names.len() + body.values.len() + LENGTHS);
        if self.bytes[self.latest_names.clone()] == *body.names {
            self.bytes.push(0);
        } else {
            self.bytes.put_bytes(body.names);
            self.latest_names = self.bytes.len() - body.names.len()..self.bytes.len();
        }
        self.bytes.put_bytes(body.values);
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) struct BodyReader<'a> {
    reader: Reader<'a>,
    names: &'a [u8],
    fields: usize,
}

impl<'a> BodyReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { reader: Reader(bytes), names: &[], fields: 0 }
    }

    /// `None` at the end, and for bad input.
    #[inline]
    pub fn read(&mut self) -> Option<Body<'a>> {
        let names = self.reader.bytes()?;
        if !names.is_empty() {
            (self.names, self.fields) = (names, count(names)?);
        }
        let values = self.reader.bytes()?;
        (count(values)? == self.fields).then_some(Body { names: self.names, values })
    }

    pub fn is_empty(&self) -> bool {
        self.reader.is_empty()
    }
}

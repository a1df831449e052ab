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
        let (mut names, mut values) = (Reader(self.names), Reader(self.values));
        while names.bytes().is_some() && values.bytes().is_some() {
            if names.is_empty() {
                return values.is_empty();
            }
        }
        false
    }

    #[inline]
    pub fn fields(self) -> BodyFields<'a> {
        BodyFields { names: Reader(self.names), values: Reader(self.values) }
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
    names: Vec<u8>,
    values: Vec<u8>,
}

impl BodyWriter {
    pub fn new() -> Self {
        // Room for a typical entry, which saves growing each buffer several times.
        let [bytes, names, values] = [384, 128, 256].map(Vec::with_capacity);
        Self { bytes, names, values, ..Self::default() }
    }

    pub fn push_field(&mut self, name: &[u8], value: &[u8]) {
        self.names.put_bytes(name);
        self.values.put_bytes(value);
    }

    /// The encoded size of the body so far.
    pub fn body_len(&self) -> usize {
        self.names.len() + self.values.len()
    }

    /// Ends a body, which must have a field.
    pub fn finish_body(&mut self) {
        if self.bytes[self.latest_names.clone()] == self.names {
            self.bytes.put_bytes(&[]);
        } else {
            self.bytes.put_bytes(&self.names);
            self.latest_names = self.bytes.len() - self.names.len()..self.bytes.len();
        }
        self.bytes.put_bytes(&self.values);
        self.names.clear();
        self.values.clear();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) struct BodyReader<'a> {
    reader: Reader<'a>,
    names: &'a [u8],
}

impl<'a> BodyReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { reader: Reader(bytes), names: &[] }
    }

    /// `None` at the end, and for bad input.
    #[inline]
    pub fn read(&mut self) -> Option<Body<'a>> {
        let names = self.reader.bytes()?;
        if !names.is_empty() {
            self.names = names;
        }
        Some(Body { names: self.names, values: self.reader.bytes()? })
            .filter(|body| body.is_well_formed())
    }

    pub fn is_empty(&self) -> bool {
        self.reader.is_empty()
    }
}

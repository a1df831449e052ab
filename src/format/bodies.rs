//! Entries without their IDs, as the journal carries them.
//!
//! They are encoded before the store is locked. A body's two lists then move into a block as
//! they are.

use super::codec::{Put, Reader};
use crate::types::options::Limits;
use crate::types::{Error, Field, Limit, Result};
use std::borrow::Cow;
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
pub(super) struct ListSize(usize, usize);

impl ListSize {
    /// `None` if the list is malformed or empty.
    #[inline]
    pub fn of(strings: &[u8]) -> Option<Self> {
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
    pub fn with(self, values: &[u8]) -> Option<u64> {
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
    /// Each body's values and, unless it `is_run`, its names.
    bytes: Vec<u8>,
    /// The latest list of names.
    names: Vec<u8>,
    /// Whether all have those names.
    is_run: bool,
    /// The bytes in the names and values that were pushed last.
    latest_size: usize,
}

impl BodyWriter {
    #[inline]
    pub fn new() -> Self {
        let [bytes, names] = BUFFERS.try_with(Cell::take).unwrap_or_default();
        Self { bytes, names, is_run: true, latest_size: 0 }
    }

    /// Roughly the bytes that it takes in the journal.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + if self.is_run && !self.bytes.is_empty() { self.names.len() } else { 0 }
    }

    /// As new, but quicker for bodies with the names that it had.
    pub fn cleared(mut self) -> Self {
        self.bytes.clear();
        self.is_run = true;
        self
    }

    /// Adds a body, which must be well formed.
    pub fn push(&mut self, body: Body<'_>) {
        let is_same = self.names == body.names;
        if !is_same {
            self.end_run(self.bytes.len());
            body.names.clone_into(&mut self.names);
        }
        self.bytes.put_bytes(body.values);
        self.put_names(is_same);
    }

    /// Adds a body, within the limits. After an error the writer is of no more use.
    #[inline]
    pub fn push_fields(
        &mut self,
        fields: impl IntoIterator<Item: Field>,
        limits: Limits,
    ) -> Result<()> {
        let (mut start, mut is_same, mut size, mut names_len) = (self.bytes.len(), true, 0, 0);
        // For the length of the values.
        self.bytes.push(0);
        for field in fields {
            let (name, value) = field.name_and_value();
            size += name.len() + value.len();
            Limit::Entry.check(size, limits.entry)?;
            let mut known = Reader(&self.names[names_len..]);
            if known.bytes().is_some_and(|known| is_equal(known, name)) {
                names_len = self.names.len() - known.0.len();
            } else {
                std::hint::cold_path();
                start = self.end_run(start);
                self.names.truncate(names_len);
                self.names.put_bytes(name);
                (names_len, is_same) = (self.names.len(), false);
            }
            self.bytes.put_bytes(value);
            Limit::Commit.check(self.bytes.len() + names_len, limits.commit)?;
        }
        if names_len < self.names.len() {
            (start, is_same) = (self.end_run(start), false);
            self.names.truncate(names_len);
        }
        match self.bytes.len() - start - 1 {
            0 => return Err(Error::NoFields),
            len @ ..0x80 => self.bytes[start] = len as u8,
            len => put_long_length(&mut self.bytes, start, len),
        }
        self.latest_size = size;
        self.put_names(is_same);
        Ok(())
    }

    #[inline]
    fn put_names(&mut self, is_same: bool) {
        if !self.is_run {
            self.bytes.put_bytes(if is_same { &[] } else { &self.names });
        }
    }

    /// For when the body at `start` has other names than those before. Returns where it is then.
    #[cold]
    fn end_run(&mut self, start: usize) -> usize {
        if !self.is_run || start == 0 {
            return start;
        }
        let mut listed = with_names(&self.bytes[..start], &self.names);
        let moved_to = listed.len();
        listed.extend_from_slice(&self.bytes[start..]);
        (self.bytes, self.is_run) = (listed, false);
        moved_to
    }

    /// The names and all the values, if every body has the same names.
    #[inline]
    pub fn as_run(&self) -> Option<(&[u8], &[u8])> {
        self.is_run.then_some((&self.names, &self.bytes))
    }

    /// The bodies, each with its names.
    pub fn listed(&self) -> Cow<'_, [u8]> {
        if self.is_run { with_names(&self.bytes, &self.names).into() } else { (&self.bytes).into() }
    }

    /// The bytes in the names and values of the latest [`push_fields`](Self::push_fields).
    #[inline]
    pub fn latest_size(&self) -> u64 {
        self.latest_size as u64
    }

    /// The body, if it has exactly one.
    #[inline]
    pub fn only(&self) -> Option<Body<'_>> {
        Some(Body { names: &self.names, values: Reader(&self.bytes).bytes()? })
    }
}

/// Gives the first of a run's bodies its `names`, and the others the mark for the same again.
fn with_names(run: &[u8], mut names: &[u8]) -> Vec<u8> {
    let (mut run, mut listed) =
        (Reader(run), Vec::with_capacity(run.len() + run.len() / 16 + names.len()));
    while let Some(values) = run.bytes() {
        listed.put_bytes(values);
        listed.put_bytes(std::mem::take(&mut names));
    }
    listed
}

/// `==`, without a call for the short strings that names are.
#[inline(always)]
fn is_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
        bytes.first_chunk().zip(bytes.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends::<4>(a) == ends(b),
            8..=16 => ends::<8>(a) == ends(b),
            _ => a == b,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::entry_list::{EntryList, NewEntries, Run};
    use crate::types::StreamId;

    #[test]
    fn bodies_come_back_whatever_names_and_lengths_follow_each_other() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (kinds, most) = (rng.usize(..3)..rng.usize(3..7), rng.usize(1..3));
            let field = |rng: &mut fastrand::Rng| {
                let len = [0, 1, 126, 127, 128, 16_381, 16_382, 16_383][rng.usize(..8)];
                (
                    ["", "a", "name", "nave", "a longer name", "a longer game"]
                        [rng.usize(kinds.clone())]
                    .as_bytes(),
                    vec![rng.u8(..); len],
                )
            };
            let entries: Vec<Vec<_>> = (0..5)
                .map(|_| (0..rng.usize(1..=most)).map(|_| field(&mut rng)).collect())
                .collect();
            let mut writer = BodyWriter::new();
            entries.iter().for_each(|fields| writer.push_fields(fields, Limits::NONE).unwrap());
            let ids = Vec::from_iter((0..5).map(|seq| StreamId::new(1, seq)));
            let (bodies, first_id) = (writer.listed(), ids[0]);
            let run =
                writer.as_run().map(|(names, values)| Run { first_id, count: 5, names, values });
            for list in run
                .map(EntryList::Run)
                .into_iter()
                .chain([EntryList::Listed { ids: ids.into(), bodies: &bodies }])
            {
                let mut read = NewEntries::new(&list, StreamId::MIN);
                for fields in &entries {
                    assert!(
                        read.next()
                            .unwrap()
                            .1
                            .fields()
                            .eq(fields.iter().map(|(n, v)| (*n, &v[..])))
                    );
                }
                assert!(read.is_finished());
            }
        }
    }
}

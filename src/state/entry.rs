//! Entries, as readers get them.

use crate::format::block::{Block, BodySpan, Record};
use crate::format::bodies::{Body, BodyFields};
use crate::types::StreamId;
use crate::types::name::Escaped;
use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

/// An entry of a stream: an ID and its fields, in the order in which they were appended.
///
/// It shares the block that it was read from, so it is cheap to clone, lends out its fields
/// without copying, and stays valid whatever happens to the stream or the store.
#[derive(Clone)]
pub struct Entry {
    id: StreamId,
    block: Arc<Block>,
    span: BodySpan,
}

impl Entry {
    #[inline]
    pub(crate) fn new(block: &Arc<Block>, record: Record) -> Self {
        Self { id: record.id, block: Arc::clone(block), span: record.body }
    }

    /// Puts an entry into `slot`. If that has the block already, no reference is counted.
    #[inline(always)]
    pub(crate) fn put(slot: &mut Option<Self>, block: &Arc<Block>, record: Record) {
        match slot {
            Some(entry) if Arc::ptr_eq(&entry.block, block) => {
                (entry.id, entry.span) = (record.id, record.body);
            }
            _ => {
                std::hint::cold_path();
                *slot = Some(Self::new(block, record));
            }
        }
    }

    /// The entry's ID.
    #[inline]
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// The fields, as name and value. A name may occur more than once.
    #[inline(always)]
    pub fn fields(&self) -> Fields<'_> {
        Fields(self.body().fields())
    }

    /// The value of the first field called `name`.
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.fields().find(|(field, _)| *field == name.as_ref()).map(|(_, value)| value)
    }

    /// The value of the first field called `name`, if it is UTF-8.
    pub fn get_str(&self, name: impl AsRef<[u8]>) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The bytes that it takes in a reply of Redis's protocol, with its ID.
    pub fn reply_size(&self) -> usize {
        let digits = |number: u64| number.checked_ilog10().unwrap_or(0) as usize + 1;
        let header = |len: usize| digits(len as u64) + 3;
        let string = |len: usize| header(len) + len + 2;
        let (count, fields) = (self.fields()).fold((0, 0), |(count, size), (name, value)| {
            (count + 2, size + string(name.len()) + string(value.len()))
        });
        header(2)
            + string(digits(self.id().ms()) + 1 + digits(self.id().seq()))
            + header(count)
            + fields
    }

    pub(crate) fn block(&self) -> &Block {
        &self.block
    }

    #[inline]
    pub(crate) fn body(&self) -> Body<'_> {
        self.block.body(self.span)
    }
}

impl From<&Entry> for StreamId {
    fn from(entry: &Entry) -> Self {
        entry.id
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.fields().eq(other.fields())
    }
}

impl Eq for Entry {}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.id, self.fields())
    }
}

/// The fields of an [`Entry`], as name and value.
#[derive(Clone)]
pub struct Fields<'a>(BodyFields<'a>);

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl FusedIterator for Fields<'_> {}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.clone().map(|(name, value)| (Escaped(name), Escaped(value)));
        f.debug_map().entries(fields).finish()
    }
}

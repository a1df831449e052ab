//! A stream's newest block, which is still growing.

use crate::format::block::{Block, BlockAppender, Extent};
use crate::format::bodies::Body;
use crate::format::codec::{Put, Reader};
use crate::types::StreamId;
use crate::types::numbers::Ordinal;
use std::borrow::Cow;
use std::sync::Arc;

/// The largest entry that is packed. Beside a larger one, an open block's bookkeeping is little.
const MAX_PACKED: usize = 1024;

/// A block that is in memory only. The journal or the checkpoint keeps it durable.
#[derive(Clone, Debug)]
pub(crate) struct Buffered {
    pub block: Arc<Block>,
    pub extent: Extent,
}

impl Buffered {
    pub fn len(&self) -> usize {
        self.block.entries().len()
    }

    /// `None` unless `entries` are at least one, all well formed.
    pub(super) fn parse(first: Ordinal, entries: &[u8]) -> Option<Self> {
        let block = Block::new(first, entries.to_vec());
        let extent = block.check()?;
        Some(Self { block: Arc::new(block), extent })
    }
}

#[derive(Clone, Debug)]
pub(super) struct OpenTail {
    pub buffered: Buffered,
    pub appender: BlockAppender,
}

impl OpenTail {
    /// Without entries yet. The first will have this ordinal and ID.
    pub fn new(first: Ordinal, id: StreamId, capacity: usize) -> Self {
        let block = Arc::new(Block::new(first, Vec::with_capacity(capacity)));
        let buffered = Buffered { block, extent: Extent::starting(first, id) };
        Self { buffered, appender: BlockAppender::default() }
    }

    #[inline(always)]
    pub fn push(&mut self, id: StreamId, body: Body<'_>, size: u64) {
        self.appender.push(Arc::make_mut(&mut self.buffered.block), id, body);
        self.buffered.extent.push(id, size);
    }

    fn of_one(extent: Extent, body: Body<'_>, room: usize) -> Self {
        let mut tail =
            Self::new(extent.first, extent.first_id, BlockAppender::max_len_of(body) + room);
        tail.appender.push(Arc::make_mut(&mut tail.buffered.block), extent.first_id, body);
        tail.buffered.extent = extent;
        tail
    }
}

#[derive(Clone, Debug)]
pub(super) enum Tail {
    /// One entry in one allocation, which is all that most streams of a crowded store have in
    /// memory. Empty for no entry.
    Packed(Box<[u8]>),
    Open(Box<OpenTail>),
}

impl Default for Tail {
    fn default() -> Self {
        Self::Packed(Box::default())
    }
}

fn unpack(packed: &[u8]) -> Option<(Extent, Body<'_>)> {
    let mut reader = Reader(packed);
    let (first, id) = (Ordinal(reader.varint()?), reader.id()?);
    let mut extent = Extent::starting(first, id);
    extent.push(id, reader.varint()?);
    let names = reader.bytes()?;
    Some((extent, Body { names, values: reader.0 }))
}

impl Tail {
    /// `None` if the entry is too large for that to be worth it.
    pub fn packed(
        first: Ordinal,
        (id, body, size): (StreamId, Body<'_>, u64),
        block_size: usize,
    ) -> Option<Self> {
        if BlockAppender::max_len_of(body) >= MAX_PACKED.min(block_size) {
            return None;
        }
        let mut head = Vec::with_capacity(48);
        head.put_varint(first);
        head.put_id(id);
        head.put_varint(size);
        head.put_varint(body.names.len() as u64);
        Some(Self::Packed([&head, body.names, body.values].concat().into()))
    }

    /// Continues a block from a checkpoint.
    pub fn restored(buffered: Buffered, block_size: usize) -> Self {
        let Extent { first, end, last_id, size, .. } = buffered.extent;
        let only = buffered.block.first_body().filter(|_| end == first + 1);
        only.and_then(|body| Self::packed(first, (last_id, body, size), block_size)).unwrap_or_else(
            || {
                Self::Open(Box::new(OpenTail {
                    buffered: buffered.clone(),
                    appender: BlockAppender::after(last_id),
                }))
            },
        )
    }

    #[inline]
    pub fn extent(&self) -> Option<Extent> {
        match self {
            Self::Packed(packed) => unpack(packed).map(|(extent, _)| extent),
            Self::Open(open) => Some(open.buffered.extent),
        }
    }

    pub fn buffered(&self) -> Option<Cow<'_, Buffered>> {
        match self {
            Self::Packed(packed) => unpack(packed)
                .map(|(extent, body)| Cow::Owned(OpenTail::of_one(extent, body, 0).buffered)),
            Self::Open(open) => Some(Cow::Borrowed(&open.buffered)),
        }
    }

    /// About what its entries take in a checkpoint.
    pub fn len(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len(),
            Self::Open(open) => open.buffered.len(),
        }
    }

    /// The memory that its entries hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.len(),
            Self::Open(open) => open.buffered.block.capacity(),
        }
    }

    /// Makes it ready for an entry that takes this much `room`. `None` if it has no entry.
    #[inline]
    pub fn open(&mut self, room: usize) -> Option<&mut OpenTail> {
        if let Self::Packed(packed) = self {
            let (extent, body) = unpack(packed)?;
            *self = Self::Open(Box::new(OpenTail::of_one(extent, body, room.min(MAX_PACKED))));
        }
        match self {
            Self::Open(open) => Some(open),
            Self::Packed(_) => None,
        }
    }

    pub fn take(&mut self) -> Option<Buffered> {
        match std::mem::take(self) {
            Self::Open(open) => Some(open.buffered),
            packed => packed.buffered().map(Cow::into_owned),
        }
    }
}

//! Blocks: runs of consecutive entries, in memory and in segment files.

use super::bodies::Body;
use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::header::FileId;
use super::index::Row;
use crate::error::Damage;
use crate::numbers::{FileNo, Offset, Ordinal};
use crate::{Compression, StreamId};
use lz4_flex::block as lz4;
use std::ops::Range;

const BLOCK_HEADER_LEN: usize = 13;
/// What storing a block adds to its entries.
pub(crate) const BLOCK_OVERHEAD: usize = BLOCK_HEADER_LEN + CHECKSUM_LEN;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// LZ4 cannot shrink anything by more than this factor.
const MAX_RATIO: usize = 255;
/// An entry takes at least five bytes before compression.
pub(crate) const MAX_ENTRIES_PER_BYTE: u64 = MAX_RATIO as u64 / 5;
/// The most bytes that an entry's ID, names reference and two lengths can take.
const MAX_ENTRY_OVERHEAD: usize = 35;

#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The ordinal of the first entry.
    pub first: Ordinal,
    /// Where the block was read from, for naming it in an error.
    pub origin: Option<(FileNo, Offset)>,
    bytes: Vec<u8>,
    /// Where in `bytes` the entries start.
    start: usize,
}

/// The bounds of a block's or a segment's entries, dead ones included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub first: Ordinal,
    /// One past the last entry.
    pub end: Ordinal,
    pub first_id: StreamId,
    pub last_id: StreamId,
}

impl Extent {
    pub fn ordinals(&self) -> Range<Ordinal> {
        self.first..self.end
    }

    /// The index row of a block with these bounds.
    pub fn row(&self, offset: Offset) -> Row {
        Row { first_id: self.first_id, first: self.first, offset }
    }
}

/// A part of a block's entries. No block is as large as 4 GiB.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    fn ending_at(end: usize, len: usize) -> Self {
        Self { start: (end - len) as u32, end: end as u32 }
    }

    #[inline]
    fn of(self, entries: &[u8]) -> &[u8] {
        entries.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

/// Where one entry's fields lie in its block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BodySpan {
    /// The offset of the length-prefixed list of names.
    names: u32,
    values: Span,
}

/// One entry of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub id: StreamId,
    pub ordinal: Ordinal,
    pub body: BodySpan,
}

impl Block {
    pub fn new(first: Ordinal, entries: Vec<u8>) -> Self {
        Self { first, origin: None, bytes: entries, start: 0 }
    }

    #[inline]
    pub fn entries(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn body(&self, span: BodySpan) -> Body<'_> {
        let entries = self.entries();
        Body { names: names_at(entries, span.names), values: span.values.of(entries) }
    }

    /// Its bounds. `None` unless it has an entry, and all are well formed.
    pub fn check(&self) -> Option<Extent> {
        let (mut cursor, mut ids) = (BlockCursor::new(self), None);
        while let Some(record) = cursor.next(self) {
            self.body(record.body).is_well_formed().then_some(())?;
            ids = Some((ids.map_or(record.id, |(first_id, _)| first_id), record.id));
        }
        let (first_id, last_id) = ids.filter(|_| cursor.is_at_end(self))?;
        Some(Extent { first: self.first, end: cursor.ordinal(), first_id, last_id })
    }

    /// Appends the stored form, for position `offset` of `file`.
    pub fn store(&self, out: &mut Vec<u8>, file: FileId, offset: Offset, how: Compression) {
        let (start, entries) = (out.len(), self.entries());
        let packed = (how == Compression::Lz4).then(|| lz4::compress_prepend_size(entries));
        let (codec, content) = match &packed {
            Some(packed) if packed.len() < entries.len() => (LZ4, &packed[..]),
            _ => (PLAIN, entries),
        };
        out.put_u32(content.len() as u32);
        out.push(codec);
        out.put_u64(self.first);
        out.extend_from_slice(content);
        out.put_checksum(start, Some(file.context(offset)));
    }

    /// The size and first ordinal of the stored block that `bytes` seem to start with. No checksum
    /// has vouched for them.
    pub fn peek(bytes: &[u8]) -> Option<(usize, Ordinal)> {
        let mut reader = Reader(bytes);
        let len = (reader.u32()? as usize).checked_add(BLOCK_OVERHEAD)?;
        reader.byte().filter(|&codec| codec <= LZ4)?;
        Some((len, reader.fixed_number()?)).filter(|_| len > BLOCK_OVERHEAD && len <= bytes.len())
    }

    pub fn load(mut stored: Vec<u8>, file: FileId, offset: Offset) -> Result<Self, Damage> {
        let checked = verified(Some(file.context(offset)), &stored).ok_or(Damage::Checksum)?;
        let mut reader = Reader(checked);
        let (len, codec, first) = (reader.u32(), reader.byte(), reader.fixed_number());
        let is_whole = len.map(|len| len as usize) == Some(reader.0.len());
        let first = first.filter(|_| is_whole).ok_or(Damage::Malformed)?;
        let (bytes, start) = match codec {
            Some(PLAIN) => {
                stored.truncate(checked.len());
                (stored, BLOCK_HEADER_LEN)
            }
            Some(LZ4) => (decompress(reader).ok_or(Damage::Malformed)?, 0),
            _ => return Err(Damage::Malformed),
        };
        Ok(Self { first, origin: Some((file.no, offset)), bytes, start })
    }
}

fn decompress(mut packed: Reader<'_>) -> Option<Vec<u8>> {
    let len = packed.u32()? as usize;
    (len <= packed.0.len().saturating_mul(MAX_RATIO)).then_some(())?;
    lz4::decompress(packed.0, len).ok().filter(|entries| entries.len() == len)
}

#[inline]
fn names_at(entries: &[u8], offset: u32) -> &[u8] {
    entries.get(offset as usize..).and_then(|rest| Reader(rest).bytes()).unwrap_or_default()
}

/// Steps through a block's entries. It holds no borrow, so it can be kept beside its block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockCursor {
    at: usize,
    ordinal: Ordinal,
    /// Those of the entry before.
    id: StreamId,
    body: BodySpan,
}

impl BlockCursor {
    pub fn new(block: &Block) -> Self {
        Self { at: 0, ordinal: block.first, id: StreamId::MIN, body: BodySpan::default() }
    }

    /// The ordinal of the entry that comes next.
    pub fn ordinal(&self) -> Ordinal {
        self.ordinal
    }

    pub fn is_at_end(&self, block: &Block) -> bool {
        self.at == block.entries().len()
    }

    /// The next entry, whose fields are not looked at. `None` at the end, or if it is malformed.
    #[inline(always)]
    pub fn next(&mut self, block: &Block) -> Option<Record> {
        let entries = block.entries();
        // The usual entry: the same millisecond, shared names, and four numbers of one byte each.
        if let [0, step @ 1..0x80, names @ 1..0x80, len @ ..0x80, ref rest @ ..] =
            *entries.get(self.at..)?
            && usize::from(len) <= rest.len()
            && let Some(seq) = self.id.seq().checked_add(step.into())
        {
            self.at += 4 + usize::from(len);
            self.id = StreamId::new(self.id.ms(), seq);
            self.body =
                BodySpan { names: names.into(), values: Span::ending_at(self.at, len.into()) };
        } else {
            self.step(entries)?;
        }
        let record = Record { id: self.id, ordinal: self.ordinal, body: self.body };
        self.ordinal += 1;
        Some(record)
    }

    /// Leaves the entry in `self`: returning it would send the usual one through memory too.
    #[inline(never)]
    fn step(&mut self, entries: &[u8]) -> Option<()> {
        let mut reader = Reader(entries.get(self.at..)?);
        let id = reader.id_after(self.id).filter(|&id| id > self.id)?;
        let mut names = u32::try_from(reader.varint()?).ok()?;
        if names == 0 {
            names = (entries.len() - reader.0.len()) as u32;
            reader.bytes()?;
        }
        let values_len = reader.bytes()?.len();
        (self.at, self.id) = (entries.len() - reader.0.len(), id);
        self.body = BodySpan { names, values: Span::ending_at(self.at, values_len) };
        Some(())
    }
}

/// What is needed to add entries to a block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockAppender {
    previous: StreamId,
    /// Offsets of the latest lists of names, newest first; zero where there is none.
    recent_names: [u32; 4],
}

impl BlockAppender {
    /// Continues a block whose last entry is `previous`.
    pub fn after(previous: StreamId) -> Self {
        Self { previous, ..Self::default() }
    }

    /// The most bytes that an entry with `body` can take.
    #[inline]
    pub fn room_for(body: Body<'_>) -> usize {
        body.names.len() + body.values.len() + MAX_ENTRY_OVERHEAD
    }

    /// Whether `body` is sure to fit into `block` without passing `size`.
    #[inline]
    pub fn fits(block: &Block, body: Body<'_>, size: usize) -> bool {
        block.entries().len() + Self::room_for(body) <= size
    }

    /// Adds an entry, whose ID must be above the block's others.
    #[inline]
    pub fn push(&mut self, block: &mut Block, id: StreamId, body: Body<'_>) {
        let mut known = self.recent_names.iter().copied().take_while(|&offset| offset != 0);
        let same = known.find(|&offset| names_at(block.entries(), offset) == body.names);
        block.bytes.put_id_after(self.previous, id);
        block.bytes.put_varint(same.unwrap_or(0));
        if same.is_none() {
            self.recent_names.rotate_right(1);
            self.recent_names[0] = block.entries().len() as u32;
            block.bytes.put_bytes(body.names);
        }
        block.bytes.put_bytes(body.values);
        self.previous = id;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numbers::{Salt, StreamNo};

    const FILE: FileId = FileId { no: FileNo(3), stream: StreamNo(4), salt: Salt(5) };
    const BODIES: [Body<'_>; 3] = [
        Body { names: b"\x05first", values: b"\x01a" },
        Body { names: b"\x06second", values: b"\x00" },
        Body { names: b"\x05first", values: b"\x01c" },
    ];

    fn stored() -> Vec<u8> {
        let (mut block, mut appender) = (Block::new(Ordinal(7), vec![]), BlockAppender::default());
        for (seq, body) in (1..).zip(BODIES) {
            appender.push(&mut block, StreamId::new(9, seq), body);
        }
        let mut stored = Vec::new();
        block.store(&mut stored, FILE, Offset(48), Compression::None);
        stored
    }

    #[test]
    fn entries_come_back_and_names_are_stored_once() {
        assert_eq!(stored().windows(5).filter(|bytes| bytes == b"first").count(), 1);
        let block = Block::load(stored(), FILE, Offset(48)).unwrap();
        let mut cursor = BlockCursor::new(&block);
        for (seq, body) in (1..).zip(BODIES) {
            let record = cursor.next(&block).unwrap();
            assert_eq!((record.id, record.ordinal), (StreamId::new(9, seq), Ordinal(6 + seq)));
            assert_eq!(block.body(record.body), body);
        }
        assert!(cursor.next(&block).is_none() && cursor.is_at_end(&block));
    }

    #[test]
    fn a_block_is_valid_only_where_it_was_written() {
        let places = [
            (FILE, Offset(49)),
            (FileId { no: FileNo(0), ..FILE }, Offset(48)),
            (FileId { stream: StreamNo(0), ..FILE }, Offset(48)),
            (FileId { salt: Salt(0), ..FILE }, Offset(48)),
        ];
        for (file, offset) in places {
            assert_eq!(Block::load(stored(), file, offset).unwrap_err(), Damage::Checksum);
        }
    }
}

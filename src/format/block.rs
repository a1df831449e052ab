//! Blocks: runs of consecutive entries, in memory and in segment files.

use super::bodies::Body;
use super::codec::{CHECKSUM_LEN, Put, Reader, verified};
use super::entry_list::Following;
use super::header::FileId;
use super::index::Row;
use crate::types::numbers::{FileNo, Offset, Ordinal, Seq};
use crate::types::{Compression, Damage, StreamId};
use lz4_flex::block as lz4;
use std::cmp::Ordering;
use std::ops::Range;

const BLOCK_HEADER_LEN: usize = 13;
/// What storing a block adds to its entries.
pub(crate) const BLOCK_OVERHEAD: usize = BLOCK_HEADER_LEN + CHECKSUM_LEN;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// Added to the codec of a block whose content starts with a stamp.
const STAMPED: u8 = 0x80;
/// LZ4 cannot shrink anything by more than this factor.
const MAX_RATIO: usize = 255;
/// An entry takes at least three bytes before compression.
pub(crate) const MAX_ENTRIES_PER_BYTE: u64 = MAX_RATIO as u64 / 3;
/// The most bytes that an entry's head, ID, names reference and two lengths can take.
const MAX_ENTRY_OVERHEAD: usize = 36;

/// More entries than a stream will have. Text seldom looks like a lower number, which spares a
/// search many checksums.
pub(crate) const ANY_ORDINAL: Range<Ordinal> = Ordinal(0)..Ordinal(1 << 48);

/// The head of an entry that gives its ID and its names.
const IN_FULL: u8 = 0;
/// The head of the first entry of a later millisecond, with the names of the one before. A higher
/// head means the next ID and the same names, and is the length of the values.
const LATER: u8 = 1;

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

impl Drop for Block {
    fn drop(&mut self) {
        super::buffers::give_back(&mut self.bytes);
    }
}

/// How a block is stored.
#[derive(Clone, Copy)]
pub(crate) struct Storing {
    pub compression: Compression,
    /// The latest durable commit, if the block's own may not be durable yet.
    pub stamp: Option<Seq>,
}

impl From<Compression> for Storing {
    fn from(compression: Compression) -> Self {
        Self { compression, stamp: None }
    }
}

/// The bounds of a block's or a segment's entries, dead ones included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub first: Ordinal,
    /// One past the last entry.
    pub end: Ordinal,
    pub first_id: StreamId,
    pub last_id: StreamId,
    /// The bytes in their names and values.
    pub size: u64,
}

impl Extent {
    /// Of no entry yet, where the first will have this ordinal and ID.
    pub fn starting(first: Ordinal, id: StreamId) -> Self {
        Self { first, end: first, first_id: id, last_id: id, size: 0 }
    }

    /// Takes in the next entry.
    #[inline]
    pub fn push(&mut self, id: StreamId, size: u64) {
        (self.end, self.last_id, self.size) = (self.end + 1, id, self.size.saturating_add(size));
    }

    pub fn ordinals(&self) -> Range<Ordinal> {
        self.first..self.end
    }

    /// These bounds, and those of the entries that come next.
    pub fn followed_by(self, next: Self) -> Self {
        debug_assert!(self.end <= next.first);
        Self {
            end: next.end,
            last_id: next.last_id,
            size: self.size.saturating_add(next.size),
            ..self
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(self.first);
        out.put_varint(self.end);
        out.put_id(self.first_id);
        out.put_id(self.last_id);
        out.put_varint(self.size);
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            first: reader.number()?,
            end: reader.number()?,
            first_id: reader.id()?,
            last_id: reader.id()?,
            size: reader.varint()?,
        })
    }

    /// The index row of a block with these bounds.
    pub fn row(&self, offset: Offset) -> Row {
        Row { first_id: self.first_id, first: self.first, offset }
    }
}

/// A part of a block's bytes. No block is as large as 4 GiB.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// Takes the next `len` bytes off `reader`, which reads the end of `bytes`.
    #[inline(always)]
    fn take(bytes: &[u8], reader: &mut Reader<'_>, len: u64) -> Option<Self> {
        let start = bytes.len() - reader.0.len();
        let len = reader.take(usize::try_from(len).ok()?)?.len();
        Some(Self { start: start as u32, end: (start + len) as u32 })
    }

    /// Likewise, for bytes that follow their length.
    #[inline(always)]
    fn read(bytes: &[u8], reader: &mut Reader<'_>) -> Option<Self> {
        let len = reader.varint()?;
        Self::take(bytes, reader, len)
    }

    #[inline(always)]
    fn of(self, bytes: &[u8]) -> &[u8] {
        bytes.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

/// Where one entry's fields lie in its block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BodySpan {
    names: Span,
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

    #[inline(always)]
    pub fn body(&self, span: BodySpan) -> Body<'_> {
        Body { names: span.names.of(&self.bytes), values: span.values.of(&self.bytes) }
    }

    pub fn first_body(&self) -> Option<Body<'_>> {
        BlockCursor::new(self).next(self).map(|first| self.body(first.body))
    }

    /// The memory that it holds.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Its bounds. `None` unless it has an entry, and all are well formed.
    pub fn check(&self) -> Option<Extent> {
        let (mut cursor, mut extent) = (BlockCursor::new(self), None);
        while let Some(Record { id, body, .. }) = cursor.next(self) {
            extent
                .get_or_insert(Extent::starting(self.first, id))
                .push(id, self.body(body).size()?);
        }
        extent.filter(|_| cursor.is_at_end(self))
    }

    /// Appends the stored form, for position `offset` of `file`.
    pub fn store(&self, out: &mut Vec<u8>, file: FileId, offset: Offset, how: Storing) {
        let (start, entries) = (out.len(), self.entries());
        let packed =
            (how.compression == Compression::Lz4).then(|| lz4::compress_prepend_size(entries));
        let (codec, content) = match &packed {
            Some(packed) if packed.len() < entries.len() => (LZ4, &packed[..]),
            _ => (PLAIN, entries),
        };
        let (stamp_len, stamped) =
            if how.stamp.is_some() { (size_of::<u64>(), STAMPED) } else { (0, 0) };
        out.put_u32((stamp_len + content.len()) as u32);
        out.push(codec | stamped);
        out.put_u64(self.first);
        how.stamp.into_iter().for_each(|stamp| out.put_u64(stamp));
        out.extend_from_slice(content);
        out.put_checksum(start, Some(file.context(offset)));
    }

    /// The size and first ordinal of the stored block that `bytes` seem to start with. No checksum
    /// has vouched for them.
    pub fn peek(bytes: &[u8]) -> Option<(usize, Ordinal)> {
        let mut reader = Reader(bytes);
        let len = (reader.u32()? as usize).checked_add(BLOCK_OVERHEAD)?;
        reader.byte().filter(|&codec| codec & !STAMPED <= LZ4)?;
        Some((len, reader.fixed_number()?)).filter(|_| len > BLOCK_OVERHEAD && len <= bytes.len())
    }

    /// The stamp of a stored block that has been checked.
    pub fn stamp(stored: &[u8]) -> Option<Seq> {
        let (header, content) = stored.split_first_chunk::<BLOCK_HEADER_LEN>()?;
        Reader(content).u64().filter(|_| header[size_of::<u32>()] & STAMPED != 0).map(Seq)
    }

    pub fn load(mut stored: Vec<u8>, file: FileId, offset: Offset) -> Result<Self, Damage> {
        let checked = verified(Some(file.context(offset)), &stored).ok_or(Damage::Checksum)?;
        let mut reader = Reader(checked);
        let (len, codec, first) = (reader.u32(), reader.byte(), reader.fixed_number());
        let is_whole = len.map(|len| len as usize) == Some(reader.0.len());
        let first = first.filter(|_| is_whole).ok_or(Damage::Malformed)?;
        if codec.is_some_and(|codec| codec & STAMPED != 0) {
            reader.u64().ok_or(Damage::Malformed)?;
        }
        let (bytes, start) = match codec.map(|codec| codec & !STAMPED) {
            Some(PLAIN) => {
                let (start, end) = (checked.len() - reader.0.len(), checked.len());
                stored.truncate(end);
                (stored, start)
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

/// Steps through a block's entries. It holds no borrow, so it can be kept beside its block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockCursor {
    ordinal: Ordinal,
    /// Those of the entry before. The next one starts where its values end.
    id: StreamId,
    body: BodySpan,
}

impl BlockCursor {
    pub fn new(block: &Block) -> Self {
        // The first entry has none to take its names from.
        let is_sound = block.entries().first().is_none_or(|&head| head == IN_FULL);
        let values = Span { start: 0, end: if is_sound { block.start as u32 } else { u32::MAX } };
        let body = BodySpan { names: Span::default(), values };
        Self { ordinal: block.first, id: StreamId::MIN, body }
    }

    /// The ordinal of the entry that comes next.
    #[inline]
    pub fn ordinal(&self) -> Ordinal {
        self.ordinal
    }

    /// The ID of the entry that came last.
    pub fn id(&self) -> StreamId {
        self.id
    }

    pub fn is_at_end(&self, block: &Block) -> bool {
        self.body.values.end as usize == block.bytes.len()
    }

    /// The next entry, whose fields are not looked at. `None` at the end, or if it is malformed.
    #[inline]
    pub fn next(&mut self, block: &Block) -> Option<Record> {
        self.next_short(block).or_else(|| self.next_in_full(block))
    }

    /// The next entry, if it has the names of the one before and needs no ID in full.
    #[inline(always)]
    pub fn next_short(&mut self, block: &Block) -> Option<Record> {
        let bytes = &block.bytes[..];
        let mut reader = Reader(bytes.get(self.body.values.end as usize..)?);
        let head = reader.varint()?;
        let (id, len) = if head > LATER.into() {
            (StreamId::new(self.id.ms(), self.id.seq().checked_add(1)?), head)
        } else {
            let step = reader.varint().filter(|&step| head == u64::from(LATER) && step > 0)?;
            (StreamId::new(self.id.ms().checked_add(step)?, 0), reader.varint()?)
        };
        let values = Span::take(bytes, &mut reader, len)?;
        Some(self.step(id, BodySpan { names: self.body.names, values }))
    }

    /// Goes past entries that have the next ID and short values, as long as they are below `id`
    /// and `end`.
    #[inline]
    pub fn skip_following(&mut self, block: &Block, id: StreamId, end: Ordinal) {
        let last_seq = match id.ms().cmp(&self.id.ms()) {
            Ordering::Less => return,
            Ordering::Equal => id.seq().saturating_sub(1),
            Ordering::Greater => u64::MAX,
        };
        let most = last_seq.saturating_sub(self.id.seq()).min(end.saturating_sub(self.ordinal));
        let (mut at, mut count) = (self.body.values.end as usize, 0u64);
        while count < most
            && let Some(&len @ 2..0x80) = block.bytes.get(at)
            && at + usize::from(len) < block.bytes.len()
        {
            (at, count) = (at + 1 + usize::from(len), count + 1);
        }
        (self.ordinal, self.id, self.body.values.end) =
            (self.ordinal + count, self.id.plus_seq(count), at as u32);
    }

    fn next_in_full(&mut self, block: &Block) -> Option<Record> {
        let mut reader = Reader(block.bytes.get(self.body.values.end as usize..)?);
        reader.byte().filter(|&head| head == IN_FULL)?;
        let id = reader.id_after(self.id).filter(|&id| id > self.id)?;
        let names = match usize::try_from(reader.varint()?).ok()? {
            0 => Span::read(&block.bytes, &mut reader)?,
            offset => Span::read(&block.bytes, &mut Reader(block.entries().get(offset..)?))?,
        };
        let values = Span::read(&block.bytes, &mut reader)?;
        Some(self.step(id, BodySpan { names, values }))
    }

    #[inline(always)]
    fn step(&mut self, id: StreamId, body: BodySpan) -> Record {
        let ordinal = self.ordinal;
        *self = Self { ordinal: ordinal + 1, id, body };
        Record { id, ordinal, body }
    }
}

/// What is needed to add entries to a block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockAppender {
    previous: StreamId,
    /// Offsets of the lists of names that were used last, latest first; zero where there is none.
    recent_names: [u32; 4],
}

impl BlockAppender {
    /// Continues a block whose last entry is `previous`.
    pub fn after(previous: StreamId) -> Self {
        Self { previous, ..Self::default() }
    }

    /// The most bytes that an entry with `body` can take.
    #[inline]
    pub fn max_len_of(body: Body<'_>) -> usize {
        body.names.len() + body.values.len() + MAX_ENTRY_OVERHEAD
    }

    /// Whether `body` is sure to fit into `block` without passing `size`.
    #[inline]
    pub fn fits(block: &Block, body: Body<'_>, size: usize) -> bool {
        block.entries().len() + Self::max_len_of(body) <= size
    }

    /// Adds an entry, whose ID must be above the block's others.
    #[inline(always)]
    pub fn push(&mut self, block: &mut Block, id: StreamId, body: Body<'_>) {
        let previous = std::mem::replace(&mut self.previous, id);
        Self::make_room(block, Self::max_len_of(body));
        let names_at = |offset: &u32| Reader(block.entries().get(*offset as usize..)?).bytes();
        let mut known = self.recent_names.iter().take_while(|&&offset| offset != 0);
        let same = known.position(|offset| names_at(offset) == Some(body.names));
        let is_next = id.ms() == previous.ms() && id.seq().wrapping_sub(previous.seq()) == 1;
        match same {
            Some(0) if is_next && body.values.len() > LATER.into() => {}
            Some(0) if id.seq() == 0 => {
                block.bytes.push(LATER);
                block.bytes.put_varint(id.ms() - previous.ms());
            }
            _ => {
                block.bytes.push(IN_FULL);
                block.bytes.put_id_after(previous, id);
                self.put_names(block, same, body.names);
            }
        }
        block.bytes.put_bytes(body.values);
    }

    /// Adds entries that follow its last, to the block and to its `extent`.
    #[inline]
    pub fn push_following(&mut self, block: &mut Block, extent: &mut Extent, run: &Following<'_>) {
        Self::make_room(block, run.bytes.len());
        block.bytes.extend_from_slice(run.bytes);
        (self.previous, extent.last_id) = (run.last_id, run.last_id);
        (extent.end, extent.size) = (extent.end + run.count, extent.size.saturating_add(run.size));
    }

    #[inline(always)]
    fn make_room(block: &mut Block, room: usize) {
        if block.bytes.capacity() - block.bytes.len() < room {
            // Doubling would leave many streams' tails half empty.
            block.bytes.reserve_exact(room.max(block.bytes.len() / 4));
        }
    }

    /// `same` is their place among the recent ones.
    fn put_names(&mut self, block: &mut Block, same: Option<usize>, names: &[u8]) {
        if let Some(place) = same {
            self.recent_names[..=place].rotate_right(1);
            return block.bytes.put_varint(self.recent_names[0]);
        }
        block.bytes.push(0);
        self.recent_names.rotate_right(1);
        self.recent_names[0] = block.entries().len() as u32;
        block.bytes.put_bytes(names);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::numbers::{Salt, StreamNo};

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
        block.store(&mut stored, FILE, Offset(48), Compression::None.into());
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
    fn every_kind_of_head_comes_back_and_the_usual_entry_adds_one_byte() {
        let (usual, empty) = (BODIES[0], Body { values: b"\x00", ..BODIES[0] });
        let entries = [
            ((5, 0), usual, 14),
            ((5, 1), usual, 3),
            ((6, 0), usual, 5),
            ((6, 1), empty, 6),
            ((6, 3), usual, 7),
            ((6, 4), BODIES[1], 14),
            ((6, 5), usual, 7),
            ((6, 6), usual, 3),
            ((7, 1), usual, 7),
        ];
        let (mut block, mut appender) = (Block::new(Ordinal(0), vec![]), BlockAppender::default());
        for ((ms, seq), body, len) in entries {
            let before = block.entries().len();
            appender.push(&mut block, StreamId::new(ms, seq), body);
            assert_eq!(block.entries().len() - before, len, "{ms}-{seq}");
        }
        let mut cursor = BlockCursor::new(&block);
        for ((ms, seq), body, _) in entries {
            let record = cursor.next(&block).unwrap();
            assert_eq!((record.id, block.body(record.body)), (StreamId::new(ms, seq), body));
        }
        assert!(cursor.is_at_end(&block));
    }

    #[test]
    fn a_block_must_start_with_an_entry_in_full() {
        for entries in [&b"\x02\x01a"[..], b"\x01\x05\x02\x01a"] {
            let block = Block::new(Ordinal(0), entries.to_vec());
            assert!(BlockCursor::new(&block).next(&block).is_none() && block.check().is_none());
        }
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

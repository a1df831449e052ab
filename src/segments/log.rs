//! Where a stream's entries are: its own segments, then its part of the shared ones, then full
//! blocks that wait to be written, then the tail.
//!
//! Ordinals and first IDs ascend through these pieces, so either can be searched. Last IDs need
//! not: once XSETID has lowered the last ID, a piece may end in dead entries above its successor.

use super::shared_part::SharedPart;
use super::tail::{Buffered, OpenTail, Tail};
use crate::format::block::{BlockAppender, Extent};
use crate::format::bodies::Body;
use crate::format::codec::{Put, Reader};
use crate::format::entry_list::NewEntries;
use crate::format::segment::Segment;
use crate::state::live::Live;
use crate::types::StreamId;
use crate::types::numbers::StreamNo;
use imbl::Vector;
use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

/// Each stream has one, so a kind of piece that it lacks takes only a word.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    segments: Option<Arc<Vec<Segment>>>,
    shared: Option<Box<SharedPart>>,
    /// Snapshots share most of it, so that one for each append of a transaction costs little.
    full: Option<Box<FullBlocks>>,
    tail: Tail,
}

#[derive(Clone, Debug, Default)]
struct FullBlocks {
    blocks: Vector<Arc<Buffered>>,
    bytes: usize,
}

impl FullBlocks {
    fn of(blocks: impl Iterator<Item = Arc<Buffered>>) -> Option<Box<Self>> {
        let blocks = Some(Vector::from_iter(blocks)).filter(|blocks| !blocks.is_empty())?;
        Some(Box::new(Self { bytes: blocks.iter().map(|block| block.len()).sum(), blocks }))
    }
}

impl Log {
    pub fn segments(&self) -> &[Segment] {
        self.segments.as_ref().map_or(&[], |segments| segments)
    }

    fn segments_mut(&mut self) -> &mut Vec<Segment> {
        Arc::make_mut(self.segments.get_or_insert_default())
    }

    pub fn shared(&self) -> Option<&SharedPart> {
        self.shared.as_deref()
    }

    pub fn shared_bytes(&self) -> u64 {
        self.shared().map_or(0, |part| part.bytes)
    }

    pub fn full(&self) -> &Vector<Arc<Buffered>> {
        static EMPTY: LazyLock<Vector<Arc<Buffered>>> = LazyLock::new(Vector::new);
        self.full.as_ref().map_or_else(|| &*EMPTY, |full| &full.blocks)
    }

    #[inline]
    pub(super) fn tail(&self) -> &Tail {
        &self.tail
    }

    /// A snapshot for writing segments, which does not make appends copy the tail.
    pub fn without_tail(&self) -> Self {
        let Self { segments, shared, full, .. } = self;
        Self {
            segments: segments.clone(),
            shared: shared.clone(),
            full: full.clone(),
            tail: Tail::default(),
        }
    }

    #[inline]
    pub fn full_bytes(&self) -> usize {
        self.full.as_ref().map_or(0, |full| full.bytes)
    }

    pub fn stored_bytes(&self) -> u64 {
        let buffered =
            (self.full_bytes() + self.tail.buffered().map_or(0, |tail| tail.len())) as u64;
        buffered + self.segment_bytes() + self.shared_bytes()
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments().iter().map(|segment| segment.len().0).sum()
    }

    /// Roughly how much of its own segments is live.
    pub fn live_segment_bytes(&self, live: &Live) -> u64 {
        self.segments().iter().map(|segment| live_bytes(live, segment)).sum()
    }

    /// How many of its pieces on disk have a live entry, and how many full blocks.
    pub fn live_pieces(&self, live: &Live) -> (usize, usize) {
        let is_live = |extent: &Extent| live.any_in(extent.ordinals());
        let full = self.full().iter().filter(|block| is_live(&block.extent));
        (self.written_extents().filter(|extent| is_live(extent)).count(), full.count())
    }

    pub fn buffered(&self) -> impl DoubleEndedIterator<Item = Cow<'_, Buffered>> {
        self.full().iter().map(|block| Cow::Borrowed(&**block)).chain(self.tail.buffered())
    }

    pub fn written_extents(&self) -> impl DoubleEndedIterator<Item = &Extent> {
        let segments = self.segments().iter().map(|segment| &segment.extent);
        segments.chain(self.shared().map(|part| &part.extent))
    }

    pub fn buffered_extents(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.full
            .iter()
            .flat_map(|full| &full.blocks)
            .map(|block| block.extent)
            .chain(self.tail.extent())
    }

    pub fn extents(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.written_extents().copied().chain(self.buffered_extents())
    }

    #[inline]
    pub fn last_extent(&self) -> Option<Extent> {
        self.tail.extent().or_else(|| self.extents().next_back())
    }

    /// Adds entries that follow those of `live`. Returns the segments that had to go.
    #[inline(always)]
    pub fn extend(
        &mut self,
        live: &Live,
        entries: &mut NewEntries<'_>,
        block_size: usize,
    ) -> Vec<Segment> {
        let (mut next, mut dropped) = (entries.next(), Vec::new());
        if next.zip(self.last_extent()).is_some_and(|((id, ..), last)| id <= last.last_id) {
            // IDs went backwards. Every piece that stays starts at or below a live entry, and so
            // below these.
            dropped = self.drop_dead(live);
            self.close_tail();
        }
        // A stream that has just filled a block is likely to fill the next.
        let (mut capacity, mut first) = (0, live.end());
        while let Some(entry @ (id, body, _)) = next {
            let Some(OpenTail { buffered: tail, appender }) =
                self.tail.open(BlockAppender::max_len_of(body))
            else {
                match (capacity == 0).then(|| Tail::packed(first, entry, block_size)).flatten() {
                    Some(packed) => (self.tail, first, next) = (packed, first + 1, entries.next()),
                    None => {
                        let capacity = capacity.max(BlockAppender::max_len_of(body));
                        self.tail = Tail::Open(Box::new(OpenTail::new(first, id, capacity)));
                    }
                }
                continue;
            };
            if tail.len() > 0 && !BlockAppender::fits(&tail.block, body, block_size) {
                self.close_tail();
                capacity = block_size;
                continue;
            }
            debug_assert_eq!(tail.extent.end, first, "a block's ordinals have no gaps");
            let block = Arc::make_mut(&mut tail.block);
            while let Some((id, body, size)) = next {
                appender.push(block, id, body);
                tail.extent.push(id, size);
                if let Some(run) =
                    entries.following(block_size.saturating_sub(block.entries().len()))
                {
                    appender.push_following(block, &mut tail.extent, &run);
                }
                next = entries.next();
                if next.is_some_and(|(_, body, _)| !BlockAppender::fits(block, body, block_size)) {
                    break;
                }
            }
            first = tail.extent.end;
            if tail.len() >= block_size {
                self.close_tail();
            }
        }
        dropped
    }

    /// The tail, if an entry with `body` and an ID above `last_id` can simply be added to it.
    #[inline(always)]
    pub(super) fn tail_with_room(
        &mut self,
        body: Body<'_>,
        last_id: StreamId,
        block_size: usize,
    ) -> Option<&mut OpenTail> {
        let Tail::Open(tail) = &mut self.tail else { return None };
        let Buffered { block, extent } = &tail.buffered;
        (extent.last_id <= last_id && BlockAppender::fits(block, body, block_size - 1))
            .then_some(tail)
    }

    /// Queues the tail for writing, full or not.
    pub fn close_tail(&mut self) {
        if let Some(tail) = self.tail.take() {
            let full = self.full.get_or_insert_default();
            full.bytes += tail.len();
            full.blocks.push_back(Arc::new(tail));
        }
    }

    /// Forgets every piece that has no live entry, and returns the segments among them.
    pub fn drop_dead(&mut self, live: &Live) -> Vec<Segment> {
        if live.len() == live.end().0 {
            return Vec::new();
        }
        let is_dead = |extent: &Extent| !live.any_in(extent.ordinals());
        if self.tail.extent().is_some_and(|tail| is_dead(&tail)) {
            self.tail = Tail::default();
        }
        self.drop_full(is_dead);
        self.shared.take_if(|part| part.without_dead(live).map(|rest| **part = rest).is_none());
        if !self.segments().iter().any(|segment| is_dead(&segment.extent)) {
            return Vec::new();
        }
        let segments = self.segments_mut();
        segments.extract_if(.., |segment| is_dead(&segment.extent)).collect()
    }

    fn drop_full(&mut self, goes: impl Fn(&Extent) -> bool) {
        if self.full().iter().any(|block| goes(&block.extent)) {
            let kept = self.full().iter().filter(|block| !goes(&block.extent));
            self.full = FullBlocks::of(kept.cloned());
        }
    }

    /// Records that `segment` has been written: a new one, or the last one extended or sealed.
    /// It takes the place of the shared part or the full blocks that it holds. If it extends a
    /// segment that was dropped meanwhile, they stay to be written again, and this returns `false`.
    pub fn install(&mut self, segment: Segment, is_new: bool) -> bool {
        let end = segment.extent.end;
        let segments = self.segments_mut();
        match segments.last_mut() {
            _ if is_new => segments.push(segment),
            Some(last) if last.file == segment.file => *last = segment,
            _ => return false,
        }
        self.shared.take_if(|part| part.extent.first < end);
        self.drop_full(|block| block.end <= end);
        true
    }

    /// Records that its leading full blocks are now `written` in a shared segment.
    pub fn install_shared(&mut self, written: SharedPart) {
        match &mut self.shared {
            Some(part) => **part = written.after(Some(**part)),
            None => self.shared = Some(Box::new(written)),
        }
        self.drop_full(|block| block.end <= written.extent.end);
    }

    /// Puts `new` in the place of the neighbours `old`, unless one has grown or gone meanwhile.
    pub fn replace(&mut self, old: &[Segment], new: &Segment) -> bool {
        let key = |segment: &Segment| (segment.file.no, segment.len());
        let mut places = self.segments().windows(old.len().max(1));
        let at = places.position(|place| place.iter().map(key).eq(old.iter().map(key)));
        if let Some(at) = at {
            self.segments_mut().splice(at..at + old.len(), [new.clone()]);
        }
        at.is_some()
    }

    /// Encodes its pieces.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.written_extents().count() as u64);
        self.segments().iter().for_each(|segment| segment.encode(out));
        self.shared.iter().for_each(|part| part.encode(out));
        out.put_varint(self.buffered_extents().count() as u64);
        for buffered in self.buffered() {
            out.put_varint(buffered.extent.first);
            out.put_bytes(buffered.block.entries());
        }
    }

    pub fn decode(
        reader: &mut Reader<'_>,
        stream: StreamNo,
        live: &Live,
        block_size: usize,
    ) -> Option<Self> {
        let (mut segments, mut shared) = (Vec::new(), None);
        for _ in 0..reader.varint()? {
            match shared {
                Some(_) => return None,
                None if SharedPart::is_next(reader) => shared = Some(SharedPart::decode(reader)?),
                None => segments.push(Segment::decode(reader, stream)?),
            }
        }
        let mut full = reader.list(|reader| Buffered::parse(reader.number()?, reader.bytes()?))?;
        let tail = full.pop_if(|last| last.extent.end == live.end() && last.len() < block_size);
        let log = Self {
            segments: (!segments.is_empty()).then(|| Arc::new(segments)),
            shared: shared.map(Box::new),
            full: FullBlocks::of(full.into_iter().map(Arc::new)),
            tail: tail.map(|tail| Tail::restored(tail, block_size)).unwrap_or_default(),
        };
        log.is_sound(live).then_some(log)
    }

    /// Whether the pieces are in order, and hold every live entry.
    fn is_sound(&self, live: &Live) -> bool {
        let fit = |segment: &Segment| live.count(segment.extent.ordinals()) <= segment.entries;
        self.extents().is_sorted_by(|a, b| a.end <= b.first && a.first_id < b.first_id)
            && self.last_extent().is_none_or(|last| last.end <= live.end())
            && self.extents().map(|e| live.count(e.ordinals())).sum::<u64>() == live.len()
            && self.segments().iter().all(fit)
            && self.shared().is_none_or(|part| live.count(part.extent.ordinals()) <= part.entries)
    }
}

/// The share of a segment that is live, if its entries are equally large.
pub(super) fn live_bytes(live: &Live, segment: &Segment) -> u64 {
    let live = live.count(segment.extent.ordinals()).min(segment.entries);
    (u128::from(segment.len().0) * u128::from(live) / u128::from(segment.entries.max(1))) as u64
}

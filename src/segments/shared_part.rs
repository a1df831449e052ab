//! The entries that a small stream has in shared segments, summed up in one piece.
//!
//! Which files hold them is not kept in memory, so merging those files changes no stream.

use crate::format::block::Extent;
use crate::format::codec::{Put, Reader};
use crate::state::live::Live;

/// Far more entries than a stream has before it gets segments of its own. It bounds the work that
/// a malformed checkpoint can cause.
const MAX_ENTRIES: u64 = 1 << 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedPart {
    /// Blocks below it are left over from an earlier part.
    pub extent: Extent,
    /// How many of its entries were live when it was last looked at.
    pub entries: u64,
    /// Roughly what those take in their files.
    pub bytes: u64,
}

impl SharedPart {
    /// `before`, if there is such a part, and then this.
    pub fn after(self, before: Option<Self>) -> Self {
        before.map_or(self, |before| Self {
            extent: before.extent.followed_by(self.extent),
            entries: before.entries + self.entries,
            bytes: before.bytes.saturating_add(self.bytes),
        })
    }

    /// Without the entries that have died, which are taken to be as large as the others. `None` if
    /// all have.
    pub fn without_dead(self, live: &Live) -> Option<Self> {
        let entries = live.count(self.extent.ordinals());
        let bytes = u128::from(self.bytes) * u128::from(entries) / u128::from(self.entries.max(1));
        (entries > 0).then_some(Self { entries, bytes: bytes as u64, ..self })
    }

    /// It stands where a segment would, with a file number that none has.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(0);
        self.extent.put(out);
        out.put_varint(self.entries);
        out.put_varint(self.bytes);
    }

    /// Whether `reader` is at a shared part, rather than at a segment.
    pub fn is_next(reader: &Reader<'_>) -> bool {
        reader.0.first() == Some(&0)
    }

    pub fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        reader.byte()?;
        let part = Self {
            extent: Extent::read(reader)?,
            entries: reader.varint()?,
            bytes: reader.number::<u64>()?,
        };
        let most = part.extent.end.saturating_sub(part.extent.first).min(MAX_ENTRIES);
        (1..=most).contains(&part.entries).then_some(part)
    }
}

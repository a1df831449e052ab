//! A stream as a checkpoint record: its outline, where its entries are, then the effects that
//! rebuild the rest.

use super::State;
use super::live::Live;
use super::stream::Stream;
use crate::format::codec::{Put, Reader};
use crate::format::effect::{Effect, StreamCounters};
use crate::segments::log::Log;
use crate::types::Name;

impl Stream {
    /// Encodes what a repair needs to make sense of the stream's segments.
    pub fn outline(&self, out: &mut Vec<u8>) {
        out.put_varint(self.no);
        out.put_bytes(&self.name);
        self.counters.put(out);
        self.log.live.encode(out);
    }

    /// A stream whose live entries are in no piece.
    pub fn from_outline(reader: &mut Reader<'_>) -> Option<Self> {
        let mut stream = Self::new(reader.number()?, Name::new(reader.bytes()?));
        stream.counters = StreamCounters::read(reader)?;
        stream.log.live = Live::decode(reader)?;
        Some(stream)
    }

    /// The effects that rebuild its groups, its keys, its rule and its expiry time.
    pub fn effects(&self) -> impl Iterator<Item = Effect<'_>> {
        let groups = (self.groups.iter())
            .flat_map(|(name, group)| group.effects().map(|effect| Effect::Group(name, effect)));
        let expiry = self.expires_at.map(|at| Effect::SetExpiry { at: Some(at) });
        let rule = self.retention.as_deref().map(|rule| Effect::SetRetention(Some(*rule)));
        groups.chain(self.keys.effects().map(Effect::Keys)).chain(rule).chain(expiry)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.outline(out);
        self.log.encode(out);
        self.effects().for_each(|effect| effect.encode(out, self.no));
    }

    /// `None` if `record` is malformed.
    pub fn decode(record: &[u8], block_size: usize) -> Option<Self> {
        let mut reader = Reader(record);
        let mut stream = Self::from_outline(&mut reader)?;
        let live = std::mem::take(&mut stream.log.live);
        stream.log = Log::decode(&mut reader, stream.no, live, block_size)?;
        while !reader.is_empty() {
            let (_, effect) = Effect::decode(&mut reader).filter(|(target, effect)| {
                use Effect::{Group, Keys, SetExpiry, SetRetention};
                *target == stream.no
                    && matches!(effect, SetExpiry { .. } | Group(..) | Keys(_) | SetRetention(_))
            })?;
            stream.apply(effect, block_size)?;
        }
        Some(stream)
    }
}

impl State {
    /// Adds the stream in `record`. `None` if that is malformed, or does not fit.
    pub fn restore(&mut self, record: &[u8]) -> Option<()> {
        let stream = Stream::decode(record, self.block_size)?;
        (stream.no < self.next_stream).then(|| self.insert(stream))?
    }
}

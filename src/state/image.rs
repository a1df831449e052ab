//! What a checkpoint keeps of a stream, apart from where its entries are: its outline, and the
//! effects that rebuild the rest.

use super::live::Live;
use super::stream::Stream;
use crate::format::codec::{Put, Reader};
use crate::format::effect::{Effect, StreamCounters};
use crate::types::Name;

impl Stream {
    /// Encodes what a repair needs to make sense of the stream's segments.
    pub fn outline(&self, out: &mut Vec<u8>) {
        out.put_varint(self.no);
        out.put_bytes(&self.name);
        self.counters.put(out);
        self.live.encode(out);
    }

    /// A stream without groups, keys, rule or expiry time.
    pub fn from_outline(reader: &mut Reader<'_>) -> Option<Self> {
        let mut stream = Self::new(reader.number()?, Name::new(reader.bytes()?));
        stream.counters = StreamCounters::read(reader)?;
        stream.live = Live::decode(reader)?;
        Some(stream)
    }

    /// The effects that rebuild its groups, its keys, its rule and its expiry time.
    pub fn effects(&self) -> impl Iterator<Item = Effect<'_>> {
        let groups = (self.groups.iter())
            .flat_map(|(name, group)| group.effects().map(|effect| Effect::Group(name, effect)));
        let expiry = self.expires_at().map(|at| Effect::SetExpiry { at: Some(at) });
        let rule = self.retention().map(|rule| Effect::SetRetention(Some(rule)));
        groups.chain(self.keys.effects().map(Effect::Keys)).chain(rule).chain(expiry)
    }

    /// Applies the encoded [`effects`](Self::effects). `None` if they are malformed.
    pub fn restore(&mut self, mut reader: Reader<'_>) -> Option<()> {
        while !reader.is_empty() {
            let (_, effect) = Effect::decode(&mut reader).filter(|(target, effect)| {
                use Effect::{Group, Keys, SetExpiry, SetRetention};
                *target == self.no
                    && matches!(effect, SetExpiry { .. } | Group(..) | Keys(_) | SetRetention(_))
            })?;
            self.apply(effect, |_, _| {})?;
        }
        Some(())
    }
}

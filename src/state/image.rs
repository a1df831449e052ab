//! A stream as a checkpoint record: where its entries are, then the effects that rebuild the rest.

use super::State;
use super::log::Log;
use super::stream::Stream;
use crate::Name;
use crate::format::codec::{Put, Reader};
use crate::format::effect::Effect;

impl Stream {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.no);
        out.put_bytes(&self.name);
        self.log.encode(out);
        let expiry = self.expires_at.map(|at| Effect::SetExpiry { at: Some(at) });
        let groups = (self.groups.iter())
            .flat_map(|(name, group)| group.effects().map(|effect| Effect::Group(name, effect)));
        let effects = [Effect::SetCounters(self.counters)].into_iter().chain(expiry).chain(groups);
        for effect in effects.chain(self.keys.effects().map(Effect::Keys)) {
            effect.encode(out, self.no);
        }
    }
}

impl State {
    /// Adds the stream in `record`. `None` if that is malformed, or does not fit.
    pub fn restore(&mut self, record: &[u8]) -> Option<()> {
        let mut reader = Reader(record);
        let no = reader.number().filter(|no| *no < self.next_stream)?;
        let mut stream = Stream::new(no, Name::new(reader.bytes()?));
        stream.log = Log::decode(&mut reader, no, self.block_size)?;
        while !reader.is_empty() {
            let (_, effect) = Effect::decode(&mut reader).filter(|(target, effect)| {
                *target == no && !matches!(effect, Effect::Append { .. } | Effect::Remove { .. })
            })?;
            stream.apply(effect, self.block_size)?;
        }
        self.insert(stream)
    }
}

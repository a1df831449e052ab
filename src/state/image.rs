//! What a checkpoint keeps of a stream, apart from where its entries are: its outline, and the
//! effects that rebuild the rest.

use super::live::Live;
use super::schedule::Schedule;
use super::stream::Stream;
use crate::format::codec::{Put, Reader};
use crate::format::effect::{Effect, StreamCounters, in_chunks};
use crate::types::Name;
use std::sync::Arc;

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

    /// The effects that rebuild all that its outline lacks.
    pub fn effects(&self) -> impl Iterator<Item = Effect<'_>> {
        let groups = (self.groups.iter())
            .flat_map(|(name, group)| group.effects().map(|effect| Effect::Group(name, effect)));
        let expiry = self.expires_at().map(|at| Effect::SetExpiry { at: Some(at) });
        let trimmed = Some(self.trims().total).filter(|&total| total > 0).map(Effect::SetTrimmed);
        let feed = self.feed().map(|pattern| Effect::SetFeed(Some(pattern.as_bytes())));
        let rule = self.retention().map(|rule| Effect::SetRetention(Some(rule)));
        let schedule = self.schedule().into_iter().flat_map(|schedule| {
            [Effect::CreateSchedule { owner: schedule.owner }]
                .into_iter()
                .chain(in_chunks(schedule.rows()).map(Effect::SetDue))
        });
        schedule
            .chain(groups)
            .chain(self.keys.effects().map(Effect::Keys))
            .chain(rule)
            .chain(expiry)
            .chain(trimmed)
            .chain(feed)
    }

    /// Applies the encoded [`effects`](Self::effects). `None` if they are malformed.
    pub fn restore(&mut self, mut reader: Reader<'_>) -> Option<()> {
        while !reader.is_empty() {
            match Effect::decode(&mut reader).filter(|(target, _)| *target == self.no)?.1 {
                Effect::Append { .. } | Effect::Remove { .. } | Effect::SetCounters(_) => {
                    return None;
                }
                Effect::CreateSchedule { owner } => {
                    self.extras_mut().schedule = Some(Arc::new(Schedule::unindexed(owner)))
                }
                effect => self.apply(effect, |_, _| {})?,
            }
        }
        Some(())
    }
}

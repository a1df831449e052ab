//! A stream as a checkpoint record: its outline, where its entries are, then the effects that
//! rebuild the rest.

use crate::format::codec::Reader;
use crate::segments::log::Log;
use crate::state::stream::Stream;

pub(crate) fn encode(stream: &Stream, log: &Log, out: &mut Vec<u8>) {
    stream.outline(out);
    log.encode(out);
    stream.effects().for_each(|effect| effect.encode(out, stream.no));
}

/// `None` if `record` is malformed.
pub(crate) fn decode(record: &[u8], block_size: usize) -> Option<(Stream, Log)> {
    let mut reader = Reader(record);
    let mut stream = Stream::from_outline(&mut reader)?;
    let log = Log::decode(&mut reader, stream.no, &stream.live, block_size)?;
    stream.restore(reader).map(|()| (stream, log))
}

//! A store's contents, to and from its checkpoint file.

use super::file::{self, CheckpointReader};
use super::record;
use crate::format::checkpoint::{RecordKind, Summary};
use crate::format::frame::JournalPosition;
use crate::fs::dir::Dir;
use crate::segments::contents::Contents;
use crate::segments::log::Log;
use crate::state::stream::Stream;
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Options, Result};
use std::sync::Arc;

/// A checkpoint that has been read.
pub(crate) struct Loaded {
    pub summary: Summary,
    pub contents: Contents,
    /// The size of its file.
    pub len: Offset,
}

/// Durably makes `contents`, which are as of position `journal`, the checkpoint of `dir`. Returns
/// the size of that.
pub(crate) fn save(
    dir: &Dir,
    journal: JournalPosition,
    next_segment: FileNo,
    contents: Contents,
) -> Result<Offset> {
    let (next_stream, streams) = (contents.state.next_stream, contents.state.stream_count());
    file::write(dir, Summary { journal, next_stream, next_segment, streams }, |records| {
        // Each stream is let go of once it is encoded, since until then a writer must copy it.
        let outline = |(stream, log): (Arc<Stream>, Arc<Log>)| {
            let mut outline = Vec::new();
            stream.outline(&mut outline);
            records.stream(|out| record::encode(&stream, &log, out)).map(|()| outline)
        };
        let outlines =
            contents.into_streams().into_iter().map(outline).collect::<Result<Vec<_>>>()?;
        outlines.iter().try_for_each(|outline| records.outline(|out| out.extend(outline)))
    })
}

pub(crate) fn load(dir: &Dir, options: &Options) -> Result<Loaded> {
    let mut reader = CheckpointReader::open(dir)?;
    let summary = reader.record(RecordKind::Summary, Summary::decode)?;
    let mut contents = Contents::new(options, summary.next_stream);
    contents.state.seq = summary.journal.seq;
    for _ in 0..summary.streams {
        reader.record(RecordKind::Stream, |record| {
            let (stream, log) = record::decode(record, options.block_bytes())?;
            contents.restore(stream, log)
        })?;
    }
    Ok(Loaded { summary, contents, len: reader.finish(summary)? })
}

/// Roughly the least that `contents` take in a checkpoint.
pub(super) fn least_len(contents: &Contents) -> u64 {
    /// A record and an outline, with a name of ordinary length.
    const EACH_STREAM: u64 = 160;
    let unwritten = contents.layout.unwritten();
    contents.state.stream_count() * EACH_STREAM + (unwritten.tails + unwritten.small_tails) as u64
}

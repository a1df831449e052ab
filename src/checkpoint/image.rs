//! A store's contents, to and from its checkpoint file.

use super::file::{self, CheckpointReader};
use super::record;
use crate::format::bucket::RemoteCopy;
use crate::format::checkpoint::{RecordKind, Summary};
use crate::format::codec::{Put, Reader};
use crate::format::frame::JournalPosition;
use crate::format::header::FileId;
use crate::format::shared::SharedSegment;
use crate::fs::MemoryFile;
use crate::fs::dir::{Dir, NamedFile};
use crate::segments::contents::Contents;
use crate::types::numbers::{FileNo, Offset};
use crate::types::{Options, Result};
use std::path::Path;
use std::sync::Arc;

/// A checkpoint that has been read.
pub(crate) struct Loaded {
    pub id: FileId,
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
    let mut copies = Vec::new();
    if !dir.copies.is_empty() {
        // One may have been sealed and uploaded since the contents were taken.
        let finished = contents.live_files().filter(|file| file.is_finished());
        copies.extend(finished.filter_map(|file| dir.copies.get(file.id().no)));
    }
    let len =
        file::replace(dir, |file| write((dir, file), (journal, next_segment), contents, &copies))?;
    dir.copies.note_saved(&copies);
    Ok(len)
}

/// The checkpoint of a base, which names no journal.
pub(crate) fn encode(dir: &Dir, next_segment: FileNo, contents: Contents) -> Result<Vec<u8>> {
    let memory = Arc::new(MemoryFile::default());
    let file = NamedFile { file: memory.clone(), path: dir.checkpoint().into() };
    let journal = JournalPosition { seq: contents.state.seq, ..JournalPosition::default() };
    write((dir, &file), (journal, next_segment), contents, &[]).map(|_| memory.take())
}

fn write(
    (dir, file): (&Dir, &NamedFile),
    (journal, next_segment): (JournalPosition, FileNo),
    contents: Contents,
    copies: &[RemoteCopy],
) -> Result<Offset> {
    let (next_stream, streams) = (
        contents.state.next_stream,
        contents.state.stream_count() + contents.state.rules.schedules(),
    );
    let (shared_segments, dead_shared_bytes) =
        (contents.layout.shared.len() as u64, contents.work.dead_shared_bytes);
    let summary = Summary {
        journal,
        next_stream,
        next_segment,
        streams,
        shared_segments,
        dead_shared_bytes,
        store: dir.id,
        remote_copies: copies.len() as u64,
    };
    file::fill((dir, file), summary, |records| {
        for copy in copies {
            records.put(RecordKind::RemoteCopy, |out| copy.encode(out))?;
        }
        for segment in contents.layout.shared.iter() {
            records.put(RecordKind::Shared, |out| segment.encode(out))?;
        }
        // Each stream is let go of once it is encoded, since until then a writer must copy it.
        let (mut outlines, mut outline) = (Vec::new(), Vec::new());
        for (stream, log) in contents.into_streams() {
            records.put(RecordKind::Stream, |out| record::encode(&stream, &log, out))?;
            outline.clear();
            stream.outline(&mut outline);
            outlines.put_bytes(&outline);
        }
        let mut outlines = Reader(&outlines);
        while let Some(outline) = outlines.bytes() {
            records.put(RecordKind::Outline, |out| out.extend(outline))?;
        }
        Ok(())
    })
}

/// Tells each checkpoint from the one before. `None` if its header cannot be read.
pub(crate) fn current_id(dir: &Dir) -> Option<FileId> {
    CheckpointReader::open(dir).ok().map(|reader| reader.id)
}

/// The directory learns which of its segments have a copy in the bucket.
pub(crate) fn load(dir: &Dir, options: &Options) -> Result<Loaded> {
    let (loaded, copies) = read(CheckpointReader::open(dir)?, options)?;
    dir.copies.load(copies);
    Ok(loaded)
}

/// Reads what [`encode`] has made. `path` only names it in an error.
pub(crate) fn decode(content: &[u8], path: &Path, options: &Options) -> Result<Loaded> {
    let file = NamedFile { file: Arc::new(MemoryFile::new(content.to_vec())), path: path.into() };
    Ok(read(CheckpointReader::new((file, Offset(content.len() as u64)))?, options)?.0)
}

fn read(mut reader: CheckpointReader, options: &Options) -> Result<(Loaded, Vec<RemoteCopy>)> {
    let summary = reader.record(RecordKind::Summary, Summary::decode)?;
    let mut contents = Contents::new(options, summary.next_stream);
    (contents.state.seq, contents.state.is_format_1) = (summary.journal.seq, reader.is_outdated);
    contents.work.dead_shared_bytes = summary.dead_shared_bytes;
    let copies = (0..summary.remote_copies).map(|_| {
        reader.record(RecordKind::RemoteCopy, |record| Reader(record).whole(RemoteCopy::read))
    });
    let copies = copies.collect::<Result<_>>()?;
    let shared = (0..summary.shared_segments)
        .map(|_| reader.record(RecordKind::Shared, SharedSegment::decode).map(Arc::new));
    contents.layout.shared = Arc::new(shared.collect::<Result<_>>()?);
    for _ in 0..summary.streams {
        reader.record(RecordKind::Stream, |record| {
            let (stream, log) = record::decode(record, options.block_bytes())?;
            contents.restore(stream, log)
        })?;
    }
    contents.state.index_names().ok_or_else(|| reader.malformed())?;
    let (id, len) = (reader.id, reader.finish(summary)?);
    contents.state.metadata_bytes = len.0.saturating_sub(contents.layout.buffered_bytes());
    Ok((Loaded { id, summary, contents, len }, copies))
}

//! A repair's reading of the checkpoint: it notes damage, and takes every record that it can.

use super::files::{Content, damage_of};
use super::report::Loss;
use super::survey::{BLOCK_SIZE, Basis, Saved, Survey};
use crate::checkpoint::record;
use crate::format::bucket::RemoteCopy;
use crate::format::checkpoint::{RecordKind, Summary};
use crate::format::checkpoint_scan::{CheckpointScanner, Found};
use crate::format::codec::Reader;
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::format::shared::SharedSegment;
use crate::format::source::Source;
use crate::fs::dir::Dir;
use crate::segments::log::Log;
use crate::state::stream::Stream;
use crate::types::numbers::Offset;
use crate::types::{Damage, Result, StreamId};
use std::collections::btree_map::Entry;
use std::sync::Arc;

const HEADER: u64 = HEADER_LEN as u64;

/// Adds the checkpoint's streams to `survey`, and returns its summary.
pub(super) fn read(dir: &Dir, survey: &mut Survey) -> Result<Option<Summary>> {
    let mut content = Content::read(dir, dir.checkpoint(), Offset(u64::MAX))?;
    let mut damaged = Vec::from_iter(content.fault);
    let header = |at| {
        damage_of(FileId::from_header(
            FileKind::Checkpoint,
            content.slice(at, HEADER),
            &content.path,
        ))
    };
    let end = Offset(content.len().saturating_sub(AFTER_HEADER));
    let (head, foot) = (header(Offset(0))?, header(end)?);
    let id = head.or(foot).ok().or_else(|| FileId::guess(&content.bytes)).unwrap_or_default();
    damaged.extend(head.err().filter(|_| !content.is_missing()).map(|damage| (Offset(0), damage)));

    let (mut scanner, mut summaries) = (CheckpointScanner::new(id), Vec::new());
    // A file without the header's bytes has been reported already.
    while content.len() >= AFTER_HEADER {
        match scanner.next(&mut content)? {
            (at, Found::Record(kind, record)) => {
                let is_taken = take(dir, survey, &mut summaries, (kind, record)).is_some();
                damaged.extend((!is_taken).then_some((at, Damage::Malformed)));
            }
            (at, Found::Damaged(damage)) => damaged.push((at, damage)),
            (at, Found::End) => {
                let is_whole = matches!(summaries[..], [first, last] if first == last);
                damaged
                    .extend((damaged.is_empty() && !is_whole).then_some((at, Damage::Malformed)));
                break;
            }
        }
    }
    let summary = summaries.first().copied();
    match summary.filter(|summary| summary.streams == survey.streams.len() as u64) {
        Some(summary) => survey.known_below = summary.next_stream,
        None => {
            damaged.extend(damaged.is_empty().then_some((AFTER_HEADER, Damage::Malformed)));
            survey.report.losses.push(Loss::Streams);
            survey.may_lack_streams = true;
        }
    }
    if summary.is_some_and(|summary| summary.shared_segments != survey.shared.len() as u64) {
        damaged.extend(damaged.is_empty().then_some((AFTER_HEADER, Damage::Malformed)));
    }
    let mut outlined = survey.streams.values().filter(|saved| saved.basis == Basis::Outline);
    for (offset, damage) in damaged {
        let finding = survey.report.note(&content.path, offset, damage);
        if let Some(Saved { stream, .. }) = outlined.next().filter(|_| offset >= AFTER_HEADER) {
            finding.stream = Some(stream.name.clone());
            finding.ids = Some(StreamId::MIN..=stream.counters.last_id);
        }
    }
    Ok(summary)
}

/// `None` if the record is malformed.
fn take(
    dir: &Dir,
    survey: &mut Survey,
    summaries: &mut Vec<Summary>,
    record: (RecordKind, &[u8]),
) -> Option<()> {
    let saved = match record {
        (RecordKind::Summary, content) => {
            return Summary::decode(content).map(|s| summaries.push(s));
        }
        (RecordKind::Shared, content) => {
            let segment = SharedSegment::decode(content)?;
            return survey
                .shared
                .insert(segment.file.no, Arc::new(segment))
                .is_none()
                .then_some(());
        }
        (RecordKind::RemoteCopy, content) => {
            return Reader(content).whole(RemoteCopy::read).map(|copy| dir.copies.add(copy));
        }
        (RecordKind::Stream, content) => {
            let (stream, log) = record::decode(content, BLOCK_SIZE)?;
            Saved::new(stream, log, Basis::Whole)
        }
        (RecordKind::Outline, content) => {
            let stream = Stream::from_outline(&mut Reader(content))?;
            let mut saved = Saved::new(stream, Log::default(), Basis::Outline);
            // Nothing bounds this run, and a gap costs the same whatever its length.
            saved.gaps.insert(saved.stream.live.take_last_run());
            saved
        }
    };
    if let Entry::Vacant(place) = survey.streams.entry(saved.stream.no) {
        place.insert(saved);
    }
    Some(())
}

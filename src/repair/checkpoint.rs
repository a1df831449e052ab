//! Takes from a checkpoint the records that can be read.

use super::files::{Content, damage_of};
use super::report::Loss;
use super::survey::{BLOCK_SIZE, Basis, Saved, Survey};
use crate::format::checkpoint::{RecordKind, Summary, record_content, record_len};
use crate::format::codec::Reader;
use crate::format::header::{AFTER_HEADER, FileId, FileKind, HEADER_LEN};
use crate::fs::dir::Dir;
use crate::state::stream::Stream;
use crate::types::numbers::Offset;
use crate::types::{Damage, Result, StreamId};
use std::collections::btree_map::Entry;

const HEADER: u64 = HEADER_LEN as u64;

/// Adds the checkpoint's streams to `survey`, and returns its summary.
pub(super) fn read(dir: &Dir, survey: &mut Survey) -> Result<Option<Summary>> {
    let content = Content::read(dir, dir.checkpoint(), Offset(u64::MAX))?;
    let mut damaged = Vec::from_iter(content.fault);
    let header = |at| {
        damage_of(FileId::from_header(
            FileKind::Checkpoint,
            content.part(at, HEADER),
            &content.path,
        ))
    };
    let end = Offset(content.len().saturating_sub(AFTER_HEADER));
    let (head, foot) = (header(Offset(0))?, header(end)?);
    let id = head.or(foot).ok().or_else(|| FileId::guess(&content.bytes)).unwrap_or_default();
    damaged.extend(head.err().filter(|_| !content.is_missing()).map(|damage| (Offset(0), damage)));

    let (mut at, mut summaries, mut is_lost) = (AFTER_HEADER, Vec::new(), false);
    // Without its last header the file may have been cut short, so records may reach its end.
    while at < if foot.is_ok() || summaries.len() > 1 { end } else { content.len() } {
        let len = record_len(content.part(at, 8)).filter(|&len| len <= content.len() - at);
        // Zeros, which damage often leaves, would otherwise each cost a checksum.
        let record = len.filter(|_| matches!(content.part(at + 8, 1), [1..=3]));
        let record = record.and_then(|len| record_content(content.part(at, len), id, at).ok());
        let is_read = record.is_some_and(|record| take(survey, &mut summaries, record).is_some());
        if !is_read && !is_lost {
            damaged.push((at, if record.is_some() { Damage::Malformed } else { Damage::Checksum }));
        }
        is_lost = !is_read;
        at += len.filter(|_| record.is_some()).unwrap_or(1);
    }
    if damaged.is_empty() && (foot != Ok(id) || summaries.len() != 2) {
        let is_short = content.len().saturating_sub(at) < HEADER;
        damaged.push((at, if is_short { Damage::Truncated } else { Damage::Checksum }));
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
    survey: &mut Survey,
    summaries: &mut Vec<Summary>,
    record: (RecordKind, &[u8]),
) -> Option<()> {
    let saved = match record {
        (RecordKind::Summary, content) => {
            return Summary::decode(content).map(|s| summaries.push(s));
        }
        (RecordKind::Stream, content) => {
            Saved::new(Stream::decode(content, BLOCK_SIZE)?, Basis::Whole)
        }
        (RecordKind::Outline, content) => {
            let mut saved = Saved::new(Stream::from_outline(&mut Reader(content))?, Basis::Outline);
            // Nothing bounds this run, and a gap costs the same whatever its length.
            saved.gaps.insert(saved.stream.log.live.take_last_run());
            saved
        }
    };
    if let Entry::Vacant(place) = survey.streams.entry(saved.stream.no) {
        place.insert(saved);
    }
    Some(())
}

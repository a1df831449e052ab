//! Ways in for a fuzzer, behind the checksums. Each asserts what must hold of input that is
//! accepted, and tells whether it was.

use crate::checkpoint::record as stream_record;
use crate::format::block::{Block, BlockCursor};
use crate::format::bucket::{BaseId, LogObject, MANIFESTS, Manifest};
use crate::format::checkpoint::{Summary, record_content, record_len};
use crate::format::codec::{Put, Reader};
use crate::format::effect::Effect;
use crate::format::frame::FrameHeader;
use crate::format::group_effect::GroupEffect;
use crate::format::header::{AFTER_HEADER, FileId, FileKind};
use crate::format::ids::Ids;
use crate::format::index::{decode_rows, encode_rows};
use crate::format::lineage::RemoteRecords;
use crate::format::segment::read_label;
use crate::format::segment_scan::SegmentScanner;
use crate::format::shared::{SharedSegment, read_directory};
use crate::format::shared_scan::{Item, SharedScanner};
use crate::segments::contents::Contents;
use crate::segments::log::Log;
use crate::state::stream::Stream;
use crate::types::Options;
use crate::types::numbers::{Ordinal, Seq, Slot, StreamNo};
use std::path::Path;

const BLOCK_SIZE: usize = 64;

/// Every decoder. Those whose input ends in a checksum get a right one added.
pub const ALL: [fn(&[u8]) -> bool; 15] = [
    effects,
    stream,
    summary,
    block,
    index,
    header,
    frame,
    record,
    segment,
    shared_record,
    directory,
    shared_segment,
    log_object,
    manifest,
    remote_file,
];

fn sealed(bytes: &[u8]) -> Vec<u8> {
    let mut sealed = bytes.to_vec();
    sealed.put_checksum(0, Some(FileId::default().context(AFTER_HEADER)));
    sealed
}

/// As a checkpoint's record, but with each pending ID apart, since their pages may split elsewhere.
fn content(stream: &Stream, log: &Log) -> Vec<u8> {
    let mut out = Vec::new();
    stream.outline(&mut out);
    log.encode(&mut out);
    for effect in stream.effects() {
        let Effect::Group(group, GroupEffect::Assign { owner, time, count, ids }) = effect else {
            effect.encode(&mut out, stream.no);
            continue;
        };
        for &id in ids.iter() {
            let one = GroupEffect::Assign { owner, time, count, ids: Ids::One(id) };
            Effect::Group(group, one).encode(&mut out, stream.no);
        }
    }
    out
}

/// A stream must come back from a checkpoint as it went in.
fn assert_round_trip(stream: &Stream, log: &Log) {
    let mut record = Vec::new();
    stream_record::encode(stream, log, &mut record);
    let decoded = stream_record::decode(&record, BLOCK_SIZE);
    assert_eq!(decoded.map(|(stream, log)| content(&stream, &log)), Some(content(stream, log)));
}

fn effects(bytes: &[u8]) -> bool {
    let (mut reader, mut again) = (Reader(bytes), Vec::new());
    while let Some((no, effect)) = Effect::decode(&mut reader) {
        again.clear();
        effect.encode(&mut again, no);
        assert_eq!(Effect::decode(&mut Reader(&again)), Some((no, effect)));
    }
    let mut contents = Contents::new(&Options::new().block_size(BLOCK_SIZE), StreamNo(1));
    let fits = contents.replay(bytes, Seq(1)).is_some();
    for (stream, log) in contents.into_streams().into_iter().filter(|_| fits) {
        assert_round_trip(&stream, &log);
    }
    fits
}

fn stream(bytes: &[u8]) -> bool {
    let decoded = stream_record::decode(bytes, BLOCK_SIZE);
    decoded.inspect(|(stream, log)| assert_round_trip(stream, log)).is_some()
}

fn summary(bytes: &[u8]) -> bool {
    let Some(summary) = Summary::decode(bytes) else { return false };
    let mut again = Vec::new();
    summary.encode(&mut again);
    assert_eq!(Summary::decode(&again), Some(summary));
    true
}

fn block(bytes: &[u8]) -> bool {
    let Ok(block) = Block::load(sealed(bytes), FileId::default(), AFTER_HEADER) else {
        return false;
    };
    let Some(extent) = block.check() else { return false };
    let mut cursor = BlockCursor::new(&block);
    let ids: Vec<_> = std::iter::from_fn(|| Some(cursor.next(&block)?.id)).collect();
    assert!(ids.is_sorted_by(|a, b| a < b) && ids.len() as u64 == extent.end - extent.first);
    true
}

fn index(bytes: &[u8]) -> bool {
    let (stored, file, mut again) = (sealed(bytes), FileId::default(), Vec::new());
    let Some(rows) = decode_rows(&stored, file, AFTER_HEADER) else { return false };
    encode_rows(&mut again, &rows, file, AFTER_HEADER);
    assert_eq!(again, stored);
    true
}

fn header(bytes: &[u8]) -> bool {
    let mut header = bytes.to_vec();
    header.put_checksum(0, None);
    let id = FileId::from_header(FileKind::Journal, &header, Path::new(""));
    id.inspect(|id| assert_eq!(FileId::guess(&header), Some(*id))).is_ok()
}

fn frame(bytes: &[u8]) -> bool {
    FrameHeader::decode(&sealed(bytes), FileId::default(), AFTER_HEADER).is_some()
}

fn record(bytes: &[u8]) -> bool {
    let record = sealed(bytes);
    record_len(&record) == Some(record.len() as u64)
        && record_content(&record, FileId::default(), AFTER_HEADER).is_ok()
}

fn segment(bytes: &[u8]) -> bool {
    let file = FileId::default();
    let content = [file.header(FileKind::Segment, Default::default()), sealed(bytes)].concat();
    let mut scanner = SegmentScanner::new(&content, file, Ordinal(0)..Ordinal::END);
    let stretches = std::iter::from_fn(|| scanner.next(&content)).take(content.len()).count();
    assert!(stretches < content.len());
    read_label(&content, file).is_some()
}

fn shared_record(bytes: &[u8]) -> bool {
    let Some(segment) = SharedSegment::decode(bytes) else { return false };
    let mut again = Vec::new();
    segment.encode(&mut again);
    let again = SharedSegment::decode(&again);
    assert_eq!(again.as_ref().map(SharedSegment::sections), Some(segment.sections()));
    assert_eq!(segment.section_of(segment.last_stream), segment.sections().last());
    true
}

fn directory(bytes: &[u8]) -> bool {
    let Some(rows) = read_directory(bytes, |_, _| {}) else { return false };
    assert!(
        rows.is_sorted_by_key(|row| row.stream) && rows.iter().all(|row| !row.ordinals.is_empty())
    );
    !rows.is_empty()
}

/// The input is a block of stream 1, behind one damaged byte.
fn shared_segment(bytes: &[u8]) -> bool {
    let (file, mut content) = (FileId::default(), [&[0xff, 1], bytes].concat());
    content.put_checksum(2, Some(FileId { stream: StreamNo(1), ..file }.context(AFTER_HEADER + 2)));
    let items =
        Vec::from_iter(SharedScanner::new(file, &content, AFTER_HEADER).take(content.len()));
    assert!(items.len() < content.len());
    matches!(items[..], [Item::Damaged(_), Item::Block(_)])
}

fn log_object(bytes: &[u8]) -> bool {
    let mut content = [b"SLOGRLOG\x02\0\0\0", bytes].concat();
    content.put_checksum(0, None);
    let Ok(object) = LogObject::decode(&content, Slot(1), Path::new("")) else { return false };
    assert_eq!(object.commits().last().map_or(object.after, |(seq, ..)| seq), object.head.last.seq);
    true
}

fn manifest(bytes: &[u8]) -> bool {
    let Some(id) =
        BaseId::parse(MANIFESTS, &format!("{MANIFESTS}/{}", ["0000000000000000"; 5].join("-")))
    else {
        return false;
    };
    let mut content = [&b"SLOGRMAN\x02\0\0\0"[..], &[0; 40], bytes].concat();
    content.put_checksum(0, None);
    let Ok(manifest) = Manifest::decode(&content, id, Path::new("")) else { return false };
    let again = manifest.encode(id);
    assert_eq!(
        Manifest::decode(&again, id, Path::new("")).ok().map(|again| again.files).as_ref(),
        Some(&manifest.files)
    );
    manifest
        .files
        .iter()
        .all(|file| file.placed_parts().last().map(|(at, part)| at + part.len) == Some(file.len()))
}

fn remote_file(bytes: &[u8]) -> bool {
    let mut content = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    content.put_checksum(0, None);
    let records = RemoteRecords::decode(&content);
    records
        .inspect(|records| {
            assert_eq!(RemoteRecords::decode(&records.encode()).as_ref(), Some(records))
        })
        .is_some()
}

/// The decoders of a cluster's Raft log, and of the messages between its nodes.
#[cfg(feature = "cluster")]
pub mod cluster {
    use crate::cluster::codec::Codec;
    use crate::cluster::message::{Hello, Request, Response};
    use crate::cluster::types::{Entry, NodeState};

    /// An entry and the node's state.
    pub const LOG: [fn(&[u8]) -> bool; 2] = [round_trip::<Entry>, round_trip::<NodeState>];

    /// The greeting, a request and a response.
    pub const MESSAGES: [fn(&[u8]) -> bool; 3] =
        [round_trip::<Hello>, round_trip::<Request>, round_trip::<Response>];

    fn round_trip<T: Codec>(bytes: &[u8]) -> bool {
        let encoded = T::decode(bytes).map(|value| value.encode());
        encoded
            .inspect(|bytes| {
                assert_eq!(T::decode(bytes).map(|again| again.encode()).as_ref(), Some(bytes))
            })
            .is_some()
    }
}

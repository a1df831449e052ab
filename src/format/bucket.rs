//! The objects in a bucket: their names, the log and the manifests.

use super::codec::{Put, Reader, in_range, verified};
use crate::types::numbers::{FileNo, Offset, Seq, Slot, WriterId};
use crate::types::{Damage, Error, Result, StoreId, Timestamp};
use std::path::Path;
use std::sync::Arc;

pub(crate) const LOG: &str = "log";
pub(crate) const MANIFESTS: &str = "manifests";
pub(crate) const BASES: &str = "bases";
pub(crate) const FENCES: &str = "fences";
pub(crate) const DATA: &str = "data";

const VERSION: u32 = 2;
const LOG_MAGIC: &[u8; 8] = b"SLOGRLOG";
const MANIFEST_MAGIC: &[u8; 8] = b"SLOGRMAN";

fn name_of<const N: usize>(folder: &str, numbers: [u64; N]) -> String {
    format!("{folder}/{}", numbers.map(|number| format!("{number:016x}")).join("-"))
}

/// `None` for a name that is not ours.
fn numbers_in<const N: usize>(folder: &str, name: &str) -> Option<[u64; N]> {
    let numbers = name.split_once('/')?.1.split('-').map(|part| u64::from_str_radix(part, 16).ok());
    let numbers = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    (name_of(folder, numbers) == name).then_some(numbers)
}

pub(crate) fn log_name(slot: Slot) -> String {
    name_of(LOG, [slot.0])
}

/// That of the empty object which keeps a slot of the log from being cleaned up.
pub(crate) fn fence_name(slot: Slot) -> String {
    name_of(FENCES, [slot.0])
}

/// For a name of either kind.
pub(crate) fn slot_in(folder: &str, name: &str) -> Option<Slot> {
    numbers_in(folder, name).and_then(|[slot]| in_range(slot))
}

/// A segment, or a pack of what active segments have gained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DataId {
    /// The log's next slot when it was uploaded. So a name is never used again after a clean-up.
    pub born: Slot,
    hash: u64,
}

impl DataId {
    pub fn of(born: Slot, content: &[u8]) -> Self {
        Self { born, hash: twox_hash::XxHash3_128::oneshot(content) as u64 }
    }

    pub fn name(self) -> String {
        name_of(DATA, [self.born.0, self.hash])
    }

    pub fn parse(name: &str) -> Option<Self> {
        numbers_in(DATA, name).map(|[born, hash]| Self { born: Slot(born), hash })
    }
}

/// Some bytes of a segment, as a range of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub object: DataId,
    pub offset: Offset,
    pub len: u64,
}

/// A segment in the bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RemoteCopy {
    pub no: FileNo,
    /// From the start of the file on. One that is finished has just one.
    pub parts: Arc<[Part]>,
}

impl RemoteCopy {
    pub fn len(&self) -> Offset {
        Offset(self.parts.iter().map(|part| part.len).sum())
    }

    /// Each part, with its offset in the file.
    pub fn placed_parts(&self) -> impl Iterator<Item = (Offset, Part)> {
        self.parts
            .iter()
            .scan(Offset(0), |at, &part| Some((std::mem::replace(at, *at + part.len), part)))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.no);
        out.put_varint(self.parts.len() as u64);
        for Part { object, offset, len } in self.parts.iter().copied() {
            out.put_varint(object.born);
            out.put_u64(object.hash);
            out.put_varint(offset);
            out.put_varint(len);
        }
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let (no, mut total) = (reader.number()?, 0);
        let parts = reader.list(|reader| {
            let object = DataId { born: reader.number()?, hash: reader.u64()? };
            let (offset, len) = (reader.number()?, reader.number()?);
            total += len;
            (len > 0 && total < 1 << 33).then_some(Part { object, offset, len })
        })?;
        Some(Self { no, parts: parts.into() })
    }
}

/// Names a base: the store as it was after one commit, from which the log can be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BaseId {
    /// No earlier object of the log has a commit that the base lacks.
    pub slot: Slot,
    /// Counts its writer's attempts.
    pub number: u64,
    pub writer: WriterId,
    pub seq: Seq,
    pub time: Timestamp,
}

impl BaseId {
    fn numbers(self) -> [u64; 5] {
        [self.slot.0, self.number, self.writer.0, self.seq.0, self.time.as_millis()]
    }

    fn from_numbers([slot, number, writer, seq, time]: [u64; 5]) -> Option<Self> {
        let (slot, seq, time) = (in_range(slot)?, in_range(seq)?, Timestamp::from_millis(time));
        Some(Self { slot, number, writer: WriterId(writer), seq, time })
    }

    fn put(self, out: &mut Vec<u8>) {
        self.numbers().into_iter().for_each(|number| out.put_u64(number));
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let mut next = || reader.u64();
        Self::from_numbers([next()?, next()?, next()?, next()?, next()?])
    }

    /// That of its manifest.
    pub fn name(self) -> String {
        name_of(MANIFESTS, self.numbers())
    }

    /// That of the empty object which lists it, once the log has announced it.
    pub fn listing_name(self) -> String {
        name_of(BASES, self.numbers())
    }

    /// For a name of either kind.
    pub fn parse(folder: &str, name: &str) -> Option<Self> {
        Self::from_numbers(numbers_in(folder, name)?)
    }
}

/// Numbers alone do not tell commits apart, since copies of a store go on from the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CommitId {
    /// A writer whose store had the commit.
    pub writer: WriterId,
    pub seq: Seq,
}

impl CommitId {
    pub fn put(self, out: &mut Vec<u8>) {
        out.put_u64(self.writer.0);
        out.put_varint(self.seq);
    }

    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { writer: WriterId(reader.u64()?), seq: reader.number()? })
    }
}

/// The state of the bucket. Each object of the log says all of it, so the last is all that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub slot: Slot,
    pub store: StoreId,
    pub writer: WriterId,
    /// The slot of the latest fence whose writer lacked the log's last commit, or 0.
    pub branch: Slot,
    /// What only earlier slots need may be deleted at any time.
    pub horizon: Slot,
    /// The commit that the log has reached.
    pub last: CommitId,
    /// When that was made.
    pub time: Timestamp,
    /// What replaying the log from the latest base costs, counted in bytes.
    pub weight: u64,
    /// The latest base, and the commit up to which the log leads from there without a gap.
    pub restorable: Option<(BaseId, CommitId)>,
}

impl Head {
    /// The newest commit that a restore gives.
    pub fn newest(&self) -> Option<CommitId> {
        self.restorable.map(|(_, newest)| newest)
    }

    /// Whether the latest base is its writer's.
    pub fn has_own_base(&self) -> bool {
        self.restorable.is_some_and(|(base, _)| base.writer == self.writer)
    }

    /// Whether a restore gives the log's last commit.
    pub fn is_whole(&self) -> bool {
        self.newest() == Some(self.last)
    }
}

/// The commits of a log object, one after another: a `time`, then its effects as `bytes`.
pub(crate) fn put_commit(out: &mut Vec<u8>, time: Timestamp, effects: &[u8]) {
    out.put_time(time);
    out.put_bytes(effects);
}

pub(crate) fn read_commit<'a>(reader: &mut Reader<'a>) -> Option<(Timestamp, &'a [u8])> {
    reader.time().zip(reader.bytes())
}

/// An object of the log.
pub(crate) struct LogObject<'a> {
    pub head: Head,
    /// The commit that its first follows.
    pub after: Seq,
    /// If the log does not lead up to that commit: the last time for which it has the store.
    pub gap: Option<Timestamp>,
    commits: &'a [u8],
}

impl<'a> LogObject<'a> {
    /// The fields are as above, and the commits come in pieces.
    pub fn encode(
        head: Head,
        (after, gap): (Seq, Option<Timestamp>),
        commits: Vec<Vec<u8>>,
    ) -> Vec<u8> {
        let Head { slot, store, writer, branch, horizon, last, time, weight, restorable } = head;
        let mut out = begin(LOG_MAGIC, commits.iter().map(Vec::len).sum());
        out.extend(store.0);
        out.put_u64(writer.0);
        [slot, branch, horizon].into_iter().for_each(|slot| out.put_varint(slot));
        last.put(&mut out);
        out.put_time(time);
        out.put_varint(weight);
        out.put_option(restorable, |out, (base, newest)| {
            base.put(out);
            newest.put(out);
        });
        out.put_varint(after);
        out.put_option(gap, Put::put_time);
        commits.into_iter().for_each(|piece| out.extend(piece));
        out.put_checksum(0, None);
        out
    }

    /// `path` only names it in an error.
    pub fn decode(content: &'a [u8], slot: Slot, path: &Path) -> Result<Self> {
        let object = Self::read(open(LOG_MAGIC, content, path)?).ok_or(Damage::Malformed);
        let object = object.and_then(|object| {
            (object.head.slot == slot).then_some(object).ok_or(Damage::WrongFile)
        });
        object.map_err(|damage| Error::corrupt(path, Offset(0), damage))
    }

    fn read(mut reader: Reader<'a>) -> Option<Self> {
        let head = Head {
            store: StoreId(reader.take(16)?.try_into().ok()?),
            writer: WriterId(reader.u64()?),
            slot: reader.number()?,
            branch: reader.number()?,
            horizon: reader.number()?,
            last: CommitId::read(&mut reader)?,
            time: reader.time()?,
            weight: reader.number()?,
            restorable: reader.option(|reader| BaseId::read(reader).zip(CommitId::read(reader)))?,
        };
        let object = Self {
            head,
            after: reader.number()?,
            gap: reader.option(Reader::time)?,
            commits: reader.0,
        };
        let mut last = object.after;
        while !reader.is_empty() {
            read_commit(&mut reader)?;
            last += 1;
        }
        (last == head.last.seq && head.horizon <= head.slot).then_some(object)
    }

    /// Each with its number and time.
    pub fn commits(&self) -> impl Iterator<Item = (Seq, Timestamp, &'a [u8])> + use<'a> {
        let (mut reader, mut seq) = (Reader(self.commits), self.after);
        std::iter::from_fn(move || {
            seq += 1;
            read_commit(&mut reader).map(|(time, effects)| (seq, time, effects))
        })
    }
}

/// A base's checkpoint, and where the segments are that it lists.
pub(crate) struct Manifest<'a> {
    pub files: Vec<RemoteCopy>,
    pub checkpoint: &'a [u8],
}

impl<'a> Manifest<'a> {
    pub fn encode(&self, id: BaseId) -> Vec<u8> {
        let mut out = begin(MANIFEST_MAGIC, self.checkpoint.len());
        id.put(&mut out);
        out.put_bytes(self.checkpoint);
        out.put_varint(self.files.len() as u64);
        self.files.iter().for_each(|file| file.encode(&mut out));
        out.put_checksum(0, None);
        out
    }

    /// `path` only names it in an error.
    pub fn decode(content: &'a [u8], id: BaseId, path: &Path) -> Result<Self> {
        let mut reader = open(MANIFEST_MAGIC, content, path)?;
        let damaged = |damage| Error::corrupt(path, Offset(0), damage);
        if BaseId::read(&mut reader) != Some(id) {
            return Err(damaged(Damage::WrongFile));
        }
        let fields =
            reader.bytes().zip(reader.list(RemoteCopy::read)).filter(|_| reader.is_empty());
        fields
            .map(|(checkpoint, files)| Self { files, checkpoint })
            .ok_or_else(|| damaged(Damage::Malformed))
    }
}

fn begin(magic: &[u8; 8], len: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(len + 256);
    out.extend(magic);
    out.put_u32(VERSION);
    out
}

/// What follows the version, once the checksum holds.
fn open<'a>(magic: &[u8; 8], content: &'a [u8], path: &Path) -> Result<Reader<'a>> {
    let damaged = |damage| Error::corrupt(path, Offset(0), damage);
    let mut reader = Reader(verified(None, content).ok_or_else(|| damaged(Damage::Checksum))?);
    match (reader.take(8) == Some(magic)).then(|| reader.u32()).flatten() {
        Some(VERSION) => Ok(reader),
        Some(version) => Err(Error::Unsupported { path: path.into(), version, flags: 0 }),
        None => Err(damaged(Damage::WrongFile)),
    }
}

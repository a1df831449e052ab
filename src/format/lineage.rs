//! The file `remote`: what a store knows of its place in a bucket's history.

use super::bucket::CommitId;
use super::codec::{Put, Reader, verified};
use crate::types::Timestamp;
use crate::types::numbers::{MAX_NUMBER, Offset, Seq, Slot, WriterId};

/// Each of the file's records has a sector to itself, so that it is replaced wholly or not at all.
const SECTOR: usize = 512;
pub(crate) const LINEAGE_AT: Offset = Offset(0);
pub(crate) const CONFIRMED_AT: Offset = Offset(SECTOR as u64);
pub(crate) const LOCATION_AT: Offset = Offset(2 * SECTOR as u64);
/// As many as are sure to fit.
const MOST_WRITERS: usize = 24;
/// Stands for the store's latest commit, whichever that is.
const LATEST: Seq = Seq(MAX_NUMBER);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    /// For each of these writers, the store has all that it committed up to there. Oldest first.
    known: Vec<CommitId>,
    /// Whether this very directory has been the bucket's writer, rather than a copy of it.
    pub has_written: bool,
    pub is_fenced: bool,
    /// After a restore to a time: the branch that it may replace.
    pub may_replace: Option<Slot>,
    /// A cluster's leader, with its latest commit when it began. It has what the leaders before it
    /// committed up to there. This is not stored.
    pub leader: Option<CommitId>,
}

impl Lineage {
    pub fn of(commit: CommitId) -> Self {
        Self { known: vec![commit], ..Self::default() }
    }

    pub fn contains(&self, commit: CommitId) -> bool {
        let inherits =
            |own: CommitId| commit.writer.has_led_before(own.writer) && own.seq >= commit.seq;
        self.known.iter().any(|known| known.writer == commit.writer && known.seq >= commit.seq)
            || self.leader.is_some_and(inherits)
    }

    pub fn knows(&self, writer: WriterId) -> bool {
        self.contains(CommitId { writer, seq: Seq(0) })
    }

    /// Notes that the commits after `seq` are no earlier writer's.
    pub fn end_at(&mut self, seq: Seq) {
        self.known.iter_mut().for_each(|known| known.seq = known.seq.min(seq));
    }

    /// That of a backup as of commit `seq`.
    pub fn for_copy(mut self, seq: Seq) -> Self {
        self.end_at(seq);
        Self { known: self.known, ..Self::default() }
    }

    /// Notes that `writer` makes the store's commits from now on. To make room, it forgets the
    /// oldest that is not `needed`.
    pub fn begin(&mut self, writer: WriterId, needed: &[WriterId]) {
        self.known.retain(|known| known.writer != writer);
        if self.known.len() >= MOST_WRITERS {
            self.known.extract_if(.., |known| !needed.contains(&known.writer)).next();
        }
        self.known.push(CommitId { writer, seq: LATEST });
    }

    pub fn encode(&self) -> Vec<u8> {
        record(|out| {
            out.extend([u8::from(self.has_written), self.is_fenced.into()]);
            out.put_option(self.may_replace, Put::put_varint);
            out.put_varint(self.known.len() as u64);
            self.known.iter().for_each(|known| known.put(out));
        })
    }

    fn read(mut reader: Reader<'_>) -> Option<Self> {
        Some(Self {
            has_written: reader.flag()?,
            is_fenced: reader.flag()?,
            may_replace: reader.option(Reader::number)?,
            known: reader.list(CommitId::read).filter(|known| known.len() <= MOST_WRITERS)?,
            leader: None,
        })
    }
}

/// The newest commit that the bucket is known to have, and when that became known. It is for other
/// processes to show, and is never synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Confirmed {
    pub seq: Seq,
    pub at: Timestamp,
}

impl Confirmed {
    pub fn encode(self) -> Vec<u8> {
        record(|out| {
            out.put_varint(self.seq);
            out.put_time(self.at);
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RemoteRecords {
    pub lineage: Lineage,
    pub confirmed: Option<Confirmed>,
    pub location: String,
}

impl RemoteRecords {
    pub fn encode(&self) -> Vec<u8> {
        let confirmed = self.confirmed.map_or(vec![0; SECTOR], Confirmed::encode);
        [self.lineage.encode(), confirmed, record(|out| out.put_bytes(self.location.as_bytes()))]
            .concat()
    }

    /// `None` if the lineage is damaged.
    pub fn decode(content: &[u8]) -> Option<Self> {
        let at = |offset: Offset| {
            let rest = content.get(offset.0 as usize..)?;
            let len = usize::try_from(Reader(rest).u32()?).ok()?.checked_add(8)?;
            verified(None, rest.get(..len)?)?.get(4..).map(Reader)
        };
        let confirmed =
            |mut reader: Reader<'_>| Some(Confirmed { seq: reader.number()?, at: reader.time()? });
        let location = at(LOCATION_AT).and_then(|mut reader| reader.bytes()).unwrap_or_default();
        Some(Self {
            lineage: Lineage::read(at(LINEAGE_AT)?)?,
            confirmed: at(CONFIRMED_AT).and_then(confirmed),
            location: String::from_utf8_lossy(location).into(),
        })
    }
}

fn record(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = vec![0; 4];
    fill(&mut out);
    let len = out.len() as u32 - 4;
    out[..4].copy_from_slice(&len.to_le_bytes());
    out.put_checksum(0, None);
    out.resize(out.len().next_multiple_of(SECTOR), 0);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_lineage_fits_its_sector_and_keeps_the_writers_that_are_needed() {
        let mut lineage = Lineage { may_replace: Some(Slot(MAX_NUMBER)), ..Lineage::default() };
        (0..100).for_each(|writer| lineage.begin(WriterId(writer), &[WriterId(3)]));
        assert_eq!([3, 4, 99].map(|writer| lineage.knows(WriterId(writer))), [true, false, true]);
        assert_eq!(lineage.encode().len(), SECTOR);
        let records = RemoteRecords { lineage, confirmed: None, location: "s3://b/p".into() };
        assert_eq!(RemoteRecords::decode(&records.encode()), Some(records));
    }
}

//! Uploads segments: finished ones whole, and what active ones have gained in *packs*, so that the
//! requests do not grow with the number of streams.

use super::client::Client;
use crate::format::bucket::{DataId, Part, RemoteCopy};
use crate::format::segment::Segment;
use crate::format::shared::SharedSegment;
use crate::fs::dir::Dir;
use crate::segments::access::Access;
use crate::segments::stored::Stored;
use crate::types::Result;
use crate::types::bucket::Reply;
use crate::types::numbers::{FileNo, Offset, Slot};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// The most bytes that are on their way at once, unless one segment has more.
const MOST_BYTES: u64 = 16 << 20;
const MOST_REQUESTS: usize = 8;
/// An active segment with this many parts is uploaded whole again.
const MOST_PARTS: usize = 64;

/// A segment that is to be uploaded. Its file stays while this lives.
pub(super) enum Held {
    Own(Segment),
    Shared(Arc<SharedSegment>),
}

impl Held {
    pub fn stored(&self) -> Stored<'_> {
        match self {
            Self::Own(segment) => Stored::Own(segment),
            Self::Shared(segment) => Stored::Shared(segment),
        }
    }

    /// Its bytes from `from` on. They are checked first, so that damage does not spread to the bucket.
    fn read(&self, from: Offset, dir: &Dir, access: &impl Access) -> Result<Vec<u8>> {
        let file = self.stored();
        file.check_from(from, dir, &access.with_contents(|contents| contents.state.clone())?)?;
        dir.open_segment(file.id().no)?.0.read(from, (file.len() - from) as usize)
    }
}

/// The uploads of finished segments that are under way.
pub(super) struct Uploads<'a> {
    client: &'a Client,
    dir: &'a Dir,
    begun: VecDeque<(FileNo, Part, Reply<()>)>,
    done: Vec<RemoteCopy>,
}

impl<'a> Uploads<'a> {
    pub fn new(client: &'a Client, dir: &'a Dir) -> Self {
        Self { client, dir, begun: VecDeque::new(), done: Vec::new() }
    }

    /// Waits until one of `len` bytes may begin.
    pub fn make_room(&mut self, len: u64) -> Result<()> {
        while self.begun.len() >= MOST_REQUESTS
            || self.begun.iter().map(|(_, part, _)| part.len).sum::<u64>() + len > MOST_BYTES
        {
            let Some((no, part, reply)) = self.begun.pop_front() else { break };
            self.client.finish_put((&part.object.name(), part.len), &reply)?;
            self.dir
                .copies
                .add(self.done.push_mut(RemoteCopy { no, parts: [part].into() }).clone());
        }
        Ok(())
    }

    pub fn begin(&mut self, file: Held, born: Slot, access: &impl Access) -> Result<()> {
        let content = file.read(Offset(0), self.dir, access)?;
        let part = Part {
            object: DataId::of(born, &content),
            offset: Offset(0),
            len: content.len() as u64,
        };
        self.begun.push_back((
            file.stored().id().no,
            part,
            self.client.remote.bucket.create(&part.object.name(), content.into()),
        ));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<RemoteCopy>> {
        self.make_room(MOST_BYTES).map(|()| self.done)
    }
}

/// Where the bucket has the active segments of one base.
#[derive(Default)]
pub(super) struct Packed {
    files: BTreeMap<FileNo, Vec<Part>>,
    /// The size of each pack.
    packs: BTreeMap<DataId, u64>,
    /// The next pack, and what it has of which files.
    open: (Vec<u8>, Vec<(FileNo, Offset, u64)>),
}

impl Packed {
    /// What a base with these active segments can take from this one. That is nothing once most of the
    /// packs' bytes are no longer needed.
    pub fn reusable(&self, active: impl Iterator<Item = FileNo>) -> Self {
        let files = active.filter_map(|no| {
            Some((no, self.files.get(&no).filter(|parts| parts.len() < MOST_PARTS)?.clone()))
        });
        let files = BTreeMap::from_iter(files);
        let packs = BTreeMap::from_iter(
            files.values().flatten().map(|part| (part.object, self.packs[&part.object])),
        );
        let is_dense = packs.values().sum::<u64>()
            <= 2 * files.values().flatten().map(|part| part.len).sum::<u64>();
        if is_dense { Self { files, packs, ..Self::default() } } else { Self::default() }
    }

    pub fn copy_of(&self, no: FileNo) -> Option<RemoteCopy> {
        self.files.get(&no).map(|parts| RemoteCopy { no, parts: parts[..].into() })
    }

    /// Adds what the bucket lacks of an active segment to the next pack. Tells whether that is full.
    pub fn add(&mut self, file: Held, dir: &Dir, access: &impl Access) -> Result<bool> {
        let (no, (pack, pieces)) = (file.stored().id().no, &mut self.open);
        let from = Offset(self.files.get(&no).into_iter().flatten().map(|part| part.len).sum());
        if from < file.stored().len() {
            pieces.push((no, Offset(pack.len() as u64), file.stored().len() - from));
            match file.read(from, dir, access)? {
                bytes if pack.is_empty() => *pack = bytes,
                bytes => pack.extend(bytes),
            }
        }
        Ok(pack.len() as u64 >= MOST_BYTES / 2)
    }

    /// Uploads the next pack, unless that is empty.
    pub fn flush(&mut self, client: &Client, born: Slot) -> Result<()> {
        let (pack, pieces) = std::mem::take(&mut self.open);
        if pieces.is_empty() {
            return Ok(());
        }
        let (object, size) = (DataId::of(born, &pack), pack.len() as u64);
        client.put(&object.name(), pack)?;
        self.packs.insert(object, size);
        for (no, offset, len) in pieces {
            self.files.entry(no).or_default().push(Part { object, offset, len });
        }
        Ok(())
    }
}

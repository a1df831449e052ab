//! Removes the local files of sealed segments that the bucket has, oldest first.

use super::client::Client;
use crate::checkpoint::{CheckpointReason, Checkpointer};
use crate::format::bucket::Part;
use crate::fs::dir::Dir;
use crate::segments::access::Access;
use crate::segments::reader::SegmentReader;
use crate::types::fault::fault_point;
use crate::types::numbers::FileNo;
use crate::types::{Damage, Result};
use std::collections::BTreeSet;

pub(super) struct Eviction<'a> {
    pub client: &'a Client,
    pub dir: &'a Dir,
    pub reader: &'a SegmentReader,
    pub checkpointer: &'a Checkpointer,
}

impl Eviction<'_> {
    /// Brings the sealed segments here down to `limit` bytes, as far as they have been uploaded.
    pub fn run(&self, access: &impl Access, limit: u64) -> Result<()> {
        let Self { client, dir, reader, checkpointer } = *self;
        let chosen = self.choose(access, limit)?;
        if chosen.iter().any(|&no| !dir.copies.is_saved(no)) {
            // A crash must not leave the store without the file and without word of its copy.
            fault_point!(
                EvictOnlyWhatIsRecorded,
                checkpointer.run(access, CheckpointReason::Forced)?
            );
        }
        for no in chosen
            .into_iter()
            .filter(|&no| fault_point!(EvictOnlyWhatIsRecorded, dir.copies.is_saved(no), true))
        {
            let Some(&[Part { object, len, .. }]) =
                dir.copies.get(no).as_ref().map(|copy| &*copy.parts)
            else {
                continue;
            };
            // The upload may have been long ago, and somebody may have emptied the bucket since.
            if !client.has(&object.name(), len)? {
                dir.copies.forget(no);
                return Err(client.damaged(&object.name(), Damage::Missing));
            }
            dir.remove(&dir.segment(no))?;
            reader.forget(no);
        }
        Ok(())
    }

    fn choose(&self, access: &impl Access, limit: u64) -> Result<Vec<FileNo>> {
        let here = BTreeSet::from_iter(self.dir.list_segments()?);
        let layout = access.with_contents(|contents| contents.layout.clone())?;
        let sealed = layout
            .segments()
            .filter(|segment| segment.is_sealed() && here.contains(&segment.file.no));
        let mut sealed = Vec::from_iter(sealed.map(|segment| (segment.file.no, segment.len().0)));
        sealed.sort_unstable();
        let mut excess = sealed.iter().map(|(_, len)| len).sum::<u64>().saturating_sub(limit);
        sealed.retain(|&(no, len)| {
            let goes = excess > 0 && self.dir.copies.get(no).is_some();
            excess = excess.saturating_sub(if goes { len } else { 0 });
            goes
        });
        Ok(sealed.into_iter().map(|(no, _)| no).collect())
    }
}

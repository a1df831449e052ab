//! Makes a store's directory out of its bucket.

use super::client::Client;
use super::replay::Replay;
use crate::checkpoint::StoreCopy;
use crate::format::bucket::{DATA, DataId, Part};
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::segments::stored::Stored;
use crate::segments::writer::Unsynced;
use crate::types::numbers::{FileNo, Offset};
use crate::types::progress::Meter;
use crate::types::{Damage, Options, Progress, Remote, Result, Timestamp};
use std::collections::BTreeMap;

/// What [`Remote::restore`] restores. The default is the newest commit, with sealed segments left in
/// the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RestoreOptions {
    at: Option<Timestamp>,
    full_copy: bool,
    allow_missing: bool,
}

impl RestoreOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The store as it was at this time, by its writer's clock. Opened with the same remote, it starts
    /// a branch there, and fences the store that it replaces.
    pub fn at(mut self, time: impl Into<Option<Timestamp>>) -> Self {
        self.at = time.into();
        self
    }

    /// Whether sealed segments are downloaded too, so that the result needs no remote.
    pub fn full_copy(mut self, enabled: bool) -> Self {
        self.full_copy = enabled;
        self
    }

    /// Whether it goes on if the bucket has lost a sealed segment, unless it is a full copy. Those
    /// entries then read as damaged, and can be [skipped](crate::Stream::skip_damaged).
    pub fn allow_missing(mut self, enabled: bool) -> Self {
        self.allow_missing = enabled;
        self
    }
}

/// Returns the time as of which it has restored the store.
pub(crate) fn restore(
    (remote, how): (&Remote, RestoreOptions),
    into: &Dir,
    progress: &mut dyn FnMut(Progress),
) -> Result<Timestamp> {
    into.check_may_restore()?;
    let (client, options) = (&Client::new(remote), &Options::new());
    let (replay, head) = Replay::of(client, how.at, options)?;
    let into = &into.with_id(head.store).with_remote(None);
    let stays =
        |file: &Stored<'_>| matches!(file, Stored::Own(_)) && file.is_finished() && !how.full_copy;
    let (cold, local): (Vec<_>, Vec<_>) = replay.contents.live_files().partition(stays);
    let listed = client.list((DATA, ""), DataId::parse)?;
    for copy in cold.iter().map(|file| &replay.files[&file.id().no]) {
        if let Some(part) =
            copy.parts.iter().find(|part| listed.binary_search(&part.object).is_err())
        {
            let error = client.damaged(&part.object.name(), Damage::Missing);
            how.allow_missing
                .then(|| tracing::warn!(%error, "restoring without a cold segment"))
                .ok_or(error.clone())?;
        }
    }
    let mut records = replay.records(remote, head);
    records.lineage.may_replace = how.at.map(|_| head.branch);
    // A restore of the newest commit would not give it.
    records.confirmed.take_if(|_| how.at.is_some());
    // A full copy knows of the bucket's copies too, and so need not upload them again.
    for file in replay.contents.live_files().filter(|file| file.is_finished()) {
        into.copies.add(replay.files[&file.id().no].clone());
    }
    let copy = StoreCopy {
        contents: &replay.contents,
        next_segment: replay.next_segment,
        remote: Some(records),
    };
    copy.write(into, options, || download((client, &replay), &local, into, progress))?;
    Ok(replay.time)
}

/// Each object is fetched once, however many files have a part in it.
fn download(
    (client, replay): (&Client, &Replay),
    files: &[Stored<'_>],
    into: &Dir,
    progress: &mut dyn FnMut(Progress),
) -> Result<()> {
    let mut parts = BTreeMap::<DataId, Vec<(FileNo, Offset, Part)>>::new();
    for no in files.iter().map(|file| file.id().no) {
        into.create(into.segment(no))?;
        for (at, part) in replay.files[&no].placed_parts() {
            parts.entry(part.object).or_default().push((no, at, part));
        }
    }
    let (mut meter, mut unsynced) = (
        Meter::new(files.iter().map(|file| file.len().0).sum(), progress),
        Unsynced::new(into, false),
    );
    for (object, content) in client.get_data(parts.keys().copied()) {
        let content = content?;
        for &(no, at, Part { offset, len, .. }) in &parts[&object] {
            let bytes = content.get(offset.0 as usize..(offset + len).0 as usize);
            let (file, _) = into.open(into.segment(no), Mode::Write)?;
            file.write(
                at,
                bytes.ok_or_else(|| client.damaged(&object.name(), Damage::Truncated))?,
            )?;
            unsynced.add_file(no, file)?;
            meter.add(len);
        }
    }
    unsynced.sync(into)?;
    files.iter().try_for_each(|file| file.check(into, &replay.contents.state))
}

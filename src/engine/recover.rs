//! Opening a store. Nothing on disk is changed until all of it has been found in order.

use super::host::Host;
use crate::checkpoint::consistency::{LiveSegments, check_files, check_journals};
use crate::checkpoint::image::{self, Loaded};
use crate::format::frame::JournalPosition;
use crate::format::lineage::{Lineage, RemoteRecords};
use crate::fs::dir::Dir;
use crate::fs::{LockGuard, Mode, remote_file};
use crate::journal::{Allocation, Journal, JournalFile, Replayed, replay};
use crate::segments::contents::Contents;
use crate::segments::writer::Unsynced;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Seq, StreamNo};
use crate::types::{Damage, Error, Options, Result, StoreId};
use std::sync::Arc;

/// A store as it was found, made durable and cleared of leftovers.
pub(super) struct Recovered {
    /// With the store's ID.
    pub dir: Dir,
    pub lock: LockGuard,
    pub contents: Contents,
    pub journal: Journal,
    /// The journal file that the checkpoint starts from, and the checkpoint's size.
    pub checkpoint: (FileNo, Offset),
    pub next_segment: FileNo,
    pub remote: RemoteRecords,
}

impl Recovered {
    /// For a store that is open for reading only, and so has nothing to recover.
    pub fn viewing(dir: &Dir, contents: &Contents, options: &Options) -> Self {
        let at = JournalPosition { seq: contents.state.seq, ..JournalPosition::default() };
        Self {
            dir: dir.clone(),
            lock: Arc::new(()),
            contents: contents.clone(),
            journal: Journal::read_only(at, dir, options),
            checkpoint: Default::default(),
            next_segment: FileNo::default(),
            remote: RemoteRecords::default(),
        }
    }
}

pub(super) fn recover(host: &Host, options: &Options) -> Result<Recovered> {
    let Host { dir, is_copying, .. } = host;
    if options.existing_only {
        dir.check_is_store()?;
    }
    dir.create_root()?;
    let lock = dir.lock(Mode::Create)?;
    if !is_copying {
        dir.check_finished()?;
    }
    if !options.is_replica && dir.exists(&dir.raft_log())? {
        return Err(Error::InCluster { dir: dir.root.clone() });
    }
    let recover = || recover_locked(host, options, Arc::clone(&lock));
    let recovered = recover();
    let failure =
        recovered.as_ref().map_or_else(|error| Err(error.clone()), |found| found.journal.check());
    // Where the file system copies on writing, even opening needs space.
    if failure.is_err_and(|error| error.cause().is_disk_full()) && dir.exists(&dir.reserve())? {
        drop(recovered);
        return dir.remove(&dir.reserve()).and_then(|()| recover());
    }
    recovered
}

fn recover_locked(
    Host { dir, has_threads, .. }: &Host,
    options: &Options,
    lock: LockGuard,
) -> Result<Recovered> {
    let dir = &options.max_disk_bytes.map_or_else(|| Ok(dir.clone()), |cap| dir.capped(cap))?;
    let Loaded { summary, mut contents, len, .. } = load_or_create(dir, options)?;
    let dir = &dir.with_id(summary.store);
    check_journals(dir)?;
    let replayed = replay(dir, summary.journal, &mut |effects, seq| contents.replay(effects, seq))?;
    contents.state.build_indexes();
    let segments = check_files(dir, &mut contents, replayed.end)?;

    let journals = summary.journal.file.no..=replayed.end.file.no;
    let remove_leftovers = || remove_leftovers(dir, journals.clone(), &segments, *has_threads);
    fault_point!(OpenBeforeRemovingLeftovers, (), remove_leftovers().map(drop)?);
    make_durable(dir, &replayed)?;
    let next_segment = remove_leftovers()?.max(summary.next_segment);
    let Replayed { file, end, bytes, .. } = replayed;
    if bytes > 0 {
        let commits = end.seq - summary.journal.seq;
        tracing::info!(dir = %dir.root.display(), commits, bytes, "recovered from the journal");
    }
    let journal = Journal::new(file, end, bytes, (dir, options));
    let remote = resume_lineage(dir, end.seq)?;
    if options.is_replica && options.uploading_to().is_none() {
        // The bucket is its leader's business.
    } else if remote.lineage.is_fenced {
        let error = Error::Fenced { location: remote.location.as_str().into() };
        if !options.uploading_to().is_some_and(|remote| remote.take_over) {
            tracing::error!(%error, "opening a store that has been replaced");
        }
        journal.set_refusal(Some(error));
    } else if options.uploading_to().is_none() && !remote.location.is_empty() {
        tracing::warn!(
            remote = remote.location,
            "this opening does not back the store up to its remote"
        );
    }
    match journal.begin_epoch() {
        // Even the reserve is used up. What is there can still be read.
        Err(error) if error.is_disk_full() => {
            tracing::error!(%error, "the store is open for reading only");
            journal.poison(error);
        }
        begun => begun?,
    }
    Ok(Recovered {
        dir: dir.clone(),
        lock,
        contents,
        journal,
        checkpoint: (summary.journal.file.no, len),
        next_segment,
        remote,
    })
}

/// Durably notes that the commits after `seq` are not those that any earlier opening has sent to a bucket.
fn resume_lineage(dir: &Dir, seq: Seq) -> Result<RemoteRecords> {
    let mut records = remote_file::read(dir)?.unwrap_or_default();
    fault_point!(LineageOnOpening, records.lineage.end_at(seq));
    // Even if nothing has changed: an opening that was killed may have written it without a sync.
    if records.lineage != Lineage::default() {
        remote_file::save_lineage(dir, &records.lineage)?;
    }
    Ok(records)
}

fn load_or_create(dir: &Dir, options: &Options) -> Result<Loaded> {
    let (next_stream, next_segment) = (StreamNo(1), FileNo(1));
    match image::load(dir, options) {
        // The first checkpoint comes before all else, so only a new store has none of it.
        Err(Error::Corrupt { damage: Damage::Missing, .. }) if !dir.has_later_files()? => {}
        Ok(loaded) if loaded.summary.is_first() => {
            if !dir.is_unused()? {
                return Err(Error::corrupt(dir.checkpoint(), Offset(0), Damage::WrongFile));
            }
        }
        loaded => return loaded,
    }
    let dir = &dir.with_id(StoreId::of([dir.fs.salt().0, dir.fs.salt().0]));
    let save =
        |journal| image::save(dir, journal, next_segment, Contents::new(options, next_stream));
    fault_point!(CreateAncestorsSync, dir.sync_ancestors()?);
    fault_point!(CreateCheckpointFirst, save(JournalPosition::default()).map(drop)?);
    dir.create_folder(&dir.journals())?;
    dir.create_folder(&dir.segments())?;
    fault_point!(CreateRootSync, dir.sync_folder(&dir.root)?);
    let journal = JournalFile::create(dir, FileNo(1), Allocation::new(options).initial())?;
    save(JournalPosition::start(journal.id, Seq(0)))?;
    tracing::info!(dir = %dir.root.display(), "created a new, empty store");
    image::load(dir, options)
}

/// What could be read may be in the page cache only, after a kill or a failed sync. It must be
/// on the disk before anything is built on it, or removed because of it.
fn make_durable(dir: &Dir, journal: &Replayed) -> Result<()> {
    fault_point!(OpenRootSync, dir.sync_folder(&dir.root)?);
    for unproven in &journal.unproven {
        fault_point!(OpenRewrite, unproven.file.write(unproven.offset, &unproven.bytes)?);
        fault_point!(OpenRewriteSync, unproven.file.sync()?);
    }
    Ok(())
}

/// Removes the files that the checkpoint and the journal have no use for. Returns a segment
/// number above all that were found.
fn remove_leftovers(
    dir: &Dir,
    journals: std::ops::RangeInclusive<FileNo>,
    live: &LiveSegments,
    has_threads: bool,
) -> Result<FileNo> {
    dir.remove(&dir.unfinished_checkpoint())?;
    for no in dir.list_journals()?.into_iter().filter(|no| !journals.contains(no)) {
        dir.remove(&dir.journal(no))?;
    }
    // Durably: these blocks may be of commits that were lost, whose ordinals now go to other entries.
    let (segments, mut unsynced) = (dir.list_segments()?, Unsynced::new(dir, has_threads));
    for &no in &segments {
        match live.get(&no) {
            None => {
                dir.remove(&dir.segment(no))?;
                fault_point!(OpenRemovalSync, unsynced.add_folder(dir.segment_folder(no)));
            }
            Some(&Some(len)) => {
                let (file, _) = dir.open(dir.segment(no), Mode::Write)?;
                fault_point!(
                    OpenCutsSegments,
                    file.file.truncate(len).during("shorten", &file.path)?
                );
                unsynced.add_file(no, file)?;
            }
            Some(None) => {}
        }
    }
    unsynced.sync(dir)?;
    Ok(segments.into_iter().max().unwrap_or_default() + 1)
}

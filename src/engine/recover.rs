//! Opening a store. Nothing on disk is changed until all of it has been found in order.

use super::metrics::Metrics;
use super::{Core, Engine, Host, Triggers};
use crate::checkpoint::Checkpointer;
use crate::checkpoint::image::{self, Loaded};
use crate::format::checkpoint::Summary;
use crate::format::frame::JournalPosition;
use crate::fs::Mode;
use crate::fs::dir::Dir;
use crate::journal::{Allocation, Journal, JournalFile, Replayed, replay};
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::segments::reader::SegmentReader;
use crate::segments::writer::SegmentWriter;
use crate::types::error::IoContext;
use crate::types::fault::fault_point;
use crate::types::numbers::{FileNo, Offset, Seq, StreamNo};
use crate::types::{Damage, Error, Options, Result};
use parking_lot::{Mutex, ReentrantMutex};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

impl Engine {
    pub fn open(host: Host, options: Options) -> Result<Self> {
        options.validate()?;
        let (dir, sizes) = (host.dir, Allocation::new(&options));
        if options.existing_only {
            dir.check_is_store()?;
        }
        dir.create_root()?;
        let lock = dir.lock(Mode::Create)?;
        if !host.is_copying {
            dir.check_finished()?;
        }
        let Loaded { summary, mut contents, len } = load_or_create(&dir, &options)?;
        let mut apply = |effects: &[u8], seq| contents.replay(effects, seq);
        let journal = replay(&dir, summary.journal, &mut apply)?;
        let segments = check_segments(&dir, &mut contents)?;

        let journals = summary.journal.file.no..=journal.end.file.no;
        let remove_leftovers = || remove_leftovers(&dir, journals.clone(), &segments);
        fault_point!(OpenBeforeRemovingLeftovers, (), remove_leftovers().map(drop)?);
        make_durable(&dir, &journal)?;
        let next_segment = remove_leftovers()?.max(summary.next_segment);
        let Replayed { file, end, bytes, .. } = journal;
        if bytes > 0 {
            let commits = end.seq - summary.journal.seq;
            tracing::info!(dir = %dir.root.display(), commits, bytes, "recovered from the journal");
        }
        let core = Core {
            contents,
            changes: Default::default(),
            committed: end.seq,
            transaction: None,
            waiters: Default::default(),
            watches: Default::default(),
            scheduled: None,
            expiry_failure: None,
            is_closing: false,
            unusable: None,
        };
        let writer =
            SegmentWriter::new(dir.clone(), next_segment, options.compression, host.has_threads);
        let reader = SegmentReader::new(dir.clone(), lock, options.map_segments);
        let segments = Arc::new(SegmentFiles::new(reader, writer, &options));
        let journal = Arc::new(Journal::new(file, end, bytes, sizes));
        let checkpointer = Checkpointer::new(
            dir.clone(),
            (journal.clone(), segments.clone()),
            (summary.journal.file.no, len),
            &options,
            host.has_threads,
        );
        let engine = Self {
            reader: Arc::clone(segments.reader()),
            options,
            dir,
            clock: host.clock,
            core: ReentrantMutex::new(RefCell::new(core)),
            journal,
            segments,
            checkpointer,
            enforcer: Mutex::default(),
            errands: Mutex::default(),
            metrics: Metrics::new(end.seq),
            tail_probes: Default::default(),

            behind: false.into(),

            triggers: Triggers::default(),
            has_threads: host.has_threads,
        };

        match engine.journal.begin_epoch() {
            // Even the reserve is used up. What is there can still be read.
            Err(error) if error.is_disk_full() => {
                tracing::error!(%error, "the store is open for reading only");
                engine.journal.poison(error);
            }
            begun => begun?,
        }
        engine.checkpointer.top_up_reserve(&engine);
        engine.with_core(|core| {
            engine.schedule_work(core, false);
            Ok(())
        })?;
        Ok(engine)
    }
}

fn load_or_create(dir: &Dir, options: &Options) -> Result<Loaded> {
    let (next_stream, next_segment) = (StreamNo(1), FileNo(1));
    let first = Summary { next_stream, next_segment, ..Summary::default() };
    match image::load(dir, options) {
        // The first checkpoint comes before all else, so only a new store has none of it.
        Err(Error::Corrupt { damage: Damage::Missing, .. }) if !dir.has_later_files()? => {}
        Ok(loaded) if loaded.summary == first => {
            if !dir.is_unused()? {
                return Err(Error::corrupt(dir.checkpoint(), Offset(0), Damage::WrongFile));
            }
        }
        loaded => return loaded,
    }
    let save =
        |journal| image::save(dir, journal, next_segment, Contents::new(options, next_stream));
    fault_point!(CreateAncestorsSync, dir.sync_ancestors()?);
    fault_point!(CreateCheckpointFirst, save(first.journal).map(drop)?);
    dir.create_folder(&dir.journals())?;
    dir.create_folder(&dir.segments())?;
    fault_point!(CreateRootSync, dir.sync_folder(&dir.root)?);
    let journal = JournalFile::create(dir, FileNo(1), Allocation::new(options).initial())?;
    save(JournalPosition::start(journal.id, Seq(0)))?;
    image::load(dir, options)
}

/// Forgets the segments that are dead, which may be unlinked already, and returns the rest once
/// it has seen that each is there.
fn check_segments(dir: &Dir, contents: &mut Contents) -> Result<BTreeSet<FileNo>> {
    let has_segments = contents.layout.logs().filter(|(_, log)| !log.segments().is_empty());
    for no in has_segments.map(|(no, _)| no).collect::<Vec<_>>() {
        contents.drop_dead(no);
        contents.work.needs_compaction.insert(no);
    }
    contents.work.forget_dead_segments();
    let mut live = BTreeSet::new();
    for segment in contents.live_segments() {
        let path = dir.segment(segment.file.no);
        let len = dir.fs.file_len(&path).reading(&path, Offset(0))?;
        if len < segment.len() {
            return Err(Error::corrupt(path, len, Damage::Truncated));
        }
        live.insert(segment.file.no);
    }
    Ok(live)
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
    live: &BTreeSet<FileNo>,
) -> Result<FileNo> {
    dir.remove(&dir.unfinished_checkpoint())?;
    for no in dir.list_journals()?.into_iter().filter(|no| !journals.contains(no)) {
        dir.remove(&dir.journal(no))?;
    }
    let segments = dir.list_segments()?;
    for &no in segments.iter().filter(|no| !live.contains(no)) {
        dir.remove(&dir.segment(no))?;
    }
    Ok(segments.into_iter().max().unwrap_or_default() + 1)
}

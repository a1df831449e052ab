//! One of each component, joined up.

use super::host::{Host, destination};
use super::metrics::{Activity, Metrics};
use super::recover::{Recovered, recover};
use crate::checkpoint::{Backup, CheckpointReason, Checkpointer, View};
use crate::commit::{Committer, Services};
use crate::fs::dir::Dir;
use crate::fs::remote_file;
use crate::remote::status::RemoteStatus;
use crate::remote::{BucketView, Link, Parts};
use crate::scheduler::{Followed, Refresher, Scheduler, SubmitQueue, Triggers};
use crate::segments::access::Access;
use crate::segments::files::SegmentFiles;
use crate::segments::reader::SegmentReader;
use crate::segments::writer::SegmentWriter;
use crate::types::{Histogram, Options, Progress, Result};
use std::path::Path;
use std::sync::Arc;

pub(crate) struct Engine {
    options: Options,
    dir: Dir,
    reader: Arc<SegmentReader>,
    #[cfg(feature = "cluster")]
    journal: Arc<crate::journal::Journal>,
    commits: Arc<Committer>,
    scheduler: Arc<Scheduler>,
    metrics: Metrics,
}

impl Engine {
    /// No background thread runs until the [`scheduler`](Self::scheduler) is started.
    pub fn open(host: Host, options: Options) -> Result<Self> {
        let options = options.validate().map(|()| options.fitted_to_cap())?;
        let host = Host { dir: host.dir.with_remote(options.remote.as_ref()), ..host };
        if let Some(remote) = options.uploading_to().filter(|_| host.dir.check_is_store().is_err())
        {
            Link::check_unused(remote)?;
        }
        let view = match options.remote.as_ref().filter(|_| host.is_in_bucket) {
            Some(remote) => Some(Followed::Bucket(BucketView::open(&host.dir, remote, &options)?)),
            None => options
                .read_only
                .then(|| View::open(&host.dir, &options).map(Followed::Directory))
                .transpose()?,
        };
        let Recovered { dir, lock, contents, journal, checkpoint, next_segment, remote } =
            match &view {
                Some(view) => Recovered::viewing(view.dir(), view.contents(), &options),
                None => recover(&host, &options)?,
            };
        let (Host { clock, has_threads, .. }, journal) = (host, Arc::new(journal));
        let reader = SegmentReader::new(dir.clone(), lock, &options);
        let writer =
            SegmentWriter::new(dir.clone(), next_segment, options.compression, has_threads);
        let segments = Arc::new(SegmentFiles::new(reader, writer, &options));
        let reader = Arc::clone(segments.reader());
        let files = (journal.clone(), segments.clone());
        let checkpointer = Arc::new(Checkpointer::new(dir.clone(), files, checkpoint, &options));
        let link = options.uploading_to().map(|to| {
            let (journal, segments, checkpointer) =
                (journal.clone(), segments.clone(), checkpointer.clone());
            Arc::new(Link::new(
                to,
                Parts {
                    dir: dir.clone(),
                    records: remote,
                    journal,
                    segments,
                    checkpointer,
                    clock: clock.clone(),
                },
            ))
        });
        let triggers = Arc::new(Triggers::new(
            &options,
            clock.clone(),
            journal.clone(),
            checkpointer.clone(),
            link.clone(),
        ));
        let services = Services {
            options: options.clone(),
            clock,
            journal: journal.clone(),
            reader: reader.clone(),
            listener: triggers.clone(),
            has_threads,
        };
        let commits = Arc::new(Committer::new(contents, services));
        let refresher = view.map(|view| Refresher::new(view, commits.clone(), reader.clone()));
        if refresher.is_none() {
            commits.with_contents(|contents| checkpointer.expect(contents))?;
            journal.fit_reserve();
            upgrade(&dir, &checkpointer, &commits)?;
            // A new leader must not wait for the bucket.
            link.iter()
                .filter(|_| !options.is_replica)
                .try_for_each(|link| link.open(&*commits))?;
            commits.with_contents(|contents| triggers.opened(contents))?;
        }

        let metrics = Metrics::new(journal.clone(), segments.clone(), checkpointer.clone());
        let files = (Arc::clone(&journal), segments, checkpointer);
        let scheduler = Arc::new(Scheduler::new(
            (commits.clone(), triggers),
            files,
            refresher,
            &options,
            has_threads,
        ));
        Ok(Self {
            options,
            dir,
            reader,
            #[cfg(feature = "cluster")]
            journal,
            commits,
            scheduler,
            metrics,
        })
    }

    #[inline]
    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn dir(&self) -> &Dir {
        &self.dir
    }

    pub fn reader(&self) -> &Arc<SegmentReader> {
        &self.reader
    }

    #[cfg(feature = "cluster")]
    pub fn journal(&self) -> &crate::journal::Journal {
        &self.journal
    }

    #[inline]
    pub fn commits(&self) -> &Committer {
        &self.commits
    }

    #[inline]
    pub fn scheduler(&self) -> &Arc<Scheduler> {
        &self.scheduler
    }

    pub fn submit_queue(&self) -> &SubmitQueue {
        self.scheduler.submit_queue()
    }

    pub fn backup(&self, into: &Path, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let into = destination(&self.dir, into)?;
        let mut write = |backup: Backup| backup.write(&into, &self.options, progress);
        match self.scheduler.refresher() {
            Some(refresher) => write(refresher.backup()?),
            None => self.scheduler.maintenance().backup(&self.commits, &self.dir, write),
        }
    }

    pub fn remote_status(&self) -> Result<Option<RemoteStatus>> {
        if let Some(status) =
            self.scheduler.link().map(Link::status).or_else(|| self.scheduler.refresher()?.status())
        {
            return Ok(Some(status));
        }
        // What a cluster's node has noted may be from long before its latest leader.
        let is_node = self.dir.exists(&self.dir.raft_log())?;
        let Some(records) = remote_file::read(&self.dir)?.filter(|_| !is_node) else {
            return Ok(None);
        };
        let seq = self.commits.with_contents(|contents| contents.state.seq)?;
        Ok(Some(RemoteStatus::from_records(records, seq, self.commits.now())))
    }

    pub fn sync_latency(&self) -> &Histogram {
        self.metrics.sync_latency()
    }

    pub fn activity(&self) -> Activity {
        self.metrics.activity(&self.scheduler)
    }
}

/// Any checkpoint upgrades a store. Until one can be made, its format still holds.
fn upgrade(dir: &Dir, checkpointer: &Checkpointer, commits: &Committer) -> Result<()> {
    if !commits.with_contents(|contents| contents.state.is_format_1)? {
        return Ok(());
    }
    tracing::info!(dir = %dir.root.display(), "upgrading the store, which earlier releases will then refuse");
    match checkpointer.run(commits, CheckpointReason::Forced) {
        Err(error) if error.is_disk_full() => {
            tracing::warn!(%error, "cannot upgrade the store's format yet")
        }
        upgraded => upgraded?,
    }
    Ok(())
}

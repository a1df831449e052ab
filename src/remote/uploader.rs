//! Decides when segments and bases are uploaded.

use super::client::Survey;
use super::shipper::{News, Shipper};
use super::takeover::forget_lost_copies;
use super::tiering::Eviction;
use super::transfer::{Held, Packed, Uploads};
use super::window::{Window, period};
use crate::checkpoint::{Checkpointer, image};
use crate::format::bucket::{BaseId, Manifest, RemoteCopy};
use crate::fs::dir::Dir;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::types::numbers::{FileNo, Slot};
use crate::types::time::Clock;
use crate::types::{Error, Result, Timestamp};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// During a long run of uploads, segments are evicted each time that this much has been sent.
const BYTES_BETWEEN_EVICTIONS: u64 = 32 << 20;

/// The log that makes a base due.
const LEAST_WEIGHT: u64 = 64 << 20;

/// How often a busy store makes sure that the bucket still has its base.
const CHECK_PAUSE: Duration = Duration::from_secs(30);

/// What one round leaves for the next.
#[derive(Default)]
struct Carried {
    window: Window,
    attempts: u64,
    /// When the latest base was last seen in the bucket, and where the log was then.
    checked: Option<(Timestamp, Slot)>,
    packed: Packed,
    /// How many segments had been rewritten at the latest base.
    compactions: u64,
    /// How many had been sealed when all was last within `local_bytes`.
    tiered: Option<u64>,
    /// The active segment whose damage has stopped the latest base. The next looks at it first.
    damaged: Option<FileNo>,
}

pub(super) struct Uploader {
    shipper: Arc<Shipper>,
    dir: Dir,
    segments: Arc<SegmentFiles>,
    checkpointer: Arc<Checkpointer>,
    clock: Arc<dyn Clock>,
    /// Held for the whole of a round.
    carried: Mutex<Carried>,
    /// What this round has still to upload.
    queue: Mutex<VecDeque<Held>>,
}

impl Uploader {
    pub fn new(
        shipper: Arc<Shipper>,
        dir: Dir,
        (segments, checkpointer): (Arc<SegmentFiles>, Arc<Checkpointer>),
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            shipper,
            dir,
            segments,
            checkpointer,
            clock,
            carried: Mutex::default(),
            queue: Mutex::default(),
        }
    }

    /// Does what is due. Returns when more will be, even without a commit.
    pub fn run(&self, access: &impl Access) -> Result<Option<Timestamp>> {
        let carried = &mut *self.carried.lock();
        if self.shipper.head().is_err() {
            return Ok(None);
        }
        carried.window.list_latest(&self.shipper)?;
        // One damaged segment must not keep the others from being evicted, or the bucket from being swept.
        let tiered = self.tier(access, carried);
        let based = if tiered.as_ref().is_err_and(Error::is_cold) {
            Ok(())
        } else {
            self.keep_a_base(access, carried)
        };
        self.queue.lock().clear();
        carried.tiered = carried.tiered.filter(|_| based.is_ok());
        let uploaded = tiered.and(based);
        if !uploaded.as_ref().is_err_and(Error::is_cold) {
            carried.window.sweep_if_due(access, &self.shipper, self.clock.now())?;
        }
        uploaded?;
        let sweep_due = carried.window.sweep_due(&self.shipper, self.clock.now())?;
        Ok(self.base_due(access, carried)?.into_iter().chain(sweep_due).min())
    }

    /// For a full disk: gives up the dead segments that wait to be uploaded, and so the base that has them.
    pub fn release_dead(&self, contents: &Contents) {
        self.queue.lock().retain(|file| !contents.work.is_retired(file.stored().id().no));
    }

    fn tier(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        // A compaction counts only once its result has taken its place.
        let sealed = Some(self.segments.sealed() + self.segments.compactions());
        if self.shipper.client.remote.local_bytes.is_some() && carried.tiered != sealed {
            let contents = access.with_contents(|contents| contents.clone())?;
            self.enqueue(
                &contents,
                None,
                |file| matches!(file, Held::Own(segment) if segment.is_sealed()),
            );
            drop(contents);
            carried.tiered = None;
            self.upload_finished(access)?;
            carried.tiered = sealed;
        }
        Ok(())
    }

    /// Queues the live segments that are `wanted` and have no copy: finished ones first, oldest first.
    fn enqueue(
        &self,
        contents: &Contents,
        suspect: Option<FileNo>,
        wanted: impl Fn(&Held) -> bool,
    ) {
        let own = contents
            .layout
            .segments()
            .filter(|segment| contents.is_live(segment))
            .cloned()
            .map(Held::Own);
        let all = own.chain(contents.layout.shared.iter().cloned().map(Held::Shared));
        let mut files =
            Vec::from_iter(all.filter(|file| {
                wanted(file) && self.dir.copies.get(file.stored().id().no).is_none()
            }));
        files.sort_by_key(|file| {
            (
                !file.stored().is_finished(),
                Some(file.stored().id().no).filter(|&no| Some(no) != suspect),
            )
        });
        *self.queue.lock() = files.into();
    }

    /// Uploads the finished segments in the queue, and evicts what is over the limit.
    fn upload_finished(&self, access: &impl Access) -> Result<Vec<RemoteCopy>> {
        let (mut uploads, mut sent, mut damage) =
            (Uploads::new(&self.shipper.client, &self.dir), 0, Ok(()));
        let next_len = || {
            self.queue
                .lock()
                .front()
                .map(Held::stored)
                .filter(|file| file.is_finished())
                .map(|file| file.len().0)
        };
        while let Some(len) = next_len() {
            uploads.make_room(len)?;
            if sent >= BYTES_BETWEEN_EVICTIONS {
                self.evict(access)?;
                sent = 0;
            }
            // Nothing is held during a request but the queue, which a full disk can release.
            let Some(file) = self.queue.lock().pop_front_if(|file| file.stored().is_finished())
            else {
                break;
            };
            match uploads.begin(file, self.shipper.head()?.slot + 1, access) {
                Err(error @ Error::Corrupt { .. }) => damage = Err(error),
                begun => begun?,
            }
            sent += len;
        }
        let copies = uploads.finish()?;
        self.evict(access).and(damage).map(|()| copies)
    }

    /// Uploads what the bucket lacks of the active segments in the queue.
    fn upload_active(
        &self,
        access: &impl Access,
        Carried { packed, damaged, .. }: &mut Carried,
    ) -> Result<Vec<RemoteCopy>> {
        let (client, mut added) = (&self.shipper.client, Vec::new());
        for file in std::iter::from_fn(|| self.queue.lock().pop_front()) {
            let no = *added.push_mut(file.stored().id().no);
            if packed.add(file, &self.dir, access).inspect_err(|_| *damaged = Some(no))? {
                packed.flush(client, self.shipper.head()?.slot + 1)?;
            }
        }
        packed.flush(client, self.shipper.head()?.slot + 1)?;
        Ok(added.into_iter().filter_map(|no| packed.copy_of(no)).collect())
    }

    fn evict(&self, access: &impl Access) -> Result<()> {
        let Self { shipper, dir, segments, checkpointer, .. } = self;
        let eviction =
            Eviction { client: &shipper.client, dir, reader: segments.reader(), checkpointer };
        self.shipper.head()?;
        shipper.client.remote.local_bytes.map_or(Ok(()), |limit| eviction.run(access, limit))
    }

    fn base_due(&self, access: &impl Access, carried: &Carried) -> Result<Option<Timestamp>> {
        let head = self.shipper.head()?;
        // A cluster's nodes lay out their files differently, so each new leader makes its own.
        let will_do =
            head.is_whole() && (head.has_own_base() || self.shipper.client.remote.writer.is_none());
        let Some((base, _)) = head.restorable.filter(|_| will_do) else {
            return Ok(Some(Timestamp::default()));
        };
        // A large checkpoint waits for more log, which keeps bases a bounded share of all that is uploaded.
        if head.weight >= LEAST_WEIGHT.max(self.checkpointer.due_at().saturating_mul(2)) {
            return Ok(Some(Timestamp::default()));
        }
        let has_changed = access.with_contents(|contents| contents.state.seq)? != base.seq
            || self.segments.compactions() != carried.compactions;
        let (now, remote) = (self.clock.now(), &self.shipper.client.remote);
        // Its time is in the future if the clock has been set back.
        let for_changes =
            if base.time > now { now } else { base.time.saturating_add(period(remote)) };
        let for_sweep =
            carried.window.sweep_due(&self.shipper, now)?.filter(|_| !head.has_own_base());
        Ok(has_changed.then_some(for_changes).into_iter().chain(for_sweep).min())
    }

    fn keep_a_base(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        let (now, slot) = (self.clock.now(), self.shipper.head()?.slot);
        let is_due = self.base_due(access, carried)?.is_some_and(|at| at <= now);
        let is_recent = |(at, then): (Timestamp, Slot)| {
            then == slot || (at..at.saturating_add(CHECK_PAUSE)).contains(&now)
        };
        if is_due || !carried.checked.is_some_and(is_recent) {
            if self.has_lost_base(access, carried)? || is_due {
                self.upload_base(access, carried)?;
            }
            carried.checked = Some((now, self.shipper.head()?.slot));
        }
        Ok(())
    }

    /// Somebody may have emptied the bucket, or put back what it lacked.
    fn has_lost_base(&self, access: &impl Access, carried: &mut Carried) -> Result<bool> {
        let Shipper { client, confirmations, .. } = &*self.shipper;
        let latest = self.shipper.head()?.restorable.map(|(base, _)| client.has(&base.name(), 1));
        let is_lost = latest.transpose()? == Some(false);
        if is_lost {
            tracing::error!(
                remote = client.remote.location(),
                "the latest base has gone from the bucket, so another is made"
            );
            carried.packed = Packed::default();
        }
        if is_lost || confirmations.get().missing.is_some() {
            let missing = forget_lost_copies(access, (client, &self.dir), &Survey::default())?;
            confirmations.update(|standing| standing.missing = missing);
            carried.tiered = None;
        }
        Ok(is_lost)
    }

    fn upload_base(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        let client = &self.shipper.client;
        // A flush that is under way may have listed a shared segment, and not yet told its streams.
        let (head, compactions, writer) =
            (self.shipper.head()?, self.segments.compactions(), self.segments.lock_writer());
        let (contents, next_segment) =
            (access.with_contents(|contents| contents.clone())?, writer.next_no());
        drop(writer);
        carried.attempts += 1;
        let base = BaseId {
            slot: head.slot + 1,
            number: carried.attempts,
            writer: head.writer,
            seq: contents.state.seq,
            time: self.clock.now(),
        };
        let files = Vec::from_iter(contents.live_files().map(|file| file.id().no));
        // Taken now, since the copy of one that dies meanwhile is forgotten.
        let mut copies = Vec::from_iter(files.iter().filter_map(|&no| self.dir.copies.get(no)));
        let active = contents.live_files().filter(|file| !file.is_finished());
        carried.packed = carried.packed.reusable(active.map(|file| file.id().no));
        self.enqueue(&contents, carried.damaged.take(), |_| true);
        let checkpoint = image::encode(&self.dir, next_segment, contents)?;
        copies.extend(self.upload_finished(access)?);
        copies.extend(self.upload_active(access, carried)?);
        if copies.len() < files.len() {
            let why = io::Error::other("the full disk has needed the space of its segments");
            return Err(Error::bucket("write", client.remote.path(&base.name()), why));
        }
        let manifest = Manifest { files: copies, checkpoint: &checkpoint }.encode(base);
        drop(checkpoint);
        client.put(&base.name(), manifest)?;
        carried.compactions = compactions;
        // The log comes first, so that a base is never of a history that a later writer does not continue.
        loop {
            access.wait_durable(access.with_contents(|contents| contents.state.seq)?)?;
            self.shipper.ship(access, None)?;
            if self.shipper.head()?.last.seq >= base.seq {
                break;
            }
        }
        // That may have settled the announcement of an earlier one.
        carried.window.list_latest(&self.shipper)?;
        self.shipper.ship(access, Some(News::Base(base, head.weight)))?;
        carried.window.list_latest(&self.shipper)
    }
}

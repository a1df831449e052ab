//! Decides when segments and bases are uploaded, and when the bucket is cleaned up.

use super::cleanup;
use super::client::Survey;
use super::shipper::{News, Shipper};
use super::takeover::forget_lost_copies;
use super::tiering::Eviction;
use super::transfer::{Held, Packed, Uploads};
use crate::checkpoint::{Checkpointer, image};
use crate::format::bucket::{BaseId, Head, Manifest, RemoteCopy};
use crate::fs::dir::Dir;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::segments::files::SegmentFiles;
use crate::types::fault::fault_point;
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

/// What one round leaves for the next.
#[derive(Default)]
struct Carried {
    /// The bucket's, but for those that have been swept.
    bases: Vec<BaseId>,
    listed: Option<BaseId>,
    attempts: u64,
    packed: Packed,
    /// How many segments had been rewritten at the latest base.
    compactions: u64,
    /// How many had been sealed when all was last within `local_bytes`.
    tiered: Option<u64>,
    swept_at: Timestamp,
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
        if self.shipper.head().is_none() {
            return Ok(None);
        }
        carried.bases.extend(self.shipper.take_earlier_bases());
        self.list_latest(carried)?;
        // One damaged segment must not keep the others from being evicted, or the bucket from being swept.
        let tiered = self.tier(access, carried);
        let is_due = |at: Option<Timestamp>| at.is_some_and(|at| at <= self.clock.now());
        let based = match is_due(self.base_due(access, carried)?)
            && !tiered.as_ref().is_err_and(Error::is_cold)
        {
            true => self.upload_base(access, carried),
            false => Ok(()),
        };
        self.queue.lock().clear();
        carried.tiered = carried.tiered.filter(|_| based.is_ok());
        if based.is_ok() && is_due(self.sweep_due(carried)?) && self.has_own_base()? {
            self.sweep(access, carried)?;
        }
        tiered.and(based)?;
        Ok(self.base_due(access, carried)?.into_iter().chain(self.sweep_due(carried)?).min())
    }

    /// For a full disk: gives up the dead segments that wait to be uploaded, and so the base that has them.
    pub fn release_dead(&self, contents: &Contents) {
        self.queue.lock().retain(|file| !contents.work.is_retired(file.stored().id().no));
    }

    fn head(&self) -> Result<Head> {
        let ended = || self.shipper.confirmations.get().end.unwrap_or(Error::Closed);
        self.shipper.head().ok_or_else(ended)
    }

    /// How often a quiet store gets a base and a sweep. Space comes back at most two of these after the window.
    fn period(&self) -> Duration {
        (self.shipper.client.remote.restore_window / 8).max(Duration::from_secs(1))
    }

    fn tier(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        // A compaction counts only once its result has taken its place.
        let sealed = Some(self.segments.sealed() + self.segments.compactions());
        if self.shipper.client.remote.local_bytes.is_some() && carried.tiered != sealed {
            let contents = access.with_contents(|contents| contents.clone())?;
            self.enqueue(
                &contents,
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
    fn enqueue(&self, contents: &Contents, wanted: impl Fn(&Held) -> bool) {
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
        files.sort_by_key(|file| (!file.stored().is_finished(), file.stored().id().no));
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
            match uploads.begin(file, self.head()?.slot + 1, access) {
                Err(error @ Error::Corrupt { .. }) => damage = Err(error),
                begun => begun?,
            }
            sent += len;
        }
        let copies = uploads.finish()?;
        self.evict(access).and(damage).map(|()| copies)
    }

    /// Uploads what the bucket lacks of the active segments in the queue.
    fn upload_active(&self, access: &impl Access, packed: &mut Packed) -> Result<Vec<RemoteCopy>> {
        let (client, mut added) = (&self.shipper.client, Vec::new());
        for file in std::iter::from_fn(|| self.queue.lock().pop_front()) {
            added.push(file.stored().id().no);
            if packed.add(file, &self.dir, access)? {
                packed.flush(client, self.head()?.slot + 1)?;
            }
        }
        packed.flush(client, self.head()?.slot + 1)?;
        Ok(added.into_iter().filter_map(|no| packed.copy_of(no)).collect())
    }

    fn evict(&self, access: &impl Access) -> Result<()> {
        let Self { shipper, dir, segments, checkpointer, .. } = self;
        let eviction =
            Eviction { client: &shipper.client, dir, reader: segments.reader(), checkpointer };
        self.head()?;
        shipper.client.remote.local_bytes.map_or(Ok(()), |limit| eviction.run(access, limit))
    }

    /// A sweep spares what the bases need, so this writer's needs must be among them first.
    fn has_own_base(&self) -> Result<bool> {
        let head = self.head()?;
        Ok(head.restorable.is_some_and(|(base, _)| base.writer == head.writer))
    }

    fn base_due(&self, access: &impl Access, carried: &Carried) -> Result<Option<Timestamp>> {
        let head = self.head()?;
        let Some((base, _)) = head.restorable.filter(|_| head.is_whole()) else {
            return Ok(Some(Timestamp::default()));
        };
        // A large checkpoint waits for more log, which keeps bases a bounded share of all that is uploaded.
        if head.weight >= LEAST_WEIGHT.max(self.checkpointer.due_at().saturating_mul(2)) {
            return Ok(Some(Timestamp::default()));
        }
        let has_changed = access.with_contents(|contents| contents.state.seq)? != base.seq
            || self.segments.compactions() != carried.compactions;
        let for_sweep = if self.has_own_base()? { None } else { self.sweep_due(carried)? };
        Ok(has_changed
            .then(|| base.time.saturating_add(self.period()))
            .into_iter()
            .chain(for_sweep)
            .min())
    }

    fn upload_base(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        let (client, head) = (&self.shipper.client, self.head()?);
        if let Some((latest, _)) = head.restorable
            && !client.has(&latest.name(), 1)?
        {
            tracing::error!(
                remote = client.remote.location(),
                "the latest base has gone from the bucket"
            );
            forget_lost_copies(
                access,
                (client, &self.dir),
                &Survey { bases: Vec::new(), head: None },
            )?;
            (carried.packed, carried.tiered) = (Packed::default(), None);
        }
        // A flush that is under way may have listed a shared segment, and not yet told its streams.
        let (head, compactions, writer) =
            (self.head()?, self.segments.compactions(), self.segments.lock_writer());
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
        let mut packed = carried.packed.reusable(active.map(|file| file.id().no));
        self.enqueue(&contents, |_| true);
        let checkpoint = image::encode(&self.dir, next_segment, contents)?;
        copies.extend(self.upload_finished(access)?);
        copies.extend(self.upload_active(access, &mut packed)?);
        if copies.len() < files.len() {
            let why = io::Error::other("the full disk has needed the space of its segments");
            return Err(Error::bucket("write", client.remote.path(&base.name()), why));
        }
        let manifest = Manifest { files: copies, checkpoint: &checkpoint }.encode(base);
        drop(checkpoint);
        client.create(&base.name(), manifest.into())?;
        (carried.packed, carried.compactions) = (packed, compactions);
        // The log comes first, so that a base is never of a history that a later writer does not continue.
        loop {
            access.wait_durable(access.with_contents(|contents| contents.state.seq)?)?;
            self.shipper.ship(access, None)?;
            if self.head()?.last.seq >= base.seq {
                break;
            }
        }
        // That may have settled the announcement of an earlier one.
        self.list_latest(carried)?;
        self.shipper.ship(access, Some(News::Base(base, head.weight)))?;
        self.list_latest(carried)
    }

    /// Only a base that the log has announced is listed. Any other manifest may arrive late, after a
    /// sweep has taken its segments.
    fn list_latest(&self, carried: &mut Carried) -> Result<()> {
        if let Some((base, _)) =
            self.head()?.restorable.filter(|(base, _)| carried.listed != Some(*base))
        {
            self.shipper.client.create(&base.listing_name(), Arc::default())?;
            carried.listed = Some(base);
            carried.bases.extend(Some(base).filter(|base| carried.bases.last() < Some(base)));
        }
        Ok(())
    }

    /// The bases that the horizon can move on to, in order.
    fn beyond_horizon<'a>(&self, carried: &'a Carried) -> Result<impl Iterator<Item = &'a BaseId>> {
        let head = self.head()?;
        let latest = head.restorable.map(|(base, _)| base.slot).unwrap_or_default();
        Ok(carried.bases.iter().filter(move |base| head.horizon < base.slot && base.slot <= latest))
    }

    /// From then on, no restore needs what is before that base.
    fn expiry(&self, base: &BaseId) -> Timestamp {
        base.time.saturating_add(self.shipper.client.remote.restore_window)
    }

    fn sweep_due(&self, carried: &Carried) -> Result<Option<Timestamp>> {
        let horizon = self.head()?.horizon;
        let unfinished =
            carried.bases.first().filter(|base| base.slot < horizon).map(|_| Timestamp::default());
        let due = unfinished.or(self.beyond_horizon(carried)?.next().map(|base| self.expiry(base)));
        Ok(due.map(|at| at.max(carried.swept_at.saturating_add(self.period()))))
    }

    fn sweep(&self, access: &impl Access, carried: &mut Carried) -> Result<()> {
        let now = self.clock.now();
        let expired =
            self.beyond_horizon(carried)?.take_while(|base| self.expiry(base) <= now).last();
        let horizon = expired.map_or(self.head()?.horizon, |base| base.slot);
        // This also finds out if the store has been fenced.
        fault_point!(HorizonBeforeSweep, self.shipper.ship(access, Some(News::Horizon(horizon)))?);
        cleanup::sweep(&self.shipper.client, horizon)?;
        carried.bases.retain(|base| base.slot >= horizon);
        carried.swept_at = now;
        Ok(())
    }
}

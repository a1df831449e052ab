//! Makes room for a call that has found the disk full.

use super::eviction;
use super::maintenance::Maintenance;
use super::retention::{Enforcer, STREAMS_PER_COMMIT};
use super::triggers::Triggers;
use crate::command::Txn;
use crate::commit::{Committer, Outcome};
use crate::fs::quota::Quota;
use crate::journal::Journal;
use crate::segments::access::Access;
use crate::segments::reader::SegmentReader;
use crate::types::numbers::Seq;
use crate::types::space::SpaceClass;
use crate::types::{Error, Options, Result};
use parking_lot::{Mutex, MutexGuard, ReentrantMutex};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often a call tries again while others keep taking the room that it has made.
const MOST_TRIES: usize = 32;
/// A waker that makes a call can come back to the enforcer on the thread that holds it.
const ENFORCER_PATIENCE: Duration = Duration::from_secs(10);
/// Each round of evicting costs a checkpoint, and holds up the appends.
const MOST_EVICTED: u64 = 64 << 20;
/// Lets a cluster's other nodes free what has been evicted, and say so.
const FOLLOWER_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Room {
    commits: Arc<Committer>,
    maintenance: Arc<Maintenance>,
    triggers: Arc<Triggers>,
    journal: Arc<Journal>,
    /// `None` if retention rules are not enforced.
    enforcer: Option<Mutex<Enforcer>>,
    quota: Option<Arc<Quota>>,
    reader: Arc<SegmentReader>,
    may_evict: bool,
    evicted: AtomicU64,
    /// Calls take turns, since the room that one makes is usually enough for all.
    turn: ReentrantMutex<()>,
}

impl Room {
    pub fn new(
        (commits, maintenance, triggers): (Arc<Committer>, Arc<Maintenance>, Arc<Triggers>),
        (journal, reader): (Arc<Journal>, &Arc<SegmentReader>),
        options: &Options,
    ) -> Self {
        let enforcer =
            options.enforce_retention.then(|| Mutex::new(Enforcer::new(Arc::clone(reader))));
        Self {
            commits,
            maintenance,
            triggers,
            journal,
            enforcer,
            quota: reader.quota(),
            reader: Arc::clone(reader),
            may_evict: options.evict_oldest,
            evicted: 0.into(),
            turn: ReentrantMutex::new(()),
        }
    }

    fn enforcer(&self) -> Option<MutexGuard<'_, Enforcer>> {
        self.enforcer.as_ref()?.try_lock_for(ENFORCER_PATIENCE)
    }

    /// The entries that hold a rule up may themselves be waiting for room, as dead letters.
    fn trim_past_pending(&self) -> bool {
        self.enforcer()
            .is_some_and(|mut enforcer| enforcer.trim_past_pending(&self.commits).unwrap_or(false))
    }

    /// Commits the trims that the rules call for, without waiting for the disk.
    pub fn enforce_retention(&self, access: &impl Access) -> Outcome<()> {
        let Some(mut enforcer) = self.enforcer() else {
            return Outcome { result: Ok(()), seq: Seq(0) };
        };
        let enforced = enforcer.enforce(access, &self.commits, self.commits.now());
        enforcer.next_due().into_iter().for_each(|at| self.triggers.schedule_retention(at));
        enforced
    }

    /// Gives back what space it can.
    fn make(&self) {
        // A burst of appends can fill a cap before the retention rules' thread wakes.
        let enforce = || self.quota.as_ref().map(|_| self.enforce_retention(&*self.commits).result);
        if matches!(enforce(), Some(Err(error)) if error.is_disk_full()) {
            self.maintenance.make_room(&*self.commits);
            enforce();
        }
        self.maintenance.make_room(&*self.commits);
    }

    /// Whether a transaction, which cannot be tried again, should [`prepare`](Self::prepare).
    pub fn is_short(&self) -> bool {
        self.journal.is_short_of_room() || self.lacks_room_for_a_commit()
    }

    /// A commit takes its size in the journal, and again in the reserve. A cluster refuses appends
    /// well below the cap.
    fn lacks_room_for_a_commit(&self) -> bool {
        let sevenths = if self.journal.replication().is_some() { 3 } else { 1 };
        let is_low = |quota: &Arc<Quota>| quota.free() < quota.cap() / 7 * sevenths;
        self.may_evict && self.quota.as_ref().is_some_and(is_low)
    }

    pub fn prepare(&self) {
        let _turn = self.turn.lock();
        if self.is_short() {
            self.make();
        }
        let mut tries = 0;
        while self.lacks_room_for_a_commit() && (self.may_compact_more(tries) || self.evict(0)) {
            self.make();
            tries += 1;
        }
    }

    /// The space of what is dead already must come back before more is evicted.
    fn may_compact_more(&self, tries: usize) -> bool {
        self.may_evict && tries < MOST_TRIES && self.maintenance.has_more_to_compact()
    }

    /// How many entries have been evicted.
    pub fn evicted(&self) -> u64 {
        self.evicted.load(Relaxed)
    }

    /// Trims some of the oldest entries if that is allowed and frees `least` bytes, and tells
    /// whether it has.
    fn evict(&self, least: u64) -> bool {
        let before = self.evicted();
        if let Some(Err(error)) = self
            .quota
            .as_ref()
            .filter(|_| self.may_evict)
            .map(|quota| self.trim_oldest(quota.cap(), least))
        {
            tracing::debug!(%error, "cannot evict");
        }
        self.evicted() > before
    }

    fn trim_oldest(&self, cap: u64, least: u64) -> Result<()> {
        let snapshot = self.commits.with_contents(|contents| contents.clone())?;
        // The oldest entries take no room here, so all of them would go.
        if snapshot.layout.segments().any(|segment| self.reader.is_cold(segment)) {
            return Ok(());
        }
        // If a slow reader keeps the space of what has gone, evicting more would only lose it too.
        if snapshot.work.has_dead_segments()
            && snapshot.live_files().map(|file| file.len().0).sum::<u64>() < cap / 2
        {
            return Ok(());
        }
        for plans in eviction::plan(&snapshot, &self.reader, (least, (cap / 16).min(MOST_EVICTED)))?
            .chunks(STREAMS_PER_COMMIT)
        {
            let mut trim = |txn: &mut Txn<'_>| plans.iter().map(|plan| plan.carry_out(txn)).sum();
            self.evicted.fetch_add(self.commits.execute(&mut trim, None).result?, Relaxed);
        }
        Ok(())
    }

    /// Makes room and calls `attempt`, for as long as that is refused and there is hope. `refused` is
    /// its first outcome. It tells what it needs the space for, and how much.
    pub fn retry<T>(
        &self,
        mut refused: Outcome<T>,
        mut attempt: impl FnMut() -> (Outcome<T>, (SpaceClass, usize)),
    ) -> Outcome<T> {
        let first_in_line = self.turn.try_lock();
        let (_turn, mut tries) = (self.turn.lock(), usize::from(first_in_line.is_some()));
        loop {
            let before = self.journal.seq();
            if tries > 0 {
                self.make();
            }
            if self.journal.check().is_err() {
                return refused;
            }
            let (class, len);
            let spare = self.quota.as_ref().map_or(0, |quota| quota.free());
            (refused, (class, len)) = attempt();
            let has_hope = match &refused.result {
                result if !result.as_ref().is_err_and(Error::is_disk_full) => false,
                _ if tries == 0 || self.may_compact_more(tries) => true,
                _ if tries < MOST_TRIES && self.trim_past_pending() => true,
                _ if tries < MOST_TRIES
                    && self.may_evict
                    && self.journal.replication().is_some() =>
                {
                    self.prepare();
                    std::thread::sleep(FOLLOWER_DELAY);
                    true
                }
                // Nothing is given up for a commit that would not fit even then.
                Err(Error::CapReached { .. })
                    if class <= SpaceClass::Move
                        && self.evict((2 * len as u64).saturating_sub(spare)) =>
                {
                    true
                }
                _ => {
                    class != SpaceClass::Grow && self.journal.seq() != before && tries < MOST_TRIES
                }
            };
            if !has_hope {
                return refused;
            }
            tries += 1;
        }
    }
}

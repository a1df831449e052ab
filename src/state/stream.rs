//! One stream: which entries are live, and its counters, groups and idempotency keys.

use super::group::Group;
use super::groups::Groups;
use super::held::Held;
use super::keys::LazyKeys;
use super::live::Live;
use super::missed::Trims;
use super::schedule::Schedule;
use crate::format::effect::StreamCounters;
use crate::types::numbers::{Seq, StreamNo};
use crate::types::{Error, Name, Pattern, Result, Retention, StreamId, Timestamp};

use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub no: StreamNo,
    pub name: Name,
    /// The latest commit that changed it. What a reader sees of it is durable once that is.
    pub changed_at: Seq,
    pub counters: StreamCounters,
    pub live: Live,
    pub groups: Groups,
    pub keys: LazyKeys,
    pub(super) extras: Option<Arc<Extras>>,
}

/// What most streams lack, and so spend only a word on.
#[derive(Clone, Debug, Default)]
pub(super) struct Extras {
    pub expires_at: Option<Timestamp>,
    pub retention: Option<Arc<Retention>>,
    pub held: Option<Arc<Held>>,
    /// Whether any of its groups has had a delivery rule or a parked entry.
    pub has_had_rules: bool,
    pub trims: Trims,
    pub feed: Option<Arc<Pattern>>,
    pub schedule: Option<Arc<Schedule>>,
}

impl Stream {
    pub fn new(no: StreamNo, name: Name) -> Self {
        Self {
            no,
            name,
            changed_at: Seq(0),
            counters: StreamCounters::default(),
            live: Live::default(),
            groups: Groups::default(),
            keys: LazyKeys::default(),
            extras: None,
        }
    }

    /// The name shows only in reports of damage, and if a repair cannot find the owner.
    pub fn for_schedule(no: StreamNo, owner: StreamNo) -> Self {
        let mut stream = Self::new(no, Name::new(format!("streamlog:scheduled:{}", owner.0)));
        stream.extras_mut().schedule = Some(Arc::new(Schedule::new(owner)));
        stream
    }

    /// What it is, if it is the hidden stream of another.
    #[inline]
    pub fn schedule(&self) -> Option<&Schedule> {
        self.extras.as_ref()?.schedule.as_deref()
    }

    #[inline]
    pub fn is_hidden(&self) -> bool {
        self.schedule().is_some()
    }

    /// What it follows, if it is a feed.
    pub fn feed(&self) -> Option<&Pattern> {
        self.extras.as_ref()?.feed.as_deref()
    }

    /// Makes it an ordinary stream.
    pub fn reveal(&mut self) {
        self.extras_mut().schedule = None;
    }

    pub fn len(&self) -> u64 {
        self.live.len()
    }

    /// The last moment at which it exists.
    #[inline]
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.extras.as_ref()?.expires_at
    }

    #[inline]
    pub fn retention(&self) -> Option<Retention> {
        self.extras.as_ref()?.retention.as_deref().copied()
    }

    #[inline]
    pub fn held(&self) -> Option<&Held> {
        self.extras.as_ref()?.held.as_deref()
    }

    #[inline]
    pub(super) fn has_had_rules(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.has_had_rules)
    }

    #[inline]
    pub fn trims(&self) -> Trims {
        self.extras.as_ref().map(|extras| extras.trims).unwrap_or_default()
    }

    /// Usually none. Even an empty iterator over the groups would be costly to move.
    #[inline]
    pub fn groups_with_parked(&self) -> Vec<(&Name, &Group)> {
        if !self.has_had_rules() {
            return Vec::new();
        }
        self.groups
            .referring_through(StreamId::MAX)
            .filter(|(_, group)| !group.parked.is_empty())
            .collect()
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }

    pub fn group(&self, name: &Name) -> Result<&Group> {
        let missing = || Error::NoSuchGroup { stream: self.name.clone(), group: name.clone() };
        self.groups.get(name).map(Arc::as_ref).ok_or_else(missing)
    }

    /// The first moment at which it has expired.
    fn gone_at(&self) -> Option<Timestamp> {
        self.expires_at().map(|at| at.saturating_add(Duration::from_millis(1)))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.gone_at().is_some_and(|at| at <= now)
    }

    /// Whether time should have changed it by `now`.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.deadline().is_some_and(|at| at <= now)
    }

    /// When time alone next changes it.
    #[inline]
    pub fn deadline(&self) -> Option<Timestamp> {
        match (self.gone_at(), self.keys.deadline()) {
            (Some(gone), Some(key)) => Some(gone.min(key)),
            (gone, key) => gone.or(key),
        }
    }
}

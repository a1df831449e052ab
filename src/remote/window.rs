//! The restore window: which bases the bucket has, and when the oldest are swept.

use super::cleanup;
use super::shipper::{News, Shipper};
use crate::format::bucket::{BaseId, Head};
use crate::segments::access::Access;
use crate::types::fault::fault_point;
use crate::types::{Remote, Result, Timestamp};
use std::time::Duration;

/// A sweep lists the whole prefix, so one that fails is not tried again at once.
const RETRY_DELAY: Duration = Duration::from_secs(600);

/// How often a quiet store gets a base and a sweep. Space comes back at most two of these after the window.
pub(super) fn period(remote: &Remote) -> Duration {
    (remote.restore_window / 8).max(Duration::from_secs(1))
}

#[derive(Default)]
pub(super) struct Window {
    /// The bucket's, but for those that have been swept.
    bases: Vec<BaseId>,
    listed: Option<BaseId>,
    /// When the latest sweep began, and how long the next must wait.
    pause: (Timestamp, Duration),
}

impl Window {
    /// Only a base that the log has announced is listed. Any other manifest may arrive late, after a
    /// sweep has taken its segments.
    pub fn list_latest(&mut self, shipper: &Shipper) -> Result<()> {
        self.bases.extend(shipper.take_earlier_bases());
        if let Some((base, _)) =
            shipper.head()?.restorable.filter(|(base, _)| self.listed != Some(*base))
        {
            shipper.client.put(&base.listing_name(), Vec::new())?;
            self.listed = Some(base);
            self.bases.extend(Some(base).filter(|base| self.bases.last() < Some(base)));
        }
        Ok(())
    }

    /// The bases that the horizon can move on to, in order. Each comes with the time from which no
    /// restore needs what is before it. One from a clock that was ahead would hold the rest up.
    fn expiries(
        &self,
        remote: &Remote,
        head: Head,
        now: Timestamp,
    ) -> impl Iterator<Item = (BaseId, Timestamp)> {
        let beyond =
            self.bases.iter().filter(move |base| head.horizon < base.slot && base.time <= now);
        beyond.map(|&base| (base, base.time.saturating_add(remote.restore_window)))
    }

    pub fn sweep_due(&self, shipper: &Shipper, now: Timestamp) -> Result<Option<Timestamp>> {
        let (head, (since, pause)) = (shipper.head()?, self.pause);
        let unfinished = self.bases.first().filter(|base| base.slot < head.horizon).map(|_| now);
        let due = unfinished
            .or(self.expiries(&shipper.client.remote, head, now).next().map(|(_, at)| at));
        Ok(due.map(|at| if since <= now { at.max(since.saturating_add(pause)) } else { at }))
    }

    pub fn sweep_if_due(
        &mut self,
        access: &impl Access,
        shipper: &Shipper,
        now: Timestamp,
    ) -> Result<()> {
        let (head, remote) = (shipper.head()?, &shipper.client.remote);
        // A sweep spares what the bases need, so this writer's needs must be among them first.
        if !head.has_own_base() || self.sweep_due(shipper, now)?.is_none_or(|at| at > now) {
            return Ok(());
        }
        let expired = self.expiries(remote, head, now).take_while(|(_, at)| *at <= now).last();
        if let Some((base, _)) = expired {
            tracing::info!(window = ?remote.restore_window, before_ms = %base.time, "deleting history from the bucket");
            fault_point!(HorizonBeforeSweep, shipper.ship(access, Some(News::Horizon(base.slot)))?);
        }
        let horizon = expired.map_or(head.horizon, |(base, _)| base.slot);
        let swept = cleanup::sweep(&shipper.client, horizon);
        shipper.confirmations.update(|standing| standing.sweep_error = swept.clone().err());
        self.pause =
            (now, if swept.is_ok() { period(remote) } else { period(remote).min(RETRY_DELAY) });
        swept.map(|()| self.bases.retain(|base| base.slot >= horizon))
    }
}

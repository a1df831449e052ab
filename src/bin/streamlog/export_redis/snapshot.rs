//! A stream of the store at one moment, and what of it Redis cannot hold.

use crate::opening::Result;
use crate::remote::outline::Outline;
use crate::terminal::counted;
use streamlog::{
    Group, GroupInfo, Name, PendingEntry, PendingFilter, Range, Store, Stream, StreamId, Timestamp,
};

/// Who holds released entries on a server where each pending entry needs an owner.
const HOLDER: &str = "streamlog:released";

pub struct GroupSnapshot {
    pub info: GroupInfo,
    pub consumers: Vec<Name>,
    /// Waiting entries too, as released ones.
    pub pending: Vec<PendingEntry>,
}

pub struct Snapshot {
    pub len: u64,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    pub expires_at: Option<Timestamp>,
    /// How many seconds, and how many keys.
    pub idempotency: (u64, u64),
    pub groups: Vec<GroupSnapshot>,
    /// What does not arrive, or arrives as something else.
    pub left_out: Vec<String>,
}

/// Those whose condition holds.
fn named<const N: usize>(all: [(bool, String); N]) -> impl Iterator<Item = String> {
    all.into_iter().filter_map(|(is_there, what)| is_there.then_some(what))
}

impl GroupSnapshot {
    fn take(
        group: &Group,
        info: GroupInfo,
        has_nack: bool,
        left_out: &mut Vec<String>,
    ) -> Result<Self> {
        let (name, mut pending) = (&info.name, group.pending(PendingFilter::new())?);
        pending.extend(group.waiting(usize::MAX)?.into_iter().map(Into::into));
        if !has_nack {
            pending
                .iter_mut()
                .for_each(|entry| _ = entry.consumer.get_or_insert_with(|| HOLDER.into()));
        }
        let unowned = info.released + info.waiting;
        left_out.extend(named([
            (group.dead_letter()?.is_some(), format!("the dead-letter rule of group {name:?}")),
            (group.delivery()?.is_some(), format!("the delivery rule of group {name:?}")),
            (info.is_paused, format!("the pause of group {name:?}")),
            (info.dead > 0 || info.missed > 0, format!("the counts of dead and missed entries of group {name:?}")),
            (info.waiting > 0, format!("the wait of {} of group {name:?}: there they are pending, and any claim takes them", counted(info.waiting, "waiting entry"))),
            (unowned > 0 && !has_nack, format!("that group {name:?} has {} without an owner: there, consumer {HOLDER:?} has them", counted(unowned, "entry"))),
        ]));
        let consumers = group.consumers()?.into_iter().map(|consumer| consumer.name).collect();
        Ok(Self { info, consumers, pending })
    }
}

impl Snapshot {
    /// With its entries.
    pub fn take(store: &Store, stream: &Stream, has_nack: bool) -> Result<(Self, Range)> {
        store.try_transaction(|| {
            let (info, mut groups) = (stream.info()?, Vec::new());
            let mut left_out = Vec::from_iter(named([
                (stream.retention()?.is_some(), "its retention rule".into()),
                (stream.feed()?.is_some(), "its feed rule".into()),
                (info.scheduled > 0, counted(info.scheduled, "scheduled entry")),
                (info.idempotency.keys > 0, counted(info.idempotency.keys, "idempotency key")),
            ]));
            for info in stream.groups()? {
                groups.push(GroupSnapshot::take(
                    &stream.group(&info.name),
                    info,
                    has_nack,
                    &mut left_out,
                )?);
            }
            let snapshot = Self {
                len: info.len,
                last_id: info.last_id,
                max_deleted_id: info.max_deleted_id,
                entries_added: info.entries_added,
                expires_at: info.expires_at,
                idempotency: (
                    info.idempotency.duration.as_secs(),
                    info.idempotency.max_keys.into(),
                ),
                groups,
                left_out,
            };
            Ok((snapshot, stream.range(..)?))
        })
    }

    /// Fails unless the server's copy has all entries and groups, and names the settings that differ.
    pub fn check(&mut self, copy: &Outline) -> Result<()> {
        let own = self
            .groups
            .iter()
            .map(|group| (&group.info.name, group.info.cursor, group.pending.len() as u64));
        let theirs = copy.groups.iter().map(|group| (&group.name, group.cursor, group.pending));
        if (copy.len, copy.last_id) != (self.len, self.last_id) || !own.eq(theirs) {
            return Err("the server's copy differs from the stream; one of them was trimmed, evicted or changed meanwhile".into());
        }
        let mut groups = self.groups.iter().zip(&copy.groups);
        // Both servers' default, which one without idempotent appends need not be told.
        let idempotency = copy.idempotency.unwrap_or((100, 100));
        self.left_out.extend(named([
            (
                copy.entries_added.unwrap_or(copy.len) != self.entries_added,
                "its count of entries added".into(),
            ),
            (copy.max_deleted_id != self.max_deleted_id, "its max-deleted ID".into()),
            (
                groups.any(|(own, theirs)| own.info.entries_read != theirs.entries_read),
                "its groups' counts of entries read".into(),
            ),
            (idempotency != self.idempotency, "its idempotency settings".into()),
        ]));
        Ok(())
    }
}

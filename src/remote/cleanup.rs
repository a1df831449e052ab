//! Deletes from the bucket what no time in the restore window needs.

use super::client::Client;
use crate::format::bucket::{
    BASES, BaseId, DATA, DataId, FENCES, LOG, MANIFESTS, Manifest, log_name, slot_in,
};
use crate::types::fault::fault_point;
use crate::types::numbers::Slot;
use crate::types::{Damage, Error, Result};
use std::collections::BTreeSet;

/// Those of `objects` that were uploaded before the horizon, and that no `kept` base needs as far as
/// can be told. Also returns the error of a manifest that is damaged.
pub(super) fn expired(
    client: &Client,
    (horizon, kept): (Slot, &[BaseId]),
    mut objects: BTreeSet<DataId>,
) -> Result<(BTreeSet<DataId>, Option<Error>)> {
    objects.retain(|object| object.born < horizon);
    let (mut writers, mut damage) = (BTreeSet::new(), None);
    for &base in kept {
        // An object that a writer has stopped needing never comes back, except through a restore. So each
        // writer's first base has all the old ones that its later bases have.
        let writer = fault_point!(CleanupKeepsBranches, base.writer, Default::default());
        if objects.is_empty() || writers.contains(&writer) {
            continue;
        }
        let path = client.remote.path(&base.name());
        match client
            .get(&base.name())
            .and_then(|content| Ok(Manifest::decode(&content, base, &path)?.files))
        {
            Err(error @ Error::Corrupt { .. }) => damage = Some(error),
            files => {
                files?
                    .iter()
                    .flat_map(|file| &*file.parts)
                    .for_each(|part| _ = objects.remove(&part.object));
                writers.insert(writer);
            }
        }
    }
    Ok((objects, damage))
}

/// The log must have announced the horizon, so that no later writer counts on what goes.
pub(super) fn sweep(client: &Client, horizon: Slot) -> Result<()> {
    let bases = client.list_bases(BASES)?;
    let (old, kept) = bases.split_at(bases.partition_point(|base| base.slot < horizon));
    if kept.is_empty() {
        return Err(client.damaged(BASES, Damage::Missing));
    }
    let (data, damage) = expired(
        client,
        (horizon, kept),
        client.list((DATA, ""), DataId::parse)?.into_iter().collect(),
    )?;
    damage.map_or(Ok(()), Err)?;
    client.delete(DATA, data.into_iter().map(DataId::name).collect())?;
    // Without its fence, a writer that has stalled would find its next slot free.
    let fences = client.list((FENCES, ""), |name| slot_in(FENCES, name))?;
    let goes = |slot: &Slot| *slot < horizon && fences.binary_search(slot).is_err();
    client.delete(
        LOG,
        client.list_slots(Slot(0))?.into_iter().filter(goes).map(log_name).collect(),
    )?;
    let manifests = client.list_bases(MANIFESTS)?.into_iter().filter(|base| base.slot < horizon);
    client.delete(MANIFESTS, manifests.map(BaseId::name).collect())?;
    // Last, since they tell the next opening that a sweep is unfinished.
    client.delete(BASES, old.iter().map(|base| base.listing_name()).collect())
}

//! Gives dead letters back to their group.

use super::append::{self, NewId, NewIds};
use super::dead_letter::{self, own_fields};
use super::delete;
use super::delivery_rule::{emit_parked, key_of};
use super::trim::Refs;
use super::txn::Txn;
use crate::format::bodies::BodyWriter;
use crate::format::group_effect::{GroupEffect, Parking};
use crate::state::entry::Entry;
use crate::types::options::Limits;
use crate::types::space::SpaceClass;
use crate::types::{Name, Result, StreamId};

/// Options for [`Group::redrive`](crate::Group::redrive).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Redrive {
    pub(crate) count: u64,
    to_all_groups: bool,
}

impl Default for Redrive {
    fn default() -> Self {
        Self { count: u64::MAX, to_all_groups: false }
    }
}

impl Redrive {
    /// All of the group's dead letters.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many, oldest first.
    pub fn count(mut self, count: u64) -> Self {
        self.count = count;
        self
    }

    /// Appends a letter whose original has gone even if other groups will then see it again.
    #[doc(alias = "ALLGROUPS")]
    pub fn to_all_groups(mut self) -> Self {
        self.to_all_groups = true;
        self
    }
}

/// Takes those of `letters` that `target` still has, each with its original ID, and tells how many.
pub(crate) fn redrive(
    txn: &Txn<'_>,
    (name, group_name): (&Name, &Name),
    (target, letters): (&Name, &[(Entry, StreamId)]),
    options: Redrive,
) -> Result<u64> {
    txn.check_upgraded()?;
    let (stream, group) = txn.group(name, group_name)?;
    let Some(source) = txn.stream(target) else { return Ok(0) };
    let (mut originals, mut in_target) = (txn.finder(stream), txn.finder(source));
    let may_append = options.to_all_groups || stream.groups.len() == 1;
    let (mut taken, mut parked, mut bodies, mut ids) =
        (Vec::new(), Vec::new(), BodyWriter::new(), NewIds::default());
    for (letter, id) in letters {
        if in_target.get(letter.id())?.as_ref() != Some(letter) {
            continue;
        }
        // A later stream of the same name may have another entry under that ID.
        match originals.get(*id)?.filter(|original| own_fields(original).eq(own_fields(letter))) {
            Some(_) if group.refers_to(*id) => {}
            Some(original) => parked.push((
                *id,
                Parking { due: txn.now, deliveries: 0, key: key_of(&original, group.order_by()) },
            )),
            None if may_append && own_fields(letter).next().is_some() => {
                bodies.push_fields(own_fields(letter), Limits::NONE)?;
                ids.push(NewId::Auto);
            }
            None => continue,
        }
        taken.push(letter.id());
    }
    if !taken.is_empty() {
        txn.for_bookkeeping(|| {
            let dead = dead_letter::count(Some(source), group).saturating_sub(taken.len() as u64);
            txn.emit_group(stream, group_name, GroupEffect::SetDead(dead));
            emit_parked(txn, stream, group_name, &parked);
            delete::delete(txn, target, None, &taken, Refs::Keep)?;
            append::append_many(txn, name, &ids, &bodies)
        })?;
        txn.set_space_class(txn.space_class().max(SpaceClass::Move));
    }
    Ok(taken.len() as u64)
}

//! Entries that are stored now, and appended when they are due.

use super::append::{self, NewId, NewIds};
use super::delete::runs_of;
use super::txn::Txn;
use crate::format::bodies::BodyWriter;
use crate::format::effect::Effect;
use crate::state::stream::Stream;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::space::SpaceClass;
use crate::types::{Error, Name, Result, StreamId, Timestamp};
use std::collections::BTreeSet;
use std::time::Duration;

/// The most that one commit appends.
const ENTRIES: usize = 256;
const BYTES: usize = 256 << 10;
/// How long an entry that cannot be appended is put off.
const POSTPONEMENT: Duration = Duration::from_secs(60);

/// Creates the stream if need be, and returns the token.
pub(crate) fn add(
    txn: &mut Txn<'_>,
    name: &Name,
    due: Timestamp,
    body: &BodyWriter,
) -> Result<StreamId> {
    txn.check_upgraded()?;
    if txn.stream(name).is_none() {
        txn.create(name)?;
        txn.apply_pending()?;
    }
    let owner = txn.existing(name)?;
    let hidden = txn.schedule_of(owner).map(|(hidden, _)| hidden);
    let (no, first) =
        hidden.map_or((txn.next_stream(), Ordinal(0)), |hidden| (hidden.no, hidden.live.end()));
    if hidden.is_none() {
        txn.emit(no, &Effect::CreateSchedule { owner: owner.no });
    }
    // Far from the tokens of an earlier stream with this name, even in the same millisecond.
    let start = StreamId::new(txn.now.as_millis(), no.0 << 20);
    let token = NewId::Auto.resolve(
        name,
        hidden.map_or(start, |hidden| hidden.counters.last_id),
        txn.now,
    )?;
    txn.append(no, first, &[token], body);
    txn.emit(no, &Effect::SetDue([(token, Some(due))][..].into()));
    Ok(token)
}

/// Tells whether the entry was still scheduled.
pub(crate) fn cancel(txn: &Txn<'_>, name: &Name, token: StreamId) -> Result<bool> {
    let found = txn.stream(name).and_then(|owner| txn.schedule_of(owner));
    let Some((hidden, _)) = found.filter(|(_, schedule)| schedule.due_of(token).is_some()) else {
        return Ok(false);
    };
    // A damaged entry can be cancelled too. It keeps its space until the schedule is empty.
    let ordinal = match txn.finder(hidden).ordinal(token) {
        Err(Error::Corrupt { .. }) => None,
        found => found?,
    };
    remove(txn, hidden, &[token], ordinal.into_iter().collect());
    Ok(true)
}

fn remove(txn: &Txn<'_>, hidden: &Stream, tokens: &[StreamId], ordinals: BTreeSet<Ordinal>) {
    let is_emptied =
        hidden.schedule().is_some_and(|schedule| schedule.len() == tokens.len() as u64);
    let runs =
        if is_emptied { Vec::from([Ordinal(0)..hidden.live.end()]) } else { runs_of(ordinals) };
    txn.emit(hidden.no, &Effect::Remove { runs: runs.into() });
    txn.emit(hidden.no, &Effect::SetDue(tokens.iter().map(|&token| (token, None)).collect()));
}

/// What [`append_due`] did.
pub(crate) enum Round {
    NoneDue,
    Appended,
    /// The soonest entries of this stream have been put off, so that they hold up no others.
    Postponed(Name, Error),
}

/// Appends some of the entries of the schedule that is due soonest.
pub(crate) fn append_due(txn: &Txn<'_>) -> Result<Round> {
    let soonest = txn.rules().next_scheduled().filter(|(due, _)| *due <= txn.now);
    let Some((hidden, schedule)) = soonest
        .and_then(|(_, no)| txn.numbered(no))
        .and_then(|hidden| Some((hidden, hidden.schedule()?)))
    else {
        return Ok(Round::NoneDue);
    };
    let name = txn.numbered(schedule.owner).map_or(&hidden.name, |owner| &owner.name);
    let due = schedule.iter().take_while(|(due, _)| *due <= txn.now).map(|(_, token)| token);
    let due = Vec::from_iter(due.take(ENTRIES));
    match txn.for_bookkeeping(|| append_tokens(txn, hidden, schedule.owner, &due)) {
        Err(error @ (Error::Corrupt { .. } | Error::IdsExhausted | Error::NoSuchStream { .. })) => {
            let count = if matches!(error, Error::Corrupt { .. }) { 1 } else { due.len() };
            let later = due
                .iter()
                .take(count)
                .map(|&token| (token, Some(txn.now.saturating_add(POSTPONEMENT))));
            txn.for_bookkeeping(|| txn.emit(hidden.no, &Effect::SetDue(later.collect())));
            Ok(Round::Postponed(name.clone(), error))
        }
        appended => appended.map(|()| Round::Appended),
    }
}

/// It emits nothing if it fails.
fn append_tokens(txn: &Txn<'_>, hidden: &Stream, owner: StreamNo, due: &[StreamId]) -> Result<()> {
    let owner =
        txn.numbered(owner).ok_or_else(|| Error::NoSuchStream { stream: hidden.name.clone() })?;
    let (mut finder, mut bodies) = (txn.finder(hidden), BodyWriter::new());
    let (mut tokens, mut ordinals) = (Vec::new(), BTreeSet::new());
    let room = Some(append::ids_left(txn, &owner.name))
        .filter(|&left| left > 0)
        .ok_or(Error::IdsExhausted)?;
    for &token in due.iter().take(room.try_into().unwrap_or(usize::MAX)) {
        let found =
            finder.ordinal(token).and_then(|at| at.map(|at| Ok((at, finder.at(at)?))).transpose());
        match found {
            Err(Error::Corrupt { .. }) if !tokens.is_empty() => break,
            // Only a repair leaves a token without its entry.
            found => found?.into_iter().for_each(|(ordinal, entry)| {
                ordinals.insert(ordinal);
                bodies.push(entry.body());
            }),
        }
        tokens.push(token);
        if bodies.len() >= BYTES {
            break;
        }
    }
    append::append_many(txn, &owner.name, &NewIds::Same(NewId::Auto, ordinals.len()), &bodies)?;
    remove(txn, hidden, &tokens, ordinals);
    txn.set_space_class(SpaceClass::Move);
    Ok(())
}

//! Sets aside the entries that have been delivered too often.

use super::append::{self, NewId, NewIds};
use super::group::ConsumerKey;
use super::pel_writer::{MAX_DELIVERIES, PelWriter};
use super::txn::Txn;
use crate::format::bodies::{Body, BodyWriter};
use crate::format::group_effect::GroupEffect;
use crate::state::entry::Entry;
use crate::state::group::Group;
use crate::state::stream::Stream;
use crate::types::options::Limits;
use crate::types::space::SpaceClass;
use crate::types::{DeadLetter, Error, Limit, Name, Result, StreamId};

/// The fields that a dead letter gains.
const ORIGIN: [&[u8]; 5] = [
    b"streamlog:stream",
    b"streamlog:group",
    b"streamlog:id",
    b"streamlog:deliveries",
    b"streamlog:reason",
];

/// Without those of an earlier death.
pub(super) fn own_fields(entry: &Entry) -> impl Iterator<Item = (&[u8], &[u8])> {
    entry.fields().filter(|(name, _)| !ORIGIN.contains(name))
}

/// The ID that `letter` had, if it is one of this group's.
pub(crate) fn original_id(letter: &Entry, stream: &Name, group: &Name) -> Option<StreamId> {
    // Earlier releases kept the fields of each death.
    let latest = |field: &[u8]| {
        letter.fields().filter(|(name, _)| *name == field).last().map(|(_, value)| value)
    };
    (**stream == *latest(ORIGIN[0])? && **group == *latest(ORIGIN[1])?).then_some(())?;
    str::from_utf8(latest(ORIGIN[2])?).ok()?.parse().ok()
}

/// Makes a dead letter of an entry that the consumer owns, and tells whether it did.
pub(crate) fn reject(
    txn: &mut Txn<'_>,
    who: ConsumerKey<'_>,
    id: StreamId,
    reason: &str,
) -> Result<bool> {
    let (stream, group) = txn.group(who.stream, who.group)?;
    let mut letters = DeadLetters::new(txn, who.stream, (who.group, group));
    let collected =
        letters.0.as_mut().ok_or(Error::InvalidArgument("the group has no dead-letter rule"))?;
    let Some(lease) =
        group.pel.get(id).filter(|lease| lease.owner.as_deref() == Some(who.consumer))
    else {
        return Ok(false);
    };
    let mut pel = PelWriter::new(&group.pel);
    match txn.finder(stream).get(id)? {
        Some(_) if collected.room == 0 => return Ok(false),
        Some(entry) => collected.push(
            &mut pel,
            &entry,
            lease.count,
            Some(&reason[..reason.floor_char_boundary(Name::MAX_LEN)]),
        )?,
        None => pel.set(id, None),
    }
    pel.emit(txn, stream, who.group);
    letters.send(txn)
}

pub(crate) fn set(
    txn: &Txn<'_>,
    name: &Name,
    group: &Name,
    rule: Option<&DeadLetter>,
) -> Result<()> {
    let (stream, _) = txn.group(name, group)?;
    if let Some(DeadLetter { max_deliveries, target }) = rule {
        Limit::Name.check(target.len(), Name::MAX_LEN)?;
        check_target(name, target)?;
        if !(1..=MAX_DELIVERIES).contains(max_deliveries) {
            return Err(Error::InvalidArgument("the most deliveries must be from 1 to 2^63 - 1"));
        }
        if let Some(existing) =
            txn.stream(target).filter(|_| !txn.rules().is_dead_letter_target(target))
        {
            txn.make_record(existing);
        }
    }
    txn.emit_group(stream, group, DeadLetter::effect(rule));
    Ok(())
}

/// Whether `stream` may be called `name`.
pub(super) fn check_rename(stream: &Stream, name: &Name) -> Result<()> {
    let mut rules = stream.groups.values().filter_map(|group| group.dead_letter.as_ref());
    rules.try_for_each(|rule| check_target(name, &rule.target))
}

fn check_target(stream: &Name, target: &Name) -> Result<()> {
    match stream == target {
        true => Err(Error::InvalidArgument("a stream cannot be its own dead-letter target")),
        false => Ok(()),
    }
}

/// How many of the group's dead letters lie in `target`, unless some have been removed from among
/// others.
pub(crate) fn count(target: Option<&Stream>, group: &Group) -> u64 {
    group.dead.min(target.map_or(0, Stream::len))
}

/// The dead letters that one command finds in one group.
pub(super) struct DeadLetters(Option<Collected>);

struct Collected {
    rule: DeadLetter,
    stream: Name,
    group: Name,
    bodies: BodyWriter,
    count: usize,
    /// How many the target can take. The rest stay where they are, and are not delivered.
    room: u64,
    /// Past this many bytes the rest wait for another call, which bounds the commit.
    max_bytes: usize,
    is_overfull: bool,
}

impl Collected {
    fn push(
        &mut self,
        pel: &mut PelWriter<'_>,
        entry: &Entry,
        deliveries: u64,
        reason: Option<&str>,
    ) -> Result<()> {
        let (id, deliveries) = (entry.id().to_string(), deliveries.to_string());
        let values = [&*self.stream, &self.group, id.as_bytes(), deliveries.as_bytes()];
        let origin = ORIGIN.into_iter().zip(values.into_iter().chain(reason.map(str::as_bytes)));
        // The entry was within the limit on its size, and must not get stuck for these.
        self.bodies.push_fields(own_fields(entry).chain(origin), Limits::NONE)?;
        self.count += 1;
        pel.set(entry.id(), None);
        Ok(())
    }
}

impl DeadLetters {
    pub fn new(txn: &Txn<'_>, stream: &Name, (name, group): (&Name, &Group)) -> Self {
        // Only a repair can leave a stream as its own target.
        let rule = group.dead_letter.clone().filter(|rule| rule.target != *stream);
        Self(rule.map(|rule| Collected {
            room: append::ids_left(txn, &rule.target),
            rule,
            stream: stream.clone(),
            group: name.clone(),
            bodies: BodyWriter::new(),
            count: 0,
            max_bytes: (txn.options.limits.commit / 4).saturating_sub(txn.letter_bytes),
            is_overfull: false,
        }))
    }

    /// Sends none, not even those that it has taken.
    pub fn leave_all(&mut self) {
        self.0.iter_mut().for_each(|collected| (collected.room, collected.count) = (0, 0));
    }

    /// Takes `entry` if its `deliveries` are too many for another, and tells whether they are.
    pub fn take(
        &mut self,
        pel: &mut PelWriter<'_>,
        entry: &Entry,
        deliveries: u64,
    ) -> Result<bool> {
        let Some(collected) =
            self.0.as_mut().filter(|collected| deliveries >= collected.rule.max_deliveries)
        else {
            return Ok(false);
        };
        if collected.count as u64 >= collected.room {
            return Ok(true);
        }
        let used = collected.bodies.len();
        let Body { names, values } = entry.body();
        collected.is_overfull |= collected.max_bytes == 0
            || used > 0 && used + names.len() + values.len() > collected.max_bytes;
        if !collected.is_overfull {
            collected.push(pel, entry, deliveries, None)?;
        }
        Ok(true)
    }

    /// Whether some had to stay pending.
    pub fn has_left_some(&self) -> bool {
        self.0.as_ref().is_some_and(|collected| collected.is_overfull)
    }

    /// Appends them to their target, and tells whether there were any.
    pub fn send(self, txn: &mut Txn<'_>) -> Result<bool> {
        let Some(collected) = self.0.filter(|collected| collected.count > 0) else {
            return Ok(false);
        };
        txn.wake_own_read();
        let (stream, group) = txn.group(&collected.stream, &collected.group)?;
        if !txn.is_format_1() {
            let dead = count(txn.stream(&collected.rule.target), group)
                .saturating_add(collected.count as u64);
            txn.for_bookkeeping(|| {
                txn.emit_group(stream, &collected.group, GroupEffect::SetDead(dead))
            });
        }
        let before = txn.own_len();
        append::append_many(
            txn,
            &collected.rule.target,
            &NewIds::Same(NewId::Auto, collected.count),
            &collected.bodies,
        )?;
        // A read that is refused for its letters would be refused for ever. They have a limit of
        // their own, and on a full disk go on after other appends have stopped.
        txn.letter_bytes += txn.own_len() - before;
        txn.set_space_class(SpaceClass::Move);
        // The rest of the command may read the target, or append to it again.
        txn.apply_pending().map(|()| true)
    }
}

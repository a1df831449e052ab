//! Sets aside the entries that have been delivered too often.

use super::append::{self, NewId, NewIds};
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

fn ids_left(last: StreamId) -> u64 {
    if last.ms() == u64::MAX { u64::MAX - last.seq() } else { u64::MAX }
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

impl DeadLetters {
    pub fn new(txn: &Txn<'_>, stream: &Name, (name, group): (&Name, &Group)) -> Self {
        // Only a repair can leave a stream as its own target.
        let rule = group.dead_letter.clone().filter(|rule| rule.target != *stream);
        Self(rule.map(|rule| Collected {
            room: ids_left(append::last_id(txn.stream(&rule.target))),
            rule,
            stream: stream.clone(),
            group: name.clone(),
            bodies: BodyWriter::new(),
            count: 0,
            max_bytes: (txn.options.limits.commit / 4).saturating_sub(txn.letter_bytes),
            is_overfull: false,
        }))
    }

    /// For a disk that has no room for them.
    pub fn leave_all(&mut self) {
        self.0.iter_mut().for_each(|collected| collected.room = 0);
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
            let (id, deliveries) = (entry.id().to_string(), deliveries.to_string());
            let origin: [(&[u8], &[u8]); 4] = [
                (b"streamlog:stream", &collected.stream),
                (b"streamlog:group", &collected.group),
                (b"streamlog:id", id.as_bytes()),
                (b"streamlog:deliveries", deliveries.as_bytes()),
            ];
            // The entry was within the limit on its size, and must not get stuck for these.
            collected.bodies.push_fields(entry.fields().chain(origin), Limits::NONE)?;
            collected.count += 1;
            pel.set(entry.id(), None);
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

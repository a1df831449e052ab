//! XADD.

use super::condition::Condition;
use super::feed::Pointer;
use super::idempotency::{self, Key};
use super::trim::{self, Trim};
use super::txn::Txn;
use crate::format::bodies::BodyWriter;
use crate::format::effect::{Effect, KeyEffect};
use crate::state::stream::Stream;
use crate::types::numbers::{Ordinal, StreamNo};
use crate::types::options::Limits;
use crate::types::{Error, Field, Name, Result, StreamId, Timestamp};

/// How a new entry gets its ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewId {
    /// The time now, or just above the stream's last ID if the clock is not ahead of it: `*`.
    #[default]
    Auto,
    /// The next free ID of this millisecond: `ms-*`.
    InMillisecond(u64),
    /// This ID, which must be above the stream's last.
    Exact(StreamId),
}

impl From<StreamId> for NewId {
    fn from(id: StreamId) -> Self {
        Self::Exact(id)
    }
}

impl NewId {
    #[inline(always)]
    pub(crate) fn resolve(self, stream: &Name, last: StreamId, now: Timestamp) -> Result<StreamId> {
        if self == Self::Exact(StreamId::MIN) {
            return Err(Error::ZeroId);
        }
        let Some(next) = last.successor() else { return Err(Error::IdsExhausted) };
        let id = match self {
            Self::Auto => next.max(StreamId::new(now.as_millis(), 0)),
            Self::InMillisecond(ms) if ms == next.ms() => next,
            Self::InMillisecond(ms) => StreamId::new(ms, 0),
            Self::Exact(id) => id,
        };
        if id > last {
            Ok(id)
        } else {
            Err(Error::IdTooSmall { stream: stream.clone(), last_id: last })
        }
    }
}

/// How each of several entries gets its ID.
pub(crate) enum NewIds {
    Same(NewId, usize),
    Each(Vec<NewId>),
}

impl Default for NewIds {
    fn default() -> Self {
        Self::Same(NewId::Auto, 0)
    }
}

impl NewIds {
    #[inline]
    pub fn push(&mut self, id: NewId) {
        match self {
            Self::Same(same, count) if *count == 0 || *same == id => {
                (*same, *count) = (id, *count + 1)
            }
            Self::Same(same, count) => {
                *self = Self::Each(std::iter::repeat_n(*same, *count).chain([id]).collect())
            }
            Self::Each(each) => each.push(id),
        }
    }

    fn resolve(&self, stream: &Name, mut last: StreamId, now: Timestamp) -> Result<Vec<StreamId>> {
        if let Self::Same(id @ (NewId::Auto | NewId::InMillisecond(_)), count @ 1..) = *self
            && let first = id.resolve(stream, last, now)?
            && first.seq().checked_add(count as u64).is_some()
        {
            return Ok((0..count as u64).map(|n| first.plus_seq(n)).collect());
        }
        let next = |id: NewId| id.resolve(stream, last, now).inspect(|id| last = *id);
        match self {
            Self::Same(id, count) => std::iter::repeat_n(*id, *count).map(next).collect(),
            Self::Each(each) => each.iter().copied().map(next).collect(),
        }
    }
}

/// Options for [`Stream::append_with`](crate::Stream::append_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Append {
    id: NewId,
    trim: Option<Trim>,
    key: Option<(Name, Key)>,
    existing_only: bool,
    condition: Option<Condition>,
}

impl Append {
    /// An automatic ID, and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the ID.
    pub fn id(mut self, id: impl Into<NewId>) -> Self {
        self.id = id.into();
        self
    }

    /// Trims the stream after appending, in the same commit. That can remove the new entry.
    pub fn trim(mut self, trim: Trim) -> Self {
        self.trim = Some(trim);
        self
    }

    /// Makes a retry harmless: while the stream remembers this producer's key, appending with it
    /// adds and trims nothing, and gives the first entry's ID. Needs an automatic ID, and neither
    /// may be empty. See [`Idempotency`](crate::Idempotency) for how long keys are remembered.
    #[doc(alias = "IDMP")]
    pub fn idempotent(mut self, producer: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.key = Some((Name::new(producer), Key::Given(Name::new(key))));
        self
    }

    /// Like [`idempotent`](Self::idempotent), with the entry's fields, in any order, as the key.
    #[doc(alias = "IDMPAUTO")]
    pub fn idempotent_by_content(mut self, producer: impl AsRef<[u8]>) -> Self {
        self.key = Some((Name::new(producer), Key::Content));
        self
    }

    /// Fails with [`Error::NoSuchStream`] rather than creating the stream.
    #[doc(alias = "NOMKSTREAM")]
    pub fn existing_only(mut self) -> Self {
        self.existing_only = true;
        self
    }

    /// Fails with [`Error::Conflict`] unless the stream's last generated ID is `id`. That is `0-0`
    /// for a stream that has never had an entry, or does not exist. An
    /// [idempotent](Self::idempotent) retry is recognised before this is checked.
    ///
    /// ```
    /// use streamlog::{Append, Error, StreamId};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let account = streamlog::Store::open(&dir)?.stream("account");
    /// let seen = account.append([("deposit", "10")])?;
    /// let other = account.append([("withdraw", "10")])?;
    /// let late = account.append_with([("withdraw", "10")], Append::new().if_last_id(seen));
    /// assert!(matches!(late, Err(Error::Conflict { last_id, .. }) if last_id == other));
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn if_last_id(mut self, id: StreamId) -> Self {
        self.condition = Some(Condition::LastId(id));
        self
    }

    /// Fails with [`Error::Conflict`] if the stream exists, even empty. This takes the place of
    /// [`if_last_id`](Self::if_last_id).
    pub fn if_new(mut self) -> Self {
        self.condition = Some(Condition::New);
        self
    }

    /// How the ID is chosen, if nothing else is asked for a stream that exists.
    #[inline]
    pub(crate) fn only_id(&self) -> Option<NewId> {
        (self.trim.is_none() && self.key.is_none() && self.condition.is_none()).then_some(self.id)
    }

    /// Encodes the entry that goes with them.
    #[inline]
    pub(crate) fn encode(
        &self,
        fields: impl IntoIterator<Item: Field>,
        limits: Limits,
    ) -> Result<BodyWriter> {
        if self.id == NewId::Exact(StreamId::MIN) {
            return Err(Error::ZeroId);
        }
        let mut body = BodyWriter::new();
        body.push_fields(fields, limits)?;
        Ok(body)
    }
}

/// What an append did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The entry's ID; for a duplicate, that of the original.
    pub id: StreamId,
    /// Whether the idempotency key was known, so that nothing was added.
    pub duplicate: bool,
    /// How many entries the trim removed.
    pub trimmed: u64,
}

/// One entry with no option but its ID.
#[derive(Clone, Copy)]
pub(crate) struct PlainEntry<'a> {
    pub stream: &'a Name,
    pub id: NewId,
    pub body: &'a BodyWriter,
}

/// One entry with its options, checked and encoded.
#[derive(Debug)]
pub(crate) struct NewEntry {
    body: BodyWriter,
    id: NewId,
    trim: Option<Trim>,
    key: Option<(Name, Name)>,
    existing_only: bool,
    condition: Option<Condition>,
}

impl NewEntry {
    pub fn new(
        fields: impl IntoIterator<Item: Field>,
        options: Append,
        limits: Limits,
    ) -> Result<Self> {
        Self::of(options.encode(fields, limits)?, options)
    }

    pub fn of(body: BodyWriter, options: Append) -> Result<Self> {
        let Append { id, trim, key, existing_only, condition } = options;
        let key = key.map(|(producer, key)| (producer, key.resolve(&body)));
        if let Some((producer, key)) = &key {
            idempotency::check_pair(producer, key)?;
            if id != NewId::Auto {
                return Err(Error::InvalidArgument("an idempotent append needs an automatic ID"));
            }
        }
        Ok(Self { body, id, trim, key, existing_only, condition })
    }

    pub fn trims_approximately(&self) -> bool {
        self.trim.as_ref().is_some_and(Trim::is_approximate)
    }

    pub fn without_trim(self) -> Self {
        Self { trim: None, ..self }
    }

    pub fn len(&self) -> usize {
        self.body.len()
    }
}

pub(crate) fn append(txn: &mut Txn<'_>, name: &Name, entry: &NewEntry) -> Result<Appended> {
    let stream = if entry.existing_only { Some(txn.existing(name)?) } else { txn.stream(name) };
    if let (Some(stream), Some((producer, key))) = (stream, &entry.key)
        && let Some(id) = stream.keys.get(producer, key)
    {
        idempotency::count_duplicate(txn, stream);
        return Ok(Appended { id, duplicate: true, trimmed: 0 });
    }
    if let Some(condition) = entry.condition {
        condition.check(name, stream)?;
    }
    let id = entry.id.resolve(name, last_id(stream), txn.now)?;
    let no = emit(txn, name, stream, &[id], &entry.body)?;
    if let Some((producer, key)) = &entry.key {
        txn.emit(no, &Effect::Keys(KeyEffect::Remember { producer, key, id }));
    }
    let trimmed = match &entry.trim {
        Some(trim) => trim::trim_after_append(txn, name, no, trim)?,
        None => 0,
    };
    Ok(Appended { id, duplicate: false, trimmed })
}

/// Appends `bodies`, with one of `ids` for each.
pub(crate) fn append_many(
    txn: &Txn<'_>,
    name: &Name,
    ids: &NewIds,
    bodies: &BodyWriter,
) -> Result<Vec<StreamId>> {
    let stream = txn.stream(name);
    let resolved = ids.resolve(name, last_id(stream), txn.now)?;
    if !resolved.is_empty() {
        emit(txn, name, stream, &resolved, bodies)?;
    }
    Ok(resolved)
}

/// `0-0` if there is no such stream.
pub(crate) fn last_id(stream: Option<&Stream>) -> StreamId {
    stream.map_or(StreamId::MIN, |stream| stream.counters.last_id)
}

/// How many entries one append could still add. A feed of the stream needs an ID too.
pub(super) fn ids_left(txn: &Txn<'_>, name: &Name) -> u64 {
    match (txn.stream(name), last_id(txn.stream(name))) {
        (stream, _) if next_of_feeds(txn, name, stream).is_err() => 0,
        (_, last) if last.ms() == u64::MAX => u64::MAX - last.seq(),
        _ => u64::MAX,
    }
}

#[inline]
fn emit(
    txn: &Txn<'_>,
    name: &Name,
    stream: Option<&Stream>,
    ids: &[StreamId],
    bodies: &BodyWriter,
) -> Result<StreamNo> {
    let feeds = next_of_feeds(txn, name, stream)?;
    let no = stream.map_or_else(|| txn.create(name), |stream| Ok(stream.no))?;
    let first = stream.map_or(Ordinal(0), |stream| stream.live.end());
    txn.append(no, first, ids, bodies);
    if let ([_, ..], Some((&first, &last))) = (&feeds[..], ids.first().zip(ids.last())) {
        let pointer = Pointer { stream: name, first, last, number: no, count: ids.len() as u64 }
            .encode(BodyWriter::new())?;
        txn.for_bookkeeping(|| {
            feeds
                .iter()
                .for_each(|(feed, id)| txn.append(feed.no, feed.live.end(), &[*id], &pointer))
        });
    }
    Ok(no)
}

/// The feeds that follow `name`, each with its next ID.
#[inline]
fn next_of_feeds<'a>(
    txn: &'a Txn<'_>,
    name: &Name,
    stream: Option<&Stream>,
) -> Result<Vec<(&'a Stream, StreamId)>> {
    if !txn.rules().has_feeds() || stream.is_some_and(|stream| stream.feed().is_some()) {
        return Ok(Vec::new());
    }
    let feeds = txn.rules().feeds_of(name).filter_map(|no| txn.stream(&txn.numbered(no)?.name));
    feeds
        .map(|feed| Ok((feed, NewId::Auto.resolve(&feed.name, feed.counters.last_id, txn.now)?)))
        .collect()
}

//! XCFGSET, XIDMPRECORD, and the key that IDMPAUTO derives.

use super::txn::Txn;
use crate::format::bodies::{Body, BodyWriter};
use crate::format::codec::Put;
use crate::format::effect::{Effect, KeyEffect};
use crate::state::stream::Stream;
use crate::types::{Error, Limit, Name, Result, StreamId};
use std::time::Duration;
use twox_hash::XxHash3_128;

/// How many idempotency keys a stream remembers, and for how long. A setting that is not given
/// stays as it is.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Idempotency {
    duration: Option<Duration>,
    max_keys: Option<u32>,
}

impl Idempotency {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a key is kept after the time in its entry's ID, in whole seconds from 1 to
    /// 86,400. It goes within a second after that. A new stream has 100.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// How many keys are kept for each producer, from 1 to 10,000. A new stream has 100.
    pub fn max_keys(mut self, max_keys: u32) -> Self {
        self.max_keys = Some(max_keys);
        self
    }
}

#[derive(Clone, Debug)]
pub(super) enum Key {
    Given(Name),
    Content,
}

impl Key {
    pub fn resolve(self, body: &BodyWriter) -> Name {
        if let Self::Given(key) = self {
            return key;
        }
        let mut fields: Vec<_> = body.only().into_iter().flat_map(Body::fields).collect();
        fields.sort_unstable();
        let mut content = Vec::new();
        for (name, value) in fields {
            content.put_bytes(name);
            content.put_bytes(value);
        }
        Name::new(XxHash3_128::oneshot(&content).to_le_bytes())
    }
}

pub(super) fn check_pair(producer: &[u8], key: &[u8]) -> Result<()> {
    if producer.is_empty() || key.is_empty() {
        return Err(Error::InvalidArgument("a producer ID and an idempotency key cannot be empty"));
    }
    Limit::Name.check(producer.len().max(key.len()), Name::MAX_LEN)
}

pub(crate) fn configure(txn: &Txn<'_>, name: &Name, settings: Idempotency) -> Result<()> {
    let stream = txn.existing(name)?;
    let now = (stream.keys.seconds, stream.keys.max_keys);
    let seconds = match settings.duration.map(|d| (d.as_secs(), d.subsec_nanos())) {
        None => now.0,
        Some((seconds @ 1..=86_400, 0)) => seconds as u32,
        Some(_) => {
            return Err(Error::InvalidArgument("the duration must be 1 to 86,400 whole seconds"));
        }
    };
    let max_keys = settings.max_keys.unwrap_or(now.1);
    if !(1..=10_000).contains(&max_keys) {
        return Err(Error::InvalidArgument("max_keys must be from 1 to 10,000"));
    }
    if (seconds, max_keys) != now {
        txn.emit(stream.no, &Effect::Keys(KeyEffect::Configure { seconds, max_keys }));
    }
    Ok(())
}

pub(crate) fn record(
    txn: &Txn<'_>,
    name: &Name,
    producer: &[u8],
    key: &[u8],
    id: StreamId,
) -> Result<()> {
    check_pair(producer, key)?;
    let stream = txn.existing(name)?;
    txn.finder(stream).ordinal(id)?.ok_or(Error::NoSuchEntry { id })?;
    match stream.keys.get(producer, key) {
        Some(known) if known != id => return Err(Error::KeyInUse { id: known }),
        Some(_) => {}
        None => txn.emit(stream.no, &Effect::Keys(KeyEffect::Remember { producer, key, id })),
    }
    Ok(())
}

pub(super) fn count_duplicate(txn: &Txn<'_>, stream: &Stream) {
    let (added, duplicates) = (stream.keys.added, stream.keys.duplicates.saturating_add(1));
    txn.emit(stream.no, &Effect::Keys(KeyEffect::SetCounters { added, duplicates }));
}

/// The key of a whole batch. It names no entry, so its producer is kept apart from those of appends.
#[derive(Debug)]
pub(crate) struct BatchKey {
    producer: Name,
    key: Name,
}

impl BatchKey {
    pub fn new(producer: &[u8], key: &[u8]) -> Result<Self> {
        check_pair(producer, key)?;
        Ok(Self {
            producer: Name::new([b"streamlog:batch:", producer].concat()),
            key: Name::new(key),
        })
    }

    /// If it is, that counts as a duplicate.
    pub fn is_known(&self, txn: &Txn<'_>, name: &Name) -> bool {
        self.is_in(txn.stream(name)).inspect(|stream| count_duplicate(txn, stream)).is_some()
    }

    fn is_in<'a>(&self, stream: Option<&'a Stream>) -> Option<&'a Stream> {
        stream.filter(|stream| stream.keys.get(&self.producer, &self.key).is_some())
    }

    pub fn remember(&self, txn: &Txn<'_>, name: &Name) -> Result<()> {
        let (stream, Self { producer, key }) = (txn.stream(name), self);
        if self.is_in(stream).is_none() {
            let no = stream.map_or_else(|| txn.create(name), |stream| Ok(stream.no))?;
            let id = StreamId::new(txn.now.as_millis(), 0);
            txn.emit(no, &Effect::Keys(KeyEffect::Remember { producer, key, id }));
        }
        Ok(())
    }
}

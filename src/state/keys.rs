//! A stream's idempotency keys.

use crate::format::effect::KeyEffect;
use crate::types::{Name, StreamId, Timestamp};
use imbl::{OrdMap, OrdSet};
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

const DEFAULT_SECONDS: u32 = 100;
const DEFAULT_MAX_KEYS: u32 = 100;

#[derive(Clone, Debug, Default)]
struct Producer {
    ids: OrdMap<Name, StreamId>,
    /// In the order of recording, which is that of eviction and expiry.
    queue: OrdMap<u64, (Name, StreamId)>,
}

impl Producer {
    fn earliest_ms(&self) -> Option<u64> {
        self.queue.get_min().map(|(_, (_, id))| id.ms())
    }

    fn forget_earliest(&mut self) {
        if let Some((turn, (key, _))) = self.queue.get_min().cloned() {
            self.queue.remove(&turn);
            self.ids.remove(&key);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub seconds: u32,
    pub max_keys: u32,
    pub added: u64,
    pub duplicates: u64,
    tracked: u64,
    producers: OrdMap<Name, Producer>,
    /// Each producer, by the time in the ID of its earliest key.
    by_age: OrdSet<(u64, Name)>,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            seconds: DEFAULT_SECONDS,
            max_keys: DEFAULT_MAX_KEYS,
            added: 0,
            duplicates: 0,
            tracked: 0,
            producers: OrdMap::new(),
            by_age: OrdSet::new(),
        }
    }
}

/// Most streams never have a key, and take only a word for that.
#[derive(Clone, Debug, Default)]
pub(crate) struct LazyKeys(Option<Box<Keys>>);

impl LazyKeys {
    /// Every change to a stream asks for this.
    #[inline]
    pub fn deadline(&self) -> Option<Timestamp> {
        self.0.as_ref()?.deadline()
    }
}

impl Deref for LazyKeys {
    type Target = Keys;

    #[inline]
    fn deref(&self) -> &Keys {
        static NONE: LazyLock<Keys> = LazyLock::new(Keys::default);
        self.0.as_deref().unwrap_or_else(|| &NONE)
    }
}

impl DerefMut for LazyKeys {
    fn deref_mut(&mut self) -> &mut Keys {
        self.0.get_or_insert_default()
    }
}

impl Keys {
    pub fn get(&self, producer: &[u8], key: &[u8]) -> Option<StreamId> {
        self.producers.get(producer)?.ids.get(key).copied()
    }

    pub fn producers(&self) -> u64 {
        self.producers.len() as u64
    }

    pub fn tracked(&self) -> u64 {
        self.tracked
    }

    /// When a key next expires, rounded up to a whole second so that one effect expires many.
    pub fn deadline(&self) -> Option<Timestamp> {
        let expiry = self.expiry(self.by_age.get_min()?.0)?;
        expiry.checked_next_multiple_of(1000).map(Timestamp::from_millis)
    }

    fn expiry(&self, id_ms: u64) -> Option<u64> {
        id_ms.checked_add(u64::from(self.seconds) * 1000)
    }

    /// `None` if the effect does not fit.
    pub(super) fn apply(&mut self, effect: KeyEffect<'_>) -> Option<()> {
        match effect {
            KeyEffect::Configure { seconds, max_keys } => {
                let Self { added, duplicates, .. } = *self;
                *self = Self { seconds, max_keys, added, duplicates, ..Self::default() };
            }
            KeyEffect::Remember { producer, key, id } => {
                self.get(producer, key).is_none().then_some(())?;
                self.added = self.added.saturating_add(1);
                let max_keys = self.max_keys as usize;
                self.edit(Name::new(producer), |producer| {
                    let turn = producer.queue.get_max().map_or(0, |(turn, _)| turn + 1);
                    let key = Name::new(key);
                    producer.queue.insert(turn, (key.clone(), id));
                    producer.ids.insert(key, id);
                    if producer.ids.len() > max_keys {
                        producer.forget_earliest();
                    }
                });
            }
            KeyEffect::Expire { now } => {
                while let Some((ms, name)) = self.by_age.get_min()
                    && self.expiry(*ms).is_some_and(|expiry| expiry <= now.as_millis())
                {
                    self.edit(name.clone(), Producer::forget_earliest);
                }
            }
            KeyEffect::SetCounters { added, duplicates } => {
                (self.added, self.duplicates) = (added, duplicates);
            }
        }
        Some(())
    }

    fn edit(&mut self, name: Name, edit: impl FnOnce(&mut Producer)) {
        let producer = self.producers.entry(name.clone()).or_default();
        let (len, earliest) = (producer.ids.len(), producer.earliest_ms());
        edit(producer);
        self.tracked = self.tracked - len as u64 + producer.ids.len() as u64;
        let now_earliest = producer.earliest_ms();
        if now_earliest.is_none() {
            self.producers.remove(&name);
        }
        if now_earliest != earliest {
            if let Some(ms) = earliest {
                self.by_age.remove(&(ms, name.clone()));
            }
            self.by_age.extend(now_earliest.map(|ms| (ms, name)));
        }
    }

    /// The effects that rebuild these keys, leaving out what a new stream has anyway.
    pub(super) fn effects(&self) -> impl Iterator<Item = KeyEffect<'_>> {
        let Self { seconds, max_keys, added, duplicates, .. } = *self;
        let configured = (seconds, max_keys) != (DEFAULT_SECONDS, DEFAULT_MAX_KEYS);
        let keys = self.producers.iter().flat_map(|(producer, Producer { queue, .. })| {
            queue.values().map(move |(key, id)| KeyEffect::Remember { producer, key, id: *id })
        });
        let counters = (added > 0).then_some(KeyEffect::SetCounters { added, duplicates });
        let settings = configured.then_some(KeyEffect::Configure { seconds, max_keys });
        settings.into_iter().chain(keys).chain(counters)
    }
}

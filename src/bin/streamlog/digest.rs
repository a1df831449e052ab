//! A hash of values, which stays the same from one release to the next.

use streamlog::{StreamId, Timestamp};
use twox_hash::XxHash3_128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(XxHash3_128::oneshot(bytes))
    }

    pub fn of_fields<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut hasher = Hasher::default();
        fields.for_each(|(name, value)| _ = hasher.bytes(name).bytes(value));
        hasher.finish()
    }
}

/// Each value has a fixed size or states its size, so no two lists of values run together.
#[derive(Default)]
pub struct Hasher(Vec<u8>);

impl Hasher {
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        if self.0.len() > 1 << 16 {
            self.0 = self.finish().0.to_le_bytes().into();
        }
        self.0.extend(bytes);
        self
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.put(&number.into().to_le_bytes())
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).put(bytes.as_ref())
    }

    pub fn id(&mut self, id: StreamId) -> &mut Self {
        self.number(id.ms()).number(id.seq())
    }

    pub fn time(&mut self, time: Timestamp) -> &mut Self {
        self.number(time.as_millis())
    }

    pub fn digest(&mut self, digest: Digest) -> &mut Self {
        self.put(&digest.0.to_le_bytes())
    }

    /// A list, or an `Option`.
    pub fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        items.into_iter().for_each(|item| _ = put(self.put(&[1]), item));
        self.put(&[0])
    }

    pub fn finish(&self) -> Digest {
        Digest::of_bytes(&self.0)
    }
}

//! Lists of IDs in effects.

use super::codec::Reader;
use crate::types::StreamId;
use std::borrow::Cow;
use std::ops::Deref;

/// A list of IDs. Most have one, which takes no allocation to decode.
#[derive(Clone, Debug)]
pub(crate) enum Ids<'a> {
    One(StreamId),
    Many(Cow<'a, [StreamId]>),
}

impl Ids<'_> {
    #[inline]
    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        match reader.0 {
            [1, rest @ ..] => {
                reader.0 = rest;
                reader.id_after(StreamId::MIN).map(Self::One)
            }
            _ => reader.ids().map(Self::from),
        }
    }
}

impl<'a, T: Into<Cow<'a, [StreamId]>>> From<T> for Ids<'a> {
    fn from(ids: T) -> Self {
        Self::Many(ids.into())
    }
}

impl Deref for Ids<'_> {
    type Target = [StreamId];

    #[inline]
    fn deref(&self) -> &[StreamId] {
        match self {
            Self::One(id) => std::slice::from_ref(id),
            Self::Many(ids) => ids,
        }
    }
}

impl PartialEq for Ids<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Ids<'_> {}

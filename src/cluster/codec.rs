//! The bytes of the Raft log's records. They are our own, so that they outlast openraft's types.

use super::types::{ClusterId, DiskId, Entry, LogId, Member, Membership, NodeId, NodeState};
use super::types::{LeaderId, Members, Part, Position, Term, Vote};
use crate::format::codec::{Put, Reader};
use crate::types::numbers::Seq;
use bytes::Bytes;
use openraft::EntryPayload;
use std::collections::{BTreeMap, BTreeSet};

/// Decoding returns `None` for bad input.
pub(crate) trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(reader: &mut Reader<'_>) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        Self::read(&mut reader).filter(|_| reader.is_empty())
    }
}

/// A struct is its fields, in the order given.
macro_rules! structs {
    ($($name:ty { $($field:tt),* })*) => {$(
        impl Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn read(reader: &mut Reader<'_>) -> Option<Self> {
                Some(Self { $($field: Codec::read(reader)?),* })
            }
        }
    )*};
}

/// An enum is a `u8` tag, and then the fields of that variant.
macro_rules! variants {
    ($name:ty { $($tag:literal $variant:ident $(($($field:ident),*))?,)* }) => {
        impl Codec for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }

            fn read(reader: &mut Reader<'_>) -> Option<Self> {
                match reader.byte()? {
                    $($tag => {
                        $($(let $field = Codec::read(reader)?;)*)?
                        Some(Self::$variant $(($($field),*))?)
                    })*
                    _ => None,
                }
            }
        }
    };
}

pub(super) use {structs, variants};

structs! {
    NodeId { 0 }
    ClusterId { 0 }
    DiskId { 0 }
    Term { 0 }
    Seq { 0 }
    LeaderId { term, node_id }
    LogId { leader_id, index }
    Vote { leader_id, committed }
    Member { address, disk }
    Part { term, after, offset, is_last, bytes }
    Entry { log_id, payload }
    Position { applied, seq, members }
    NodeState { node, disk, cluster, vote, purged, position, damage }
}

variants!(EntryPayload<Part, Membership> { 0 Blank, 1 Normal(part), 2 Membership(members), });

impl Codec for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(*self);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.number()
    }
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.flag()
    }
}

impl Codec for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_bytes(self);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.bytes().map(Self::copy_from_slice)
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.as_bytes());
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        str::from_utf8(reader.bytes()?).ok().map(Self::from)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_option(self.as_ref(), |out, value| value.put(out));
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.option(T::read)
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(self.len() as u64);
        self.iter().for_each(|item| item.put(out));
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.list(T::read)
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some((A::read(reader)?, B::read(reader)?))
    }
}

impl Codec for Membership {
    fn put(&self, out: &mut Vec<u8>) {
        let voters = self.get_joint_config().iter().map(|set| Vec::from_iter(set.iter().copied()));
        let nodes = self.nodes().map(|(id, member)| (*id, member.clone()));
        (Vec::from_iter(voters), Vec::from_iter(nodes)).put(out);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let (voters, nodes): (Vec<Vec<NodeId>>, Vec<(NodeId, Member)>) = Codec::read(reader)?;
        let voters = voters.into_iter().map(BTreeSet::from_iter).collect();
        Self::new(voters, BTreeMap::from_iter(nodes)).ok()
    }
}

impl Codec for Members {
    fn put(&self, out: &mut Vec<u8>) {
        self.log_id().put(out);
        self.membership().put(out);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self::new(Codec::read(reader)?, Codec::read(reader)?))
    }
}

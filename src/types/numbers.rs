//! The engine's own numbers, each with a type so that none is taken for another.

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u64);

        impl From<u64> for $name {
            fn from(number: u64) -> Self {
                Self(number)
            }
        }

        impl From<$name> for u64 {
            fn from(number: $name) -> Self {
                number.0
            }
        }

        // Decoders refuse numbers above `MAX_NUMBER`, so counting on from one cannot overflow.
        impl std::ops::Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, count: u64) -> Self {
                Self(self.0 + count)
            }
        }

        impl std::ops::AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, count: u64) {
                self.0 += count;
            }
        }

        /// The distance from `earlier`, which must not be later.
        impl std::ops::Sub for $name {
            type Output = u64;

            #[inline]
            #[track_caller]
            fn sub(self, earlier: Self) -> u64 {
                debug_assert!(earlier <= self, "{self:?} is below {earlier:?}");
                self.saturating_sub(earlier)
            }
        }

        impl $name {
            /// The distance from `other`, or zero if that is later.
            #[inline]
            pub fn saturating_sub(self, other: Self) -> u64 {
                self.0.saturating_sub(other.0)
            }
        }
    )*};
}

numbers! {
    /// A stream's identity: it survives a rename and is never reused.
    StreamNo;
    /// Names a journal or segment file.
    FileNo;
    /// An entry's position in its stream, counting every entry ever appended.
    Ordinal;
    /// A commit's position in the store's history; the first is 1.
    Seq;
    /// A byte position in a file.
    Offset;
    /// An object's position in a bucket's log.
    Slot;
}

/// The highest of these numbers that a file may hold.
pub(crate) const MAX_NUMBER: u64 = 1 << 62;

impl Ordinal {
    /// Above every entry.
    pub const END: Self = Self(1 << 63);
}

/// A random number that ties checksums to one file, so that another's leftovers never pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Salt(pub u64);

/// How often a journal file has been reopened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(pub u32);

/// A random number for one opening of a store that writes to a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriterId(pub u64);

/// The leaders of one cluster share their first 24 bits, and the rest ascends.
impl WriterId {
    /// For a node's `count`th time as the leader, in `term`.
    #[cfg(feature = "cluster")]
    pub fn of_leader(cluster: u64, term: u64, count: u64) -> Self {
        Self((cluster << 40) | ((term % (1 << 28)) << 12) | (count % (1 << 12)))
    }

    pub fn has_led_before(self, later: Self) -> bool {
        self.0 >> 40 == later.0 >> 40 && self < later
    }
}

//! How many entries a group has missed, because they were trimmed unread.
//!
//! A group that a trim has overtaken misses all that is trimmed until it reads again. So a trim
//! need only add to its stream's total, however many such groups there are.

use crate::types::numbers::Ordinal;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trims {
    /// How many entries have been trimmed while some group was overtaken.
    pub total: u64,
    /// No group that is not overtaken has an unread entry below this. It is not stored.
    pub read_below: Ordinal,
    /// Whether any group may be overtaken. It is not stored.
    pub may_be_missed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Missed {
    pub counted: u64,
    /// The stream's total when a trim overtook the group, unless its cursor has moved since.
    pub overtaken_at: Option<u64>,
}

impl Missed {
    pub fn total(self, trims: Trims) -> u64 {
        self.counted
            .saturating_add(self.overtaken_at.map_or(0, |at| trims.total.saturating_sub(at)))
    }
}

//! What disk space an effect needs, beside that in the journal.

use super::effect::{Effect, KeyEffect};
use super::group_effect::GroupEffect;
use crate::types::space::SpaceClass;

/// A stream's record and its outline, without the name.
const EACH_STREAM: u64 = 128;

impl Effect<'_> {
    /// `None` if it takes the class of the effects beside it.
    #[inline]
    pub fn space_class(&self) -> Option<SpaceClass> {
        use GroupEffect::{Ack, DeleteConsumer, Destroy, SetDead, SetMissed};
        match self {
            Self::Append { .. }
            | Self::Create { .. }
            | Self::CreateSchedule { .. }
            | Self::Keys(KeyEffect::Remember { .. }) => Some(SpaceClass::Grow),
            Self::Remove { .. }
            | Self::Delete
            | Self::SetRetention(_)
            | Self::SetTrimmed(_)
            | Self::Keys(KeyEffect::Expire { .. })
            | Self::Group(
                _,
                Ack { .. } | Destroy | DeleteConsumer { .. } | SetDead(_) | SetMissed { .. },
            ) => Some(SpaceClass::Remove),
            Self::Group(_, GroupEffect::SetCursor { .. }) => Some(SpaceClass::Deliver),
            Self::Group(..) => Some(SpaceClass::Work),
            Self::Rename { .. }
            | Self::SetExpiry { .. }
            | Self::SetCounters(_)
            | Self::SetDue(_)
            | Self::SetFeed(_)
            | Self::Keys(_) => None,
        }
    }

    /// About the most that it adds to a checkpoint beside entries, if it has `len` bytes itself.
    #[inline]
    pub fn metadata_bytes(&self, len: u64) -> u64 {
        match self {
            Self::Append { .. } => 0,
            Self::Create { .. } => EACH_STREAM + 2 * len,
            Self::CreateSchedule { .. } => 2 * EACH_STREAM,
            Self::Rename { .. } => 2 * len,
            Self::Group(_, GroupEffect::SetDead(_) | GroupEffect::SetMissed { .. }) => len,
            _ if self.space_class() == Some(SpaceClass::Remove) => 0,
            _ => len,
        }
    }
}

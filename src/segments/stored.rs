//! A segment of either kind, as a file.

use crate::format::header::FileId;
use crate::format::segment::Segment;
use crate::format::shared::SharedSegment;
use crate::types::numbers::Offset;

#[derive(Clone, Copy)]
pub(crate) enum Stored<'a> {
    Own(&'a Segment),
    Shared(&'a SharedSegment),
}

impl Stored<'_> {
    pub fn id(self) -> FileId {
        match self {
            Self::Own(segment) => *segment.file,
            Self::Shared(segment) => *segment.file,
        }
    }

    /// The bytes of its file that count.
    pub fn len(self) -> Offset {
        match self {
            Self::Own(segment) => segment.len(),
            Self::Shared(segment) => segment.len(),
        }
    }

    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Own(segment) if !segment.is_sealed())
    }
}

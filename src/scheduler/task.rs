//! The kinds of background work.

/// The work of one thread. They are apart so that a slow job does not delay the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackgroundTask {
    /// Syncs the journal, then marks it. In a store that is open for reading only, follows it.
    Sync,
    /// Allocates journal space, writes full blocks and unlinks dead segments.
    Flush,
    /// Makes a checkpoint.
    Checkpoint,
    /// Expires streams and keys, and ends the waits that have run out.
    Timer,
    /// Removes what retention rules no longer keep.
    Retention,
    /// Runs the calls in the submit queue.
    Errands,
    /// Appends the scheduled entries that are due.
    Schedule,
    /// Sends durable commits to the remote.
    Ship,
    /// Uploads segments and checkpoints to the remote, evicts cold segments, and cleans the bucket up.
    Upload,
}

impl BackgroundTask {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Sync,
        Self::Flush,
        Self::Checkpoint,
        Self::Timer,
        Self::Retention,
        Self::Errands,
        Self::Schedule,
        Self::Ship,
        Self::Upload,
    ];

    /// Whether a store that is open for reading only has no use for it.
    pub(super) fn writes(self) -> bool {
        matches!(self, Self::Flush | Self::Checkpoint | Self::Retention | Self::Schedule)
    }

    pub(super) fn needs_remote(self) -> bool {
        matches!(self, Self::Ship | Self::Upload)
    }

    /// That of its thread.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Flush => "flush",
            Self::Checkpoint => "checkpoint",
            Self::Timer => "timer",
            Self::Retention => "retention",
            Self::Errands => "submit",
            Self::Schedule => "schedule",
            Self::Ship => "ship",
            Self::Upload => "upload",
        }
    }
}

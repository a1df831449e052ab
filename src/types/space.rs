//! What a commit needs disk space for.

/// On a full disk, the later ones are refused later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SpaceClass {
    /// Adding entries or streams.
    Grow,
    /// Appending an entry that the store has already, such as a dead letter.
    Move,
    /// Moving a group on to new entries.
    Deliver,
    /// Claiming and the like, which the entries that are pending already may need.
    Work,
    /// Acknowledging, trimming and deleting.
    Remove,
    /// Removing enough to give space back. If small deletes could take this space too, nothing
    /// could be removed any more.
    Free,
}

//! The settings of a remote, and what its errors carry.

use super::bucket::Bucket;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A prefix in an object store, which holds a store's continuous backup and its cold segments. See
/// [`Options::remote`](crate::Options::remote). Making one needs the feature `s3`.
#[derive(Clone)]
#[must_use]
pub struct Remote {
    pub(crate) bucket: Arc<dyn Bucket>,
    pub(crate) location: Arc<str>,
    pub(crate) restore_window: Duration,
    pub(crate) local_bytes: Option<u64>,
    pub(crate) max_backlog: usize,
    pub(crate) cache_size: usize,
    pub(crate) take_over: bool,
    pub(crate) uploads: bool,
    /// For a cluster's leader.
    pub(crate) writer: Option<super::numbers::WriterId>,
}

impl Remote {
    #[cfg(any(feature = "s3", feature = "sim"))]
    pub(crate) fn on(bucket: Arc<dyn Bucket>, location: &str) -> Self {
        Self {
            bucket,
            location: location.into(),
            restore_window: Duration::from_secs(7 * 24 * 3600),
            local_bytes: None,
            max_backlog: 32 << 20,
            cache_size: 32 << 20,
            take_over: false,
            uploads: true,
            writer: None,
        }
    }

    /// Where it is, such as `s3://backups/orders`.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// How far back a restore can go. What only earlier times need is deleted from the bucket.
    /// Default: 7 days.
    pub fn restore_window(mut self, window: Duration) -> Self {
        self.restore_window = window;
        self
    }

    /// The most that sealed segments take on the local disk. The oldest are removed once the bucket
    /// has them, and are then read from there. Default: no limit.
    pub fn local_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.local_bytes = bytes.into();
        self
    }

    /// The memory for commits that are not in the bucket yet. Past it, they give way to a fresh
    /// checkpoint, and no restore can stop among them. Default: 32 MiB.
    pub fn max_backlog(mut self, bytes: usize) -> Self {
        self.max_backlog = bytes;
        self
    }

    /// The memory for what has been read of cold segments. A scan reads ahead by a quarter of it.
    /// Default: 32 MiB.
    pub fn cache(mut self, bytes: usize) -> Self {
        self.cache_size = bytes;
        self
    }

    /// Whether the store becomes the prefix's writer even if it lacks the newest commit there, or
    /// has been fenced. The later commits then remain only for a restore to their time.
    /// Default: `false`.
    pub fn take_over(mut self, enabled: bool) -> Self {
        self.take_over = enabled;
        self
    }

    /// Whether the store writes to the bucket. If not, it only reads its cold segments from there,
    /// and its commits are backed up by the next opening that does. Default: `true`.
    pub fn uploads(mut self, enabled: bool) -> Self {
        self.uploads = enabled;
        self
    }

    /// What errors call an object.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.location).into()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.location).finish()
    }
}

/// Why a store may not write to a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The prefix holds a store with another [ID](crate::StoreId).
    #[error("it holds a different store; restore that one first, or choose another prefix")]
    OtherStore,
    /// The store's history does not contain the bucket's newest commit.
    #[error("it has commits that this store lacks; restore from it, or take it over explicitly")]
    Stale,
    /// The store has cold segments that the prefix does not keep.
    #[error(
        "it lacks cold segments of this store; check the prefix, restore again, or start from a full copy"
    )]
    MissingSegments,
    /// The object store lets a conditional put replace an object, so no writer could be fenced.
    #[error("its server ignores conditional puts, which keep a second writer out")]
    NoConditionalPuts,
}

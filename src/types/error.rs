//! The one error type.

use super::damage::{Damage, DamagedEntries};
use super::id::{ID_SYNTAX, ParseIdError, StreamId};
use super::name::Name;
use super::numbers::Offset;
use super::remote::Refusal;
use super::time::Timestamp;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// The result of a call to the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Except after [`Error::OutcomeUnknown`], the call changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The stream does not exist, or has expired.
    #[error("there is no stream {stream:?}")]
    #[non_exhaustive]
    NoSuchStream {
        /// The name that was asked for.
        stream: Name,
    },
    /// A stream of that name exists already.
    #[error("stream {stream:?} exists already")]
    #[non_exhaustive]
    StreamExists {
        /// The name that is taken.
        stream: Name,
    },
    /// The stream exists, but has no such group.
    #[error("stream {stream:?} has no group {group:?}")]
    #[non_exhaustive]
    NoSuchGroup {
        /// The stream.
        stream: Name,
        /// The name that was asked for.
        group: Name,
    },
    /// The stream has a group of that name already.
    #[error("stream {stream:?} has a group {group:?} already")]
    #[non_exhaustive]
    GroupExists {
        /// The stream.
        stream: Name,
        /// The name that is taken.
        group: Name,
    },
    /// The entry is not in the stream.
    #[error("entry {id} is not in the stream")]
    #[non_exhaustive]
    NoSuchEntry {
        /// The ID that was asked for.
        id: StreamId,
    },
    /// An entry needs at least one field.
    #[error("an entry needs at least one field")]
    NoFields,
    /// `0-0` cannot be an entry's ID.
    #[error("an entry's ID must be above 0-0")]
    ZeroId,
    /// A new entry's ID must be above the stream's last generated ID.
    #[error("the new entry's ID must be above {last_id}, the last ID of stream {stream:?}")]
    #[non_exhaustive]
    IdTooSmall {
        /// The stream.
        stream: Name,
        /// The stream's last generated ID.
        last_id: StreamId,
    },
    /// The stream is not as a conditional append or a batch requires. Read what is new, and decide
    /// again.
    #[error("stream {stream:?} is not as required: its last ID is {last_id}")]
    #[non_exhaustive]
    Conflict {
        /// The stream.
        stream: Name,
        /// Its last generated ID, or `0-0` if it does not exist.
        last_id: StreamId,
    },
    /// A batch requires an entry to be pending, and it has been acknowledged or never delivered.
    #[error("entry {id} of stream {stream:?} is not pending")]
    #[non_exhaustive]
    NotPending {
        /// The stream.
        stream: Name,
        /// The entry.
        id: StreamId,
    },
    /// A batch requires a consumer to own an entry, and it has lost or finished that.
    #[error("entry {id} of stream {stream:?} is not this consumer's")]
    #[non_exhaustive]
    NotOwned {
        /// The stream.
        stream: Name,
        /// The entry.
        id: StreamId,
    },
    /// The stream's last generated ID is [`StreamId::MAX`].
    #[error("the stream has used the highest possible ID")]
    IdsExhausted,
    /// The new counters would contradict the stream, or each other.
    #[error("cannot set the stream's counters: {0}")]
    Counters(CounterConflict),
    /// The producer has used this idempotency key for another entry.
    #[error("the idempotency key belongs to entry {id}")]
    #[non_exhaustive]
    KeyInUse {
        /// The entry that the key names.
        id: StreamId,
    },
    /// An argument or option is out of range, or does not go with another.
    #[error("{0}")]
    InvalidArgument(&'static str),
    /// Something is larger than its limit.
    #[error("the {what} takes {size} bytes, and the limit is {max}")]
    #[non_exhaustive]
    TooLarge {
        /// Which limit was passed.
        what: Limit,
        /// The size that was refused.
        size: usize,
        /// The largest size allowed.
        max: usize,
    },
    /// The call waits for the disk or for other threads, which a transaction or a submitted closure
    /// cannot do.
    #[error("this call cannot be made inside a transaction or a submitted closure")]
    InTransaction,
    /// As many calls wait in the submit queue as
    /// [`Options::max_submitted`](crate::Options::max_submitted) allows. Await an earlier ticket,
    /// and try again.
    #[error("the submit queue is full")]
    QueueFull,
    /// Inside a [`nonblocking_pipeline`](crate::Store::nonblocking_pipeline), the call would have
    /// taken long. It has changed nothing: make it again outside.
    #[error("the call would have to wait for the disk")]
    WouldBlock,
    /// The call could write, and the store was opened [for reading only](crate::Options::read_only).
    #[error("the store is open for reading only")]
    ReadOnly,
    /// The store's files have reached [`Options::max_disk_bytes`](crate::Options::max_disk_bytes).
    /// As on a full disk, reads and acknowledgements go on, and trimming or deleting frees room.
    #[error("the store has reached its cap of {cap} bytes")]
    #[non_exhaustive]
    CapReached {
        /// The cap.
        cap: u64,
    },
    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
    /// The directory is open already, in this process or another.
    #[error("the store at {} is open already, in {}", dir.display(), holder(*pid, program.as_ref()))]
    #[non_exhaustive]
    Locked {
        /// The store's directory.
        dir: PathBuf,
        /// The process that has it open. Only Linux tells, and not across containers.
        pid: Option<u32>,
        /// That process's name.
        program: Option<Name>,
    },
    /// The store is that of a cluster's node, so only that node may write it. It can still be opened
    /// [for reading only](crate::Options::read_only).
    #[error("the store at {} belongs to a cluster, so only its node may write it, until `streamlog cluster recover` takes it out", dir.display())]
    #[non_exhaustive]
    InCluster {
        /// The store's directory.
        dir: PathBuf,
    },
    /// The directory holds no store, and the call does not create one.
    #[error("there is no store at {}", dir.display())]
    #[non_exhaustive]
    NotAStore {
        /// The directory.
        dir: PathBuf,
        /// Whether it is there and empty, but for the likes of `lost+found`.
        is_empty: bool,
    },
    /// The directory holds a store, and the call would have to replace it.
    #[error("{} holds a store already; move that away first", dir.display())]
    #[non_exhaustive]
    StoreExists {
        /// The directory.
        dir: PathBuf,
    },
    /// The directory holds a copy of a store whose making was interrupted. Remove it, and make
    /// the copy again.
    #[error("{} is an unfinished copy of a store; remove it, and copy again", dir.display())]
    #[non_exhaustive]
    Unfinished {
        /// The directory.
        dir: PathBuf,
    },
    /// Bytes that were once durable fail their check. Restore the whole directory from a backup,
    /// or [`repair`](crate::repair) it.
    #[error("{} is damaged at offset {offset}: {damage}{}", path.display(), affected(entries.as_deref()))]
    #[non_exhaustive]
    Corrupt {
        /// The damaged file.
        path: PathBuf,
        /// Where the damaged part starts.
        offset: u64,
        /// What is wrong with it.
        damage: Damage,
        /// What a read could not get for it.
        entries: Option<Arc<DamagedEntries>>,
    },
    /// The file was written by a newer streamlog. Upgrade to open it.
    #[error(
        "{} needs a newer streamlog: it has format version {version} and flags {flags:#x}",
        path.display()
    )]
    #[non_exhaustive]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// Its format version.
        version: u32,
        /// Its feature flags.
        flags: u32,
    },
    /// The operating system refused a call, for example on a full disk. The store stays usable.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A request to the [remote](crate::Remote) failed. The store stays usable.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Bucket {
        /// What was being done.
        action: &'static str,
        /// The object, with the remote's location before it.
        path: PathBuf,
        /// What went wrong.
        cause: Arc<io::Error>,
    },
    /// A transaction or a [`nonblocking_pipeline`](crate::Store::nonblocking_pipeline) needs entries
    /// that are only in the bucket, and cannot wait for them. They are being fetched:
    /// [wait](ColdRead::wait) for that outside, and try again.
    #[error("the entries are only in the bucket, and this call cannot wait for them")]
    NotLocal(ColdRead),
    /// Another store has taken this one's place in the bucket, so it refuses writes for good.
    #[error(
        "the store is fenced, and refuses writes: another has taken over {location}, so send them there"
    )]
    #[non_exhaustive]
    Fenced {
        /// The remote's location.
        location: Arc<str>,
    },
    /// The store may not become the writer of its remote. Nothing there has been changed.
    #[error("cannot write to {location}: {why}")]
    #[non_exhaustive]
    RemoteRefused {
        /// The remote's location.
        location: Arc<str>,
        /// The reason.
        why: Refusal,
    },
    /// The bucket does not have the store as it was at that time: the time is before the restore
    /// window, or in a gap.
    #[error("the bucket has no state of the store for that time")]
    #[non_exhaustive]
    NoRestorePoint {
        /// The nearest earlier time that can be restored.
        earlier: Option<Timestamp>,
        /// The nearest later one.
        later: Option<Timestamp>,
    },
    /// A sync or a journal write failed, so the latest commits may or may not survive, and the
    /// store takes no more. Reopen it and look.
    #[error("the outcome is unknown, and the store must be reopened: {0}")]
    OutcomeUnknown(Arc<Error>),
    /// A fault in streamlog itself. Please report it.
    #[error("internal error: {0}")]
    Internal(&'static str),
}

fn holder(pid: Option<u32>, program: Option<&Name>) -> String {
    match (pid, program) {
        (None, _) => "this process or another".into(),
        (Some(pid), _) if pid == std::process::id() => format!("this process ({pid})"),
        (Some(pid), Some(program)) => format!("process {pid} ({program})"),
        (Some(pid), None) => format!("process {pid}"),
    }
}

fn affected(entries: Option<&DamagedEntries>) -> String {
    entries.map_or(String::new(), |DamagedEntries { stream, ids, .. }| {
        format!(" (stream {stream:?}, IDs {} to {})", ids.start(), ids.end())
    })
}

impl Error {
    /// The entries that cannot be read, if that is why a call failed.
    pub fn damaged_entries(&self) -> Option<&DamagedEntries> {
        match self {
            Self::Corrupt { entries, .. } => entries.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn corrupt(path: impl Into<PathBuf>, offset: Offset, damage: Damage) -> Self {
        Self::Corrupt { path: path.into(), offset: offset.0, damage, entries: None }
    }

    pub(crate) fn bucket(action: &'static str, path: PathBuf, cause: io::Error) -> Self {
        Self::Bucket { action, path, cause: Arc::new(cause) }
    }

    /// Whether a read has failed for want of what is only in the bucket.
    pub(crate) fn is_cold(&self) -> bool {
        matches!(self, Self::Bucket { .. } | Self::NotLocal(_))
    }

    /// What has left the outcome unknown, or else itself.
    pub(crate) fn cause(&self) -> &Self {
        if let Self::OutcomeUnknown(cause) = self { cause } else { self }
    }

    /// Marks a failure after which nobody knows what is on the disk.
    pub(crate) fn fatal(self) -> Self {
        match self {
            Self::OutcomeUnknown(_) => self,
            cause => Self::OutcomeUnknown(Arc::new(cause)),
        }
    }

    /// Whether the call was refused for lack of disk space, or for the cap. Reads go on, and
    /// trimming or deleting frees room.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::CapReached { .. })
            || matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

impl From<ParseIdError> for Error {
    fn from(_: ParseIdError) -> Self {
        Self::InvalidArgument(ID_SYNTAX)
    }
}

/// Why [`Stream::set_counters`](crate::Stream::set_counters) was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CounterConflict {
    /// The last ID is below the max-deleted ID given with it.
    #[error("the last ID is below the given max-deleted ID")]
    BelowGivenMaxDeleted,
    /// The last ID is below the stream's present max-deleted ID.
    #[error("the last ID is below the stream's max-deleted ID")]
    BelowMaxDeleted,
    /// The last ID is below the newest entry.
    #[error("the last ID is below the newest entry")]
    BelowNewestEntry,
    /// Entries-added is less than the length.
    #[error("entries-added is less than the stream's length")]
    FewerThanLength,
}

/// The limit that [`Error::TooLarge`] speaks of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// [`Options::max_entry_size`](crate::Options::max_entry_size).
    Entry,
    /// [`Options::max_commit_size`](crate::Options::max_commit_size).
    Commit,
    /// [`Name::MAX_LEN`].
    Name,
}

impl Limit {
    #[inline]
    pub(crate) fn check(self, size: usize, max: usize) -> Result<()> {
        if size > max {
            return Err(Error::TooLarge { what: self, size, max });
        }
        Ok(())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Entry => "entry",
            Self::Commit => "commit",
            Self::Name => "name",
        })
    }
}

/// The fetch that a call has begun, and could not wait for. What it brings, and what the call had
/// read from the bucket before, stays in memory for as long as this lives.
#[derive(Clone)]
pub struct ColdRead {
    pub(crate) wait: Arc<dyn Fn() -> Result<()> + Send + Sync>,
    pub(crate) has_ended: Arc<dyn Fn() -> bool + Send + Sync>,
    pub(crate) len: u64,
    pub(crate) _used: Arc<dyn Send + Sync>,
}

impl ColdRead {
    /// Waits until the fetch has ended. Never call this inside a transaction, which holds up all
    /// other calls.
    pub fn wait(&self) -> Result<()> {
        (self.wait)()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn has_ended(&self) -> bool {
        (self.has_ended)()
    }

    /// How many bytes it holds that no earlier one does.
    pub fn bytes(&self) -> u64 {
        self.len
    }
}

impl fmt::Debug for ColdRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColdRead").field("bytes", &self.len).finish_non_exhaustive()
    }
}

pub(crate) fn is_bad_sector(error: &io::Error) -> bool {
    const EIO: i32 = 5;
    cfg!(unix) && error.raw_os_error() == Some(EIO)
}

/// Adds the action and the path to a system error.
pub(crate) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;

    /// For a file that the store knows it has: being absent or short is damage.
    fn reading(self, path: &Path, offset: Offset) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        // The store's own errors pass through the file system's traits as they are.
        self.map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| Error::Io {
                action,
                path: path.into(),
                cause: Arc::new(cause),
            })
        })
    }

    fn reading(self, path: &Path, offset: Offset) -> Result<T> {
        match self.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::NotFound) => Err(Error::corrupt(path, offset, Damage::Missing)),
            Err(io::ErrorKind::UnexpectedEof) => {
                Err(Error::corrupt(path, offset, Damage::Truncated))
            }
            _ => self.during("read", path),
        }
    }
}

//! Settings and their defaults.

use super::error::{Error, Result};
use super::remote::Remote;
use super::rules::Retention;
use std::ops::RangeInclusive;
use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// When a change counts as made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// No call returns before everything that it changed or saw is synced to the disk.
    /// Concurrent calls share their syncs.
    #[default]
    Always,
    /// A call returns once the operating system has its change, and a sync starts at most this
    /// long after. A killed process loses nothing. A power cut loses the commits since the last
    /// sync, and never an earlier commit while keeping a later one.
    Interval(Duration),
}

/// How blocks are stored in segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    #[default]
    None,
    /// With LZ4, where that makes them smaller.
    Lz4,
}

/// The most bytes in an entry, and in a commit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub entry: usize,
    pub commit: usize,
}

impl Limits {
    pub const NONE: Self = Self { entry: usize::MAX, commit: usize::MAX };
}

/// Settings for opening a store. None is stored, so each opening may use others.
///
/// ```
/// use std::time::Duration;
/// use streamlog::{Durability, Options};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let store = Options::new()
///     .durability(Durability::Interval(Duration::from_secs(1)))
///     .open(&dir)?;
/// # Ok::<(), streamlog::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) durability: Durability,
    pub(crate) limits: Limits,
    block_size: Option<usize>,
    pub(crate) compression: Compression,
    pub(crate) segment_size: usize,
    pub(crate) journal_size: usize,
    pub(crate) checkpoint_interval: Option<Duration>,
    pub(crate) tail_budget: usize,
    pub(crate) share_segments_above: usize,
    pub(crate) max_submitted: usize,
    pub(crate) index_cache: usize,
    pub(crate) block_cache: usize,
    pub(crate) map_segments: bool,
    pub(crate) map_journal: bool,
    pub(crate) enforce_retention: bool,
    pub(crate) existing_only: bool,
    pub(crate) read_only: bool,
    pub(crate) max_disk_bytes: Option<u64>,
    pub(crate) evict_oldest: bool,
    pub(crate) hard_link_backups: bool,
    pub(crate) default_retention: Option<Retention>,
    pub(crate) remote: Option<Remote>,
    /// Whether the store is that of a cluster's node.
    pub(crate) is_replica: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::Always,
            limits: Limits { entry: 64 * MIB, commit: 256 * MIB },
            block_size: None,
            compression: Compression::None,
            segment_size: 32 * MIB,
            journal_size: 32 * MIB,
            checkpoint_interval: None,
            tail_budget: 16 * MIB,
            share_segments_above: 64,
            max_submitted: usize::MAX,
            index_cache: 16 * MIB,
            block_cache: 4 * MIB,
            map_segments: true,
            map_journal: false,
            enforce_retention: true,
            existing_only: false,
            read_only: false,
            max_disk_bytes: None,
            evict_oldest: false,
            hard_link_backups: false,
            default_retention: None,
            remote: None,
            is_replica: false,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails with [`Error::NotAStore`] rather than creating a store, and then leaves no trace.
    pub fn existing_only(mut self) -> Self {
        self.existing_only = true;
        self
    }

    /// Opens a store for reading, without its lock and without changing a byte: on a read-only volume,
    /// as another user, or while another process writes it. Every call that could write fails with
    /// [`Error::ReadOnly`], group reads included.
    ///
    /// It sees whole commits, and follows the writer within a second; [`sync`](crate::Store::sync)
    /// catches up at once. It may see a commit just before that is durable. Nothing expires, and no
    /// rule trims, until a writer commits that.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// let writer = streamlog::Store::open(&dir)?;
    /// writer.stream("orders").append([("order_id", "1001")])?;
    /// let reader = streamlog::Options::new().read_only().open(&dir)?;
    /// assert_eq!(reader.stream("orders").len()?, 1);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// When a change counts as made. Default: [`Durability::Always`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = durability;
        self
    }

    /// The most that the store's directory may take at any moment, from 16 MiB up. Once it is full,
    /// appends fail with [`Error::CapReached`], and everything else goes on. Default: no cap.
    ///
    /// At least half of it holds entries, as long as the metadata and each commit stay under a
    /// sixteenth of it. It lowers the journal size and the tail budget to a thirty-second of it,
    /// the segment size to a sixteenth, and the size of a commit to a quarter. A store that is over
    /// it when it is opened takes no appends until it has been trimmed.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        self.max_disk_bytes = Some(bytes);
        self
    }

    /// Whether an append that meets the [cap](Self::max_disk_bytes) trims the entries with the lowest
    /// IDs, across all streams, rather than fail. Default: `false`.
    ///
    /// It spares what a rule with [`Retention::acked`] holds for a group, and the streams that a group
    /// sends its dead letters to. If only those are left, appends fail after all.
    pub fn evict_oldest(mut self, enabled: bool) -> Self {
        self.evict_oldest = enabled;
        self
    }

    /// The most bytes in one entry's field names and values together. Default: 64 MiB; at most
    /// 1 GiB. Lowering it does not affect the entries already stored.
    pub fn max_entry_size(mut self, bytes: usize) -> Self {
        self.limits.entry = bytes;
        self
    }

    /// The most bytes that one call, batch or transaction may add to the journal: its entries,
    /// and a few bytes for each ID that it names. Default: 256 MiB; at most 1 GiB.
    pub fn max_commit_size(mut self, bytes: usize) -> Self {
        self.limits.commit = bytes;
        self
    }

    /// The size of the blocks in which entries are checksummed and read. Smaller blocks make
    /// seeks faster and indexes larger. Default: 4 KiB, or 16 KiB with compression; from 64
    /// bytes to 16 MiB.
    pub fn block_size(mut self, bytes: usize) -> Self {
        self.block_size = Some(bytes);
        self
    }

    /// How new blocks are stored. Default: [`Compression::None`].
    ///
    /// Blocks are compressed in the background, so commits do not wait for it, but reads are
    /// slower. Any opening reads blocks of either kind.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// The size at which a large stream starts a new segment file. Disk space comes back a
    /// segment at a time; small streams use smaller ones. Default: 32 MiB; from 256 bytes to 1 GiB.
    pub fn segment_size(mut self, bytes: usize) -> Self {
        self.segment_size = bytes;
        self
    }

    /// How much journal makes a checkpoint due, which bounds the work of recovery. A store with
    /// a large checkpoint waits for more. Default: 32 MiB; from 1 KiB to 1 GiB.
    pub fn journal_size(mut self, bytes: usize) -> Self {
        self.journal_size = bytes;
        self
    }

    /// The longest that a change waits for a checkpoint. By default that is one minute, but a
    /// checkpoint of more than 256 KiB also waits until the journal has a quarter of its size.
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.checkpoint_interval = Some(interval);
        self
    }

    /// The memory that all streams share for their tails: the newest entries, until a stream has a
    /// block and a thousandth of this. Near it, the largest tails are written out short, and at it
    /// appends wait for that. Default: 16 MiB; at most 1 GiB.
    pub fn tail_budget(mut self, bytes: usize) -> Self {
        self.tail_budget = bytes;
        self
    }

    /// In a store with more than this many streams, the small ones share segment files, so that
    /// neither files nor syncs grow with their number. A stream is small until it has a
    /// thirty-second of the [`segment_size`](Self::segment_size). Default: 64.
    pub fn share_segments_above(mut self, streams: usize) -> Self {
        self.share_segments_above = streams;
        self
    }

    /// The most calls that may wait in the queue of [`submit`](crate::Store::submit). Beyond that, a
    /// call is not made, and its ticket gives [`Error::QueueFull`]. Reads that wait for
    /// entries are always taken. Default: no limit; at least 1.
    pub fn max_submitted(mut self, calls: usize) -> Self {
        self.max_submitted = calls;
        self
    }

    /// The memory for segments' indexes, which take about a hundredth of their entries' size. The
    /// directories of shared segments get half as much again. Default: 16 MiB.
    pub fn index_cache(mut self, bytes: usize) -> Self {
        self.index_cache = bytes;
        self
    }

    /// The memory for blocks that groups and trims have read. Ranges do not use it. Default: 4 MiB.
    pub fn block_cache(mut self, bytes: usize) -> Self {
        self.block_cache = bytes;
        self
    }

    /// Whether finished segments are read through memory maps. Default: `true`.
    ///
    /// Maps are faster, but a bad sector, or a file that another program shortens, then kills
    /// the process with `SIGBUS`. Without them it is an error.
    pub fn map_segments(mut self, enabled: bool) -> Self {
        self.map_segments = enabled;
        self
    }

    /// With [`Durability::Interval`], whether small commits go into the journal through a memory
    /// map, which spares each a system call. Default: `false`.
    ///
    /// A killed process still loses nothing. But an error of the disk, or a journal that another
    /// program shortens, can then kill the process with `SIGBUS` rather than give an error. It has
    /// an effect only on Linux 5.14 or later, on ext4, XFS and tmpfs.
    pub fn map_journal(mut self, enabled: bool) -> Self {
        self.map_journal = enabled;
        self
    }

    /// The rule that each stream gets as it is created, dead-letter targets included. Streams that
    /// exist keep theirs. Default: none.
    pub fn default_retention(mut self, rule: impl Into<Option<Retention>>) -> Self {
        self.default_retention = rule.into();
        self
    }

    /// Whether retention rules remove anything during this opening, and scheduled entries are
    /// appended. Turn it off to read old entries out of a backup. Default: `true`.
    pub fn enforce_retention(mut self, enabled: bool) -> Self {
        self.enforce_retention = enabled;
        self
    }

    /// Whether a [backup](crate::Store::backup) hard-links finished segments where the file system
    /// can, rather than copying them. Default: `false`.
    ///
    /// Links take no time or space, but the store and all such backups then share those files.
    /// Whatever damages one, overwrites it or changes its permissions does the same to all. Copying
    /// an older backup over the store is enough to ruin the newer ones.
    pub fn hard_link_backups(mut self, enabled: bool) -> Self {
        self.hard_link_backups = enabled;
        self
    }

    /// Keeps a continuous backup in an object store, and reads cold segments from there. A bucket
    /// that is slow or down delays no commit. Default: none.
    ///
    /// Opening fails with [`Error::RemoteRefused`] if the prefix holds a different store, or commits
    /// that this one lacks. A store that is open [for reading only](Self::read_only) uploads nothing.
    pub fn remote(mut self, remote: impl Into<Option<Remote>>) -> Self {
        self.remote = remote.into();
        self
    }

    /// The remote, if this opening writes to it.
    pub(crate) fn uploading_to(&self) -> Option<&Remote> {
        self.remote.as_ref().filter(|remote| remote.uploads && !self.read_only)
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(Error::ReadOnly) } else { Ok(()) }
    }

    pub(crate) fn block_bytes(&self) -> usize {
        self.block_size.unwrap_or(if self.compression == Compression::None { 4 } else { 16 } * KIB)
    }

    /// Less than this of a stream's full blocks stays in memory, as a part of its tail.
    pub(crate) fn min_write(&self) -> usize {
        self.tail_budget / 1024
    }

    /// The size from which a stream has segments of its own, and the least that one grows to.
    pub(crate) fn min_segment(&self) -> u64 {
        self.segment_size as u64 / 32
    }

    /// The size at which a shared segment ends. Rewriting one takes this much free space.
    pub(crate) fn shared_segment_size(&self) -> u64 {
        self.segment_size as u64 / 8
    }

    /// The size at which tails start to be written out, so that appends seldom have to wait.
    pub(crate) fn tail_mark(&self) -> usize {
        self.tail_budget / 4 * 3
    }

    /// With the sizes that follow from the cap.
    pub(crate) fn fitted_to_cap(mut self) -> Self {
        let cap = self.max_disk_bytes.and_then(|cap| cap.try_into().ok()).unwrap_or(usize::MAX);
        self.journal_size = self.journal_size.min(cap / 32);
        self.tail_budget = self.tail_budget.min(cap / 32);
        self.segment_size = self.segment_size.min(cap / 16);
        self.limits.commit = self.limits.commit.min(cap / 4);
        self
    }

    /// Tells whether these settings are in range and fit together, as opening will.
    pub fn validate(&self) -> Result<()> {
        let within = |value: usize, range: RangeInclusive<usize>, why: &'static str| {
            range.contains(&value).then_some(()).ok_or(Error::InvalidArgument(why))
        };
        self.default_retention.iter().try_for_each(Retention::check)?;
        if self.max_disk_bytes.is_some_and(|cap| cap < 16 * MIB as u64) {
            return Err(Error::InvalidArgument("max_disk_bytes must be at least 16 MiB"));
        }
        if self.evict_oldest && self.max_disk_bytes.is_none() {
            return Err(Error::InvalidArgument("evict_oldest needs max_disk_bytes"));
        }
        if self.evict_oldest
            && self.remote.as_ref().is_some_and(|remote| remote.local_bytes.is_some())
        {
            return Err(Error::InvalidArgument(
                "evict_oldest does not go with local_bytes: the oldest entries take no room here",
            ));
        }
        within(self.limits.entry, 1..=GIB, "max_entry_size must be from 1 byte to 1 GiB")?;
        within(self.limits.commit, KIB..=GIB, "max_commit_size must be from 1 KiB to 1 GiB")?;
        within(self.block_bytes(), 64..=16 * MIB, "block_size must be from 64 bytes to 16 MiB")?;
        within(self.segment_size, 256..=GIB, "segment_size must be from 256 bytes to 1 GiB")?;
        within(self.journal_size, KIB..=GIB, "journal_size must be from 1 KiB to 1 GiB")?;
        within(self.max_submitted, 1..=usize::MAX, "max_submitted must be at least 1")?;
        within(self.tail_budget, 0..=GIB, "tail_budget must be at most 1 GiB")
    }
}

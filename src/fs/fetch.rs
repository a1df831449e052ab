//! Reads ranges of a bucket's objects, through a bounded cache that reads ahead of a scan.

use crate::format::bucket::{DataId, Part};
use crate::types::bucket::Reply;
use crate::types::cache::Cache;
use crate::types::cold::NoWaiting;
use crate::types::numbers::Offset;
use crate::types::{ColdRead, Damage, Error, Remote, Result};
use parking_lot::Mutex;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

/// Parts are fetched and cached in whole pages.
const PAGE: u64 = 64 << 10;
/// A read fetches at least this much, since that takes hardly longer than less.
const LEAST: u64 = 128 << 10;
/// Reading ahead is split into requests of this size, which run side by side.
const AHEAD_REQUEST: u64 = 1 << 20;

/// One request, for whole pages of a part.
struct Fetch {
    part: Part,
    /// Within the part.
    range: Range<u64>,
    path: PathBuf,
    reply: Reply<Vec<u8>>,
    result: OnceLock<Result<Vec<u8>>>,
    /// Whether it has failed, and somebody has heard of that. The next read tries again.
    is_spent: AtomicBool,
    /// How much of it reads have taken, and where the first of them began.
    served: AtomicU64,
    first_read: OnceLock<u64>,
}

impl Fetch {
    fn has_ended(&self) -> bool {
        self.result.get().is_some() || self.reply.has_come()
    }

    fn has_failed(&self) -> bool {
        self.has_ended() && self.result().is_err()
    }

    fn wait(&self) -> Result<&[u8]> {
        self.is_spent.store(self.result().is_err(), Relaxed);
        self.result().as_deref().map_err(Error::clone)
    }

    fn result(&self) -> &Result<Vec<u8>> {
        let damaged =
            |damage| Error::corrupt(&self.path, self.part.offset + self.range.start, damage);
        self.result.get_or_init(|| match self.reply.wait(|| false) {
            Ok(bytes) if bytes.len() as u64 == self.range.end - self.range.start => Ok(bytes),
            Ok(_) => Err(damaged(Damage::Truncated)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(damaged(Damage::Missing)),
            Err(error) => Err(Error::bucket("read", self.path.clone(), error)),
        })
    }
}

struct Pages {
    /// By object, the part's offset in it, and the page's in the part.
    cached: Cache<(DataId, Offset, u64), Arc<Fetch>>,
    /// Those that a [`ColdRead`] keeps in memory, whether or not the cache does.
    held: Vec<Weak<Fetch>>,
}

impl Pages {
    fn find(&mut self, part: Part, page: u64) -> Option<Arc<Fetch>> {
        let cached = self.cached.get(&(part.object, part.offset, page));
        // A failure is kept only for the call that began the fetch, and could not wait.
        let is_it = |fetch: &Arc<Fetch>| {
            fetch.part == part && fetch.range.contains(&page) && !fetch.is_spent.load(Relaxed)
        };
        cached
            .filter(|fetch| is_it(fetch) && !fetch.has_failed())
            .or_else(|| self.held.iter().filter_map(Weak::upgrade).find(is_it))
    }
}

pub(super) struct Fetcher {
    pub remote: Remote,
    pages: Mutex<Pages>,
}

impl Fetcher {
    pub fn new(remote: Remote) -> Self {
        let pages = Pages { cached: Cache::new(remote.cache_size), held: Vec::new() };
        Self { remote, pages: Mutex::new(pages) }
    }

    /// Appends `range` of `part` to `out`.
    pub fn read(&self, part: Part, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let mut from = range.start;
        // They may overlap, where the cache has kept only some pages of one.
        for fetch in self.begin(part, range.clone(), (range.start + LEAST, u64::MAX)) {
            if NoWaiting::is_in_force() && !fetch.has_ended() {
                return Err(Error::NotLocal(self.hold(fetch)));
            }
            let to = range.end.min(fetch.range.end);
            let bytes = &fetch.wait()?[(from - fetch.range.start) as usize..];
            out.extend_from_slice(&bytes[..(to - from) as usize]);
            self.follow_scan(&fetch, from..to);
            from = to;
        }
        Ok(())
    }

    /// Begins to fetch `range` of `part`, for a read that is likely to come.
    pub fn prefetch(&self, part: Part, range: Range<u64>) {
        self.begin(part, range.start..range.end.min(part.len), (0, AHEAD_REQUEST));
    }

    /// How far ahead of itself a scan has requests under way.
    pub fn window(&self) -> u64 {
        self.remote.cache_size as u64 / 4
    }

    /// Once reads have taken half a page of a fetch, more is fetched in the direction that they go.
    fn follow_scan(&self, fetch: &Fetch, read: Range<u64>) {
        let Range { start, end } = fetch.range;
        let (first, len) = (*fetch.first_read.get_or_init(|| read.start), read.end - read.start);
        let before = fetch.served.fetch_add(len, Relaxed);
        // One read, however large, is no sign of a scan.
        if before > 0 && (before..before + len).contains(&(PAGE / 2)) {
            let ahead = (16 * (end - start)).min(self.window());
            self.prefetch(
                fetch.part,
                if read.start < first {
                    start.saturating_sub(ahead)..start
                } else {
                    end..end + ahead
                },
            );
        }
    }

    /// The fetches that cover `range`, in order. New ones reach on to `until` if nothing there is
    /// cached, and have at `most` so many bytes.
    fn begin(&self, part: Part, range: Range<u64>, (until, most): (u64, u64)) -> Vec<Arc<Fetch>> {
        let (mut fetches, mut start) = (Vec::new(), range.start / PAGE * PAGE);
        let mut pages = self.pages.lock();
        while start < range.end {
            let fetch = pages.find(part, start).unwrap_or_else(|| {
                let limit = range
                    .end
                    .max(until)
                    .min(start.saturating_add(most))
                    .next_multiple_of(PAGE)
                    .min(part.len);
                let mut later = (start + PAGE..limit).step_by(PAGE as usize);
                let end = later.find(|&page| pages.find(part, page).is_some()).unwrap_or(limit);
                let fetch = self.request(part, start..end);
                for page in (start..end).step_by(PAGE as usize) {
                    pages.cached.insert(
                        (part.object, part.offset, page),
                        Arc::clone(&fetch),
                        PAGE as usize,
                    );
                }
                fetch
            });
            start = fetch.range.end;
            NoWaiting::note_use(&fetch);
            fetches.push(fetch);
        }
        fetches
    }

    fn request(&self, part: Part, range: Range<u64>) -> Arc<Fetch> {
        let name = part.object.name();
        Arc::new(Fetch {
            reply: self
                .remote
                .bucket
                .get(&name, Some(part.offset.0 + range.start..part.offset.0 + range.end)),
            path: self.remote.path(&name),
            part,
            range,
            result: OnceLock::new(),
            is_spent: false.into(),
            served: 0.into(),
            first_read: OnceLock::new(),
        })
    }

    /// Keeps all that this thread has used on its way to `fetch`, so that its next try gets further.
    fn hold(&self, fetch: Arc<Fetch>) -> ColdRead {
        let (used, held, mut len) =
            (NoWaiting::take_used::<Fetch>(), &mut self.pages.lock().held, 0);
        held.retain(|other| other.strong_count() > 0);
        for (used, weak) in used.iter().map(|used| (used, Arc::downgrade(used))) {
            if !held.iter().any(|other| other.ptr_eq(&weak)) {
                len += used.range.end - used.range.start;
                held.push(weak);
            }
        }
        let awaited = Arc::clone(&fetch);
        ColdRead {
            wait: Arc::new(move || awaited.wait().map(drop)),
            has_ended: Arc::new(move || fetch.has_ended()),
            len,
            _used: Arc::new(used),
        }
    }

    /// For bytes that have failed their check, which may have happened on the way.
    pub fn forget_all(&self) {
        let mut pages = self.pages.lock();
        pages.held.clear();
        pages.cached.take();
    }
}

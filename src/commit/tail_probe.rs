//! Tells a task where a stream ended when it asked, without its waiting for the state lock: the
//! next command to get that lock looks it up first.

use crate::engine::Engine;
use crate::state::State;
use crate::types::{Name, StreamId};
use parking_lot::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// It is set once any later command has run outside a transaction.
pub(crate) type Bookmark = Arc<OnceLock<StreamId>>;

#[derive(Default)]
pub(crate) struct Bookmarks {
    has_any: AtomicBool,
    unset: Mutex<Vec<(Name, Bookmark)>>,
}

impl Bookmarks {
    #[inline]
    pub fn set_all(&self, state: &State) {
        if self.has_any.load(SeqCst) && self.has_any.swap(false, SeqCst) {
            for (name, bookmark) in self.unset.lock().drain(..) {
                bookmark.get_or_init(|| {
                    state.by_name(&name).map_or(StreamId::MIN, |s| s.counters.last_id)
                });
            }
        }
    }
}

impl Engine {
    pub fn bookmark_end(&self, stream: &Name) -> Bookmark {
        let bookmark = Bookmark::default();
        self.bookmarks.unset.lock().push((stream.clone(), Arc::clone(&bookmark)));
        self.bookmarks.has_any.store(true, SeqCst);
        bookmark
    }
}

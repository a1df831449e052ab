//! The caller's code that serving reads has made due. It runs once the state lock is released.
//!
//! A group read may have a predicate, which must be asked before the read takes entries. Serving
//! then pauses, and other commands wait for it to go on, so that none takes those entries out of
//! turn. They do not wait long: a slow predicate costs its read its turn, and nobody else much.
//! A read that needs blocks from the disk gets them in such a pause too, on the timer's thread.

use super::read::{Ask, Serve, WaiterNo};
use crossbeam_channel::{Receiver, Sender};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

/// The longest that commands wait for a predicate.
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Callbacks {
    /// Reads that have ended, and must be handed their results.
    pub ended: Vec<Box<dyn Serve>>,
    pub question: Option<Question>,
}

impl Callbacks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ended.is_empty() && self.question.is_none()
    }
}

pub(super) struct Question {
    pub read: WaiterNo,
    pub ask: Ask,
    /// Dropping it ends the [`Pause`].
    pub pause: Sender<()>,
}

/// The time from a question to its answer.
#[derive(Clone)]
pub(super) struct Pause {
    pub read: WaiterNo,
    asker: Option<ThreadId>,
    until: Instant,
    answered: Receiver<()>,
}

impl Pause {
    pub fn begin(read: WaiterNo, ask: Ask, this_thread_asks: bool) -> (Self, Question) {
        let (pause, answered) = crossbeam_channel::bounded(0);
        let (asker, until) =
            (this_thread_asks.then(|| thread::current().id()), Instant::now() + MAX_PAUSE);
        (Self { read, asker, until, answered }, Question { read, ask, pause })
    }

    pub fn end(&self) -> Instant {
        self.until
    }

    /// The asker's own calls, which its predicate makes, cannot wait for it.
    pub fn holds_up_this_thread(&self) -> bool {
        self.asker != Some(thread::current().id())
    }

    pub fn wait(self) {
        _ = self.answered.recv_deadline(self.until);
    }
}

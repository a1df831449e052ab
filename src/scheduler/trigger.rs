//! Tells a background thread when to run. An idle store notifies none, so its threads sleep.

use parking_lot::{Condvar, Mutex};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wakeup {
    /// There is work that should not wait.
    Urgent,
    /// A delay has passed.
    Due,
}

#[derive(Default)]
struct Setting {
    due: Option<Instant>,
    stopped: bool,
}

/// Each flag makes a repeated call cost one load, since every commit makes one.
#[derive(Default)]
pub(super) struct Trigger {
    urgent: AtomicBool,
    armed: AtomicBool,
    setting: Mutex<Setting>,
    changed: Condvar,
}

impl Trigger {
    pub fn notify(&self) {
        if !self.urgent.load(SeqCst) && !self.urgent.swap(true, SeqCst) {
            // Taking the lock orders this with a thread that is about to sleep.
            drop(self.setting.lock());
            self.changed.notify_one();
        }
    }

    /// Fires `delay` after the first call since it last came due.
    pub fn arm(&self, delay: Duration) {
        if !self.armed.load(SeqCst) && !self.armed.swap(true, SeqCst) {
            self.notify_within(delay);
        }
    }

    pub fn notify_within(&self, delay: Duration) {
        // A time beyond what the clock can tell never comes.
        let Some(at) = Instant::now().checked_add(delay) else { return };
        let mut setting = self.setting.lock();
        if setting.due.is_none_or(|due| at < due) {
            setting.due = Some(at);
            self.changed.notify_one();
        }
    }

    /// Sleeps for `delay`, or until it is stopped. What fires meanwhile is kept for afterwards.
    pub fn pause(&self, delay: Duration) {
        self.changed.wait_while_for(&mut self.setting.lock(), |setting| !setting.stopped, delay);
    }

    pub fn is_stopped(&self) -> bool {
        self.setting.lock().stopped
    }

    pub fn stop(&self) {
        self.setting.lock().stopped = true;
        self.changed.notify_all();
    }

    /// Sleeps until it fires. `None` once it is stopped.
    pub fn wait(&self) -> Option<Wakeup> {
        let mut setting = self.setting.lock();
        while !setting.stopped {
            let is_urgent = self.urgent.swap(false, SeqCst);
            if setting.due.take_if(|due| *due <= Instant::now()).is_some() {
                self.armed.store(false, SeqCst);
                return Some(Wakeup::Due);
            }
            match setting.due {
                _ if is_urgent => return Some(Wakeup::Urgent),
                Some(due) => drop(self.changed.wait_until(&mut setting, due)),
                None => self.changed.wait(&mut setting),
            }
        }
        None
    }
}

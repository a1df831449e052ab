//! How far long work has come.

/// How far a backup, a verification or a repair has come. A backup counts bytes, and the others
/// count entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// How much is done.
    pub done: u64,
    /// How much there is in all, as far as is known.
    pub total: u64,
}

/// Counts work, and reports it now and then.
pub(crate) struct Meter<'a> {
    progress: Progress,
    reported: u64,
    report: &'a mut dyn FnMut(Progress),
}

impl<'a> Meter<'a> {
    pub fn new(total: u64, report: &'a mut dyn FnMut(Progress)) -> Self {
        Self { progress: Progress { done: 0, total }, reported: 0, report }
    }

    pub fn add(&mut self, count: u64) {
        let done = self.progress.done.saturating_add(count);
        self.progress = Progress { done, total: self.progress.total.max(done) };
        if done - self.reported >= 1024 || done == self.progress.total {
            self.reported = done;
            (self.report)(self.progress);
        }
    }
}

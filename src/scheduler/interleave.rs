//! Lets a simulation make commits between the steps of a background job, as other threads would.

use super::backpressure::Backpressure;
use crate::commit::Committer;
use crate::segments::access::Access;
use crate::segments::contents::Contents;
use crate::types::Result;
use crate::types::numbers::Seq;
use std::cell::RefCell;

pub(super) struct Interleaved<'a> {
    pub commits: &'a Committer,
    pub backpressure: &'a Backpressure,
    pub between: RefCell<&'a mut dyn FnMut()>,
}

impl Interleaved<'_> {
    fn let_others_run(&self) {
        self.backpressure.suspended(*self.between.borrow_mut());
    }
}

impl Access for Interleaved<'_> {
    fn with_contents<T>(&self, step: impl FnOnce(&mut Contents) -> T) -> Result<T> {
        self.let_others_run();
        let result = self.commits.with_contents(step);
        self.let_others_run();
        result
    }

    fn durable(&self) -> Seq {
        self.commits.durable()
    }

    fn wait_durable(&self, seq: Seq) -> Result<()> {
        self.commits.wait_durable(seq)
    }

    fn check(&self) -> Result<()> {
        self.commits.check()
    }

    fn poison_if_fatal<T>(&self, result: Result<T>) -> Result<T> {
        self.commits.poison_if_fatal(result)
    }
}

//! What belongs to the process that made it. A child of `fork` has its memory, but not the threads
//! that go with that.

use crate::error::raise;
use pyo3::PyResult;

pub struct OfProcess<T> {
    value: Option<T>,
    process: u32,
}

impl<T> OfProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(|| {
            let why = "the store was opened before fork(), and only that process can use it. Have it \
                       call store.serve(), and use redis-py here, or open it here with read_only=True";
            raise("ForkError", why)
        })
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        // Closing would wait for threads that are not there, and write to the parent's files.
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
